//! Words what the view says about jobs, diffs, decisions, watches and keys.

use pi_actors::{BatchStatus, Decision, JobState, JobStatus, WatchState, WatchStatus, one_line};
use ratatui::text::Span;

use super::{
    pager::{Passage, paint},
    snapshot::OtherWork,
};
use crate::render::{Tone, question_text, watch_remarks};

pub(super) const LONGEST_LINE: usize = 600;

/// A state or a proof, in its colour.
pub(super) fn state(state: impl ToString) -> Span<'static> {
    let word = state.to_string();
    Span::styled(word.clone(), paint(Tone::of(&word)))
}

/// What a job's row says of it.
pub(super) fn gist(job: &JobStatus) -> String {
    let text = match job.status {
        JobState::Success => job.warnings.first().or(job.summary.as_ref()),
        _ => job.question.as_ref().or(job.activity.as_ref()).or(job.reason.as_ref()),
    };
    let prefix = match job.status {
        JobState::Success if !job.warnings.is_empty() => "warning: ",
        JobState::Success if job.claimed_because.is_some() => "claimed: ",
        _ if job.slow => "slow: ",
        _ => "",
    };
    format!("{prefix}{}", one_line(text.map_or("", String::as_str), LONGEST_LINE))
}

/// What there is to say of the job under the cursor.
pub(super) fn detail(job: &JobStatus) -> Vec<Passage> {
    let brief = |label: &str, tone: Tone, text: &str| Passage::new(label, tone, one_line(text, 2000));
    let mut passages = Vec::new();
    if job.question.is_some() {
        passages.push(Passage::new("asks", Tone::Warning, question_text(job)));
    }
    if let Some(activity) = &job.activity {
        passages.push(brief("doing", Tone::Busy, activity));
    }
    if let Some(reason) = &job.reason {
        passages.push(match job.status {
            JobState::Error => brief("failed", Tone::Bad, &format!("{}: {reason}", job.failure_kind)),
            _ => brief("because", Tone::Quiet, reason),
        });
    }
    if let Some(why) = &job.claimed_because {
        passages.push(brief("claimed", Tone::Warning, why));
    }
    for warning in &job.warnings {
        passages.push(brief("warning", Tone::Warning, warning));
    }
    for concern in &job.concerns {
        passages.push(brief("concern", Tone::Warning, concern));
    }
    if let Some(commit) = &job.commit {
        passages.push(brief("landed", Tone::Good, commit));
    }
    if job.question.is_none()
        && let Some(summary) = &job.summary
    {
        passages.push(brief("said", Tone::Quiet, summary));
    }
    passages
}

/// A passage for each line of a patch, with the line's `+` or `-` as its label.
pub(super) fn diff(patch: &str) -> Vec<Passage> {
    const MOST_LINES: usize = 20_000;
    let passage = |line: &str| match line.split_at_checked(1) {
        _ if line.starts_with("diff --git ") => Passage::new("file", Tone::Busy, &line["diff --git ".len()..]),
        Some((mark @ "+", rest)) => Passage::new(mark, Tone::Good, rest),
        Some((mark @ "-", rest)) => Passage::new(mark, Tone::Bad, rest),
        _ => Passage::new("", Tone::Quiet, line.strip_prefix(' ').unwrap_or(line)),
    };
    let mut passages: Vec<_> = patch.lines().take(MOST_LINES).map(passage).collect();
    if patch.lines().nth(MOST_LINES).is_some() {
        passages.push(passage("`pi-actors diff` has the rest."));
    }
    passages
}

/// The manager's decisions, newest first.
pub(super) fn decisions(batch: &BatchStatus) -> Vec<Passage> {
    let decision = |decision: &Decision| {
        let tone = if decision.accepted { Tone::Good } else { Tone::Warning };
        Passage::new(
            format!("review {}", decision.review),
            tone,
            one_line(&decision.to_string(), 4000),
        )
    };
    batch.decisions.iter().rev().map(decision).collect()
}

/// The watches. Those with an episode to respond to come first, and those that have ended last.
pub(super) fn watches(others: &OtherWork) -> Vec<Passage> {
    let mut watches: Vec<_> = others.watches.iter().rev().collect();
    watches.sort_by_key(|watch| (!has_open_episode(watch), watch.state.has_ended()));
    watches.into_iter().map(watch).collect()
}

fn has_open_episode(watch: &WatchStatus) -> bool {
    watch.episodes.iter().any(|episode| !episode.state.is_settled())
}

fn watch(watch: &WatchStatus) -> Passage {
    let tone = match watch.state {
        WatchState::Succeeded => Tone::Good,
        WatchState::Failed => Tone::Bad,
        _ if has_open_episode(watch) => Tone::Warning,
        _ => Tone::Busy,
    };
    let remarks: String = watch_remarks(watch).map(|remark| format!(", {remark}")).collect();
    let mut rows = vec![format!("{}{remarks}", watch.watch_id)];
    for episode in watch
        .episodes
        .iter()
        .rev()
        .filter(|episode| !episode.state.is_settled())
    {
        rows.push(format!(
            "{}: {} ({})",
            episode.kind, episode.summary, episode.episode_id
        ));
    }
    rows.push(format!("{} {}", watch.kind, watch.target));
    if let Some(line) = watch.evidence.lines().next_back() {
        rows.push(format!("last line: {line}"));
    }
    let rows: Vec<_> = rows.iter().map(|row| one_line(row, LONGEST_LINE)).collect();
    Passage::new(watch.state, tone, rows.join("\n"))
}

pub(super) fn help() -> Vec<Passage> {
    let keys = [
        (
            "↑ ↓ k j",
            "Move. The cursor then follows its job; PgUp, PgDn and G go further",
        ),
        ("g", "Go to the first row, and stay there"),
        ("← →", "An older batch, a newer one"),
        (
            "/",
            "Show only jobs in a state, or with a text in their id, name or reason",
        ),
        ("Enter", "Open the job's transcript, which grows as it runs"),
        (
            "a",
            "Answer its question or dialog, with text or the number of a choice",
        ),
        (
            "A",
            "Accept its work, which is held for changing tests. `pi-actors show` has the diff",
        ),
        ("s", "Steer it: its model reads the message before its next turn"),
        ("c", "Cancel it"),
        ("r", "Retry it, and the dependents that failed with it"),
        ("d", "Show what it changed"),
        ("v", "Revise it: it goes on with your words, and is checked again"),
        ("x", "Reject it: its change is taken off the branch"),
        ("u", "Update the branch from its base, as `queue sync` does"),
        ("p", "Pause the batch, so that no more jobs start; or let it go on"),
        ("m", "The manager's latest decisions"),
        ("w", "The watches"),
        ("Esc", "Go back, or drop the filter"),
        ("q", "Quit. The batch is not affected"),
    ];
    keys.into_iter()
        .map(|(key, does)| Passage::new(key, Tone::Busy, does))
        .collect()
}
