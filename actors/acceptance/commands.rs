//! Runs shell commands as checks.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::{
    adapters::process::{self, Ended, Launcher},
    model::{Check, CommandLine, text::one_line},
};

/// What becomes of the commands after one that fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// A contract's all run, so that a fix round hears of every failure. So do a canary's.
    GoOn,
    /// A queue's build on one another, and take minutes.
    Stop,
}

/// Nothing, if they were stopped.
pub(crate) async fn run_checks(
    key: &str,
    on_failure: OnFailure,
    commands: &[String],
    launcher: &Launcher,
    (limit, stop): (Duration, &CancellationToken),
    doing: impl Fn(&str),
) -> Option<Vec<Check>> {
    let mut checks = Vec::new();
    for command in commands {
        if stop.is_cancelled() {
            return None;
        }
        let shown = one_line(command, 300);
        doing(&shown);
        let ran = process::run(launcher, &CommandLine::Shell(command.clone()).words(), &[], limit, stop).await;
        if matches!(ran.ended, Ended::Stopped) {
            return None;
        }
        let check = Check::of_command(key, ran.succeeded(), &shown, &ran.ended.to_string());
        let passed = check.passed;
        checks.push(Check {
            output: if passed { String::new() } else { ran.output },
            ..check
        });
        if !passed && on_failure == OnFailure::Stop {
            break;
        }
    }
    Some(checks)
}
