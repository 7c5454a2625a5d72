//! Runs a shell command as a check, and reads what it has printed.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use crate::{
    adapters::{
        blocking, files,
        process::{self, Ended, Launcher},
    },
    findings::{CommandOutput, LARGEST_OUTPUT, Reading, shell},
    model::{Check, CommandLine, Size, secret::Mask, text::one_line},
};

/// A word of a command with one of these endings may name a report that the command writes.
const REPORT_ENDINGS: [&str; 4] = [".xml", ".sarif", ".json", ".tap"];

/// One run of one command.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct CommandRun {
    pub command: String,
    pub check: Check,
    /// The tests and findings that were read from the command's output.
    pub reading: Reading,
}

impl CommandRun {
    /// The run of a command whose output is not read for tests and findings. A failure then counts as one unread fault.
    pub(crate) fn unread(command: &str, check: Check) -> Self {
        Self {
            command: command.to_owned(),
            reading: if check.passed {
                Reading::default()
            } else {
                Reading::unread()
            },
            check,
        }
    }
}

/// What a command is run for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// The command prepares a tree, so only its exit code counts.
    Setup,
    /// The command judges work. The paths in its output are made relative to these folders.
    Judging(&'a [PathBuf]),
    /// The command's output is what is wanted, so its check holds all of it. Paths are made relative to these folders.
    Reporting(&'a [PathBuf]),
}

/// A shell command that is to be run as a check.
#[derive(Clone, Copy)]
pub(crate) struct CommandToRun<'a> {
    /// The key of the check that the run makes, such as `queue.setup`.
    pub key: &'a str,
    pub command: &'a str,
    pub purpose: Purpose<'a>,
}

/// Runs a command for at most `limit`, and makes a check of how it ended. `doing` is told the command before it starts.
/// Returns `None` if the run was stopped.
pub(crate) async fn run_check(
    to_run: CommandToRun<'_>,
    launcher: &Launcher,
    limit: Duration,
    stop: &CancellationToken,
    doing: impl Fn(&str),
) -> Option<CommandRun> {
    let CommandToRun { key, command, purpose } = to_run;
    if stop.is_cancelled() {
        return None;
    }
    let mut shown = one_line(command, 300);
    launcher.mask.apply_to(&mut shown);
    doing(&shown);
    let reports = report_files(command, &launcher.cwd);
    let words = CommandLine::Shell(command.to_owned()).words();
    let (ran, whole) = process::run_with_whole_output(launcher, &words, &[], limit, stop, LARGEST_OUTPUT).await;
    if matches!(ran.ended, Ended::Stopped) {
        return None;
    }
    let mut check = Check::of_command(key, ran.succeeded(), &shown, &ran.ended.to_string());
    let mut reading = match purpose {
        Purpose::Setup => CommandRun::unread(command, check.clone()).reading,
        Purpose::Reporting(roots) => {
            let roots = roots.to_vec();
            check.output = blocking(move || crate::findings::plain_text(&whole.unwrap_or(ran.output), &roots)).await;
            return Some(CommandRun::unread(command, check));
        }
        Purpose::Judging(roots) => {
            let has_exited = matches!(ran.ended, Ended::Exited(status) if status.code().is_some());
            let command = command.to_owned();
            let roots = roots.to_vec();
            let mask = launcher.mask.clone();
            let has_succeeded = check.passed;
            blocking(move || {
                Reading::of(CommandOutput {
                    command: &command,
                    has_succeeded,
                    output: if has_exited { whole.as_deref() } else { None },
                    reports: &written_since(reports, &mask),
                    roots: &roots,
                })
            })
            .await
        }
    };
    // A shell exits with 127 when it cannot find a program, even if its message has been thrown away.
    if ran.output.is_empty() && matches!(ran.ended, Ended::Exited(status) if status.code() == Some(127)) {
        reading.missing_program = command.split_whitespace().next().map(str::to_owned);
    }
    if let Some(objection) = &reading.objection {
        check.passed = false;
        check.detail += &format!(", but {objection}");
    }
    if !check.passed {
        // Some tools print colours to a pipe too.
        check.output = anstream::adapter::strip_str(&ran.output).to_string();
    }
    Some(CommandRun {
        command: command.to_owned(),
        check,
        reading,
    })
}

/// A file that a command names, and may write its report to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PossibleReport {
    path: PathBuf,
    /// When the file last changed before the command ran, if it was there.
    changed_at: Option<i64>,
}

/// The files that the command names and that may be its reports.
fn report_files(command: &str, cwd: &Path) -> Vec<PossibleReport> {
    let mut reports = Vec::new();
    for word in shell::steps(command).into_iter().flat_map(|step| step.words) {
        let name = word.rsplit(['=', '>']).next().unwrap_or_default();
        if REPORT_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            let path = cwd.join(name);
            let changed_at = last_change(&path);
            reports.push(PossibleReport { path, changed_at });
        }
    }
    reports.sort();
    reports.dedup();
    reports
}

fn last_change(path: &Path) -> Option<i64> {
    path.symlink_metadata().ok().map(|file| files::changed_at(&file))
}

/// Reads the report files that the command has written, with secrets masked. A file that has not changed is an old
/// report, or the job's own, and is left out. It blocks, so call it off the actors' thread.
fn written_since(reports: Vec<PossibleReport>, mask: &Mask) -> Vec<String> {
    let mut texts = Vec::new();
    for PossibleReport { path, changed_at } in &reports {
        if last_change(path) == *changed_at || path.is_symlink() {
            continue;
        }
        if let Ok(bytes) = files::read_regular_file(path, Size(LARGEST_OUTPUT as u64)) {
            let mut text = String::from_utf8_lossy(&bytes).into_owned();
            mask.apply_to(&mut text);
            texts.push(text);
        }
    }
    texts
}
