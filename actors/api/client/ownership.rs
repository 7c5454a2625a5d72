//! Lets a client be a batch's owner for a moment, to work on its folders and its repository.

use tokio_util::sync::CancellationToken;

use super::Client;
use crate::{
    adapters::lock::Lock,
    batch::{
        moving::{follow_the_project, has_moved},
        sweep_leftovers,
    },
    checkout::SavedCheckout,
    model::{BatchId, BatchSetup, ErrorCode, IoContext, Result},
};

impl Client {
    /// Takes the batch's lock, ends what its last owner left running, and recovers the checkout. It is an error if the
    /// batch is running.
    pub(super) fn take_over(&self, batch: &BatchId) -> Result<Lock> {
        let Self { settings, store, .. } = self;
        let folder = self.store.dir().batch(batch);
        settings.refuse_inside_a_worker()?;
        store.batch(batch)?;
        std::fs::create_dir_all(&folder.0).cannot("create", &folder.0)?;
        let owner = Lock::take(&folder.owner_lock())?.ok_or_else(|| {
            ErrorCode::Owned.because(format!(
                "batch {batch} is running; wait for it, or end it with `queue stop`"
            ))
        })?;
        follow_the_project(store, settings, batch)?;
        let sweeping = sweep_leftovers(store.clone(), batch.clone(), settings.clone(), CancellationToken::new());
        actix::System::new().block_on(sweeping)?;
        store.take_over(batch, None)?;
        let setup = store.setup(batch)?;
        if setup.queue.is_none() {
            SavedCheckout::of(settings, batch).take_over(store, batch, &setup, &settings.git())?;
        }
        Ok(owner)
    }

    /// The batch's setup, with the paths of this project even if it began in another place.
    pub(super) fn setup_here(&self, batch: &BatchId) -> Result<BatchSetup> {
        if has_moved(&self.store, &self.settings, batch)? && !self.store.is_owned(batch) {
            self.take_over(batch)?;
        }
        self.store.setup(batch)
    }
}
