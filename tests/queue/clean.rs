//! `pi-actors clean`

use std::path::Path;

use crate::fleet::*;

#[test]
fn a_finished_batch_goes_with_its_job_branches_and_a_dry_run_only_says_so() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.writer("a", json!({})),
        fleet.sh("v", "true", json!({"kind": "check"})),
    ];
    let status = fleet.run_queue(jobs, json!({}), json!({}), 0);
    let folder = Path::new(text(&status["batchDir"]));
    let branches = fleet.branches();
    assert_eq!(
        fleet.json(&["clean", "--dry-run"], 0)["removed"],
        json!([status["batchId"]])
    );
    assert!(folder.exists() && fleet.branches() == branches);
    assert_eq!(fleet.json(&["clean"], 0)["removed"], json!([status["batchId"]]));
    assert!(!folder.exists());
    assert_eq!(fleet.branches(), ["main", BRANCH]);
    assert_eq!(fleet.landed(), ["a"]);
    fleet.run(&["status"], 2);
}

#[test]
fn unlanded_work_is_spared_unless_forced() {
    let fleet = Fleet::new();
    fleet.run_queue(
        [fleet.sh("a", "echo half > a.txt; report error No.", json!({}))],
        json!({}),
        json!({}),
        1,
    );
    assert_has(&fleet.run(&["clean"], 0).0, "never landed");
    fleet.run(&["clean", "--force", "--dry-run"], 0);
    assert_eq!(fleet.saved("a", "a.txt"), "half");
    fleet.run(&["clean", "--force"], 0);
    assert_eq!(fleet.branches(), ["main", BRANCH]);
}

#[test]
fn a_batch_whose_branch_was_merged_and_deleted_has_nothing_to_spare() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.writer("a", json!({})),
        fleet.sh("idle", "report error No.", json!({})),
    ];
    fleet.run_queue(jobs, json!({}), json!({}), 1);
    fleet.git(&["merge", "-q", BRANCH]);
    fleet.git(&["branch", "-qd", BRANCH]);
    assert_eq!(fleet.json(&["clean"], 0)["kept"], json!({}));
    assert_eq!(fleet.branches(), ["main"]);
}

#[test]
fn a_job_branch_that_the_user_has_checked_out_is_not_deleted() {
    let fleet = Fleet::new();
    let status = fleet.run_queue([fleet.writer("a", json!({}))], json!({}), json!({}), 0);
    fleet.git(&["checkout", "-q", text(&job(&status, "a")["branch"])]);
    let before = fleet.checkout();
    fleet.run(&["clean", "--force"], 0);
    assert_eq!(fleet.checkout(), before);
}

#[test]
fn a_running_batch_is_left_alone_even_when_forced_and_a_finished_plain_one_goes() {
    let fleet = Fleet::new();
    let plain = fleet.json(&["run", &fleet.plain([fleet.writer("p", json!({}))], json!({}))], 0);
    let plan = fleet.queued([fleet.sh("a", "touch a.txt; hold a", json!({}))], json!({}), json!({}));
    let running = fleet.start(&["run", &plan]);
    fleet.until_held("a");
    assert_eq!(
        fleet.json(&["clean", "--force"], 0)["removed"],
        json!([plain["batchId"]])
    );
    assert_eq!(
        fleet.json(&["clean", "--force", "--batch", text(&fleet.status()["batchId"])], 0)["removed"],
        json!([])
    );
    fleet.release("a");
    running.ends_with(0);
    assert_eq!(
        (fleet.changed(), fleet.read("p.txt")),
        (vec!["a.txt".into()], "1\n".into())
    );
}
