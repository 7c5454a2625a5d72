//! `init`, `doctor`, `schema`, `completions`, and manners at the command line.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn ours(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Puts a shell script first on the project's `PATH`.
fn stand_in_for(project: &mut Project, program: &str, script: &str) {
    let path = project.file(&format!("bin/{program}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    let folders = [project.home.join("bin")]
        .into_iter()
        .chain(env::split_paths(&pi_path()).collect::<Vec<_>>());
    project.env.insert("PATH".into(), env::join_paths(folders).unwrap());
}

/// A project whose doctor asks the stand-in for its version and its models.
fn with_no_pi_to_examine() -> Project {
    let mut project = Project::new();
    let command = json!([STAND_IN]).to_string();
    project.env.insert("PI_ACTORS__WORKER__COMMAND".into(), command.into());
    project.env.insert("PI_ACTORS__MANAGER__ENABLED".into(), "false".into());
    project
}

/// The subject's severity, detail and mend, in one line.
#[track_caller]
fn finding(examined: &Value, subject: &str) -> String {
    let found = examined["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["subject"] == subject);
    let found = found.unwrap_or_else(|| panic!("no {subject} in {examined}"));
    ["severity", "detail", "mend"]
        .map(|key| found[key].as_str().unwrap_or_default())
        .join(": ")
}

#[test]
fn the_first_commands_of_the_manual_run_the_starter_plan_with_a_throttle_and_a_budget() {
    let mut project = Project::new();
    project.git(&["rm", "-q", "pi-actors.toml"]);
    project.file(
        "agent/settings.json",
        r#"{"defaultProvider": "scripted", "defaultModel": "worker"}"#,
    );
    project.provider.script("", |_| report("completed", "A small project."));
    stand_in_for(
        &mut project,
        "pi-actors",
        &format!("exec '{}' \"$@\"", env!("CARGO_BIN_EXE_pi-actors")),
    );
    let manual = ours("docs/start/first-batch.md");
    let commands = manual.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let ran = project.program("sh").args(["-ec", commands]).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    outcomes(
        &project.status(),
        &[
            ("purpose", "success", 1),
            ("tests", "success", 1),
            ("next", "success", 1),
        ],
    );
    for plan in [&["plan.toml"][..], &["--prompt", "x"]] {
        let settings = &project.json(&[&["run", "--dry-run"], plan].concat(), 0)["settings"];
        assert!(
            settings["throttle"]["enabled"] == true && settings["budget"]["cost"].is_number(),
            "{settings}"
        );
    }
}

#[test]
fn init_keeps_what_is_there_even_if_it_is_wrong() {
    let project = Project::new();
    project.write("pi-actors.toml", "not settings");
    let done = project.json(&["init"], 0);
    assert_eq!(
        (&done["written"], &done["kept"]),
        (&json!(["plan.toml"]), &json!(["pi-actors.toml"]))
    );
    assert_eq!(project.read("pi-actors.toml"), "not settings");
    has(
        project.refusal(&["init", "--config", "plan.toml"]),
        "other than plan.toml",
    );
}

#[test]
fn the_doctor_finds_a_sound_project_well_and_calls_no_model_and_writes_nothing() {
    let project = Project::new();
    let examined = project.json(&["doctor"], 0);
    let subjects = [
        "node",
        "pi",
        "model",
        "manager",
        "sandbox",
        "git",
        "store",
        "owners",
        "processes",
    ];
    assert_eq!(column(&examined["findings"], "subject"), subjects);
    assert_eq!(column(&examined["findings"], "severity"), ["ok"; 9]);
    has(finding(&examined, "model"), "scripted/worker");
    assert_eq!(project.provider.calls().len(), 0);
    assert!(!project.dir.join(".pi").exists());
    project.assert_no_process_is_left();
}

#[test]
fn the_doctor_names_what_is_wrong_and_its_mend() {
    let mut project = Project::new();
    let examine = |project: &Project, settings: &str, code| {
        project.json(&["doctor", "--config", &project.file("trial.toml", settings)], code)
    };
    let typo = finding(&examine(&project, "worker.model = 'scripted/wroker'", 1), "model");
    for part in ["problem", "scripted/worker", "--list-models"] {
        has(&typo, part);
    }
    has(
        finding(
            &examine(&project, "worker.model = 'anthropic/claude-sonnet-4-5'", 1),
            "model",
        ),
        "no credentials",
    );
    has(
        finding(
            &examine(&project, "worker.model = 'scripted/free'\nbudget.cost = 1", 1),
            "model",
        ),
        "budget.tokens",
    );
    has(
        finding(&examine(&project, "worker.command = ['absent-pi']", 1), "pi"),
        "check worker.command",
    );

    stand_in_for(&mut project, "node", "echo v20.1.0");
    stand_in_for(&mut project, "pi", "echo 0.50.0");
    project.write(
        ".pi/jobs/state.db",
        "This is no database, though it is long enough to be taken for one.",
    );
    fs::remove_dir_all(project.dir.join(".git")).unwrap();
    let examined = examine(&project, "", 1);
    has(finding(&examined, "node"), "problem: v20.1.0 is too old");
    has(finding(&examined, "pi"), "doctor --install");
    has(finding(&examined, "git"), "git init");
    has(finding(&examined, "store"), "problem");
    has(project.run(&["doctor"], 1).0, "mend: run `pi-actors doctor --install`");
}

#[test]
fn the_doctor_asks_a_running_serve() {
    let project = with_no_pi_to_examine();
    let server = project.serve(&[]);
    has(
        finding(&project.json(&["doctor"], 0), "serve"),
        &format!("as process {}", server.child.id()),
    );
    server.signal(Signal::SIGSTOP);
    has(finding(&project.json(&["doctor"], 1), "serve"), "did not answer");
    server.signal(Signal::SIGCONT);
}

#[test]
fn the_doctor_finds_what_a_killed_supervisor_left_and_its_mend_works() {
    let project = with_no_pi_to_examine();
    let run = project.start_batch(
        [json!({"prompt": "x", "acceptance": {"commands": ["setsid sleep 300 & wait"]}})],
        json!({}),
    );
    project.until_running("sleep 300");
    has(finding(&project.json(&["doctor"], 0), "processes"), "ok");
    run.signal(Signal::SIGKILL);
    drop(run);
    let examined = project.json(&["doctor"], 1);
    has(finding(&examined, "owners"), "pi-actors resume --batch");
    let left = finding(&examined, "processes");
    assert!(project.processes().values().any(|command| command == "sleep 300"));
    let mend: Vec<_> = left.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    project.run(&mend, 0);
    project.assert_no_process_is_left();
    has(finding(&project.json(&["doctor"], 0), "processes"), "ok");
}

#[test]
fn an_install_that_got_no_node_says_why_and_is_not_recorded() {
    let mut project = Project::new();
    // Like npm, it runs the script that gets Node only if it may, and only as it unpacks the package.
    let npm = r#"while [ "$1" != --prefix ]; do shift; done
        programs=$2/node_modules/.bin; [ -d "$programs" ] && exit
        mkdir -p "$programs"; printf '#!/bin/sh\necho 1.11.0' > "$programs/pi"
        [ "$npm_config_ignore_scripts" = true ] || printf '#!/bin/sh\necho v24.0.0' > "$programs/node"
        chmod +x "$programs"/*"#;
    stand_in_for(&mut project, "npm", npm);
    stand_in_for(&mut project, "node", "echo v20.1.0");
    project.env.insert("npm_config_ignore_scripts".into(), "true".into());
    for _ in 0..2 {
        has(
            project.refusal(&["doctor", "--install"]),
            "npm_config_ignore_scripts=false",
        );
    }
    project.env.insert("npm_config_ignore_scripts".into(), "false".into());
    // The stand-in for pi knows no model, which is the one problem left.
    has(
        finding(&project.json(&["doctor", "--install"], 1), "node"),
        "ok: v24.0.0",
    );
}

#[test]
fn an_install_that_fails_says_why_and_is_tried_again() {
    let mut project = Project::new();
    stand_in_for(&mut project, "npm", "echo \"no room for $*\" >&2; exit 1");
    for _ in 0..2 {
        let refusal = project.refusal(&["doctor", "--install"]);
        has(&refusal, "no room for install");
        has(&refusal, &format!("pi-coding-agent@{}", pi_actors::PI_VERSION));
    }
}

#[test]
fn the_schemas_in_config_are_current() {
    let project = Project::new();
    for kind in ["plan", "settings", "watch"] {
        let file = format!("config/{kind}.schema.json");
        assert!(
            project.run(&["schema", kind], 0).0 == ours(&file),
            "run: cargo run -- schema {kind} > {file}"
        );
    }
}

#[test]
fn the_schemas_take_our_own_files_and_agree_with_the_command_about_slips() {
    let project = Project::new();
    let [plans, settings] =
        ["plan", "settings"].map(|kind| jsonschema::validator_for(&project.json(&["schema", kind], 0)).unwrap());
    for (schema, file) in [
        (&plans, "config/starter/plan.toml"),
        (&plans, "examples/demo.toml"),
        (&plans, "examples/queue.toml"),
        (&settings, "config/starter/pi-actors.toml"),
        (&settings, "config/default.toml"),
    ] {
        schema
            .validate(&toml::from_str(&ours(file)).unwrap())
            .unwrap_or_else(|why| panic!("{file}: {why}"));
    }
    let job = |keys: Value| json!({"jobs": [keys]});
    for (plan, is_good) in [
        (
            job(json!({"id": 7, "prompt": "x", "limits": {"timeout": "1h"}, "worker": {"env": {"A": 1}}})),
            true,
        ),
        (
            job(json!({"prompt": "x", "acceptance": {"requiredPaths": ["a", {"path": "b", "minBytes": "1KiB"}]}})),
            true,
        ),
        (
            json!({"$schema": "x", "matrix": [{"id": "a", "vars": {"n": [1, "b"]}}], "promptTemplate": "{{n}}"}),
            true,
        ),
        (
            json!({"jobs": [{"prompt": "x"}], "retry": {"backoffMs": {"max": 9000}}}),
            true,
        ),
        (job(json!({"id": "a"})), false),
        (job(json!({"prompt": "x", "limits": {"timeout": 60}})), false),
        (job(json!({"prompt": "x", "worker": {"thinking": "hard"}})), false),
        (
            job(json!({"prompt": "x", "acceptance": {"requiredPaths": [{"minBytes": 1}]}})),
            false,
        ),
        (json!({"jobs": [{"prompt": "x"}], "budget": {"cots": 1}}), false),
        (json!({"jobs": [{"prompt": "x"}], "concurrency": 0}), false),
    ] {
        assert_eq!(plans.is_valid(&plan), is_good, "{plan}");
        project.run(
            &["run", &project.file("plan.json", plan.to_string()), "--dry-run"],
            if is_good { 0 } else { 2 },
        );
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let project = Project::new();
    let script = project.file("completions", project.run(&["completions", "bash"], 0).0);
    let complete = r#". "$0"; COMP_WORDS=(pi-actors "$@"); COMP_CWORD=$#
        $(complete -p pi-actors | sed 's/.*-F \([^ ]*\).*/\1/') pi-actors "${COMP_WORDS[$#]}" "${COMP_WORDS[$#-1]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [(&["doc"][..], "doctor\n"), (&["run", "--dr"], "--dry-run\n")] {
        let ran = project
            .program("bash")
            .args(["-c", complete, &script])
            .args(typed)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&ran.stdout), offered, "{ran:?}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let project = Project::new();
    project.batch([json!({"id": "a", "prompt": "x"})], on_stand_in(), 0);
    let commands =
        "--help; list; status; status --json; show a; logs a; report; schema; completions zsh; watch list --json";
    for command in commands.split("; ") {
        let (_, closed) = std::io::pipe().unwrap();
        let ran = project
            .command(&command.split(' ').collect::<Vec<_>>())
            .stdout(closed)
            .output()
            .unwrap();
        assert_eq!(
            (ran.status.code(), &*String::from_utf8_lossy(&ran.stderr)),
            (Some(0), ""),
            "{command}"
        );
    }
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let project = Project::new();
    project.batch([json!({"id": "a", "prompt": "x"})], on_stand_in(), 0);
    let is_coloured = |arguments: &[&str], variables: &[(&str, &str)]| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = project.command(arguments);
        command.env("TERM", "xterm").envs(variables.iter().copied());
        let mut child = command
            .stdout(terminal.slave.try_clone().unwrap())
            .stderr(terminal.slave)
            .spawn()
            .unwrap();
        drop(command);
        let mut shown = Vec::new();
        // The end of a terminal's output is an error.
        let _ = std::io::copy(&mut fs::File::from(terminal.master), &mut shown);
        child.wait().unwrap();
        shown.contains(&0x1b)
    };
    for arguments in [&["status"][..], &["show", "a"], &["show", "ghost"], &["--help"]] {
        assert!(is_coloured(arguments, &[]), "{arguments:?}");
        assert!(!is_coloured(arguments, &[("NO_COLOR", "1")]), "{arguments:?}");
    }
}
