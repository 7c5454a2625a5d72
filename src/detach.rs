//! `--detach`: the same command again in a session of its own, which tells its parent whether it started.

use std::{
    fs::File,
    io::{self, BufRead},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use pi_actors::{Error, ErrorCode};
use serde::{Serialize, de::DeserializeOwned};

use crate::output;

/// Runs this process's command line again, detached, and returns what the child announces.
pub(crate) fn start<T: DeserializeOwned>() -> Result<T, Error> {
    let words = std::env::args_os().skip(1);
    start_with(
        words
            .map(|word| if word == "--detach" { "--detached".into() } else { word })
            .collect(),
    )
}

/// Runs this program detached with these arguments, and returns what the child announces.
pub(crate) fn start_with<T: DeserializeOwned>(words: Vec<std::ffi::OsString>) -> Result<T, Error> {
    let start = || {
        let mut command = Command::new(std::env::current_exe()?);
        // Stdin is passed on, since the plan may come from it.
        command.args(words).stdout(Stdio::piped()).stderr(Stdio::null());
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        let mut child = command.spawn()?;
        let stdout = child
            .stdout
            .take()
            .ok_or_else(|| io::Error::other("it has no stdout"))?;
        // A parent that lives on, as the web page does, must collect the child when it ends.
        std::thread::spawn(move || child.wait());
        let line = io::BufReader::new(stdout)
            .lines()
            .next()
            .ok_or_else(|| io::Error::other("it ended without a word"))??;
        Ok(serde_json::from_str::<Result<T, Error>>(&line)?)
    };
    start()
        .map_err(|cause: io::Error| Error::new(ErrorCode::Io, format!("cannot start a detached supervisor: {cause}")))?
}

/// Tells the parent, from the detached child, what has started or why nothing has.
pub(crate) fn announce<T: Serialize>(started: Result<&T, &Error>) {
    output::json(&started);
}

/// Lets go of the parent's terminal and pipes. What would have been printed goes to `log`.
pub(crate) fn redirect(log: &Path) -> io::Result<()> {
    dup2_stdin(File::open("/dev/null")?)?;
    let log = File::options().create(true).append(true).open(log)?;
    dup2_stdout(&log)?;
    Ok(dup2_stderr(&log)?)
}
