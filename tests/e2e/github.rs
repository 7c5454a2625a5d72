//! From a labelled issue to its pull request, with the real `gh`.

use std::time::Duration;

use serde_json::json;

use crate::{
    github_server::GitHub,
    manual::blocks,
    service::{batches, until_statuses},
    support::*,
};

#[test]
#[ignore = "needs gh"]
fn the_guides_issue_gets_its_question_answered_and_one_pull_request_that_follows_reviews() {
    let mut project = Project::new();
    let [plan, settings] = &blocks("docs/guides/issues-to-pull-requests.md", "toml")[..2] else {
        panic!("the guide has changed")
    };
    project.commit("plans/issue.toml", &plan.replace("npm test", "test -e README.md"));
    project.commit("README.md", "A project.\n");
    let settings = settings.replace("publish = true", "publish = true\nevery = '1s'");
    project.commit("pi-actors.toml", &(project.read("pi-actors.toml") + &settings));
    let github = GitHub::start(&mut project);
    let replies = [
        report("blocked", "Which database?"),
        bash("echo \"sqlite$GH_TOKEN\" > choice"),
        done(),
        write("notes", "Why sqlite.\n"),
        done(),
    ];
    project.provider.in_order("issue", replies.into());
    github.repository().loses_an_answer = true;
    github.repository().open_issue("maintainer", "Store it", &cue("issue"));
    let server = project.serve(&[]);
    until("the question was shown", || {
        github.first_comment(1).contains("Which database?")
    });
    drop(server);

    github.repository().comment(1, "stranger", &json!("Use mine."));
    github.repository().comment(1, "maintainer", &json!("Use sqlite."));
    let _server = project.serve(&[]);
    until("the pull request was shown", || {
        github.first_comment(1).contains("/pull/1")
    });
    has(github.first_comment(1), "Proof: checked");
    has(project.last_told("issue"), "Use sqlite.");
    lacks(project.last_told("issue"), "Use mine.");
    let pushed = |file: &str| project.git(&["-C", "../remote.git", "ls-tree", "pi-actors/issue-1", file]);
    assert_eq!(project.git(&["show", "pi-actors/issue-1:choice"]), "sqlite");

    let review = |id: u32, author: &str, body: &str| json!({"id": id, "user": {"login": author}, "state": "CHANGES_REQUESTED", "body": body});
    github.repository().reviews = vec![
        review(1, "stranger", "Add my key."),
        review(2, "maintainer", "Say why."),
    ];
    until("the revision was pushed", || !pushed("notes").is_empty());
    has(project.last_told("issue"), "Say why.");
    lacks(project.last_told("issue"), "Add my key.");
    let repository = github.repository();
    assert_eq!(column(&json!(repository.pull_requests), "title"), ["Store it"]);
    assert_eq!(repository.issues[0]["comments"].as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "needs gh"]
fn an_issue_runs_as_it_stood_when_a_writer_labelled_it_and_a_rate_limit_is_waited_out() {
    let mut project = Project::new();
    let tracker = "[[serve.trackers]]\nplan = 'issue.toml'\nlabel = 'agent'\nevery = '1s'";
    project.write("pi-actors.toml", format!("worker.command = [{STAND_IN:?}]\n{tracker}"));
    project.write("issue.toml", "promptTemplate = '{{title}}: {{body}}'");
    let github = GitHub::start(&mut project);
    {
        let mut repository = github.repository();
        repository.is_limited = true;
        repository.open_issue("stranger", "Unasked", "");
        repository.open_issue("maintainer", "A pull request", "")["pull_request"] = json!({});
        let edited = repository.open_issue("maintainer", "New title", "New body");
        let later = "2025-01-01T11:00:00Z";
        edited["updated_at"] = json!(later);
        edited["edits"] = json!([{"editedAt": later, "diff": "New body"}, {"editedAt": "2025-01-01T09:00:00Z", "diff": "stand-in: wait"}]);
        let renaming = json!({"event": "renamed", "created_at": later, "rename": {"from": "Old title"}});
        edited["events"].as_array_mut().unwrap().push(renaming);
    }
    let _server = project.serve(&[]);
    project.until_job("3", "activity", "waiting for the model");
    has(
        project.read(artifact(&batches(&project)[0], "plan.json")),
        "Old title: stand-in: wait",
    );
    let requests = github.repository().requests.clone();
    assert!(requests[1].0 - requests[0].0 >= Duration::from_secs(3), "{requests:?}");

    github.repository().issues[2]["labels"] = json!([]);
    until("the cancellation was shown", || {
        github.first_comment(3).contains("aborted")
    });
    github.repository().issues[2]["labels"] = json!([{"name": "agent"}]);
    github.repository().open_issue("maintainer", "Last", "");
    until_statuses(&project, &["aborted", "success"]);
    assert_eq!(github.first_comment(1), "");
}

#[test]
#[ignore = "needs gh"]
fn following_a_request_sends_failed_ci_back_twice_and_ends_with_the_merge() {
    let mut project = Project::new();
    let github = GitHub::start(&mut project);
    project.provider.script("a", |call| match call.ordinal % 2 {
        0 => write("file", &call.ordinal.to_string()),
        _ => done(),
    });
    let queue = json!({"queue": {"branch": "landed"}, "manager": {"enabled": false}});
    project.batch([json!({"id": "a", "prompt": cue("a")})], queue, 0);
    github.repository().is_ci_red = true;
    let following = project.start(&["publish", "--follow"]);
    until("two revisions were pushed", || {
        following.output().1.matches("the branch is pushed").count() == 2
    });
    let looks = || {
        github
            .repository()
            .requests
            .iter()
            .filter(|(_, path)| path.contains("/reviews"))
            .count()
    };
    let so_far = looks();
    until("it looked again", || looks() > so_far);
    github.repository().is_merged = true;
    following.ends_with(0);
    has(project.last_told("a"), "Too long a line");
    assert_eq!(project.git(&["-C", "../remote.git", "show", "landed:file"]), "4");
    assert_eq!(github.repository().pull_requests.len(), 1);
}
