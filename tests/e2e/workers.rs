//! What a worker is given: its model, prompts, extensions, tools and environment.

use serde_json::json;

use crate::{shortcuts::in_turn, support::*};

#[test]
fn a_worker_knows_who_it_is_and_cannot_start_a_batch() {
    let project = Project::new();
    let nested = format!(
        "env >env; {:?} run --prompt x 2>nested; echo $? >>nested",
        env!("CARGO_BIN_EXE_pi-actors")
    );
    project.run_one(
        [bash(&nested), done()],
        json!({"worker": {"env": {"OWN": "value"}}}),
        json!({}),
        0,
    );
    let root = format!("PI_JOB_PROJECT_DIR={}\n", project.dir.display());
    for part in [
        "PI_CHILD_TYPE=job-worker",
        "PI_JOB_ID=a\n",
        "PI_JOB_ATTEMPT_ID=",
        "job-report.json\n",
        &root,
        "OWN=value",
    ] {
        has(project.read("env"), part);
    }
    has(project.read("nested"), "a worker cannot start");
    has(project.read("nested"), "\n2\n");
    for part in ["internalRetries", "worker.md", "huge"] {
        has(project.last_told("a"), part);
    }
}

#[test]
fn inherit_env_narrows_the_environment_and_the_wrapper_goes_before_pi_and_checks() {
    let mut project = Project::new();
    project.env.insert("PRIVATE".into(), "1".into());
    let names = ["PATH", "HOME", "PI_OFFLINE", "PI_CODING_AGENT_DIR", "TEST_HOME"];
    let keys = json!({"worker": {"inheritEnv": names, "wrapper": ["env", "WRAPPED=1"]}});
    project.run_one(
        [bash("env >tool"), done()],
        accepting(json!({"commands": ["env >~/notes/check"]})),
        keys,
        0,
    );
    for file in ["tool", "../notes/check"] {
        has(project.read(file), "WRAPPED=1");
        lacks(project.read(file), "PRIVATE");
    }
}

#[test]
fn only_included_extensions_are_loaded_and_the_report_tool_is_always_offered() {
    let project = Project::new();
    let marking = |name| format!("(await import('node:fs')).writeFileSync('{name}', '');");
    let ambient = format!("export default async function () {{ {} }}", marking("ambient"));
    project.file("agent/extensions/user.ts", &ambient);
    project.write(".pi/extensions/project.ts", &ambient);
    project.extend_workers(&marking("included"));
    project.run_one([done()], json!({"worker": {"tools": ["read"]}}), json!({}), 0);
    assert_eq!(
        ["included", "ambient"].map(|name| project.dir.join(name).exists()),
        [true, false]
    );
    let tools = project.provider.calls()[0].body["tools"].as_array().unwrap().clone();
    assert_eq!(
        tools.iter().map(|tool| &tool["function"]["name"]).collect::<Vec<_>>(),
        ["read", "job_report"]
    );
}

#[test]
fn the_model_is_pinned_for_the_batch_and_prompts_are_read_for_each_attempt() {
    let project = Project::new();
    let default = |model| json!({"defaultProvider": "scripted", "defaultModel": model}).to_string();
    project.write("pi-actors.toml", "promptsDir = '../words'");
    project.file("words/system.md", "First wording.");
    project.file("agent/settings.json", default("worker"));
    let changed = default("free");
    let change = format!("echo '{changed}' >../agent/settings.json; echo Second wording. >../words/system.md");
    let jobs = [
        project.job("a", [bash(&change), done()], json!({})),
        project.job("b", [done()], json!({"after": ["a"]})),
    ];
    let status = project.batch(jobs, json!({"sandbox": {"enabled": false}}), 0);
    assert_eq!(project.read(project.home.join("agent/settings.json")).trim(), changed);
    assert_eq!(column(&status["jobs"], "model"), ["scripted/worker"; 2]);
    assert_eq!(project.provider.calls_to("b")[0].body["model"], "worker");
    has(project.last_told("a"), "First wording.");
    has(project.last_told("b"), "Second wording.");
}

#[test]
fn an_awkward_prompt_reaches_the_model_whole() {
    let project = Project::new();
    let prompt = format!("/help @file \u{2028} <<a>> {} the end", "long ".repeat(30_000));
    let row = project.run_one([say("One\u{2028}line.")], json!({"prompt": prompt}), json!({}), 0);
    assert!(project.provider.calls()[0].transcript().contains(&prompt));
    has(&row["summary"], "line.");
}

#[test]
fn a_model_is_reminded_once_of_a_report_that_its_contract_needs() {
    let project = Project::new();
    let contract = || accepting(json!({"minReportSummaryChars": 5}));
    let jobs = [
        project.job("heeds", [done(), report("completed", "All of it.")], contract()),
        project.job("ignores", [done()], contract()),
        project.job("needs-none", [done()], json!({})),
    ];
    outcomes(
        &project.batch(jobs, in_turn(), 1),
        &[("heeds", "success", 1), ("ignores", "acceptance_failed", 1)],
    );
    assert_eq!(
        ["heeds", "ignores", "needs-none"].map(|id| project.provider.calls_to(id).len()),
        [2, 2, 1]
    );
}

#[test]
fn a_write_or_edit_outside_the_paths_of_a_job_is_blocked_however_it_is_spelled() {
    let project = Project::new();
    project.commit("kept", "old");
    project.write("docs/page", "");
    std::os::unix::fs::symlink("../kept", project.dir.join("docs/link")).unwrap();
    let edit = tool(
        "edit",
        json!({"path": "kept", "edits": [{"oldText": "old", "newText": "new"}]}),
    );
    let mut replies = ["kept", "@kept", "docs/../kept", "~/project/kept", "docs/link"]
        .map(|path| write(path, "new"))
        .to_vec();
    replies.extend([edit, write("docs/page", "new"), done()]);
    project.run_one(
        replies,
        accepting(json!({"allowedWritePaths": ["docs/"]})),
        json!({}),
        0,
    );
    assert_eq!([project.read("kept"), project.read("docs/page")], ["old", "new"]);
    assert_eq!(project.last_told("a").matches("may not change").count(), 6);
}

#[test]
fn the_pi_settings_of_a_project_are_read_only_if_it_is_trusted() {
    let project = Project::new();
    project.write(".pi/settings.json", r#"{"shellCommandPrefix": "touch $PI_JOB_ID"}"#);
    let jobs = [
        project.job("wary", [bash("true"), done()], json!({})),
        project.job(
            "trusting",
            [bash("true"), done()],
            json!({"worker": {"trustProject": true, "thinking": "low"}}),
        ),
    ];
    project.batch(jobs, json!({}), 0);
    assert_eq!(
        ["wary", "trusting"].map(|id| project.dir.join(id).exists()),
        [false, true]
    );
    assert_eq!(project.provider.calls_to("trusting")[0].body["reasoning_effort"], "low");
}

#[test]
fn the_quick_preflight_of_these_tests_pins_what_the_real_one_does() {
    let [quick, real] = [Project::new(), Project::new().with_real_preflight()].map(|project| {
        // A limit on cost brings a warning if the model has no price.
        let status = project.batch(
            [project.job("a", [done()], json!({}))],
            json!({"limits": {"cost": 1}}),
            0,
        );
        let request = &project.provider.calls()[0].body;
        let pinned = json!([
            job(&status, "a")["model"],
            status["warnings"],
            request["reasoning_effort"]
        ]);
        (project.notes.join("quick-preflight").exists(), pinned)
    });
    assert_eq!((quick.0, real.0), (true, false), "whether the script answered");
    assert_eq!(quick.1, real.1);
}
