//! Reads the store for the view: only what has changed, and never for more than a small share of the time.

use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, unbounded};
use pi_actors::{BatchId, BatchStatus, Client, Error, JobId, TranscriptReader};

use super::{
    messages::{Input, ReadRequest},
    snapshot::{OtherWork, Snapshot},
};

const SHORTEST_REST: Duration = Duration::from_millis(250);
/// After a look, the reader rests this many times as long as the look took.
const RESTS_PER_LOOK: u32 = 6;

/// Reads one batch, and what is beside it, for the view.
pub(super) struct Reader {
    client: Client,
    batch: BatchId,
    /// The batch without its jobs, as it was last seen. No job changes unless this does.
    seen: Option<BatchStatus>,
    transcript: Option<OpenTranscript>,
    /// The job whose diff has been asked for, until it is sent.
    wanted_diff: Option<JobId>,
}

/// The transcript that the view is showing.
struct OpenTranscript {
    job: JobId,
    reader: TranscriptReader,
    entries_sent: usize,
}

impl Reader {
    pub(super) fn new(client: Client, batch: BatchId) -> Self {
        Self {
            client,
            batch,
            seen: None,
            transcript: None,
            wanted_diff: None,
        }
    }

    pub(super) fn snapshot(&mut self) -> Result<Snapshot, Error> {
        let mut batch = self.client.overview(&self.batch).wait()?;
        let jobs = std::mem::take(&mut batch.jobs);
        self.seen = Some(batch.clone());
        batch.jobs = jobs;
        Ok(Snapshot::new(batch, self.client.budget(&self.batch).wait()?))
    }

    /// Moves the reader to a thread of its own, which runs until the returned sender is dropped.
    pub(super) fn spawn(mut self, inputs: Sender<Input>) -> Sender<ReadRequest> {
        let (requests, requested) = unbounded();
        std::thread::spawn(move || {
            loop {
                let start = Instant::now();
                let looked = self.look(&inputs);
                let _ = inputs.send(Input::Looked(looked));
                match requested.recv_timeout(SHORTEST_REST.max(start.elapsed() * RESTS_PER_LOOK)) {
                    Ok(request) => self.take(request),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                for request in requested.try_iter() {
                    self.take(request);
                }
            }
        });
        requests
    }

    fn take(&mut self, request: ReadRequest) {
        match request {
            ReadRequest::Batch(batch) => *self = Self::new(self.client.clone(), batch),
            ReadRequest::Transcript(job) => {
                self.transcript = job.map(|job| OpenTranscript {
                    reader: self.client.transcript_reader(&self.batch, job.as_str()),
                    job,
                    entries_sent: 0,
                });
            }
            ReadRequest::Diff(job) => {
                self.wanted_diff = Some(job);
                self.transcript = None;
            }
            ReadRequest::Refresh => {}
        }
    }

    /// Sends the view whatever is new of its batch, and returns the project's batches and open watches.
    fn look(&mut self, inputs: &Sender<Input>) -> Result<OtherWork, Error> {
        if let Some(job) = self.wanted_diff.take() {
            let text = match self.client.diff(&self.batch, Some(job.as_str()), false).wait() {
                Ok(patch) if patch.bytes.is_empty() => "It has changed nothing.".into(),
                Ok(patch) => String::from_utf8_lossy(&patch.bytes).into_owned(),
                Err(error) => error.message,
            };
            let _ = inputs.send(Input::Diff(job, text));
        }
        if let Some(transcript) = &mut self.transcript {
            transcript.send_new_entries(inputs)?;
        }
        let batches = self.client.list().wait()?;
        let listed = batches.iter().find(|batch| batch.batch_id == self.batch);
        if listed.is_none() || listed != self.seen.as_ref() {
            let _ = inputs.send(Input::Snapshot(Box::new(self.snapshot()?)));
        }
        Ok(OtherWork {
            batches: batches.into_iter().map(|batch| batch.batch_id).collect(),
            watches: self.client.watches(false).wait()?,
        })
    }
}

impl OpenTranscript {
    fn send_new_entries(&mut self, inputs: &Sender<Input>) -> Result<(), Error> {
        let mut entries = Vec::new();
        let read = self.reader.read_new(|entry| {
            entries.push(entry);
            true
        });
        // The entries before a fault are sent too, since they will not be read again.
        let from = self.entries_sent;
        self.entries_sent += entries.len();
        let job = self.job.clone();
        let _ = inputs.send(Input::Transcript { job, from, entries });
        read
    }
}
