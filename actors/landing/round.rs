//! One round of landing: chain some candidates, check the chain once, and land it if it is good.

use std::{cell::Cell, rc::Rc};

use actix::Recipient;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::{
    chain::{BuiltChain, Chain},
    knowledge::Knowledge,
    messages::{Candidate, CandidateId, Change, JobWork, LanderUpdate, LandingResult},
    planner::Finding,
    suite::{Suite, SuiteRequest},
    suite_run::SuiteRun,
};
use crate::{
    adapters::git::{self, WorkFolder, Workspace},
    findings::KnownFailures,
    model::{
        Check, Error, Result,
        text::{one_line, tail},
    },
};

/// How the rounds that run side by side keep out of one another's way.
pub(super) struct SharedByRounds {
    /// A round holds this while it reads the tip and while it moves the branch, so that the tip and what is known of it
    /// always go together.
    pub turn_at_the_branch: Mutex<()>,
    pub is_the_train_empty: Cell<bool>,
}

/// What a round builds on. [`super::planner`] explains the train.
pub(super) enum RoundBase {
    /// The round builds on the tip, and is the next to land.
    HeadOfTheTrain,
    /// The channel has the commit that the round ahead would land, and closes when that round has ended.
    Behind(watch::Receiver<Option<String>>),
    /// The round builds on the tip, and lands only if the train is empty.
    BesideTheTrain,
}

/// One round under way: its candidates, its tree, and what it shares with the other rounds.
pub(super) struct Round {
    pub suite: Suite,
    pub batch: Recipient<LanderUpdate>,
    pub knowledge: Rc<Knowledge>,
    pub shared: Rc<SharedByRounds>,
    /// What the checks failed on the tip when the round began. Other rounds may have moved the branch since.
    pub known_on_its_tip: KnownFailures,
    pub stop: CancellationToken,
    /// The candidates that have no fate yet. When the round is over, they go back to the planner.
    pub candidates: Vec<Candidate>,
    pub is_on_the_train: bool,
}

/// How a round has ended, if git has not failed it.
pub(super) enum RoundEnd {
    /// The round has come to its end, with this result for the planner.
    Found(Finding<CandidateId>),
    /// The tip itself fails its checks, as this message says.
    RedBase(String),
}

impl RoundEnd {
    /// Ends a round because the tip fails this check with no job's work on it.
    pub(super) fn red_base(check: &Check) -> Self {
        Self::RedBase(format!(
            "the branch fails its checks with no job's work on it, so no job is blamed: {}: {}. Mend the cause and \
             `resume`. `queue amend` changes the checks, and takes what they then fail as known",
            check.detail,
            one_line(&tail(&check.output, 600), 600)
        ))
    }
}

impl Round {
    pub(super) fn new(
        suite: Suite,
        batch: Recipient<LanderUpdate>,
        knowledge: Rc<Knowledge>,
        shared: Rc<SharedByRounds>,
        stop: CancellationToken,
        candidates: Vec<Candidate>,
    ) -> Self {
        Self {
            suite,
            batch,
            knowledge,
            shared,
            known_on_its_tip: KnownFailures::default(),
            stop,
            candidates,
            is_on_the_train: false,
        }
    }

    /// Carries the round out, from building its chain to landing it. `end_commit` tells the round behind this one what
    /// to build on.
    pub(super) async fn run(
        &mut self,
        round_base: RoundBase,
        end_commit: &watch::Sender<Option<String>>,
    ) -> Result<RoundEnd> {
        if let Some(result) = self.run_operation().await? {
            self.settle(CandidateId::Operation, result).await?;
            return Ok(RoundEnd::Found(Finding::Nothing));
        }
        self.is_on_the_train = !matches!(round_base, RoundBase::BesideTheTrain);
        let mut ahead = match round_base {
            RoundBase::Behind(ahead) => Some(ahead),
            RoundBase::HeadOfTheTrain | RoundBase::BesideTheTrain => None,
        };
        let mut base = None;
        if let Some(ahead) = &mut ahead {
            let announced = self.unless_stopped(ahead.wait_for(Option::is_some)).await?;
            base = announced.ok().and_then(|commit| commit.clone());
        }
        let chain = self.build_chain(base).await?;
        if let Some((candidate, check)) = self.job_that_deletes_findings(&chain).await? {
            self.settle(candidate, LandingResult::ChecksFailed(vec![check])).await?;
            return Ok(RoundEnd::Found(Finding::Nothing));
        }
        end_commit.send_replace(Some(chain.end().to_owned()));

        let run = match self.take_earlier_failure(&chain).await? {
            Some(failed) => Some(failed),
            None => self.check(&chain).await?,
        };
        if let Some(ahead) = &mut ahead {
            while self.unless_stopped(ahead.changed()).await?.is_ok() {}
        }
        if self.stop.is_cancelled() {
            return Err(Error::stopped());
        }
        match run {
            // The rounds behind an empty chain are built on its base, so it is as good as landed.
            _ if chain.links.is_empty() && self.is_on_the_train => Ok(RoundEnd::Found(Finding::Landed)),
            _ if chain.links.is_empty() => Ok(RoundEnd::Found(Finding::Nothing)),
            Some(failed) if failed.failure.is_some() => self.on_failure(&chain, failed).await,
            passed => self.land_if_it_may(&chain, passed, None).await,
        }
    }

    /// Carries out an operation that is no commit to check. An operation is alone in its round.
    async fn run_operation(&mut self) -> Result<Option<LandingResult>> {
        match self.candidates[0].change.clone() {
            Change::LastCheck => self.last_check().await.map(Some),
            Change::ListFindings(request) => self.list_findings(request).await.map(Some),
            Change::Autofix { command, trailers } => {
                self.candidates[0].change = self.run_autofix(&command, &trailers).await?;
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    /// Chains the candidates on `base`, or else on the tip, and settles those that need no checks.
    async fn build_chain(&mut self, base: Option<String>) -> Result<Chain> {
        let shared = Rc::clone(&self.shared);
        let _turn = self.unless_stopped(shared.turn_at_the_branch.lock()).await?;
        let suite = self.suite.clone();
        let candidates = self.candidates.clone();
        let (tip, BuiltChain { chain, settled }) = git::call(move || {
            let tip = suite.repository().tip(&suite.setup.branch)?;
            let built = Chain::build(&suite, &candidates, &tip, base.unwrap_or_else(|| tip.clone()))?;
            Ok::<_, Error>((tip, built))
        })
        .await?;
        for (candidate, result) in settled {
            self.settle(candidate, result).await?;
        }
        if !chain.links.is_empty() {
            self.read_the_tip(&tip, &chain).await?;
        }
        Ok(chain)
    }

    /// Runs the checks once on the chain's end. Gives `None` if there is nothing to run.
    async fn check(&self, chain: &Chain) -> Result<Option<SuiteRun>> {
        let request = self.request_for(chain);
        if chain.links.is_empty() || self.suite.config.checks.is_empty() && request.own.is_empty() {
            return Ok(None);
        }
        let show = self.progress_reporter(chain);
        // A round beside the train looks for a fault, and a host's failure would have to be run again here.
        let run = if self.is_on_the_train {
            self.suite
                .run_on_a_host_or_here(chain.end(), &request, &self.stop, &show)
                .await?
        } else {
            self.suite.run(chain.end(), &request, &self.stop, &show).await?
        };
        run.map(Some).ok_or_else(Error::stopped)
    }

    /// Waits for another round. A stop ends the wait, and wins if both come at once.
    pub(super) async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        match self.stop.run_until_cancelled(wait).await {
            Some(value) if !self.stop.is_cancelled() => Ok(value),
            _ => Err(Error::stopped()),
        }
    }

    pub(super) async fn tip(&self) -> Result<String> {
        let suite = self.suite.clone();
        git::call(move || suite.repository().tip(&suite.setup.branch)).await
    }

    /// Asks for the queue's checks alone.
    pub(super) fn plain_request(&self) -> SuiteRequest {
        SuiteRequest {
            known: self.known_on_its_tip.clone(),
            ..SuiteRequest::default()
        }
    }

    /// Asks for the queue's checks, and for all that the chain's candidates must meet besides.
    pub(super) fn request_for(&self, chain: &Chain) -> SuiteRequest {
        let mut request = self.plain_request();
        request.base = Some(chain.base.clone());
        for link in &chain.links {
            let Some(candidate) = self.candidates.iter().find(|candidate| candidate.id == link.candidate) else {
                continue;
            };
            if link.needs_its_own_commands
                && let Some(work) = candidate.work()
            {
                request.own.push(work.clone());
            }
            request.add_the_goal_of(&candidate.change);
        }
        request
    }

    pub(super) fn work_of(&self, id: &CandidateId) -> Option<&JobWork> {
        self.candidates.iter().find(|candidate| candidate.id == *id)?.work()
    }

    /// Gives a function that shows each command as what the chain's jobs wait for.
    pub(super) fn progress_reporter(&self, chain: &Chain) -> impl Fn(&str) + use<> {
        let batch = self.batch.clone();
        let jobs = chain.jobs();
        move |command| batch.do_send(LanderUpdate::Checking(jobs.clone(), command.to_owned()))
    }

    /// Tells the batch a candidate's fate, and takes the candidate out of the round.
    pub(super) async fn settle(&mut self, id: CandidateId, result: LandingResult) -> Result<()> {
        if let LandingResult::Landed(commit) = result.clone()
            && let Some(work) = self.work_of(&id)
        {
            let folder = WorkFolder {
                path: work.worktree.clone(),
                ..self.suite.tree.work.clone()
            };
            let workspace = Workspace {
                folder,
                branch: work.branch.clone(),
            };
            let work = work.commit.clone();
            git::call(move || workspace.record_landing(&work, &commit)).await?;
        }
        self.candidates.retain(|candidate| candidate.id != id);
        self.batch.do_send(LanderUpdate::Ended(id, result));
        Ok(())
    }
}
