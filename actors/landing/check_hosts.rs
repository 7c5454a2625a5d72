//! What the lander asks of the machines that can run a queue's checks, and what they answer.

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{
    acceptance::CommandRun,
    findings::KnownFailures,
    model::{QueueConfig, QueueSetup},
    worker::CheckInputs,
};

/// The machines that can run a queue's checks.
pub(crate) trait CheckHosts: Send + Sync {
    /// Offers the checks to the hosts. Gives `None` unless one of them has taken the offer and seen the checks pass.
    fn run<'a>(&'a self, order: CheckOrder, stop: &'a CancellationToken) -> LocalBoxFuture<'a, Option<PassedChecks>>;
}

/// All that a host needs in order to run a queue's checks on one commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct CheckOrder {
    pub commit: String,
    /// The queue, with the paths of the supervisor's machine.
    pub setup: QueueSetup,
    /// The commit that the checked work builds on.
    pub(super) base: Option<String>,
    pub(super) config: QueueConfig,
    /// The failures that the branch has already, which do not fail this run.
    pub(super) known: KnownFailures,
}

/// A run on a host in which no check has a new failure.
#[derive(Serialize, Deserialize)]
pub(crate) struct PassedChecks {
    pub(super) checks: Vec<CommandRun>,
    /// Whose files the checks have read.
    pub(super) inputs: CheckInputs,
    /// Whether the tree had build output before the commands ran.
    pub(super) had_build_output: bool,
}
