//! Where the work of `serve` comes from.

mod backoff;
mod inbox;
mod listed;
mod plan_file;
mod schedules;
mod unfinished;

pub(super) use backoff::Backoff;
pub(super) use inbox::{Inbox, remove_old_inbox_entries};
use jiff::Timestamp;
pub(super) use listed::ListedPlans;
pub(super) use plan_file::PlanFile;
pub(super) use schedules::Schedules;
pub(super) use unfinished::{UnfinishedBatches, goes_on_by_itself};

use super::project::Project;
use crate::{
    model::{BatchId, Error, ErrorCode, PauseReason, Result},
    plan::Plan,
};

/// The `type` of the notification about a plan that will not run as it is.
pub(super) const PLAN_REJECTED: &str = "plan_rejected";

/// A source yields work with a key. The key is stored with the batch in one commit, so the work runs once. Its calls
/// block.
pub(super) trait Source: Send {
    /// Takes the project's settings, at the start and after each reload.
    fn reload(&mut self, project: &Project);

    /// The work that should start now, in order. A piece is named again each time, until it is settled.
    fn due(&mut self, project: &Project, now: Timestamp) -> Result<Vec<Due>>;

    /// The work that `due` has just named with this key.
    fn work(&mut self, project: &Project, key: &str) -> Result<Work>;

    /// Takes note that the work has its batch, or has been given up.
    fn settle(&mut self, project: &Project, key: &str, outcome: Result<BatchId>) -> Result<()>;

    /// Whether the work itself is at fault. After any other error, such as a provider that is down, it is tried again.
    fn gives_up_after(&self, error: &Error) -> bool {
        matches!(
            error.code,
            ErrorCode::Plan | ErrorCode::Settings | ErrorCode::Usage | ErrorCode::NotFound
        )
    }
}

/// Names a piece of work.
pub(super) struct Due {
    pub key: String,
    /// What a person calls the work, such as a plan's path.
    pub subject: String,
}

/// What the supervisor is asked to do for a key: start a plan, or resume a batch.
pub(super) enum Work {
    Plan(Box<Plan>),
    Resume {
        batch: BatchId,
        /// The pause that the batch is in, if `serve` only tries whether its cause has passed.
        retried_pause: Option<PauseReason>,
    },
}

/// The error for a key whose work has gone since it was named.
pub(super) fn no_longer_due() -> Error {
    ErrorCode::Io.because("the work has changed meanwhile")
}
