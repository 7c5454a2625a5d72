//! Workers, the supervisor, the server and the git remote fail, and every job lands once.

use crate::cluster::*;

const SOON_LOST: [&str; 2] = ["--set", "temporal.hostTimeout=10s"];
/// Flags for a test in which attempts wait long, since each of them calls git at every checkpoint.
const FEW_CHECKPOINTS: [&str; 2] = ["--set", "temporal.checkpoint=2s"];

#[test]
fn every_job_lands_once_while_a_worker_the_supervisor_and_the_server_are_killed_in_turn() {
    let mut cluster = Cluster::on(Server::own());
    let one = cluster.worker("one", 1);
    let two = cluster.worker("two", 1);
    let ids = ["a", "b", "c", "d", "e", "f"];
    // Under a budget, a host makes no call while its supervisor is away.
    let plan = json!({"concurrency": 2, "budget": {"cost": "none"}});
    let run = cluster.start_queue(
        ids.map(|id| cluster.gated(id)),
        plan,
        &[["--set", "temporal.hostTimeout=25s"], FEW_CHECKPOINTS].concat(),
    );

    cluster.until_checkpointed("a");
    cluster.until_checkpointed("b");
    let (lost, spared) = if cluster.row("a")["host"] == "one" {
        ("a", "b")
    } else {
        ("b", "a")
    };
    drop(one);
    until("its tool had gone", || !cluster.runs(&format!("open-{lost}")));
    let one = cluster.worker("one", 1);
    cluster.open(lost);
    cluster.until_at("c");
    cluster.open("c");
    cluster.until_at("d");
    cluster.open(spared);
    cluster.until_job(lost, "status", "success");

    // One attempt ends while no supervisor is there, and the other outlasts the gap.
    cluster.until_at("e");
    until("d's host was stored", || cluster.row("d")["host"].is_string());
    drop(run);
    assert_eq!(cluster.row("d")["status"], "running");
    cluster.open("d");
    until("d was sent back", || {
        [&one, &two]
            .iter()
            .any(|worker| worker.output().1.lines().any(|line| line.contains(":d:1: sent back")))
    });
    let run = cluster.start(&["resume", "--json"]);
    cluster.until_job("d", "status", "success");

    cluster.until_at("f");
    cluster.server.kill();
    cluster.until_said("e", "activity", "cannot reach Temporal");
    cluster.open("e");
    until("e had ended", || cluster.turns("e").len() == 3);
    cluster.server.start();
    cluster.open("f");

    let status = run.status(0);
    cluster.assert_landed_once(&ids);
    outcomes(
        &status,
        &[
            (lost, "success", 2),
            (spared, "success", 1),
            ("c", "success", 1),
            ("d", "success", 1),
        ],
    );
    for id in ids {
        assert_eq!(cluster.turns(id), [0, 1, 2], "the calls of {id}");
    }
    assert_eq!(status["usage"]["tokens"], 1800);
}

#[test]
fn a_killed_worker_leaves_no_child_and_another_host_continues_its_session_with_no_retry_spent() {
    let cluster = Cluster::new();
    let one = cluster.worker("one", 1);
    let replies = [
        bash("echo a >> a.txt; setsid sleep 4321 >/dev/null 2>&1 &"),
        bash(&gate("a")),
        done(),
    ];
    let no_retry = json!({"retry": {"maxAttempts": 1}});
    let run = cluster.start_queue([cluster.job("a", replies, json!({}))], no_retry, &SOON_LOST);
    cluster.until_checkpointed("a");
    assert!(cluster.runs("sleep 4321"));
    drop(one);
    until("only the supervisor was left", || cluster.processes().len() == 1);

    let _two = cluster.worker("two", 1);
    let status = run.status(0);
    outcomes(&status, &[("a", "success", 2)]);
    assert_eq!(job(&status, "a")["host"], "two");
    has(&events_of(&status, "attempt_finished")[0], "its host one was lost");
    assert_eq!(cluster.turns("a"), [0, 1, 2]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn the_late_result_of_a_host_that_was_given_up_is_dropped() {
    let cluster = Cluster::new();
    let one = cluster.worker("one", 1);
    let late = bash(&format!("{}; echo late >> a.txt; touch ~/notes/at-late", gate("a")));
    let job = cluster.job("a", [appends("a"), late, bash(&gate("retry")), done()], json!({}));
    let run = cluster.start_queue([job], json!({}), &[SOON_LOST, FEW_CHECKPOINTS].concat());
    cluster.until_checkpointed("a");
    one.signal(Signal::SIGSTOP);
    let _two = cluster.worker("two", 1);
    cluster.until_at("retry");
    cluster.open("a");
    cluster.until_at("late");
    one.signal(Signal::SIGCONT);
    until_noted(&one, "its result is dropped");
    lacks(cluster.refs_on_the_remote(), "a@1");
    cluster.open("retry");
    outcomes(&run.status(0), &[("a", "success", 2)]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn an_outage_longer_than_the_host_timeout_loses_no_work() {
    let mut cluster = Cluster::on(Server::own());
    let one = cluster.worker("one", 1);
    let flags = [SOON_LOST, NO_CHECKPOINTS].concat();
    let run = cluster.start_queue([cluster.gated("a")], json!({"retry": {"maxAttempts": 1}}), &flags);
    cluster.until_at("a");
    cluster.server.kill();
    until_noted(&one, "cannot reach Temporal");
    until_noted(&one, "sent back");
    assert!(!cluster.runs("open-a"));
    cluster.server.start();
    outcomes(&run.status(0), &[("a", "success", 2)]);
    assert_eq!(cluster.turns("a"), [0, 1, 2]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn a_supervisor_that_is_stopped_during_an_outage_finds_its_attempt_again() {
    let mut cluster = Cluster::on(Server::own()).with_shell_jobs();
    let _one = cluster.worker("one", 1);
    let run = cluster.start_queue([cluster.sh("a", &gate("a"))], json!({}), &[]);
    cluster.until_at("a");
    cluster.server.kill();
    run.signal(Signal::SIGTERM);
    has(run.ends_with(143).1, "left on their hosts");
    has(cluster.refusal(&["resume"]), "cannot reach Temporal");
    cluster.server.start();
    cluster.open("a");
    outcomes(&cluster.json(&["resume"], 0), &[("a", "success", 1)]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn a_result_waits_for_a_git_remote_that_is_away() {
    let cluster = Cluster::new();
    let _one = cluster.worker("one", 1);
    let run = cluster.start_queue([cluster.gated("a")], json!({}), &[]);
    cluster.until_checkpointed("a");
    let remote = cluster.home.join("remote.git");
    let away = cluster.home.join("away.git");
    std::fs::rename(&remote, &away).unwrap();
    cluster.open("a");
    cluster.until_said("a", "activity", "temporal.gitRemote (origin)");
    std::fs::rename(&away, &remote).unwrap();
    outcomes(&run.status(0), &[("a", "success", 1)]);
    cluster.assert_landed_once(&["a"]);
}
