//! Runs shell commands as checks.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::{
    adapters::process::{self, Ended, Launcher},
    model::{Check, CommandLine, text::one_line},
};

/// A contract's commands all run, so that a fix round hears of every failure. A queue's build on one another and
/// take minutes, so they end at the first that fails. Nothing, if they were stopped.
pub(crate) async fn run_checks(
    key: &str,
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
        checks.push(Check { output: if passed { String::new() } else { ran.output }, ..check });
        if !passed && key.starts_with("queue.") {
            break;
        }
    }
    Some(checks)
}
