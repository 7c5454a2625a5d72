//! A plain batch's checked work is merged into the checkout, and nothing else is.

use std::fs;

use serde_json::json;

use crate::{shortcuts::shell_job, support::*};

const LINES: &str = "one\n\n\n\ntwo\n\n\n\nthree\n";

#[test]
fn work_is_merged_with_another_jobs_and_with_the_users_and_undo_keeps_the_users() {
    let project = Project::new();
    project.commit("shared", LINES);
    let editing = |id: &str, word: &str| {
        let script = format!("sed -i s/{word}/{id}/ shared; touch {id}; {}", gate(id));
        shell_job(id, &script, json!({}))
    };
    let running = project.start_batch([editing("a", "one"), editing("b", "two")], json!({}));
    for id in ["a", "b"] {
        project.until_at(id);
    }
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    project.write("shared", LINES.replace("three", "mine"));
    project.write("draft", "mine");
    for id in ["a", "b"] {
        project.open(id);
    }
    let status = running.status(0);
    outcomes(&status, &[("a", "success", 1), ("b", "success", 1)]);
    assert_eq!(job(&status, "a")["cwd"], json!(project.dir));
    assert_eq!(project.read("shared"), "a\n\n\n\nb\n\n\n\nmine\n");
    project.run(&["undo"], 0);
    assert_eq!(project.read("shared"), LINES.replace("three", "mine"));
    assert_eq!(project.git(&["status", "--porcelain"]), "M shared\n?? draft");
}

#[test]
fn a_conflict_writes_nothing_and_is_redone_on_the_checkout_as_it_then_stands() {
    let project = Project::new();
    project.commit("shared", "old\n");
    let first = bash(&format!("echo theirs > shared; touch kept; {}", gate("first")));
    let again = bash(&format!("{}; echo theirs >> shared", gate("again")));
    let running = project.start_batch([project.job("a", [first, done(), again, done()], json!({}))], json!({}));
    project.until_at("first");
    project.write("shared", "mine\n");
    project.open("first");
    project.until_at("again");
    assert_eq!(project.git(&["status", "--porcelain"]), "M shared");
    project.open("again");
    outcomes(&running.status(0), &[("a", "success", 2)]);
    assert_eq!(
        ["shared", "kept"].map(|file| project.read(file)),
        ["mine\ntheirs\n", ""]
    );
}

#[test]
fn a_failed_job_changes_nothing_until_it_is_applied_and_undo_takes_it_out_again() {
    let project = Project::new();
    project.commit("shared", "old\n");
    let failing = |id: &str| {
        let script = format!("echo {id} | tee shared {id}");
        shell_job(id, &script, accepting(json!({"commands": ["false"]})))
    };
    let passing = shell_job("c", "touch c", json!({}));
    let said = project
        .run(
            &["run", &project.plan([failing("a"), failing("b"), passing], json!({}))],
            1,
        )
        .0;
    has(said, "apply a");
    assert_eq!(project.git(&["status", "--porcelain"]), "?? c");
    has(project.run(&["diff", "a"], 0).0, "-old\n+a");
    has(project.run(&["clean"], 0).0, "work that never landed, of a, b");
    has(project.refusal(&["apply", "a", "c"]), "job c has passed");
    assert_eq!(project.read("shared"), "old\n");

    let done = project.json(&["apply", "a", "b"], 1);
    assert_eq!(
        (&done["applied"], &done["left"]),
        (
            &json!(["a"]),
            &json!({"b": "it conflicts with your checkout in shared"})
        )
    );
    assert_eq!(project.git(&["status", "--porcelain"]), "M shared\n?? a\n?? c");
    assert_eq!(
        ["a", "b"].map(|id| project.row(id)["canBeApplied"].clone()),
        [false, true]
    );
    project.run(&["undo", "a"], 0);
    assert_eq!(project.git(&["status", "--porcelain"]), "?? c");
    has(project.run(&["apply", "b"], 0).0, "Applied b");
    assert_eq!(project.read("shared"), "b\n");
}

#[test]
fn a_failed_jobs_change_travels_in_an_export_without_the_users_other_files() {
    let project = Project::new();
    project.write("private", "not for the archive");
    let failing = accepting(json!({"commands": ["false"]}));
    project.batch([shell_job("a", "echo theirs > work", failing)], json!({}), 1);
    let private = project.git(&["hash-object", "private"]);
    let archive = project.home.join("batch.tar");
    let clone = Project::new();
    project.run(&["export", archive.to_str().unwrap()], 0);
    clone.run(&["import", archive.to_str().unwrap()], 0);
    clone.run(&["apply", "a"], 0);
    assert_eq!(clone.git(&["status", "--porcelain"]), "?? work");
    let repository = clone.dir.join(format!(
        ".pi/jobs/saved/{}/work.git",
        clone.status()["batchId"].as_str().unwrap()
    ));
    lacks(
        clone.git(&[
            "-C",
            repository.to_str().unwrap(),
            "cat-file",
            "--batch-check",
            "--batch-all-objects",
        ]),
        &private,
    );
}

/// The test makes the state that a kill leaves: the journal has the delivery's start and not its end, and only some of
/// the files are written.
#[test]
fn a_delivery_that_a_kill_cut_short_is_taken_back_by_the_next_owner() {
    let project = Project::new();
    project.commit("edited", "old\n");
    project.commit("removed", "old\n");
    let script = "echo new > edited; rm removed; mkdir made; touch made/one made/two; report error No.";
    let status = project.batch([shell_job("a", script, json!({}))], json!({}), 1);
    project.run(&["apply", "a"], 0);
    let journal = project.dir.join(format!(
        ".pi/jobs/saved/{}/journal.jsonl",
        status["batchId"].as_str().unwrap()
    ));
    let entries = project.read(&journal);
    fs::write(&journal, &entries[..=entries.trim_end().rfind('\n').unwrap()]).unwrap();
    fs::remove_file(project.dir.join("made/two")).unwrap();

    project.run(&["resume"], 1);
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert!(!project.dir.join("made").exists());
    project.run(&["apply", "a"], 0);
    assert_eq!(
        project.git(&["status", "--porcelain", "-uall"]),
        "M edited\n D removed\n?? made/one\n?? made/two"
    );
}

#[test]
fn one_of_several_tries_is_delivered() {
    let project = Project::new();
    project.provider.by_turn("a", vec![bash("echo one >> file"), done()]);
    let tried = json!({"id": "a", "prompt": cue("a"), "bestOf": 2, "pick": "smallest"});
    project.batch([tried], json!({}), 0);
    assert_eq!(
        (project.read("file"), project.provider.calls_to("a").len()),
        ("one\n".into(), 4)
    );
    project.run(&["undo", "a"], 0);
    assert!(!project.dir.join("file").exists());
}

#[test]
fn in_place_a_job_with_limits_on_its_writes_runs_alone() {
    let project = Project::new();
    let writing = |id: &str, keys| shell_job(id, &format!("touch {id}"), keys);
    let jobs = [
        writing("a", accepting(json!({"allowedWritePaths": ["a"]}))),
        writing("b", json!({})),
    ];
    let status = project.json(&["run", &project.plan(jobs, json!({})), "--in-place"], 0);
    assert_eq!(most_at_once(&status), 1);
    has(project.refusal(&["apply", "a"]), "worked in place");
}
