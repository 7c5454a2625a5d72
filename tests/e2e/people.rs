//! Jobs that need a person: questions, dialogs and a first prompt that leads nowhere.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    shortcuts::{in_turn, shell_job},
    support::*,
};

const QUESTION: &str = "Which database should I use?\n1. SQLite\n2. Postgres";

/// Gives the workers a tool `ask`, whose result is the value of this expression.
fn with_dialog(expression: &str) -> Project {
    let project = Project::new();
    project.extend_workers(&format!(
        "pi.registerTool({{name: 'ask', label: 'Ask', description: 'Asks.', parameters: {{type: 'object', properties: {{}}}},
            execute: async (_id, _input, _signal, _update, {{ui}}) => ({{content: [{{type: 'text', text: `got ${{{expression}}}`}}]}})}});"
    ));
    project
}

fn asker(project: &Project) -> [Value; 1] {
    [project.job("a", [tool("ask", json!({})), done()], json!({}))]
}

#[track_caller]
fn until_asked(project: &Project, question: &str) -> Value {
    until(question, || project.row("a")["question"].to_string().contains(question));
    project.row("a")
}

#[test]
fn a_question_frees_its_slot_and_an_answer_by_number_continues_its_session() {
    let project = Project::new();
    let jobs = [
        project.job("asks", [say(QUESTION), done()], json!({})),
        shell_job("other", "", json!({})),
        shell_job("next", "", json!({"after": ["asks"]})),
    ];
    let plan = project.plan(jobs, json!({"concurrency": 1, "retry": {"maxAttempts": 1}}));
    has(project.run(&["run", &plan], 3).0, "pi-actors answer asks");
    project.assert_no_process_is_left();
    let status = project.status();
    assert_eq!(
        (&status["reason"], &job(&status, "asks")["waitingFor"]),
        (&json!("blocked"), &json!("question"))
    );
    assert_eq!(job(&status, "asks")["choices"], json!(["SQLite", "Postgres"]));
    outcomes(
        &status,
        &[("asks", "blocked", 1), ("other", "success", 1), ("next", "queued", 0)],
    );
    has(project.refusal(&["answer", "other", "yes"]), "asked nothing");
    has(project.refusal(&["answer", "asks", " "]), "empty");

    project.run(&["answer", "asks", "2"], 0);
    outcomes(
        &project.json(&["resume"], 0),
        &[("asks", "success", 2), ("next", "success", 1)],
    );
    let told = project.last_told("asks");
    let (before, answer) = told.split_once("The user answers").unwrap();
    has(before, "Which database");
    has(answer, "Postgres");
}

#[test]
fn a_blocked_report_or_a_chinese_question_blocks_and_a_sign_off_or_an_earlier_question_does_not() {
    let project = Project::new();
    let blocked = json!({"status": "blocked", "summary": "Stuck.", "userActionRequired": "Give me the token."});
    let jobs = [
        project.job("report", [tool("job_report", blocked)], json!({})),
        project.job(
            "chinese",
            [say("请问要用哪个数据库？\n1. SQLite\n2. Postgres")],
            json!({}),
        ),
        project.job(
            "sign-off",
            [say("All done. Let me know if you want more. Anything else?")],
            json!({}),
        ),
        project.job(
            "earlier",
            [
                Reply {
                    text: QUESTION.into(),
                    ..bash("true")
                },
                done(),
            ],
            json!({}),
        ),
    ];
    let status = project.batch(jobs, in_turn(), 3);
    assert_eq!(
        column(&status["jobs"], "status"),
        ["blocked", "blocked", "success", "success"]
    );
    has(&job(&status, "report")["question"], "Give me the token.");
    assert_eq!(job(&status, "chinese")["choices"], json!(["SQLite", "Postgres"]));
}

#[test]
fn an_answer_reaches_a_batch_that_is_still_running() {
    let project = Project::new();
    let jobs = [
        project.job("a", [say(QUESTION), bash("touch ~/notes/open-b"), done()], json!({})),
        shell_job("b", &gate("b"), json!({})),
    ];
    let run = project.start_batch(jobs, json!({}));
    project.until_job("a", "waitingFor", "question");
    project.run(&["answer", "a", "-- neither, use files"], 0);
    run.ends_with(0);
    has(project.last_told("a"), "-- neither, use files");
}

#[test]
fn on_question_fails_a_job_or_tells_it_once_to_proceed() {
    let project = Project::new();
    let mode = |mode| json!({"worker": {"onQuestion": mode}});
    let jobs = [
        project.job("fails", [say(QUESTION)], mode("fail")),
        project.job("proceeds", [say(QUESTION), done()], mode("proceed")),
        project.job("insists", [say(QUESTION)], mode("proceed")),
    ];
    let status = project.batch(jobs, in_turn(), 1);
    assert_eq!(column(&status["jobs"], "status"), ["error", "success", "error"]);
    assert_eq!(
        ["fails", "proceeds", "insists"].map(|id| project.provider.calls_to(id).len()),
        [1, 2, 2]
    );
    has(project.last_told("proceeds"), "own judgement");
}

#[test]
fn every_kind_of_dialog_is_answered_in_the_same_process() {
    let project = with_dialog(
        "[await ui.confirm('Sure', 'Really'), await ui.select('Pick', ['red', 'blue']), await ui.input('Name'), await ui.editor('Edit', '')]",
    );
    let run = project.start_batch(asker(&project), json!({}));
    let row = until_asked(&project, "Sure");
    assert_eq!(
        (&row["status"], &row["waitingFor"]),
        (&json!("blocked"), &json!("dialog"))
    );
    has(project.refusal(&["answer", "a", "perhaps"]), "yes");
    for (question, answer) in [("Sure", "yes"), ("Pick", "2"), ("Name", "Ada"), ("Edit", "prose")] {
        until_asked(&project, question);
        project.run(&["answer", "a", answer], 0);
    }
    outcomes(&run.status(0), &[("a", "success", 1)]);
    has(project.last_told("a"), "got true,blue,Ada,prose");
}

#[test]
fn nested_dialogs_are_answered_newest_first() {
    let project = with_dialog("await Promise.all([ui.input('Outer'), ui.input('Inner')])");
    let run = project.start_batch(asker(&project), json!({}));
    for (question, answer) in [("Inner", "in"), ("Outer", "out")] {
        assert_eq!(until_asked(&project, question)["status"], "blocked");
        project.run(&["answer", "a", answer], 0);
    }
    run.ends_with(0);
    has(project.last_told("a"), "got out,in");
}

#[test]
fn an_unanswered_dialog_is_no_stall_and_is_cancelled_at_its_limit_or_at_once_with_no_one_to_ask() {
    let project = with_dialog("await ui.confirm('Sure', 'Really')");
    let asking = |id, keys| project.job(id, [tool("ask", json!({})), done()], keys);
    let jobs = [
        asking("waits", json!({"limits": {"dialog": "4s", "toolSilence": "3s"}})),
        asking("declines", json!({"worker": {"onQuestion": "fail"}})),
    ];
    let status = project.batch(jobs, json!({"retry": {"maxAttempts": 1}}), 0);
    assert_eq!(column(&events_of(&status, "job_blocked").into(), "jobId"), ["waits"]);
    for id in ["waits", "declines"] {
        has(project.last_told(id), "got false");
        has(&job(&status, id)["warnings"], "Sure");
    }
}

#[test]
fn a_dead_worker_never_stays_on_a_dialog() {
    let project = with_dialog(
        "(await import('node:fs')).writeFileSync(process.env.HOME + '/notes/pid', `${process.pid}`), await ui.input('Name')",
    );
    let run = project.start_batch(asker(&project), json!({"retry": {"maxAttempts": 1}}));
    until_asked(&project, "Name");
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(project.read(project.notes.join("pid")).parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    let status = run.status(1);
    outcomes(&status, &[("a", "worker_incomplete", 1)]);
    assert_eq!(job(&status, "a")["waitingFor"], Value::Null);
}

#[test]
fn a_dialog_does_not_outlive_its_supervisor() {
    let project = with_dialog("await ui.input('Name')");
    let run = project.start_batch(asker(&project), json!({}));
    until_asked(&project, "Name");
    drop(run);
    assert_eq!(project.row("a")["waitingFor"], Value::Null);
    until("pi had gone", || project.processes().is_empty());
}

#[test]
fn a_prompt_that_begins_no_turn_is_shown_and_then_a_launch_error() {
    let project = Project::new();
    let accept = r#"echo '{"type":"response","command":"prompt","success":true}'; cat >/dev/null"#;
    let command = format!("if [ -z \"$PI_JOB_ID\" ]; then exec {STAND_IN:?}; fi; read -r prompt; {accept}");
    let keys =
        json!({"worker": {"command": ["sh", "-c", command]}, "limits": {"startup": "8s"}, "retry": {"maxAttempts": 1}});
    let status = project.batch([json!({"id": "a", "prompt": "x"})], keys, 1);
    outcomes(&status, &[("a", "launch_error", 1)]);
    assert_eq!(
        events_of(&status, "job_blocked")[0]["data"]["waitingFor"],
        "first-prompt"
    );
}

#[test]
fn changes_of_activity_alone_are_published_at_a_bounded_rate() {
    let project = Project::new();
    let chatter = r#"seq 2000 | sed 's/.*/{"type":"tool_execution_start","toolCallId":"c","toolName":"bash","args":{"command":"step &"}}/'"#;
    let command = format!(
        r#"[ -z "$PI_JOB_ID" ] || {{ echo '{{"type":"turn_start"}}'; {chatter}; {}; }}; exec {STAND_IN:?}"#,
        gate("a")
    );
    let run = project.start_batch(
        [json!({"id": "a", "prompt": "x"})],
        json!({"worker": {"command": ["sh", "-c", command]}}),
    );
    until("the latest activity showed", || {
        project.row("a")["activity"].to_string().contains("step 2000")
    });
    project.open("a");
    assert!(events_of(&run.status(0), "job_activity").len() < 100);
}

#[test]
fn notify_is_told_when_a_job_blocks_and_when_a_batch_pauses_or_ends() {
    let project = Project::new();
    project.configure("notify.command = 'cat >>../told'");
    project.run_one([say(QUESTION), done()], json!({}), json!({}), 3);
    project.run(&["answer", "a", "1"], 0);
    project.run(&["resume"], 0);
    let told: Value = project
        .read("../told")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(column(&told, "type"), ["job_blocked", "batch_paused", "batch_finished"]);
    has(&told[0], "Which database");
    has(&told[0]["command"], "pi-actors answer a TEXT --batch ");
}

#[test]
fn a_notification_that_fails_holds_no_batch_up_and_arrives_with_the_next_one() {
    let project = Project::new();
    project.configure("notify.command = 'test -e ../up && cat >>../told'");
    let first = project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    project.file("up", "");
    let second = project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    let told = project.read("../told");
    let told: Value = told
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(
        json!(column(&told, "batchId")),
        json!([first["batchId"], second["batchId"]])
    );
}
