//! The integration branch, and what is checked before any job starts.

use crate::fleet::*;

#[test]
fn the_example_plan_expands() {
    let fleet = Fleet::new();
    fleet.write(".env", "");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/queue.toml");
    let plan = fleet.json(&["run", example, "--dry-run"], 0);
    assert_eq!(plan["jobs"].as_array().unwrap().len(), 5);
    assert_eq!(
        job(&plan, "billing")["acceptance"]["allowedWritePaths"],
        json!(["packages/billing/"])
    );
    assert_eq!(job(&plan, "billing")["acceptance"]["requireChanges"], true);
    assert_has(&plan.to_string(), r#""maxAttempts":2,"maxRepairs":4,"maxRestarts":2"#);
    assert_eq!((fleet.branches(), fleet.worktrees()), (vec!["main".into()], 0));
}

#[test]
fn the_branch_is_made_from_the_base_and_a_later_batch_continues_it() {
    let fleet = Fleet::new();
    fleet.git(&["tag", "old"]);
    fleet.commit("newer.txt", "");
    for id in ["a", "b"] {
        let status = fleet.run_queue(
            [fleet.writer(id, json!({}))],
            json!({"branch": "work", "base": "old"}),
            json!({}),
            0,
        );
        assert_eq!(status["branch"], "work");
    }
    assert_eq!(
        fleet.git(&["ls-tree", "--name-only", "work"]),
        "a.txt\nb.txt\npi-actors.toml"
    );
    assert_eq!(fleet.git(&["rev-list", "--count", "old..work"]), "2");
}

#[test]
fn a_branch_that_is_checked_out_anywhere_is_refused() {
    let fleet = Fleet::new();
    fleet.git(&["worktree", "add", "-q", "-b", "other", "../other"]);
    for branch in ["main", "other"] {
        let refusal = fleet.run_queue([fleet.writer("a", json!({}))], json!({"branch": branch}), json!({}), 2);
        assert_has(text(&refusal["error"]["message"]), "is checked out");
    }
    assert!(fleet.starts().is_empty());
}

#[test]
fn a_branch_is_refused_while_another_unfinished_batch_owns_it() {
    let fleet = Fleet::new();
    let plan = fleet.queued([fleet.sh("a", "hold a; touch a.txt", json!({}))], json!({}), json!({}));
    let first = fleet.start(&["run", &plan]);
    fleet.until_held("a");
    let owner = fleet.status()["batchId"].clone();
    assert_has(&fleet.run(&["run", &plan], 2).1, text(&owner));
    crash(first);
    assert_has(&fleet.run(&["run", &plan], 2).1, text(&owner));
    fleet.run(&["clean", "--force", "--batch", text(&owner)], 0);
    fleet.release("a");
    fleet.run(&["run", &plan], 0);
    assert_eq!(fleet.landed(), ["a"]);
}

#[test]
fn a_failing_baseline_exits_2_with_its_output_and_leaves_nothing() {
    for key in ["setup", "checks"] {
        let fleet = Fleet::new();
        let plan = fleet.queued(
            [fleet.job("a", [done()], json!({}))],
            json!({key: ["echo $((6 * 7)) broke; false"]}),
            json!({}),
        );
        assert_has(&fleet.run(&["run", &plan], 2).1, "42 broke");
        assert!(fleet.provider.calls().is_empty());
        assert_eq!((fleet.branches(), fleet.worktrees()), (vec!["main".into()], 0));
    }
}

#[test]
fn uncommitted_changes_are_warned_of_left_out_and_left_alone() {
    let fleet = Fleet::new();
    fleet.commit("kept.txt", "committed");
    fleet.write("kept.txt", "stashed");
    fleet.git(&["stash", "-q"]);
    fleet.write("kept.txt", "edited");
    fleet.write("staged.txt", "");
    fleet.git(&["add", "staged.txt"]);
    let before = fleet.checkout();
    let plan = fleet.queued([fleet.sh("a", "cp kept.txt seen.txt", json!({}))], json!({}), json!({}));
    assert_has(&fleet.run(&["run", &plan], 0).1, "uncommitted changes are not included");
    assert_eq!(fleet.on_branch("seen.txt"), "committed");
    assert_eq!(fleet.changed(), ["seen.txt"]);
    assert_eq!(fleet.checkout(), before);
}

#[test]
fn a_queue_that_cannot_work_is_refused_by_the_key_at_fault() {
    let fleet = Fleet::new();
    for (keys, queue, said) in [
        (json!({}), json!({"base": "nowhere"}), "queue.base"),
        (json!({}), json!({"branch": "two words"}), "queue.branch"),
        (json!({}), json!({"copy": ["pi-actors.toml"]}), "queue.copy"),
        (json!({}), json!({"checkBatch": 0}), "checkBatch"),
        (
            areas(&["docs/"]),
            json!({"allowedPaths": ["src/"]}),
            "queue.allowedPaths",
        ),
        (areas(&["../outside/"]), json!({}), "allowedWritePaths"),
        (json!({"cwd": ".."}), json!({}), "inside the repository"),
    ] {
        assert_has(
            text(&fleet.run_queue([fleet.writer("a", keys)], queue, json!({}), 2)["error"]["message"]),
            said,
        );
    }
    assert_eq!(fleet.branches(), ["main"]);
    std::fs::remove_dir_all(fleet.dir.join(".git")).unwrap();
    let refusal = fleet.run_queue([fleet.writer("a", json!({}))], json!({}), json!({}), 2);
    assert_has(text(&refusal["error"]["message"]), "git repository");
}

#[test]
#[cfg_attr(feature = "temporal", ignore = "needs a build without the feature")]
fn a_build_without_temporal_says_how_to_get_it() {
    let fleet = Fleet::new();
    let plan = fleet.queued([fleet.writer("a", json!({}))], json!({}), json!({}));
    assert_has(
        &fleet.refusal(&["run", &plan, "--set", "temporal.address=localhost:7233"]),
        "--features temporal",
    );
    assert_has(&fleet.refusal(&["worker"]), "--features temporal");
    assert_eq!(fleet.starts(), [""; 0]);
}
