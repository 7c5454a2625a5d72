//! One round of landing: chain some candidates on the tip, check the chain, and move the branch as far as it is good.

use super::score::{ScoreFault, SteadyScores};
use crate::model::Check;
use std::{cell::RefCell, rc::Rc};

use actix::Recipient;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    blame::Blame,
    canary::{files_to_spoil, try_spoiled},
    chain::{Chain, Stretch},
    merge::merge,
    messages::{Candidate, Change, JobWork, LanderUpdate, LandingResult},
    start::refuse_if_checked_out,
    suite::{Suite, SuiteRequest, SuiteRun},
};
use crate::{
    adapters::git::{self, WorkFolder, Workspace},
    findings::KnownFailures,
    model::{CanaryRecord, CanaryResult, Claim, Error, JobId, Result, text::one_line},
    worker::CheckInputs,
};

pub(super) struct Round {
    pub suite: Suite,
    pub batch: Recipient<LanderUpdate>,
    pub canary: Rc<RefCell<CanaryRecord>>,
    pub known: Rc<RefCell<KnownFailures>>,
    /// The last commit that has passed the checks in a tree with no build output.
    pub passed_unbuilt: Rc<RefCell<Option<String>>>,
    pub steady_scores: Rc<RefCell<SteadyScores>>,
    pub stop: CancellationToken,
    /// Those that have no fate yet. When the round is over, they go back to the front of the line.
    pub candidates: Vec<Candidate>,
    /// The jobs whose own commands have not run on what would land.
    pub unjudged: Vec<JobId>,
}

/// How a round has ended, if git has not failed it.
pub(super) enum RoundEnd {
    Done,
    /// The tip itself fails its checks, as this message says.
    RedBase(String),
}

impl RoundEnd {
    fn red_base(check: &Check) -> Self {
        Self::RedBase(format!(
            "the branch fails its checks with no job's work on it, so no job is blamed: {}: {}. Mend the cause and \
             `resume`. `queue amend` changes the checks, and takes what they then fail as known",
            check.detail,
            one_line(&crate::model::text::tail(&check.output, 600), 600)
        ))
    }
}

impl Round {
    pub(super) async fn run(&mut self) -> Result<RoundEnd> {
        // An operation is alone in its round.
        let job = self.candidates[0].job.clone();
        let result = match self.candidates[0].change.clone() {
            Change::LastCheck => Some(self.last_check().await?),
            Change::ListFindings(request) => Some(self.list_findings(request).await?),
            Change::Autofix { command, trailers } => {
                self.candidates[0].change = self.run_autofix(&command, &trailers).await?;
                None
            }
            _ => None,
        };
        if let Some(result) = result {
            return self.settle(job, result).await.map(|()| RoundEnd::Done);
        }
        let (suite, candidates) = (self.suite.clone(), self.candidates.clone());
        let Chained {
            mut chain,
            settled,
            unjudged,
        } = git::call(move || build_chain(&suite, &candidates)).await?;
        self.unjudged = unjudged;
        for (job, result) in settled {
            self.settle(job, result).await?;
        }
        if let Some(stretch) = chain.to_check() {
            self.read_the_tip(&stretch).await?;
        }
        let mut last_failed = None;
        while let Some(stretch) = chain.to_check() {
            let run = self.check(&stretch).await?;
            let has_passed = run.as_ref().is_none_or(|run| run.failure.is_none());
            if !has_passed {
                last_failed = run;
            } else if let Some(end) = self.accept(&stretch, run).await? {
                return Ok(end);
            }
            chain.checked(&stretch, has_passed);
        }
        let Some(stretch) = chain.suspect() else {
            return Ok(RoundEnd::Done);
        };
        let job = stretch.links[0].0.clone();
        // The command of a job that has landed since is no longer run.
        let its_own = self.request_for(&stretch).own.first().map(|work| work.id.clone());
        last_failed.take_if(|run| {
            run.failure
                .as_ref()
                .is_some_and(|it| it.owner.is_some() && it.owner != its_own)
        });
        match self.blame(&stretch, last_failed).await? {
            Blame::NoOne(run) => return Ok(self.accept(&stretch, Some(*run)).await?.unwrap_or(RoundEnd::Done)),
            Blame::OwnTreeOnly(run, claim) => {
                self.batch.do_send(LanderUpdate::Doubt(job, claim));
                return Ok(self.accept(&stretch, Some(*run)).await?.unwrap_or(RoundEnd::Done));
            }
            Blame::TheWork(_) if self.work_of(&job).is_some_and(|work| self.is_not_needed(work)) => {
                self.settle(job, LandingResult::NotNeeded).await?;
            }
            Blame::TheWork(failure) => {
                self.settle(job, LandingResult::ChecksFailed(vec![failure.check()]))
                    .await?
            }
            Blame::TheTip(failure) => return Ok(RoundEnd::red_base(&failure.check())),
        }
        Ok(RoundEnd::Done)
    }

    pub(super) async fn tip(&self) -> Result<String> {
        let suite = self.suite.clone();
        git::call(move || suite.repository().tip(&suite.setup.branch)).await
    }

    /// Finds out what the tip fails, if someone else has moved the branch or the checks are new.
    pub(super) async fn read_the_tip(&self, stretch: &Stretch) -> Result<()> {
        let (suite, tip) = (self.suite.clone(), &stretch.from);
        if suite.config.checks.is_empty() || self.known.borrow().commit == *tip {
            return Ok(());
        }
        if self.known.borrow().commit.is_empty() && !self.known.borrow().is_outdated {
            self.known.replace(git::call(move || suite.stored_knowledge()).await);
        }
        if self.known.borrow().commit != *tip {
            self.known.borrow_mut().forget_readings();
            let learning = SuiteRequest {
                learns: true,
                ..self.plain_request()
            };
            let run = self.run_until_sure(tip, &learning, None, stretch).await?;
            self.learn(&run, tip).await?;
        }
        Ok(())
    }

    async fn learn(&self, run: &SuiteRun, commit: &str) -> Result<()> {
        run.teach(&mut self.known.borrow_mut(), commit);
        self.tell_what_is_known();
        let (suite, known) = (self.suite.clone(), self.known.borrow().clone());
        git::call(move || suite.store_knowledge(&known)).await
    }

    pub(super) fn tell_what_is_known(&self) {
        let known = self.known.borrow();
        self.batch.do_send(LanderUpdate::KnownFailures(known.names()));
        self.batch.do_send(LanderUpdate::Flaky(known.flaky.clone()));
        self.tell_the_count();
    }

    /// Finds work that passes only on stale build output. It is the work's fault only if the commit that the batch began with
    /// does not fail in the same way.
    async fn last_check(&self) -> Result<LandingResult> {
        let tip = self.tip().await?;
        if self.passed_unbuilt.borrow().as_ref() == Some(&tip) {
            return Ok(LandingResult::Landed(tip));
        }
        let no_work = Stretch::at(&tip);
        self.read_the_tip(&no_work).await?;
        let unbuilt = SuiteRequest {
            is_unbuilt: true,
            ..self.plain_request()
        };
        let failure = self.run_until_sure(&tip, &unbuilt, None, &no_work).await?.failure;
        let Some((failure, first_tip)) = failure.zip(self.suite.setup.first_tip.as_ref()) else {
            return Ok(LandingResult::Landed(tip));
        };
        let learning = SuiteRequest {
            is_unbuilt: true,
            learns: true,
            ..SuiteRequest::default()
        };
        let at_first = self
            .suite
            .run(first_tip, &learning, &self.stop, &|_| ())
            .await?
            .ok_or_else(Error::stopped)?;
        let same_command = at_first.checks.iter().find(|run| run.command == failure.run.command);
        let is_the_works = at_first.failure.is_none()
            && same_command.is_none_or(|run| !failure.new_faults.beyond(&run.reading.faults).is_empty());
        Ok(if is_the_works {
            LandingResult::ChecksFailed(vec![failure.check()])
        } else {
            LandingResult::Landed(tip)
        })
    }

    /// The queue's checks alone.
    pub(super) fn plain_request(&self) -> SuiteRequest {
        SuiteRequest {
            known: self.known.borrow().clone(),
            ..SuiteRequest::default()
        }
    }

    pub(super) fn request_for(&self, stretch: &Stretch) -> SuiteRequest {
        let unjudged = stretch.links.iter().filter(|(job, _)| self.unjudged.contains(job));
        let is_in_the_stretch = |it: &&Candidate| stretch.links.iter().any(|(job, _)| *job == it.job);
        let changes = self.candidates.iter().filter(is_in_the_stretch).map(|it| &it.change);
        SuiteRequest {
            own: unjudged.filter_map(|(job, _)| self.work_of(job)).cloned().collect(),
            base: Some(stretch.from.clone()),
            ..self.plain_request().with_the_goal(changes)
        }
    }

    pub(super) fn work_of(&self, job: &JobId) -> Option<&JobWork> {
        self.candidates
            .iter()
            .find(|it| it.job == *job)
            .and_then(Candidate::work)
    }

    /// Shows each command as what the stretch's jobs wait for.
    pub(super) fn telling(&self, stretch: &Stretch) -> impl Fn(&str) + use<> {
        let (batch, jobs) = (
            self.batch.clone(),
            Vec::from_iter(stretch.links.iter().map(|(job, _)| job.clone())),
        );
        move |command| batch.do_send(LanderUpdate::Checking(jobs.clone(), command.to_owned()))
    }

    /// Gives `None` if there is nothing to run.
    async fn check(&self, stretch: &Stretch) -> Result<Option<SuiteRun>> {
        let request = self.request_for(stretch);
        if self.suite.config.checks.is_empty() && request.own.is_empty() {
            return if self.stop.is_cancelled() {
                Err(Error::stopped())
            } else {
                Ok(None)
            };
        }
        let run = self
            .suite
            .run(&stretch.to, &request, &self.stop, &self.telling(stretch))
            .await?;
        run.map(Some).ok_or_else(Error::stopped)
    }

    /// Lands a stretch whose checks have passed. Gives the round's end if it cannot go on with its chain.
    async fn accept(&mut self, stretch: &Stretch, run: Option<SuiteRun>) -> Result<Option<RoundEnd>> {
        match self.judge_the_score(stretch).await? {
            Some(ScoreFault::TheWork(check)) => {
                self.settle(stretch.links[0].0.clone(), LandingResult::ChecksFailed(vec![check]))
                    .await?;
                return Ok(Some(RoundEnd::Done));
            }
            Some(ScoreFault::TheTip(check)) => return Ok(Some(RoundEnd::red_base(&check))),
            None => {}
        }
        self.send_canaries(stretch).await?;
        if let Some(run) = &run {
            self.tell_doubts(stretch, run);
        }
        let has_landed = self.land(stretch).await?;
        if let Some(run) = run.filter(|_| has_landed) {
            if !run.had_build_output {
                self.passed_unbuilt.replace(Some(stretch.to.clone()));
            }
            self.learn(&run, &stretch.to).await?;
        }
        Ok((!has_landed).then_some(RoundEnd::Done))
    }

    /// Says what a run that has passed has not shown.
    fn tell_doubts(&self, stretch: &Stretch, run: &SuiteRun) {
        let jobs = || stretch.links.iter().map(|(job, _)| job.clone());
        let may_have_fewer_tests = jobs().any(|job| self.work_of(&job).is_none_or(|work| work.may_remove_tests));
        for check in &run.checks {
            let comparison = self.known.borrow().compare(&check.command, &check.reading);
            let fewer = (comparison.has_fewer_tests && !may_have_fewer_tests).then_some("runs fewer tests than before");
            if let Some(doubt) = comparison.doubt.or(fewer) {
                let claim = Claim::Incomplete(format!("`{}` {doubt}", one_line(&check.command, 100)));
                for job in jobs() {
                    self.batch.do_send(LanderUpdate::Doubt(job, claim.clone()));
                }
            }
        }
        for job in jobs().filter(|_| run.sight == CheckInputs::Unknown) {
            self.batch.do_send(LanderUpdate::Canary(job, CanaryResult::Unconfined));
        }
    }

    async fn send_canaries(&self, stretch: &Stretch) -> Result<()> {
        for (job, commit) in stretch.links.iter().filter(|_| self.suite.config.canary) {
            let Some(work) = self.work_of(job) else { continue };
            let has_checks = !work.commands.is_empty() || !self.suite.config.checks.is_empty();
            if !has_checks || !self.canary.borrow().is_due(&work.commands) {
                continue;
            }
            let files = files_to_spoil(&self.suite, commit).await?;
            if files.is_empty() {
                continue;
            }
            let doing = |command: &str| {
                self.batch
                    .do_send(LanderUpdate::Checking(vec![job.clone()], format!("canary: {command}")))
            };
            let request = SuiteRequest {
                must_mend: Vec::new(),
                spoiled: files,
                own: vec![work.clone()],
                ..self.request_for(stretch)
            };
            let result = try_spoiled(&self.suite, &stretch.to, &request, &self.stop, &doing).await?;
            self.canary.borrow_mut().take(&work.commands, &result);
            self.batch.do_send(LanderUpdate::Canary(job.clone(), result));
        }
        Ok(())
    }

    /// False if someone else has moved the branch, so that the chain has to be made again.
    async fn land(&mut self, stretch: &Stretch) -> Result<bool> {
        let suite = self.suite.clone();
        git::call(move || refuse_if_checked_out(suite.repository(), &suite.setup)).await?;
        self.store_intents(&stretch.links).await?;
        let (suite, from, to) = (self.suite.clone(), stretch.from.clone(), stretch.to.clone());
        let moved = git::call(move || {
            let (repository, branch) = (suite.repository(), &suite.setup.branch);
            match repository.move_branch(branch, &to, Some(&from)) {
                Err(_) if repository.tip(branch)? != from => Ok(false),
                moved => moved.map(|()| true),
            }
        })
        .await?;
        for (job, commit) in stretch.links.iter().filter(|_| moved) {
            self.settle(job.clone(), LandingResult::Landed(commit.clone())).await?;
        }
        Ok(moved)
    }

    async fn store_intents(&mut self, links: &[(JobId, String)]) -> Result<()> {
        for candidate in &mut self.candidates {
            let its_own = links.iter().filter(|(job, _)| *job == candidate.job);
            candidate.intents.extend(its_own.map(|(_, commit)| commit.clone()));
        }
        store_intents(links.to_vec(), &self.batch).await
    }

    async fn settle(&mut self, job: JobId, result: LandingResult) -> Result<()> {
        if let LandingResult::Landed(commit) = result.clone()
            && let Some(candidate) = self.work_of(&job)
        {
            let folder = WorkFolder {
                path: candidate.worktree.clone(),
                ..self.suite.tree.work.clone()
            };
            let workspace = Workspace {
                folder,
                branch: candidate.branch.clone(),
            };
            let work = candidate.commit.clone();
            git::call(move || workspace.record_landing(&work, &commit)).await?;
        }
        self.candidates.retain(|candidate| candidate.job != job);
        self.batch.do_send(LanderUpdate::Ended(job, result));
        Ok(())
    }
}

/// Returns once the batch has stored that these commits are about to land.
pub(super) async fn store_intents(commits: Vec<(JobId, String)>, batch: &Recipient<LanderUpdate>) -> Result<()> {
    let (stored, is_stored) = oneshot::channel();
    batch.do_send(LanderUpdate::Intent(commits, stored));
    is_stored.await.unwrap_or_else(|_| Err(Error::stopped()))
}

struct Chained {
    chain: Chain,
    /// The fates that need no checks.
    settled: Vec<(JobId, LandingResult)>,
    unjudged: Vec<JobId>,
}

fn build_chain(suite: &Suite, candidates: &[Candidate]) -> Result<Chained> {
    let repository = suite.repository();
    let tip = repository.tip(&suite.setup.branch)?;
    let (mut chain, mut settled, mut unjudged) = (Chain::on(tip.clone()), Vec::new(), Vec::new());
    for candidate in candidates {
        if let Some(work) = candidate.work().filter(|work| !work.commands.is_empty())
            && (work.has_changed_its_environment
                || repository.base_of(&work.branch, &work.commit, &tip)? != chain.end())
        {
            unjudged.push(candidate.job.clone());
        }
        let merge = merge(suite, candidate, &tip, chain.end())?;
        settled.extend(
            chain
                .add(&candidate.job, merge)
                .map(|result| (candidate.job.clone(), result)),
        );
    }
    Ok(Chained {
        chain,
        settled,
        unjudged,
    })
}
