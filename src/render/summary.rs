//! A batch at a glance: what needs a look comes first.

use console::style;
use pi_actors::{BatchState, BatchStatus, FailureKind, JobState, JobStatus, PauseReason, Proof, WaitingFor, one_line};

use super::{Hints, colour, cost_of, counts, elapsed, indented, question, tokens_and_cost, try_line};

/// Jobs that need no look are cut off here; `--json` has them all.
const MOST_QUIET_JOBS: usize = 40;

pub(crate) fn summary(batch: &BatchStatus, hints: &Hints) -> String {
    let width = batch
        .jobs
        .iter()
        .map(|job| job.id.as_str().len())
        .max()
        .unwrap_or(0)
        .min(32);
    let mut jobs: Vec<_> = batch.jobs.iter().collect();
    jobs.sort_by_key(|job| rank(job));
    let shown = jobs.iter().filter(|job| rank(job) < 5).count() + MOST_QUIET_JOBS;
    let mut lines: Vec<_> = jobs.iter().take(shown).map(|job| describe(job, width, hints)).collect();
    lines.extend(
        jobs.len()
            .checked_sub(shown + 1)
            .map(|more| format!("… and {} more", more + 1)),
    );

    let state = batch.status.to_string();
    let time = if batch.status.has_ended() || batch.status == BatchState::Running {
        format!(" in {}", elapsed(batch.started_at, batch.finished_at))
    } else {
        String::new()
    };
    let proofs = batch
        .proof_tally()
        .map(|proofs| format!("; {proofs}"))
        .unwrap_or_default();
    lines.push(format!(
        "\n{} {} ({}): {}{time}{proofs}; {}",
        colour(&state).bold().apply_to(&state),
        one_line(&batch.batch_name, 80),
        batch.batch_id,
        counts(&batch.counts),
        tokens_and_cost(batch.usage)
            + &batch
                .usage
                .cache_share()
                .map(|share| format!("; {share}"))
                .unwrap_or_default(),
    ));
    lines.extend(batch.message.iter().map(|message| indented(message)));
    lines.extend(
        batch
            .estimate_note()
            .filter(|_| batch.reason != Some(PauseReason::Pilot))
            .map(|note| format!("    The rest takes {note}.")),
    );
    lines.extend(
        batch
            .branch_refusals
            .iter()
            .map(|why| format!("    {} {}", style("warning:").yellow(), one_line(why, 1000))),
    );
    lines.extend(
        batch
            .stored_controls
            .iter()
            .map(|control| format!("Stored: {}", one_line(control, 300))),
    );
    let goes_on = if batch.reason == Some(PauseReason::Outage) {
        "It tries again"
    } else {
        "It goes on by itself"
    };
    lines.extend(batch.resume_at.map(|at| format!("    {goes_on} at {at:.0}.")));
    let troubles = batch
        .provider_trouble
        .iter()
        .filter(|_| batch.status == BatchState::Running);
    lines.extend(
        troubles
            .map(ToString::to_string)
            .chain(batch.model_lines())
            .map(|line| indented(&line)),
    );
    lines.extend(batch.throttle.iter().map(|(model, last)| {
        indented(&format!(
            "throttle: up to {} calls at once to {model}; {}",
            last.window, last.reason
        ))
    }));
    lines.extend(
        batch
            .decisions
            .iter()
            .map(|decision| indented(&format!("manager: {decision}"))),
    );
    lines.extend(
        batch
            .branch
            .iter()
            .map(|branch| format!("Branch: {}", one_line(branch, 300))),
    );
    lines.push(format!("Files: {}", one_line(&batch.batch_dir.to_string_lossy(), 4096)));
    let report = batch.batch_dir.join("report.html");
    let is_current = batch.status.has_ended() && report.exists();
    lines.extend(is_current.then(|| format!("Report: {}", one_line(&report.to_string_lossy(), 4096))));
    lines.extend(next_steps(batch, hints));
    lines.join("\n")
}

/// The more a job needs a look, the lower.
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

fn describe(job: &JobStatus, width: usize, hints: &Hints) -> String {
    let state = job.status.to_string();
    let doing = job.activity.as_ref().map(|activity| {
        if job.slow {
            format!("slow: {activity}")
        } else {
            activity.clone()
        }
    });
    let gist = match job.status {
        JobState::Error => {
            format!(
                "{}, {}",
                job.failure_kind,
                if job.retryable {
                    "retryable"
                } else {
                    "not retryable as it is"
                }
            )
        }
        JobState::Success => job.summary.clone().unwrap_or_default(),
        JobState::Parked if job.question.is_some() => String::new(),
        _ => doing.or(job.reason.clone()).unwrap_or_default(),
    };
    let attempts = if job.attempts > 1 {
        format!(", {} attempts", job.attempts)
    } else {
        String::new()
    };
    let host = job
        .host
        .as_ref()
        .map(|host| format!(", on {}", one_line(host, 40)))
        .unwrap_or_default();
    let proof = job.proof.map(|proof| format!("{proof}, ")).unwrap_or_default();
    let spent = job
        .started_at
        .map(|start| {
            format!(
                "({proof}{}, {}{attempts}{host})",
                elapsed(start, job.finished_at),
                cost_of(job.usage)
            )
        })
        .unwrap_or_default();
    let head = format!(
        "{:8} {:width$}  {} {}",
        colour(&state).apply_to(&state),
        job.id,
        one_line(&gist, 100),
        if job.proof == Some(Proof::Claimed) {
            style(spent).yellow()
        } else {
            style(spent).dim()
        }
    );
    let mut lines = vec![head.trim_end().to_owned()];
    if job.status == JobState::Error {
        lines.extend(job.reason.iter().map(|reason| indented(&one_line(reason, 600))));
        lines.extend(
            (job.attempts > 0).then(|| format!("    {}", style(hints.command(&format!("show {}", job.id))).dim())),
        );
    }
    if !matches!(job.status, JobState::Success | JobState::Running | JobState::Queued) && !job.rejected {
        let place = job.branch.as_ref().map(|branch| {
            if job.status == JobState::Quarantined {
                job.cwd.display().to_string()
            } else {
                format!("the branch {branch}")
            }
        });
        lines.extend(place.map(|place| indented(&format!("Its work is in {place}"))));
    }
    if job.can_be_applied {
        let [diff, apply] = ["diff", "apply"].map(|verb| hints.command(&format!("{verb} {}", job.id)));
        lines.push(indented(&format!(
            "Its change is not in your checkout. See it: {diff}. Take it: {apply}"
        )));
    }
    let tries = job.tries.iter().filter(|_| job.status != JobState::Success);
    lines.extend(tries.map(|one| indented(&try_line(one))));
    lines.extend(job.question.iter().map(|_| question(job)));
    lines.extend(
        job.warnings
            .iter()
            .map(|warning| format!("    {} {}", style("warning:").yellow(), one_line(warning, 400))),
    );
    lines.join("\n")
}

/// The commands that move the batch on.
pub(crate) fn next_steps(batch: &BatchStatus, hints: &Hints) -> Vec<String> {
    let asking = batch
        .jobs
        .iter()
        .filter(|job| matches!(job.waiting_for, Some(WaitingFor::Question | WaitingFor::Dialog)));
    let answers = asking.flat_map(|job| {
        let command = |label: &str, verb: &str, rest: &str| {
            format!("{label}: {}", hints.command(&format!("{verb} {}{rest}", job.id)))
        };
        match job.changed_tests.is_empty() {
            true => vec![command("Answer", "answer", " TEXT")],
            false => vec![
                command("See the diff", "show", ""),
                command("Take it", "accept", ""),
                command("Send it back", "answer", " TEXT"),
            ],
        }
    });
    let after = |control| format!("{} && {}", hints.command(control), hints.command("resume"));
    let has_failures = batch
        .jobs
        .iter()
        .any(|job| job.status != JobState::Success && !job.rejected);
    let raised: String = batch
        .suggested_budget
        .iter()
        .map(|setting| format!(" --set {}", one_line(setting, 60)))
        .collect();
    let onward = match batch.status {
        state if state.has_ended() && !batch.stored_controls.is_empty() => {
            Some(format!("Go on: {}", hints.command("resume")))
        }
        BatchState::Aborted | BatchState::Error if !has_failures => None,
        BatchState::Error | BatchState::Aborted if batch.branch.is_none() => {
            Some(format!("Run the failures again: {}", hints.command("rerun failed")))
        }
        BatchState::Error | BatchState::Aborted => Some(format!("Try the failures again: {}", after("queue retry"))),
        _ if batch.reason == Some(PauseReason::User) => Some(format!("Go on: {}", after("queue start"))),
        _ if batch.counts.contains_key(&JobState::Quarantined) && batch.status != BatchState::Running => {
            Some(format!("Go on: {}", after("queue retry")))
        }
        _ if batch.reason == Some(PauseReason::BlindChecks) => Some(format!("Go on: {}", after("queue amend FILE"))),
        BatchState::Paused | BatchState::Interrupted => {
            Some(format!("Go on: {}", hints.command(&format!("resume{raised}"))))
        }
        _ => None,
    };
    let removed = batch
        .removed_work_note()
        .map(|note| format!("{}\nPut it back: {}", one_line(&note, 2000), hints.command("undo")));
    let notes = batch.check_notes().into_iter().map(|note| one_line(&note, 2000));
    notes.chain(answers).chain(onward).chain(removed).collect()
}
