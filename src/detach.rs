//! `--detach`: the same command again in a session of its own, which tells its parent whether the batch started.

use std::{
    fs::File,
    io::{self, BufRead},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use pi_actors::{BatchId, Error, ErrorCode};

use crate::output;

/// The parent's side.
pub(crate) fn start() -> Result<BatchId, Error> {
    let start = || {
        let mut words: Vec<_> = std::env::args_os().skip(1).collect();
        words.iter_mut().filter(|word| *word == "--detach").for_each(|word| *word = "--detached".into());
        let mut command = Command::new(std::env::current_exe()?);
        // Stdin is passed on, since the plan may come from it.
        command.args(words).stdout(Stdio::piped()).stderr(Stdio::null());
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        let stdout = command.spawn()?.stdout.ok_or_else(|| io::Error::other("it has no stdout"))?;
        let line =
            io::BufReader::new(stdout).lines().next().ok_or_else(|| io::Error::other("it ended without a word"))??;
        Ok(serde_json::from_str::<Result<BatchId, Error>>(&line)?)
    };
    start()
        .map_err(|cause: io::Error| Error::new(ErrorCode::Io, format!("cannot start a detached supervisor: {cause}")))?
}

/// The child's side.
pub(crate) fn announce(started: Result<&BatchId, &Error>) {
    output::json(&started);
}

/// Lets go of the parent's terminal and pipes. What would have been printed goes to a log in the batch's folder.
pub(crate) fn redirect(batch_dir: &Path) -> io::Result<()> {
    dup2_stdin(File::open("/dev/null")?)?;
    let log = File::options().create(true).append(true).open(batch_dir.join("supervisor.log"))?;
    dup2_stdout(&log)?;
    Ok(dup2_stderr(&log)?)
}
