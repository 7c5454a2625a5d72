//! A batch on one screen: what needs a person, failures by cause, what to read, and the commands that come next.

use console::style;
use pi_actors::{
    BatchState, BatchStatus, FailureGroup, FailureKind, JobState, JobStatus, NextStep, PauseReason, Proof, Triage,
    one_line,
};

use super::{CommandHints, colour, cost_of, counts, elapsed, heading, indented, question, tokens_and_cost, try_line};

// How much of each list is shown without `--verbose`.
const MOST_WAITING: usize = 3;
const MOST_CAUSES: usize = 4;
const MOST_IDS: usize = 6;
const MOST_TO_READ: usize = 5;
const MOST_UNDER_WAY: usize = 8;

/// How much [`summary`] says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    Brief,
    /// Every job has a line, and no list is cut.
    EveryJob,
}

impl Detail {
    /// The length to which a list or a text is cut, given its length in a brief summary.
    fn limit(self, brief: usize) -> usize {
        if self == Self::Brief { brief } else { usize::MAX }
    }
}

pub(crate) fn summary(batch: &BatchStatus, hints: &CommandHints, detail: Detail) -> String {
    let triage = Triage::of(batch);
    let mut lines = headline_and_notes(batch, detail);

    let waiting = triage.waiting.iter().map(|job| waiting_job(job));
    section(&mut lines, "Needs you", waiting, detail.limit(MOST_WAITING));
    let failures = triage.failures.iter().map(|group| failure_group(group, detail));
    section(&mut lines, "Failed", failures, detail.limit(MOST_CAUSES));
    let to_read = triage.to_read.iter().map(|job| job_to_read(job, detail));
    section(&mut lines, "Read first", to_read, detail.limit(MOST_TO_READ));

    let mut listed: Vec<_> = batch.jobs.iter().collect();
    if detail == Detail::Brief {
        listed.retain(|job| matches!(job.status, JobState::Running | JobState::Parked) && job.question.is_none());
    }
    listed.sort_by_key(|job| rank(job));
    let width = listed
        .iter()
        .map(|job| job.id.as_str().len())
        .max()
        .unwrap_or(0)
        .min(32);
    let title = if detail == Detail::Brief { "Under way" } else { "Jobs" };
    section(
        &mut lines,
        title,
        listed.iter().map(|job| job_line(job, width)),
        detail.limit(MOST_UNDER_WAY),
    );

    let steps = step_lines(&triage, hints, detail);
    if !steps.is_empty() {
        lines.push(String::new());
        lines.extend(steps);
    }
    lines.join("\n")
}

/// What a person should know and do, for a run whose result goes out as JSON.
pub(crate) fn next_steps(batch: &BatchStatus, hints: &CommandHints) -> Vec<String> {
    let mut lines = warnings(batch);
    lines.extend(step_lines(&Triage::of(batch), hints, Detail::Brief));
    lines
}

/// A job's place in a list: the more it needs a look, the lower the number.
pub(crate) fn rank(job: &JobStatus) -> u8 {
    match job.status {
        JobState::Error if job.failure_kind == FailureKind::DependencyFailed => 3,
        JobState::Error => 0,
        JobState::Running => 2,
        JobState::Success if !job.warnings.is_empty() => 4,
        JobState::Success => 5,
        JobState::Queued => 6,
        _ => 1,
    }
}

/// Adds a heading and the first `most` entries, and counts the rest. With no entries it adds nothing.
fn section(lines: &mut Vec<String>, title: &str, entries: impl ExactSizeIterator<Item = String>, most: usize) {
    let count = entries.len();
    if count > 0 {
        lines.push(heading(title));
        lines.extend(entries.take(most));
    }
    if count > most {
        lines.push(format!("  … and {} more, which --verbose lists", count - most));
    }
}

fn headline_and_notes(batch: &BatchStatus, detail: Detail) -> Vec<String> {
    let state = batch.status.to_string();
    let mut headline = format!(
        "{} {} ({}): {}",
        colour(&state).bold().apply_to(&state),
        one_line(&batch.batch_name, 80),
        batch.batch_id,
        counts(&batch.counts)
    );
    if batch.status.has_ended() || batch.status == BatchState::Running {
        headline += &format!(" in {}", elapsed(batch.started_at, batch.finished_at));
    }
    for part in [
        batch.proof_tally(),
        Some(tokens_and_cost(batch.usage)),
        batch.usage.cache_share(),
    ]
    .into_iter()
    .flatten()
    {
        headline += &format!("; {part}");
    }

    let mut lines = vec![headline];
    lines.extend(notes(batch, detail).iter().map(|note| indented(note)));
    lines.extend(warnings(batch));
    for control in &batch.stored_controls {
        lines.push(format!("Stored: {}", one_line(control, 300)));
    }
    if let Some(branch) = &batch.branch {
        lines.push(format!("Branch: {}", one_line(branch, 300)));
    }
    lines.push(format!("Files: {}", one_line(&batch.batch_dir.to_string_lossy(), 4096)));
    let report = batch.batch_dir.join("report.html");
    if batch.status.has_ended() && report.exists() {
        lines.push(format!("Report: {}", one_line(&report.to_string_lossy(), 4096)));
    }
    lines
}

/// What holds the batch up, and how its models and its manager have fared.
fn notes(batch: &BatchStatus, detail: Detail) -> Vec<String> {
    let mut notes = Vec::from_iter(batch.message.clone());
    // A pilot's message has the estimate already.
    if batch.reason != Some(PauseReason::Pilot)
        && let Some(estimate) = batch.estimate_note()
    {
        notes.push(format!("The rest takes {estimate}."));
    }
    match batch.resume_at {
        Some(at) if batch.reason == Some(PauseReason::Outage) => notes.push(format!("It tries again at {at:.0}.")),
        Some(at) => notes.push(format!("It goes on by itself at {at:.0}.")),
        None => {}
    }
    if batch.status == BatchState::Running {
        notes.extend(batch.provider_trouble.iter().map(ToString::to_string));
    }
    notes.extend(batch.model_lines());
    if detail == Detail::EveryJob || !batch.status.has_ended() {
        for (model, last) in &batch.throttle {
            notes.push(format!(
                "throttle: up to {} calls at once to {model}; {}",
                last.window, last.reason
            ));
        }
    }
    let earlier = batch.decisions.len().saturating_sub(detail.limit(2));
    for decision in &batch.decisions[earlier..] {
        notes.push(format!("manager: {decision}"));
    }
    notes
}

fn warnings(batch: &BatchStatus) -> Vec<String> {
    let mut lines = Vec::new();
    for refusal in batch.refusals() {
        lines.push(format!(
            "    {} {}",
            style("warning:").yellow(),
            one_line(refusal, 1000)
        ));
    }
    for note in batch.check_notes().into_iter().chain(batch.removed_work_note()) {
        lines.push(one_line(&note, 2000));
    }
    lines
}

fn waiting_job(job: &JobStatus) -> String {
    let state = job.status.to_string();
    let title = format!("  {} {}", job.id, colour(&state).apply_to(&state));
    if job.status == JobState::Quarantined {
        let place = one_line(&job.cwd.to_string_lossy(), 4096);
        return format!("{title}: its supervisor died while it ran. Its work is in {place}");
    }
    format!("{title}\n{}", question(job))
}

fn failure_group(group: &FailureGroup<'_>, detail: Detail) -> String {
    let first = group.jobs[0];
    let most = detail.limit(MOST_IDS);
    let mut ids = group
        .jobs
        .iter()
        .take(most)
        .map(|job| job.id.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    if group.jobs.len() > most {
        ids += &format!(" and {} more", group.jobs.len() - most);
    }
    format!(
        "  {} {}: {ids}\n{}\n    {}",
        group.jobs.len(),
        colour("error").apply_to(first.failure_kind),
        indented(&one_line(first.reason.as_deref().unwrap_or_default(), 600)),
        style(group.advice).dim()
    )
}

fn job_to_read(job: &JobStatus, detail: Detail) -> String {
    let reasons = job.reasons_to_read().join("; ");
    format!("  {}: {}", job.id, one_line(&reasons, detail.limit(240).min(4000)))
}

fn job_line(job: &JobStatus, width: usize) -> String {
    let state = job.status.to_string();
    let gist = match (job.status, &job.activity) {
        (JobState::Error, _) => job.failure_kind.to_string(),
        (JobState::Success, _) => job.summary.clone().unwrap_or_default(),
        (_, Some(activity)) if job.slow => format!("slow: {activity}"),
        (_, Some(activity)) => activity.clone(),
        (_, None) => job.reason.clone().unwrap_or_default(),
    };
    let spent = style(spent_by(job));
    let spent = if job.proof == Some(Proof::Claimed) {
        spent.yellow()
    } else {
        spent.dim()
    };
    let line = format!(
        "  {:8} {:width$}  {} {spent}",
        colour(&state).apply_to(&state),
        job.id,
        one_line(&gist, 100)
    );

    let mut lines = vec![line.trim_end().to_owned()];
    if job.status != JobState::Success {
        let has_work_to_show = job.status.has_ended() && job.has_changes && !job.rejected;
        if has_work_to_show && let Some(branch) = &job.branch {
            lines.push(indented(&format!("Its work is in the branch {branch}")));
        }
        lines.extend(job.tries.iter().map(|one| indented(&try_line(one))));
        for warning in &job.warnings {
            lines.push(format!("    {} {}", style("warning:").yellow(), one_line(warning, 400)));
        }
    }
    lines.join("\n")
}

/// The note in brackets after a job's line: its proof, time, cost, attempts and host.
fn spent_by(job: &JobStatus) -> String {
    let Some(start) = job.started_at else {
        return String::new();
    };
    let mut parts = Vec::from_iter(job.proof.map(|proof| proof.to_string()));
    parts.extend([elapsed(start, job.finished_at), cost_of(job.usage)]);
    if job.attempts > 1 {
        parts.push(format!("{} attempts", job.attempts));
    }
    if let Some(host) = &job.host {
        parts.push(format!("on {}", one_line(host, 40)));
    }
    format!("({})", parts.join(", "))
}

/// The text as one printable line. It is never cut, since the user is to paste it as a command.
fn whole_line(text: &str) -> String {
    one_line(text, text.len())
}

/// A line for each thing that the user can do next, with its commands.
fn step_lines(triage: &Triage<'_>, hints: &CommandHints, detail: Detail) -> Vec<String> {
    let waiting = triage.waiting.iter().take(detail.limit(MOST_WAITING));
    let mut lines = Vec::new();
    for step in waiting
        .flat_map(|job| NextStep::for_waiting_job(job))
        .chain(triage.steps.clone())
    {
        let commands: Vec<_> = step
            .commands
            .iter()
            .map(|words| hints.command(&whole_line(words)))
            .collect();
        lines.push(format!("{}: {}", step.label, commands.join(" && ")));
    }
    lines
}
