//! The batch's dealings with the actors that it starts: the lander, and the manager.

use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};

use super::{actor::Batch, core::Input};
use crate::{
    adapters::{blocking, companion::Companion},
    landing::{
        Candidate, CandidateId, Change, CommitMessage, JobWork, Lander, LanderUpdate, ListRequest, Reconfigure, Target,
    },
    manager::{self, FailedJob, Manager, ManagerRequest, ManagerUpdate, Proposer, Review, by_cause},
    model::{Incident, Operation, OperationKind, Result},
    plan::FindingJobs,
};

impl Batch {
    pub(super) fn start_lander(&mut self, target: Target, ctx: &mut Context<Self>) {
        let trees = self.dispatcher.setup.worktree_dir().cloned().unwrap_or_default();
        let lander = Lander::new(
            target,
            trees,
            self.core.batch().canary.clone(),
            ctx.address().recipient(),
        );
        self.companions.lander = Some(Companion::start(lander, ctx));
    }

    /// Has the attempts that start from now on follow the core's setup.
    pub(super) fn take_setup(&mut self) {
        self.dispatcher.setup = self.core.setup();
    }

    /// Passes an amended setup on to the dispatcher and the lander.
    pub(super) fn take_amendment(&mut self) {
        self.take_setup();
        if let Some(lander) = &self.companions.lander {
            lander.address.do_send(Reconfigure(
                self.dispatcher.setup.settings.queue.clone(),
                self.core.batch().canary.clone(),
            ));
        }
    }

    pub(super) fn start_manager(&mut self, proposer: Option<Arc<dyn Proposer>>, ctx: &mut Context<Self>) {
        let wiring = manager::Wiring {
            chat: self.dispatcher.chat(),
            proposer,
            config: self.dispatcher.setup.settings.clone(),
            store: self.dispatcher.store.clone(),
            batch_id: self.dispatcher.batch.clone(),
            shared_services: self.shared_services.clone(),
            starter: self.attempts.starter.clone(),
            notices: ctx.address().recipient(),
            batch: ctx.address().recipient(),
        };
        self.companions.manager = Some(Companion::start(Manager::new(wiring), ctx));
    }

    /// Gives the job's saved work to the lander.
    pub(super) fn land(&self, job: usize) {
        self.send_to_the_lander(self.candidate_of_job(job));
    }

    /// Describes the job's saved work for the lander, unless it has none to land.
    fn candidate_of_job(&self, job: usize) -> Option<Candidate> {
        let record = self.core.job(job);
        let facts = self.core.facts(job);
        let batch = &self.dispatcher.batch;
        let setup = &self.dispatcher.setup;
        let checkout = setup.checkout_for(&facts.cwd)?;

        // After a review, the work is that of the attempt which was reviewed.
        let mut attempt = self
            .dispatcher
            .store
            .dir()
            .batch(batch)
            .attempt(&record.id, record.attempts);
        if let Some(number) = record.latest().reviewed_attempt {
            attempt = attempt.sibling(number);
        }
        let template = self.dispatcher.setup.settings.queue.commit_template.as_deref();
        let dispatcher = self.dispatcher.clone();
        let id = record.id.clone();
        let has_landed_before = record.commit.is_some();
        let work = JobWork {
            settings: Arc::new(move || dispatcher.own_settings(&id)),
            force_stop: self.shared_services.force_stop.clone(),
            lander_tree: crate::tree::TreePlace::of(setup, batch, 0, &facts.cwd)?,
            is_checked_alone: facts.is_checked_alone,
            has_changed_its_environment: record.latest().has_changed_its_environment,
            may_remove_tests: facts.may_remove_tests || !record.latest().accepted_tests.is_empty(),
            findings: if has_landed_before {
                Vec::new()
            } else {
                facts.findings.clone()
            },
            score: facts.score.clone(),
            is_only_measured: self.core.is_to_be_measured_first(job),
            has_landed_before,
            commit: record.landing()?.commit.clone(),
            commands: facts.commands.clone(),
            id: record.id.of_job(),
            folder: facts.cwd.strip_prefix(checkout).ok()?.to_owned(),
            attempt,
            checkout: checkout.to_owned(),
            branch: record.latest().branch.clone()?,
            worktree: setup.worktree(batch, record.latest().worktree?)?,
            message: CommitMessage::new(record, batch, template, &facts.commit_values),
        };
        let intents = record.landing()?.intents.clone();
        let id = CandidateId::Job(record.id.clone());
        Some(Candidate::new(id, intents, Change::Work(Box::new(work))))
    }

    /// Gives the first of the batch's operations to the lander.
    pub(super) fn operate(&self) {
        self.send_to_the_lander(self.candidate_of_first_operation());
    }

    fn candidate_of_first_operation(&self) -> Option<Candidate> {
        let Operation { kind, intents, why } = self.core.batch().operations.first()?.clone();
        let change = match kind {
            OperationKind::Sync => Change::Sync,
            OperationKind::LastCheck => Change::LastCheck,
            OperationKind::ListFindings => Change::ListFindings(ListRequest {
                round: self.core.next_round(),
                maker: Arc::new(FindingJobs::of(
                    &self.dispatcher.setup,
                    &self.dispatcher.settings.project,
                )?),
                given_up: self.core.findings_given_up(),
            }),
            OperationKind::Autofix => Change::Autofix {
                command: self.dispatcher.setup.findings.as_ref()?.autofix.clone()?,
                trailers: format!("Batch: {}\n", self.dispatcher.batch),
            },
            OperationKind::Reject(job) => Change::Revert {
                commits: self.core.job(self.core.position(&job)?).commits_to_reject(),
                why,
                trailers: format!("Rejected-job: {job}\nBatch: {}\n", self.dispatcher.batch),
            },
        };
        let mut candidate = Candidate::new(CandidateId::Operation, intents, change);
        if let Some(score) = &self.core.batch().status.score {
            candidate.score_command = Some(score.command.clone());
        }
        Some(candidate)
    }

    fn send_to_the_lander(&self, candidate: Option<Candidate>) {
        if let (Some(lander), Some(candidate)) = (&self.companions.lander, candidate) {
            lander.address.do_send(candidate);
        }
    }

    /// Gathers what is stored of these failed jobs, and sends it to the manager as one review.
    pub(super) fn send_review(&mut self, jobs: &[usize], ctx: &mut Context<Self>) {
        let store = self.dispatcher.store.clone();
        let setup = &self.dispatcher.setup;
        let batch = self.core.batch();
        let budgets = setup.settings.recovery;
        let spent = batch.status.recovery;
        let mut allowed_paths = None;
        if setup.queue.is_some() {
            allowed_paths = setup.settings.queue.allowed_paths.clone();
        }
        let review = Review {
            batch_id: batch.status.batch_id.clone(),
            number: spent.reviews,
            groups: Vec::new(),
            batch_incident: batch.incident.as_ref().and_then(describe_incident),
            allowed_paths,
            repairs_left: budgets.max_repairs.saturating_sub(spent.repairs),
            restarts_left: budgets.max_restarts.saturating_sub(spent.restarts),
        };
        let mut records = Vec::new();
        for &job in jobs {
            let record = self.core.job(job).clone();
            let recovery_left = self.core.recovery_left_after(job, record.failure_kind());
            records.push((record, recovery_left));
        }
        let gather = move || -> Result<Review> {
            let mut failed = Vec::new();
            for (record, recovery_left) in records {
                let spec = store.spec(&review.batch_id, &record.id)?;
                let last_attempt = store.all_attempts(&review.batch_id, &record)?.pop();
                failed.push(FailedJob::new(&record, &spec, last_attempt, recovery_left));
            }
            Ok(Review {
                groups: by_cause(failed),
                ..review
            })
        };
        self.companions.is_review_stopped = false;
        ctx.spawn(
            blocking(gather)
                .into_actor(self)
                .map(|gathered, batch, ctx| match gathered {
                    Ok(review) => {
                        batch.tell_manager(ManagerRequest::Review(Box::new(review)));
                        if batch.companions.is_review_stopped {
                            batch.tell_manager(ManagerRequest::Stop);
                        }
                    }
                    Err(error) => batch.fail(error, ctx),
                }),
        );
    }

    pub(super) fn stop_review(&mut self) {
        self.companions.is_review_stopped = true;
        self.tell_manager(ManagerRequest::Stop);
    }

    fn tell_manager(&self, request: ManagerRequest) {
        if let Some(manager) = &self.companions.manager {
            manager.address.do_send(request);
        }
    }
}

/// Words the batch's own incident for the manager, if it is open and has been sent for review.
fn describe_incident(incident: &Incident) -> Option<String> {
    let reviews = incident.reviews.as_ref()?;
    if reviews.sent == 0 {
        return None;
    }
    Some(match &reviews.rejection {
        Some(why) => format!("{} (last proposal rejected: {why})", incident.fingerprint),
        None => incident.fingerprint.clone(),
    })
}

impl Handler<LanderUpdate> for Batch {
    type Result = ();

    fn handle(&mut self, update: LanderUpdate, ctx: &mut Context<Self>) {
        match update {
            LanderUpdate::Intent(commits, stored) => self.ask(Input::LandingIntent(commits), Some(stored), ctx),
            LanderUpdate::Checking(jobs, command) => self.tell(Input::LandingCheck(jobs, command), ctx),
            LanderUpdate::Canary(job, result) => self.tell(Input::Canary(job, result), ctx),
            LanderUpdate::Ended(job, result) => self.tell(Input::LandingEnded(job, result), ctx),
            LanderUpdate::Doubt(job, claim) => self.tell(Input::Doubt(job, claim), ctx),
            LanderUpdate::KnownFailures(names) => self.tell(Input::KnownFailures(names), ctx),
            LanderUpdate::Findings(tally) => self.tell(Input::Findings(tally), ctx),
            LanderUpdate::ScoreOfTheTip(score) => self.tell(Input::ScoreOfTheTip(score), ctx),
            LanderUpdate::Score(job, score) => self.tell(Input::Score(job, score), ctx),
            LanderUpdate::Flaky(names) if names.is_empty() => {}
            LanderUpdate::Flaky(names) => self.tell(Input::Flaky(names.into_iter().collect()), ctx),
            LanderUpdate::RedBase(message) => self.tell(Input::RedBase(message), ctx),
            LanderUpdate::WorkUndone => self.tell(Input::WorkMayBeUndone, ctx),
            LanderUpdate::DiskFull(message) => self.tell(Input::DiskFull(message), ctx),
            LanderUpdate::Broken(fault) => self.tell(Input::LanderBroke(fault), ctx),
        }
    }
}

impl Handler<ManagerUpdate> for Batch {
    type Result = ();

    fn handle(&mut self, update: ManagerUpdate, ctx: &mut Context<Self>) {
        match update {
            ManagerUpdate::Spent(usage) => self.tell(Input::SpentOnTheBatch(usage), ctx),
            // The controls are read first, since a pause that was stored a moment ago must count against the rulings.
            ManagerUpdate::Rulings(rulings) => self.with_controls(ctx, |batch, controls, ctx| {
                batch.tell(Input::Controls(controls), ctx);
                batch.tell(Input::Rulings(rulings), ctx);
            }),
        }
    }
}
