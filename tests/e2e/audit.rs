//! Who changed what in the work tree.

use std::fs;

use serde_json::{Value, json};

use crate::{shortcuts::shell_job, support::*};

fn within(folder: &str) -> Value {
    accepting(json!({"allowedWritePaths": [folder]}))
}

fn may_commit() -> Value {
    json!({"sandbox": {"write": [".git"]}})
}

#[test]
fn shell_writes_deletions_renames_and_commits_are_seen() {
    let project = Project::new();
    project.commit("doomed", "x");
    project.commit("moved", "x");
    let shell =
        "echo x >'sp ace é'; rm doomed; mkdir docs; mv moved docs/; echo x >hidden; git add hidden; git commit -qm x";
    let row = project.run_one([bash(shell), done()], within("docs/"), may_commit(), 1);
    assert_eq!(row["failureKind"], "acceptance_failed");
    for path in ["sp ace é", "doomed", "moved", "hidden"] {
        has(&project.json(&["show", "a"], 0)["attempts"][0]["checks"], path);
    }
}

#[test]
fn a_file_that_was_dirty_already_counts_only_if_it_changes_again() {
    let project = Project::new();
    project.commit(".gitignore", "build\n");
    project.commit("dirty", "old");
    project.write("dirty", "new");
    project.write("untracked", "x");
    let jobs = [
        shell_job("leaves", "cat dirty; touch build", accepting(json!({"readOnly": true}))),
        shell_job(
            "changes",
            "printf own >dirty",
            accepting(json!({"forbiddenWritePaths": ["dirty"]})),
        ),
        shell_job(
            "reverts",
            "git show HEAD:dirty >dirty",
            accepting(json!({"readOnly": true})),
        ),
    ];
    let status = project.batch(jobs, json!({"concurrency": 1}), 1);
    outcomes(
        &status,
        &[
            ("leaves", "success", 1),
            ("changes", "acceptance_failed", 1),
            ("reverts", "acceptance_failed", 1),
        ],
    );
    assert_eq!(job(&status, "leaves")["warnings"], json!([]));
}

#[test]
fn neighbours_that_keep_to_their_own_paths_both_pass() {
    let project = Project::new();
    let own = |id: &str| {
        project.commit(&format!("{id}/old"), "x");
        let shell = format!(
            "{}; rm {id}/old; echo x >{id}/new; {}",
            gate(id),
            gate(&format!("{id}-end"))
        );
        shell_job(id, &shell, within(&format!("{id}/")))
    };
    let run = project.start_batch([own("a"), own("b")], json!({}));
    for gates in [["a", "b"], ["a-end", "b-end"]] {
        for gate in gates.iter() {
            project.until_at(gate);
        }
        for gate in gates.iter() {
            project.open(gate);
        }
    }
    let status = run.status(0);
    assert_eq!(
        [&status["jobs"][0]["warnings"], &status["jobs"][1]["warnings"]],
        [&json!([]); 2]
    );
}

#[test]
fn a_stray_change_fails_the_job_that_alone_had_a_shell_open() {
    let project = Project::new();
    project.commit("doomed", "x");
    project.commit("b/old", "x");
    let stray = format!(
        "{}; rm doomed; echo x >stray; git add stray; git commit -qm x",
        gate("a")
    );
    let jobs = [
        shell_job("a", &stray, within("a/")),
        // The bystander runs no shell.
        merged(waiting("b"), within("b/")),
    ];
    let run = project.start_batch(jobs, on_stand_in());
    project.until_job("b", "activity", "waiting for the model");
    project.open("a");
    project.until_job("a", "status", "error");
    project.run(&["steer", "b", "go on"], 0);
    let status = run.status(1);
    outcomes(&status, &[("a", "acceptance_failed", 1), ("b", "success", 1)]);
    has(&job(&status, "a")["reason"], "doomed");
    has(&job(&status, "a")["reason"], "stray");
}

#[test]
fn what_the_user_writes_meanwhile_is_no_jobs() {
    let project = Project::new();
    let waits = |id| shell_job(id, &gate(id), within(&format!("{id}/")));
    let run = project.start_batch([waits("a"), waits("b")], json!({}));
    project.until_at("a");
    project.until_at("b");
    project.write("stray", "x");
    project.open("a");
    project.open("b");
    let status = run.status(0);
    assert_eq!(
        [&status["jobs"][0]["warnings"], &status["jobs"][1]["warnings"]],
        [&json!([]); 2]
    );
}

#[test]
fn a_stray_write_is_not_forgotten_by_a_retry() {
    let project = Project::new();
    let row = project.run_one(
        [bash("touch stray"), http_error(529, ""), done()],
        within("docs/"),
        json!({}),
        1,
    );
    assert_eq!(row["attempts"], 2);
    has(&row["reason"], "stray");
}

#[test]
fn outside_git_a_shells_writes_are_seen_too() {
    let project = Project::new();
    fs::remove_dir_all(project.dir.join(".git")).unwrap();
    let contract = accepting(json!({"allowedWritePaths": ["page"], "requireChanges": true}));
    let row = project.run_one(
        [write("page", "x"), bash("touch stray"), done()],
        contract,
        json!({}),
        1,
    );
    has(&row["reason"], "stray");
}

#[test]
fn a_tree_that_cannot_be_read_is_no_success() {
    let project = Project::new();
    let status = project.batch(
        [shell_job("a", "echo junk >.git/index", within("docs/"))],
        may_commit(),
        1,
    );
    assert_eq!(job(&status, "a")["failureKind"], "audit_failed");
}

#[test]
fn a_folder_that_is_moved_out_of_the_paths_is_seen() {
    let project = Project::new();
    project.commit("old/file", "text");
    let status = project.batch([shell_job("a", "mv old new", within("old/"))], json!({}), 1);
    has(&job(&status, "a")["reason"], "new/file");
}
