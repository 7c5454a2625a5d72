//! After a queue has run: diffs, revisions, rejections, catching up, mending by hand, and pull requests.

use nix::sys::signal::Signal;

use crate::fleet::*;

/// Stands in for `gh`. Like the one in Ubuntu 24.04, it cannot run `gh pr edit`. While `~/limited` exists, it refuses
/// the next call to the API as GitHub does at a secondary rate limit.
const GH: &str = r#"
echo "$*" >> "$HOME/gh.log"
[ "$GCM_INTERACTIVE" = never ] || exit 1
if [ "$1" = api ] && rm "$HOME/limited" 2>/dev/null; then
  printf 'HTTP/2.0 403 Forbidden\nRetry-After: 0\r\n\r\n{}'
  echo 'gh: You have exceeded a secondary rate limit. (HTTP 403)' >&2
  exit 1
fi
for word; do
  case $last in
    --body-file | --field) cp "${word#body=@}" "$HOME/body" ;;
    --head) head=$word ;;
  esac
  last=$word
done
url=https://example.invalid/team/app/pull/1
case "$1 $2" in
  'pr create') touch "$HOME/open-$head"; echo $url ;;
  'pr list') if [ -e "$HOME/open-$head" ]; then echo '[{"number":1,"url":"'$url'"}]'; else echo '[]'; fi ;;
  'api repos/team/app/pulls/1') ;;
  *) exit 1 ;;
esac
"#;

fn queue(more: Value) -> Value {
    json!({"queue": merged(json!({"branch": "landed"}), more), "manager": {"enabled": false}, "retry": {"fixRounds": 0}})
}

fn writer(fleet: &Fleet, id: &str) -> Value {
    fleet.sh(
        id,
        &format!("if [ $TRY = 1 ]; then echo first; else echo second; fi > {id}"),
        json!({}),
    )
}

#[track_caller]
fn landed(fleet: &Fleet) -> String {
    fleet.git(&["diff", "--name-only", "main", "landed"]).replace('\n', " ")
}

fn with_a_remote() -> Fleet {
    let fleet = Fleet::new();
    fleet.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
    fleet.git(&["remote", "add", "origin", "../remote.git"]);
    fleet.executable("bin/gh", GH);
    fleet
}

#[test]
fn a_rejection_takes_back_every_commit_of_a_revised_job_and_only_moves_forward() {
    let fleet = Fleet::new();
    fleet.run_plan([writer(&fleet, "a"), writer(&fleet, "b")], queue(json!({})), 0);
    fleet.run(&["revise", "a", "b", "Say second."], 0);
    fleet.run(&["resume"], 0);
    let before = fleet.git(&["rev-parse", "landed"]);
    let patch = fleet.run(&["diff", "a"], 0).0;
    has(&patch, "+second");
    lacks(&patch, "first");
    fleet.run(&["reject", "a"], 0);
    has(fleet.refusal(&["revise", "a", "x"]), "being rejected");
    let status = fleet.json(&["resume"], 1);
    assert_eq!(
        (
            &job(&status, "a")["status"],
            &job(&status, "a")["rejected"],
            landed(&fleet)
        ),
        (&json!("aborted"), &json!(true), "b".into())
    );
    fleet.git(&["merge-base", "--is-ancestor", &before, "landed"]);
    assert_eq!(fleet.run(&["diff", "a"], 0).0, patch);
    fleet.run(&["queue", "retry"], 0);
    outcomes(&fleet.json(&["resume"], 1), &[("a", "aborted", 2)]);
}

#[test]
fn a_rejection_that_breaks_the_checks_leaves_the_branch_and_says_so() {
    let fleet = Fleet::new();
    let jobs = [
        writer(&fleet, "a"),
        merged(writer(&fleet, "b"), json!({"after": ["a"]})),
    ];
    fleet.run_plan(jobs, queue(json!({"checks": ["test ! -e b || test -e a"]})), 0);
    fleet.run(&["reject", "a"], 0);
    has(fleet.run(&["resume"], 0).0, "reject a left the branch as it was");
    assert_eq!(landed(&fleet), "a b");
}

#[test]
fn a_sync_survives_a_kill_and_a_conflict_is_named() {
    let fleet = Fleet::new();
    let check = format!("test ! -e hotfix || {{ {}; }}", gate("sync"));
    fleet.run_plan([writer(&fleet, "a")], queue(json!({"checks": [check]})), 0);
    fleet.commit("hotfix", "");
    fleet.git(&["switch", "-qc", "elsewhere", "HEAD~"]);
    fleet.run(&["queue", "sync"], 0);
    let running = fleet.start(&["resume"]);
    fleet.until_at("sync");
    running.signal(Signal::SIGKILL);
    drop(running);
    fleet.open("sync");
    fleet.run(&["resume"], 0);
    assert_eq!(
        (landed(&fleet), fleet.git(&["log", "-1", "--format=%s", "landed"])),
        ("a".into(), "Merge main into landed".into())
    );
    lacks(fleet.run(&["diff"], 0).0, "hotfix");
    fleet.git(&["switch", "-q", "main"]);
    fleet.commit("a", "the user's\n");
    let before = fleet.git(&["rev-parse", "landed"]);
    fleet.run(&["queue", "sync"], 0);
    has(&fleet.json(&["resume"], 0)["branchRefusals"], "it conflicts in a");
    assert_eq!(fleet.git(&["rev-parse", "landed"]), before);
}

#[test]
fn a_commit_by_hand_on_a_failed_jobs_branch_lands_with_no_model_call() {
    let fleet = Fleet::new();
    let failing = merged(writer(&fleet, "a"), accepting(json!({"commands": ["test -e mended"]})));
    // The other job keeps the batch open, and so the failed one keeps its folder.
    let asking = fleet.sh("b", "report blocked 'Which one do you mean?'", json!({}));
    let plan = fleet.plain([failing, asking], queue(json!({})));
    let status = fleet.json(&["run", &plan], 3);
    has(fleet.run(&["diff", "a"], 0).0, "+first");
    lacks(fleet.run(&["show", "a"], 0).0, "worktrees");
    fleet.git(&["switch", "-q", job(&status, "a")["branch"].as_str().unwrap()]);
    fleet.commit("mended", "");
    fleet.git(&["switch", "-q", "main"]);
    fleet.run(&["queue", "amend", &plan], 0);
    fleet.run(&["resume"], 3);
    assert_eq!(
        (landed(&fleet), sorted(fleet.starts())),
        ("a mended".into(), vec!["a".into(), "b".into()])
    );
}

#[test]
fn a_commits_message_is_the_templates_or_else_claims_nothing() {
    let fleet = Fleet::new();
    let jobs = [fleet.sh(
        "a",
        "touch a; report completed 'Add the parser, and all tests pass.'",
        json!({}),
    )];
    let status = fleet.run_plan(jobs, queue(json!({})), 0);
    let expected = format!(
        "Add the parser\n\nJob: a\nBatch: {}\nModel: scripted/worker",
        status["batchId"].as_str().unwrap()
    );
    assert_eq!(fleet.git(&["log", "-1", "--format=%B", "landed"]), expected);
    let row = merged(writer(&fleet, "b"), json!({"vars": {"ticket": "T-7"}}));
    has(
        fleet.refusal(&[
            "run",
            &fleet.plain([row.clone()], queue(json!({"commitTemplate": "{{tiket}}"}))),
        ]),
        "`tiket`",
    );
    fleet.run_plan([row], queue(json!({"commitTemplate": "{{ticket}}: do {{id}}"})), 0);
    assert_eq!(fleet.git(&["log", "-1", "--format=%s", "landed"]), "T-7: do b");
}

#[test]
fn publishing_again_updates_the_request_and_never_forces() {
    let fleet = with_a_remote();
    let jobs = [
        fleet.job(
            "a",
            [write("a", ""), report("completed", "Fixes #12, cc @octocat")],
            json!({}),
        ),
        fleet.job("b", [report("error", "No luck.")], json!({})),
    ];
    // One after the other, the jobs share a pi.
    fleet.batch(jobs, merged(queue(json!({})), json!({"concurrency": 1})), 1);
    has(
        fleet.run(&["publish", "--draft"], 0).0,
        "Opened https://example.invalid/team/app/pull/1",
    );
    fleet.file("body", "The earlier body.");
    fleet.commit("hotfix", "");
    let (said, warned) = fleet.run(&["publish"], 0);
    has(said, "Updated");
    has(warned, "1 commit behind main");
    has(fleet.read("../gh.log"), "--base main --draft");
    let body = fleet.read("../body");
    for part in ["## Failed, and not included (1)", "## Claimed by the model", "$0.0030"] {
        has(&body, part);
    }
    lacks(&body, "@octocat");
    lacks(&body, "#12");
    has(fleet.read("../gh.log"), "--hostname example.invalid --method PATCH");
    fleet.git(&["push", "-qf", "origin", "main:landed"]);
    has(fleet.refusal(&["publish"]), "they are left alone");
    has(
        fleet.git(&["ls-remote", "origin", "landed"]),
        &fleet.git(&["rev-parse", "main"]),
    );
}

#[test]
fn among_several_remotes_gh_is_told_the_one_that_was_pushed_to() {
    let fleet = with_a_remote();
    fleet.git(&["remote", "add", "mine", "https://example.invalid/team/app.git"]);
    fleet.git(&["remote", "set-url", "--push", "mine", "../remote.git"]);
    fleet.run_plan([writer(&fleet, "a")], queue(json!({})), 0);
    fleet.run(&["publish", "--remote", "mine"], 0);
    has(fleet.run(&["publish", "--remote", "mine"], 0).0, "Updated");
    for call in fleet.read("../gh.log").lines() {
        assert_eq!(
            call.ends_with("--repo example.invalid/team/app"),
            call.starts_with("pr "),
            "{call}"
        );
    }
}

#[test]
fn a_request_names_the_checks_of_every_rerun() {
    let fleet = with_a_remote();
    let checked = |id: &str, passing_run: u32| {
        let script = format!("[ $TRY != {passing_run} ] || touch {id}");
        fleet.sh(id, &script, accepting(json!({"commands": [format!("ls {id}")]})))
    };
    let jobs = [writer(&fleet, "a"), checked("b", 2), checked("c", 3)];
    fleet.run_plan(jobs, queue(json!({})), 1);
    fleet.run(&["rerun", "failed"], 1);
    fleet.run(&["rerun", "failed"], 0);
    fleet.run(&["publish"], 0);
    let body = fleet.read("../body");
    has(&body, "ls b");
    has(&body, "ls c");
}

#[test]
fn each_job_can_have_a_request_of_its_own() {
    let fleet = with_a_remote();
    fleet.run_plan([writer(&fleet, "a"), writer(&fleet, "b")], queue(json!({})), 0);
    fleet.run(&["publish", "--each"], 0);
    fleet.run(&["revise", "b", "Say second."], 0);
    fleet.run(&["resume"], 0);
    fleet.file("limited", "");
    let (said, warned) = fleet.run(&["publish", "--each"], 0);
    has(warned, "GitHub's rate limit is reached; landed-a is tried again");
    assert_eq!(
        (
            said.matches("Updated").count(),
            fleet.read("../gh.log").matches("PATCH").count()
        ),
        (2, 3)
    );
    let commits = |job: &str| {
        fleet
            .git(&["log", "--format=", "--name-only", &format!("main..origin/landed-{job}")])
            .replace('\n', "")
    };
    assert_eq!([commits("a"), commits("b")], ["a", "bb"]);
    assert_eq!(fleet.read("../gh.log").matches("pr create").count(), 2);
}
