//! What is missing or wrong at the start is named, and costs nothing.

use crate::{cluster::*, server::free_address};

#[test]
fn with_no_worker_a_batch_says_so_and_waits_and_can_still_be_cancelled() {
    let cluster = Cluster::new().with_shell_jobs();
    let jobs = ["a", "b"].map(|id| cluster.sh(id, ""));
    let run = cluster.start_queue(jobs, json!({"retry": {"maxAttempts": 1}}), &[]);
    until_noted(&run, "no worker is polling");
    cluster.until_said("a", "activity", "no worker is polling");
    cluster.run(&["cancel", "b"], 0);
    cluster.until_job("b", "status", "aborted");
    let _worker = cluster.worker("one", 2);
    outcomes(&run.status(1), &[("a", "success", 1), ("b", "aborted", 1)]);
    assert_eq!(cluster.starts(), ["a"]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn a_batch_and_a_worker_are_refused_by_what_is_at_fault() {
    let mut cluster = Cluster::new();
    let plan = cluster.queue([cluster.gated("a")], json!({}));
    let clone = cluster.clone_of("one");
    let nowhere = free_address();
    for (key, value, said) in [
        (
            "ADDRESS",
            nowhere.as_str(),
            format!("cannot reach Temporal at {nowhere}").as_str(),
        ),
        ("ADDRESS", "http://localhost", "HOST:PORT"),
        ("NAMESPACE", "unheard-of", "no namespace `unheard-of`"),
        ("GIT_REMOTE", "unheard-of", "temporal.gitRemote (unheard-of)"),
        (
            "GIT_REMOTE",
            "https://me:secret@localhost/repository",
            "must not hold a login",
        ),
        ("HOST_TIMEOUT", "1s", "3s or longer"),
        ("TLS_CA", "absent.pem", "temporal.tlsCa: cannot read"),
        ("TLS_CERT", "pi-actors.toml", "go together"),
        ("API_KEY_ENV", "ABSENT", "ABSENT is not set"),
    ] {
        let variable = std::ffi::OsString::from(format!("PI_ACTORS__TEMPORAL__{key}"));
        cluster.project.env.insert(variable.clone(), value.into());
        has(cluster.refusal(&["run", &plan]), said);
        has(cluster.refusal(&["worker", "-C", &clone]), said);
        cluster.project.env.remove(&variable);
    }
    assert!(cluster.provider.calls().is_empty());
    assert_eq!(cluster.git(&["branch", "--format=%(refname:short)"]), "main");
}

#[test]
fn a_worker_that_cannot_run_pi_takes_nothing() {
    let cluster = Cluster::new();
    let settings = cluster
        .read("pi-actors.toml")
        .replace("[worker]", "[worker]\ncommand = ['no-such-pi']");
    cluster.commit("pi-actors.toml", &settings);
    has(
        cluster.refusal(&["worker", "-C", &cluster.clone_of("one")]),
        "no-such-pi",
    );
}

#[test]
fn a_batch_with_no_queue_runs_here_and_says_so() {
    let cluster = Cluster::new();
    let plan = cluster.plan([json!({"id": "a", "prompt": "x"})], on_stand_in());
    has(
        cluster.run(&["run", &plan], 0).1,
        "only a queue's jobs go to other hosts",
    );
    assert_eq!(cluster.row("a")["host"], Value::Null);
}

#[test]
fn the_doctor_tries_the_server_and_the_remote_and_looks_for_a_host() {
    let cluster = Cluster::new();
    let finding = |code| {
        let findings = cluster.json(&["doctor"], code)["findings"].take();
        findings
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["subject"] == "temporal")
            .unwrap()
            .to_string()
    };
    has(finding(0), "no host takes work");
    let _worker = cluster.worker("one", 1);
    until("the host was seen", || finding(0).contains("and a host takes work"));
    cluster.git(&["remote", "set-url", "origin", "../absent.git"]);
    has(finding(1), "temporal.gitRemote");
}
