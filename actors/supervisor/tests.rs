//! Supervision, tested by injecting panics. The children are stand-ins that wait until they are told to go on.

use crate::{
    BatchId, BatchState, Cause, ErrorCode, EventType, FailureKind, Handle, JobState, Overrides, Plan, Runtime, Settings,
};

struct Fleet {
    handle: Handle,
    batches: Vec<BatchId>,
    settings: Settings,
    _runtime: Runtime,
    _project: tempfile::TempDir,
}

impl Fleet {
    /// Two batches of the jobs `a` and `b`, all running.
    fn start() -> Self {
        let project = tempfile::tempdir().unwrap();
        let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/stand-in.sh");
        let settings = Settings::new(project.path())
            .unwrap()
            .with_toml(&format!("worker.command = [{stand_in:?}]\nretry.maxAttempts = 1"))
            .unwrap();
        let settings = settings
            .with_environment([("PATH", "/usr/bin:/bin")])
            .with_toml("sandbox.enabled = false")
            .unwrap();
        let runtime = Runtime::start(settings.clone()).unwrap();
        let handle = runtime.handle();
        let plan = Plan::from_toml("promptTemplate = 'stand-in: wait'\nmatrix = [{ id = 'a' }, { id = 'b' }]").unwrap();
        let batches = (0..2).map(|_| handle.submit(plan.clone()).wait().unwrap()).collect();
        let fleet = Self {
            handle,
            batches,
            settings,
            _runtime: runtime,
            _project: project,
        };
        for batch in 0..2 {
            fleet.until_started(batch, 2);
        }
        fleet
    }

    fn until_started(&self, batch: usize, attempts: usize) {
        let mut starts = self
            .handle
            .events(&self.batches[batch], 1)
            .map(Result::unwrap)
            .filter(|event| event.kind == EventType::AttemptStarted);
        assert!(starts.nth(attempts - 1).is_some(), "the batch halted first");
    }

    fn steer(&self, batch: usize, job: &str, text: &str) {
        // An actor that panics does not reply.
        let _ = self.handle.steer(&self.batches[batch], job, text).wait();
    }

    /// Lets the batch end, and returns each job's state and the causes of its attempts.
    fn finish(&self, batch: usize) -> Vec<(JobState, Vec<Cause>)> {
        for job in ["a", "b"] {
            self.steer(batch, job, "go on");
        }
        let id = &self.batches[batch];
        let causes = |job: &str| {
            self.handle
                .job(id, job)
                .wait()
                .unwrap()
                .attempts
                .iter()
                .map(|attempt| attempt.cause)
                .collect()
        };
        self.handle
            .wait(id)
            .wait()
            .unwrap()
            .jobs
            .iter()
            .map(|job| (job.status, causes(job.id.as_str())))
            .collect()
    }
}

fn both(causes: &[Cause]) -> Vec<(JobState, Vec<Cause>)> {
    vec![(JobState::Success, causes.to_vec()); 2]
}

#[test]
fn a_panic_in_a_worker_fails_that_attempt_alone() {
    let fleet = Fleet::start();
    fleet.steer(0, "a", "panic in the worker");
    assert_eq!(
        fleet.finish(0),
        [
            (JobState::Error, vec![Cause::First]),
            (JobState::Success, vec![Cause::First])
        ]
    );
    let failed = fleet.handle.job(&fleet.batches[0], "a").wait().unwrap().job;
    assert_eq!(failed.failure_kind, FailureKind::WorkerIncomplete);
    assert!(failed.reason.unwrap().contains("crashed"));
    assert_eq!(fleet.finish(1), both(&[Cause::First]));
}

#[test]
fn a_panic_in_a_batch_restarts_its_workers_and_no_other_batch() {
    let fleet = Fleet::start();
    fleet.steer(0, "a", "panic in the batch");
    fleet.until_started(0, 4);
    assert_eq!(
        (fleet.finish(0), fleet.finish(1)),
        (both(&[Cause::First, Cause::Resume]), both(&[Cause::First]))
    );
}

#[test]
fn a_panic_in_the_throttle_restarts_every_batch_and_spends_no_retry() {
    let fleet = Fleet::start();
    fleet.steer(0, "a", "panic in the throttle");
    for batch in 0..2 {
        fleet.until_started(batch, 4);
        assert_eq!(fleet.finish(batch), both(&[Cause::First, Cause::Resume]));
    }
}

#[test]
fn a_batch_that_keeps_crashing_is_let_go_of_alone() {
    let fleet = Fleet::start();
    for crash in 0..=super::restarts::MOST {
        fleet.until_started(0, 2 + 2 * crash);
        fleet.steer(0, "a", "panic in the batch");
    }
    let why = fleet.handle.wait(&fleet.batches[0]).wait().unwrap_err();
    assert!(
        why.code == ErrorCode::Stopped && why.message.contains("a test asked for this"),
        "{why}"
    );
    fleet.steer(1, "a", "panic in the batch");
    fleet.until_started(1, 4);
    assert_eq!(fleet.finish(1), both(&[Cause::First, Cause::Resume]));
}

#[test]
fn a_batch_that_cannot_be_loaded_is_an_error_for_whoever_opened_it() {
    let fleet = Fleet::start();
    fleet.finish(0);
    let database = rusqlite::Connection::open(fleet.settings.state_dir().database()).unwrap();
    database
        .execute_batch("CREATE TRIGGER broken BEFORE UPDATE OF socket ON batches BEGIN SELECT raise(ABORT, 'no'); END")
        .unwrap();
    let submitted = fleet
        .handle
        .submit(Plan::from_toml("jobs = [{ prompt = 'x' }]").unwrap())
        .wait();
    let resumed = fleet.handle.resume(&fleet.batches[0], Overrides::default()).wait();
    assert_eq!(
        [submitted, resumed].map(|opened| opened.unwrap_err().code),
        [ErrorCode::Store; 2]
    );
}

#[test]
fn past_the_restart_window_the_supervisor_stops_in_order_and_says_why() {
    let mut fleet = Fleet::start();
    for crash in 0..=super::restarts::MOST {
        for batch in 0..2 {
            fleet.until_started(batch, 2 + 2 * crash);
        }
        fleet.steer(0, "a", "panic in the throttle");
    }
    for batch in &fleet.batches {
        let why = fleet.handle.wait(batch).wait().unwrap_err();
        assert!(
            why.code == ErrorCode::Stopped && why.message.contains("a test asked for this"),
            "{why}"
        );
        assert_eq!(
            fleet.handle.status(batch).wait().unwrap().status,
            BatchState::Interrupted
        );
    }
    assert!(
        fleet
            .handle
            .resume(&fleet.batches[1], Overrides::default())
            .wait()
            .unwrap_err()
            .message
            .contains("crashes")
    );

    let successor = Runtime::start(fleet.settings.clone()).unwrap();
    fleet.handle = successor.handle();
    fleet
        .handle
        .resume(&fleet.batches[1], Overrides::default())
        .wait()
        .unwrap();
    fleet.until_started(1, 4 + 2 * super::restarts::MOST);
    assert_eq!(
        fleet.finish(1),
        both(&[&[Cause::First][..], &[Cause::Resume; 6]].concat())
    );
}
