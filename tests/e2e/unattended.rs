//! Secrets stay out of what is shown, nothing waits for a person, and jobs keep out of one another's way.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    sandbox::queue,
    shortcuts::{in_turn, shell_job},
    support::*,
};

#[test]
fn the_models_shell_has_only_the_secrets_that_it_is_given_and_no_value_is_shown_or_stored() {
    for flags in [&[][..], &["--no-sandbox"]] {
        let mut project = Project::new();
        let variables = [
            ("DEPLOY_TOKEN", "hush-\"deploy"),
            ("NPM_TOKEN", "hush-npm"),
            ("LOGIN", "hush-login"),
            ("REGION", "north-9"),
        ];
        project
            .env
            .extend(variables.map(|(name, value)| (name.into(), value.into())));
        project.configure("notify.command = 'cat >> ~/notified'");
        project.file("notes/settings.ini", "hush-\"deploy");
        let shell = "env; echo $DEPLOY_TOKEN,$NPM_TOKEN,$LOGIN,$OWN_KEY > ~/notes/seen";
        let itself = r#"echo "{\"status\":\"blocked\",\"summary\":\"Is $NPM_TOKEN right?\"}" > $PI_JOB_REPORT_PATH"#;
        let jobs = [
            project.job(
                "a",
                [
                    bash(shell),
                    tool("read", json!({"path": "~/notes/settings.ini"})),
                    done(),
                ],
                accepting(json!({"commands": ["echo got $DEPLOY_TOKEN; false"]})),
            ),
            project.job("b", [bash(itself), done()], json!({})),
        ];
        let worker = json!({"secrets": ["NPM_TOKEN", "LOGIN"], "commandSecrets": ["DEPLOY_TOKEN"], "env": {"OWN_KEY": "hush-own"}});
        let plan = project.plan(
            jobs,
            merged(in_turn(), json!({"worker": worker, "retry": {"fixRounds": 1}})),
        );
        let (stdout, stderr) = project.run(&[&["run", &plan], flags].concat(), 3);
        assert_eq!(
            project.read(project.notes.join("seen")),
            ",hush-npm,hush-login,hush-own\n"
        );
        for part in ["REGION=north-9", "NPM_TOKEN=[masked]", "got [masked]"] {
            has(project.last_told("a"), part);
        }
        has(project.read(project.home.join("notified")), "Is [masked] right?");
        lacks(project.last_told("a") + &stdout + &stderr, "hush-");
        let found = project
            .program("grep")
            .args(["-rl", "--exclude-dir=saved", "hush-", ".pi"])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&found.stdout), "");
    }
}

#[test]
fn the_mask_never_replaces_a_secret_in_a_file_nor_hides_a_folder() {
    let mut project = Project::new();
    project.env.extend(
        [("DB_PASSWORD", "dev_password"), ("SONAR_KEY", "billing-api")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    project.commit("compose.yml", "password: dev_password\n");
    project.commit("billing-api/main", "");
    let replies = [
        write("compose.yml", "password: [masked]\nport: 1\n"),
        bash("ls; cat compose.yml"),
        bash("echo 'password: [masked]' > compose.yml"),
        done(),
    ];
    project.run_one(replies, json!({}), json!({}), 0);
    assert_eq!(project.read("compose.yml"), "password: dev_password\n");
    let told = project.provider.calls().last().unwrap().transcript();
    assert!(
        told.matches("in place of a secret value").count() == 2 && told.contains("billing-api"),
        "{told}"
    );
}

#[test]
fn pi_itself_has_the_providers_key() {
    let mut project = Project::new();
    project.env.insert("SCRIPTED_API_KEY".into(), "hush-provider".into());
    let mut models = project.provider.models();
    models["providers"]["scripted"]["apiKey"] = json!("$SCRIPTED_API_KEY");
    project.file("agent/models.json", models.to_string());
    project.run_one(
        [bash("echo ${SCRIPTED_API_KEY-unset} > seen"), done()],
        json!({}),
        json!({}),
        0,
    );
    assert_eq!(project.read("seen"), "unset\n");
}

#[test]
fn editors_pagers_and_prompts_for_a_login_return_at_once() {
    let mut project = Project::new();
    let waits = project.file("waits", "#!/bin/sh\nexec sleep 300\n");
    assert!(
        project
            .program("chmod")
            .args(["+x", &waits])
            .status()
            .unwrap()
            .success()
    );
    project
        .env
        .extend(["EDITOR", "VISUAL", "PAGER", "GIT_ASKPASS", "SSH_ASKPASS"].map(|name| (name.into(), (&waits).into())));
    for key in ["core.editor", "core.pager", "core.askPass", "sequence.editor"] {
        project.git(&["config", key, &waits]);
    }
    let script = "touch a; git add a; git commit; git rebase -i --autostash --root; $EDITOR a; $PAGER a; git var GIT_PAGER | grep -x cat && \
        ! git credential fill <<< 'url=https://example.invalid' && touch returned";
    project.run_one(
        [bash(script), done()],
        accepting(json!({"requiredPaths": ["returned"]})),
        queue(json!({})),
        0,
    );
}

#[test]
fn running_jobs_and_checks_have_their_own_ports_and_a_slot_is_used_again() {
    let project = Project::new();
    let note = "echo $PI_JOB_SLOT > $PI_JOB_ID; echo $PI_JOB_PORT >> ~/notes/ports";
    let jobs = ["a", "b"].map(|id| shell_job(id, &format!("{note}; {}", gate(id)), json!({})));
    let last = project.job("c", [bash(note), done()], json!({"after": ["a", "b"]}));
    let check = format!(
        "test ! -e a || test -e b || {{ echo $PI_JOB_PORT >> ~/notes/ports; {}; }}",
        gate("check")
    );
    let run = project.start_batch(
        [&jobs[..], &[last]].concat(),
        queue(json!({"queue": {"checks": [check]}})),
    );
    for id in ["a", "b"] {
        project.until_at(id);
    }
    let ports = || {
        project
            .read(project.notes.join("ports"))
            .lines()
            .map(|port| port.parse().unwrap())
            .collect::<Vec<i32>>()
    };
    let jobs_ports = ports();
    assert!(jobs_ports[0].abs_diff(jobs_ports[1]) >= 10);
    project.open("a");
    project.until_at("check");
    assert!(ports()[2] >= 1024 && !jobs_ports.iter().all(|port| *port == ports()[2]));
    for gate in ["b", "check"] {
        project.open(gate);
    }
    run.status(0);
    let slots = ["a", "b", "c"].map(|id| project.git(&["show", &format!("landed:{id}")]));
    assert_eq!(
        (BTreeSet::from([&*slots[0], &*slots[1]]), &*slots[2]),
        (["0", "1"].into(), "0")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_kernel_would_end_a_worker_before_its_supervisor() {
    let project = Project::new();
    project.run_one(
        [bash("cat /proc/self/oom_score_adj > score"), done()],
        json!({}),
        json!({}),
        0,
    );
    let score = |file: &str| project.read(file).trim().parse::<i32>().unwrap();
    assert!(score("score") >= (score("/proc/self/oom_score_adj") + 1).clamp(700, 1000));
}
