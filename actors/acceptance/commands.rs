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

/// Gives `None` if it was stopped.
pub(crate) async fn run_check(
    key: &str,
    command: &str,
    launcher: &Launcher,
    (limit, stop): (Duration, &CancellationToken),
    doing: impl Fn(&str),
) -> Option<Check> {
    if stop.is_cancelled() {
        return None;
    }
    let mut shown = one_line(command, 300);
    launcher.mask.apply_to(&mut shown);
    doing(&shown);
    let ran = process::run(
        launcher,
        &CommandLine::Shell(command.to_owned()).words(),
        &[],
        limit,
        stop,
    )
    .await;
    if matches!(ran.ended, Ended::Stopped) {
        return None;
    }
    let check = Check::of_command(key, ran.succeeded(), &shown, &ran.ended.to_string());
    Some(Check {
        output: if check.passed { String::new() } else { ran.output },
        ..check
    })
}
