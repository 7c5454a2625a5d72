//! Takes a plain batch's changes back.

use tokio_util::sync::CancellationToken;

use super::{Client, Reply};
use crate::{
    checkout::{SavedCheckout, Undone, undo},
    confinement::MachineSurvey,
    model::{BatchId, ErrorCode},
};

impl Client {
    /// Puts back what a plain batch changed in the checkout, or what one job of it did, your uncommitted work
    /// included. A file that was changed again since is left. No supervisor may be running the batch.
    pub fn undo(&self, batch: &BatchId, job: Option<&str>) -> Reply<Undone> {
        let job = job.map(str::to_owned);
        self.on(batch, move |client, batch| {
            let Self { settings, store, .. } = client;

            let setup = store.setup(batch)?;
            let folder = store.dir().batch(batch);
            if let Some(queue) = setup.queue {
                return Err(ErrorCode::Usage.because(format!(
                    "batch {batch} is a queue, which changes nothing in your checkout; its work is on the branch {}",
                    queue.branch
                )));
            }
            let job = match job {
                Some(name) => Some(client.job_named(batch, &name)?.id),
                None => None,
            };

            let _owner = client.take_over(batch)?;
            let confined = MachineSurvey::of_batch(settings, &setup)?.confining_git(settings);
            let git = confined.git_for(&setup.settings, &folder.0, &CancellationToken::new());
            let undone = undo(&SavedCheckout::of(settings, batch), store, batch, job.as_ref(), &git)?;
            client.write_files_if_ended(batch)?;
            Ok(undone)
        })
    }
}
