//! Starts the rounds that the planner proposes, and tells the planner how they end.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    rc::Rc,
};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    Candidate, CandidateId, CheckoutTarget, LanderUpdate, LandingResult, Reconfigure, Suite, Withdraw,
    knowledge::Knowledge,
    planner::{Finding, PlannedRound, Planner, PlannerLimits, Position},
    round::{Round, RoundBase, RoundEnd, SharedByRounds},
};
use crate::{
    findings::KnownFailures,
    model::{CanaryRecord, ErrorCode, Result},
    tree::full_disk,
};

/// How many jobs' deliveries to the checkout are stored as intended in one commit.
const MOST_DELIVERIES: usize = 32;

/// Where work lands.
#[derive(Clone)]
pub(crate) enum Target {
    Branch(Box<Suite>),
    Checkout(CheckoutTarget),
}

impl Target {
    fn limits(&self) -> PlannerLimits {
        match self {
            Self::Branch(suite) => PlannerLimits {
                group_size: suite.config.check_batch.get(),
                trees: suite.runs_at_once(),
            },
            Self::Checkout(_) => PlannerLimits {
                group_size: MOST_DELIVERIES,
                trees: 1,
            },
        }
    }
}

/// The actor that lands a batch's work. It holds the candidates, and runs their rounds side by side.
pub(crate) struct Lander {
    target: Target,
    /// The folder that holds the trees.
    worktree_dir: PathBuf,
    batch: Recipient<LanderUpdate>,
    /// What the rounds have learnt about the branch. An amendment replaces it, so that what a running round learns of
    /// the old commands is dropped with the round.
    knowledge: Rc<Knowledge>,
    shared: Rc<SharedByRounds>,
    planner: Planner<CandidateId>,
    /// The candidates that no round has.
    waiting: HashMap<CandidateId, Candidate>,
    /// The running rounds, by the number of their tree.
    rounds: BTreeMap<usize, RunningRound>,
}

/// The lander's handle on a round that is under way.
struct RunningRound {
    candidates: Vec<CandidateId>,
    /// The candidates that go back to the batch when the round ends, unless they have their fate by then.
    withdrawn: Vec<CandidateId>,
    stop: CancellationToken,
    /// The commit that the round would land, once it is known. The channel closes when the round ends.
    end_commit: watch::Receiver<Option<String>>,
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
        Self {
            planner: Planner::new(target.limits()),
            target,
            worktree_dir,
            batch,
            knowledge: Rc::new(Knowledge::new(canary, KnownFailures::default())),
            shared: Rc::new(SharedByRounds {
                turn_at_the_branch: tokio::sync::Mutex::new(()),
                is_the_train_empty: Cell::new(true),
            }),
            waiting: HashMap::new(),
            rounds: BTreeMap::new(),
        }
    }

    fn start_rounds(&mut self, ctx: &mut Context<Self>) {
        while let Some(planned) = self.planner.next_round() {
            self.start_round(planned, ctx);
        }
        self.shared.is_the_train_empty.set(self.planner.is_the_train_empty());
    }

    fn start_round(&mut self, planned: PlannedRound<CandidateId>, ctx: &mut Context<Self>) {
        let tree = planned.tree;
        let mut candidates: Vec<_> = planned
            .candidates
            .iter()
            .filter_map(|id| self.waiting.remove(id))
            .collect();
        let round_base = match planned.position {
            Position::BesideTheTrain => RoundBase::BesideTheTrain,
            Position::OnTheTrain { behind: None } => RoundBase::HeadOfTheTrain,
            Position::OnTheTrain { behind: Some(ahead) } => RoundBase::Behind(self.rounds[&ahead].end_commit.clone()),
        };
        let (end_commit_sender, end_commit) = watch::channel(None);
        let stop = CancellationToken::new();
        let running = RunningRound {
            candidates: planned.candidates,
            withdrawn: Vec::new(),
            stop: stop.clone(),
            end_commit,
        };
        self.rounds.insert(tree, running);

        let target = self.target.clone();
        let batch = self.batch.clone();
        let knowledge = Rc::clone(&self.knowledge);
        let shared = Rc::clone(&self.shared);
        let round = async move {
            let ended = match target {
                Target::Checkout(checkout) => match checkout.run_round(&mut candidates, &batch, &stop).await {
                    Ok(()) => Ok(RoundEnd::Found(Finding::Landed)),
                    Err(error) => Err(error),
                },
                Target::Branch(suite) => {
                    let suite = suite.in_tree(tree).until(&stop);
                    let mut round = Round::new(suite, batch, knowledge, shared, stop, candidates);
                    let ended = round.run(round_base, &end_commit_sender).await;
                    candidates = round.candidates;
                    ended
                }
            };
            (ended, candidates, end_commit_sender)
        };
        // The sender lives until the planner has heard, so that no round behind this one can end before it.
        ctx.spawn(
            round
                .into_actor(self)
                .map(move |(ended, undecided, _sender), lander, ctx| {
                    lander.end_round(tree, ended, undecided);
                    lander.start_rounds(ctx);
                }),
        );
    }

    /// Tells the planner how a round has ended, and stops the rounds that were built on it in vain. `undecided` are the
    /// round's candidates that have no result yet.
    fn end_round(&mut self, tree: usize, ended: Result<RoundEnd>, undecided: Vec<Candidate>) {
        let Some(round) = self.rounds.remove(&tree) else { return };
        let (finding, obstacle) = match ended {
            Ok(RoundEnd::Found(finding)) => (finding, None),
            Ok(RoundEnd::RedBase(message)) => (Finding::Nothing, Some(LanderUpdate::RedBase(message))),
            // A git that was stopped is no fault. What it may have done, the next round finds by the intents.
            Err(error) if error.code == ErrorCode::Stopped && round.stop.is_cancelled() => (Finding::Nothing, None),
            Err(error) => match full_disk(&self.worktree_dir, &error.message) {
                Some(message) => (Finding::Nothing, Some(LanderUpdate::DiskFull(message))),
                None => (Finding::Nothing, Some(LanderUpdate::Broken(error.message))),
            },
        };
        let mut unchecked = Vec::new();
        for candidate in undecided {
            if !finding.is_about(&candidate.id) {
                unchecked.push(candidate.id.clone());
            }
            self.waiting.insert(candidate.id.clone(), candidate);
        }
        for tree in self.planner.round_ended(tree, finding, unchecked) {
            self.rounds[&tree].stop.cancel();
        }
        for settled in round.candidates.iter().filter(|id| !self.waiting.contains_key(id)) {
            self.planner.forget_settled(settled);
        }
        self.give_back(|id| round.withdrawn.contains(id));
        if let Some(obstacle) = obstacle {
            self.batch.do_send(obstacle);
            self.withdraw(|_| true);
        }
    }

    /// Gives the candidates that `is_wanted` selects back to the batch. One that a round has goes back once that round
    /// has stopped.
    fn withdraw(&mut self, is_wanted: impl Fn(&CandidateId) -> bool) {
        self.give_back(&is_wanted);
        for round in self.rounds.values_mut() {
            for id in round.candidates.iter().filter(|id| is_wanted(id)) {
                round.withdrawn.push(id.clone());
                round.stop.cancel();
            }
        }
    }

    /// Gives the wanted candidates that no round has back to the batch, as withdrawn.
    fn give_back(&mut self, is_wanted: impl Fn(&CandidateId) -> bool) {
        for (id, _) in self.waiting.extract_if(|id, _| is_wanted(id)) {
            self.planner.remove(&id);
            self.batch.do_send(LanderUpdate::Ended(id, LandingResult::Withdrawn));
        }
    }
}

impl Handler<Candidate> for Lander {
    type Result = ();

    fn handle(&mut self, candidate: Candidate, ctx: &mut Context<Self>) {
        // A round that is still running may have settled an earlier candidate of this job.
        for round in self.rounds.values_mut() {
            round.candidates.retain(|id| *id != candidate.id);
            round.withdrawn.retain(|id| *id != candidate.id);
        }
        self.planner.add(candidate.id.clone(), candidate.grouping());
        self.waiting.insert(candidate.id.clone(), candidate);
        // The candidates that are in the mailbox already are taken in first, so that they can share a round.
        ctx.spawn(
            async {}
                .into_actor(self)
                .map(|(), lander, ctx| lander.start_rounds(ctx)),
        );
    }
}

impl Handler<Reconfigure> for Lander {
    type Result = ();

    fn handle(&mut self, Reconfigure(config, canary): Reconfigure, _: &mut Context<Self>) {
        self.knowledge.is_replaced.set(true);
        self.knowledge = Rc::new(Knowledge::new(canary, KnownFailures::outdated()));
        if let Target::Branch(suite) = &mut self.target {
            suite.config = config;
            // The next owner must read the tip again too. If this fails, it goes by the old readings.
            let _ = crate::adapters::files::remove(&suite.known_failures_file);
        }
        for candidate in self.waiting.values_mut() {
            candidate.earlier_failure = None;
        }
        self.planner.set_limits(self.target.limits());
    }
}

impl Handler<Withdraw> for Lander {
    type Result = ();

    fn handle(&mut self, Withdraw(job): Withdraw, ctx: &mut Context<Self>) {
        self.withdraw(|id| job.is_none() || id.job() == job.as_ref());
        self.start_rounds(ctx);
    }
}
