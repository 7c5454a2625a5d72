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
