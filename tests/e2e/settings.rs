//! Where settings come from, and which wins.

use serde_json::json;

use crate::support::*;

#[test]
fn each_layer_wins_over_the_one_before() {
    let mut project = Project::new();
    let repeats = |project: &Project, plan_keys, flags: &[&str]| {
        let plan = project.plan([json!({"prompt": "x"})], plan_keys);
        project.json(&[&["run", &plan, "--dry-run"], flags].concat(), 0)["settings"]["limits"]["repeats"].clone()
    };
    assert_eq!(repeats(&project, json!({}), &[]), 8);
    project.file(".config/pi-actors/config.toml", "limits.repeats = 11");
    assert_eq!(repeats(&project, json!({}), &[]), 11);
    project.configure("limits.repeats = 12");
    assert_eq!(repeats(&project, json!({}), &[]), 12);
    assert_eq!(
        repeats(
            &project,
            json!({}),
            &["--config", &project.file("other.toml", "limits.repeats = 13")]
        ),
        13
    );
    project.env.insert("PI_ACTORS__LIMITS__REPEATS".into(), "14".into());
    assert_eq!(repeats(&project, json!({}), &[]), 14);
    assert_eq!(repeats(&project, json!({"limits": {"repeats": 15}}), &[]), 15);
    assert_eq!(
        repeats(
            &project,
            json!({"limits": {"repeats": 15}}),
            &["--set", "limits.repeats=16"]
        ),
        16
    );
}

#[test]
fn a_job_wins_over_its_plan_and_a_flag_over_both() {
    let project = Project::new();
    let jobs = [project.job("own", [done()], json!({"worker": {"model": "scripted/strong"}}))];
    let plan = project.plan(jobs, json!({"worker": {"model": "scripted/manager"}}));
    project.run(&["run", &plan], 0);
    project.run(&["run", &plan, "--model", "scripted/worker"], 0);
    let models: Vec<_> = project
        .provider
        .calls()
        .iter()
        .map(|call| call.body["model"].clone())
        .collect();
    assert_eq!(models, ["strong", "worker"]);
}

#[test]
fn default_lists_come_before_those_of_a_job_whose_scalars_win() {
    let project = Project::new();
    project.configure("[acceptanceDefaults]\ncommands = ['first']\nminWorkerLogBytes = 5");
    let jobs = [json!({"prompt": "x", "acceptance": {"commands": ["second"], "minWorkerLogBytes": 9}})];
    let contract = &project.json(&["run", &project.plan(jobs, json!({})), "--dry-run"], 0)["jobs"][0]["acceptance"];
    assert_eq!(
        (&contract["commands"], &contract["minWorkerLogBytes"]),
        (&json!(["first", "second"]), &json!(9))
    );
}

#[test]
fn only_the_extension_list_is_taken_from_the_file_shared_with_pi() {
    let project = Project::new();
    project.write("one.ts", "");
    project.write(
        ".pi/jobs-settings.json",
        r#"{"other": 1, "workerExtensions": {"include": ["one.ts"]}}"#,
    );
    let plan = project.json(&["run", "--prompt", "x", "--dry-run"], 0);
    assert_eq!(plan["settings"]["workerExtensions"]["include"], json!(["one.ts"]));
}

#[test]
fn a_bad_setting_is_refused_with_where_it_came_from() {
    let mut project = Project::new();
    has(
        project.refusal(&["run", "--prompt", "x", "--set", "budget.cots=1"]),
        "cost`",
    );
    has(
        project.refusal(&["run", "--prompt", "x", "--set", "budget"]),
        "KEY=VALUE",
    );
    has(
        project.refusal(&["list", "--config", &project.file("bad.toml", "\n[limits]\ngrace = 'x'")]),
        "bad.toml:3",
    );
    has(project.refusal(&["list", "--config", "absent.toml"]), "absent.toml");
    has(project.refusal(&["list", "-C", "nowhere"]), "nowhere");
    project.env.insert("PI_ACTORS__LIMITS__GRACE".into(), "soon".into());
    has(project.refusal(&["list"]), "PI_ACTORS__LIMITS__GRACE");
}

#[test]
fn relative_paths_start_from_the_project_folder() {
    let project = Project::new();
    project.write(
        "inner/pi-actors.toml",
        format!("stateDir = 'state'\nworker.command = [{STAND_IN:?}]"),
    );
    project.write("inner/plan.toml", "jobs = [{ prompt = 'x' }]");
    let status = project.json(&["-C", "inner", "run", "plan.toml"], 0);
    assert_eq!(artifact(&status, "").parent().unwrap(), project.dir.join("inner/state"));
    assert_eq!(status["jobs"][0]["cwd"], json!(project.dir.join("inner")));
}

#[test]
fn a_bad_layer_is_refused_at_its_line_even_if_a_later_one_replaces_the_value() {
    let project = Project::new();
    project.configure("limits.repeats = 12");
    for (setting, complaint) in [
        ("limits.repeats = 2.6", "2.6"),
        ("limits.repeats = '3'", "limits.repeats"),
        ("limits.Repeats = 3", "Repeats"),
        ("'limits.repeats' = 3", "limits.repeats"),
    ] {
        project.file(
            ".config/pi-actors/config.toml",
            format!("# The user's file.\n\n{setting}"),
        );
        let refusal = project.refusal(&["list"]);
        has(&refusal, "config.toml:3");
        has(&refusal, complaint);
    }
}

#[test]
fn the_variables_of_two_layers_keep_their_names_and_a_report_schema_comes_from_one_layer() {
    let project = Project::new();
    project.file(
        ".config/pi-actors/config.toml",
        "worker.env = { Mixed = '1', 'dotted.name' = '2' }\n\
         acceptanceDefaults.reportSchema = { type = 'object', required = ['earlier'] }",
    );
    let schema = json!({"properties": {"camelCase.key": {"type": "string"}}});
    let keys = json!({"worker": {"env": {"MIXED": "3"}}, "acceptanceDefaults": {"reportSchema": schema}});
    let plan = project.json(&["run", &project.plan([json!({"prompt": "x"})], keys), "--dry-run"], 0);
    for name in ["Mixed", "dotted.name", "MIXED"] {
        assert!(
            plan["settings"]["worker"]["env"].get(name).is_some(),
            "{name} is not in {}",
            plan["settings"]
        );
    }
    assert_eq!(plan["jobs"][0]["acceptance"]["reportSchema"], schema);
}
