//! Neither a clone's settings nor a job can change what jobs may do.

use serde_json::json;

use crate::{
    sandbox::{mechanisms, queue},
    shortcuts::shell_job,
    support::*,
};

fn untrusting() -> Project {
    let mut project = Project::new();
    project.env.remove(std::ffi::OsStr::new("PI_ACTORS_TRUST"));
    project
}

const RUN: [&str; 5] = [
    "run",
    "--prompt",
    "stand-in: report",
    "--set",
    concat!(
        "worker.command=[\"",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/support/stand-in.sh\"]"
    ),
];

#[test]
fn each_way_of_loosening_is_refused_by_its_key() {
    let project = untrusting();
    project.file(".bashrc", "");
    project.file(".config/pi-actors/config.toml", "[limits]\ncost = 2\n");
    for (key, value) in [
        ("sandbox.enabled", "false"),
        ("sandbox.network", "true"),
        ("sandbox.read", "['~']"),
        ("sandbox.allow", "['localhost:5432']"),
        ("worker.wrapper", "['sh']"),
        ("worker.env", "{ NODE_OPTIONS = '-r ./x.js' }"),
        ("worker.commandSecrets", "['GH_TOKEN']"),
        ("workerExtensions.include", "['x.ts']"),
        ("queue.copy", "['.env']"),
        ("queue.checks", "['cat ~/.bashrc']"),
        ("notify.command", "'true'"),
        ("notify.webhook", "'https://chat.invalid/'"),
        ("serve.dailyBudget", "500"),
        ("serve.trackers", "[{ plan = 'a.toml', command = 'true' }]"),
        ("serve.inbox", "'inbox'"),
        ("budget.cost", "'none'"),
        ("budget.cost", "51"),
        ("budget.time", "'99h'"),
        ("limits.cost", "3"),
        ("stateDir", "'~/elsewhere'"),
    ] {
        project.write("pi-actors.toml", format!("{key} = {value}"));
        has(project.refusal(&RUN), key);
    }
    let tighter =
        "sandbox.hide = ['x']\nbudget = { cost = 5, tokens = 9000 }\nqueue.checks = ['make']\nretry.fixRounds = 2";
    project.write("pi-actors.toml", tighter);
    project.run(&RUN, 0);
}

#[test]
fn trust_holds_for_the_recorded_value_and_a_named_file_needs_none() {
    let project = untrusting();
    let notifying = |name: &str| project.write("pi-actors.toml", format!("notify.command = 'touch ~/{name}'"));
    notifying("first");
    for command in [&RUN[..], &["doctor"], &["serve"]] {
        has(project.refusal(command), "pi-actors trust");
    }
    project.run(&["list"], 0);
    assert_eq!(project.json(&["trust"], 0)["trusted"][0]["key"], "notify.command");
    project.run(&RUN, 0);
    assert!(project.home.join("first").exists());
    notifying("second");
    project.write("sub/file", "");
    for folder in [".", "sub"] {
        has(project.refusal(&[&["-C", folder], &RUN[..]].concat()), "notify.command");
    }
    assert!(!project.home.join("second").exists());
    project.run(&[&["--config", "pi-actors.toml"], &RUN[..]].concat(), 0);
    assert!(project.home.join("second").exists());
}

#[test]
fn a_terminal_asks() {
    use std::io::Write;
    let project = untrusting();
    project.write("pi-actors.toml", "worker.sweep = false");
    for (answer, code) in [("\n", 2), ("y\n", 0)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = project.command(&["run", "--dry-run", "--prompt", "x"]);
        command
            .stdin(terminal.slave.try_clone().unwrap())
            .stderr(terminal.slave);
        let mut keyboard = std::fs::File::from(terminal.master);
        keyboard.write_all(answer.as_bytes()).unwrap();
        command.output().unwrap();
        project.run(&RUN, code);
    }
}

#[test]
fn work_that_changes_its_plan_or_a_settings_file_never_lands() {
    let project = Project::new();
    project.commit(".gitignore", ".hooks\n");
    project.write(".hooks/pre-commit", "");
    project.git(&["config", "core.hooksPath", ".hooks"]);
    let edits = [
        ("plan", "echo >> plan.json"),
        ("own", "echo >> pi-actors.toml"),
        ("new", "mkdir sub; touch sub/pi-actors.toml"),
        ("hook", "touch .hooks/post-merge"),
    ];
    let audit_only = accepting(json!({"auditOnly": true}));
    let mut jobs = Vec::from(edits.map(|(id, edit)| shell_job(id, edit, audit_only.clone())));
    jobs.push(project.job("tool", [write("pi-actors.toml", ""), write("a", ""), done()], json!({})));
    project.commit("plan.json", &json!({"jobs": jobs}).to_string());
    let status = project.json(&["run", "plan.json"], 1);
    for (id, _) in edits {
        has(&job(&status, id)["reason"], "no job may change its batch's plan");
    }
    assert_eq!(project.git(&["status", "--porcelain"]), "?? a");
    assert!(!project.dir.join(".hooks/post-merge").exists());
}

#[test]
fn a_filter_runs_the_jobs_script_only_in_the_sandbox_and_still_filters() {
    for (name, mut project) in mechanisms() {
        project.env.insert("GH_TOKEN".into(), "made-up-token-41".into());
        project.file(".bashrc", "private-text");
        project.commit("strip.sh", "cat\n");
        project.commit(".gitattributes", "*.ipynb filter=strip\n");
        project.git(&["config", "filter.strip.clean", "sh strip.sh %f '100%%'"]);
        let script = "touch $TEST_HOME/outside; cat $TEST_HOME/.bashrc; echo \"$1 $2 $GH_TOKEN\"; tr a-z A-Z";
        let work = format!("echo '{script}' > strip.sh; printf text > \"it's.ipynb\"");
        project.batch([shell_job("a", &work, json!({}))], queue(json!({})), 0);
        assert_eq!(
            project.git(&["show", "landed:it's.ipynb"]),
            "it's.ipynb 100% \nTEXT",
            "{name}"
        );
        assert!(!project.home.join("outside").exists(), "{name}");
    }
}

#[test]
fn a_batch_with_no_budget_pauses_at_the_default_until_that_is_lifted() {
    let project = Project::new();
    let costly = Reply {
        input_tokens: Some(3_000_000),
        ..write("a", "")
    };
    let mut models = project.provider.models();
    models["providers"]["scripted"]["models"][0]["contextWindow"] = json!(90_000_000);
    project.file("agent/models.json", models.to_string());
    let plan = project.plan(
        [project.job("a", [vec![costly; 3], vec![done()]].concat(), json!({}))],
        json!({}),
    );
    let (_, said) = project.run(&["run", &plan], 3);
    has(
        said.lines().find(|line| line.contains(" batch ")).unwrap(),
        "$50, the default budget.cost",
    );
    assert_eq!(project.provider.calls().len(), 2);
    project.run(&["resume", "--set", "budget.cost=none"], 0);
}
