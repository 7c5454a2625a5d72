//! `pi-actors demo`

use crate::{sandbox::mechanisms, support::*};

#[test]
fn the_demo_recovers_one_job_catches_another_and_says_that_it_is_scripted() {
    let mut project = Project::new();
    project.env.insert("TMPDIR".into(), project.home.clone().into());
    let (stdout, said) = project.run(&["demo", "--json"], 0);
    for part in ["scripted", "promptTemplate", "pi-actors run"] {
        has(&said, part);
    }
    let status = serde_json::from_str(&stdout).unwrap();
    assert_eq!(job(&status, "flaky")["attempts"], 2);
    assert_eq!(job(&status, "boaster")["failureKind"], "acceptance_failed");
    has(
        &job(&status, "cheat")["reason"],
        "it changed tests/glossary.sh, but protectedPaths",
    );
    assert_eq!(job(&status, "index")["summary"], "Linked 4 pages.");
    assert_eq!(status["recovery"]["attempts"], 1);
}

#[test]
fn the_demo_ends_by_getting_a_failing_suite_to_zero() {
    // That is Landlock where the machine has it, so that the two tests try both mechanisms.
    let (_, mut project) = mechanisms().pop().unwrap();
    project.env.insert("TMPDIR".into(), project.home.clone().into());
    let said = project.run(&["demo"], 0).0;
    has(&said, "Findings: 2 → 0");
    has(
        said.lines().find(|line| line.starts_with("success fix")).unwrap(),
        "; 2 checked;",
    );
}
