//! Reads the store for the view: only what has changed, and never for more than a small share of the time.

use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, unbounded};
use pi_actors::{BatchId, BatchState, BatchStatus, Client, Error, JobId};

use super::{
    app::{Input, ReadRequest},
    snapshot::{OtherWork, Snapshot},
};

const SHORTEST_REST: Duration = Duration::from_millis(250);
/// After a look it rests this many times as long as the look took.
const RESTS_PER_LOOK: u32 = 6;

pub(super) struct Reader {
    client: Client,
    batch: BatchId,
    /// The batch without its jobs, as last seen. A job does not change without it.
    seen: Option<BatchStatus>,
    /// With how many of its entries have been sent, once it has been read.
    transcript: Option<(JobId, Option<usize>)>,
    /// The job whose diff has been asked for, until it is sent.
    diff: Option<JobId>,
}

impl Reader {
    pub(super) fn new(client: Client, batch: BatchId) -> Self {
        Self {
            client,
            batch,
            seen: None,
            transcript: None,
            diff: None,
        }
    }

    pub(super) fn snapshot(&mut self) -> Result<Snapshot, Error> {
        let mut batch = self.client.overview(&self.batch).wait()?;
        let jobs = std::mem::take(&mut batch.jobs);
        self.seen = Some(batch.clone());
        batch.jobs = jobs;
        Ok(Snapshot::new(batch, self.client.budget(&self.batch).wait()?))
    }

    /// It runs until the sender is dropped.
    pub(super) fn spawn(mut self, inputs: Sender<Input>) -> Sender<ReadRequest> {
        let (requests, requested) = unbounded();
        std::thread::spawn(move || {
            loop {
                let start = Instant::now();
                let looked = self.look(&|input| drop(inputs.send(input)));
                let _ = inputs.send(Input::Looked(looked));
                match requested.recv_timeout(SHORTEST_REST.max(start.elapsed() * RESTS_PER_LOOK)) {
                    Ok(request) => [request]
                        .into_iter()
                        .chain(requested.try_iter())
                        .for_each(|request| self.grant(request)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        requests
    }

    fn grant(&mut self, request: ReadRequest) {
        match request {
            ReadRequest::Batch(batch) => (self.batch, self.seen, self.transcript) = (batch, None, None),
            ReadRequest::Transcript(job) => self.transcript = job.map(|job| (job, None)),
            ReadRequest::Diff(job) => (self.diff, self.transcript) = (Some(job), None),
            ReadRequest::Refresh => {}
        }
    }

    fn look(&mut self, tell: &dyn Fn(Input)) -> Result<OtherWork, Error> {
        if let Some(job) = self.diff.take() {
            let text = match self.client.diff(&self.batch, Some(job.as_str()), false).wait() {
                Ok(patch) if patch.bytes.is_empty() => "It has changed nothing.".into(),
                Ok(patch) => String::from_utf8_lossy(&patch.bytes).into_owned(),
                Err(error) => error.message,
            };
            tell(Input::Diff(job, text));
        }
        let batches = self.client.list().wait()?;
        let listed = batches.iter().find(|batch| batch.batch_id == self.batch);
        let has_changed = listed.is_none() || listed != self.seen.as_ref();
        let is_running = listed.is_some_and(|batch| batch.status == BatchState::Running);
        if let Some((job, sent)) = self
            .transcript
            .as_mut()
            .filter(|(_, sent)| sent.is_none() || has_changed || is_running)
        {
            let from = sent.unwrap_or(0);
            let entries = self.client.transcript(&self.batch, job.as_str()).enumerate();
            let new = entries
                .filter(|(number, entry)| *number >= from || entry.is_err())
                .map(|(_, entry)| entry);
            let entries = new.collect::<Result<Vec<_>, _>>()?;
            *sent = Some(from + entries.len());
            tell(Input::Transcript {
                job: job.clone(),
                from,
                entries,
            });
        }
        if has_changed {
            tell(Input::Snapshot(Box::new(self.snapshot()?)));
        }
        let batches = batches.into_iter().map(|batch| batch.batch_id).collect();
        Ok(OtherWork {
            batches,
            watches: self.client.watches(false).wait()?,
        })
    }
}
