//! People, budgets and signals reach an attempt on another host.

use crate::cluster::*;

#[test]
fn a_cancel_is_reported_only_once_the_processes_are_dead() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("one", 1);
    let stubborn = bash("echo a >> a.txt; (trap '' TERM HUP; exec setsid sleep 4321) >/dev/null 2>&1 &");
    let run = cluster.start_queue(
        [cluster.job("a", [stubborn, bash(&gate("a"))], json!({}))],
        json!({}),
        &[],
    );
    cluster.until_at("a");
    cluster.until_running("sleep 4321");
    cluster.run(&["cancel", "a"], 0);
    cluster.until_job("a", "status", "aborted");
    assert!(
        !cluster.runs("sleep 4321") && !cluster.runs("open-a"),
        "{:?}",
        cluster.processes()
    );
    let status = run.status(1);
    outcomes(&status, &[("a", "aborted", 1)]);
    assert_eq!(
        cluster.git(&[
            "show",
            &format!("{}:a.txt", job(&status, "a")["branch"].as_str().unwrap())
        ]),
        "a"
    );
    cluster.assert_landed_once(&[]);
}

#[test]
fn steering_and_the_answers_to_a_dialog_and_a_question_reach_the_model() {
    let cluster = Cluster::new();
    cluster.extend_workers(
        "pi.registerTool({name: 'ask', label: 'Ask', description: 'Asks.', parameters: {type: 'object', properties: {}},
            execute: async (_id, _input, _signal, _update, {ui}) => ({content: [{type: 'text', text: `got ${await ui.input('Name')}`}]})});",
    );
    let _worker = cluster.worker("one", 1);
    let question = say("Which database should I use?\n1. SQLite\n2. Postgres");
    let jobs = [cluster.job("a", [appends("a"), tool("ask", json!({})), question, done()], json!({}))];
    let run = cluster.start_queue(jobs, json!({}), &NO_CHECKPOINTS);
    cluster.until_job("a", "waitingFor", "dialog");
    cluster.run(&["steer", "a", "mind the $(gap)"], 0);
    cluster.run(&["answer", "a", "Ada"], 0);
    assert_eq!(job(&run.status(3), "a")["waitingFor"], "question");
    has(cluster.last_told("a"), "got Ada");
    has(cluster.last_told("a"), "mind the $(gap)");

    cluster.run(&["answer", "a", "2"], 0);
    outcomes(&cluster.json(&["resume"], 0), &[("a", "success", 2)]);
    has(
        cluster.last_told("a").split_once("The user answers").unwrap().1,
        "Postgres",
    );
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn a_budget_stops_a_job_between_two_calls_and_resume_goes_on() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("one", 1);
    let job = cluster.job("a", [appends("a"), bash("echo 2"), bash("echo 3"), done()], json!({}));
    let status = cluster
        .start_queue([job], json!({"budget": {"tokens": 200}}), &NO_CHECKPOINTS)
        .status(3);
    assert_eq!((&status["reason"], cluster.turns("a")), (&json!("budget"), vec![0, 1]));
    assert_eq!(
        cluster.json(&["resume", "--set", "budget.tokens=1000"], 0)["usage"]["tokens"],
        400
    );
    assert_eq!(cluster.turns("a"), [0, 1, 2, 3]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn two_hosts_keep_to_one_limit_on_calls() {
    let cluster = Cluster::new();
    let _workers = [cluster.worker("one", 1), cluster.worker("two", 1)];
    let jobs = ["a", "b"].map(|id| {
        let replies = [bash(&gate(id)), appends(id).after(1.0), done().after(1.0)];
        cluster.job(id, replies, json!({}))
    });
    let plan = json!({"throttle": {"enabled": true, "maxConcurrency": 1, "shared": false}});
    let run = cluster.start_queue(jobs, plan, &NO_CHECKPOINTS);
    cluster.until_at("a");
    cluster.until_at("b");
    cluster.open("a");
    cluster.open("b");
    let status = run.status(0);
    assert_ne!(job(&status, "a")["host"], job(&status, "b")["host"]);
    assert_eq!(cluster.provider.peak(), 1);
    cluster.assert_landed_once(&["a", "b"]);
}

#[test]
fn tries_under_the_throttle_go_on_and_are_charged_in_full_after_their_supervisor_is_killed() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("one", 2);
    let wait = "touch ~/notes/at-$PI_JOB_SLOT; until [ -e ~/notes/open-all ]; do sleep 0.05; done";
    let keys = json!({"bestOf": 2, "acceptance": {"requiredPaths": ["a.txt"]}});
    let job = cluster.job("a", [bash(wait), appends("a"), done()], keys);
    let run = cluster.start_queue([job], json!({"throttle": {"enabled": true, "shared": false}}), &[]);
    until("both first turns were stored", || {
        cluster.row("a")["usage"]["tokens"] == 200
    });
    drop(run);
    cluster.open("all");
    let status = cluster.json(&["resume"], 0);
    assert_eq!(status["usage"]["tokens"], 100 * cluster.provider.calls().len());
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn a_draining_worker_finishes_what_it_has_and_takes_no_more() {
    let cluster = Cluster::new().with_shell_jobs();
    let one = cluster.worker("one", 2);
    let run = cluster.start_queue(
        ["a", "b"].map(|id| cluster.sh(id, &gate(id))),
        json!({"concurrency": 1}),
        &[],
    );
    cluster.until_at("a");
    one.signal(Signal::SIGTERM);
    until_noted(&one, "Draining");
    cluster.run(&["queue", "parallel", "2"], 0);
    cluster.until_job("b", "status", "running");
    cluster.open("a");
    cluster.open("b");
    one.ends_with(0);
    cluster.until_job("a", "status", "success");
    assert_eq!(cluster.starts(), ["a"]);

    let _two = cluster.worker("two", 1);
    let status = run.status(0);
    assert_eq!(column(&status["jobs"], "host"), ["one", "two"]);
    outcomes(&status, &[("a", "success", 1)]);
    cluster.assert_landed_once(&["a", "b"]);
}

#[test]
fn an_interrupted_worker_hands_its_attempt_back_and_no_retry_is_spent() {
    let cluster = Cluster::new();
    let one = cluster.worker("one", 1);
    let plan = json!({"retry": {"maxAttempts": 1}});
    let run = cluster.start_queue([cluster.gated("a")], plan, &NO_CHECKPOINTS);
    cluster.until_at("a");
    one.signal(Signal::SIGINT);
    one.ends_with(0);
    assert!(!cluster.runs("open-a"));
    let _two = cluster.worker("two", 1);
    assert_eq!(job(&run.status(0), "a")["host"], "two");
    assert_eq!(cluster.turns("a"), [0, 1, 2]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn an_interrupted_supervisor_recalls_its_attempts_with_their_work() {
    let cluster = Cluster::new();
    let _one = cluster.worker("one", 1);
    let plan = json!({"retry": {"maxAttempts": 1}});
    let run = cluster.start_queue([cluster.gated("a")], plan, &NO_CHECKPOINTS);
    cluster.until_at("a");
    run.signal(Signal::SIGINT);
    run.ends_with(130);
    assert!(!cluster.runs("open-a"));
    // An attempt that no host begins is offered again, so the model's turns are counted and the attempts are not.
    assert_eq!(job(&cluster.json(&["resume"], 0), "a")["status"], "success");
    assert_eq!(cluster.turns("a"), [0, 1, 2]);
    cluster.assert_landed_once(&["a"]);
}
