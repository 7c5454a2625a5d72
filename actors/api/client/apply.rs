//! Puts a failed job's change in the checkout after all.

use std::collections::BTreeMap;

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::{Client, Reply};
use crate::{
    checkout::{Delivered, SavedCheckout, WorkToDeliver},
    confinement::MachineSurvey,
    model::{BatchId, BatchSetup, ErrorCode, JobId, JobRecord, JobState, Result, WarningKind, text::some_of},
    report,
};

/// What [`Client::apply`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Applied {
    /// The jobs whose whole change is in the checkout.
    pub applied: Vec<JobId>,
    /// The jobs of which nothing was written, each with the reason.
    pub left: BTreeMap<JobId, String>,
}

impl Client {
    /// Merges the changes of a plain batch's failed or cancelled jobs into the checkout, one job after another.
    /// [`undo`](Self::undo) takes them out again. No supervisor may be running the batch.
    pub fn apply(&self, batch: &BatchId, jobs: &[impl AsRef<str>]) -> Reply<Applied> {
        let names: Vec<String> = jobs.iter().map(|name| name.as_ref().to_owned()).collect();
        self.on(batch, move |client, batch| {
            let Self { settings, store, .. } = client;
            refuse_another_kind(batch, &store.setup(batch)?)?;
            let _owner = client.take_over(batch)?;
            let setup = store.setup(batch)?;
            let checkout = SavedCheckout::of(settings, batch);
            let confined = MachineSurvey::of_batch(settings, &setup)?.confining_git(settings);
            let git = confined.git_for(&setup.settings, &store.dir().batch(batch).0, &CancellationToken::new());

            let mut changes = Vec::new();
            for name in &names {
                let job = client.failed_job(batch, name)?;
                let work = match &job.latest().branch {
                    Some(branch) => checkout.repository(&git).recorded_work(branch)?,
                    None => None,
                };
                let work = work.ok_or_else(|| ErrorCode::Usage.because(format!("job {} changed nothing", job.id)))?;
                changes.push((job.id.of_job(), work));
            }

            let mut done = Applied::default();
            for (job, work) in changes {
                let cwd = store.spec(batch, &job)?.cwd;
                let commit = work.head.clone();
                let root = setup.checkout_for(&cwd).unwrap_or(&cwd);
                let delivery = WorkToDeliver {
                    job: job.clone(),
                    root,
                    work,
                    folder: None,
                };
                match checkout.deliver(&delivery, &commit, &git)? {
                    Delivered::Whole => done.applied.push(job),
                    Delivered::Conflict(files) => {
                        let files = some_of(files.iter().map(|file| file.display()));
                        done.left
                            .insert(job, format!("it conflicts with your checkout in {files}"));
                    }
                }
            }

            store.amend(batch, |_, jobs| {
                for job in jobs.iter_mut().filter(|job| done.applied.contains(&job.id)) {
                    job.warnings
                        .retain(|warning| !matches!(warning.kind, WarningKind::Applied | WarningKind::Undone));
                    job.warnings.insert(
                        0,
                        WarningKind::Applied.saying("`apply` has put its change in your checkout"),
                    );
                }
            })?;
            checkout.note_side_effects(store, batch)?;
            client.write_files_if_ended(batch)?;
            Ok(done)
        })
    }

    /// The named job, if its change can be applied: it has failed, was cancelled, or has been undone.
    fn failed_job(&self, batch: &BatchId, name: &str) -> Result<JobRecord> {
        let id = self.job_named(batch, name)?.id;
        let job = self
            .store
            .job(batch, &id)?
            .ok_or_else(|| ErrorCode::NotFound.because(format!("there is no job {id}")))?;
        let why = match job.state() {
            JobState::Error | JobState::Aborted => return Ok(job),
            JobState::Success if job.warnings.iter().any(|warning| warning.kind == WarningKind::Undone) => {
                return Ok(job);
            }
            JobState::Success => "has passed, so its change was applied then".to_owned(),
            JobState::Blocked => "waits for `accept` or `answer`".to_owned(),
            state => format!("is {state}; let it end, or cancel it first"),
        };
        Err(ErrorCode::Usage.because(format!("job {id} {why}")))
    }

    /// Writes the batch's report files again, but only if it has ended. Those of a batch whose supervisor was killed
    /// would say that it runs.
    pub(super) fn write_files_if_ended(&self, batch: &BatchId) -> Result<()> {
        if self.store.batch(batch)?.status.status.has_ended() {
            report::write_all(&self.store, batch)
        } else {
            Ok(())
        }
    }
}

/// Refuses a queue, and a batch that worked in place.
fn refuse_another_kind(batch: &BatchId, setup: &BatchSetup) -> Result<()> {
    let why = match &setup.queue {
        Some(_) => "is a queue, which changes nothing in your checkout; a failed job's work is on its own branch",
        None if setup.is_in_place() => "worked in place, so all that its jobs changed is in your checkout already",
        None => return Ok(()),
    };
    Err(ErrorCode::Usage.because(format!("batch {batch} {why}")))
}
