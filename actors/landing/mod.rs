//! The landing actor: one for each batch whose jobs have trees of their own. A candidate goes in; landed, conflict or
//! checks failed comes out. Its target is a queue's branch, or the user's checkout.
//!
//! Real suites take minutes and share ports and databases, so it runs one at a time, on several candidates together.

mod blame;
mod canary;
mod chain;
mod commit_message;
mod delivery;
mod goal;
mod joined_delivery;
mod lost_work;
mod merge;
mod messages;
mod own_checks;
mod round;
mod score;
mod start;
mod suite;
mod tidy;

use std::{cell::RefCell, collections::VecDeque, path::PathBuf, rc::Rc};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio_util::sync::CancellationToken;

use crate::findings::KnownFailures;
use crate::{
    model::{CanaryRecord, ErrorCode, JobId, Result},
    tree::full_disk,
};
use round::{Round, RoundEnd};

pub(crate) use commit_message::{CommitMessage, commit_values};
pub(crate) use delivery::CheckoutTarget;
pub(crate) use goal::{ListRequest, Listed, Tally, preview};
pub(crate) use lost_work::refuse_lost_work;
pub(crate) use messages::{Candidate, Change, JobWork, LanderUpdate, LandingResult, Reconfigure, Withdraw};
pub(crate) use own_checks::OwnSettings;
pub(crate) use start::{Baseline, baseline, claim};
pub(crate) use suite::{Suite, checks_worktree};
pub(crate) use tidy::{BatchFolders, save};

/// Where work lands.
#[derive(Clone)]
pub(crate) enum Target {
    Branch(Box<Suite>),
    Checkout(CheckoutTarget),
}

/// How many jobs' deliveries to the checkout are stored as intended in one commit.
const MOST_DELIVERIES: usize = 32;

pub(crate) struct Lander {
    target: Target,
    /// The folder that holds the trees.
    worktree_dir: PathBuf,
    /// The last commit that has passed the checks in a tree with no build output.
    passed_unbuilt: Rc<RefCell<Option<String>>>,
    batch: Recipient<LanderUpdate>,
    /// A round has it too, and what one learns of commands that have since been replaced is dropped with it.
    canary: Rc<RefCell<CanaryRecord>>,
    /// What the queue's checks fail on the tip. It is shared with a round in the same way.
    known: Rc<RefCell<KnownFailures>>,
    steady_scores: Rc<RefCell<score::SteadyScores>>,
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
    pub(crate) fn new(
        target: Target,
        worktree_dir: PathBuf,
        canary: CanaryRecord,
        batch: Recipient<LanderUpdate>,
    ) -> Self {
        let (canary, passed_unbuilt) = (Rc::new(canary.into()), Rc::default());
        Self {
            target,
            worktree_dir,
            passed_unbuilt,
            batch,
            canary,
            known: Rc::default(),
            steady_scores: Rc::default(),
            waiting: VecDeque::new(),
            round: None,
        }
    }

    fn next_round(&mut self, ctx: &mut Context<Self>) {
        if self.round.is_some() || self.waiting.is_empty() {
            return;
        }
        let most = match &self.target {
            Target::Branch(suite) => suite.config.check_batch.get(),
            Target::Checkout(_) => MOST_DELIVERIES,
        };
        let together = self
            .waiting
            .iter()
            .take(most)
            .take_while(|it| it.can_be_checked_with(&self.waiting[0]));
        let mut candidates: Vec<_> = self.waiting.drain(..together.count().max(1)).collect();
        let known = Rc::clone(&self.known);
        let steady_scores = Rc::clone(&self.steady_scores);
        let stop = CancellationToken::new();
        self.round = Some(RunningRound {
            jobs: candidates.iter().map(|candidate| candidate.job.clone()).collect(),
            withdrawn: Vec::new(),
            stop: stop.clone(),
        });
        let (target, batch) = (self.target.clone(), self.batch.clone());
        let (canary, passed_unbuilt) = (Rc::clone(&self.canary), Rc::clone(&self.passed_unbuilt));
        let running = async move {
            match target {
                Target::Checkout(checkout) => {
                    let ran = checkout.run_round(&mut candidates, &batch, &stop).await;
                    (ran.map(|()| RoundEnd::Done), candidates)
                }
                Target::Branch(suite) => {
                    let mut round = Round {
                        suite: suite.until(&stop),
                        batch,
                        canary,
                        passed_unbuilt,
                        known,
                        steady_scores,
                        stop,
                        candidates,
                        unjudged: Vec::new(),
                    };
                    (round.run().await, round.candidates)
                }
            }
        };
        ctx.spawn(running.into_actor(self).map(|(ran, undecided), lander, ctx| {
            lander.end_round(ran, undecided);
            lander.next_round(ctx);
        }));
    }

    fn end_round(&mut self, ran: Result<RoundEnd>, undecided: Vec<Candidate>) {
        for candidate in undecided.into_iter().rev() {
            self.waiting.push_front(candidate);
        }
        let withdrawn = self.round.take().map(|round| round.withdrawn).unwrap_or_default();
        match ran {
            // A git that was stopped is no fault. What it may have done, the next round finds by the intents.
            Err(error) if error.code != ErrorCode::Stopped || withdrawn.is_empty() => {
                self.batch.do_send(match full_disk(&self.worktree_dir, &error.message) {
                    Some(message) => LanderUpdate::DiskFull(message),
                    None => LanderUpdate::Broken(error.message),
                });
                self.give_back(|_| true);
            }
            Ok(RoundEnd::RedBase(message)) => {
                self.batch.do_send(LanderUpdate::RedBase(message));
                self.give_back(|_| true);
            }
            _ => self.give_back(|job| withdrawn.contains(job)),
        }
    }

    fn give_back(&mut self, is_wanted: impl Fn(&JobId) -> bool) {
        let (back, waiting) = std::mem::take(&mut self.waiting)
            .into_iter()
            .partition(|candidate| is_wanted(&candidate.job));
        self.waiting = waiting;
        VecDeque::into_iter(back).for_each(|candidate: Candidate| {
            self.batch
                .do_send(LanderUpdate::Ended(candidate.job, LandingResult::Withdrawn))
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
        if let Target::Branch(suite) = &mut self.target {
            suite.config = config;
        }
        (self.canary, self.passed_unbuilt) = (Rc::new(canary.into()), Rc::default());
        self.known = Rc::new(KnownFailures::outdated().into());
        self.steady_scores = Rc::default();
        if let Target::Branch(suite) = &self.target {
            // The next owner must read the tip again too. If this fails, it goes by the old readings.
            let _ = crate::adapters::files::remove(&suite.tree.work.beside("known"));
        }
    }
}

impl Handler<Withdraw> for Lander {
    type Result = ();

    fn handle(&mut self, Withdraw(which): Withdraw, _: &mut Context<Self>) {
        let is_wanted = |job: &JobId| which.as_ref().is_none_or(|wanted| wanted == job);
        self.give_back(is_wanted);
        if let Some(round) = self.round.as_mut().filter(|round| round.jobs.iter().any(is_wanted)) {
            round
                .withdrawn
                .extend(round.jobs.iter().filter(|job| is_wanted(job)).cloned());
            round.stop.cancel();
        }
    }
}
