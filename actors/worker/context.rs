//! What an attempt works with from its start to its outcome.

use std::{cell::OnceCell, collections::BTreeSet, path::PathBuf, sync::Arc};

use actix::Recipient;
use tokio_util::sync::CancellationToken;

use super::{
    executor::Executor,
    messages::{Headline, Progress, Update},
    spec::AttemptSpec,
    workplace::{Runner, Workplace},
};
use crate::{
    acceptance::Boundary,
    adapters::{
        artifacts::AttemptDir,
        clock::Clock,
        git::GitContext,
        process::{self, Launcher},
    },
    confinement::Refusal,
    model::Contract,
    throttle::PermitMessage,
    tree::JobTree,
};

/// What every actor of one supervisor shares.
#[derive(Clone)]
pub(crate) struct SharedServices {
    /// Where permits are asked for. On a host, that may be a stand-in for the supervisor's throttle.
    pub throttle: Recipient<PermitMessage>,
    pub clock: Clock,
    /// Ends every grace period at once.
    pub force_stop: CancellationToken,
}

/// What stays the same through an attempt.
pub(super) struct AttemptContext {
    pub spec: Arc<AttemptSpec>,
    pub folder: AttemptDir,
    /// The launcher of the attempt's processes. It confines nothing: the workplace adds that.
    pub launcher: Launcher,
    /// Where the attempt's commands run. It is set before anything is started.
    pub workplace: OnceCell<Workplace>,
    /// The job's tree, once it is open. The manager and a probe have none.
    pub tree: OnceCell<JobTree>,
    pub git: GitContext,
    pub executor: Arc<Executor>,
    /// Where the attempt's updates and its outcome are sent.
    pub batch: Recipient<Progress>,
    /// Cuts acceptance commands short, and a git that hangs.
    pub stop: CancellationToken,
}

impl AttemptContext {
    /// Sends the batch an update.
    pub(super) fn tell(&self, update: Update) {
        self.batch.do_send(Progress {
            job: self.spec.serves_a_job().then(|| self.spec.job.clone()),
            update,
        });
    }

    pub(super) fn workplace(&self) -> &Workplace {
        self.workplace.get().expect("an attempt is prepared before it runs")
    }

    /// Makes a runner for commands in the job's folder. The job's summary line shows each command after the word in
    /// `doing`, such as "checking".
    pub(super) fn runner(&self, doing: &'static str) -> Runner<'_> {
        let show = move |command: &str| {
            self.tell(Update::Doing(Headline {
                activity: format!("{doing}: {command}"),
                ..Headline::default()
            }));
        };
        Runner {
            launcher: self.launcher.clone(),
            limit: self.spec.settings.limits.command.0,
            stop: &self.stop,
            doing: Box::new(show),
        }
    }

    /// Ends the processes that the attempt has left running, if `worker.sweep` is on.
    pub(super) async fn sweep(&self) {
        if self.executor.sweep {
            let ended = process::sweep(vec![self.launcher.tag.clone()], &self.launcher.grace).await;
            tracing::debug!(attempt = %self.spec.id(), ended, "swept");
        }
    }
}

/// What an attempt is judged by, and what its run has left for that.
pub(super) struct RunTraces {
    /// The job's contract, with paths that hold from its folder as we see it.
    pub contract: Arc<Contract>,
    pub boundary: Boundary,
    /// The files that pi's `write` and `edit` have changed.
    pub written: BTreeSet<PathBuf>,
    /// What the sandbox has refused the model's tools.
    pub refusals: Vec<Refusal>,
}

impl RunTraces {
    /// Keeps the refusal for the outcome's warnings, unless there are enough already or one has the same remedy.
    pub(super) fn note_refusal(&mut self, refusal: Option<Refusal>) {
        const MOST_REFUSALS: usize = 5;
        let Some(refusal) = refusal else { return };
        let is_new = self.refusals.iter().all(|known| known.remedy != refusal.remedy);
        if is_new && self.refusals.len() < MOST_REFUSALS {
            self.refusals.push(refusal);
        }
    }
}
