//! Tidies a state folder: ends what killed supervisors left running, and removes finished batches.

use std::{collections::HashSet, fs};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::{Client, Reply};
use crate::{
    adapters::{files, lock::Lock},
    batch::sweep_leftovers,
    model::{BatchId, IoContext, Result},
};

/// What [`Client::clean`] did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cleaned {
    /// The finished batches whose records and files were removed.
    pub removed: Vec<BatchId>,
    /// The batches that were kept, each with the reason.
    pub kept: Vec<(BatchId, String)>,
    /// How many leftover processes were ended.
    pub processes: usize,
}

impl Client {
    /// Ends the processes that killed supervisors left, and removes the batches that have ended. With `dry_run` it
    /// only says which batches those are.
    pub fn clean(&self, dry_run: bool) -> Reply<Cleaned> {
        let client = self.clone();
        Reply::from_thread(move |_| client.tidy(dry_run))
    }

    fn tidy(&self, dry_run: bool) -> Result<Cleaned> {
        self.settings.refuse_inside_a_worker()?;
        let (mut cleaned, mut needed) = (Cleaned::default(), HashSet::new());
        // Newest first, so a batch is met before the parent whose results it reads.
        for batch in self.store.batches()? {
            let (id, parent) = (batch.status.batch_id, &batch.status.parent_batch_id);
            let dir = self.store.dir().batch(&id);
            fs::create_dir_all(&dir.0).cannot("create", &dir.0)?;
            let lock = if dry_run { None } else { Lock::take(&dir.owner_lock())? };
            if lock.is_some() && !batch.status.status.has_ended() {
                let sweeping = sweep_leftovers(self.store.clone(), id.clone(), CancellationToken::new());
                cleaned.processes += actix::System::new().block_on(sweeping)?;
                self.store.take_over(&id, None)?;
            }
            // Read again, now that no one can take it.
            let why_keep = match self.store.batch(&id)?.status.status {
                _ if lock.is_none() && (!dry_run || self.store.is_owned(&id)) => "it is running",
                state if !state.has_ended() || !self.store.controls(&id)?.is_empty() => "it is unfinished",
                _ if needed.contains(&id) => "an unfinished rerun reads its results",
                _ => {
                    if !dry_run {
                        files::if_present(fs::remove_dir_all(&dir.0)).cannot("remove", &dir.0)?;
                        self.store.remove_batch(&id)?;
                    }
                    cleaned.removed.push(id);
                    continue;
                }
            };
            needed.extend(parent.clone());
            cleaned.kept.push((id, why_keep.to_owned()));
        }
        Ok(cleaned)
    }
}
