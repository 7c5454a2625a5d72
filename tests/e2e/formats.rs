//! What an earlier release stored opens whole in this one.

use std::fs;

use pi_actors::{BatchState, Cause, Client, JobState, Settings};

use crate::support::*;

fn opened(fixture: &str) -> (Project, Client) {
    let project = Project::new();
    fs::copy(STAND_IN, project.home.join("stand-in.sh")).unwrap();
    fs::create_dir_all(project.dir.join(".pi/jobs")).unwrap();
    let database = rusqlite::Connection::open(project.dir.join(".pi/jobs/state.db")).unwrap();
    database.execute_batch(&fixture.replace("/fixture", project.home.to_str().unwrap())).unwrap();
    let client = Client::new(Settings::new(&project.dir).unwrap());
    (project, client)
}

#[test]
fn a_queue_of_format_1_is_read_whole() {
    let (_project, client) = opened(include_str!("../fixtures/store-1.sql"));
    let id = client.list().wait().unwrap().pop().unwrap().batch_id;
    let queue = client.status(&id).wait().unwrap();
    assert_eq!((queue.status, queue.usage.tokens, queue.decisions.len()), (BatchState::Error, 1700, 2));
    assert_eq!(queue.jobs.iter().filter(|job| job.commit.is_some()).count(), 4);
    assert_eq!(client.events(&id, 1).map(Result::unwrap).count() as u64, queue.last_seq);
    let causes: Vec<_> = client.job(&id, "b").wait().unwrap().attempts.iter().map(|attempt| attempt.cause).collect();
    assert_eq!(causes, [Cause::First, Cause::Conflict]);
}

#[test]
fn a_killed_batch_of_format_1_resumes_with_its_waiting_control() {
    let (project, client) = opened(include_str!("../fixtures/store-1.sql"));
    let id = client.list().wait().unwrap().remove(0).batch_id;
    let resumed = project.start(&["resume"]);
    until("the job ran again", || client.steer(&id, "running", "go on").wait().is_ok());
    resumed.ends_with(1);
    let jobs: Vec<_> = client.status(&id).wait().unwrap().jobs.iter().map(|job| (job.status, job.attempts)).collect();
    assert_eq!(jobs, [(JobState::Success, 1), (JobState::Error, 1), (JobState::Success, 2), (JobState::Aborted, 0)]);
}

#[test]
fn the_watches_of_format_2_are_read_whole_and_go_on() {
    let (project, client) = opened(include_str!("../fixtures/store-2.sql"));
    let watches = client.watches(true).wait().unwrap();
    let rows: Vec<_> =
        watches.iter().map(|it| format!("{} {} {} {}", it.watch_id, it.state, it.control, it.episodes.len())).collect();
    let expected = [
        "gate succeeded closed 1",
        "failed failed active 1",
        "going running active 0",
        "closed succeeded closed 1",
        "paused running paused 1",
        "owed running active 0",
        "run succeeded active 1",
    ];
    assert_eq!(rows, expected);
    assert_eq!(project.status()["status"], "success");

    project.write("going.log", "step 1\nEXIT:0\n");
    let _server = project.serve(&[]);
    project.until_watch("owed", "/episodes/0/kind", "ready");
    assert_eq!(kinds(&project.inspect("failed")), ["failed"]);
}
