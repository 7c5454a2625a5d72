//! `queue_start`, `/queue` and `/task manage`.

use serde_json::json;

use crate::{pi::Pi, support::*};

fn hand_over(pi: &mut Pi, plan: &str, confirmed: bool, meanwhile: impl FnOnce()) -> String {
    pi.begin("queue_start", json!({"plan": plan}));
    let question = pi.next(&[r#""method":"confirm""#, "Lands on: work"]);
    meanwhile();
    pi.send(json!({"type": "extension_ui_response", "id": question["id"], "confirmed": confirmed}));
    pi.result().0
}

#[test]
fn only_the_plan_that_the_user_confirmed_starts() {
    let project = Project::new();
    let plan = |prompt| project.plan([json!({"prompt": prompt})], json!({"queue": {"branch": "work"}}));
    let mut pi = Pi::start(&project);
    has(hand_over(&mut pi, &plan("x"), false, || ()), "did not confirm");
    has(hand_over(&mut pi, &plan("x"), true, || _ = plan("y")), "changed");
    project.run(&["status"], 2);
}

#[test]
fn a_queue_wakes_the_chat_for_a_question_and_at_its_end_and_the_chat_can_manage_it() {
    let project = Project::new();
    let asks = project.job(
        "a",
        [
            bash(&gate("a")),
            report("blocked", "Which colour?"),
            write("a.txt", "x"),
            done(),
        ],
        json!({}),
    );
    let plan = project.plan(
        [asks],
        json!({"queue": {"branch": "work"}, "manager": {"enabled": false}}),
    );
    let mut pi = Pi::start(&project);
    has(hand_over(&mut pi, &plan, true, || ()), "has started");
    project.open("a");
    has(pi.wake(), "a blocked: Which colour?");
    has(pi.notice("/queue", "blocked"), "Which colour?");
    pi.notice("/queue answer a -a deep  blue", "applied");
    has(pi.wake(), "1 success");
    has(project.last_told("a"), "-a deep  blue");

    lacks(&pi.next_request()["tools"], "queue_control");
    pi.type_in("/task manage");
    pi.next(&["message_end", "Group failures"]);
    project.provider.in_order("b", vec![bash(&gate("b")), done()]);
    has(
        pi.call(
            "queue_control",
            json!({"action": "add", "jobs": [{"prompt": "x", "worker": {}}]}),
        )
        .0,
        "not `worker`",
    );
    has(
        pi.call(
            "queue_control",
            json!({"action": "add", "jobs": [{"id": "b", "prompt": cue("b")}]}),
        )
        .0,
        "applied",
    );
    let job = json!({"id": "c", "prompt": "x", "acceptance": {"commands": ["make check"]}});
    pi.begin("queue_control", json!({"action": "add", "jobs": [job]}));
    let question = pi.next(&[r#""method":"confirm""#, "$ make check"]);
    pi.send(json!({"type": "extension_ui_response", "id": question["id"], "confirmed": false}));
    has(pi.result().0, "did not confirm");
    project.open("b");
    has(pi.wake(), "b error acceptance_failed");
    has(pi.call("queue_overview", json!({})).0, "1 failed alike (b)");
    has(pi.call("queue_item", json!({"id": "b"})).0, "FAIL requireChanges");
    assert_eq!(pi.wakes(), 3);
}
