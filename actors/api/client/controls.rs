//! The controls by which a client tells a batch something: answer, accept, steer, cancel, revise and reject.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde::Serialize;

use super::{Client, Reply};
use crate::{
    adapters::{
        serve,
        socket::{self, LiveRequest, Request},
    },
    model::{
        BatchId, Control, ErrorCode, JobId, JobState, JobStatus, OperationKind, Result, Size, WaitingFor, text::some_of,
    },
};

/// How long to wait for a long-lived `serve` to pick a control up.
const PICK_UP: Duration = Duration::from_secs(15);
/// The most that an answer, a steering message, a revision or a reason may hold.
const LONGEST_TEXT: Size = Size(1 << 20);

/// How far a control got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// The batch's supervisor has applied the control.
    Applied,
    /// The control is stored, and is applied when the batch is resumed.
    Stored,
}

impl Client {
    /// Answers a job's question or dialog, with text or the number of a choice.
    pub fn answer(&self, batch: &BatchId, job: &str, text: &str) -> Reply<Delivery> {
        let text = text.to_owned();
        self.on_job(batch, job, move |client, batch, job| {
            let job = client.asking(batch, job)?;
            match job.waiting_for {
                Some(WaitingFor::Dialog) => client.send_to_supervisor(
                    batch,
                    LiveRequest::AnswerDialog {
                        job: job.id,
                        text: within_size_limit(text)?,
                    },
                ),
                waiting if waiting == Some(WaitingFor::Question) || client.is_retried_unanswered(batch, &job)? => {
                    client.control(
                        batch,
                        Control::Answer {
                            job: job.id,
                            attempt: job.attempts,
                            text: checked_text(text)?,
                        },
                    )
                }
                _ => Err(ErrorCode::Usage.because(format!(
                    "job {} is {}, and has asked nothing; `steer` talks to a running job",
                    job.id, job.status
                ))),
            }
        })
    }

    /// Whether the job has reported `blocked`, and is being tried again with no answer.
    fn is_retried_unanswered(&self, batch: &BatchId, job: &JobStatus) -> Result<bool> {
        let record = self.store.job(batch, &job.id)?;
        Ok(record
            .is_some_and(|record| record.unanswered.is_some() && !record.has_ended() && record.landing().is_none()))
    }

    /// The first of the job's tries that waits for a person, or else the job itself. Its `attempts` counts only its
    /// own.
    fn asking(&self, batch: &BatchId, job: JobStatus) -> Result<JobStatus> {
        let mut job = job
            .tries
            .iter()
            .find(|one_try| one_try.waiting_for.is_some())
            .unwrap_or(&job)
            .clone();
        job.attempts = self.store.job(batch, &job.id)?.map_or(0, |record| record.attempts);
        Ok(job)
    }

    /// Takes the work of these jobs as it is, with the changes to tests and settings that it is held for. If one of
    /// them is not held, none is accepted.
    pub fn accept(&self, batch: &BatchId, jobs: &[impl AsRef<str>]) -> Reply<Delivery> {
        let names: Vec<_> = jobs.iter().map(|job| job.as_ref().to_owned()).collect();
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            let mut controls = Vec::new();
            for name in &names {
                let job = client.asking(batch, client.job_named(batch, name)?)?;
                if !job.is_held() {
                    return Err(ErrorCode::Usage.because(format!(
                        "job {} is {}, and has no work that is held for changing its judge",
                        job.id, job.status
                    )));
                }
                controls.push(Control::Accept {
                    job: job.id,
                    attempt: job.attempts,
                });
            }

            let mut delivery = None;
            for control in controls {
                delivery = Some(client.control(batch, control)?);
            }
            delivery.ok_or_else(|| ErrorCode::Usage.because("name the jobs to accept"))
        })
    }

    /// Sends a running job, or each of its running tries, a message, which its model reads before its next turn.
    pub fn steer(&self, batch: &BatchId, job: &str, text: &str) -> Reply<Delivery> {
        let text = text.to_owned();
        self.on_job(batch, job, move |client, batch, job| {
            let text = checked_text(text)?;
            let running = job.tries.iter().filter(|one_try| one_try.status == JobState::Running);
            let steer = |job: &JobStatus| {
                client.send_to_supervisor(
                    batch,
                    LiveRequest::Steer {
                        job: job.id.clone(),
                        text: text.clone(),
                    },
                )
            };
            // Every running try is sent the message, and it is enough that one gets it.
            running.map(steer).reduce(Result::or).unwrap_or_else(|| steer(&job))
        })
    }

    /// Sends every running job a message, and adds it to the prompt of every later attempt.
    pub fn steer_all(&self, batch: &BatchId, text: &str) -> Reply<Delivery> {
        let text = text.to_owned();
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            client.control(batch, Control::SteerAll(checked_text(text)?))
        })
    }

    /// Ends a job, whatever it is doing. Its dependents fail. Only a retry or a revision runs it again.
    pub fn cancel(&self, batch: &BatchId, job: &str) -> Reply<Delivery> {
        self.on_job(batch, job, |client, batch, job| {
            // A job that is under the manager's review can still be cancelled, since the manager may have it run again.
            let is_under_review = client
                .store
                .job(batch, &job.id)?
                .is_some_and(|job| job.is_under_review());
            if job.status.has_ended() && !is_under_review {
                return Err(ErrorCode::Usage.because(format!("job {} has already ended as {}", job.id, job.status)));
            }
            client.control(batch, Control::Cancel { job: job.id })
        })
    }

    /// Has each of these jobs, which have ended, go on in its pi session with your words. Its contract is checked
    /// again.
    pub fn revise(&self, batch: &BatchId, jobs: &[impl AsRef<str>], text: &str) -> Reply<Delivery> {
        let names: Vec<_> = jobs.iter().map(|job| job.as_ref().to_owned()).collect();
        let text = text.to_owned();
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            let mut named = BTreeSet::new();
            for name in &names {
                named.insert(client.revisable_job(batch, name)?);
            }
            if named.is_empty() {
                return Err(ErrorCode::Usage.because("name the jobs to revise"));
            }
            let jobs = named.into_iter().collect();
            let text = checked_text(text)?;
            client.control(batch, Control::Revise { jobs, text })
        })
    }

    /// The id of the named job. It is an error if the job cannot be revised now.
    fn revisable_job(&self, batch: &BatchId, name: &str) -> Result<JobId> {
        let job = self.job_named(batch, name)?;
        let why = match job.status {
            _ if job.id.is_a_try() => "is a try; name its job".into(),
            _ if job.question.is_some() => "has asked something; `answer` it".into(),
            state if !state.has_ended() => format!("is {state}; `steer` talks to a job while it runs"),
            _ if job.attempts == 0 => "has never run".into(),
            _ if self.is_being_rejected(batch, &job.id)? => "is being rejected".into(),
            _ => return Ok(job.id),
        };
        Err(ErrorCode::Usage.because(format!("job {} {why}", job.id)))
    }

    /// Takes a landed job's change off the branch, with a new commit that passes the queue's checks. Work that is held
    /// for the user is dropped.
    pub fn reject(&self, batch: &BatchId, job: &str) -> Reply<Delivery> {
        self.reject_all(batch, &[job], None)
    }

    /// Rejects several jobs. If one of them cannot be rejected, none is. The reason goes into each revert's message,
    /// and to the model if the job is retried.
    pub fn reject_all(&self, batch: &BatchId, jobs: &[impl AsRef<str>], why: Option<&str>) -> Reply<Delivery> {
        let names: Vec<_> = jobs.iter().map(|job| job.as_ref().to_owned()).collect();
        let why = why.map(str::to_owned);
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            let mut named = Vec::new();
            for name in &names {
                let job = client.job_named(batch, name)?;
                if let Some(obstacle) = client.obstacle_to_rejecting(batch, &job)? {
                    return Err(ErrorCode::Usage.because(format!("job {} {obstacle}", job.id)));
                }
                named.push((job.finished_at, job.id));
            }
            if named.is_empty() {
                return Err(ErrorCode::Usage.because("name the jobs to reject"));
            }
            // Later work may build on earlier work, so it is taken back first.
            named.sort();
            named.dedup();
            let jobs = named.into_iter().rev().map(|(_, id)| id).collect();
            let why = why.map(checked_text).transpose()?;
            client.control(batch, Control::Reject { jobs, why })
        })
    }

    /// Why the job cannot be rejected, if it cannot, in words that follow its name.
    fn obstacle_to_rejecting(&self, batch: &BatchId, job: &JobStatus) -> Result<Option<String>> {
        let record = self.store.job(batch, &job.id)?;
        let is_held = record.as_ref().is_some_and(|record| record.status().is_held());
        if is_held && !job.id.is_a_try() && !self.is_being_rejected(batch, &job.id)? {
            return Ok(None);
        }
        let has_commits = record.is_some_and(|record| !record.commits_to_reject().is_empty());
        let stored = self.store.controls(batch)?;
        let obstacle = if job.branch.is_none() && job.attempts > 0 {
            format!("is in no queue; `undo {}` puts back what it changed", job.id)
        } else if !has_commits || job.id.is_a_try() {
            "has nothing on the branch".into()
        } else if !job.status.has_ended() {
            format!("is {}; wait for it, or cancel it first", job.status)
        } else if let Some((_, control)) = stored.iter().find(|(_, control)| control.runs_again(&job.id)) {
            format!("is to run again, through `{control}`; `resume` first")
        } else if self.is_being_rejected(batch, &job.id)? {
            "is being rejected already".into()
        } else if let Some(rerun) = self.rerun_with(batch, &job.id)? {
            format!("ran again in the batch {rerun}; reject it with --batch {rerun}, which takes back the work of both")
        } else {
            return Ok(None);
        };
        Ok(Some(obstacle))
    }

    /// The newest batch that reruns this job of this batch.
    fn rerun_with(&self, batch: &BatchId, job: &JobId) -> Result<Option<BatchId>> {
        for other in self.store.batches()? {
            let id = other.status.batch_id;
            if other.status.parent_batch_id.as_ref() == Some(batch)
                && self
                    .store
                    .job(&id, job)?
                    .is_some_and(|again| again.started_at.is_some())
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Whether a rejection of the job is under way, or is stored and waits.
    fn is_being_rejected(&self, batch: &BatchId, job: &JobId) -> Result<bool> {
        let rejection = OperationKind::Reject(job.clone());
        let is_under_way = self
            .store
            .batch(batch)?
            .operations
            .iter()
            .any(|operation| operation.kind == rejection);
        Ok(is_under_way
            || self
                .store
                .controls(batch)?
                .iter()
                .any(|(_, control)| control.rejects(job)))
    }

    /// Runs a control for the named job. Controls are refused from inside a job.
    fn on_job(
        &self,
        batch: &BatchId,
        job: &str,
        work: impl FnOnce(&Self, &BatchId, JobStatus) -> Result<Delivery> + Send + 'static,
    ) -> Reply<Delivery> {
        let job = job.to_owned();
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            work(client, batch, client.job_named(batch, &job)?)
        })
    }

    /// Stores a control, and nudges the batch's supervisor. The row is what counts, and the nudge only makes it take
    /// effect sooner. A control that a running batch refuses is an error.
    pub(crate) fn control(&self, batch: &BatchId, control: Control) -> Result<Delivery> {
        let id = self.store.add_control(batch, control)?;
        let _ = self.send_to_supervisor(batch, LiveRequest::Nudge);
        let is_waiting = || Ok(self.store.controls(batch)?.iter().any(|(waiting, _)| *waiting == id));
        // A long-lived `serve` resumes its own batch for a control, so that nobody else need.
        let has_a_long_lived_serve = serve::find(self.store.dir()).is_some_and(|found| !found.on_demand);
        if has_a_long_lived_serve && self.store.open_batches_keyed(serve::SERVED_KEY_PREFIX)?.contains(batch) {
            let start = Instant::now();
            let mut seen = 0;
            while is_waiting()? && start.elapsed() < PICK_UP {
                self.store.wait_for_change(&mut seen);
            }
        }
        if is_waiting()? {
            return Ok(Delivery::Stored);
        }
        let mut refusals = self.store.batch(batch)?.refusals;
        refusals.retain(|refusal| refusal.control == id);
        if refusals.is_empty() {
            Ok(Delivery::Applied)
        } else {
            Err(ErrorCode::Usage.because(some_of(refusals.into_iter().map(|refusal| refusal.why))))
        }
    }

    /// Sends a request over the socket of the batch's supervisor. It is an error if the batch is not running.
    pub(super) fn send_to_supervisor(&self, batch: &BatchId, ask: LiveRequest) -> Result<Delivery> {
        let path = match self.store.socket(batch)? {
            Some(path) if self.store.is_owned(batch) => path,
            _ => {
                let advice = match ask {
                    LiveRequest::ChangeBudget(_) => "; give the new budget to `resume`, as in `--set budget.cost=100`",
                    _ => ", so there is no pi to talk to",
                };
                return Err(ErrorCode::Usage.because(format!("batch {batch} is not running{advice}")));
            }
        };
        let request = Request {
            batch: batch.clone(),
            ask,
        };
        match socket::call(&path, &request) {
            Ok(Ok(())) => Ok(Delivery::Applied),
            Ok(Err(refusal)) => Err(refusal),
            Err(cause) => {
                Err(ErrorCode::Io.because(format!("the supervisor of batch {batch} did not answer: {cause}")))
            }
        }
    }
}

/// The text, unless it is too long.
fn within_size_limit(text: String) -> Result<String> {
    if text.len() as u64 > LONGEST_TEXT.0 {
        return Err(ErrorCode::Usage.because(format!("the text is past the limit of {LONGEST_TEXT}")));
    }
    Ok(text)
}

/// The text, unless it is empty or too long.
fn checked_text(text: String) -> Result<String> {
    if text.trim().is_empty() {
        Err(ErrorCode::Usage.because("the text is empty"))
    } else {
        within_size_limit(text)
    }
}
