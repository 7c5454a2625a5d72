//! Renders one job, one attempt, and the entries of a transcript.

use std::path::{Path, PathBuf};

use console::style;
use pi_actors::{Attempt, Check, FailureKind, JobDetail, JobReport, Role, TranscriptEntry, one_line};

use super::{Tone, colour, elapsed, heading, indented, question, tokens_and_cost, try_line};

const MOST_PROMPT_LINES: usize = 40;
const MOST_RESULT_LINES: usize = 12;

/// The lines of a page of fields and sections.
#[derive(Default)]
struct Page(Vec<String>);

impl Page {
    /// Adds a line with a name and its value, if there is a value.
    fn field(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.0.push(format!(
                "{:16} {}",
                style(name).dim(),
                one_line(&value.to_string(), 2000)
            ));
        }
    }

    fn section(&mut self, title: &str, lines: impl IntoIterator<Item = String>) {
        let lines: Vec<_> = lines.into_iter().filter(|line| !line.is_empty()).collect();
        if !lines.is_empty() {
            self.0.push(heading(title));
            self.0.extend(lines);
        }
    }

    fn checks(&mut self, title: &str, checks: &[Check]) {
        let check = |check: &Check| {
            let (mark, state) = if check.passed {
                ("ok  ", "success")
            } else {
                ("FAIL", "error")
            };
            let line = format!(
                "    {} {}: {}",
                colour(state).apply_to(mark),
                check.key,
                one_line(&check.detail, 1000)
            );
            [line, indented(&indented(&check.output))]
        };
        self.section(title, checks.iter().flat_map(check));
    }

    /// Adds an attempt's checks, the files that it changed and its report.
    fn evidence(&mut self, attempt: &Attempt) {
        self.checks("Checks", &attempt.checks);
        let changed: String = attempt
            .changed_paths
            .iter()
            .map(|path| format!("{}\n", in_repository(path, attempt).display()))
            .collect();
        self.section("Changed", [indented(&first_lines(&changed, 20))]);
        self.section(
            "Report",
            attempt.report.iter().map(|report| indented(&report_text(report))),
        );
    }
}

pub(crate) fn job(detail: &JobDetail) -> String {
    let job = &detail.job;
    let mut page = Page::default();
    let state = job.status.to_string();
    page.0.push(format!(
        "{} {} in batch {}",
        colour(&state).bold().apply_to(&state),
        style(&job.id).bold(),
        detail.batch_id
    ));
    page.field("Name", Some(&job.name));
    page.field("Proof", job.proof);
    page.field("Claimed because", job.claimed_because.as_ref());
    page.field(
        "Failure",
        Some(job.failure_kind).filter(|kind| *kind != FailureKind::None),
    );
    page.field("Reason", job.reason.as_ref());
    page.field("Measured", job.score.as_ref());
    page.field("Doing", job.activity.as_ref());
    page.field("Summary", job.summary.as_ref());
    page.field("Model", Some(&job.model));
    page.field("Host", job.host.as_ref());
    // Once a queue's job has ended, its folder is removed or goes to the next.
    if job.cwd.exists() && (job.branch.is_none() || !job.status.has_ended()) {
        page.field("Folder", Some(job.cwd.display()));
    }
    page.field("Branch", job.branch.as_ref());
    page.field("Commit", job.commit.as_ref());
    page.field("Spent", Some(tokens_and_cost(job.usage)));
    page.field("Tokens", job.usage.parts());
    page.field("Metadata", detail.metadata.as_ref());
    page.field(
        "Files",
        detail.attempts.last().map(|attempt| attempt.attempt_dir.display()),
    );
    page.section("Tries", job.tries.iter().map(|one| indented(&try_line(one))));
    page.section("Question", [question(job)]);
    page.section("Changed tests", detail.held_diff.iter().map(|diff| indented(diff)));
    page.section("Your words", job.instructions.iter().map(|words| indented(words)));
    page.section("Concerns", job.concerns.iter().map(|concern| indented(concern)));
    page.section("Warnings", job.warnings.iter().map(|warning| indented(warning)));
    page.section("Prompt", [indented(&first_lines(&detail.prompt, MOST_PROMPT_LINES))]);
    let zone = jiff::tz::TimeZone::system();
    let moment = |event: &pi_actors::Event| {
        format!(
            "    {} {:24} {}",
            super::time_of_day(event.at, &zone),
            event.kind,
            one_line(&event.message, 160)
        )
    };
    page.section("Timeline", detail.timeline.iter().map(moment));
    let judged = |is_a_review| {
        detail
            .attempts
            .iter()
            .rfind(|attempt| attempt.status.is_some() && (attempt.role == Role::Review) == is_a_review)
    };
    if let Some(attempt) = judged(false) {
        page.evidence(attempt);
    }
    if let Some(review) = judged(true) {
        page.checks("Latest review", &review.checks);
    }
    page.checks("Checks on the branch", &detail.landing_checks);
    page.section("Latest thinking and tools", detail.recent.iter().map(entry));
    page.0.join("\n")
}

pub(crate) fn attempt(attempt: &Attempt) -> String {
    let mut page = Page::default();
    page.field("Attempt", Some(&attempt.attempt_id));
    page.field("Cause", Some(attempt.cause));
    page.field("Role", Some(attempt.role));
    page.field("Model", attempt.model.as_ref());
    page.field("Host", attempt.host.as_ref());
    page.field("Verdict", attempt.status);
    page.field(
        "Failure",
        Some(attempt.failure_kind).filter(|kind| *kind != FailureKind::None),
    );
    page.field("Reason", attempt.reason.as_ref());
    page.field(
        "Time",
        Some(format!(
            "{} from {:.0}",
            elapsed(attempt.started_at, attempt.finished_at),
            attempt.started_at
        )),
    );
    page.field("Spent", Some(tokens_and_cost(attempt.usage)));
    page.field("Tokens", attempt.usage.parts());
    page.field("Stop reason", attempt.stop_reason.as_ref());
    page.field("pi", attempt.exit.as_ref());
    page.field("Malformed lines", Some(attempt.malformed_lines));
    page.section("Warnings", attempt.warnings.iter().map(|warning| indented(warning)));
    page.evidence(attempt);
    page.section("End of stderr", [indented(&attempt.stderr_tail)]);
    let mut files: Vec<_> = attempt
        .attempt_dir
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| indented(&file.path().to_string_lossy()))
        .collect();
    files.sort();
    page.section("Files", files);
    page.0.join("\n")
}

/// A changed file's path from its repository's root. A queue's job works in the folder BATCH/NUMBER, which does not
/// last, so that part is cut off.
fn in_repository(path: &Path, attempt: &Attempt) -> PathBuf {
    let batch = attempt.attempt_id.as_str().split(':').next().unwrap_or_default();
    let mut parts = path.iter().skip_while(|part| *part != batch).skip(1);
    match parts.next().and_then(|number| number.to_str()?.parse::<u32>().ok()) {
        Some(_) => parts.collect(),
        None => path.to_owned(),
    }
}

fn report_text(report: &JobReport) -> String {
    let mut lines = vec![format!("{}: {}", report.status, report.summary)];
    for made in &report.deliverables {
        lines.push(format!("made {} {}: {}", made.kind, made.path, made.description));
    }
    for evidence in &report.evidence {
        lines.push(format!("evidence ({}): {}", evidence.kind, evidence.value));
    }
    for retry in &report.internal_retries {
        lines.push(format!("mended: {}; {}; {}", retry.reason, retry.action, retry.outcome));
    }
    lines.extend(report.user_action_required.iter().map(|need| format!("needs: {need}")));
    if let Some(error) = &report.error {
        lines.push(format!("error: {error}"));
    }
    if let Some(data) = &report.data {
        lines.push(format!("data: {}", one_line(&data.to_string(), 2000)));
    }
    lines.join("\n")
}

pub(crate) fn entry(entry: &TranscriptEntry) -> String {
    let (label, tone, text) = entry_parts(entry);
    format!(
        "{:>8}  {}",
        tone.style().apply_to(label),
        pi_actors::printable(&text).replace('\n', "\n          ")
    )
}

/// An entry's label, its tone, and its text, which is not yet printable.
pub(crate) fn entry_parts(entry: &TranscriptEntry) -> (&'static str, Tone, String) {
    let (label, tone, text) = match entry {
        TranscriptEntry::Prompt(text) => ("prompt", Tone::Busy, text.clone()),
        TranscriptEntry::Thinking(text) => ("thinking", Tone::Quiet, text.clone()),
        TranscriptEntry::Text(text) => ("says", Tone::Good, text.clone()),
        TranscriptEntry::ToolCall(text) => ("calls", Tone::Warning, text.clone()),
        TranscriptEntry::ToolResult(text) => ("gets", Tone::Quiet, first_lines(text, MOST_RESULT_LINES)),
        TranscriptEntry::ToolError(text) => ("fails", Tone::Bad, first_lines(text, MOST_RESULT_LINES)),
        TranscriptEntry::Error(text) => ("error", Tone::Bad, text.clone()),
        _ => ("", Tone::Quiet, String::new()),
    };
    (label, tone, text.trim().to_owned())
}

/// The first `most` lines of a text, with a count of the rest.
fn first_lines(text: &str, most: usize) -> String {
    let mut lines = text.lines();
    let kept: Vec<_> = lines
        .by_ref()
        .take(most)
        .map(|line| {
            if line.len() > 2000 {
                one_line(line, 2000)
            } else {
                line.to_owned()
            }
        })
        .collect();
    match lines.count() {
        0 => kept.join("\n"),
        more => format!("{}\n… and {more} more lines", kept.join("\n")),
    }
}
