//! `attach`: prints a job's transcript as it grows, and sends the job each line that is typed.

use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, unbounded};
use pi_actors::{BatchId, BatchState, Client, Delivery, Error, ErrorCode, JobStatus, WaitingFor};

use crate::{
    args::{Global, Job},
    exit::{Exit, Outcome},
    output,
    render::{self, CommandHints},
};

const POLL: Duration = Duration::from_millis(500);

/// The job that is followed.
struct Attached<'a> {
    client: Client,
    batch: BatchId,
    job: &'a str,
}

pub(super) fn attach(global: &Global, job: &Job) -> Outcome {
    if global.json {
        return Err(Error::new(
            ErrorCode::Usage,
            "attach is for people; scripts use `logs --json`, `steer` and `answer`",
        ));
    }
    let client = global.client()?;
    let batch = job.which.batch_to_control(&client)?;
    let hints = CommandHints::new(global, &batch);
    let mut transcript = client.transcript_reader(&batch, &job.job);
    let attached = Attached {
        client,
        batch,
        job: &job.job,
    };
    let mut status = attached.status()?;
    output::note(&format!(
        "Attached to {}. Type a line to steer or answer it. Ctrl-D leaves it running.",
        status.id
    ));
    let typed = typed_lines();
    let mut shown_question = None;
    loop {
        transcript.read_new(|entry| output::result(&render::entry(&entry)))?;
        if status.question != shown_question {
            shown_question.clone_from(&status.question);
            if shown_question.is_some() {
                output::note(&render::question(&status));
            }
        }
        if attached.has_nothing_more_to_show(&status)? {
            output::note(&format!("Job {} is {}.", status.id, status.status));
            return Ok(Exit::Success);
        }
        match typed.recv_timeout(POLL) {
            Ok(line) if line.trim().is_empty() => {}
            Ok(line) => match attached.send(&line) {
                Ok(delivery) => output::note(&hints.delivered(delivery)),
                Err(refusal) => output::warn(&refusal.message),
            },
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(Exit::Success),
        }
        status = attached.status()?;
    }
}

impl Attached<'_> {
    fn status(&self) -> Result<JobStatus, Error> {
        Ok(self.client.job(&self.batch, self.job).wait()?.job)
    }

    /// Whether the job has ended, or stands still in a batch that is not running and has no question to answer.
    fn has_nothing_more_to_show(&self, job: &JobStatus) -> Result<bool, Error> {
        if job.status.has_ended() {
            return Ok(true);
        }
        if job.waiting_for == Some(WaitingFor::Question) || job.activity.is_some() {
            return Ok(false);
        }
        let batches = self.client.list().wait()?;
        let batch = batches.iter().find(|batch| batch.batch_id == self.batch);
        Ok(batch.is_none_or(|batch| batch.status != BatchState::Running))
    }

    /// Sends the line as an answer if the job has asked something, and otherwise steers the job with it.
    fn send(&self, line: &str) -> Result<Delivery, Error> {
        match self.status()?.waiting_for {
            Some(WaitingFor::Question | WaitingFor::Dialog) => self.client.answer(&self.batch, self.job, line).wait(),
            _ => self.client.steer(&self.batch, self.job, line).wait(),
        }
    }
}

/// The lines of stdin, which are read on a thread of their own. The channel closes at the end of the input.
fn typed_lines() -> Receiver<String> {
    let (lines, typed) = unbounded();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            if lines.send(line).is_err() {
                return;
            }
        }
    });
    typed
}
