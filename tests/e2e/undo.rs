//! `undo` puts back what a plain batch changed, whether that was delivered or made in place.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{shortcuts::shell_job, support::*};

/// Each file, link and folder of the checkout, with its mode and content.
fn contents(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let is_the_users = |entry: &walkdir::DirEntry| ![".git", ".pi"].iter().any(|name| entry.file_name() == *name);
    let look = |entry: walkdir::DirEntry| {
        let link = fs::read_link(entry.path()).map(|target| target.into_os_string().into_encoded_bytes());
        let content = link.or_else(|_| fs::read(entry.path())).unwrap_or_default();
        (entry.path().to_owned(), (entry.metadata().unwrap().mode(), content))
    };
    walkdir::WalkDir::new(root)
        .into_iter()
        .filter_entry(is_the_users)
        .flatten()
        .map(look)
        .collect()
}

#[track_caller]
fn shell(project: &Project, script: &str) {
    assert!(project.program("sh").args(["-ec", script]).status().unwrap().success());
}

fn run(project: &Project, script: &str, flags: &[&str]) -> String {
    project.provider.by_turn("a", vec![bash(script), done()]);
    project.run(&[&["run", "--prompt", &cue("a")], flags].concat(), 0).0
}

#[track_caller]
fn undo(project: &Project, job: &[&str]) -> [Value; 3] {
    let undone = project.json(&[&["undo"], job].concat(), 0);
    ["restored", "removed", "left"].map(|key| undone[key].clone())
}

#[test]
fn all_that_a_careless_job_destroys_comes_back_as_it_was() {
    // A job's tree keeps what the job does to ignored files.
    a_careless_job_is_undone(&[], &["drafts/one", "raw\u{fffd}", "reverted"]);
    a_careless_job_is_undone(&["--in-place"], &[".env", "drafts/one", "raw\u{fffd}", "reverted"]);
}

fn a_careless_job_is_undone(flags: &[&str], removed: &[&str]) {
    let project = Project::new();
    project.git(&["config", "core.autocrlf", "true"]);
    for file in [
        "clean",
        "edited",
        "reverted",
        "staged",
        "deleted",
        "unwatched",
        "src/moved",
        "tool",
    ] {
        project.commit(file, "old\r\n");
    }
    project.commit(".gitignore", ".env\n.idea/\n*.log\n");
    shell(
        &project,
        r#"chmod +x tool; git commit -qm Tool tool; git clone -q . nested; mkdir .idea drafts; rm deleted; git update-index --assume-unchanged unwatched
        for file in edited reverted staged unwatched .env .idea/workspace drafts/one "$(printf 'raw\377')" nested/clean; do echo mine > "$file"; done
        git add staged; chmod 600 .env"#,
    );
    symlink("clean", project.dir.join("link")).unwrap();
    let before = contents(&project.dir);
    let status = project.git(&["status", "--porcelain"]);
    let script = "git cat-file --filters HEAD:reverted > reverted; for file in edited staged unwatched deleted nested/clean; do echo theirs > $file; done; \
        rm -r clean tool .env .idea drafts raw* link; mkdir -p clean new/deep; touch clean/inner new/deep/file run.log; ln -s ~ link; mv src lib";
    let said = run(&project, script, flags);
    has(&said, &format!("which `undo` puts back: {}", removed[0]));
    has(said.lines().last().unwrap(), "pi-actors undo");
    assert_eq!(project.status()["removedWork"], json!(removed));
    has(
        &project.status()["jobs"][0]["warnings"],
        &format!("it removed uncommitted work of yours: {}", removed[0]),
    );
    has(project.read(artifact(&project.status(), "report.html")), "drafts/one");
    has(
        project.run(&["clean"], 0).0,
        &format!("the only copy of {}", removed[0]),
    );

    assert_eq!(undo(&project, &[])[2], json!({}));
    let mut after = contents(&project.dir);
    let lib = project.dir.join("lib");
    // In place it is as old as `src`, so nothing says that the batch made it.
    assert_eq!(after.remove(&lib).is_some(), !flags.is_empty());
    assert_eq!((after, project.git(&["status", "--porcelain"])), (before, status));
    assert_eq!(project.status()["removedWork"], json!([]));
    assert_eq!(undo(&project, &[]), [json!([]), json!([]), json!({})]);
    has(project.run(&["clean"], 0).0, "Removed");
}

#[test]
fn one_jobs_changes_go_back_alone_and_a_file_that_was_changed_again_is_named_and_left() {
    let project = Project::new();
    project.write("shared", "mine\n");
    let job = |id| shell_job(id, &format!("echo {id} | tee -a shared {id} {id}-kept"), json!({}));
    project.batch([job("a"), job("b")], json!({"concurrency": 1}), 0);
    project.write("a-kept", "mine");
    project.write("later", "mine");
    let left = json!({"a-kept": "it was changed again since", "shared": "it was changed again since, by b"});
    assert_eq!(undo(&project, &["a"]), [json!([]), json!(["a"]), left]);
    assert_eq!(
        undo(&project, &["b"]),
        [json!(["shared"]), json!(["b", "b-kept"]), json!({})]
    );
    assert_eq!(project.read("shared"), "mine\na\n");
    has(
        project.run(&["undo"], 0).0,
        "Restored shared\nLeft a-kept: it was changed again since",
    );
    assert_eq!(
        ["shared", "a-kept", "later"].map(|file| project.read(file)),
        ["mine\n", "mine", "mine"]
    );
    has(&project.row("b")["warnings"], "`undo` has put back");
}

#[test]
fn what_the_user_does_during_a_batch_stays_and_is_saved_too() {
    let project = Project::new();
    let replies = [write("a", ""), say("Which one?"), bash("rm paused"), done()];
    project.batch(
        [project.job("a", replies, json!({}))],
        json!({"retry": {"maxAttempts": 1}}),
        3,
    );
    project.write("paused", "mine");
    project.commit("committed", "mine");
    project.run(&["answer", "a", "This one."], 0);
    project.run(&["resume"], 0);
    assert_eq!(undo(&project, &[]), [json!(["paused"]), json!(["a"]), json!({})]);
    assert_eq!([project.read("paused"), project.read("committed")], ["mine"; 2]);
}

#[test]
fn a_batch_whose_supervisor_was_killed_is_undone_and_one_that_runs_is_refused() {
    let project = Project::new();
    project.write("draft", "mine");
    let running = project.start_batch(
        [project.job(
            "a",
            [bash("rm draft; touch a; setsid sleep 300 & wait"), done()],
            json!({}),
        )],
        json!({"worker": {"inPlace": true}}),
    );
    project.until_running("sleep 300");
    until("its shell call was stored", || {
        project.row("a")["activity"].to_string().contains("sleep 300")
    });
    has(project.refusal(&["undo"]), "is running");
    drop(running);
    let left = json!({"a": "it may have been changed again since, by you"});
    assert_eq!(undo(&project, &[]), [json!(["draft"]), json!([]), left]);
    project.assert_no_process_is_left();
}

#[test]
fn a_project_outside_git_is_saved_too() {
    let project = Project::new();
    fs::remove_dir_all(project.dir.join(".git")).unwrap();
    project.write("docs/draft", "mine");
    let before = contents(&project.dir);
    has(run(&project, "rm -r docs; touch a", &[]), "docs/draft");
    undo(&project, &[]);
    assert_eq!(contents(&project.dir), before);
}

#[test]
fn what_is_too_large_to_save_is_said_at_the_start_and_never_deleted_by_undo() {
    let project = Project::new();
    project.commit(".gitignore", "data/\n");
    shell(
        &project,
        "truncate -s 101M video; mkdir data; cd data; seq 200 | xargs touch; echo mine > 1",
    );
    run(
        &project,
        "mv video renamed; mv data/1 one; rm .gitignore",
        &["--in-place"],
    );
    has(
        &project.status()["warnings"],
        "too large to save, so `undo` cannot bring them back: video",
    );
    let [restored, removed, left] = undo(&project, &[]);
    assert_eq!((restored, removed), (json!([".gitignore"]), json!([])));
    assert_eq!(
        left.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["one", "renamed", "video"]
    );
    assert_eq!(
        (
            project.read("one"),
            project.dir.join("data").read_dir().unwrap().count()
        ),
        ("mine\n".into(), 199)
    );
}

#[test]
fn a_queue_has_nothing_to_undo() {
    let project = Project::new();
    project.batch(
        [shell_job("a", "touch a", json!({}))],
        json!({"queue": {"branch": "landed"}}),
        0,
    );
    has(project.refusal(&["undo"]), "on the branch landed");
}

#[test]
fn an_ignored_repository_with_work_of_its_own_survives_and_a_clean_clone_may_go() {
    let project = Project::new();
    project.commit(".gitignore", "deps/\n.worktrees/\n");
    shell(
        &project,
        "git clone -q . deps/clean; git clone -q . deps/lib; git worktree add -q .worktrees/f; echo mine > .worktrees/f/draft
        cd deps/lib; touch unpushed; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm Unpushed",
    );
    run(
        &project,
        "rm -rf deps .worktrees; git init -q new; touch new/file",
        &["--in-place"],
    );
    assert!(!project.dir.join("deps/clean").exists());
    assert_eq!(
        undo(&project, &[])[2],
        json!({"new": "it is a git repository, made since the batch began"})
    );
    assert_eq!(project.git(&["-C", "deps/lib", "log", "-1", "--format=%s"]), "Unpushed");
    assert_eq!(
        [project.read(".worktrees/f/draft"), project.read("deps/lib/unpushed")],
        ["mine\n", ""]
    );
}

#[test]
fn a_cancelled_job_has_nothing_to_undo_and_your_edit_stays() {
    let project = Project::new();
    project.provider.by_turn("a", vec![write("f", "theirs"), hang()]);
    let running = project.start(&["run", "--prompt", &cue("a")]);
    until("the job had written", || project.provider.calls_to("a").len() == 2);
    project.write("f", "mine");
    project.run(&["cancel", "t001"], 0);
    running.ends_with(1);
    assert_eq!(
        (undo(&project, &[]), project.read("f")),
        ([json!([]), json!([]), json!({})], "mine".into())
    );
}
