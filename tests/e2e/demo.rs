//! `pi-actors demo`

use crate::support::*;

#[test]
fn the_demo_recovers_one_job_and_catches_another() {
    let mut project = Project::new();
    project.env.insert("TMPDIR".into(), project.home.clone().into());
    let status = project.json(&["demo"], 0);
    assert_eq!(job(&status, "flaky")["attempts"], 2);
    assert_eq!(job(&status, "boaster")["failureKind"], "acceptance_failed");
    assert_eq!(job(&status, "index")["summary"], "Linked 4 pages.");
    assert_eq!(status["recovery"]["attempts"], 1);
}

#[test]
fn the_demo_says_that_its_model_is_scripted_and_how_to_run_a_plan_of_your_own() {
    let mut project = Project::new();
    project.env.insert("TMPDIR".into(), project.home.clone().into());
    let (stdout, stderr) = project.run(&["demo"], 0);
    let said = stdout + &stderr;
    for part in ["scripted", "promptTemplate", "pi-actors run"] {
        has(&said, part);
    }
    assert!(!project.dir.join(".pi").exists());
}
