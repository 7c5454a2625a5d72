//! A job's tree has the user's environment, and nothing that a job does there reaches the user or the next job.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::{
    sandbox::{mechanisms, queue},
    shortcuts::shell_job,
    support::*,
};

/// Each mechanism of this machine, and then no sandbox at all.
fn machines() -> Vec<(&'static str, Project)> {
    let mut unconfined = Project::new();
    unconfined
        .env
        .insert("PI_ACTORS__SANDBOX__ENABLED".into(), "false".into());
    mechanisms().into_iter().chain([("no sandbox", unconfined)]).collect()
}

fn checked_by(command: &str) -> Value {
    accepting(json!({"commands": [command]}))
}

/// An environment that names the checkout by its absolute path, as an editable install and a workspace link do. It has
/// too many files to be copied where an overlay can share it.
fn install_environment(project: &Project) {
    project.commit(".gitignore", ".venv/\nnode_modules/\n");
    project.commit("src/value", "old\n");
    project.write(".venv/pyvenv.cfg", "");
    project.write(".venv/bin/value", format!("cat {}/src/value\n", project.dir.display()));
    for number in 0..300 {
        project.write(&format!("node_modules/large/{number}"), "mine\n");
    }
    symlink(project.dir.join("src"), project.dir.join("node_modules/own")).unwrap();
    project.file("sibling/file", "beside\n");
}

#[test]
fn the_users_environment_works_on_the_jobs_files_and_is_not_the_jobs_to_spoil() {
    for (machine, project) in machines() {
        install_environment(&project);
        for (plan, value) in [(queue(json!({})), "landed"), (json!({}), "delivered")] {
            let check = format!(
                "sh .venv/bin/value | grep {value} && grep {value} node_modules/own/value && grep beside ../sibling/file"
            );
            let spoil =
                format!("echo {value} > src/value; echo theirs >> node_modules/large/1; rm node_modules/large/2");
            let first = shell_job("a", &spoil, checked_by(&check));
            let is_whole = "test $(cat node_modules/large/1) = mine && test -e node_modules/large/2";
            let second = shell_job("b", "", merged(checked_by(is_whole), json!({"kind": "check"})));
            let status = project.batch([first, second], merged(plan, json!({"concurrency": 1})), 0);
            assert_eq!(job(&status, "a")["proof"], "checked", "{machine}: {status}");
            assert_eq!(
                [1, 2].map(|file| project.read(format!("node_modules/large/{file}"))),
                ["mine\n"; 2]
            );
        }
        assert_eq!(project.git(&["show", "landed:src/value"]), "landed");
        assert_eq!(project.read("src/value"), "delivered\n");
    }
}

#[test]
fn a_check_that_names_the_checkout_never_passes_on_the_users_files() {
    for (machine, project) in machines() {
        project.commit("value", "sound\n");
        let check = checked_by(&format!("grep sound {}/value", project.dir.display()));
        let status = project.batch([shell_job("a", "echo broken > value", check)], json!({}), 1);
        let row = job(&status, "a");
        assert_eq!(row["failureKind"], "acceptance_failed", "{machine}: {row}");
        assert_eq!(project.read("value"), "sound\n");
    }
}

#[test]
fn a_reused_tree_has_nothing_of_a_failed_job() {
    for (_, project) in mechanisms() {
        project.commit(".gitignore", "build/\n");
        project.commit("src/file", "old\n");
        let litter =
            "mkfifo pipe; mkdir build; touch build/stale; mkdir -p src/.git/refs; chmod 400 src/file; chmod 500 src";
        let is_clean = "test \"$(ls . src | xargs)\" = '.: pi-actors.toml src src: file' && \
            test $(stat -c %a src/file) != 400 && test $(stat -c %a src) != 500";
        for plan in [json!({}), queue(json!({}))] {
            let failing = shell_job("a", &format!("{litter}; report error No."), json!({}));
            let next = shell_job("b", "", merged(checked_by(is_clean), json!({"kind": "check"})));
            let status = project.batch([failing, next], merged(plan, json!({"concurrency": 1})), 1);
            outcomes(&status, &[("a", "worker_incomplete", 1), ("b", "success", 1)]);
        }
    }
}

#[test]
fn only_ignored_files_that_are_new_or_named_or_written_by_a_tool_are_delivered() {
    let project = Project::new();
    project.commit(".gitignore", "*.local\nlib/\nnode_modules/\n");
    for file in ["shell.local", "gone.local", "named.local", "tool.local"] {
        project.write(file, "mine\n");
    }
    let script = "echo theirs | tee shell.local named.local; rm gone.local; mkdir lib node_modules __pycache__; \
        touch lib/new.py node_modules/new.js __pycache__/new.pyc";
    let replies = [bash(script), write("tool.local", "theirs\n"), done()];
    project.run_one(
        replies,
        accepting(json!({"requiredPaths": ["named.local"]})),
        json!({}),
        0,
    );
    let read = |file| fs::read_to_string(project.dir.join(file)).ok();
    assert_eq!(
        ["shell.local", "gone.local"].map(read),
        [Some("mine\n".into()), Some("mine\n".into())]
    );
    assert_eq!(
        ["named.local", "tool.local"].map(read),
        [Some("theirs\n".into()), Some("theirs\n".into())]
    );
    assert_eq!(
        ["lib/new.py", "node_modules/new.js", "__pycache__/new.pyc"].map(read),
        [Some(String::new()), None, None]
    );
}

#[test]
fn a_job_in_a_folder_that_git_ignores_gets_a_tree_of_that_folder() {
    let project = Project::new();
    project.commit(".gitignore", "scratch/\n");
    project.write("scratch/notes", "mine\n");
    project.batch(
        [shell_job("a", "echo theirs >> notes", json!({"cwd": "scratch"}))],
        json!({}),
        0,
    );
    assert_eq!(project.read("scratch/notes"), "mine\ntheirs\n");
}

#[test]
fn prepare_runs_once_and_again_when_a_manifest_has_changed() {
    let project = Project::new();
    project.commit(".gitignore", "node_modules/\n");
    project.commit("package.json", "one\n");
    let prepare = "echo ran >> ~/notes/prepared; mkdir -p node_modules; cp package.json node_modules/installed";
    let sees = |id, version, file| {
        let script = format!("grep {version} node_modules/installed && echo two > {file}");
        shell_job(id, &script, json!({}))
    };
    let last = merged(sees("c", "two", "c"), json!({"after": ["b"]}));
    let jobs = [sees("a", "one", "a"), sees("b", "one", "package.json"), last];
    project.batch(
        jobs,
        queue(json!({"concurrency": 1, "queue": {"prepare": [prepare]}})),
        0,
    );
    assert_eq!(project.read(project.notes.join("prepared")), "ran\nran\n");
    assert!(!project.dir.join("node_modules").exists());
}

#[test]
fn work_that_passes_only_on_stale_build_output_makes_the_batch_an_error_until_its_checks_are_mended() {
    let project = Project::new();
    project.commit(".gitignore", "build/\n");
    project.commit("source", "sound\n");
    project.write("build/output", "sound\n");
    let build = "mkdir -p build; test -e build/output || cp source build/output; grep sound build/output";
    let plan = |check: &str| {
        let jobs = [shell_job("a", "echo broken > source", json!({}))];
        project.plan(jobs, queue(json!({"queue": {"checks": [check], "canary": false}})))
    };
    let status = project.json(&["run", &plan(build)], 1);
    outcomes(&status, &[("a", "success", 1)]);
    has(&status["message"], "fails its checks in a tree with no build output");
    has(project.run(&["status"], 0).0, "no build output");

    project.run(&["queue", "amend", &plan("test -s source")], 0);
    assert_eq!(project.json(&["resume"], 0)["message"], Value::Null);
}

#[test]
fn a_copy_made_after_a_kill_goes_on_with_the_jobs_whole_work_and_leaves_the_original_alone() {
    for plan in [json!({}), queue(json!({"recovery": {"onCrash": "continue"}}))] {
        let mut project = Project::new();
        let is_a_queue = plan.get("queue").is_some();
        let original = project.dir.clone();
        let replies = vec![bash("touch first"), bash(&gate("half")), bash("touch second"), done()];
        project.provider.by_turn("a", replies);
        let check = checked_by(&format!("cd {} && test -e first -a -e second", original.display()));
        let check = if has_namespaces() {
            check
        } else {
            checked_by("test -e first -a -e second")
        };
        let running = project.start_batch([merged(json!({"id": "a", "prompt": cue("a")}), check)], plan);
        project.until_at("half");
        drop(running);
        project.dir = project.home.join("copy");
        assert!(
            std::process::Command::new("cp")
                .arg("-a")
                .args([&original, &project.dir])
                .status()
                .unwrap()
                .success()
        );
        project.open("half");
        outcomes(&project.json(&["resume"], 0), &[("a", "success", 2)]);
        if is_a_queue {
            assert_eq!(project.git(&["diff", "--name-only", "main", "landed"]), "first\nsecond");
            assert_eq!(
                project.git(&[
                    "-C",
                    original.to_str().unwrap(),
                    "diff",
                    "--name-only",
                    "main",
                    "landed"
                ]),
                ""
            );
        } else {
            assert_eq!(project.git(&["status", "--porcelain"]), "?? first\n?? second");
        }
        assert!(!original.join("first").exists());
    }
}

#[test]
fn what_cannot_work_in_place_is_refused_by_name() {
    let project = Project::new();
    let refusal = |job_keys: Value, plan_keys: Value| {
        project.refusal(&[
            "run",
            &project.plan([merged(json!({"prompt": "x"}), job_keys)], plan_keys),
        ])
    };
    let in_place = json!({"worker": {"inPlace": true}});
    has(
        refusal(json!({}), queue(in_place.clone())),
        "cannot be used with worker.inPlace",
    );
    has(refusal(json!({"bestOf": 2}), in_place.clone()), "cannot work in place");
    has(refusal(in_place, json!({})), "only a batch as a whole");
    has(
        project.refusal(&["run", "--prompt", "x", "-C", project.home.to_str().unwrap()]),
        "your home folder",
    );
    assert_eq!(project.provider.calls().len(), 0);
}

#[test]
fn a_disk_with_no_room_pauses_the_batch_and_fails_no_job() {
    let project = Project::new();
    let check = checked_by("test -e ~/notes/room || { echo 'cannot write: Disk quota exceeded'; false; }");
    let status = project.batch([shell_job("a", "touch work", check)], json!({}), 3);
    assert_eq!(
        (&status["reason"], &job(&status, "a")["status"]),
        (&json!("disk-full"), &json!("queued"))
    );
    project.file("notes/room", "");
    outcomes(&project.json(&["resume"], 0), &[("a", "success", 2)]);
    assert!(project.dir.join("work").exists());
}
