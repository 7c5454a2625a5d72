//! What `serve` does to batches as a person would. `api`, which `serve` cannot import, carries these out.

use std::time::Duration;

use super::project::ProjectView;
use crate::model::{BatchId, JobId, Result};

/// The commands that `serve` gives to batches. Each call blocks.
pub(crate) trait Controls: Send + Sync {
    fn answer(&self, project: &ProjectView, batch: &BatchId, job: &JobId, text: &str) -> Result<()>;

    fn cancel_every_job(&self, project: &ProjectView, batch: &BatchId) -> Result<()>;

    /// Pushes the batch's branch, and returns the address of its pull request if it has one.
    fn publish(&self, project: &ProjectView, batch: &BatchId, title: Option<String>) -> Result<Option<String>>;

    /// Gives the batch's jobs what is new on its pull request, and says whether that is still open.
    fn follow(&self, project: &ProjectView, batch: &BatchId, url: &str) -> Result<bool>;

    /// Removes the finished batches that are older than this, unless `serve` still needs them.
    fn clean(&self, project: &ProjectView, older_than: Duration) -> Result<()>;
}
