//! After a queue has run: diffs, revisions, rejections, catching up, mending by hand, and pull requests.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Stands in for `gh`. Like the one in Ubuntu 24.04, it cannot run `gh pr edit`. While `~/limited` exists, it refuses
/// the next call to the API as GitHub does at a secondary rate limit.
const GH: &str = r#"#!/bin/sh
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

fn writer(project: &Project, id: &str) -> Value {
    project.job(
        id,
        [write(id, "first\n"), done(), write(id, "second\n"), done()],
        json!({}),
    )
}

#[track_caller]
fn landed(project: &Project) -> String {
    project
        .git(&["diff", "--name-only", "main", "landed"])
        .replace('\n', " ")
}

fn with_a_remote(mut project: Project) -> Project {
    project.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
    project.git(&["remote", "add", "origin", "../remote.git"]);
    std::fs::set_permissions(project.file("bin/gh", GH), std::fs::Permissions::from_mode(0o755)).unwrap();
    project.put_bin_on_path();
    project
}

#[test]
fn a_rejection_takes_back_every_commit_of_a_revised_job_and_only_moves_forward() {
    let project = Project::new();
    project.batch([writer(&project, "a"), writer(&project, "b")], queue(json!({})), 0);
    project.run(&["revise", "a", "b", "Say second."], 0);
    project.run(&["resume"], 0);
    let before = project.git(&["rev-parse", "landed"]);
    let patch = project.run(&["diff", "a"], 0).0;
    has(&patch, "+second");
    lacks(&patch, "first");
    project.run(&["reject", "a"], 0);
    has(project.refusal(&["revise", "a", "x"]), "being rejected");
    let status = project.json(&["resume"], 1);
    assert_eq!(
        (
            &job(&status, "a")["status"],
            &job(&status, "a")["rejected"],
            landed(&project)
        ),
        (&json!("aborted"), &json!(true), "b".into())
    );
    project.git(&["merge-base", "--is-ancestor", &before, "landed"]);
    assert_eq!(project.run(&["diff", "a"], 0).0, patch);
    project.run(&["queue", "retry"], 0);
    outcomes(&project.json(&["resume"], 1), &[("a", "aborted", 2)]);
}

#[test]
fn a_rejection_that_breaks_the_checks_leaves_the_branch_and_says_so() {
    let project = Project::new();
    let jobs = [
        writer(&project, "a"),
        merged(writer(&project, "b"), json!({"after": ["a"]})),
    ];
    project.batch(jobs, queue(json!({"checks": ["test ! -e b || test -e a"]})), 0);
    project.run(&["reject", "a"], 0);
    has(project.run(&["resume"], 0).0, "reject a left the branch as it was");
    assert_eq!(landed(&project), "a b");
}

#[test]
fn a_sync_survives_a_kill_and_a_conflict_is_named() {
    let project = Project::new();
    let check = format!("test ! -e hotfix || {{ {}; }}", gate("sync"));
    project.batch([writer(&project, "a")], queue(json!({"checks": [check]})), 0);
    project.commit("hotfix", "");
    project.git(&["switch", "-qc", "elsewhere", "HEAD~"]);
    project.run(&["queue", "sync"], 0);
    let running = project.start(&["resume"]);
    project.until_at("sync");
    running.signal(Signal::SIGKILL);
    drop(running);
    project.open("sync");
    project.run(&["resume"], 0);
    assert_eq!(
        (landed(&project), project.git(&["log", "-1", "--format=%s", "landed"])),
        ("a".into(), "Merge main into landed".into())
    );
    lacks(project.run(&["diff"], 0).0, "hotfix");
    project.git(&["switch", "-q", "main"]);
    project.commit("a", "the user's\n");
    let before = project.git(&["rev-parse", "landed"]);
    project.run(&["queue", "sync"], 0);
    has(&project.json(&["resume"], 0)["branchRefusals"], "it conflicts in a");
    assert_eq!(project.git(&["rev-parse", "landed"]), before);
}

#[test]
fn a_commit_by_hand_on_a_failed_jobs_branch_lands_with_no_model_call() {
    let project = Project::new();
    let failing = merged(
        writer(&project, "a"),
        accepting(json!({"commands": ["test -e mended"]})),
    );
    // The other job keeps the batch open, and so the failed one keeps its folder.
    let asking = project.job("b", [say("Which one do you mean?")], json!({}));
    let plan = project.plan([failing, asking], queue(json!({})));
    let status = project.json(&["run", &plan], 3);
    has(project.run(&["diff", "a"], 0).0, "+first");
    lacks(project.run(&["show", "a"], 0).0, "worktrees");
    project.git(&["switch", "-q", job(&status, "a")["branch"].as_str().unwrap()]);
    project.commit("mended", "");
    project.git(&["switch", "-q", "main"]);
    project.run(&["queue", "amend", &plan], 0);
    project.run(&["resume"], 3);
    assert_eq!(
        (landed(&project), project.provider.calls_to("a").len()),
        ("a mended".into(), 2)
    );
}

#[test]
fn a_commits_message_is_the_templates_or_else_claims_nothing() {
    let project = Project::new();
    let jobs = [project.job(
        "a",
        [
            write("a", ""),
            report("completed", "Add the parser, and all tests pass."),
        ],
        json!({}),
    )];
    let status = project.batch(jobs, queue(json!({})), 0);
    let expected = format!(
        "Add the parser\n\nJob: a\nBatch: {}\nModel: scripted/worker",
        status["batchId"].as_str().unwrap()
    );
    assert_eq!(project.git(&["log", "-1", "--format=%B", "landed"]), expected);
    let row = merged(writer(&project, "b"), json!({"vars": {"ticket": "T-7"}}));
    has(
        project.refusal(&[
            "run",
            &project.plan([row.clone()], queue(json!({"commitTemplate": "{{tiket}}"}))),
        ]),
        "`tiket`",
    );
    project.batch([row], queue(json!({"commitTemplate": "{{ticket}}: do {{id}}"})), 0);
    assert_eq!(project.git(&["log", "-1", "--format=%s", "landed"]), "T-7: do b");
}

#[test]
fn publishing_again_updates_the_request_and_never_forces() {
    let project = with_a_remote(Project::new());
    let jobs = [
        project.job(
            "a",
            [write("a", ""), report("completed", "Fixes #12, cc @octocat")],
            json!({}),
        ),
        project.job("b", [report("error", "No luck.")], json!({})),
    ];
    project.batch(jobs, queue(json!({})), 1);
    has(
        project.run(&["publish", "--draft"], 0).0,
        "Opened https://example.invalid/team/app/pull/1",
    );
    project.file("body", "The earlier body.");
    project.commit("hotfix", "");
    let (said, warned) = project.run(&["publish"], 0);
    has(said, "Updated");
    has(warned, "1 commit behind main");
    has(project.read("../gh.log"), "--base main --draft");
    let body = project.read("../body");
    for part in ["## Failed, and not included (1)", "## Claimed by the model", "$0.0030"] {
        has(&body, part);
    }
    lacks(&body, "@octocat");
    lacks(&body, "#12");
    has(project.read("../gh.log"), "--hostname example.invalid --method PATCH");
    project.git(&["push", "-qf", "origin", "main:landed"]);
    has(project.refusal(&["publish"]), "they are left alone");
    has(
        project.git(&["ls-remote", "origin", "landed"]),
        &project.git(&["rev-parse", "main"]),
    );
}

#[test]
fn among_several_remotes_gh_is_told_the_one_that_was_pushed_to() {
    let project = with_a_remote(Project::new());
    project.git(&["remote", "add", "mine", "https://example.invalid/team/app.git"]);
    project.git(&["remote", "set-url", "--push", "mine", "../remote.git"]);
    project.batch([writer(&project, "a")], queue(json!({})), 0);
    project.run(&["publish", "--remote", "mine"], 0);
    has(project.run(&["publish", "--remote", "mine"], 0).0, "Updated");
    for call in project.read("../gh.log").lines() {
        assert_eq!(
            call.ends_with("--repo example.invalid/team/app"),
            call.starts_with("pr "),
            "{call}"
        );
    }
}

#[test]
fn a_request_names_the_checks_of_every_rerun() {
    let project = with_a_remote(Project::new());
    let checked =
        |id: &str, replies: Vec<_>| project.job(id, replies, json!({"acceptance": {"commands": [format!("ls {id}")]}}));
    let jobs = [
        writer(&project, "a"),
        checked("b", vec![done(), write("b", ""), done()]),
        checked("c", vec![done(), done(), write("c", ""), done()]),
    ];
    project.batch(jobs, queue(json!({})), 1);
    project.run(&["rerun", "failed"], 1);
    project.run(&["rerun", "failed"], 0);
    project.run(&["publish"], 0);
    let body = project.read("../body");
    has(&body, "ls b");
    has(&body, "ls c");
}

#[test]
fn each_job_can_have_a_request_of_its_own() {
    let project = with_a_remote(Project::new());
    project.batch([writer(&project, "a"), writer(&project, "b")], queue(json!({})), 0);
    project.run(&["publish", "--each"], 0);
    project.run(&["revise", "b", "Say second."], 0);
    project.run(&["resume"], 0);
    project.file("limited", "");
    let (said, warned) = project.run(&["publish", "--each"], 0);
    has(warned, "GitHub's rate limit is reached; landed-a is tried again");
    assert_eq!(
        (
            said.matches("Updated").count(),
            project.read("../gh.log").matches("PATCH").count()
        ),
        (2, 3)
    );
    let commits = |job: &str| {
        project
            .git(&["log", "--format=", "--name-only", &format!("main..origin/landed-{job}")])
            .replace('\n', "")
    };
    assert_eq!([commits("a"), commits("b")], ["a", "bb"]);
    assert_eq!(project.read("../gh.log").matches("pr create").count(), 2);
}
