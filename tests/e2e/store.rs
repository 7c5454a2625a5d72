//! The state folder when the disk or the database lets it down, and what it must never hold.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn a_damaged_database_stops_work_and_is_never_overwritten() {
    let project = Project::new();
    let plan = project.plan([json!({"prompt": "x"})], on_stand_in());
    project.run(&["run", &plan], 0);
    let database = project.dir.join(".pi/jobs/state.db");
    let mut torn = fs::read(&database).unwrap();
    torn[100..].fill(0xff);
    for damage in [b"not a database".repeat(500), Vec::new(), torn] {
        let _ = fs::remove_file(database.with_extension("db-wal"));
        fs::write(&database, &damage).unwrap();
        for arguments in [&["run", &plan][..], &["resume"], &["status"], &["clean"]] {
            let message = project.refusal(arguments);
            has(&message, "state.db");
            has(&message, "damaged");
        }
        assert!(fs::read(&database).unwrap() == damage);
    }
}

#[test]
fn a_database_from_a_newer_version_is_refused() {
    let project = Project::new();
    project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    let database = rusqlite::Connection::open(project.dir.join(".pi/jobs/state.db")).unwrap();
    database.pragma_update(None, "user_version", 999).unwrap();
    has(project.refusal(&["status"]), "Upgrade");
}

#[test]
fn a_full_disk_stops_work_with_a_clear_message_and_resume_finishes_it() {
    let project = Project::new();
    let plan = project.plan(vec![json!({"prompt": "x"}); 40], on_stand_in());
    let limited =
        ["-c", "ulimit -f 600; exec \"$@\"", "bash", env!("CARGO_BIN_EXE_pi-actors"), "run", &plan, "-j", "2"];
    let output = project.program("bash").args(limited).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(3), "{said}");
    has(&said, "state.db");
    has(&said, "disk");
    project.assert_no_process_is_left();
    assert_eq!(project.status()["status"], "interrupted");
    assert_eq!(column(&project.json(&["resume"], 0)["jobs"], "status"), ["success"; 40]);
}

#[test]
fn no_secret_is_stored_and_yet_a_resumed_job_has_its_variables() {
    let mut project = Project::new();
    project.env.insert("INHERITED".into(), "hush-inherited".into());
    project.configure("notify.command = ': hush-notify'");
    let replies = [bash("sleep 300"), bash("echo $INHERITED $OF_PLAN $OF_JOB $OF_FLAG >~/seen"), done()];
    let jobs = [project.job("a", replies, json!({"worker": {"env": {"OF_JOB": "hush-job"}}}))];
    let plan = project.plan(jobs, json!({"worker": {"env": {"OF_PLAN": "hush-plan"}}}));
    let run = project.start(&["run", &plan, "--set", "worker.env.OF_FLAG=hush-flag"]);
    project.until_running("sleep 300");
    drop(run);
    has(project.refusal(&["resume"]), "OF_FLAG");
    project.run(&["resume", "--set", "worker.env.OF_FLAG=hush-flag"], 0);
    assert_eq!(project.read(project.home.join("seen")), "hush-inherited hush-plan hush-job hush-flag\n");
    let found = project.program("grep").args(["-rl", "hush-", ".pi"]).output().unwrap();
    assert_eq!((found.status.code(), &*String::from_utf8_lossy(&found.stdout)), (Some(1), ""));
}

#[test]
fn two_supervisors_share_a_project_and_clean_removes_only_what_has_ended() {
    let project = Project::new();
    let run = project.start_batch([waiting("a")], on_stand_in());
    project.until_job("a", "activity", "waiting for the model");
    let ended = project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    assert_eq!(project.json(&["clean", "--dry-run"], 0)["removed"], json!([ended["batchId"]]));
    assert!(artifact(&ended, "").exists());
    assert_eq!(project.json(&["clean"], 0)["removed"], json!([ended["batchId"]]));
    assert!(!artifact(&ended, "").exists());
    project.run(&["steer", "a", "go on"], 0);
    outcomes(&run.status(0), &[("a", "success", 1)]);
}
