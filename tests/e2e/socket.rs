//! Talking to a batch that runs in another process.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::PathBuf,
    process::Stdio,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::support::*;

fn socket(project: &Project) -> PathBuf {
    let database = rusqlite::Connection::open(project.dir.join(".pi/jobs/state.db")).unwrap();
    database
        .query_one("SELECT socket FROM batches", [], |row| row.get::<_, String>(0))
        .unwrap()
        .into()
}

#[test]
fn a_steering_message_reaches_the_model_from_a_very_long_project_path() {
    let project = Project::named(&["a long folder name, with é"; 12].join("/"));
    let run = project.start_batch([project.job("a", [bash(&gate("a")), done()], json!({}))], json!({}));
    project.until_at("a");
    project.run(&["steer", "a", "/use tabs"], 0);
    project.open("a");
    outcomes(&run.status(0), &[("a", "success", 1)]);
    has(project.last_told("a"), "/use tabs");
}

#[test]
fn the_socket_is_private_and_bad_or_slow_clients_hold_nothing_up() {
    let project = Project::new();
    let run = project.start_batch([waiting("a")], on_stand_in());
    project.until_job("a", "activity", "waiting for the model");
    let path = socket(&project);
    for private in [&path, path.parent().unwrap()] {
        assert_eq!(fs::metadata(private).unwrap().permissions().mode() & 0o077, 0);
    }
    let sending = |bytes: &[u8]| {
        let mut client = UnixStream::connect(&path).unwrap();
        client.write_all(bytes).map(|()| client)
    };
    let _slow: Vec<_> = (0..20).map(|_| sending(b"{\"batch\":").unwrap()).collect();
    let reply = BufReader::new(sending(b"nonsense\n").unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(serde_json::from_str::<Value>(&reply).unwrap()["error"]["code"], "usage");
    assert!(sending(&vec![b' '; 32 << 20]).is_err(), "an endless line was taken");
    project.run(&["steer", "a", "go on"], 0);
    run.ends_with(0);
    assert!(!path.exists());
}

#[test]
fn a_silent_client_is_hung_up_on() {
    let project = Project::new();
    let _run = project.start_batch([waiting("a")], on_stand_in());
    project.until_job("a", "status", "running");
    let client = UnixStream::connect(socket(&project)).unwrap();
    client
        .set_read_timeout(Some(std::time::Duration::from_secs(100)))
        .unwrap();
    assert_eq!(std::io::read_to_string(client).unwrap(), "");
    assert_eq!(project.status()["status"], "running");
}

#[test]
fn a_detached_batch_outlives_its_terminal_and_wait_exits_as_it_ends() {
    let project = Project::new();
    let plan = project.plan([waiting("a"), waiting("b")], on_stand_in());
    let starter = project.start(&["run", &plan, "--detach"]);
    let terminal = Pid::from_raw(starter.child.id().cast_signed());
    let batch = starter.ends_with(0).0;
    assert_eq!(killpg(terminal, Signal::SIGHUP), Err(nix::Error::ESRCH));
    let wait = project.start(&["wait", "--json", "--batch", batch.trim()]);
    project.until_job("a", "activity", "waiting for the model");
    project.run(&["steer", "a", "go on"], 0);
    project.run(&["cancel", "b"], 0);
    assert_eq!(column(&wait.status(1)["jobs"], "status"), ["success", "aborted"]);
    until("the supervisor had gone", || project.processes().is_empty());
}

#[test]
fn detaching_lets_go_of_the_pipes_and_still_reports_a_refusal() {
    let project = Project::new();
    has(
        project.refusal(&["run", &project.file("bad.toml", "jbos = []"), "--detach"]),
        "`jobs`",
    );
    let plan = project.plan([waiting("a")], on_stand_in());
    let piped = project
        .command(&["run", "-", "--detach", "--json"])
        .stdin(fs::File::open(plan).unwrap())
        .output();
    assert_eq!(
        serde_json::from_slice::<Value>(&piped.unwrap().stdout).unwrap()["status"],
        "running"
    );
    project.run(&["cancel", "a"], 0);
    project.run(&["wait"], 1);
}

#[test]
fn a_control_must_name_its_batch_while_several_are_running() {
    let project = Project::new();
    let plan = project.plan([waiting("a")], on_stand_in());
    let batches = [(); 2].map(|()| project.run(&["run", &plan, "--detach"], 0).0);
    has(project.refusal(&["cancel", "a"]), "--batch");
    project.run(&["cancel", "a", "--batch", batches[0].trim()], 0);
    project.run(&["wait", "--batch", batches[0].trim()], 1);
    project.run(&["cancel", "a"], 0);
    project.run(&["wait", "--batch", batches[1].trim()], 1);
}

#[test]
fn following_the_logs_prints_each_entry_once_through_a_retry_and_ends_with_the_job() {
    let project = Project::new();
    let replies = [
        Reply {
            text: "First words.".into(),
            ..bash(&gate("a"))
        },
        http_error(529, ""),
        say("Last words."),
    ];
    let run = project.start_batch([project.job("a", replies, json!({}))], json!({}));
    project.until_at("a");
    let logs = project.start(&["logs", "a", "-f"]);
    until("the first words showed", || logs.output().0.contains("First words."));
    project.open("a");
    let printed = logs.ends_with(0).0;
    assert_eq!(
        ["First words.", "Last words."].map(|words| printed.matches(words).count()),
        [1, 1],
        "{printed}"
    );
    run.ends_with(0);
}

#[test]
fn attach_steers_and_answers_and_leaves_the_job_running() {
    let project = Project::new();
    let replies = [bash(&gate("a")), say("Which colour should I use?"), done()];
    let run = project.start_batch([project.job("a", replies, json!({}))], json!({}));
    let attach = |typed: &str| {
        let stdin = Stdio::from(fs::File::open(project.file("typed", typed)).unwrap());
        let output = project.command(&["attach", "a"]).stdin(stdin).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    project.until_at("a");
    has(attach("use tabs\n"), "open-a");
    assert_eq!(project.row("a")["status"], "running");
    project.open("a");
    run.ends_with(3);
    has(attach("make it teal\n"), "Which colour");
    project.run(&["resume"], 0);
    has(project.last_told("a"), "use tabs");
    has(project.last_told("a"), "make it teal");
}
