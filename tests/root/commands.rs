//! Loading, and the commands around jobs.

use serde_json::{Value, json};

use crate::{pi::Pi, support::*};

#[test]
fn a_worker_gets_nothing_and_broken_settings_do_not_stop_pi() {
    let mut project = Project::new();
    project.write("pi-actors.toml", "[worker");
    let mut pi = Pi::start(&project);
    pi.next(&["pi-actors is off", "pi-actors.toml"]);
    lacks(&pi.next_request()["tools"], "jobs_plan");
    pi.quit();

    project.write("pi-actors.toml", "");
    project.env.insert("PI_CHILD_TYPE".into(), "job-worker".into());
    lacks(&Pi::start(&project).next_request()["tools"], "exec_command");
}

#[test]
fn install_leaves_another_extension_alone() {
    let project = Project::new();
    let theirs = project.file("agent/extensions/pi-actors/index.ts", "// mine");
    has(project.refusal(&["extension", "install"]), "another extension");
    assert_eq!(project.read(theirs), "// mine");
}

#[test]
fn jobs_start_fills_the_editor_and_jobs_ui_browses_failures_first_with_no_model_turn() {
    let project = Project::new();
    let jobs = [
        json!({"id": "fine", "prompt": "x"}),
        json!({"id": "bad", "prompt": "x", "acceptance": {"requiredPaths": ["no"]}}),
    ];
    project.batch(jobs, on_stand_in(), 1);
    let mut pi = Pi::start(&project);
    pi.type_in("/jobs-start tidy the docs");
    has(pi.next(&["set_editor_text", "jobs_plan"]), "tidy the docs");
    has(pi.notice("/jobs-ui nowhere", "nowhere"), "no batch");

    pi.notice("/jobs-ui help", "N|latest");
    let batch = project.status()["batchId"].take();
    pi.type_in(&format!("/jobs-ui {} attempt bad latest", batch.as_str().unwrap()));
    has(pi.choose(None), "bad, attempt 1");

    pi.type_in("/jobs-ui");
    pi.choose(Some("test"));
    has(&pi.choose(Some("bad"))["options"][0], "bad error");
    pi.choose(Some("Attempt 1"));
    has(pi.choose(None), "Failed requiredPaths");
    pi.choose(Some("rerun"));
    has(&pi.next(&["set_editor_text"])["text"], r#"[\"bad\"]"#);
    assert_eq!(project.provider.calls().len(), 0);
}

#[test]
fn jobs_settings_changes_the_guidance_at_once_and_keeps_other_keys() {
    let project = Project::new();
    project.write(".pi/jobs-settings.json", "\u{feff}{\"theirs\": 1}\r\n");
    let mut pi = Pi::start(&project);
    has(pi.next_request(), "waves of 4 to 6");
    pi.type_in("/jobs-settings");
    has(pi.choose(Some("Wave guidance")), "Report policy");
    pi.choose(Some("Extensions"));
    let form = pi.next(&[r#""method":"editor""#]);
    pi.send(json!({"type": "extension_ui_response", "id": form["id"], "value": " a.ts \n\nb.ts"}));
    pi.choose(None);
    let saved: Value = serde_json::from_str(&project.read(".pi/jobs-settings.json")).unwrap();
    assert_eq!(
        saved,
        json!({"theirs": 1, "waveGuidance": false, "workerExtensions": {"include": ["a.ts", "b.ts"]}})
    );
    let request = pi.next_request();
    lacks(&request, "waves of 4 to 6");
    has(&request, "Prefer job, jobs and jobs_plan");
}
