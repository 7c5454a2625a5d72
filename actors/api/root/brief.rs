//! Describes a batch in few words, for a chat. Each text is bounded, however many jobs there are.

use crate::model::{
    BatchStatus, FailureCause, JobState, JobStatus, group_by_cause,
    text::{one_line, printable, some_of},
};

const RUNNING_SHOWN: usize = 10;
const JOBS_SHOWN: usize = 30;
const CAUSES_SHOWN: usize = 20;
/// The length that the shown jobs' texts share, so that one job may say much and thirty little.
const ROOM: usize = 8000;

/// One line with the batch's name, state, counts and spending.
pub(super) fn headline(batch: &BatchStatus) -> String {
    let reason = batch.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let name = one_line(&batch.batch_name, 40);
    let proofs = batch
        .proof_tally()
        .map(|proofs| format!("; {proofs}"))
        .unwrap_or_default();
    format!(
        "{name} [{}] {}{reason}: {}{proofs}; {}",
        batch.batch_id,
        batch.status,
        batch.tally(),
        batch.usage
    )
}

/// The batch's jobs: those that need a person, then failures, then work under way, and then the rest, each in plan
/// order.
pub(super) fn by_urgency(batch: &BatchStatus) -> Vec<&JobStatus> {
    let mut jobs: Vec<_> = batch.jobs.iter().collect();
    jobs.sort_by_key(|job| match job.status {
        _ if job.question.is_some() => 0,
        JobState::Blocked | JobState::Parked | JobState::Quarantined => 0,
        JobState::Error => 1,
        JobState::Aborted => 2,
        JobState::Running => 3,
        JobState::Queued => 4,
        _ => 5,
    });
    jobs
}

/// One line about a job. Its question, reason, activity or summary is cut to the length `room`.
pub(super) fn row(job: &JobStatus, room: usize) -> String {
    let name = if job.name.split(' ').next_back() == Some(job.id.as_str()) {
        String::new()
    } else {
        format!(" ({})", one_line(&job.name, 40))
    };
    let kind = match (job.proof, &job.claimed_because) {
        _ if job.status == JobState::Error => format!(" {}", job.failure_kind),
        (Some(proof), Some(why)) => format!(" ({proof}: {})", one_line(why, 100)),
        (Some(proof), None) => format!(" ({proof})"),
        (None, _) if job.is_held() => " (the user can `accept` or `answer`)".into(),
        (None, _) => String::new(),
    };
    let detail = [&job.question, &job.reason, &job.activity, &job.summary]
        .into_iter()
        .find_map(Option::as_ref);
    let detail = detail
        .map(|text| format!(": {}", one_line(text, room)))
        .unwrap_or_default();
    let concern = job
        .concerns
        .first()
        .map(|concern| format!(" [{}]", one_line(concern, 100)))
        .unwrap_or_default();
    format!("{}{name} {}{kind}{concern}{detail}", job.id, job.status)
}

/// The headline, and a line for each of the first jobs that are running or blocked.
pub(super) fn progress(batch: &BatchStatus) -> String {
    let is_live = |job: &&JobStatus| matches!(job.status, JobState::Running | JobState::Blocked);
    let live = by_urgency(batch)
        .into_iter()
        .filter(is_live)
        .take(RUNNING_SHOWN)
        .map(|job| row(job, 100));
    std::iter::once(headline(batch))
        .chain(live)
        .collect::<Vec<_>>()
        .join("\n")
}

/// What the model is told once the batch has ended or halted: its jobs' results, and where the files are.
pub(super) fn result(batch: &BatchStatus) -> String {
    let mut lines = opening(batch);
    let jobs = by_urgency(batch);
    let room = ROOM / jobs.len().clamp(2, JOBS_SHOWN);
    for job in jobs.iter().take(JOBS_SHOWN) {
        lines.push(format!("- {}", row(job, room)));
        if let Some(data) = &job.data {
            lines.push(format!("  data: {}", one_line(&data.to_string(), room)));
        }
        for warning in job.warnings.iter().take(2) {
            lines.push(format!("  warning: {}", one_line(warning, 200)));
        }
    }
    if jobs.len() > JOBS_SHOWN {
        lines.push(format!("- and {} more", jobs.len() - JOBS_SHOWN));
    }

    let folder = printable(&batch.batch_dir.to_string_lossy());
    lines.push(format!(
        "Artifacts: {folder}/summary.md, and beside it report.html, jobs/ID.json and \
         attempts/ID/attempt-N/ (worker.md, job-report.json, session.jsonl)"
    ));
    if let Some(synthesis) = &batch.synthesis {
        let mode = synthesis["mode"].as_str();
        let instructions = synthesis["instructions"].as_str();
        lines.push(format!(
            "Synthesis ({}): {}",
            mode.unwrap_or("parent"),
            one_line(instructions.unwrap_or("-"), ROOM)
        ));
    }
    lines.join("\n")
}

/// How the batch stands: its failures by cause, its open jobs, and the manager's latest decisions.
pub(super) fn overview(batch: &BatchStatus) -> String {
    let mut lines = opening(batch);
    let jobs = by_urgency(batch);
    let failed = batch.jobs.iter().filter(|job| job.status == JobState::Error);
    let causes = group_by_cause(failed, |job| FailureCause::of(job));
    lines.extend(causes.iter().take(CAUSES_SHOWN).map(|alike| {
        format!(
            "{} failed alike ({}), such as {}",
            alike.len(),
            some_of(alike.iter().map(|job| &job.id)),
            row(alike[0], 200)
        )
    }));
    if causes.len() > CAUSES_SHOWN {
        lines.push(format!("and {} more causes", causes.len() - CAUSES_SHOWN));
    }

    let is_open = |job: &&&JobStatus| !job.status.has_ended() && job.status != JobState::Queued;
    lines.extend(jobs.iter().filter(is_open).take(JOBS_SHOWN).map(|job| row(job, 200)));
    let decisions = batch.decisions.iter().rev().take(5).rev();
    lines.extend(decisions.map(|decision| format!("Manager: {}", one_line(&decision.to_string(), 300))));
    lines.join("\n")
}

/// The headline, and the notes about the batch as a whole.
fn opening(batch: &BatchStatus) -> Vec<String> {
    let mut notes: Vec<String> = Vec::new();
    notes.extend(batch.message.clone());
    notes.extend(batch.refusals().cloned());
    notes.extend(batch.warnings.iter().take(5).cloned());
    notes.extend(batch.provider_trouble.iter().map(ToString::to_string));
    notes.extend(batch.model_lines());
    if let Some(estimate) = batch.estimate_note() {
        notes.push(format!("The rest takes {estimate}."));
    }
    notes.extend(batch.removed_work_note());
    notes.extend(batch.check_notes().iter().map(|note| one_line(note, 400)));
    if let Some(branch) = &batch.branch {
        notes.push(format!("Its work lands on the branch {branch}."));
    }

    let mut lines = vec![headline(batch)];
    lines.extend(notes.iter().map(|note| one_line(note, 400)));
    lines
}
