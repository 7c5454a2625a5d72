//! Runs the commands by which the supervisor itself talks to a tracker. They are the user's, and run in no sandbox.

use std::{
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Arc,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use crate::{
    model::{Error, ErrorCode, IoContext, Result, Size, Span, redact::redact_with_environment, text::one_line},
    process::{Ended, Environment, Grace, ProcessTag, Tool, ToolLimits},
};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const LARGEST_OUTPUT: Size = Size(64 << 20);

/// Runs the supervisor's own commands in one folder, each within a time limit.
#[derive(Clone)]
pub struct OwnCommands {
    folder: PathBuf,
    environment: Arc<Environment>,
    limits: ToolLimits,
}

impl OwnCommands {
    /// The commands run in `folder`, are tagged with `owner`, and end soon after `stop` is cancelled.
    pub fn new(folder: &Path, environment: &Arc<Environment>, owner: &Path, stop: &CancellationToken) -> Self {
        Self {
            folder: folder.to_owned(),
            environment: Arc::clone(environment),
            limits: ToolLimits {
                limit: TIME_LIMIT,
                stop: stop.clone(),
                grace: Grace {
                    period: Duration::from_secs(1),
                    force_stop: CancellationToken::new(),
                },
                kill_after: Duration::from_millis(500),
                tag: ProcessTag::of(owner),
            },
        }
    }

    /// A command with this folder and this environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).envs(&*self.environment);
        command
    }

    /// Runs a command to its end, with `input` on its stdin. An exit code other than 0 is no error here. `name` is what
    /// an error calls the command.
    pub fn output(&self, name: &str, command: Command, input: &str) -> Result<Output> {
        if self.limits.stop.is_cancelled() {
            return Err(Error::stopped());
        }
        let write_input = || -> io::Result<_> {
            let mut file = tempfile::tempfile()?;
            file.write_all(input.as_bytes())?;
            file.rewind()?;
            Ok(file)
        };
        let input = Some(write_input().cannot("write to", &std::env::temp_dir())?);
        match self.limits.output_up_to(Tool { command, input }, LARGEST_OUTPUT.0) {
            Ok(output) => Ok(output),
            Err(Ended::Stopped) => Err(Error::stopped()),
            Err(Ended::TimedOut(_)) => {
                Err(ErrorCode::Io.because(format!("{name} took more than {}", Span(TIME_LIMIT))))
            }
            Err(Ended::NotStarted(cause)) if cause.kind() == io::ErrorKind::FileTooLarge => {
                Err(ErrorCode::Io.because(format!("{name} printed more than the limit of {LARGEST_OUTPUT}")))
            }
            Err(ended) => Err(ErrorCode::Io.because(format!("{name} {ended}"))),
        }
    }

    /// The error for a command that has failed, with what it said and without any secret.
    pub fn failure(&self, name: &str, output: &Output) -> Error {
        let stderr = one_line(&String::from_utf8_lossy(&output.stderr), 500);
        let stderr = redact_with_environment(&stderr, &self.environment);
        let message = format!("{name} {}: {stderr}", Ended::Exited(output.status));
        ErrorCode::Io.because(message.trim_end_matches([':', ' ']))
    }
}
