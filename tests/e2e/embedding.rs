//! The library in a host program, and the example hosts.

use actix::{Actor, Context, Handler};
use pi_actors::{
    BatchState, BatchStatus, Client, Delivery, ErrorCode, Event, Handle, JobState, Overrides, Plan, Runtime, Settings,
};
use serde_json::json;

use crate::support::*;

#[allow(dead_code)]
#[path = "../../examples/actix_host.rs"]
mod actix_host;
#[allow(dead_code)]
#[path = "../../examples/sync_host.rs"]
mod sync_host;
#[allow(dead_code)]
#[path = "../../examples/tokio_host.rs"]
mod tokio_host;

fn settings(project: &Project) -> Settings {
    let settings = project.settings();
    settings.with_toml("worker.model = 'scripted/worker'").unwrap()
}

fn page_plan(project: &Project) -> String {
    let contract = accepting(json!({"requiredPaths": ["page.md"]}));
    project.plan(
        [project.job("a", [write("page.md", "text"), done()], contract)],
        json!({}),
    )
}

#[track_caller]
fn assert_every_event_was_seen(status: &BatchStatus, lines: &[String]) {
    assert_eq!(status.status, BatchState::Success);
    let lines: Vec<_> = lines.iter().filter(|line| !line.starts_with("spent")).collect();
    assert_eq!(lines.len() as u64, status.last_seq);
    has(lines[0], "batch_started");
    has(lines[lines.len() - 1], "batch_finished");
}

#[tokio::test]
async fn the_tokio_host_runs_a_plan_and_sees_every_event() {
    let project = Project::new();
    let mut lines = Vec::new();
    let status = tokio_host::run(settings(&project), page_plan(&project).as_ref(), |line| {
        lines.push(line)
    })
    .await;
    assert_every_event_was_seen(&status.unwrap(), &lines);
}

#[test]
fn the_synchronous_host_runs_a_plan_and_sees_every_event() {
    let project = Project::new();
    let mut lines = Vec::new();
    let status = sync_host::run(settings(&project), page_plan(&project).as_ref(), |line| {
        lines.push(line)
    });
    assert_every_event_was_seen(&status.unwrap(), &lines);
}

#[actix::test]
async fn the_actix_host_gets_every_event_at_its_own_recipient() {
    struct Collector(crossbeam_channel::Sender<String>);
    impl Actor for Collector {
        type Context = Context<Self>;
    }
    impl Handler<Event> for Collector {
        type Result = ();
        fn handle(&mut self, event: Event, _: &mut Context<Self>) {
            self.0.send(event.kind.to_string()).unwrap();
        }
    }
    let project = Project::new();
    let (sender, seen) = crossbeam_channel::unbounded();
    let status = actix_host::run(
        settings(&project),
        page_plan(&project).as_ref(),
        Collector(sender).start().recipient(),
    )
    .await;
    assert_every_event_was_seen(&status.unwrap(), &seen.try_iter().collect::<Vec<_>>());
}

fn plan(project: &Project, jobs: impl Into<Vec<serde_json::Value>>) -> Plan {
    Plan::from_file(project.plan(jobs, on_stand_in())).unwrap()
}

#[test]
fn a_runtime_reads_no_ambient_file() {
    let project = Project::new();
    project.write("pi-actors.toml", "this is not TOML");
    let runtime = Runtime::start(settings(&project)).unwrap();
    assert!(!project.dir.join(".pi").exists());
    let batch = runtime
        .handle()
        .submit(plan(&project, [json!({"prompt": "x"})]))
        .wait()
        .unwrap();
    assert_eq!(
        runtime.handle().wait(&batch).wait().unwrap().status,
        BatchState::Success
    );
}

#[test]
fn an_idempotency_key_names_one_batch_even_for_a_later_runtime() {
    let project = Project::new();
    let submit = |prompt: &str| {
        let runtime = Runtime::start(settings(&project)).unwrap();
        let keyed = plan(&project, [json!({"prompt": prompt})]).with_idempotency_key("nightly");
        let [first, second] = [keyed.clone(), keyed].map(|plan| runtime.handle().submit(plan));
        let batch = first.wait()?;
        assert_eq!(second.wait()?, batch);
        runtime.handle().wait(&batch).wait()
    };
    let first = submit("x").unwrap();
    let again = submit("x").unwrap();
    assert_eq!((&again.batch_id, again.jobs[0].attempts), (&first.batch_id, 1));
    has(submit("another plan").unwrap_err(), first.batch_id.as_str());
}

#[test]
fn events_start_at_the_seq_asked_for_and_an_unread_feed_holds_nothing_up() {
    let project = Project::new();
    let runtime = Runtime::start(settings(&project)).unwrap();
    let handle = runtime.handle();
    let batch = handle
        .submit(plan(&project, vec![json!({"prompt": "x"}); 25]))
        .wait()
        .unwrap();
    let feed = handle.events(&batch, 3);
    let last = handle.wait(&batch).wait().unwrap().last_seq;
    assert_eq!(
        feed.map(|event| event.unwrap().seq).collect::<Vec<_>>(),
        (3..=last).collect::<Vec<_>>()
    );
}

#[test]
fn a_handle_controls_jobs_from_another_thread() {
    let project = Project::new();
    let runtime = Runtime::start(settings(&project)).unwrap();
    let handle: Handle = runtime.handle();
    let batch = handle
        .submit(plan(&project, [waiting("a"), waiting("b")]))
        .wait()
        .unwrap();
    project.until_job("a", "activity", "waiting for the model");
    let control = move || {
        assert_eq!(handle.steer(&batch, "a", "go on").wait(), Ok(Delivery::Applied));
        assert_eq!(handle.cancel(&batch, "b").wait(), Ok(Delivery::Applied));
        handle.wait(&batch).wait().unwrap()
    };
    let jobs = std::thread::spawn(control).join().unwrap().jobs;
    assert_eq!((jobs[0].status, jobs[1].status), (JobState::Success, JobState::Aborted));
}

#[test]
fn dropping_the_runtime_ends_its_workers_and_leaves_the_batch_resumable() {
    let project = Project::new();
    let runtime = Runtime::start(settings(&project)).unwrap();
    let file = project.plan([project.job("a", [bash("sleep 300"), done()], json!({}))], json!({}));
    let handle = runtime.handle();
    let plan = Plan::from_file(file).unwrap();
    let batch = handle.submit(plan.clone()).wait().unwrap();
    project.until_running("sleep 300");
    drop(runtime);
    project.assert_no_process_is_left();
    assert_eq!(handle.submit(plan).wait().unwrap_err().code, ErrorCode::Stopped);
    assert_eq!(
        Client::new(settings(&project)).status(&batch).wait().unwrap().status,
        BatchState::Interrupted
    );

    let runtime = Runtime::start(settings(&project)).unwrap();
    runtime.handle().resume(&batch, Overrides::default()).wait().unwrap();
    assert_eq!(
        runtime.handle().wait(&batch).wait().unwrap().status,
        BatchState::Success
    );
}
