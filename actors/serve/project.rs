//! One project of a long-lived `serve`: its store, its settings, and all else that its tasks share.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Wiring, deployment::Deployment, troubles::Troubles};
use crate::{adapters::store::Store, plan::Plan, settings::Settings};

/// How often each of a project's tasks looks for something to do.
pub(super) const TICK: Duration = Duration::from_secs(1);

/// One project of a long-lived `serve`, as its tasks see it. It is cheap to clone.
#[derive(Clone)]
pub(super) struct Project {
    pub store: Store,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub deployment: Deployment,
    pub troubles: Troubles,
    /// Cancelled when the project is to take no new work.
    pub closing: CancellationToken,
    /// Cancelled when what is under way is to end too.
    pub stopping: CancellationToken,
    /// Nothing is sent on this channel. It is disconnected when the project closes, which wakes the threads that rest.
    closed: crossbeam_channel::Receiver<()>,
}

/// A project's store, and its settings at one moment.
pub(crate) struct ProjectView {
    pub store: Store,
    pub settings: Arc<Settings>,
}

impl Project {
    pub(super) fn new(
        wiring: &Wiring,
        deployment: Deployment,
        closing: CancellationToken,
        stopping: CancellationToken,
    ) -> Self {
        let (open, closed) = crossbeam_channel::bounded(0);
        let has_closed = closing.clone().cancelled_owned();
        actix::spawn(async move {
            has_closed.await;
            drop(open);
        });
        Self {
            closed,
            store: wiring.store.clone(),
            settings: wiring.settings.clone(),
            troubles: Troubles::new(wiring.store.clone(), wiring.settings.clone()),
            deployment,
            closing,
            stopping,
        }
    }

    /// The settings that are in force now.
    pub(super) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.borrow())
    }

    pub(super) fn view(&self) -> ProjectView {
        ProjectView {
            store: self.store.clone(),
            settings: self.settings(),
        }
    }

    /// The plan with its budget cut to those of this project's settings and of the home's.
    pub(super) fn within_budget(&self, plan: Plan) -> Plan {
        plan.within(self.settings().config.budget)
            .within(self.deployment.home_settings().config.budget)
    }

    /// Sleeps on a task's own thread, and wakes early if the project closes.
    pub(super) fn rest(&self, time: Duration) {
        let _ = self.closed.recv_timeout(time);
    }
}
