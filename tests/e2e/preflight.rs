//! A broken set-up is one message, and no job starts.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::support::*;

#[track_caller]
fn refusal(project: &Project, flags: &[&str]) -> String {
    let plan = project.plan(vec![json!({"prompt": "x"}); 3], json!({}));
    let error = &project.json(&[&["run", &plan], flags].concat(), 2)["error"];
    assert_eq!(error["code"], "preflight");
    assert!(project.provider.calls().is_empty());
    project.run(&["status"], 2);
    project.assert_no_process_is_left();
    error["message"].to_string()
}

#[test]
fn a_missing_pi_comes_with_the_command_that_installs_it() {
    let mut project = Project::new();
    project.env.insert("PATH".into(), project.home.clone().into());
    has(refusal(&project, &[]), "npm install");
}

#[test]
fn an_old_node_is_named_with_the_version_needed() {
    let mut project = Project::new();
    let node = project.file("bin/node", "#!/bin/sh\n[ \"$1\" = --version ] && echo v20.1.0\n");
    fs::set_permissions(node, fs::Permissions::from_mode(0o755)).unwrap();
    project.env.insert(
        "PATH".into(),
        format!("{}/bin:{}", project.home.display(), pi_path().display()).into(),
    );
    let message = refusal(&project, &[]);
    has(&message, "22.19");
    has(&message, "v20.1.0");
}

#[test]
fn an_unknown_model_or_provider_is_refused() {
    let project = Project::new();
    has(refusal(&project, &["--model", "scripted/wroker"]), "`scripted/worker`");
    has(refusal(&project, &["--model", "nobody/model"]), "nobody");
}

#[test]
fn missing_credentials_are_refused() {
    let project = Project::new();
    let mut models = project.provider.models();
    models["providers"]["scripted"]["apiKey"] = json!("$UNSET_KEY");
    project.file("agent/models.json", models.to_string());
    has(refusal(&project, &[]), "credentials");
}

#[test]
fn a_broken_extension_is_refused_by_name() {
    let project = Project::new();
    project.configure(&format!(
        "workerExtensions.include = [{:?}]",
        project.file("broken.ts", "export default (")
    ));
    has(refusal(&project, &[]), "broken.ts");
}

#[test]
fn a_command_that_never_answers_is_refused_and_ended() {
    let project = Project::new();
    let flags = [
        "--set",
        r#"worker.command=["sh", "-c", "exec sleep 300"]"#,
        "--set",
        "limits.startup=300ms",
    ];
    has(refusal(&project, &flags), "limits.startup");
}

#[test]
fn a_preflight_that_passed_does_not_vouch_for_changed_settings() {
    let project = Project::new();
    project.run_one([done()], json!({}), json!({}), 0);
    assert_eq!(project.dir.join(".pi/jobs/preflight").read_dir().unwrap().count(), 1);
    project.file(
        "agent/models.json",
        project.provider.models().to_string().replace("worker", "other"),
    );
    let (_, said) = project.run(&["run", "--prompt", "anything"], 2);
    assert!(said.contains("scripted/worker"), "{said}");
}

#[test]
fn a_worker_that_inherits_nothing_still_gets_the_proxy_and_the_certificates() {
    let mut project = Project::new();
    let variables = [
        ("HTTPS_PROXY", "http://127.0.0.1:1"),
        ("no_proxy", "127.0.0.1"),
        ("SSL_CERT_DIR", "/mine"),
        ("OTHER", "other"),
    ];
    project
        .env
        .extend(variables.map(|(name, value)| (name.into(), value.into())));
    let replies = [
        bash("echo \"$HTTPS_PROXY $no_proxy $SSL_CERT_DIR [$OTHER]\" > seen"),
        done(),
    ];
    project.run_one(
        replies,
        json!({}),
        json!({"worker": {"inheritEnv": false}, "sandbox": {"network": true}}),
        0,
    );
    assert_eq!(project.read("seen"), "http://127.0.0.1:1 127.0.0.1 /mine []\n");
}
