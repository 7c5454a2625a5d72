//! Looks at the watches whose evidence is in our own store: those of a run, and those of other watches.

use jiff::Timestamp;

use crate::{
    adapters::store::Store,
    model::{
        BatchId, BatchState, JobId, JobState, ReadyWhen, Result, WatchControl, WatchRecord, WatchSpec, WatchState,
        WatchStatus,
        text::one_line,
        watch_episodes::{Finding, Observation},
    },
    report,
};

pub(super) fn look_at_run(watch: &WatchRecord, store: &Store, batch: &BatchId, job: Option<&JobId>) -> Observation {
    observation(watch, run(store, batch, job))
}

pub(super) fn look_at_members(watch: &WatchRecord, store: &Store, keys: &[String]) -> Observation {
    let members: Result<Vec<_>> = keys
        .iter()
        .map(|key| Ok(store.watch(key)?.map(|member| member.status)))
        .collect();
    observation(watch, members.map(|members| readiness(&watch.spec, &members)))
}

fn observation(watch: &WatchRecord, found: Result<(Finding, String)>) -> Observation {
    let (finding, evidence) = found.unwrap_or_else(|error| (Finding::Unreadable(error.message), String::new()));
    Observation::of(watch, finding, evidence, Timestamp::now())
}

/// How a batch, or one job of it, stands, with a line of evidence.
fn run(store: &Store, id: &BatchId, job: Option<&JobId>) -> Result<(Finding, String)> {
    // Ownership is read both before and after the batch, so that one which ends meanwhile is never taken for
    // interrupted.
    let was_owned = store.is_owned(id);
    let batch = store.batch(id)?;
    let is_owned = was_owned || store.is_owned(id);
    let status = &batch.status;
    let evidence = format!("{}; {}; {} events", status.tally(), status.usage, status.last_seq);
    let halt = match status.status {
        _ if is_owned => None,
        BatchState::Running | BatchState::Waiting => Some("it was interrupted".to_owned()),
        state => Some(status.message.clone().unwrap_or_else(|| format!("it is {state}"))),
    };
    let unfinished = halt.map_or(Finding::Running, |why| {
        Finding::Halted(format!("batch {id} needs a person: {why}"))
    });
    let record = match job {
        Some(job) => store.job(id, job)?,
        None => None,
    };
    let Some(record) = record else {
        let summary = format!("batch {id} ended as {}: {}", status.status, status.tally());
        let finding = match status.status {
            BatchState::Success => Finding::Succeeded(summary),
            state if state.has_ended() => Finding::Failed(summary),
            _ => unfinished,
        };
        return Ok((finding, evidence));
    };
    let may_recover = record.is_under_review();
    let job = report::job_view(&record, &[], &batch, is_owned);
    let detail = [&job.question, &job.reason, &job.summary, &job.activity]
        .into_iter()
        .find_map(Option::as_deref);
    let summary = format!(
        "job {} is {}: {}",
        job.id,
        job.status,
        one_line(detail.unwrap_or(&job.name), 300)
    );
    let finding = match job.status {
        JobState::Success => Finding::Succeeded(summary.clone()),
        JobState::Blocked => Finding::Halted(summary.clone()),
        state if state.has_ended() && !may_recover => Finding::Failed(summary.clone()),
        _ => unfinished,
    };
    Ok((finding, format!("{summary}; {}", job.usage)))
}

/// Whether a group of watches is ready, with a line of evidence. `None` stands for a member that was removed with its
/// batch.
fn readiness(spec: &WatchSpec, members: &[Option<WatchStatus>]) -> (Finding, String) {
    let default_condition = if spec.owed.is_some() {
        ReadyWhen::Succeeded
    } else {
        ReadyWhen::Ended
    };
    let known: Vec<_> = members.iter().flatten().collect();
    let states: Vec<_> = known
        .iter()
        .map(|member| format!("{} {}", member.watch_id, member.state))
        .collect();
    let evidence = states.join(", ");
    let failed = known.iter().find(|member| member.state == WatchState::Failed);
    let lost = known
        .iter()
        .find(|member| member.control == WatchControl::Closed && !member.state.has_ended());
    let finding = match (failed, lost) {
        (Some(failed), _) if spec.ready_when.unwrap_or(default_condition) == ReadyWhen::Succeeded => {
            Finding::Failed(format!("it can never be ready, because {} failed", failed.watch_id))
        }
        (_, Some(lost)) => Finding::Unreadable(format!("{} was closed before it ended", lost.watch_id)),
        _ if known.len() < members.len() => Finding::Unreadable("a member was removed with its batch".into()),
        _ if known.iter().any(|member| !member.state.has_ended()) => Finding::Running,
        _ => Finding::Succeeded(match &spec.owed {
            Some(owed) => format!("this is owed now: {}", one_line(owed, 2000)),
            None => format!("it is ready: {evidence}"),
        }),
    };
    (finding, evidence)
}
