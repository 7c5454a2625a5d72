//! Holds a batch to what it has shown before: nothing is taken back, and no finished job runs again.

use std::{collections::HashMap, fs};

use serde::Deserialize;

use crate::{
    batch::Batch,
    status::Status,
    tally::{Fault, Tally},
};

#[derive(Default)]
pub(crate) struct Records {
    are_failures_retried: bool,
    last: Option<Status>,
    /// The jobs that were shown as finished, as they were then.
    finished: HashMap<String, Finish>,
}

#[derive(Clone, Debug, PartialEq)]
struct Finish {
    status: String,
    attempts: usize,
    calls: usize,
}

#[derive(Deserialize)]
struct Event {
    seq: usize,
}

impl Records {
    /// They are retried on purpose. The next supervisor may be killed before it applies that, so they stay forgotten.
    pub(crate) fn forget_failures(&mut self) {
        self.are_failures_retried = true;
        self.finished.retain(|_, finish| finish.status != "error");
    }

    /// Whether the batch was ever seen, so that it is there to resume.
    pub(crate) fn exist(&self) -> bool {
        self.last.is_some()
    }

    /// Reads the status, and compares it with the earlier ones.
    pub(crate) fn look(&mut self, batch: &Batch, tally: &mut Tally) -> Option<Status> {
        let work_began = self.exist() || !batch.model.served().is_empty();
        let status = Status::read(&batch.project)
            .inspect_err(|said| {
                if work_began {
                    tally.fault(Fault::BrokenRecord, "status", said);
                }
            })
            .ok()?;
        if let Some(last) = self.last.replace(status.clone()) {
            if last.batch_id != status.batch_id {
                tally.fault(Fault::BrokenRecord, &last.batch_id, "another batch took its place");
            }
            let counters = status.counters();
            for (name, before) in last.counters() {
                let now = counters.get(&name).copied().unwrap_or(0);
                if now < before {
                    tally.fault(
                        Fault::BrokenRecord,
                        name,
                        format!("it went down from {before} to {now}"),
                    );
                }
            }
        }
        for job in &status.jobs {
            let now = Finish {
                status: job.status.clone(),
                attempts: job.attempts,
                calls: batch.model.calls_by(&job.id).len(),
            };
            match self.finished.get(&job.id) {
                Some(then) if *then != now => {
                    tally.fault(Fault::RepeatedJob, &job.id, format!("{then:?}, then {now:?}"))
                }
                None if self.are_failures_retried && job.status == "error" => {}
                None if job.has_ended() => drop(self.finished.insert(job.id.clone(), now)),
                _ => {}
            }
        }
        Some(status)
    }
}

/// After a SIGKILL the file may lag behind the store, and its last line may be torn. Otherwise it is `whole`.
pub(crate) fn check_events(status: &Status, whole: bool, tally: &mut Tally) {
    let bytes = fs::read(status.batch_dir.join("events.jsonl")).unwrap_or_default();
    let lines = bytes
        .split_inclusive(|byte| *byte == b'\n')
        .filter(|line| whole || line.ends_with(b"\n"));
    let seqs: Vec<_> = lines
        .map(|line| serde_json::from_slice(line).ok().map(|Event { seq }| seq))
        .collect();
    if let Some((line, seq)) = (1..).zip(&seqs).find(|(line, seq)| **seq != Some(*line)) {
        tally.fault(
            Fault::BrokenRecord,
            "events.jsonl",
            format!("line {line} has the seq {seq:?}"),
        );
    } else if seqs.len() > status.last_seq || whole && seqs.len() < status.last_seq {
        let detail = format!("it has {} events, and the store {}", seqs.len(), status.last_seq);
        tally.fault(Fault::BrokenRecord, "events.jsonl", detail);
    }
}
