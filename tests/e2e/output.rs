//! What a user sees, and what is left on the disk.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use serde_json::{Value, json};

use crate::{shortcuts::in_turn, support::*};

fn mixed(project: &Project) -> String {
    let jobs = [
        json!({"id": "good", "prompt": "x"}),
        json!({"id": "wrong", "prompt": "x", "acceptance": {"requiredPaths": ["absent.md"]}}),
    ];
    project.plan(jobs, on_stand_in())
}

#[test]
fn piped_progress_is_plain_lines_and_the_summary_puts_failures_first() {
    let project = Project::new();
    let (summary, progress) = project.run(&["run", &mixed(&project)], 1);
    has(summary.lines().next().unwrap(), "1 success, 1 error");
    for part in [
        "1 acceptance_failed: wrong",
        "absent.md",
        "pi-actors show wrong",
        "Once you have changed something: pi-actors queue retry",
    ] {
        has(&summary, part);
    }
    has(&progress, "started  good");
    has(&progress, "success  good");
    assert!(!(summary + &progress).contains(['\x1b', '\r']));
}

#[test]
fn a_terminal_gets_a_live_board_with_activity_and_cost() {
    let project = Project::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let plan = project.plan(
        [project.job("a", [bash(&format!(": busy; {}", gate("a"))), done()], json!({}))],
        json!({}),
    );
    let mut run = project
        .command(&["run", &plan])
        .env("TERM", "xterm")
        .stdout(Stdio::null())
        .stderr(terminal.slave)
        .spawn()
        .unwrap();
    let screen = project.file("screen", "");
    let mut copy = fs::File::create(&screen).unwrap();
    std::thread::spawn(move || std::io::copy(&mut fs::File::from(terminal.master), &mut copy));
    until("the board showed the tool", || {
        let drawn = String::from_utf8_lossy(&fs::read(&screen).unwrap()).into_owned();
        drawn
            .lines()
            .any(|line| ["running", "$0.001", ": busy"].iter().all(|part| line.contains(part)))
    });
    project.open("a");
    assert!(run.wait().unwrap().success());
}

#[test]
fn a_batch_leaves_its_whole_tree_of_private_artifacts() {
    let project = Project::new();
    let status = project.batch(
        [project.job("a", [bash("true"), report("completed", "Did it.")], json!({}))],
        json!({}),
        0,
    );
    let document = |path: &str| serde_json::from_str::<Value>(&project.read(artifact(&status, path))).unwrap();
    assert_eq!(document("batch.json")["status"], "success");
    has(document("plan.json"), "<<a>>");
    has(document("jobs/a.json"), "Did it.");
    has(project.read(artifact(&status, "summary.md")), "Did it.");
    let report = document("attempts/a/attempt-1/job-report.json");
    assert_eq!((&report["schemaVersion"], &report["jobId"]), (&json!(1), &json!("a")));
    assert_eq!(
        report["attemptId"],
        document("attempts/a/attempt-1/attempt.json")["attemptId"]
    );
    for file in [
        "session.jsonl",
        "system-prompt.md",
        "worker-prompt.md",
        "worker-events.jsonl",
        "stdout.jsonl",
    ] {
        assert_ne!(
            project.read(artifact(&status, "attempts/a/attempt-1").join(file)),
            "",
            "{file}"
        );
    }
    for file in ["worker.md", "stderr.txt"] {
        assert!(artifact(&status, "attempts/a/attempt-1").join(file).is_file(), "{file}");
    }
    let events = events(&status);
    assert!(
        events
            .iter()
            .zip(1..)
            .all(|(event, seq)| event["seq"] == seq && event["batchId"] == status["batchId"])
    );
    assert_eq!(
        events
            .iter()
            .map(|event| &event["type"])
            .filter(|kind| *kind != "job_activity")
            .collect::<Vec<_>>(),
        [
            "batch_started",
            "job_queued",
            "attempt_started",
            "attempt_finished",
            "job_finished",
            "batch_finished"
        ]
    );
    let parts = json!({"input": 180, "output": 20, "cacheRead": 0, "cacheWrite": 0, "estimated": false});
    assert_eq!(status["usage"], merged(json!({"tokens": 200, "cost": 0.002}), parts));
    assert_eq!(status, project.status());
    assert_eq!(
        fs::metadata(project.dir.join(".pi/jobs")).unwrap().permissions().mode() & 0o777,
        0o700
    );
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn show_and_logs_tell_the_story_of_a_job_and_of_an_attempt() {
    let project = Project::new();
    project.extend_workers(
        "const fs = await import('node:fs'); fs.writeSync(1, 'not json\\n'); fs.writeSync(2, 'a grumble\\n');",
    );
    let replies = [
        Reply {
            thinking: "Let me ponder.".into(),
            ..write("page.md", "x")
        },
        report("completed", "Wrote it."),
    ];
    project.run_one(
        replies,
        accepting(json!({"allowedWritePaths": ["page.md"], "commands": ["test -s page.md"]})),
        json!({}),
        0,
    );
    for (arguments, parts) in [
        (
            &["show", "a"][..],
            &["<<a>>", "test -s page.md", "Wrote it.", "Let me ponder.", "write"][..],
        ),
        (
            &["show", "a", "--attempt", "1"],
            &["toolUse", "a grumble", "alformed", "attempt-1", "page.md"],
        ),
        (&["logs", "a"], &["<<a>>", "Let me ponder.", "page.md", "job_report"]),
    ] {
        let shown = project.run(arguments, 0).0;
        for part in parts.iter() {
            has(&shown, part);
        }
    }
    let detail = project.json(&["show", "a"], 0);
    assert_eq!(detail["attempts"][0]["malformedLines"], 1);
    has(&detail["timeline"], "attempt_finished");
    has(project.refusal(&["show", "a", "--attempt", "2"]), "attempt");
    has(project.refusal(&["logs", "ghost"]), "ghost");
}

#[test]
fn a_batch_is_the_newest_or_is_named_by_a_prefix_or_its_folder() {
    let project = Project::new();
    let older = project.json(&["run", &mixed(&project)], 1);
    let newer = project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    let [old, new] = [&older, &newer].map(|status| status["batchId"].as_str().unwrap());
    let listed = project.run(&["list"], 0).0;
    assert!(listed.find(new).unwrap() < listed.find(old).unwrap());
    assert_eq!(project.status()["batchId"], new);
    let prefix = (1..=old.len())
        .map(|end| &old[..end])
        .find(|prefix| !new.starts_with(prefix))
        .unwrap();
    for name in [prefix, older["batchDir"].as_str().unwrap()] {
        assert_eq!(project.json(&["status", "--batch", name], 0)["batchId"], old);
    }
    project.run(&["wait", "--batch", old], 1);
    has(project.refusal(&["status", "--batch", &old[..1]]), "more than one");
}

#[test]
fn bad_usage_is_a_json_error_too() {
    assert_eq!(
        Project::new().json(&["run", "--no-such-flag"], 2)["error"]["code"],
        "usage"
    );
}

#[test]
fn control_characters_from_a_model_never_reach_the_terminal() {
    let project = Project::new();
    let evil = "seen\x1b[2J\x1b]0;title\x07\u{9b}31m\r\x08";
    let jobs = [
        project.job(
            "a",
            [
                Reply {
                    thinking: evil.into(),
                    ..bash(&format!("echo '{evil}'"))
                },
                report("error", evil),
            ],
            json!({}),
        ),
        project.job(
            "b",
            [say(&format!("Which one, {evil}?\n1. {evil}\n2. other"))],
            json!({}),
        ),
    ];
    let plan = project.plan(jobs, in_turn());
    let commands: [(&[&str], i32); 6] = [
        (&["run", &plan], 3),
        (&["status"], 0),
        (&["show", "a"], 0),
        (&["show", "a", "--attempt", "1"], 0),
        (&["show", "b"], 0),
        (&["logs", "a"], 0),
    ];
    for (arguments, code) in commands {
        let (stdout, stderr) = project.run(arguments, code);
        has(&stdout, "seen");
        let all = stdout + &stderr;
        assert!(
            !all.contains(|c: char| c.is_control() && c != '\n' && c != '\t'),
            "{arguments:?}: {all:?}"
        );
    }
}

#[test]
fn logs_of_the_supervisor_go_to_stderr_when_asked_for() {
    let mut project = Project::new();
    project.env.insert("PI_ACTORS_LOG".into(), "debug".into());
    let (stdout, stderr) = project.run(&["run", &mixed(&project), "--json"], 1);
    has(stderr, "pi_actors::");
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["status"], "error");
}

#[test]
fn a_closed_pipe_does_not_end_the_batch() {
    let project = Project::new();
    let (_, closed) = std::io::pipe().unwrap();
    let ended = project
        .command(&["run", &mixed(&project)])
        .stdout(closed.try_clone().unwrap())
        .stderr(closed)
        .status();
    assert_eq!(ended.unwrap().code(), Some(1));
    outcomes(&project.status(), &[("good", "success", 1)]);
}

#[test]
fn a_flood_of_output_fills_neither_the_logs_nor_the_memory() {
    let project = Project::new();
    let flood =
        r#"yes "{\"type\":\"noise\",\"text\":\"$(printf %060000d 0)\"}" | head -n 900; head -c 55000000 /dev/zero >&2"#;
    let command = format!("[ -z \"$PI_JOB_ID\" ] || {{ {flood}; }}; exec {STAND_IN:?}");
    let flooded =
        json!({"id": "a", "prompt": "stand-in: report", "acceptance": {"commands": ["head -c 55000000 /dev/zero"]}});
    let keys = json!({"worker": {"command": ["sh", "-c", command]}, "limits": {"logSize": "256KiB"}});
    let run = project.start_batch([flooded], keys);
    let memory = format!("/proc/{}/status", run.child.id());
    let mut peak = 0;
    until("the batch ended", || {
        let text = fs::read_to_string(&memory).unwrap();
        let kib = text
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak = peak.max(kib.unwrap_or(0));
        kib.is_none()
    });
    assert!((1..50_000).contains(&peak), "{peak} KiB");
    let status = run.status(0);
    for file in ["stdout.jsonl", "stderr.txt"] {
        let log = project.read(artifact(&status, "attempts/a/attempt-1").join(file));
        assert!(log.len() < 260 << 10, "{file} has {} bytes", log.len());
        assert!(log.contains("logSize"), "{file} does not say that it was capped");
    }
}

#[test]
fn a_line_from_pi_past_the_limit_fails_the_job_by_name() {
    let command = format!("[ -z \"$PI_JOB_ID\" ] || head -c 70000000 /dev/zero; exec {STAND_IN:?}");
    let keys =
        json!({"worker": {"command": ["sh", "-c", command]}, "retry": {"maxAttempts": 1}, "limits": {"logSize": 4096}});
    let status = Project::new().batch([json!({"prompt": "x"})], keys, 1);
    has(&status["jobs"][0]["reason"], "64.0 MiB");
}

#[test]
fn logs_show_what_a_job_reported() {
    let project = Project::new();
    project.run_one([report("error", "The compiler is missing.")], json!({}), json!({}), 1);
    has(project.run(&["logs", "a"], 0).0, "The compiler is missing.");
}

#[test]
fn a_noisy_tool_leaves_no_file_of_its_output_behind() {
    let path = regex::Regex::new(r"/[^ ]*/pi-bash-\w+\.log").unwrap();
    // A confined job's `TMPDIR` is removed whole. Without the sandbox, pi writes the file into the user's own.
    for plan_keys in [json!({}), json!({"sandbox": {"enabled": false}})] {
        let project = Project::new();
        let replies = [bash("seq 50000"), bash(&gate("a")), done()];
        let run = project.start_batch([project.job("a", replies, json!({}))], plan_keys);
        project.until_at("a");
        let told = project.last_told("a");
        let full_output = Path::new(path.find(&told).expect("pi names the file of the full output").as_str());
        assert!(full_output.is_file(), "pi did not write {}", full_output.display());
        project.open("a");
        run.ends_with(0);
        assert!(!full_output.exists(), "{} is left", full_output.display());
    }
}
