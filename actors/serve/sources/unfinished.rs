//! The batches that `serve` goes on with: its own, and detached runs whose supervisor has died.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Backoff, Due, Source, Work, no_longer_due};
use crate::{
    adapters::{
        serve::SERVED_KEY_PREFIX,
        store::{ServiceRecord, Store},
    },
    model::{BatchId, BatchState, BatchStatus, Error, PauseReason, Result},
    serve::project::Project,
};

/// A dead detached run is left alone for this long, in case whoever killed it resumes it.
const GRACE: Duration = Duration::from_secs(10);

/// A detached run that `serve` has found dead.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeadRun {
    /// How many times the run's supervisor has been found dead. `recovery.maxRestarts` bounds the resumptions.
    deaths: u32,
    /// The batch's last event when it last died, by which one death is told from the next.
    last_seq: u64,
}

impl ServiceRecord for DeadRun {
    const KIND: &str = "dead-run";
}

/// The source whose work is to resume batches.
#[derive(Default)]
pub(in crate::serve) struct UnfinishedBatches {
    batches: HashMap<BatchId, Watched>,
}

/// What this `serve` has seen of one unfinished batch.
#[derive(Default)]
struct Watched {
    /// Spaces the resumptions after which the batch had got no further.
    backoff: Backoff,
    /// How far the batch had got when it was last resumed.
    resumed_with: Option<BatchProgress>,
    /// When this `serve` first found the batch's supervisor dead.
    dead_since: Option<Instant>,
    /// The work that `due` has named.
    due: Option<DueResumption>,
}

/// What shows whether a batch has got further since it was resumed.
#[derive(PartialEq)]
struct BatchProgress {
    tokens: u64,
    /// The id of the batch's newest stored control.
    newest_control: Option<i64>,
}

impl BatchProgress {
    fn of(batch: &BatchStatus, newest_control: Option<i64>) -> Self {
        Self {
            tokens: batch.usage.tokens,
            newest_control,
        }
    }
}

/// A resumption that has been named as due.
struct DueResumption {
    key: String,
    /// The pause that the batch is in, if `serve` only tries whether its cause has passed.
    retried_pause: Option<PauseReason>,
}

/// Whether a pause can end with no word from the batch's user.
fn passes_with_time(reason: PauseReason) -> bool {
    matches!(
        reason,
        PauseReason::DailyBudget
            | PauseReason::Quota
            | PauseReason::Outage
            | PauseReason::Login
            | PauseReason::DiskFull
    )
}

/// Whether a batch that has no supervisor lost it in the middle of its work.
fn was_cut_off(batch: &BatchStatus) -> bool {
    matches!(
        batch.status,
        BatchState::Running | BatchState::Waiting | BatchState::Interrupted
    )
}

/// Whether this batch of `serve`'s is running, or will be with no one's help.
pub(in crate::serve) fn goes_on_by_itself(store: &Store, id: &BatchId) -> Result<bool> {
    if store.is_owned(id) || !store.controls(id)?.is_empty() {
        return Ok(true);
    }
    let batch = store.batch(id)?.status;
    Ok(was_cut_off(&batch) || batch.reason.is_some_and(passes_with_time))
}

impl Watched {
    /// Whether a batch that `serve` runs should be resumed now.
    fn is_due(&mut self, batch: &BatchStatus, control: Option<i64>, has_budget: bool, now: Timestamp) -> bool {
        let has_got_further = self.resumed_with != Some(BatchProgress::of(batch, control));
        if has_got_further && self.resumed_with.take().is_some() {
            self.backoff = Backoff::default();
        }
        if control.is_some() || was_cut_off(batch) {
            return self.backoff.is_over();
        }
        match batch.reason {
            Some(PauseReason::DailyBudget) => has_budget,
            Some(reason) if passes_with_time(reason) => {
                // The batch has only just found that it cannot go on.
                if !self.backoff.has_failed() {
                    self.backoff.fail();
                }
                let troubles = &batch.provider_trouble;
                let awaits_a_reset =
                    !troubles.is_empty() && troubles.iter().all(|trouble| trouble.resets && now < trouble.next_try);
                !awaits_a_reset && self.backoff.is_over()
            }
            _ => false,
        }
    }

    /// Notices the death of a detached run, tells a person, and says whether `serve` now runs the batch.
    fn is_adopted(&mut self, project: &Project, batch: &BatchStatus) -> Result<bool> {
        let store = &project.store;
        let id = &batch.batch_id;
        let record = store.service_record::<DeadRun>(id.as_str())?;
        // A supervisor that stops in order stores another state.
        let is_dead = matches!(batch.status, BatchState::Running | BatchState::Waiting);
        if record.is_none() && !(is_dead && batch.batch_dir.join("supervisor.log").exists()) {
            return Ok(false);
        }

        let mut record = record.unwrap_or_default();
        let most_restarts = store.setup(id)?.settings.recovery.max_restarts;
        if is_dead && record.last_seq != batch.last_seq {
            if self.dead_since.get_or_insert_with(Instant::now).elapsed() < GRACE {
                return Ok(false);
            }
            record = DeadRun {
                deaths: record.deaths + 1,
                last_seq: batch.last_seq,
            };
            let message = if record.deaths <= most_restarts {
                "its supervisor died, and `serve` resumes it".to_owned()
            } else {
                format!(
                    "its supervisor died, and recovery.maxRestarts ({most_restarts}) is spent; `resume` it yourself"
                )
            };
            project
                .troubles
                .tell("batch_interrupted", Some(id), &batch.batch_name, &message);
            store.put_service_record(id.as_str(), &record)?;
        }
        Ok(record.deaths <= most_restarts)
    }
}

impl UnfinishedBatches {
    /// The batch whose due resumption has this key.
    fn with_key(&mut self, key: &str) -> Option<(&BatchId, &mut Watched)> {
        let mut batches = self.batches.iter_mut();
        batches.find(|(_, watched)| watched.due.as_ref().is_some_and(|due| due.key == key))
    }
}

impl Source for UnfinishedBatches {
    fn reload(&mut self, _: &Project) {
        for watched in self.batches.values_mut() {
            watched.backoff = Backoff::default();
        }
    }

    fn due(&mut self, project: &Project, now: Timestamp) -> Result<Vec<Due>> {
        let store = &project.store;
        let has_budget = project.deployment.daily_budget.has_room(now);
        let open = store.open_batches_keyed("")?;
        if open.is_empty() && self.batches.is_empty() {
            return Ok(Vec::new());
        }
        let own: HashSet<_> = store.open_batches_keyed(SERVED_KEY_PREFIX)?.into_iter().collect();
        for (id, _) in self.batches.extract_if(|id, _| !open.contains(id)) {
            if store.service_record::<DeadRun>(id.as_str())?.is_some() {
                store.remove_service_record::<DeadRun>(id.as_str())?;
            }
        }

        let mut all_due = Vec::new();
        for id in open {
            let watched = self.batches.entry(id.clone()).or_default();
            if store.is_owned(&id) {
                watched.dead_since = None;
                continue;
            }
            let batch = store.batch(&id)?.status;
            let control = store.controls(&id)?.last().map(|(number, _)| *number);
            let is_served = own.contains(&id) || watched.is_adopted(project, &batch)?;
            watched.due = None;
            if is_served && watched.is_due(&batch, control, has_budget, now) {
                // A new control gives a new key, so it does not wait behind a resumption that has failed.
                let key = format!("resume:{id}:{}", control.unwrap_or_default());
                let is_a_retry =
                    |reason: &PauseReason| passes_with_time(*reason) && *reason != PauseReason::DailyBudget;
                let retried_pause = batch.reason.filter(is_a_retry);
                watched.due = Some(DueResumption {
                    key: key.clone(),
                    retried_pause,
                });
                watched.resumed_with = Some(BatchProgress::of(&batch, control));
                let subject = format!("batch {id} again");
                all_due.push(Due { key, subject });
            }
        }
        Ok(all_due)
    }

    fn work(&mut self, _: &Project, key: &str) -> Result<Work> {
        let (batch, watched) = self.with_key(key).ok_or_else(no_longer_due)?;
        Ok(Work::Resume {
            batch: batch.clone(),
            retried_pause: watched.due.as_ref().and_then(|due| due.retried_pause),
        })
    }

    fn settle(&mut self, _: &Project, key: &str, _: Result<BatchId>) -> Result<()> {
        if let Some((_, watched)) = self.with_key(key) {
            watched.backoff.fail();
        }
        Ok(())
    }

    fn gives_up_after(&self, _: &Error) -> bool {
        false
    }
}
