//! The part of the core that only attempts on other hosts use: they outlive their supervisor, and can be out of reach.

use std::path::PathBuf;

use super::{
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    model::{BatchState, FailureKind, Now, TryPhase, Verdict, Work},
    worker::{Conclusion, Order, Outcome},
};

/// The most hosts that a try may lose for free. After that, the job itself may be what brings them down.
const MOST_LOST_HOSTS: u32 = 3;

impl Core {
    /// Takes up an attempt that an earlier owner sent to a host, or was about to. A cancel or a stop is sent again,
    /// since that owner may not have passed it on.
    pub(super) fn reattach(&mut self, job: usize) {
        let Some(work) = self.job(job).work().cloned() else {
            return;
        };
        let is_stopped = self.hold == Some(Hold::User(BatchState::Stopped));
        let order = if work.cancelled {
            Some(Order::Cancel)
        } else {
            is_stopped.then_some(Order::Interrupt)
        };
        self.transition(job, TryPhase::Working(Box::new(Work { pi_runs: true, ..work })));
        self.act(Effect::Start(job));
        if let Some(order) = order {
            self.act(Effect::Order(job, order));
        }
    }

    /// Records the host that has taken the attempt, and its folder there.
    pub(super) fn placed(&mut self, job: usize, host: String, cwd: PathBuf) {
        let latest = self.ledger.try_mut(job);
        latest.host = Some(host);
        if cwd.is_absolute() {
            latest.cwd = cwd;
        }
        self.record_attempt(job);
    }

    /// Shows what keeps an attempt from its host, or with `None` that this is over. What holds one attempt up holds
    /// most of them up, so the batch says it once.
    pub(super) fn held(&mut self, job: usize, why: Option<String>, now: Now) {
        let before = self.job(job).work().and_then(|work| work.activity.clone());
        self.change_work(job, |work| work.activity.clone_from(&why));
        let is_running = self.status() == BatchState::Running;
        let message = &mut self.ledger.batch_mut().status.message;
        match why {
            Some(why) if is_running && message.as_ref() != Some(&why) => self.announce_wait(why, now),
            None if is_running && (self.hold.is_none() || *message == before) => *message = None,
            _ => {}
        }
    }

    /// Counts the loss of an attempt's host, if that is its outcome. One loss too many becomes the job's own failure.
    pub(super) fn count_a_lost_host(&mut self, job: usize, outcome: &mut Outcome) {
        let Conclusion::HostLost(why) = &outcome.conclusion else {
            return;
        };
        let latest = self.ledger.try_mut(job);
        latest.lost_hosts += 1;
        if latest.lost_hosts > MOST_LOST_HOSTS {
            outcome.conclusion = Conclusion::Judged(Verdict::Failed {
                kind: FailureKind::WorkerIncomplete,
                reason: format!("{why}. The job has now lost {} hosts", latest.lost_hosts),
                retryable: true,
            });
        }
    }

    /// Records that an attempt could not be reached at a stop, and goes on for the next owner to find.
    pub(super) fn left_behind(&mut self, job: usize, now: Now) {
        let Some(work) = self.job(job).work().cloned() else {
            return;
        };
        self.transition(job, TryPhase::LeftOnHost(Box::new(work)));
        let why = "attempts that could not be reached are left on their hosts; `resume` finds them again";
        if self.batch().status.message.as_deref() != Some(why) {
            self.announce_wait(why.into(), now);
        }
    }
}
