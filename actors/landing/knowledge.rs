//! What the lander's rounds have learnt about the branch and its checks.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    path::PathBuf,
};

use crate::{findings::KnownFailures, model::CanaryRecord};

/// What one measurement of a score is stored under: which command ran, in which folder, and on which commit.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ScoreKey {
    pub command: String,
    pub folder: PathBuf,
    pub commit: String,
}

/// What the lander's rounds have learnt, shared by all of them.
pub(super) struct Knowledge {
    /// What the queue's checks fail on the tip.
    pub known_failures: RefCell<KnownFailures>,
    /// What the canaries so far have shown, which decides when the next one is due.
    pub canary: RefCell<CanaryRecord>,
    /// The last commit that has passed the checks in a tree with no build output.
    pub passed_unbuilt: RefCell<Option<String>>,
    /// The measured scores that did not vary from run to run, so that the tip need not be measured again.
    pub steady_scores: RefCell<HashMap<ScoreKey, f64>>,
    /// Whether the checks have been amended since, so that nothing more is to be learnt or stored about the old ones.
    pub is_replaced: Cell<bool>,
}

impl Knowledge {
    pub(super) fn new(canary: CanaryRecord, known_failures: KnownFailures) -> Self {
        Self {
            known_failures: RefCell::new(known_failures),
            canary: RefCell::new(canary),
            passed_unbuilt: RefCell::default(),
            steady_scores: RefCell::default(),
            is_replaced: Cell::new(false),
        }
    }
}
