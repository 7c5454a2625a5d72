//! The part of the batch that only attempts on other hosts use: they outlive their supervisor, and can be out of reach.

use std::path::PathBuf;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::sync::mpsc;

use super::{
    Batch,
    state::{Effect, Hold, Live, State},
};
use crate::{
    model::{Attempt, BatchState, Now},
    throttle::Permit,
    worker::{Order, StartAttempt},
};

impl State {
    /// An earlier owner sent this attempt out, or was about to. It may not have passed on a stop.
    pub(super) fn reattach(&mut self, job: usize, attempt: Attempt) {
        self.live.insert(job, Live { attempt, running: true });
        self.effects.push(Effect::Start(job));
        if self.ledger.jobs()[job].cancelled {
            self.effects.push(Effect::Order(job, Order::Cancel));
        } else if self.hold == Some(Hold::User(BatchState::Stopped)) {
            self.effects.push(Effect::Order(job, Order::Interrupt));
        }
    }

    pub(super) fn placed(&mut self, job: usize, host: String, cwd: PathBuf) {
        let Some(live) = self.live.get_mut(&job) else { return };
        live.attempt.host = Some(host.clone());
        self.ledger.put_attempt(job, live.attempt.clone());
        let status = &mut self.ledger.job_mut(job).status;
        status.host = Some(host);
        if cwd.is_absolute() {
            status.cwd = cwd;
        }
    }

    /// What holds one attempt up holds most of them up, so the batch says it once.
    pub(super) fn held(&mut self, job: usize, why: Option<String>, now: Now) {
        let before = std::mem::replace(&mut self.ledger.job_mut(job).status.activity, why.clone());
        let is_running = self.status() == BatchState::Running;
        let message = &mut self.ledger.batch_mut().status.message;
        match why {
            Some(why) if is_running && message.as_ref() != Some(&why) => self.announce_wait(why, now),
            None if is_running && (self.hold.is_none() || *message == before) => *message = None,
            _ => {}
        }
    }

    /// The job stays `attempting`, so the next owner looks for it.
    pub(super) fn left_behind(&mut self, job: usize, now: Now) {
        self.live.remove(&job);
        self.ledger.job_mut(job).status.activity = Some("left on its host".into());
        let why = "attempts that could not be reached are left on their hosts; `resume` finds them again";
        if self.ledger.batch().status.message.as_deref() != Some(why) {
            self.announce_wait(why.into(), now);
        }
    }
}

impl Batch {
    /// Opens a line to each attempt that was under way before this actor was.
    pub(super) fn find_attempts(&mut self) {
        for job in self.state.live.keys() {
            let (orders, inbox) = mpsc::unbounded_channel();
            self.workers.insert(*job, orders);
            self.starting.insert(*job, (Permit::unasked(&self.surroundings.throttle), inbox));
        }
    }

    pub(super) fn send_off(&mut self, start: StartAttempt, ctx: &mut Context<Self>) {
        let Some(hosts) = &self.hosts else { return self.starter.do_send(start) };
        // A relay's crash is the batch's: it is rebuilt from the store, and finds the attempt again.
        ctx.spawn(actix::spawn(hosts.attempt(start)).into_actor(self).map(|ended, _, _| {
            if let Some(panic) = ended.err().and_then(|crash| crash.try_into_panic().ok()) {
                std::panic::resume_unwind(panic);
            }
        }));
    }
}
