//! The core in a world of random faults: failing workers, hostile managers, busy users, and crashes that lose
//! whatever was not committed. The clock is virtual, and every run is seeded.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::json;

use super::{
    facts::JobFacts,
    ledger::Ledger,
    state::{Effect, Hold, State, Stored},
};
use crate::{
    acceptance::PathPattern,
    adapters::store::Commit,
    landing::Fate,
    model::{
        Attempt, BatchRecord, BatchSetup, BatchState, BatchStatus, Cause, Control, EventType, FailureKind, JobRecord,
        JobSpec, JobState, Move, Now, PauseReason, PinnedModel, Proposal, Question, QueueSetup, RepairLine, Usage,
        Verdict,
    },
    plan::layered,
    worker::{Conclusion, Order, Outcome, Update},
};

const CALL: Usage = Usage { tokens: 100, cost: 0.001 };
const AREAS: [&str; 4] = ["src/", "src/a/", "docs/", "docs/*.md"];
const REPAIR_PATHS: [&str; 9] =
    ["src/a/x", "src/a/", "src/", "docs/x.md", "docs/**", "src/a/../../etc", "/p/src/a/x", "**", "."];

/// What survives a crash.
struct Disk {
    batch: BatchRecord,
    jobs: Vec<JobRecord>,
    specs: Vec<JobSpec>,
    attempts: BTreeMap<(usize, u32), Attempt>,
    controls: Vec<(i64, Control)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Worker {
    Thinking,
    AskedToCall,
    Calling,
    Stopping,
}

struct World {
    random: Rng,
    now: Now,
    setup: Arc<BatchSetup>,
    disk: Disk,
    state: State,
    workers: BTreeMap<usize, Worker>,
    lander: BTreeSet<usize>,
    review: Option<Vec<usize>>,
    /// The commits on the integration branch.
    branch: Vec<String>,
    controls_given: i64,
    /// Whether a user has given failed or passed jobs a new start.
    has_user: bool,
    calls: u64,
    /// Calls that were in flight, or not yet committed, when something ended them.
    calls_lost: u64,
    uncommitted_calls: u64,
    reviews_sent: u32,
    ended: bool,
}

fn job(random: &mut Rng, number: usize) -> JobSpec {
    let after: Vec<_> = (0..number).filter(|_| random.u8(..5) == 0).map(|earlier| format!("j{earlier}")).collect();
    let acceptance =
        if random.bool() { json!({"allowedWritePaths": [AREAS[random.usize(..AREAS.len())]]}) } else { json!({}) };
    let mode = if random.u8(..4) == 0 { "finished" } else { "succeeded" };
    let job = json!({"id": format!("j{number}"), "name": "", "prompt": "", "cwd": "/p", "kind": "work", "acceptance": acceptance, "after": after, "afterMode": mode});
    serde_json::from_value(job).unwrap()
}

impl Disk {
    fn apply(&mut self, commit: Commit) {
        let seqs: Vec<_> = commit.events.iter().map(|event| event.seq).collect();
        assert_eq!(
            seqs,
            (self.batch.status.last_seq + 1..=commit.batch.status.last_seq).collect::<Vec<_>>(),
            "events have a gap"
        );
        let (before, after) = (&self.batch.status, &commit.batch.status);
        let counters = |status: &BatchStatus| {
            [
                status.usage.tokens as u32,
                status.recovery.reviews,
                status.recovery.attempts,
                status.recovery.repairs,
                status.recovery.restarts,
            ]
        };
        assert!(
            counters(before).iter().zip(counters(after)).all(|(before, after)| *before <= after),
            "a counter went down"
        );
        self.batch = commit.batch;
        self.specs.extend(commit.new_jobs.into_iter().map(|(_, spec)| spec));
        for (position, job) in commit.jobs {
            if position == self.jobs.len() { self.jobs.push(job) } else { self.jobs[position] = job }
        }
        for (id, attempt) in commit.attempts {
            self.attempts.insert((self.specs.iter().position(|spec| spec.id == id).unwrap(), attempt.number), attempt);
        }
        self.controls.retain(|(id, _)| !commit.applied_controls.contains(id));
    }

    fn restore(&self, setup: &Arc<BatchSetup>, random: Rng, now: Now) -> State {
        let cut_short = self
            .jobs
            .iter()
            .enumerate()
            .filter(|(_, job)| job.attempting)
            .map(|(position, job)| (position, self.attempts[&(position, job.status.attempts)].clone()));
        let facts = self.specs.iter().map(|spec| JobFacts::of(spec, setup)).collect();
        let stored = Stored {
            batch: self.batch.clone(),
            jobs: self.jobs.clone(),
            facts,
            cut_short: cut_short.collect(),
            after_a_crash: true,
        };
        let mut state = State::restore(stored, Arc::clone(setup), random, now);
        state.apply_controls(self.controls.clone(), now);
        state
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, now) = (Rng::with_seed(seed), Now::default());
        let settings = json!({
            "retry": {"maxAttempts": random.u8(1..4), "fixRounds": random.u8(..3)},
            "budget": {"tokens": random.bool().then(|| random.u32(300..4000))},
            "recovery": {"maxAttempts": random.u8(..3), "maxRepairs": random.u8(..4), "maxRestarts": random.u8(..3)},
            "queue": {"allowedPaths": ["src/", "docs/"]},
        });
        let setup = Arc::new(BatchSetup {
            watches: Vec::new(),
            settings: layered([&settings]).unwrap(),
            plan_tables: json!({}),
            flags: json!({}),
            models: [(
                String::new(),
                PinnedModel { provider: "p".into(), id: "m".into(), thinking: None, priced: true },
            )]
            .into(),
            plan_file: None,
            queue: random.bool().then(|| QueueSetup { root: "/p".into(), ..QueueSetup::default() }),
            managed: random.bool(),
            manager_model: None,
        });
        let mut batch = BatchRecord::new(BatchStatus::new("b".into(), String::new(), "/b".into(), now.at));
        (batch.ceiling, batch.quarantines) = (Some(random.usize(1..5)), setup.queue.is_some() && random.bool());
        let mut disk = Disk {
            batch: batch.clone(),
            jobs: Vec::new(),
            specs: Vec::new(),
            attempts: BTreeMap::new(),
            controls: Vec::new(),
        };
        let mut ledger = Ledger::new(batch, Vec::new());
        (0..random.usize(1..9)).for_each(|number| ledger.add_job(job(&mut random, number), "p/m".into(), now.at));
        disk.apply(ledger.take_commit());
        let (state, has_user) = (disk.restore(&setup, random.fork(), now), random.bool());
        let (workers, lander, branch) = Default::default();
        Self {
            random,
            now,
            setup,
            disk,
            state,
            workers,
            lander,
            review: None,
            branch,
            controls_given: 0,
            has_user,
            calls: 0,
            calls_lost: 0,
            uncommitted_calls: 0,
            reviews_sent: 0,
            ended: false,
        }
    }

    fn restart(&mut self) {
        self.calls_lost += std::mem::take(&mut self.uncommitted_calls)
            + self.workers.values().filter(|worker| **worker == Worker::Calling).count() as u64;
        (self.workers, self.lander, self.review, self.ended) = Default::default();
        self.state = self.disk.restore(&self.setup, self.random.fork(), self.now);
    }

    fn advance(&mut self) {
        self.state.advance(self.now);
        if self.state.is_idle() {
            self.state.apply_controls(self.disk.controls.clone(), self.now);
            self.state.advance(self.now);
        }
        if self.state.is_idle() {
            self.state.let_go(self.now);
        }
    }

    fn commit(&mut self) {
        let (effects, commit) = (self.state.take_effects(), self.state.ledger.take_commit());
        let revived = |job: &crate::model::JobId| {
            commit.events.iter().any(|event| {
                event.kind == EventType::JobQueued
                    && event.job_id.as_ref() == Some(job)
                    && event.message.contains("rerun")
            })
        };
        for (position, job) in &commit.jobs {
            let had_passed =
                self.disk.jobs.get(*position).is_some_and(|before| before.status.status == JobState::Success);
            assert!(
                !had_passed || job.status.status == JobState::Success || revived(&job.status.id),
                "a finished job runs again"
            );
        }
        self.disk.apply(commit);
        self.uncommitted_calls = 0;
        for effect in effects {
            match effect {
                Effect::Start(job) => self.start(job),
                Effect::Order(job, Order::GoAhead) if self.workers.get(&job) == Some(&Worker::AskedToCall) => {
                    self.workers.insert(job, Worker::Calling);
                    self.calls += 1;
                }
                Effect::Order(job, Order::Cancel | Order::Interrupt | Order::WindDown) => {
                    let was = self.workers.get_mut(&job).map(|worker| std::mem::replace(worker, Worker::Stopping));
                    self.calls_lost += u64::from(was == Some(Worker::Calling));
                }
                Effect::Land(job) => assert!(self.lander.insert(job), "a job is with the lander twice"),
                Effect::Withdraw(which) => {
                    for job in
                        self.lander.extract_if(.., |job| which.is_none_or(|which| which == *job)).collect::<Vec<_>>()
                    {
                        self.state.on_fate(&self.disk.specs[job].id, Fate::Withdrawn, self.now);
                    }
                }
                Effect::Review(jobs) => {
                    self.reviews_sent += 1;
                    assert!(jobs.iter().all(|job| {
                        self.disk.jobs[*job].incident.as_ref().is_some_and(|incident| incident.reviews <= 2)
                    }));
                    assert!(
                        self.review.replace(jobs).is_none()
                            && self.reviews_sent <= self.disk.batch.status.recovery.reviews
                    );
                }
                Effect::Restart => self.restart(),
                Effect::LetGo => self.ended = true,
                Effect::Order(..) | Effect::SendTraces { .. } | Effect::StopReview => {}
            }
        }
    }

    fn start(&mut self, job: usize) {
        let areas = |job: usize| {
            PathPattern::all(
                self.disk.specs[job].acceptance.allowed_write_paths.as_deref().unwrap_or_default(),
                "/p".as_ref(),
            )
        };
        let overlaps =
            |other: &usize| areas(job).iter().any(|area| areas(*other).iter().any(|taken| area.overlaps(taken)));
        assert!(
            self.setup.queue.is_none() || !self.workers.keys().chain(&self.lander).any(overlaps),
            "overlapping areas run together"
        );
        let prerequisites = self.disk.specs[job]
            .after
            .iter()
            .map(|id| self.disk.jobs.iter().find(|job| job.status.id.as_str() == id).unwrap());
        assert!(
            self.has_user || prerequisites.into_iter().all(|job| job.status.status.has_ended()),
            "a job starts before its prerequisites"
        );
        assert!(self.workers.insert(job, Worker::Thinking).is_none(), "a job runs twice at once");
        assert!(self.workers.len() <= self.disk.batch.ceiling.unwrap());
    }

    fn work(&mut self) {
        let Some((job, worker)) = self.random.choice(self.workers.clone()) else { return };
        let (update, next) = match worker {
            Worker::AskedToCall => return,
            Worker::Calling => {
                self.uncommitted_calls += 1;
                (Update::Spent { usage: CALL, turn: true }, Some(Worker::Thinking))
            }
            Worker::Thinking if self.random.bool() => (Update::MayCall, Some(Worker::AskedToCall)),
            Worker::Thinking => (Update::Finished(Box::new(self.outcome())), None),
            Worker::Stopping => (Update::Finished(Box::default()), None),
        };
        self.workers.remove(&job);
        self.workers.extend(next.map(|next| (job, next)));
        self.state.on_update(job, update, self.now);
    }

    fn outcome(&mut self) -> Outcome {
        let judged = |verdict| Outcome { conclusion: Conclusion::Judged(verdict), ..Outcome::default() };
        match self.random.u8(..12) {
            0 | 1 => Outcome::failed(FailureKind::ProviderTransient, String::new(), true),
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
                commit: self.setup.queue.as_ref().map(|_| format!("work{}", self.random.u64(..))),
                ..judged(Verdict::Success)
            },
        }
    }

    /// As the lander does it, with a crash possible between any two steps.
    fn land(&mut self) {
        let Some(job) = self.random.choice(self.lander.clone()) else { return };
        let (id, landing) = (self.disk.specs[job].id.clone(), self.disk.jobs[job].queue.landing.clone().unwrap());
        let fate = match (landing.intents.last(), self.random.u8(..12)) {
            (Some(commit), _) if self.branch.contains(commit) => Fate::Landed(commit.clone()),
            (Some(commit), _) => return self.branch.push(commit.clone()),
            (None, 0 | 1) => Fate::Conflict(Vec::new()),
            (None, 2) => Fate::ChecksFailed(Vec::new()),
            (None, 3) => {
                self.state.on_landing_fault(format!("fault {}", self.random.u8(..3)));
                return std::mem::take(&mut self.lander)
                    .into_iter()
                    .for_each(|job| self.state.on_fate(&self.disk.specs[job].id, Fate::Withdrawn, self.now));
            }
            (None, _) => return self.state.on_intent(vec![(id, landing.commit)]),
        };
        self.lander.remove(&job);
        self.state.on_fate(&id, fate, self.now);
    }

    fn reply(&mut self) {
        let Some(jobs) = self.review.take() else { return };
        let proposal = |random: &mut Rng| {
            let named = random
                .choice(&jobs)
                .copied()
                .filter(|_| random.u8(..5) > 0)
                .unwrap_or_else(|| random.usize(..self.disk.specs.len()));
            let (job_id, diagnosis) = (self.disk.specs[named].id.clone(), String::new());
            let line = |random: &mut Rng| {
                RepairLine::new(
                    format!("p{}", random.u8(..2)),
                    vec![REPAIR_PATHS[random.usize(..REPAIR_PATHS.len())].into()],
                )
            };
            match random.u8(..9) {
                0 => Err((None, String::new())),
                1 => Ok(Proposal::Wait { job_id: Some(job_id), diagnosis }),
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
        let specs: Vec<_> = jobs.iter().map(|job| self.disk.specs[*job].clone()).collect();
        self.state.on_proposals(proposals, &specs, self.now);
    }

    fn control(&mut self, control: Control) {
        self.controls_given += 1;
        self.disk.controls.push((self.controls_given, control));
        if !self.state.has_let_go() {
            self.state.apply_controls(self.disk.controls.clone(), self.now);
        }
    }

    fn meddle(&mut self) {
        let job = self.disk.specs[self.random.usize(..self.disk.specs.len())].id.clone();
        let control = match self.random.u8(..8) {
            0 => Control::Cancel { job },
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
        self.advance();
        match self.random.u8(..40) {
            0 if is_rough => self.restart(),
            1 if is_rough && self.has_user => self.meddle(),
            2 if is_rough && self.random.bool() => self.state.halt(Hold::Interrupt),
            3..6 => {
                self.now =
                    Now { at: self.now.at + Duration::from_secs(3), moment: self.now.moment + Duration::from_secs(3) }
            }
            6..12 => _ = self.state.lanes().first().and_then(|lane| self.state.start(lane, self.now)),
            12..22 => self.work(),
            22..26 => self.land(),
            26..29 => self.reply(),
            _ => self.commit(),
        }
    }

    /// Does what a person would do for a batch that has halted. False if nothing more can be done.
    fn attend(&mut self) -> bool {
        let status = self.disk.batch.status.clone();
        if status.status.has_ended() && self.disk.controls.is_empty() || status.reason == Some(PauseReason::Budget) {
            return false;
        }
        for job in self.disk.jobs.clone().into_iter().map(|job| job.status) {
            match job.status {
                JobState::Blocked => {
                    self.control(Control::Answer { job: job.id, attempt: job.attempts, text: "yes".into() })
                }
                JobState::Quarantined => self.control(Control::Move(Move::Retry, vec![job.id])),
                _ => {}
            }
        }
        self.control(Control::Start);
        self.restart();
        true
    }

    fn run(mut self) -> Self {
        for step in 0..50_000 {
            self.step(step < 600);
            if self.ended && !self.attend() {
                return self;
            }
        }
        panic!("the batch never ended: {:?}", self.disk.jobs.iter().map(|job| job.status.status).collect::<Vec<_>>());
    }

    fn check(&self) {
        let (Disk { batch, jobs, specs, attempts, .. }, config) = (&self.disk, &self.setup.settings);
        assert!(
            batch.status.reason == Some(PauseReason::Budget) || jobs.iter().all(|job| job.status.status.has_ended()),
            "a job is lost"
        );
        assert_eq!(
            batch.status.status == BatchState::Success,
            jobs.iter().all(|job| job.status.status == JobState::Success)
        );
        assert_eq!(batch.status.usage.tokens, (self.calls - self.calls_lost) * CALL.tokens, "spending is miscounted");
        let in_flight = batch.ceiling.unwrap() as u64 * CALL.tokens;
        assert!(
            config.budget.tokens.is_none_or(|budget| batch.status.usage.tokens < budget.get() + in_flight),
            "the budget is overspent"
        );
        assert_eq!(self.branch.iter().collect::<BTreeSet<_>>().len(), self.branch.len(), "a job landed twice");

        let (budgets, spent) = (config.recovery, batch.status.recovery);
        assert!(
            spent.repairs <= budgets.max_repairs
                && spent.restarts <= budgets.max_restarts
                && (self.setup.managed || spent.reviews == 0)
        );
        assert_eq!(specs.iter().filter(|spec| spec.repairs.is_some()).count(), spent.repairs as usize);
        for (position, (job, spec)) in jobs.iter().zip(specs).enumerate() {
            let caused = |cause| {
                attempts.range((position, 0)..(position + 1, 0)).filter(|(_, attempt)| attempt.cause == cause).count()
                    as u32
            };
            let repairs = specs.iter().filter(|repair| repair.repairs.as_ref() == Some(&spec.id)).count() as u32;
            assert!(caused(Cause::Recovery) <= budgets.max_attempts + repairs, "recovery is overspent");
            assert!(
                self.has_user
                    || caused(Cause::Retry) < config.retry.max_attempts.get()
                        && caused(Cause::Fix) <= config.retry.fix_rounds,
                "retries are overspent"
            );
            assert!(job.status.commit.as_ref().is_none_or(|commit| self.branch.contains(commit)));
            let Some(original) = specs.iter().find(|original| spec.repairs.as_ref() == Some(&original.id)) else {
                continue;
            };
            assert!(original.repairs.is_none(), "a repair was repaired");
            let lets = |spec: &JobSpec, file: &str| {
                let paths = spec.acceptance.allowed_write_paths.clone().unwrap_or(vec![".".into()]);
                PathPattern::all(&paths, "/p".as_ref()).iter().any(|pattern| pattern.matches(file.as_ref()))
            };
            for file in ["/p/src/a/x", "/p/src/b", "/p/docs/x.md", "/p/docs/deep/x.md", "/p/etc", "/etc"]
                .into_iter()
                .filter(|file| lets(spec, file))
            {
                assert!(
                    lets(original, file) && (self.setup.queue.is_none() || file != "/p/etc"),
                    "a repair may write {file}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(1500))]

    #[test]
    fn no_faults_replies_or_crashes_lose_a_job_overspend_a_budget_or_widen_a_path(seed: u64) {
        World::new(seed).run().check();
    }
}

#[test]
fn the_simulation_reaches_what_it_checks() {
    let worlds: Vec<_> = (0..300).map(|seed| World::new(seed).run()).collect();
    let any = |test: fn(&BatchStatus) -> bool| worlds.iter().any(|world| test(&world.disk.batch.status));
    assert!(
        any(|batch| batch.recovery.repairs > 0)
            && any(|batch| batch.recovery.restarts > 0)
            && any(|batch| batch.recovery.attempts > 0)
    );
    assert!(any(|batch| batch.reason == Some(PauseReason::Budget)) && any(|batch| batch.status == BatchState::Success));
    assert!(worlds.iter().any(|world| world.calls_lost > 0) && worlds.iter().any(|world| world.branch.len() > 2));
}
