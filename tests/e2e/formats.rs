//! What an earlier release stored opens whole in this one.

use std::fs;

use pi_actors::{BatchState, Cause, Client, JobState, Settings};
use serde_json::{Value, json};

use crate::support::*;

fn opened(fixture: &str) -> (Project, Client) {
    let project = Project::new();
    fs::copy(STAND_IN, project.home.join("stand-in.sh")).unwrap();
    fs::create_dir_all(project.dir.join(".pi/jobs")).unwrap();
    let database = rusqlite::Connection::open(project.dir.join(".pi/jobs/state.db")).unwrap();
    database
        .execute_batch(&fixture.replace("/fixture", project.home.to_str().unwrap()))
        .unwrap();
    let client = Client::new(Settings::new(&project.dir).unwrap());
    (project, client)
}

#[test]
fn a_queue_of_format_1_is_read_whole() {
    let (_project, client) = opened(include_str!("../fixtures/store-1.sql"));
    let id = client.list().wait().unwrap().pop().unwrap().batch_id;
    let queue = client.status(&id).wait().unwrap();
    assert_eq!(
        (queue.status, queue.usage.tokens, queue.decisions.len()),
        (BatchState::Error, 1700, 2)
    );
    assert_eq!(queue.jobs.iter().filter(|job| job.commit.is_some()).count(), 4);
    assert_eq!(client.events(&id, 1).map(Result::unwrap).count() as u64, queue.last_seq);
    let causes: Vec<_> = client
        .job(&id, "b")
        .wait()
        .unwrap()
        .attempts
        .iter()
        .map(|attempt| attempt.cause)
        .collect();
    assert_eq!(causes, [Cause::First, Cause::Conflict]);
}

#[test]
fn a_killed_batch_of_format_1_resumes_with_its_waiting_control() {
    let (project, client) = opened(include_str!("../fixtures/store-1.sql"));
    let id = client.list().wait().unwrap().remove(0).batch_id;
    let resumed = project.start(&["resume"]);
    until("the job ran again", || {
        client.steer(&id, "running", "go on").wait().is_ok()
    });
    resumed.ends_with(1);
    let jobs: Vec<_> = client
        .status(&id)
        .wait()
        .unwrap()
        .jobs
        .iter()
        .map(|job| (job.status, job.attempts))
        .collect();
    assert_eq!(
        jobs,
        [
            (JobState::Success, 1),
            (JobState::Error, 1),
            (JobState::Success, 2),
            (JobState::Aborted, 0)
        ]
    );
}

#[test]
fn the_watches_of_format_2_are_read_whole_and_go_on() {
    let (project, client) = opened(include_str!("../fixtures/store-2.sql"));
    let watches = client.watches(true).wait().unwrap();
    let rows: Vec<_> = watches
        .iter()
        .map(|it| format!("{} {} {} {}", it.watch_id, it.state, it.control, it.episodes.len()))
        .collect();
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

/// Keys may have been added. None may be gone or different.
#[track_caller]
fn assert_holds(old: &Value, new: &Value, path: &str) {
    match (old, new) {
        (Value::Object(old), _) => old
            .iter()
            .for_each(|(key, old)| assert_holds(old, new.get(key).expect(key), &format!("{path}.{key}"))),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter()
                .zip(new)
                .enumerate()
                .for_each(|(at, (old, new))| assert_holds(old, new, &format!("{path}[{at}]")));
        }
        _ => assert_eq!(old, new, "at {path}"),
    }
}

const STATES: [&str; 3] = [
    include_str!("../fixtures/store-2-states.sql"),
    include_str!("../fixtures/store-3.sql"),
    include_str!("../fixtures/store-4.sql"),
];

#[test]
fn jobs_in_every_state_read_as_the_release_that_stored_them_printed_them() {
    for fixture in STATES {
        let (project, client) = opened(fixture);
        let printed =
            include_str!("../fixtures/store-2-states.json").replace("/fixture", project.home.to_str().unwrap());
        let read = |batch: pi_actors::BatchStatus| {
            let status = client.status(&batch.batch_id).wait().unwrap();
            let attempts =
                |job: &pi_actors::JobStatus| client.job(&batch.batch_id, job.id.as_str()).wait().unwrap().attempts;
            json!({"attempts": status.jobs.iter().map(attempts).collect::<Vec<_>>(), "status": status})
        };
        let batches = client.list().wait().unwrap().into_iter().map(read).collect();
        assert_holds(&serde_json::from_str(&printed).unwrap(), &batches, "$");
    }
}

#[test]
fn a_stored_question_is_answered_and_a_stored_incident_is_reviewed() {
    for fixture in STATES {
        let (project, client) = opened(fixture);
        let id = client.list().wait().unwrap().pop().unwrap().batch_id;
        project.file(
            "worker.sh",
            format!("[ \"$PI_JOB_ID\" != manager ] || exit 1; exec sh {STAND_IN}"),
        );
        project.run(&["answer", "blocked", "The first.", "--batch", id.as_str()], 0);
        let status = project.json(&["resume", "--batch", id.as_str()], 1);
        let expected = [
            ("done", "success", 1),
            ("blocked", "success", 2),
            ("incident", "acceptance_failed", 1),
            ("dependent", "dependency_failed", 0),
        ];
        outcomes(&status, &expected);
        assert_eq!(
            (&status["recovery"]["reviews"], &status["jobs"][0]["data"]["count"]),
            (&json!(2), &json!(2))
        );
    }
}

#[test]
fn one_job_is_undone_from_a_journal_of_format_3() {
    let (project, client) = opened(include_str!("../fixtures/store-3-undo.sql"));
    let saved = format!(".pi/jobs/saved/{}", client.list().wait().unwrap()[0].batch_id);
    let fixture = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-3-saved"));
    for copy in fixture.join("copies").read_dir().unwrap().map(Result::unwrap) {
        project.write(
            &format!("{saved}/copies/{}", copy.file_name().display()),
            fs::read(copy.path()).unwrap(),
        );
    }
    let journal = fs::read_to_string(fixture.join("journal.jsonl")).unwrap();
    project.write(
        &format!("{saved}/journal.jsonl"),
        journal.replace("/fixture", project.home.to_str().unwrap()),
    );
    // The batch ran outside git, and left these files.
    fs::remove_dir_all(project.dir.join(".git")).unwrap();
    for (file, content) in [("draft", "theirs\n"), ("other", "theirs\n"), ("made", "new\n")] {
        project.write(file, content);
        fs::set_permissions(
            project.dir.join(file),
            std::os::unix::fs::PermissionsExt::from_mode(0o644),
        )
        .unwrap();
    }
    has(project.run(&["diff", "b"], 0).0, "-mine\n+theirs");
    has(project.run(&["undo", "a"], 0).0, "Restored draft\nRemoved made");
    assert_eq!(
        ["draft", "other"].map(|file| project.read(file)),
        ["mine\n", "theirs\n"]
    );
}
