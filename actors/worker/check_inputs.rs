//! What is known of whose files a check reads: the job's tree, or perhaps the user's checkout.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Whose files some commands read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) enum CheckInputs {
    /// The commands pass with the user's checkout out of reach.
    TheTree,
    /// The commands cannot run in any sandbox, or this machine has none, so nothing is known.
    Unknown,
}

/// Whose files each of a batch's commands reads, by `CommandResult::shape`, which is the same for the commands that
/// come from one template. It is cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct CheckInputsCache(Arc<Mutex<HashMap<u64, CheckInputs>>>);

impl CheckInputsCache {
    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<u64, CheckInputs>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
