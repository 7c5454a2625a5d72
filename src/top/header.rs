//! The lines above the jobs, which are about the batch as a whole.

use jiff::Timestamp;
use pi_actors::{BatchState, BatchStatus, BudgetStatus, JobState, PauseReason, one_line};
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::{
    lines::{LONGEST_LINE, state},
    pager::{cut, paint, wrap},
    snapshot::Snapshot,
};
use crate::render::{Tone, cost, cost_of, elapsed, seconds};

const GAUGE_WIDTH: usize = 20;
const LABEL_WIDTH: usize = 9;
/// How many models get a line for their throttle, and how many for their trouble.
const MOST_MODELS: usize = 2;

pub(super) fn header(snapshot: &Snapshot, now: Timestamp, width: usize) -> Vec<Line<'static>> {
    let batch = &snapshot.batch;
    let room = width.saturating_sub(LABEL_WIDTH);
    let warning = |label: &str, text: &str| labelled(label, [cut(&one_line(text, LONGEST_LINE), room).yellow()]);
    let mut lines = vec![
        title(batch, now),
        labelled("jobs", counts(batch)),
        labelled("spent", spending(&snapshot.budget)),
    ];
    if let Some(note) = batch.goal_note() {
        lines.insert(1, labelled("goal", [cut(&one_line(&note, LONGEST_LINE), room).bold()]));
    }
    for (model, last) in batch.throttle.iter().take(MOST_MODELS) {
        let window = format!("{} at once ", last.window);
        let why = one_line(&format!("to {model}; {}", last.reason), LONGEST_LINE);
        let why = cut(&why, room.saturating_sub(window.len()));
        lines.push(labelled("throttle", [window.into(), why.dim()]));
    }
    if let Some(estimate) = batch.estimate_note() {
        lines.push(labelled("left", [estimate.into()]));
    }
    if !batch.stored_controls.is_empty() {
        lines.push(warning("stored", &batch.stored_controls.join(", ")));
    }
    if let Some(why) = batch.refusals().last() {
        lines.push(warning("refused", why));
    }
    if batch.status == BatchState::Running {
        for trouble in batch.provider_trouble.iter().take(MOST_MODELS) {
            lines.push(warning("provider", &trouble.to_string()));
        }
    }
    if let Some(why) = why_it_is_held_up(batch, now) {
        for (row, label) in wrap(&why, room).into_iter().zip(["held", ""]) {
            lines.push(labelled(label, [row.yellow()]));
        }
    }
    lines
}

fn labelled(label: &str, rest: impl IntoIterator<Item = Span<'static>>) -> Line<'static> {
    [format!("{label:LABEL_WIDTH$}").dim()]
        .into_iter()
        .chain(rest)
        .collect()
}

fn title(batch: &BatchStatus, now: Timestamp) -> Line<'static> {
    let is_timed = batch.status.has_ended() || batch.status == BatchState::Running;
    let time = if is_timed {
        elapsed(batch.started_at, batch.finished_at.or(Some(now)))
    } else {
        String::new()
    };
    Line::from(vec![
        state(batch.status).bold(),
        format!(" {} ", one_line(&batch.batch_name, 30)).bold(),
        format!("{} {time}", batch.batch_id).dim(),
    ])
}

/// The number of jobs in each state, with trouble first, and then of successes with each proof.
fn counts(batch: &BatchStatus) -> Vec<Span<'static>> {
    let mut counts: Vec<_> = batch.counts.iter().collect();
    counts.sort_by_key(|(state, _)| match state {
        JobState::Running => 1,
        JobState::Success => 2,
        JobState::Queued => 3,
        _ => 0,
    });
    let mut spans = Vec::new();
    for (job_state, count) in counts {
        spans.extend([format!("{count} ").into(), state(job_state), "  ".into()]);
    }
    for (proof, count) in &batch.proofs {
        spans.extend([format!("{count} ").into(), state(proof), "  ".into()]);
    }
    spans
}

/// What is spent of each limit, and a gauge for the limit that is nearest.
fn spending(budget: &BudgetStatus) -> Vec<Span<'static>> {
    let spent = budget.spent;
    let mut shares = Vec::new();
    let mut words = cost_of(spent);
    if let Some(limit) = budget.cost {
        words += &format!(" of {}", cost(limit));
        shares.push(spent.cost / limit);
    }
    words += &format!(", {}{}", spent.estimate_prefix(), spent.tokens);
    if let Some(limit) = budget.tokens {
        words += &format!(" of {limit}");
        shares.push(spent.tokens as f64 / limit as f64);
    }
    words += " tokens";
    if let Some(limit) = budget.time {
        words += &format!(", {} of {}", seconds(budget.worked.as_secs()), seconds(limit.as_secs()));
        shares.push(budget.worked.div_duration_f64(limit));
    }
    let mut spans = vec![words.into()];
    match shares.into_iter().reduce(f64::max) {
        Some(nearest) => spans.extend(gauge(nearest)),
        None => spans.push("; no budget".dim()),
    }
    spans
}

fn gauge(share: f64) -> [Span<'static>; 2] {
    let full = ((share * GAUGE_WIDTH as f64) as usize).min(GAUGE_WIDTH);
    let tone = match share {
        ..0.8 => Tone::Good,
        ..1.0 => Tone::Warning,
        _ => Tone::Bad,
    };
    let words = format!("  {:.0}% {}", (share * 100.0).floor(), "█".repeat(full));
    [Span::styled(words, paint(tone)), "░".repeat(GAUGE_WIDTH - full).dim()]
}

/// Why the batch starts nothing, and for how long, if it is held up.
fn why_it_is_held_up(batch: &BatchStatus, now: Timestamp) -> Option<String> {
    let why = match &batch.message {
        Some(message) => one_line(message, LONGEST_LINE),
        None if batch.status == BatchState::Interrupted => "no supervisor runs it; `pi-actors resume` goes on".into(),
        None => return None,
    };
    let Some(resume_at) = batch.resume_at else {
        return Some(why);
    };
    let left = elapsed(now, Some(resume_at));
    Some(match batch.reason {
        Some(PauseReason::Outage) => format!("next try in {left}: {why}"),
        _ => format!("for {left} more: {why}"),
    })
}
