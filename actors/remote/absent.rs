//! Stands in for the remote code in a build without the `temporal` feature, and refuses the settings that need it.

use super::worker::Worker;
use crate::{
    adapters::git::GitContext,
    landing::CheckHosts,
    model::{BatchId, BatchSetup, Config, Error, ErrorCode, Result},
    settings::Settings,
    worker::{SharedServices, StartAttempt},
};

/// A batch's way to its hosts, of which this build can make none.
pub(crate) enum Hosts {}

impl Hosts {
    pub(crate) fn of(_: &Settings, setup: &BatchSetup, _: &GitContext) -> Result<Option<Self>> {
        if setup.runs_on_hosts() {
            Err(refusal())
        } else {
            Ok(None)
        }
    }

    pub(crate) fn attempt(&self, _: StartAttempt, _: SharedServices) -> std::future::Ready<()> {
        match *self {}
    }

    pub(crate) fn for_checks(&self, _: &BatchId, _: &Config) -> std::sync::Arc<dyn CheckHosts> {
        match *self {}
    }

    pub(crate) fn stopping(&self, _: &tokio_util::sync::CancellationToken) {
        match *self {}
    }
}

pub(crate) async fn check(_: &Settings, setup: &BatchSetup) -> Result<Vec<String>> {
    if setup.settings.temporal.address.is_some() {
        Err(refusal())
    } else {
        Ok(Vec::new())
    }
}

pub(crate) async fn examine(_: &Settings) -> Result<bool> {
    Err(refusal())
}

pub(crate) async fn remove_refs(setup: &BatchSetup, _: &BatchId, _: &GitContext) -> Result<()> {
    if setup.runs_on_hosts() { Err(refusal()) } else { Ok(()) }
}

pub(super) async fn serve(_: &Worker) -> Result<()> {
    Err(refusal())
}

pub(super) async fn sweep(_: &Settings) -> Result<usize> {
    Err(refusal())
}

fn refusal() -> Error {
    ErrorCode::Settings.because(
        "running attempts on other hosts needs Temporal, and this pi-actors was built without it; build it with \
         `cargo install --locked --path . --features temporal`, or leave temporal.address out",
    )
}
