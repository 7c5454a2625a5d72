//! Finds the shapes of a batch's changes on a thread of its own, since each takes a few calls of git.

mod shape;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use shape::shape_of;

use super::{cache::lock, change_version::ChangeVersion, diff::Diff};
use crate::{Client, model::BatchId};

/// Browsers are told each time that this many more shapes are known.
const SHAPES_PER_UPDATE: usize = 20;

/// The shapes that have been found so far for one batch's changes.
#[derive(Default)]
pub(super) struct Shapes {
    /// Each change that has been looked at, with its shape if it has one.
    known: Mutex<HashMap<ChangeVersion, Option<u64>>>,
    is_searching: AtomicBool,
}

impl Shapes {
    /// The change's shape. It is `None` if the change has not been looked at yet, and `Some(None)` if it has no shape.
    pub(super) fn get(&self, change: &ChangeVersion) -> Option<Option<u64>> {
        lock(&self.known).get(change).copied()
    }

    /// Starts a search for these changes' shapes, unless one is under way. A search ends early once the page has
    /// dropped these shapes. `progress` is raised whenever browsers should fetch their view again.
    pub(super) fn find_in_the_background(
        self: &Arc<Self>,
        client: &Client,
        batch: &BatchId,
        changes: Vec<ChangeVersion>,
        progress: Arc<AtomicU64>,
    ) {
        if changes.is_empty() || self.is_searching.swap(true, Ordering::SeqCst) {
            return;
        }
        let client = client.clone();
        let batch = batch.clone();
        let shapes = Arc::downgrade(self);
        std::thread::spawn(move || {
            let total = changes.len();
            for (done, change) in (1..).zip(changes) {
                // A diff that cannot be read is in no group. Its own view shows the error.
                let patch = client.diff(&batch, Some(change.job.as_str()), false).wait();
                let shape = patch.ok().and_then(|patch| shape_of(&Diff::of(patch)));
                let Some(shapes) = shapes.upgrade() else { return };
                lock(&shapes.known).insert(change, shape);
                if done == total {
                    shapes.is_searching.store(false, Ordering::SeqCst);
                }
                if done == total || done % SHAPES_PER_UPDATE == 0 {
                    progress.fetch_add(1, Ordering::Relaxed);
                }
            }
        });
    }
}
