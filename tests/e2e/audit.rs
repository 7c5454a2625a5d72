//! Who changed what in the work tree.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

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
        project.job(
            "leaves",
            [bash("cat dirty; touch build"), done()],
            accepting(json!({"readOnly": true})),
        ),
        project.job(
            "changes",
            [bash("printf own >dirty"), done()],
            accepting(json!({"forbiddenWritePaths": ["dirty"]})),
        ),
        project.job(
            "reverts",
            [bash("git show HEAD:dirty >dirty"), done()],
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
        project.job(id, [bash(&shell), done()], within(&format!("{id}/")))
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
    // The bystander runs no shell: an extension keeps it at its first prompt's end until the stray work is judged.
    project.extend_workers(
        "const fs = await import('node:fs');
        if (job === 'b') pi.on('turn_end', async () => {
            fs.writeFileSync(process.env.HOME + '/notes/at-b', '');
            while (!fs.existsSync(process.env.HOME + '/notes/open-b')) await new Promise((go) => setTimeout(go, 50));
        });",
    );
    let stray = format!(
        "{}; rm doomed; echo x >stray; git add stray; git commit -qm x",
        gate("a")
    );
    let jobs = [
        project.job("a", [bash(&stray), done()], within("a/")),
        project.job("b", [done()], within("b/")),
    ];
    let run = project.start_batch(jobs, json!({}));
    project.until_at("b");
    project.open("a");
    project.until_job("a", "status", "error");
    project.open("b");
    let status = run.status(1);
    outcomes(&status, &[("a", "acceptance_failed", 1), ("b", "success", 1)]);
    has(&job(&status, "a")["reason"], "doomed");
    has(&job(&status, "a")["reason"], "stray");
}

#[test]
fn what_the_user_writes_meanwhile_is_no_jobs() {
    let project = Project::new();
    let waits = |id| project.job(id, [bash(&gate(id)), done()], within(&format!("{id}/")));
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
    let row = project.run_one(
        [bash("echo junk >.git/index"), done()],
        within("docs/"),
        may_commit(),
        1,
    );
    assert_eq!(row["failureKind"], "audit_failed");
}

#[test]
fn a_folder_that_is_moved_out_of_the_paths_is_seen() {
    let project = Project::new();
    project.commit("old/file", "text");
    let row = project.run_one([bash("mv old new"), done()], within("old/"), json!({}), 1);
    assert!(row["reason"].as_str().unwrap().contains("new/file"), "{row}");
}
