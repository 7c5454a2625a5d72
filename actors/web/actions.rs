//! Turns a form that was sent into calls of the [`Client`](crate::Client), which has all the rules.

use serde::{Deserialize, Serialize};

use super::{
    ResumeRequest,
    address::Address,
    change_version::ChangeVersion,
    review::ReviewList,
    site::{Batch, Site},
};
use crate::{
    Delivery, Overrides, PublishOptions, QueueControl,
    model::{
        ErrorCode, JobId, JobStatus, MarkedChange, PauseReason, Result, ReviewMark,
        text::{count_of, some_of},
    },
};

/// The fields of a form. A checkbox is there only if it is ticked.
#[derive(Debug, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub(super) enum Action {
    Answer { job: String, text: String },
    Steer { job: String, text: String },
    SteerAll { text: String },
    Revise { job: String, text: String },
    Cancel { job: String },
    Apply { job: String },
    Retry { jobs: Vec<String> },
    Pause,
    Stop,
    Resume(NewBudget),
    Budget(NewBudget),
    Decide(Decision),
    Unmark { job: JobId },
    Publish { title: String, draft: Option<String> },
}

/// The limits of a budget that are to change. An empty one stays as it is.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NewBudget {
    cost: String,
    tokens: String,
    time: String,
}

impl NewBudget {
    /// Each setting that is to change, with its value.
    fn settings(&self) -> Vec<(String, String)> {
        let mut settings = Vec::new();
        for (key, value) in [
            ("budget.cost", &self.cost),
            ("budget.tokens", &self.tokens),
            ("budget.time", &self.time),
        ] {
            if !value.trim().is_empty() {
                settings.push((key.to_owned(), value.trim().to_owned()));
            }
        }
        settings
    }

    /// The control that gives a running batch this budget. It is an error if a value is no budget.
    fn control(&self) -> Result<QueueControl> {
        let mut overrides = Overrides::default();
        for (key, value) in self.settings() {
            overrides = overrides.set(&key, &value)?;
        }
        Ok(QueueControl::Budget(overrides))
    }
}

/// A person's decision on the change that they were shown.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Decision {
    mark: ReviewMark,
    change: ChangeVersion,
    /// The undecided changes of the same shape, which the decision covers if `with_similar` is ticked.
    #[serde(default)]
    similar: Vec<ChangeVersion>,
    with_similar: Option<String>,
    /// What a revision is to change.
    #[serde(default)]
    comment: String,
    /// The reason for a rejection.
    #[serde(default)]
    why: String,
}

/// What the script does once an action has been carried out.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    message: String,
    /// The view to show next.
    go_to: Option<String>,
}

impl Outcome {
    fn with_message(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            go_to: None,
        }
    }

    fn of(delivery: Delivery) -> Self {
        Self::with_message(match delivery {
            Delivery::Applied => "Done.",
            Delivery::Stored => "Stored. It takes effect when the batch is resumed.",
        })
    }
}

/// Carries out a form's action on the batch that the address names.
pub(super) fn carry_out(site: &Site, address: &Address, action: Action) -> Result<Outcome> {
    let batch = site.batch(address)?;
    let client = batch.client();
    let id = batch.id();
    let reply = match action {
        Action::Answer { job, text } => client.answer(id, &job, &text),
        Action::Steer { job, text } => client.steer(id, &job, &text),
        Action::SteerAll { text } => client.steer_all(id, &text),
        Action::Revise { job, text } => client.revise(id, &[job], &text),
        Action::Cancel { job } => client.cancel(id, &job),
        Action::Retry { jobs } => client.queue(id, QueueControl::Retry(jobs)),
        Action::Pause => client.queue(id, QueueControl::Pause),
        Action::Stop => client.queue(id, QueueControl::Stop),
        Action::Budget(budget) => client.queue(id, budget.control()?),
        Action::Apply { job } => return apply(site, &batch, &job),
        Action::Resume(budget) => return resume(site, &batch, budget),
        Action::Decide(decision) => return decide(site, &batch, decision),
        Action::Unmark { job } => {
            client.store.remove_mark(id, &job)?;
            return Ok(Outcome::with_message(format!("{job} is unmarked.")));
        }
        Action::Publish { title, draft } => return publish(&batch, title, draft.is_some()),
    };
    reply.wait().map(Outcome::of)
}

/// Writes one job's change to the checkout.
fn apply(site: &Site, batch: &Batch, job: &str) -> Result<Outcome> {
    let applied = batch.client().apply(batch.id(), &[job]).wait()?;
    site.forget_overview(batch);
    match applied.left.first_key_value() {
        Some((job, why)) => Err(ErrorCode::Usage.because(format!("job {job} was not applied: {why}"))),
        None => Ok(Outcome::with_message("The change is in your checkout.")),
    }
}

/// Lifts the user's pause, and has the batch resumed unless its supervisor is still there.
fn resume(site: &Site, batch: &Batch, new_budget: NewBudget) -> Result<Outcome> {
    let mut budget = new_budget.settings();
    // A value that is no budget is refused here, before the pause is lifted.
    let budget_control = new_budget.control()?;
    if batch.status.reason == Some(PauseReason::User) {
        let delivery = batch.client().queue(batch.id(), QueueControl::Start).wait()?;
        // A supervisor that is still letting its last jobs finish goes on by itself.
        if delivery == Delivery::Applied {
            if !budget.is_empty() {
                batch.client().queue(batch.id(), budget_control).wait()?;
            }
            return Ok(Outcome::with_message("The batch goes on."));
        }
    }
    // To `resume`, a limit on tokens or time alone would take the place of the default one on cost.
    if !budget.is_empty()
        && new_budget.cost.trim().is_empty()
        && batch
            .client()
            .store
            .setup(batch.id())?
            .models
            .values()
            .all(|model| model.priced)
        && let Some(cost) = batch.client().budget(batch.id()).wait()?.cost
    {
        budget.push(("budget.cost".to_owned(), cost.to_string()));
    }
    (site.resume)(&ResumeRequest {
        project: batch.client().settings.project().to_owned(),
        batch: batch.id().clone(),
        budget,
    })?;
    Ok(Outcome::with_message("The batch is resumed."))
}

/// Sends a decision's control, stores its marks, and leads on to the next unmarked change.
fn decide(site: &Site, batch: &Batch, decision: Decision) -> Result<Outcome> {
    let mut versions = vec![decision.change.clone()];
    if decision.with_similar.is_some() {
        versions.extend(decision.similar);
    }
    let jobs = jobs_as_they_were_shown(batch, &versions)?;
    let text = if decision.mark == ReviewMark::Rejected {
        &decision.why
    } else {
        &decision.comment
    };
    let sent = send_decision(batch, &jobs, decision.mark, text);
    site.forget_overview(batch);
    sent?;

    let marks = versions.iter().map(|version| MarkedChange {
        job: version.job.clone(),
        attempts: version.attempts,
        mark: decision.mark,
    });
    batch.client().store.set_marks(batch.id(), marks.collect())?;

    let next = match ReviewList::of(site, batch)?.next_unmarked(&decision.change.job) {
        Some(job) => batch.job_link("review", &job.id),
        None => batch.link("finish"),
    };
    let subject = match &jobs[..] {
        [only] => only.id.to_string(),
        several => count_of(several.len(), "change"),
    };
    let verb = match decision.mark {
        ReviewMark::Read => "Read",
        ReviewMark::Accepted => "Accepted",
        ReviewMark::Rejected => "Rejected",
        ReviewMark::Revised => "Sent back",
    };
    Ok(Outcome {
        message: format!("{verb} {subject}."),
        go_to: Some(next.to_string()),
    })
}

/// Finds the jobs. If one has run again since it was shown, the person has not seen its change, and nothing is decided.
fn jobs_as_they_were_shown<'a>(batch: &'a Batch, versions: &[ChangeVersion]) -> Result<Vec<&'a JobStatus>> {
    let by_id: std::collections::HashMap<_, _> = batch.status.jobs.iter().map(|job| (&job.id, job)).collect();
    let mut jobs = Vec::new();
    for version in versions {
        let id = &version.job;
        match by_id.get(id) {
            Some(job) if job.attempts == version.attempts => jobs.push(*job),
            Some(_) => {
                return Err(ErrorCode::Usage.because(format!("job {id} has run again; read its new change first")));
            }
            None => return Err(ErrorCode::NotFound.because(format!("there is no job `{id}`"))),
        }
    }
    Ok(jobs)
}

/// Sends the control that a mark stands for. Work that has landed stays without one, so accepting it is only a mark.
fn send_decision(batch: &Batch, jobs: &[&JobStatus], mark: ReviewMark, text: &str) -> Result<()> {
    let client = batch.client();
    let id = batch.id();
    let names: Vec<_> = jobs.iter().map(|job| job.id.as_str()).collect();
    // Held work is in no group, so it comes alone.
    let reply = match (mark, jobs) {
        (ReviewMark::Accepted, [job]) if job.is_held() => client.accept(id, &names),
        (ReviewMark::Revised, [job]) if job.is_held() => client.answer(id, job.id.as_str(), text),

        (ReviewMark::Read | ReviewMark::Accepted, _) => return Ok(()),
        (ReviewMark::Revised, _) => client.revise(id, &names, text),
        (ReviewMark::Rejected, _) if batch.is_a_queue() || jobs.iter().any(|job| job.is_held()) => {
            let why = Some(text).filter(|why| !why.trim().is_empty());
            client.reject_all(id, &names, why)
        }
        (ReviewMark::Rejected, _) => return undo(batch, &names),
    };
    reply.wait().map(drop)
}

/// Takes the jobs' changes out of the checkout. A file that has to be left as it is makes that an error.
fn undo(batch: &Batch, jobs: &[&str]) -> Result<()> {
    let mut left = Vec::new();
    for job in jobs {
        let undone = batch.client().undo(batch.id(), Some(job)).wait()?;
        left.extend(undone.left.iter().map(|(file, why)| format!("{file} ({why})")));
    }
    if left.is_empty() {
        return Ok(());
    }
    Err(ErrorCode::Usage.because(format!("these files were left as they are: {}", some_of(left))))
}

fn publish(batch: &Batch, title: String, draft: bool) -> Result<Outcome> {
    let options = PublishOptions {
        title: Some(title).filter(|title| !title.trim().is_empty()),
        draft,
        ..PublishOptions::default()
    };
    let published = batch.client().publish(batch.id(), options).wait()?;
    if !published.failures.is_empty() {
        return Err(ErrorCode::Io.because(published.failures.join("\n")));
    }
    let mut lines: Vec<_> = published.branches.iter().map(ToString::to_string).collect();
    lines.extend(published.warnings);
    Ok(Outcome::with_message(lines.join("\n")))
}
