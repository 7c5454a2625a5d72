//! One `pi --mode rpc` process and its pipes. It serves one session at a time, and can be given another.

use std::{collections::BTreeMap, ffi::OsString, io};

use futures_util::StreamExt;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    net::unix::pipe,
    sync::mpsc,
    time::Instant,
};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    task::AbortOnDropHandle,
};

use super::{Command, Invocation, Record, command::NEXT_JOB};
use crate::{
    model::Size,
    process::{Child, Environment, Launcher, pipe_from_child, pipe_to_child},
};

pub(super) const LONGEST_LINE: Size = Size(64 << 20);
pub(super) const READ_BUFFER: usize = 16 << 10;

/// The sender of lines to pi's stdin, which closes when the last sender is dropped.
pub(super) type Stdin = mpsc::UnboundedSender<Vec<u8>>;
pub(super) type Lines<Stream> = FramedRead<Stream, AnyDelimiterCodec>;

/// A running pi. Dropping it kills pi.
pub struct PiProcess {
    pub(super) stdin: Stdin,
    pub(super) running: Running,
}

/// The parts of a [`PiProcess`] other than its stdin, which a session takes for itself.
pub(super) struct Running {
    pub child: Child,
    pub stdout: Lines<pipe::Receiver>,
    pub stderr: pipe::Receiver,
    pub started: Instant,
    /// The limits and priorities that pi started with.
    conditions: Option<String>,
    /// pi's variables, if they are no longer those that it started with.
    environment: Option<Environment>,
    /// The task that writes to pi's stdin, which ends when this is dropped.
    _writer: AbortOnDropHandle<()>,
}

/// Splits pi's stdout into lines, at LF alone: U+2028 appears raw inside pi's strings. The lines stay bytes, so that
/// one which is not UTF-8 does not end the stream.
pub(super) fn lines<Stream: AsyncRead>(stdout: Stream) -> Lines<Stream> {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LONGEST_LINE.0 as usize);
    FramedRead::with_capacity(stdout, codec, READ_BUFFER)
}

impl PiProcess {
    pub async fn start(launcher: &Launcher, invocation: &Invocation) -> io::Result<Self> {
        let (mut input, childs_stdin) = pipe_to_child()?;
        let (output, childs_stdout) = pipe_from_child()?;
        let (stderr, childs_stderr) = pipe_from_child()?;
        let child = launcher
            .spawn(&invocation.words(), [childs_stdin, childs_stdout, childs_stderr])
            .await?;
        let (stdin, mut unwritten) = mpsc::unbounded_channel::<Vec<u8>>();
        let _writer = AbortOnDropHandle::new(tokio::task::spawn_local(async move {
            while let Some(line) = unwritten.recv().await {
                if input.write_all(&line).await.is_err() {
                    break;
                }
            }
        }));
        let stdout = lines(output);
        let started = Instant::now();
        let conditions = child.limits_and_priorities().ok();
        Ok(Self {
            stdin,
            running: Running {
                child,
                stdout,
                stderr,
                started,
                conditions,
                environment: None,
                _writer,
            },
        })
    }

    pub fn child(&self) -> &Child {
        &self.running.child
    }

    /// Whether pi's limits and priorities are still those that it started with.
    pub fn is_untouched(&self) -> bool {
        self.child()
            .limits_and_priorities()
            .is_ok_and(|now| Some(now) == self.running.conditions)
    }

    /// Kills pi, and returns once it is gone.
    pub async fn kill(mut self) {
        self.running.child.kill().await;
    }

    /// Reuses an idle pi for a new session, as if `invocation` had started it in `cwd` with these variables. pi builds
    /// its settings, its context files, its tools and its extensions anew for each session. All that it still says of
    /// the old session is dropped.
    pub async fn begin_again(
        &mut self,
        invocation: &Invocation,
        cwd: &str,
        environment: Environment,
    ) -> io::Result<()> {
        let before = match self.running.environment.take() {
            Some(environment) => environment,
            None => self.child().environment()?,
        };
        let variables = changes(&before, &environment).ok_or_else(|| io::Error::other("a variable is not text"))?;
        self.running.environment = Some(environment);
        let session = invocation
            .session
            .as_ref()
            .and_then(|path| path.to_str())
            .unwrap_or_default();
        self.call(Command::NextJob {
            cwd: cwd.into(),
            variables,
        })
        .await?;
        // This empties stderr, so that only what the new session writes there counts below.
        self.has_written_to_stderr();
        self.call(Command::SwitchSession(session.into())).await?;
        // What would end a new pi at its start is only a line on stderr here, and pi goes on without the missing part.
        let state = self.call(Command::GetState).await?;
        let commands = self.call(Command::GetCommands).await?;
        let model = [&state["model"]["provider"], &state["model"]["id"]].map(|part| part.as_str().unwrap_or_default());
        let has_our_extension = commands["commands"]
            .as_array()
            .is_some_and(|commands| commands.iter().any(|command| command["name"] == NEXT_JOB));
        let is_as_asked = state["sessionFile"] == session && invocation.model == Some(model.join("/"));
        if is_as_asked && has_our_extension && !self.has_written_to_stderr() {
            Ok(())
        } else {
            Err(io::Error::other("its new session is not what was asked for"))
        }
    }

    /// Sends a command, and waits for its response.
    async fn call(&mut self, command: Command) -> io::Result<Value> {
        self.stdin.send(command.line()).map_err(io::Error::other)?;
        while let Some(line) = self.running.stdout.next().await {
            match Record::parse(&line.map_err(io::Error::other)?) {
                // A steering message may have come as its last job ended.
                Ok(Record::Response { command, .. }) if command == "steer" => {}
                Ok(Record::Response { result, .. }) => return result.map_err(io::Error::other),
                Ok(Record::ExtensionError(why)) => return Err(io::Error::other(why)),
                _ => {}
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Whether pi has written to stderr since this was last asked.
    fn has_written_to_stderr(&self) -> bool {
        let mut has_written = false;
        while let Ok(1..) = nix::unistd::read(&self.running.stderr, &mut [0; 4096]) {
            has_written = true;
        }
        has_written
    }
}

/// The variables that differ, each with its new value if it has one.
fn changes(before: &Environment, after: &Environment) -> Option<BTreeMap<String, Option<String>>> {
    let text = |word: &OsString| word.to_str().map(str::to_owned);
    let mut changes = BTreeMap::new();
    for name in before.keys().chain(after.keys()) {
        if before.get(name) != after.get(name) {
            let value = match after.get(name) {
                Some(value) => Some(text(value)?),
                None => None,
            };
            changes.insert(text(name)?, value);
        }
    }
    Some(changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_that_the_next_job_lacks_is_removed_and_one_that_stays_is_not_sent() {
        let of = |pairs: &[(&str, &str)]| pairs.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let found = changes(
            &of(&[("KEY", "k"), ("ID", "a"), ("OLD", "1")]),
            &of(&[("KEY", "k"), ("ID", "b")]),
        );
        assert_eq!(
            found,
            Some([("ID".into(), Some("b".into())), ("OLD".into(), None)].into())
        );
    }
}
