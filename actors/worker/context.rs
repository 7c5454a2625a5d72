//! What an attempt works with from its start to its outcome.

use std::{cell::OnceCell, collections::BTreeSet, path::PathBuf, sync::Arc};

use actix::{Addr, Recipient};
use tokio_util::sync::CancellationToken;

use super::{
    host::Host,
    messages::{AttemptSpec, Progress, Update},
    tracer::{OpenTrace, Tracer},
    workplace::Workplace,
};
use crate::{
    acceptance::Boundary,
    adapters::{
        artifacts::AttemptDir,
        clock::Clock,
        git::{Git, Snapshot, Supervision, Workspace},
        process::{self, Launcher},
    },
    model::Result,
    throttle::Throttle,
};

/// What every actor of one supervisor shares.
#[derive(Clone)]
pub(crate) struct SharedServices {
    pub throttle: Addr<Throttle>,
    pub clock: Clock,
    /// Ends every grace period at once.
    pub hurry: CancellationToken,
}

/// What stays the same through an attempt.
pub(super) struct AttemptContext {
    pub spec: Arc<AttemptSpec>,
    pub folder: AttemptDir,
    /// It confines nothing: see `for_commands`.
    pub launcher: Launcher,
    /// Set before anything is started.
    pub workplace: OnceCell<Workplace>,
    pub git: Supervision,
    pub host: Arc<Host>,
    pub batch: Recipient<Progress>,
    /// Cuts acceptance commands short, and a git that hangs.
    pub stop: CancellationToken,
    /// The batch is gone.
    pub orphaned: CancellationToken,
}

impl AttemptContext {
    pub(super) fn tell(&self, update: Update) {
        self.batch.do_send(Progress { job: self.spec.job.clone(), update });
    }

    pub(super) fn workplace(&self) -> &Workplace {
        self.workplace.get().expect("an attempt is prepared before it runs")
    }

    pub(super) fn for_commands(&self) -> Launcher {
        self.workplace().for_commands(&self.launcher)
    }

    pub(super) async fn sweep(&self) {
        if self.host.sweep {
            let ended = process::sweep(vec![self.launcher.mark.clone()], &self.launcher.grace).await;
            tracing::debug!(attempt = %self.spec.id(), ended, "swept");
        }
    }
}

/// What a run leaves for the write audit.
pub(super) struct Footprint {
    pub boundary: Boundary,
    pub git: Option<Git>,
    pub baseline: Option<Result<Arc<Snapshot>>>,
    /// In a queue, where the audit is exact.
    pub workspace: Option<Workspace>,
    pub tracer: Tracer,
    /// Open until the last of the attempt's processes is gone.
    pub open: Vec<OpenTrace>,
    pub written: BTreeSet<PathBuf>,
    pub ran_a_shell: bool,
    /// The writes that the sandbox refused, in words.
    pub refusals: Vec<String>,
}

impl Footprint {
    /// From when on the tree's changes may be the job's.
    pub(super) fn since(&self, spec: &AttemptSpec) -> i64 {
        self.baseline.iter().flatten().next().map_or(spec.judging.began, |baseline| baseline.at)
    }

    pub(super) fn note_refusal(&mut self, refusal: Option<String>) {
        const MOST: usize = 3;
        let remedy = |refusal: &str| refusal.rsplit([';', ',']).next().map(str::to_owned);
        let is_news = |new: &String| self.refusals.iter().all(|known| remedy(known) != remedy(new));
        self.refusals.extend(refusal.filter(|new| self.refusals.len() < MOST && is_news(new)));
    }
}
