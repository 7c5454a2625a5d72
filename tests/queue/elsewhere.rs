//! A batch that goes on in another place: a copy, a folder that was moved, and another clone.

use std::fs;

use crate::fleet::*;

const GO_ON: [&str; 3] = ["resume", "--set", "budget.tokens=9000"];

/// A batch with these keys, whose one job has written `a.txt`.
fn finished(more: Value) -> Project {
    let fleet = Fleet::new();
    fleet.run_plan([fleet.sh("a", "echo its work > a.txt", json!({}))], more, 0);
    fleet.0
}

/// `a` has landed, and `b` is half done.
fn paused() -> Project {
    let fleet = Fleet::new();
    let jobs = [
        fleet.writer("a", json!({})),
        fleet.job(
            "b",
            [bash("echo seen-$((6*7)) | tee b"), bash("true"), done()],
            json!({"after": ["a"]}),
        ),
    ];
    fleet.run_queue(jobs, json!({"branch": "landed"}), json!({"budget": {"tokens": 250}}), 3);
    fleet.0
}

#[track_caller]
fn assert_goes_on(project: &Project) {
    project.run(&GO_ON, 0);
    assert_eq!(
        (
            project.git(&["show", "landed:b"]),
            project.read(project.notes.join("starts"))
        ),
        ("seen-42".into(), "a\n".into())
    );
    has(project.last_told("b"), "seen-42");
}

fn copy(project: &Project, from: &str, to: &str) {
    assert!(project.program("cp").args(["-a", from, to]).status().unwrap().success());
}

fn enter_a_clone(project: &mut Project) {
    project.git(&["clone", "-q", "--no-local", "--single-branch", ".", "../runner"]);
    project.dir = project.home.join("runner");
}

#[test]
fn a_copy_goes_on_by_itself_and_leaves_the_original_alone() {
    let mut project = paused();
    let original = project.dir.clone();
    let refs = project.git(&["for-each-ref"]);
    copy(&project, ".", "../copy");
    project.dir = project.home.join("copy");
    assert_goes_on(&project);
    project.run(&["clean"], 0);
    project.dir = original;
    assert_eq!(
        (project.git(&["for-each-ref"]), &project.status()["reason"]),
        (refs, &json!("budget"))
    );
}

#[test]
fn a_project_that_moved_goes_on_in_its_new_place() {
    let mut project = paused();
    fs::rename(&project.dir, project.home.join("moved")).unwrap();
    project.dir = project.home.join("moved");
    assert_goes_on(&project);
}

#[test]
fn undo_in_a_copy_puts_back_the_copys_files() {
    let mut project = finished(json!({}));
    copy(&project, ".", "../copy");
    project.dir = project.home.join("copy");
    project.run(&["undo"], 0);
    assert!(project.home.join("project/a.txt").exists() && !project.dir.join("a.txt").exists());
}

#[test]
fn records_without_their_commits_are_refused_before_anything_is_spent() {
    let mut project = paused();
    let calls = project.provider.calls().len();
    enter_a_clone(&mut project);
    copy(&project, "../project/.pi", ".pi");
    has(project.refusal(&GO_ON), "with the commits of a (");
    project.git(&["branch", "landed"]);
    has(project.refusal(&GO_ON), "lacks the work of a (");
    project.git(&["fetch", "-qf", "origin", "landed:landed"]);
    has(project.refusal(&GO_ON), "saved work of unfinished jobs is missing");
    assert_eq!(project.provider.calls().len(), calls);
}

#[test]
fn an_export_goes_on_in_a_clone_and_comes_back() {
    let mut project = paused();
    project.run(&["export", "../out.tar"], 0);
    enter_a_clone(&mut project);
    project.run(&["import", "../out.tar"], 0);
    assert_goes_on(&project);
    has(project.refusal(&["import", "../out.tar"]), "has gone further here");
    project.write("notes.txt", "mine");
    has(project.refusal(&["export", "notes.txt"]), "not an earlier export");
    assert_eq!(project.read("notes.txt"), "mine");
    fs::copy(project.home.join("out.tar"), project.home.join("back.tar")).unwrap();
    project.run(&["export", "../back.tar"], 0);
    project.dir = project.home.join("project");
    project.run(&["import", "../back.tar"], 0);
    assert_eq!(
        (&project.status()["status"], project.git(&["show", "landed:b"])),
        (&json!("success"), "seen-42".into())
    );
}

#[test]
fn a_plain_batch_keeps_its_patch_through_a_clone_where_it_never_ran() {
    let mut project = finished(json!({}));
    project.run(&["export", "../out.tar"], 0);
    enter_a_clone(&mut project);
    project.run(&["import", "../out.tar"], 0);
    project.run(&["export", "../back.tar"], 0);
    let imported = project.json(&["import", "../back.tar"], 0);
    has(
        fs::read_to_string(imported["patch"].as_str().unwrap()).unwrap(),
        "+its work",
    );
}

#[test]
fn an_archive_that_is_cut_short_or_leads_outside_is_refused() {
    let mut project = finished(json!({"queue": {"branch": "landed"}}));
    project.run(&["export", "../out.tar"], 0);
    enter_a_clone(&mut project);
    let whole = fs::read(project.home.join("out.tar")).unwrap();
    let with_entry = |name: &str, kind: tar::EntryType| {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_cksum();
        [header.as_bytes(), &whole[..]].concat()
    };
    let outside = project.home.join("planted");
    let bad = [
        whole[..whole.len() / 2].to_vec(),
        b"not an archive".to_vec(),
        with_entry("../../../../planted", tar::EntryType::Regular),
        with_entry(outside.to_str().unwrap(), tar::EntryType::Regular),
        with_entry("link", tar::EntryType::Symlink),
    ];
    for archive in bad {
        has(
            project.refusal(&["import", &project.file("bad.tar", archive)]),
            "bad.tar",
        );
    }
    assert!(!outside.exists() && project.git(&["branch", "--list", "landed"]).is_empty());
    project.run(&["status"], 2);
}
