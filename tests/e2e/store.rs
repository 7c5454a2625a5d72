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
    let limited = [
        "-c",
        "ulimit -f 600; exec \"$@\"",
        "bash",
        env!("CARGO_BIN_EXE_pi-actors"),
        "run",
        &plan,
        "-j",
        "2",
    ];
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
    let replies = [
        bash("sleep 300"),
        bash("echo $INHERITED $OF_PLAN $OF_JOB $OF_FLAG >~/notes/seen"),
        done(),
    ];
    let jobs = [project.job("a", replies, json!({"worker": {"env": {"OF_JOB": "hush-job"}}}))];
    let plan = project.plan(jobs, json!({"worker": {"env": {"OF_PLAN": "hush-plan"}}}));
    let run = project.start(&["run", &plan, "--set", "worker.env.OF_FLAG=hush-flag"]);
    project.until_running("sleep 300");
    drop(run);
    has(project.refusal(&["resume"]), "OF_FLAG");
    project.run(&["resume", "--set", "worker.env.OF_FLAG=hush-flag"], 0);
    assert_eq!(
        project.read(project.notes.join("seen")),
        "hush-inherited hush-plan hush-job hush-flag\n"
    );
    let found = project.program("grep").args(["-rl", "hush-", ".pi"]).output().unwrap();
    assert_eq!(
        (found.status.code(), &*String::from_utf8_lossy(&found.stdout)),
        (Some(1), "")
    );
}

#[test]
fn two_supervisors_share_a_project_and_clean_removes_only_what_has_ended() {
    let project = Project::new();
    let run = project.start_batch([waiting("a")], on_stand_in());
    project.until_job("a", "activity", "waiting for the model");
    let ended = project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    assert_eq!(
        project.json(&["clean", "--dry-run"], 0)["removed"],
        json!([ended["batchId"]])
    );
    assert!(artifact(&ended, "").exists());
    assert_eq!(project.json(&["clean"], 0)["removed"], json!([ended["batchId"]]));
    assert!(!artifact(&ended, "").exists());
    project.run(&["steer", "a", "go on"], 0);
    outcomes(&run.status(0), &[("a", "success", 1)]);
}

#[test]
fn a_fault_of_the_store_is_told_to_the_notify_command() {
    let project = Project::new();
    project.configure("notify.command = 'cat >> ~/notified'");
    let run = project.start_batch([waiting("a")], on_stand_in());
    project.until_job("a", "activity", "waiting for the model");
    let database = rusqlite::Connection::open(project.dir.join(".pi/jobs/state.db")).unwrap();
    let breaks = "CREATE TRIGGER broken BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'it broke'); END";
    database.execute_batch(breaks).unwrap();
    has(project.refusal(&["steer", "a", "go on"]), "it broke");
    run.ends_with(3);
    let told: serde_json::Value = serde_json::from_str(&project.read(project.home.join("notified"))).unwrap();
    assert_eq!((&told["type"], &told["seq"]), (&json!("batch_interrupted"), &json!(0)));
    has(&told["message"], "it broke");
    project.assert_no_process_is_left();
}

#[test]
fn a_batch_goes_on_when_its_files_cannot_be_written_and_mends_them_at_its_end() {
    let project = Project::new();
    let run = project.start_batch([waiting("a"), waiting("b")], on_stand_in());
    for id in ["a", "b"] {
        project.until_job(id, "activity", "waiting for the model");
    }
    let obstacle = artifact(&project.status(), "jobs/a.json");
    fs::create_dir_all(obstacle.join("inside")).unwrap();
    project.run(&["steer", "a", "go on"], 0);
    until("the fault was said", || run.output().1.contains("files fall behind"));
    fs::remove_dir_all(&obstacle).unwrap();
    project.run(&["steer", "b", "go on"], 0);
    let status = run.status(0);
    assert_eq!(json!(events(&status).len()), status["lastSeq"]);
    has(project.read(obstacle), "success");
}

#[test]
fn a_long_summary_and_its_data_are_whole_wherever_a_script_reads_them() {
    let project = Project::new();
    let summary = "word ".repeat(2000) + "end";
    let data = json!({"rows": [1, {"two": null}]});
    let report = tool(
        "job_report",
        json!({"status": "completed", "summary": summary, "data": data, "deliverables": [], "evidence": []}),
    );
    let jobs = [
        project.job("a", [report], json!({})),
        project.job("b", [bash("cp $PI_JOB_INPUTS seen"), done()], json!({"after": ["a"]})),
    ];
    let status = project.batch(jobs, json!({}), 0);
    let file = |path: std::path::PathBuf| serde_json::from_str::<serde_json::Value>(&project.read(path)).unwrap();
    let places = [
        status["jobs"][0].clone(),
        project.row("a"),
        project.json(&["show", "a"], 0)["job"].clone(),
        file(artifact(&status, "batch.json"))["jobs"][0].clone(),
        file(artifact(&status, "jobs/a.json")),
        file("seen".into())["jobs"][0].clone(),
    ];
    for job in places.iter() {
        assert_eq!((&job["summary"], &job["data"]), (&json!(summary), &data));
    }
}

#[test]
fn jobs_with_the_same_many_prerequisites_share_their_inputs_until_one_runs_again() {
    let project = Project::new();
    let first = (0..12).map(|number| json!({"id": format!("a{number}"), "prompt": "x"}));
    let second = (0..3).map(|number| json!({"id": format!("b{number}"), "prompt": "x", "after": ["a*"]}));
    let status = project.batch(first.chain(second).collect::<Vec<_>>(), on_stand_in(), 0);
    let inputs = |attempt: &str| {
        artifact(&status, &format!("attempts/{attempt}/inputs.json"))
            .canonicalize()
            .unwrap()
    };
    assert_eq!(inputs("b0/attempt-1"), inputs("b2/attempt-1"));
    project.run(&["queue", "rerun", "a3", "b0"], 0);
    project.run(&["resume"], 0);
    for (attempt, of_a3) in [("b0/attempt-1", "a3/attempt-1"), ("b0/attempt-2", "a3/attempt-2")] {
        let read: serde_json::Value = serde_json::from_str(&project.read(inputs(attempt))).unwrap();
        assert_eq!(column(&read["jobs"], "status"), ["success"; 12]);
        has(&read["jobs"][3]["attemptDir"], of_a3);
    }
}

#[test]
fn a_report_call_that_is_nested_too_deep_to_parse_is_told_the_limit() {
    let project = Project::new();
    let data = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let deep = tool(
        "job_report",
        json!({"status": "completed", "summary": "s", "data": {"deep": data}, "deliverables": [], "evidence": []}),
    );
    project.run_one([deep, done()], json!({}), json!({}), 0);
    has(
        project.provider.calls().last().unwrap().transcript(),
        "levels deep, past the limit",
    );
}
