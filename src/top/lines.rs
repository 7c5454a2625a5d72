//! The words on the screen.

use jiff::Timestamp;
use pi_actors::{
    BatchState, BatchStatus, Episode, JobState, JobStatus, PauseReason, WatchState, WatchStatus, one_line,
};
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::{
    pager::{Passage, cut, paint, wrap},
    snapshot::{OtherWork, Snapshot},
};
use crate::render::{Tone, cost, cost_of, elapsed, question_text, seconds, watch_remarks};

const GAUGE: usize = 20;
const LABEL: usize = 9;
const LONGEST_LINE: usize = 600;

pub(super) fn state(state: impl ToString) -> Span<'static> {
    let word = state.to_string();
    Span::styled(word.clone(), paint(Tone::of(&word)))
}

fn labelled(label: &str, rest: impl IntoIterator<Item = Span<'static>>) -> Line<'static> {
    [format!("{label:LABEL$}").dim()].into_iter().chain(rest).collect()
}

/// The batch as a whole: the lines above the jobs.
pub(super) fn header(Snapshot { batch, budget }: &Snapshot, now: Timestamp, width: usize) -> Vec<Line<'static>> {
    let room = width.saturating_sub(LABEL);
    let is_timed = batch.status.has_ended() || batch.status == BatchState::Running;
    let time = if is_timed {
        elapsed(batch.started_at, batch.finished_at.or(Some(now)))
    } else {
        String::new()
    };
    let title = Line::from(vec![
        state(batch.status).bold(),
        format!(" {} ", one_line(&batch.batch_name, 30)).bold(),
        format!("{} {time}", batch.batch_id).dim(),
    ]);
    let mut counts: Vec<_> = batch.counts.iter().collect();
    counts.sort_by_key(|(state, _)| match state {
        JobState::Running => 1,
        JobState::Success => 2,
        JobState::Queued => 3,
        _ => 0,
    });
    let counts = counts
        .into_iter()
        .flat_map(|(job_state, count)| [format!("{count} ").into(), state(job_state), "  ".into()]);
    let proofs = batch
        .proofs
        .iter()
        .flat_map(|(proof, count)| [format!("{count} ").into(), state(proof), "  ".into()]);

    let of = |limit: Option<String>| limit.map_or_else(String::new, |limit| format!(" of {limit}"));
    let mut spent = vec![
        format!("{}{}", cost_of(budget.spent), of(budget.cost.map(cost))),
        format!(
            "{}{}{} tokens",
            budget.spent.mark(),
            budget.spent.tokens,
            of(budget.tokens.map(|tokens| tokens.to_string()))
        ),
    ];
    spent.extend(
        budget
            .time
            .map(|time| format!("{} of {}", seconds(budget.worked.as_secs()), seconds(time.as_secs()))),
    );
    let shares = [
        budget.cost.map(|limit| budget.spent.cost / limit),
        budget.tokens.map(|limit| budget.spent.tokens as f64 / limit as f64),
        budget.time.map(|limit| budget.worked.div_duration_f64(limit)),
    ];
    let nearest = shares.into_iter().flatten().reduce(f64::max);
    let spent = [spent.join(", ").into()]
        .into_iter()
        .chain(nearest.map_or_else(|| vec!["; no budget".dim()], gauge));

    let mut lines = vec![title, labelled("jobs", counts.chain(proofs)), labelled("spent", spent)];
    lines.extend(batch.throttle.iter().take(2).map(|(model, last)| {
        let window = format!("{} at once ", last.window);
        let rest = cut(
            &one_line(&format!("to {model}; {}", last.reason), LONGEST_LINE),
            room.saturating_sub(window.len()),
        );
        labelled("throttle", [window.into(), rest.dim()])
    }));
    lines.extend(batch.estimate_note().map(|note| labelled("left", [note.into()])));
    let stored = (!batch.stored_controls.is_empty()).then(|| ("stored", batch.stored_controls.join(", ")));
    let notes = stored
        .into_iter()
        .chain(batch.refusals().last().map(|why| ("refused", why.clone())));
    lines.extend(notes.map(|(label, note)| labelled(label, [cut(&one_line(&note, LONGEST_LINE), room).yellow()])));
    let troubles = batch
        .provider_trouble
        .iter()
        .take(2)
        .filter(|_| batch.status == BatchState::Running);
    lines.extend(troubles.map(|trouble| {
        labelled(
            "provider",
            [cut(&one_line(&trouble.to_string(), LONGEST_LINE), room).yellow()],
        )
    }));
    let until = batch
        .resume_at
        .map(|at| elapsed(now, Some(at)))
        .map(|left| match batch.reason {
            Some(PauseReason::Outage) => format!("next try in {left}: "),
            _ => format!("for {left} more: "),
        });
    let until = until.unwrap_or_default();
    let interrupted =
        (batch.status == BatchState::Interrupted).then_some("no supervisor runs it; `pi-actors resume` goes on");
    let why = batch.message.as_deref().or(interrupted);
    let why = why
        .into_iter()
        .flat_map(|why| wrap(&format!("{until}{}", one_line(why, LONGEST_LINE)), room));
    lines.extend(
        why.zip(["held", ""])
            .map(|(row, label)| labelled(label, [row.yellow()])),
    );
    lines
}

/// How much of the nearest limit is spent.
fn gauge(share: f64) -> Vec<Span<'static>> {
    let full = ((share * GAUGE as f64) as usize).min(GAUGE);
    let tone = match share {
        ..0.8 => Tone::Good,
        ..1.0 => Tone::Warning,
        _ => Tone::Bad,
    };
    let words = format!("  {:.0}% {}", (share * 100.0).floor(), "█".repeat(full));
    vec![Span::styled(words, paint(tone)), "░".repeat(GAUGE - full).dim()]
}

/// What a job's row says of it.
pub(super) fn gist(job: &JobStatus) -> String {
    let text = match job.status {
        JobState::Success => job.warnings.first().or(job.summary.as_ref()),
        _ => job.question.as_ref().or(job.activity.as_ref()).or(job.reason.as_ref()),
    };
    let mark = match job.status {
        JobState::Success if !job.warnings.is_empty() => "warning: ",
        JobState::Success if job.claimed_because.is_some() => "claimed: ",
        _ if job.slow => "slow: ",
        _ => "",
    };
    format!("{mark}{}", one_line(text.map_or("", String::as_str), LONGEST_LINE))
}

/// What there is to say of the job under the cursor.
pub(super) fn detail(job: &JobStatus) -> Vec<Passage> {
    let brief = |label, tone, text: &String| Passage::new(label, tone, one_line(text, 2000));
    let mut passages = Vec::new();
    passages.extend(
        job.question
            .iter()
            .map(|_| Passage::new("asks", Tone::Warning, question_text(job))),
    );
    passages.extend(job.activity.iter().map(|activity| brief("doing", Tone::Busy, activity)));
    passages.extend(job.reason.iter().map(|reason| match job.status {
        JobState::Error => brief("failed", Tone::Bad, &format!("{}: {reason}", job.failure_kind)),
        _ => brief("because", Tone::Quiet, reason),
    }));
    passages.extend(
        job.claimed_because
            .iter()
            .map(|why| brief("claimed", Tone::Warning, why)),
    );
    passages.extend(
        job.warnings
            .iter()
            .map(|warning| brief("warning", Tone::Warning, warning)),
    );
    passages.extend(
        job.concerns
            .iter()
            .map(|concern| brief("concern", Tone::Warning, concern)),
    );
    passages.extend(job.commit.iter().map(|commit| brief("landed", Tone::Good, commit)));
    passages.extend(
        job.summary
            .iter()
            .filter(|_| job.question.is_none())
            .map(|summary| brief("said", Tone::Quiet, summary)),
    );
    passages
}

/// Each line has its mark as its label.
pub(super) fn diff(patch: &str) -> Vec<Passage> {
    const MOST_LINES: usize = 20_000;
    let passage = |line: &str| match line.split_at_checked(1) {
        _ if line.starts_with("diff --git ") => Passage::new("file", Tone::Busy, &line["diff --git ".len()..]),
        Some((mark @ "+", rest)) => Passage::new(mark, Tone::Good, rest),
        Some((mark @ "-", rest)) => Passage::new(mark, Tone::Bad, rest),
        _ => Passage::new("", Tone::Quiet, line.strip_prefix(' ').unwrap_or(line)),
    };
    let more = patch.lines().nth(MOST_LINES).map(|_| "`pi-actors diff` has the rest.");
    patch.lines().take(MOST_LINES).chain(more).map(passage).collect()
}

/// Newest first.
pub(super) fn decisions(batch: &BatchStatus) -> Vec<Passage> {
    let decision = |decision: &pi_actors::Decision| {
        let tone = if decision.accepted { Tone::Good } else { Tone::Warning };
        Passage::new(
            format!("review {}", decision.review),
            tone,
            one_line(&decision.to_string(), 4000),
        )
    };
    batch.decisions.iter().rev().map(decision).collect()
}

/// Those with an episode to respond to come first, and those that have ended last.
pub(super) fn watches(others: &OtherWork) -> Vec<Passage> {
    let unsettled = |episode: &&Episode| !episode.state.is_settled();
    let mut watches: Vec<_> = others.watches.iter().rev().collect();
    watches.sort_by_key(|watch| (watch.episodes.iter().find(unsettled).is_none(), watch.state.has_ended()));
    let passage = |watch: &WatchStatus| {
        let episodes = watch.episodes.iter().rev().filter(unsettled);
        let episodes: Vec<_> = episodes
            .map(|it| format!("{}: {} ({})", it.kind, it.summary, it.episode_id))
            .collect();
        let tone = match watch.state {
            WatchState::Succeeded => Tone::Good,
            WatchState::Failed => Tone::Bad,
            _ if episodes.is_empty() => Tone::Busy,
            _ => Tone::Warning,
        };
        let remarks: String = watch_remarks(watch).map(|remark| format!(", {remark}")).collect();
        let last = watch
            .evidence
            .lines()
            .next_back()
            .map(|line| format!("last line: {line}"));
        let rows = [format!("{}{remarks}", watch.watch_id)].into_iter().chain(episodes);
        let rows = rows.chain([format!("{} {}", watch.kind, watch.target)]).chain(last);
        Passage::new(
            watch.state,
            tone,
            rows.map(|row| one_line(&row, LONGEST_LINE))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    };
    watches.into_iter().map(passage).collect()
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
