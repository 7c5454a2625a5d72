//! One pi that serves several jobs in turn, and all that must not pass from one of them to the next.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    sandbox::{mechanisms, queue},
    shortcuts::{in_turn, shell_job},
    support::*,
};

/// A job whose shell says which pi it is in, and then runs the command.
fn job_that_runs(project: &Project, id: &str, command: &str, more: Value) -> Value {
    project.job(
        id,
        [bash(&format!("echo in-pi-$PPID.; touch {id}.txt; {command}")), done()],
        more,
    )
}

fn transcript(project: &Project, id: &str) -> String {
    project
        .provider
        .calls()
        .iter()
        .rfind(|call| call.script == id)
        .unwrap()
        .transcript()
}

fn pi_of(project: &Project, id: &str) -> i32 {
    transcript(project, id)
        .rsplit("in-pi-")
        .next()
        .unwrap()
        .split('.')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn count_pis(project: &Project, ids: &[&str]) -> usize {
    ids.iter().map(|id| pi_of(project, id)).collect::<BTreeSet<_>>().len()
}

#[test]
fn the_next_job_gets_the_same_pi_and_nothing_else_of_the_last_one() {
    for (name, project) in mechanisms() {
        // Only namespaces can give a job a `/dev/shm` of its own.
        let shared_memory = if name == "namespaces" { "/dev/shm/litter" } else { "" };
        let litter = format!(
            "echo left-by-$PI_JOB_ID | tee /tmp/litter $TMPDIR/litter {shared_memory} \
            $PI_JOB_ATTEMPT_DIR/system-prompt.md; setsid sleep 987 >/dev/null 2>&1 & kill -USR1 $PPID"
        );
        let look = "cat /tmp/litter $TMPDIR/litter /dev/shm/litter; env | grep -e PI_JOB_ -e MALLOC_; echo in=$(pwd) >>where; \
            touch $TMPDIR/own $PI_JOB_ATTEMPT_DIR/own ../stray $PI_JOB_ATTEMPT_DIR/../../first/attempt-1/stray ~/stray; \
            cat /proc/[0-9]*/cmdline | grep -ac 'sleep.98[7]'";
        let schema = json!({"type": "object", "required": ["onlyOfTheFirst"]});
        let first = [
            bash(&format!("echo in-pi-$PPID.; {litter}")),
            write("a", "a"),
            report_of(json!({"onlyOfTheFirst": 1})),
        ];
        let checks = accepting(json!({"commands": ["test -e $TMPDIR/own && grep -qx in=$(pwd) where && test -e b"]}));
        let second = [bash(&format!("echo in-pi-$PPID.; {look}")), write("b", "b"), done()];
        let jobs = [
            project.job("first", first, accepting(json!({"reportSchema": schema}))),
            project.job("second", second, merged(checks, json!({"after": ["first"]}))),
        ];
        let status = project.json(&["run", &project.plan(jobs, queue(json!({})))], 0);

        // What pi-actors sets for pi's own allocator is not passed on to the model's shell.
        lacks(transcript(&project, "second"), "MALLOC_MMAP");
        // Landlock's rules cannot be taken off a process.
        assert_eq!(
            count_pis(&project, &["first", "second"]),
            if name == "namespaces" { 1 } else { 2 },
            "{name}"
        );
        let sent = project.provider.calls().last().unwrap().body.clone();
        lacks(&sent["tools"], "onlyOfTheFirst");
        for it in [
            "left-by-",
            "<<first>>",
            "attempts/first/attempt-1\\n",
            "PI_JOB_ID=first",
        ] {
            lacks(&sent, it);
        }
        for it in ["PI_JOB_ID=second", "\\n0\\n"] {
            has(&sent, it);
        }
        let attempts = std::path::Path::new(status["batchDir"].as_str().unwrap()).join("attempts");
        let log = |job: &str, file: &str| fs::read_to_string(attempts.join(job).join("attempt-1").join(file)).unwrap();
        for file in ["session.jsonl", "stdout.jsonl"] {
            has(log("second", file), "<<second>>");
            lacks(log("second", file), "<<first>>");
            lacks(log("first", file), "<<second>>");
        }
        lacks(log("first", "stderr.txt"), "Debugger");
        assert!(attempts.join("second/attempt-1/own").exists());
        assert!(
            !attempts.join("first/attempt-1/stray").exists() && !project.home.join("stray").exists(),
            "{name}"
        );
        assert_eq!(project.processes(), [].into());
    }
}

#[test]
fn a_pi_is_handed_on_only_when_all_that_its_job_left_running_is_gone() {
    let project = Project::new();
    // It outlasts SIGTERM, and strikes at its pi once the third job has begun.
    let lurker = "setsid sh -c \"trap 'touch ~/notes/swept' TERM; touch ~/notes/lurks; until test -e ~/notes/third; do sleep 0.05; done; \
        kill -9 $PPID; touch ~/notes/struck\" >/dev/null 2>&1 & until test -e ~/notes/lurks; do sleep 0.05; done";
    let jobs = [
        job_that_runs(&project, "a", lurker, json!({})),
        job_that_runs(
            &project,
            "b",
            "until test -e ~/notes/swept; do sleep 0.05; done",
            json!({"worker": {"tools": ["bash"]}}),
        ),
        job_that_runs(
            &project,
            "c",
            "touch ~/notes/third; until test -e ~/notes/struck; do sleep 0.05; done",
            json!({}),
        ),
    ];
    let status = project.batch(jobs, json!({"concurrency": 2, "limits": {"grace": "100s"}}), 0);
    outcomes(
        &status,
        &[("a", "success", 1), ("b", "success", 1), ("c", "success", 1)],
    );
}

#[test]
fn a_pi_whose_limits_a_job_has_changed_is_not_handed_on() {
    let project = Project::new();
    let commands = [
        ("a", "prlimit --pid $PPID --nofile=200:"),
        ("b", "echo 1000 >/proc/$PPID/oom_score_adj; renice 19 $PPID"),
        ("c", ""),
    ];
    let jobs = commands.map(|(id, command)| job_that_runs(&project, id, command, json!({})));
    project.run(&["run", "--no-sandbox", &project.plan(jobs, in_turn())], 0);
    assert_eq!(count_pis(&project, &["a", "b", "c"]), 3);
}

#[test]
fn the_next_job_reads_the_context_files_as_they_are_now() {
    let project = Project::new();
    project.commit("AGENTS.md", "The old rule.");
    let jobs = [
        job_that_runs(&project, "a", "echo The new rule. >AGENTS.md", json!({})),
        job_that_runs(&project, "b", "", json!({})),
    ];
    project.run(
        &["run", "--no-sandbox", &project.plan(jobs, json!({"concurrency": 1}))],
        0,
    );
    assert_eq!(count_pis(&project, &["a", "b"]), 1);
    has(transcript(&project, "b"), "The new rule.");
    lacks(transcript(&project, "b"), "The old rule.");
}

#[test]
fn jobs_that_differ_in_what_pi_takes_in_at_its_start_each_get_their_own() {
    let project = Project::new();
    let differences = [
        json!({}),
        json!({"worker": {"model": "scripted/strong"}}),
        json!({"worker": {"env": {"MALLOC_MMAP_THRESHOLD_": "123456"}}}),
        json!({"worker": {"tools": ["bash"]}}),
        json!({}),
    ];
    let ids = ["a", "b", "c", "d", "e"];
    let jobs = ids
        .iter()
        .zip(differences)
        .map(|(id, more)| job_that_runs(&project, id, "env | grep MALLOC_", more));
    project.run(
        &["run", &project.plan(Vec::from_iter(jobs), json!({"concurrency": 1}))],
        0,
    );
    assert_eq!(count_pis(&project, &ids), ids.len());
    // pi-actors sets this variable for pi too, but a job's own value goes first.
    has(transcript(&project, "c"), "MALLOC_MMAP_THRESHOLD_=123456");
}

#[test]
fn a_pi_with_code_of_the_users_in_or_around_it_serves_one_job() {
    // A pi that is kept for the job that waits is still there while its own job is checked.
    let run = |project: &Project, keys: Value| {
        let pi_is_gone = accepting(json!({"commands": ["test -s ~/notes/pi && test ! -e /proc/$(cat ~/notes/pi)"]}));
        let jobs = [
            job_that_runs(project, "a", "echo $PPID >~/notes/pi", pi_is_gone),
            shell_job("waits", "", json!({})),
        ];
        project.batch(jobs, merged(in_turn(), keys), 0);
    };
    for keys in [
        json!({"trustProject": true}),
        json!({"wrapper": ["env"]}),
        json!({"sweep": false}),
    ] {
        run(&Project::new(), json!({"worker": keys}));
    }
    let extended = Project::new();
    extended.extend_workers("");
    run(&extended, json!({}));

    let mut scripted = Project::new();
    let path = pi_path().into_string().unwrap();
    let script = scripted.file("bin/pi", format!("#!/bin/sh\nPATH='{path}' exec pi \"$@\"\n"));
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    scripted.env.insert(
        "PATH".into(),
        format!("{}:{path}", scripted.home.join("bin").display()).into(),
    );
    run(&scripted, json!({}));
}

#[test]
fn an_idle_pi_has_left_the_job_and_its_death_costs_the_next_one_nothing() {
    let project = Project::new();
    let checks = accepting(json!({"commands": [format!("touch ~/notes/checking; {}", gate("check"))]}));
    let jobs = [
        job_that_runs(&project, "a", "", checks),
        job_that_runs(&project, "b", "", json!({})),
    ];
    let running = project.start(&["run", "--json", &project.plan(jobs, json!({"concurrency": 1}))]);
    until("the check began", || project.notes.join("checking").exists());
    let idle = pi_of(&project, "a");
    if has_namespaces() {
        assert!(fs::write(format!("/proc/{idle}/root{}/stray", project.dir.display()), "").is_err());
    }
    until("the idle pi was ended", || !project.processes().contains_key(&idle));
    project.open("check");
    outcomes(
        &serde_json::from_str(&running.ends_with(0).0).unwrap(),
        &[("a", "success", 1), ("b", "success", 1)],
    );
}

#[test]
fn a_pi_that_cannot_load_its_extension_again_is_not_given_the_job() {
    let mut project = Project::new();
    project.env.insert("TMPDIR".into(), project.notes.clone().into());
    let harm = "for it in ~/notes/pi-actors-*/extension/worker-*; do rm $it; mkdir $it; done";
    fs::create_dir(project.dir.join("elsewhere")).unwrap();
    // The supervisor would mend the file, so it is harmed only once the next job's attempt is being prepared.
    let keys = json!({"cwd": "elsewhere", "acceptance": {"skipIfMet": true, "commands": [format!("{harm}; false")]}});
    let jobs = [
        job_that_runs(&project, "a", "", json!({})),
        job_that_runs(&project, "b", "", keys),
    ];
    let plan = project.plan(jobs, json!({"concurrency": 1, "retry": {"maxAttempts": 1}}));
    outcomes(
        &project.json(&["run", "--no-sandbox", &plan], 1),
        &[("a", "success", 1), ("b", "launch_error", 1)],
    );
    assert!(project.provider.calls().iter().all(|call| call.script == "a"));
}

#[test]
fn after_a_kill_what_the_second_job_of_a_pi_left_running_is_found() {
    let project = Project::new();
    let second = [
        bash("echo in-pi-$PPID.; touch b; setsid env -i TEST_HOME=$TEST_HOME sleep 986 >/dev/null 2>&1 &"),
        hang(),
        done(),
    ];
    let jobs = [
        job_that_runs(&project, "a", "", json!({})),
        project.job("b", second, json!({})),
    ];
    let running = project.start(&["run", &project.plan(jobs, json!({"concurrency": 1}))]);
    until("the second job waited for its model", || {
        project.provider.calls().len() == 4
    });
    assert_eq!(count_pis(&project, &["a", "b"]), 1);
    running.signal(Signal::SIGKILL);
    project.until_running("sleep 986");
    project.run(&["resume"], 0);
    assert_eq!(project.processes(), [].into());
}
