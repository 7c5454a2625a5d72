//! Code, sessions and artifacts go out and come back.

use crate::cluster::*;

#[test]
fn jobs_run_in_two_clones_and_land_with_their_artifacts() {
    let cluster = Cluster::new();
    let workers = [cluster.worker("one", 1), cluster.worker("two", 1)];
    cluster.commit("unpushed.txt", "only the supervisor has this");
    let joins = [
        bash("cat a.txt b.txt unpushed.txt > seen.txt"),
        appends("c"),
        report("completed", "Joined them."),
    ];
    let jobs = [
        cluster.gated("a"),
        cluster.gated("b"),
        cluster.job("c", joins, json!({"after": ["a", "b"]})),
    ];
    let run = cluster.start_queue(
        jobs,
        json!({"queue": {"checks": ["test -e unpushed.txt"]}}),
        &NO_CHECKPOINTS,
    );
    for id in ["a", "b"] {
        cluster.until_said(id, "activity", "at-");
        assert_eq!(cluster.row(id)["usage"]["tokens"], 200);
    }
    let mut hosts = ["a", "b"].map(|id| cluster.row(id)["host"].as_str().unwrap().to_owned());
    has(cluster.run(&["status"], 0).0, &format!("on {}", hosts[0]));
    hosts.sort();
    assert_eq!(hosts, ["one", "two"]);
    cluster.open("a");
    cluster.open("b");

    let status = run.status(0);
    outcomes(
        &status,
        &[("a", "success", 1), ("b", "success", 1), ("c", "success", 1)],
    );
    assert_eq!(status["usage"]["tokens"], 900);
    cluster.assert_landed_once(&["a", "b", "c"]);
    assert_eq!(cluster.on_branch("seen.txt"), "a\nb\nonly the supervisor has this");
    has(cluster.run(&["show", "c"], 0).0, "Joined them.");
    has(cluster.run(&["logs", "c"], 0).0, "cat a.txt b.txt");
    assert_eq!(cluster.git(&["for-each-ref", "refs/pi-actors/"]), "");
    for worker in workers {
        worker.signal(Signal::SIGTERM);
        worker.ends_with(0);
    }
    cluster.assert_no_process_is_left();
    for host in ["one", "two"] {
        assert_eq!(
            cluster.git(&["-C", &cluster.clone_of(host), "status", "--porcelain"]),
            ""
        );
    }
    cluster.run(&["clean"], 0);
}

#[test]
fn a_host_runs_the_queues_checks_and_only_this_machine_can_blame_a_job() {
    let cluster = Cluster::new().with_shell_jobs();
    cluster.commit(".gitignore", "machine\n");
    let _worker = cluster.worker("one", 1);
    cluster.write("machine", "supervisor");
    cluster.file("one/machine", "host");
    // The check says where it runs and on what. The host cannot pass it with b's work.
    let check = "echo $(cat machine) $(ls | grep txt) >> ~/notes/runs; test ! -e b.txt || grep -q supervisor machine";
    let jobs = [
        cluster.sh("a", ""),
        merged(cluster.sh("b", ""), json!({"after": ["a"]})),
    ];
    let status = cluster
        .start_queue(jobs, json!({"queue": {"checks": [check]}}), &[])
        .status(0);
    outcomes(&status, &[("a", "success", 1), ("b", "success", 1)]);
    cluster.assert_landed_once(&["a", "b"]);
    let runs = cluster.read(cluster.notes.join("runs"));
    let expected = ["supervisor", "host a.txt", "host a.txt b.txt", "supervisor a.txt b.txt"];
    assert_eq!(runs.lines().take(4).collect::<Vec<_>>(), expected);
}

#[test]
fn failed_checks_get_a_fix_round_on_the_same_session() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("one", 1);
    let job = cluster.job("a", [appends("a"), done(), bash("touch mended"), done()], json!({}));
    let check = "test ! -e a.txt || test -e mended || { echo the-suite-is-red; false; }";
    let status = cluster
        .start_queue([job], json!({"queue": {"checks": [check]}}), &NO_CHECKPOINTS)
        .status(0);
    outcomes(&status, &[("a", "success", 2)]);
    has(cluster.last_told("a"), "the-suite-is-red");
    assert_eq!(cluster.turns("a"), [0, 1, 2, 3]);
    cluster.assert_landed_once(&["a"]);
}

#[test]
fn the_work_of_a_failed_job_is_on_its_branch_and_not_in_the_next_job_of_its_slot() {
    let cluster = Cluster::new().with_shell_jobs();
    let _worker = cluster.worker("one", 1);
    let jobs = [cluster.sh("fails", "report error 'No way.'"), cluster.sh("next", "")];
    let status = cluster.start_queue(jobs, json!({"concurrency": 1}), &[]).status(1);
    outcomes(&status, &[("fails", "worker_incomplete", 1), ("next", "success", 1)]);
    let branch = job(&status, "fails")["branch"].as_str().unwrap();
    assert_eq!(cluster.git(&["show", &format!("{branch}:fails.txt")]), "fails");
    assert_eq!(
        cluster.git(&["diff", "--name-only", "main", "pi-actors/test"]),
        "next.txt"
    );
}

#[test]
fn a_value_of_worker_env_is_the_hosts_own_and_a_prompt_never_reaches_temporal() {
    let mut cluster = Cluster::new();
    cluster.project.env.insert("TOKEN".into(), "the-hosts".into());
    let _worker = cluster.worker("one", 1);
    let job = cluster.job(
        "a",
        [bash("echo $TOKEN > token.txt"), bash(&gate("a")), done()],
        json!({}),
    );
    let run = cluster.start_queue([job], json!({"worker": {"env": {"TOKEN": "the-supervisors"}}}), &[]);
    cluster.until_checkpointed("a");
    let parcels = cluster.git(&["-C", "../remote.git", "log", "--all", "--patch", "-m"]);
    has(&parcels, &cue("a"));
    lacks(&parcels, "the-supervisors");
    cluster.open("a");
    has(run.ends_with(0).1, "its own worker.env");
    assert_eq!(cluster.on_branch("token.txt"), "the-hosts");

    let attempt: Value = serde_json::from_str(&cluster.read(cluster.attempt_file("a", 1, "attempt.json"))).unwrap();
    let id = attempt["attemptId"].as_str().unwrap();
    let history = cluster
        .server
        .ask(&["workflow", "show", "--detailed", "--workflow-id", id])
        .unwrap();
    has(&history, "refs/pi-actors/");
    has(&history, "maximumAttempts: 1");
    for secret in ["<<a", "\\u003c\\u003ca", "the-supervisors"] {
        lacks(&history, secret);
    }
}

#[test]
fn a_job_on_a_host_has_its_own_repository_and_the_hosts_sandbox_which_its_batch_can_only_tighten() {
    let mut cluster = Cluster::new();
    cluster.project.env.insert("DEPLOY_TOKEN".into(), "hush-deploy".into());
    cluster.commit(".gitignore", "*.lock\n");
    cluster.file("private/notes", "hush-private");
    let _worker = cluster.worker("one", 1);
    let host = |words: &[&str]| cluster.git(&[&["-C", &cluster.clone_of("one")], words].concat());
    let before = host(&["config", "--local", "--list"]);
    let script = "git config core.editor ed; git tag v9; touch a.lock $PI_JOB_PROJECT_DIR/stray; git add -f a.lock; git commit -qm a; \
        git push origin HEAD:refs/heads/new; env; cat ~/private/notes; echo $PI_JOB_SLOT > slot";
    let sandbox = json!({"sandbox": {"enabled": has_namespaces(), "hide": ["~/private"], "write": ["~/one"]}});
    let run = cluster.start_queue(
        [cluster.job("a", [bash(script), done()], json!({}))],
        sandbox,
        &NO_CHECKPOINTS,
    );
    has(run.ends_with(0).1, "its own sandbox.enabled, sandbox.write");
    assert_eq!([cluster.on_branch("a.lock"), cluster.on_branch("slot")], ["", "0"]);
    assert_eq!(
        [
            host(&["config", "--local", "--list"]),
            host(&["tag"]),
            host(&["ls-remote", "origin", "new"])
        ],
        [&*before, "", ""]
    );
    lacks(cluster.last_told("a"), "hush-deploy");
    // The tests' hosts have no sandbox on a machine with no namespaces.
    assert_eq!(host(&["status", "--porcelain"]).is_empty(), has_namespaces());
    assert_eq!(cluster.last_told("a").contains("hush-private"), !has_namespaces());
}

#[test]
fn lfs_files_are_whole_on_the_host_and_its_new_ones_come_back() {
    let cluster = Cluster::new().with_shell_jobs();
    cluster.git(&["lfs", "install", "--skip-repo"]);
    let _worker = cluster.worker("one", 1);
    cluster.commit(".gitattributes", "*.bin filter=lfs -text\n");
    cluster.commit("old.bin", "old");
    let job = cluster.sh("a", "echo \"$(cat old.bin) and new\" > new.bin");
    outcomes(
        &cluster.start_queue([job], json!({}), &[]).status(0),
        &[("a", "success", 1)],
    );
    has(cluster.on_branch("new.bin"), "oid sha256:");
    cluster.git(&["remote", "remove", "origin"]);
    cluster.git(&["checkout", "-q", "pi-actors/test"]);
    assert_eq!(cluster.read("new.bin"), "old and new\n");
}
