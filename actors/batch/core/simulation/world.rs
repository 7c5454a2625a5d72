//! Stands in for the batch's shell and for all that is around it. It reaches the core through `Core::handle` alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use serde_json::json;

use super::{
    super::{
        ledger::Ledger,
        phase_kind::PhaseKind,
        state::Core,
        vocabulary::{Effect, Input},
    },
    disk::Disk,
    invariants, plan,
    words::{Words, assert_carried_out_or_refused},
};
use crate::{
    checkout::PutBack,
    landing::{CandidateId, LandingResult},
    manager::{Ruling, StoredState, gate},
    model::{
        Amendment, BatchRecord, BatchSetup, BatchStatus, Check, Claim, CommandResult, Control, FailureKind, HeldWork,
        JobPhase, JobSpec, JobState, Move, Now, OperationKind, PauseReason, Proposal, Question, RepairLine, Role,
        Usage, Verdict, WaitingFor, WatchState,
    },
    worker::{Conclusion, Headline, Order, Outcome, Update},
};

pub(super) const CALL: Usage = Usage::total(100, 0.001);
const REPAIR_PATHS: [&str; 9] = [
    "src/a/x",
    "src/a/",
    "src/",
    "docs/x.md",
    "docs/**",
    "src/a/../../etc",
    "/p/src/a/x",
    "**",
    ".",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Worker {
    Thinking,
    AskedToCall,
    Calling,
    Stopping,
}

pub(super) struct World {
    random: Rng,
    now: Now,
    pub setup: Arc<BatchSetup>,
    pub disk: Disk,
    pub core: Core,
    /// The effects that wait for the next commit.
    effects: Vec<Effect>,
    workers: BTreeMap<usize, Worker>,
    lander: BTreeSet<usize>,
    is_operating: bool,
    review: Option<Vec<usize>>,
    /// What the gate made of a review, on its way to the core.
    rulings: Option<Result<Vec<Ruling>, String>>,
    /// A probe is under way, and whether it has been told to stop.
    probe: Option<bool>,
    /// The commit that each job or try last showed its reviewer, and those that were approved.
    shown: BTreeMap<usize, String>,
    approved: BTreeSet<String>,
    /// The commits on the integration branch.
    pub branch: Vec<String>,
    /// How the plan's watch has ended, and whether this owner has been told.
    pub watch: Option<WatchState>,
    pub knows_of_the_watch: bool,
    is_interrupted: bool,
    has_user: bool,
    controls_given: i64,
    jobs_given: usize,
    pub calls: u64,
    /// Calls that were in flight, or not yet committed, when something ended them.
    pub calls_lost: u64,
    uncommitted_calls: u64,
    reviews_sent: u32,
    pub seen: BTreeSet<PhaseKind>,
    ended: bool,
    pub words: Words,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = Now::default();
        let setup = Arc::new(plan::setup(&mut random));
        let mut batch = BatchRecord::new(BatchStatus::new("b".into(), String::new(), "/b".into(), now.at));
        batch.ceiling = Some(random.usize(1..5));
        batch.quarantines = setup.queue.is_some() && !setup.runs_on_hosts() && random.bool();
        let mut disk = Disk::new(batch.clone());
        let mut ledger = Ledger::new(batch, Vec::new());
        let jobs = random.usize(1..9);
        let specs = (0..jobs).flat_map(|number| plan::job(&mut random, number, &setup).with_tries());
        let specs: Vec<_> = specs.collect();
        let pilot = (random.u8(..5) == 0).then(|| crate::batch::core::choose_pilot(random.usize(1..4), &specs));
        for spec in specs {
            ledger.add_job(spec, "p/".into(), now.at);
        }
        if let Some(pilot) = pilot {
            ledger.begin_pilot(pilot);
        }
        disk.apply(ledger.take_commit());
        let mut world = Self {
            core: disk.load(&setup, random.fork()),
            has_user: random.u8(..4) > 0,
            random,
            now,
            setup,
            disk,
            effects: Vec::new(),
            workers: BTreeMap::new(),
            lander: BTreeSet::new(),
            is_operating: false,
            review: None,
            rulings: None,
            probe: None,
            shown: BTreeMap::new(),
            approved: BTreeSet::new(),
            branch: Vec::new(),
            watch: None,
            knows_of_the_watch: false,
            is_interrupted: false,
            controls_given: 0,
            jobs_given: jobs,
            calls: 0,
            calls_lost: 0,
            uncommitted_calls: 0,
            reviews_sent: 0,
            seen: BTreeSet::new(),
            ended: false,
            words: Words::default(),
        };
        world.restart();
        world
    }

    fn tell(&mut self, input: Input) {
        let is_a_start = matches!(input, Input::MayStart(_));
        let effects = self.core.handle(input, self.now).actions;
        for effect in effects.iter().filter(|_| is_a_start) {
            let is_too_soon = matches!(effect, Effect::Start(job) if !invariants::may_start(self, *job));
            assert!(
                !is_too_soon,
                "a job starts before its prerequisites or repairs, or in an area that is taken"
            );
        }
        self.effects.extend(effects);
        invariants::nothing_is_overlooked(self);
    }

    fn restart(&mut self) {
        self.calls_lost += std::mem::take(&mut self.uncommitted_calls)
            + self
                .workers
                .values()
                .filter(|worker| **worker == Worker::Calling)
                .count() as u64;
        (
            self.effects,
            self.workers,
            self.lander,
            self.review,
            self.rulings,
            self.probe,
        ) = Default::default();
        (
            self.ended,
            self.is_interrupted,
            self.knows_of_the_watch,
            self.is_operating,
        ) = Default::default();
        self.core = self.disk.load(&self.setup, self.random.fork());
        self.tell(Input::Opened {
            controls: self.disk.controls.clone(),
            follows_another_process: true,
        });
    }

    fn commit(&mut self) {
        let effects = std::mem::take(&mut self.effects);
        if let Some(commit) = self.core.take_commit() {
            self.disk.apply(commit);
        }
        self.seen.extend(self.disk.jobs.iter().map(PhaseKind::of));
        self.uncommitted_calls = 0;
        for effect in effects {
            match effect {
                Effect::Start(job) => {
                    self.words.attempt_starts(job, &self.core, &self.disk);
                    assert!(
                        self.workers.insert(job, Worker::Thinking).is_none(),
                        "a job runs twice at once"
                    );
                    assert!(self.workers.len() <= self.disk.batch.ceiling.unwrap());
                }
                Effect::Order(job, Order::GoAhead) if self.workers.get(&job) == Some(&Worker::AskedToCall) => {
                    self.workers.insert(job, Worker::Calling);
                    self.calls += 1;
                }
                Effect::Order(job, Order::Cancel | Order::Interrupt | Order::WindDown) => {
                    let was = self
                        .workers
                        .get_mut(&job)
                        .map(|worker| std::mem::replace(worker, Worker::Stopping));
                    self.calls_lost += u64::from(was == Some(Worker::Calling));
                }
                Effect::Land(job) => {
                    assert!(self.lander.insert(job), "a job is with the lander twice");
                    let is_a_sibling = |other: &&usize| self.core.owner(**other) == self.core.owner(job);
                    assert_eq!(self.lander.iter().filter(is_a_sibling).count(), 1, "two tries land");
                    let is_approved = self.disk.jobs[job]
                        .landing()
                        .is_none_or(|it| self.approved.contains(&it.commit));
                    assert!(
                        is_approved || self.disk.specs[job].acceptance.review.is_none(),
                        "work lands unreviewed"
                    );
                }
                Effect::Operate => assert!(
                    !std::mem::replace(&mut self.is_operating, true),
                    "two operations at once"
                ),
                Effect::Probe { .. } => assert!(self.probe.replace(false).is_none(), "two probes are under way"),
                Effect::StopProbe => self.probe.iter_mut().for_each(|is_stopped| *is_stopped = true),
                Effect::Withdraw(which) => {
                    for job in self
                        .lander
                        .extract_if(.., |job| which.is_none_or(|which| which == *job))
                        .collect::<Vec<_>>()
                    {
                        self.tell(Input::LandingEnded(
                            CandidateId::Job(self.disk.specs[job].id.clone()),
                            LandingResult::Withdrawn,
                        ));
                    }
                }
                Effect::Review(jobs) => {
                    self.reviews_sent += 1;
                    let is_overspent = |job: &usize| matches!(self.disk.jobs[*job].phase(), JobPhase::UnderReview(_, it) if it.sent > 2);
                    assert!(
                        !jobs.iter().any(is_overspent) && self.reviews_sent <= self.disk.batch.status.recovery.reviews
                    );
                    assert!(self.review.replace(jobs).is_none(), "two reviews are under way");
                }
                Effect::ReadControls => self.tell(Input::Controls(self.disk.controls.clone())),
                Effect::Restart => self.restart(),
                Effect::LetGo => {
                    self.ended = true;
                    invariants::nothing_is_left_parked(self);
                }
                Effect::FindUndoneWork => {
                    let [job, by] =
                        [(); 2].map(|()| self.disk.specs[self.random.usize(..self.disk.specs.len())].id.clone());
                    let put_back = PutBack {
                        changed: self.random.usize(1..3),
                        files: vec![("f".into(), [by].into())],
                    };
                    self.tell(Input::UndoneWork([(job, put_back)].into()));
                }
                Effect::Order(..) | Effect::Amended | Effect::BudgetChanged | Effect::StopReview => {}
            }
        }
    }

    fn work(&mut self) {
        let Some((job, worker)) = self.random.choice(self.workers.clone()) else {
            return;
        };
        let (update, next) = match worker {
            Worker::AskedToCall => return,
            Worker::Calling => {
                self.uncommitted_calls += 1;
                (
                    Update::Spent {
                        usage: CALL,
                        turn: true,
                    },
                    Some(Worker::Thinking),
                )
            }
            Worker::Thinking if self.random.bool() => (Update::MayCall, Some(Worker::AskedToCall)),
            Worker::Thinking if self.random.u8(..4) == 0 => {
                let waiting = self.random.bool().then(|| (WaitingFor::Dialog, Question::default()));
                (
                    Update::Doing(Headline {
                        waiting,
                        ..Headline::default()
                    }),
                    Some(Worker::Thinking),
                )
            }
            Worker::Thinking => {
                let outcome = self.outcome_for(job);
                self.words.attempt_ends(job, &self.core, &outcome);
                (Update::Finished(Box::new(outcome)), None)
            }
            Worker::Stopping if self.is_interrupted && self.setup.runs_on_hosts() && self.random.bool() => {
                (Update::LeftBehind, None)
            }
            Worker::Stopping => (Update::Finished(Box::default()), None),
        };
        self.workers.remove(&job);
        self.workers.extend(next.map(|next| (job, next)));
        self.tell(Input::Worker(self.disk.specs[job].id.clone(), update));
    }

    fn outcome_for(&mut self, job: usize) -> Outcome {
        let outcome = self.outcome();
        let record = self.core.job(job);
        if record.latest().role() != Role::Review {
            self.shown.extend(outcome.commit.clone().map(|commit| (job, commit)));
            let is_the_finder = record.id.of_job().as_str() == "j0";
            let row = |number| JobSpec {
                id: format!("row{number}").as_str().into(),
                after: vec!["j0".into()],
                found_by: Some("j0".into()),
                ..plan::job(&mut self.random, 0, &self.setup)
            };
            return Outcome {
                rows: is_the_finder.then(|| (0..2).map(row).collect()),
                ..outcome
            };
        }
        let conclusion = match outcome.conclusion {
            Conclusion::Judged(Verdict::Blocked(_)) => {
                Outcome::failed(FailureKind::AuditFailed, String::new(), false).conclusion
            }
            other => other,
        };
        let is_approved = conclusion == Conclusion::Judged(Verdict::Success);
        self.approved
            .extend(self.shown.get(&job).filter(|_| is_approved).cloned());
        Outcome {
            conclusion,
            retry_after: outcome.retry_after,
            ..Outcome::default()
        }
    }

    fn end_probe(&mut self) {
        let Some(is_stopped) = self.probe.take() else { return };
        let outcome = match self.random.u8(..5) {
            _ if is_stopped => Outcome::default(),
            0 | 1 => Outcome::failed(FailureKind::ProviderTransient, String::new(), true),
            2 => Outcome {
                conclusion: Conclusion::OutOfQuota(String::new()),
                ..Outcome::default()
            },
            _ => Outcome {
                conclusion: Conclusion::Judged(Verdict::Success),
                ..Outcome::default()
            },
        };
        self.tell(Input::Probed(Box::new(outcome)));
    }

    fn outcome(&mut self) -> Outcome {
        let judged = |verdict| Outcome {
            conclusion: Conclusion::Judged(verdict),
            ..Outcome::default()
        };
        let commit = (!self.setup.is_in_place()).then(|| format!("work{}", self.random.u64(..)));
        match self.random.u8(..14) {
            11 if self.random.u8(..4) == 0 => Outcome {
                conclusion: Conclusion::DiskFull(String::new()),
                ..Outcome::default()
            },
            11 if self.random.u8(..4) == 0 => Outcome {
                conclusion: Conclusion::HostLost("lost".into()),
                left_no_trace: self.random.bool(),
                ..Outcome::default()
            },
            12 => {
                let held = Some(Box::new(HeldWork {
                    commit: commit.clone(),
                    ..HeldWork::default()
                }));
                Outcome {
                    commit,
                    ..judged(Verdict::Blocked(Question {
                        held,
                        ..Question::default()
                    }))
                }
            }
            13 => {
                let check = Check::new("commands", false, "`typo` exited with 127".into());
                let commands = vec![CommandResult::new("typo", &check, Some("typo"), &[])];
                Outcome {
                    commands,
                    ..Outcome::failed(FailureKind::AcceptanceFailed, String::new(), false)
                }
            }
            0 => Outcome::failed(FailureKind::ProviderTransient, String::new(), true),
            1 => Outcome::failed(FailureKind::WorkerIncomplete, String::new(), true),
            2 | 3 => Outcome::failed(FailureKind::AcceptanceFailed, String::new(), false),
            4 => Outcome::failed(FailureKind::ProviderPermanent, String::new(), false),
            5 => Outcome {
                report: serde_json::from_value(json!({"status": "blocked", "summary": ""})).ok(),
                ..judged(Verdict::Blocked(Question::default()))
            },
            6 => Outcome {
                conclusion: Conclusion::OutOfQuota(String::new()),
                retry_after: self.random.bool().then_some(Duration::from_secs(20)),
                ..Outcome::default()
            },
            _ => Outcome {
                may_have_undone_work: commit.is_none() && self.random.u8(..8) == 0,
                claim: self.random.bool().then_some(Claim::Unchecked),
                commit,
                ..judged(Verdict::Success)
            },
        }
    }

    /// As the lander does it, with a crash possible between any two steps.
    fn land(&mut self) {
        let Some(job) = self.random.choice(self.lander.clone()) else {
            return;
        };
        let id = CandidateId::Job(self.disk.specs[job].id.clone());
        let landing = self.disk.jobs[job].landing().unwrap().clone();
        let result = match (landing.intents.last(), self.random.u8(..12)) {
            (Some(commit), _) if self.branch.contains(commit) => LandingResult::Landed(commit.clone()),
            (Some(commit), _) => return self.branch.push(commit.clone()),
            (None, 0 | 1) => LandingResult::Conflict(Vec::new()),
            (None, 2) => LandingResult::ChecksFailed(Vec::new()),
            (None, 3) => {
                let fault = match self.random.u8(..4) {
                    0 => Input::DiskFull(String::new()),
                    number => Input::LanderBroke(format!("fault {number}")),
                };
                self.tell(fault);
                return std::mem::take(&mut self.lander).into_iter().for_each(|job| {
                    self.tell(Input::LandingEnded(
                        CandidateId::Job(self.disk.specs[job].id.clone()),
                        LandingResult::Withdrawn,
                    ))
                });
            }
            (None, _) => return self.tell(Input::LandingIntent(vec![(id, landing.commit)])),
        };
        self.lander.remove(&job);
        self.tell(Input::LandingEnded(id, result));
    }

    fn operate(&mut self) {
        let Some(operation) = self.disk.batch.operations.first().filter(|_| self.is_operating) else {
            return;
        };
        let result = match (operation.intents.last(), self.random.u8(..4)) {
            (Some(commit), _) if self.branch.contains(commit) => LandingResult::Landed(commit.clone()),
            (Some(commit), _) => return self.branch.push(commit.clone()),
            (None, 0) => LandingResult::Conflict(Vec::new()),
            (None, _) if operation.kind == OperationKind::LastCheck => LandingResult::Landed(String::new()),
            (None, _) => {
                let intent = (CandidateId::Operation, format!("operation{}", self.random.u64(..)));
                self.tell(Input::LandingIntent(vec![intent]));
                return self.commit();
            }
        };
        self.is_operating = false;
        self.tell(Input::LandingEnded(CandidateId::Operation, result));
    }

    /// As the manager does it. Anything may happen between the gate's ruling and the core's hearing of it.
    fn reply(&mut self) {
        if let Some(rulings) = self.rulings.take() {
            return self.tell(Input::Rulings(rulings));
        }
        let Some(jobs) = self.review.take() else { return };
        let proposal = |random: &mut Rng| {
            let named = random
                .choice(&jobs)
                .copied()
                .filter(|_| random.u8(..5) > 0)
                .unwrap_or_else(|| random.usize(..self.disk.specs.len()));
            let job_id = self.disk.specs[named].id.clone();
            let diagnosis = String::new();
            let line = |random: &mut Rng| {
                RepairLine::new(
                    format!("p{}", random.u8(..2)),
                    vec![REPAIR_PATHS[random.usize(..REPAIR_PATHS.len())].into()],
                )
            };
            match random.u8(..9) {
                0 => Err((None, String::new())),
                1 => Ok(Proposal::Wait {
                    job_id: Some(job_id),
                    diagnosis,
                }),
                2 => Ok(Proposal::Restart { diagnosis }),
                3 | 4 => Ok(Proposal::Retry { job_id, diagnosis }),
                _ => Ok(Proposal::Repair {
                    job_id,
                    diagnosis,
                    lines: (0..random.u8(..3)).map(|_| line(random)).collect(),
                }),
            }
        };
        let proposals = if self.random.u8(..5) == 0 {
            Err(String::new())
        } else {
            Ok((0..self.random.u8(..6)).map(|_| proposal(&mut self.random)).collect())
        };
        let mut stored = StoredState {
            setup: BatchSetup::clone(&self.setup),
            spent: self.disk.batch.status.recovery,
            about_the_batch: self.disk.batch.incident.as_ref().is_some_and(|it| it.reviews.is_some()),
            jobs: jobs
                .iter()
                .map(|job| (self.disk.jobs[*job].clone(), self.disk.specs[*job].clone()))
                .collect(),
        };
        // A gate that has lost count grants too much, and then only the core's own check keeps the budgets.
        if self.random.u8(..4) == 0 {
            stored.spent = Default::default();
            stored.about_the_batch = true;
            for (record, _) in &mut stored.jobs {
                record.recoveries = 0;
            }
        }
        self.rulings = Some(proposals.map(|entries| gate(entries, stored)));
    }

    fn end_watch(&mut self) {
        let state = if self.random.u8(..4) == 0 {
            WatchState::Failed
        } else {
            WatchState::Succeeded
        };
        let state = *self.watch.get_or_insert(state);
        self.knows_of_the_watch = true;
        self.tell(Input::WatchEnded(plan::WATCH.into(), state));
    }

    fn control(&mut self, control: Control) {
        self.controls_given += 1;
        self.disk.controls.push((self.controls_given, control.clone()));
        let is_heard = !self.core.has_let_go();
        self.tell(Input::Controls(self.disk.controls.clone()));
        if is_heard {
            assert_carried_out_or_refused(&self.core, self.controls_given, &control);
        }
    }

    fn meddle(&mut self) {
        let job = self.disk.specs[self.random.usize(..self.disk.specs.len())].id.clone();
        // No two controls have the same words.
        let text = format!("words {}", self.controls_given);
        let attempt = self
            .disk
            .jobs
            .iter()
            .find(|it| it.id == job)
            .map_or(0, |it| it.attempts);
        let control = match self.random.u8(..19) {
            11 | 14 => Control::Revise {
                jobs: vec![job.of_job()],
                text,
            },
            12 | 15 => Control::Reject {
                jobs: vec![job.of_job()],
                why: self.random.bool().then_some(text),
            },
            16 | 17 => Control::Answer { job, attempt, text },
            18 => Control::SteerAll(text),
            13 => Control::Operate(OperationKind::Sync),
            10 => {
                let (setup, checks, defaults, written_defaults, rows, source) = Default::default();
                let jobs = self
                    .disk
                    .specs
                    .iter()
                    .filter(|it| !it.id.is_a_try() && self.random.bool())
                    .cloned()
                    .collect();
                Control::Amend(Box::new(Amendment {
                    jobs,
                    prepare: Vec::new(),
                    setup,
                    checks,
                    defaults,
                    written_defaults,
                    rows,
                    source,
                    flag_checks: Default::default(),
                    shared_starts: Vec::new(),
                }))
            }
            0 => Control::Cancel { job },
            8 if self.random.bool() => {
                self.control(Control::CancelAll);
                let waits = |job: &crate::model::JobRecord| {
                    !PhaseKind::HOLDING_AREAS.contains(&PhaseKind::of(job)) && job.work().is_none()
                };
                let is_left =
                    |job| waits(job) && !PhaseKind::of(job).is_settled() && PhaseKind::of(job) != PhaseKind::Dormant;
                return assert!(
                    self.core.has_let_go() || !self.core.ledger.jobs().iter().any(is_left),
                    "a cancel missed a job"
                );
            }
            9 => {
                self.jobs_given += 1;
                Control::Add(vec![plan::job(&mut self.random, self.jobs_given - 1, &self.setup)])
            }
            1 => Control::Pause,
            2 => Control::Stop,
            3 => Control::Start,
            4 => Control::Move(Move::Rerun, vec![job]),
            5 => Control::Move(Move::Next, vec![job]),
            _ => Control::Move(Move::Retry, self.random.bool().then_some(job).into_iter().collect()),
        };
        self.control(control);
    }

    fn step(&mut self, is_rough: bool) {
        match self.random.u8(..41) {
            0 if is_rough => self.restart(),
            1 | 32 if is_rough && self.has_user => self.meddle(),
            2 if is_rough && self.random.bool() => {
                self.is_interrupted = true;
                self.tell(Input::Interrupt);
            }
            3..6 => {
                let later = Duration::from_secs(3);
                self.now = Now {
                    at: self.now.at + later,
                    moment: self.now.moment + later,
                };
                if self
                    .core
                    .deadline(self.now)
                    .is_some_and(|deadline| deadline <= self.now.moment)
                {
                    self.tell(Input::Tick);
                }
            }
            6..12 => self
                .core
                .lanes()
                .pop()
                .into_iter()
                .for_each(|lane| self.tell(Input::MayStart(lane))),
            12..22 => self.work(),
            22..26 => self.land(),
            26..29 => self.reply(),
            29 if !self.knows_of_the_watch => self.end_watch(),
            30 => self.end_probe(),
            31 => self.operate(),
            _ => self.commit(),
        }
    }

    /// Does what a person would do for a batch that has halted. False if nothing more can be done.
    fn attend(&mut self) -> bool {
        let status = self.disk.batch.status.clone();
        if status.status.has_ended() && self.disk.controls.is_empty() || status.reason == Some(PauseReason::Budget) {
            return false;
        }
        for job in self
            .disk
            .jobs
            .iter()
            .filter(|job| job.best_of_progress().is_none())
            .map(|job| job.status())
            .collect::<Vec<_>>()
        {
            let attempt = self.disk.jobs.iter().find(|it| it.id == job.id).unwrap().attempts;
            match job.status {
                JobState::Blocked if self.random.bool() => self.control(Control::Accept { job: job.id, attempt }),
                JobState::Blocked => self.control(Control::Answer {
                    job: job.id,
                    attempt,
                    text: format!("words {}", self.controls_given),
                }),
                JobState::Quarantined => self.control(Control::Move(Move::Retry, vec![job.id.of_job()])),
                _ => {}
            }
        }
        self.control(Control::Start);
        self.restart();
        true
    }

    pub(super) fn run(mut self) -> Self {
        for step in 0..50_000 {
            self.step(step < 600);
            if self.ended && !self.attend() {
                return self;
            }
        }
        let standings: Vec<_> = self.disk.jobs.iter().map(PhaseKind::of).collect();
        panic!(
            "the batch never ended: {standings:?}, with {:?} under {:?}",
            self.workers, self.core.hold
        );
    }
}

#[test]
fn the_time_budget_interrupts_an_attempt_that_winds_down() {
    let mut world = (0..)
        .map(World::new)
        .find(|world| world.core.schedule.heads().next().is_some())
        .unwrap();
    let budget = json!({"budget": {"tokens": 100, "time": "1m"}});
    Arc::make_mut(&mut world.setup).settings.budget = crate::settings::layered([&budget]).unwrap().budget;
    world.restart();
    let (lane, job) = world
        .core
        .schedule
        .heads()
        .next()
        .map(|(lane, job)| (lane.to_owned(), job))
        .unwrap();
    let mut tell = |input: Input, seconds: u64| {
        let now = Now {
            moment: world.now.moment + Duration::from_secs(seconds),
            ..world.now
        };
        world.core.handle(input, now).actions
    };
    assert!(tell(Input::MayStart(lane), 0).contains(&Effect::Start(job)));
    assert!(tell(Input::SpentOnTheBatch(CALL), 1).contains(&Effect::Order(job, Order::WindDown)));
    let interrupts = [59, 60, 61].map(|at| tell(Input::Tick, at).contains(&Effect::Order(job, Order::Interrupt)));
    assert_eq!(interrupts, [false, true, false]);
}

#[test]
fn the_time_budget_does_not_run_while_the_batch_only_waits_for_a_slot() {
    let mut world = (0..)
        .map(World::new)
        .find(|world| !world.core.lanes().is_empty())
        .unwrap();
    let budget = json!({"budget": {"time": "1m"}});
    Arc::make_mut(&mut world.setup).settings.budget = crate::settings::layered([&budget]).unwrap().budget;
    world.restart();
    let at = |seconds| Now {
        moment: world.now.moment + Duration::from_secs(seconds),
        ..world.now
    };

    let _ = world.core.handle(Input::Tick, at(3600));
    let lane = world.core.lanes().pop().expect("an hour's wait has spent nothing");
    let _ = world.core.handle(Input::MayStart(lane), at(3601));
    let _ = world.core.handle(Input::Tick, at(3631));
    assert_eq!(world.core.batch().worked, Duration::from_secs(30));
}
