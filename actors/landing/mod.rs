//! The landing actor: one per queue. A candidate goes in; landed, conflict or checks failed comes out.
//!
//! Real suites take minutes and share ports and databases, so it runs one at a time, on several candidates together.

mod canary;
mod chain;
mod commit_message;
mod lost_work;
mod merge;
mod messages;
mod round;
mod start;
mod suite;
mod tidy;

use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio_util::sync::CancellationToken;

pub(crate) use commit_message::{CommitMessage, commit_values};
pub(crate) use lost_work::refuse_lost_work;
pub(crate) use messages::{Candidate, Change, JobWork, LanderUpdate, LandingResult, Reconfigure, Withdraw};
pub(crate) use start::{baseline, claim};
pub(crate) use suite::{Suite, checks_worktree};
pub(crate) use tidy::{Leftovers, convert_linked_worktrees};

use crate::model::{CanaryRecord, ErrorCode, JobId};
use round::{Round, RoundEnd};

pub(crate) struct Lander {
    suite: Suite,
    batch: Recipient<LanderUpdate>,
    /// A round has it too, and what one learns of commands that have since been replaced is dropped with it.
    canary: Rc<RefCell<CanaryRecord>>,
    waiting: VecDeque<Candidate>,
    round: Option<RunningRound>,
}

struct RunningRound {
    jobs: Vec<JobId>,
    withdrawn: Vec<JobId>,
    stop: CancellationToken,
}

impl Actor for Lander {
    type Context = Context<Self>;
}

impl Lander {
    pub(crate) fn new(suite: Suite, canary: CanaryRecord, batch: Recipient<LanderUpdate>) -> Self {
        Self { suite, batch, canary: Rc::new(canary.into()), waiting: VecDeque::new(), round: None }
    }

    fn next_round(&mut self, ctx: &mut Context<Self>) {
        if self.round.is_some() || self.waiting.is_empty() {
            return;
        }
        let candidates: Vec<_> =
            self.waiting.drain(..self.waiting.len().min(self.suite.config.check_batch.get())).collect();
        let stop = CancellationToken::new();
        self.round = Some(RunningRound {
            jobs: candidates.iter().map(|candidate| candidate.job.clone()).collect(),
            withdrawn: Vec::new(),
            stop: stop.clone(),
        });
        let mut round = Round {
            suite: self.suite.until(&stop),
            batch: self.batch.clone(),
            canary: Rc::clone(&self.canary),
            stop,
            candidates,
        };
        let running = async move { (round.run().await, round.candidates) };
        ctx.spawn(running.into_actor(self).map(|(ran, undecided), lander, ctx| {
            undecided.into_iter().rev().for_each(|candidate| lander.waiting.push_front(candidate));
            let withdrawn = lander.round.take().map(|round| round.withdrawn).unwrap_or_default();
            // A git that was stopped is no fault. What it may have done, the next round finds by the intents.
            let ran = ran.or_else(|error| {
                if error.code == ErrorCode::Stopped && !withdrawn.is_empty() { Ok(RoundEnd::Done) } else { Err(error) }
            });
            if let Err(error) = &ran {
                lander.batch.do_send(LanderUpdate::Broken(error.message.clone()));
            }
            lander.give_back(|job| ran != Ok(RoundEnd::Done) || withdrawn.contains(job));
            lander.next_round(ctx);
        }));
    }

    fn give_back(&mut self, is_wanted: impl Fn(&JobId) -> bool) {
        let (back, waiting) =
            std::mem::take(&mut self.waiting).into_iter().partition(|candidate| is_wanted(&candidate.job));
        self.waiting = waiting;
        VecDeque::into_iter(back).for_each(|candidate: Candidate| {
            self.batch.do_send(LanderUpdate::Ended(candidate.job, LandingResult::Withdrawn))
        });
    }
}

impl Handler<Candidate> for Lander {
    type Result = ();

    fn handle(&mut self, candidate: Candidate, ctx: &mut Context<Self>) {
        self.waiting.push_back(candidate);
        self.next_round(ctx);
    }
}

impl Handler<Reconfigure> for Lander {
    type Result = ();

    fn handle(&mut self, Reconfigure(config, canary): Reconfigure, _: &mut Context<Self>) {
        (self.suite.config, self.canary) = (config, Rc::new(canary.into()));
    }
}

impl Handler<Withdraw> for Lander {
    type Result = ();

    fn handle(&mut self, Withdraw(which): Withdraw, _: &mut Context<Self>) {
        let is_wanted = |job: &JobId| which.as_ref().is_none_or(|wanted| wanted == job);
        self.give_back(is_wanted);
        if let Some(round) = self.round.as_mut().filter(|round| round.jobs.iter().any(is_wanted)) {
            round.withdrawn.extend(round.jobs.iter().filter(|job| is_wanted(job)).cloned());
            round.stop.cancel();
        }
    }
}
