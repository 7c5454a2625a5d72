//! What a job did is what lands, or the job fails and says what could not.

use crate::fleet::*;

fn with_ignores() -> Fleet {
    let fleet = Fleet::new();
    for file in ["build.log", "local.ini"] {
        fleet.commit(file, "tracked");
    }
    fleet.commit(".gitignore", "*.log\n*.lock\ndist/\n__pycache__/\n");
    fleet
}

fn tracked(fleet: &Fleet) -> Vec<String> {
    let files = fleet.git(&["ls-tree", "-r", "--name-only", BRANCH]);
    files
        .lines()
        .filter(|file| !["pi-actors.toml", ".gitignore"].contains(file))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_forced_add_and_an_untracking_land_also_through_a_fix_round_on_a_new_tip() {
    let fleet = with_ignores();
    let first = "touch deps.lock junk.log; git add -f deps.lock; git rm -q --cached build.log local.ini; hold a";
    let a = fleet.sh(
        "a",
        &format!("if [ $TRY = 1 ]; then {first}; else touch fix; fi"),
        json!({"acceptance": {"requiredPaths": ["fix"], "commands": ["true"]}}),
    );
    let running = fleet.start(&[
        "run",
        &fleet.queued([a, fleet.writer("b", json!({}))], json!({}), json!({})),
    ]);
    fleet.until_status("b", "success");
    fleet.release("a");
    running.ends_with(0);
    assert_eq!(tracked(&fleet), ["b.txt", "deps.lock", "fix"]);
}

#[test]
fn a_fix_round_can_take_back_a_forced_add_and_an_untracking() {
    let fleet = with_ignores();
    let script = "if [ $TRY = 1 ]; then touch a.lock; git add -f a.lock; git rm -q --cached build.log local.ini; else git reset -q; touch fix; fi";
    fleet.run_queue(
        [fleet.sh("a", script, json!({"acceptance": {"requiredPaths": ["fix"]}}))],
        json!({}),
        json!({}),
        0,
    );
    assert_eq!(fleet.changed(), ["fix"]);
}

#[test]
fn an_index_that_is_reset_emptied_broken_or_sparse_deletes_nothing() {
    let fleet = with_ignores();
    fleet.commit("deep/newest", "");
    let uses = [
        ("back", "git reset -q HEAD~3"),
        ("emptied", "git rm -qr --cached ."),
        ("removed", "rm .git/index; git add $PI_JOB_ID"),
        ("broken", "echo nonsense > .git/index; echo nonsense > .git/HEAD"),
        ("pipe", "rm .git/index; mkfifo .git/index"),
        ("anew", "rm -rf .git; git init -q; git add -A"),
        ("sparse", "git sparse-checkout set elsewhere"),
    ];
    let jobs = uses.map(|(id, git)| fleet.sh(id, &format!("touch {id}; {git}"), json!({})));
    fleet.run_queue(jobs, json!({}), no_fix_rounds(), 0);
    assert_eq!(fleet.changed(), sorted(uses.map(|(id, _)| id.to_owned()).into()));
}

#[test]
fn a_required_file_that_git_ignores_lands_and_brings_no_other_along() {
    let fleet = with_ignores();
    let required = json!({"requiredPaths": ["dist/out", {"path": "src", "type": "dir"}, {"path": "*.lock", "type": "glob"}], "commands": ["true"]});
    let script = "mkdir -p dist src/__pycache__; touch dist/out dist/map src/a.py src/__pycache__/a.pyc deps.lock";
    fleet.run_queue(
        [fleet.sh("a", script, json!({"acceptance": required}))],
        json!({}),
        json!({}),
        0,
    );
    assert_eq!(fleet.changed(), ["deps.lock", "dist/out", "src/a.py"]);
}

#[test]
fn an_ignored_file_that_the_model_wrote_is_named() {
    let fleet = with_ignores();
    let job = fleet.job("a", [write("dist/page", "x"), write("a.txt", "x"), done()], json!({}));
    let status = fleet.run_queue([job], json!({}), json!({}), 0);
    has(&status["jobs"][0]["warnings"], "git ignores dist/page");
}

/// The submodule `library` has a second commit, which the project does not point to yet.
fn with_a_submodule() -> Fleet {
    let fleet = Fleet::new();
    fleet.git(&["clone", "-q", ".", "../library"]);
    fleet.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        "../library",
        "library",
    ]);
    fleet.git(&["commit", "-qm", "Add the library"]);
    fleet.git(&["-C", "library", "commit", "-q", "--allow-empty", "-m", "Second"]);
    fleet.git(&["-C", "library", "tag", "second"]);
    // A job needs no more than the user's checkout of it.
    std::fs::remove_dir_all(fleet.home.join("library")).unwrap();
    fleet
}

#[test]
fn a_change_inside_a_submodule_fails_the_job_by_name_and_its_folder_is_kept() {
    let fleet = with_a_submodule();
    let init = "git submodule update -q --init";
    let changes = [
        ("absent", "echo work > library/file".to_owned()),
        ("new", format!("{init}; echo work > library/file")),
        (
            "staged",
            format!("{init}; echo work > library/file; git -C library add file"),
        ),
        (
            "committed",
            format!("{init}; cd library; echo work > file; git add file; git commit -qm work"),
        ),
    ];
    let jobs = changes
        .each_ref()
        .map(|(id, change)| fleet.sh(id, &format!("touch {id}.txt; {change}"), json!({})));
    fleet.run_queue(
        [&jobs[..], &[fleet.writer("other", json!({}))]].concat(),
        json!({}),
        json!({"concurrency": 1}),
        1,
    );
    fleet.file("notes/jobs/new.sh", "true");
    fleet.control(&["retry", "new"]);
    fleet.run(&["resume"], 1);
    for (id, _) in changes {
        assert_has(text(&fleet.row(id)["reason"]), "submodule library");
        assert_eq!(fleet.read(fleet.worktree(id).join("library/file")), "work\n");
        assert_eq!(
            fleet.git(&["diff", "--name-only", "main", text(&fleet.row(id)["branch"])]),
            format!("{id}.txt")
        );
    }
    assert_eq!(fleet.changed(), ["other.txt"]);
}

#[test]
fn a_pointer_lands_only_to_a_commit_that_the_user_has() {
    let fleet = with_a_submodule();
    let invent = format!(
        "git update-index --cacheinfo 160000,{},library; touch x",
        "1".repeat(40)
    );
    let jobs = [
        fleet.sh("invents", &invent, json!({})),
        fleet.sh(
            "moves",
            "git submodule update -q --init; git -C library checkout -q second",
            json!({}),
        ),
        fleet.sh(
            "reads",
            "ls library > before; git submodule update -q --init; cp library/pi-actors.toml copy",
            json!({"after": ["moves"]}),
        ),
    ];
    let status = fleet.run_queue(jobs, json!({}), json!({"concurrency": 1}), 1);
    assert_has(text(&job(&status, "invents")["reason"]), "does not have");
    assert_eq!(
        (fleet.changed(), fleet.on_branch("before")),
        (["before", "copy", "library"].map(String::from).into(), String::new())
    );
    assert_eq!(
        fleet.git(&["rev-parse", &format!("{BRANCH}:library")]),
        fleet.git(&["-C", "library", "rev-parse", "second"])
    );
}

#[test]
fn what_setup_leaves_in_a_submodule_or_clones_is_no_change() {
    let fleet = with_a_submodule();
    let setup = "git submodule update -q --init && touch library/built && git init -q vendored && touch vendored/file";
    fleet.run_queue([fleet.writer("a", json!({}))], json!({"setup": [setup]}), json!({}), 0);
    assert_eq!(fleet.changed(), ["a.txt"]);
}

#[test]
fn work_that_a_job_stashed_or_left_on_another_branch_is_in_its_branchs_history() {
    let fleet = Fleet::new();
    let script = "echo one > stashed; git add -A; git stash -q; git checkout -qb side; echo two > aside; git add -A; git commit -qm aside
        git checkout -q -; report error No.";
    fleet.run_queue([fleet.sh("a", script, json!({}))], json!({}), json!({}), 1);
    let history = fleet.git(&["log", "-p", text(&fleet.row("a")["branch"])]);
    assert!(history.contains("+one") && history.contains("+two"), "{history}");
}

#[test]
fn what_a_landed_job_left_aside_is_named_and_kept_until_clean_is_forced() {
    let fleet = Fleet::new();
    let script =
        "echo one > first; git stash -qu; echo two > second; git stash -qu; git checkout -qb side; echo three > aside
        git add -A; git commit -qm aside; git checkout -q -; echo scratch >> .git/info/exclude; touch scratch landed";
    let applied = "touch applied; git stash -qu; git stash apply -q; touch more";
    fleet.run_queue(
        [fleet.sh("a", script, json!({})), fleet.sh("b", applied, json!({}))],
        json!({}),
        json!({}),
        0,
    );
    let aside = format!("{}+aside", text(&fleet.row("a")["branch"]));
    has(&fleet.row("a")["warnings"], &aside);
    assert_eq!(
        (&fleet.row("b")["warnings"], fleet.changed()),
        (&json!([]), ["applied", "landed", "more"].map(String::from).into())
    );
    fleet.run(&["clean"], 0);
    for line in ["+one", "+two", "+three"] {
        has(fleet.git(&["log", "-p", &aside]), line);
    }
    fleet.run(&["clean", "--force"], 0);
    lacks(fleet.git(&["branch"]), "pi-actors-jobs");
}

#[test]
fn a_repository_that_the_checks_made_is_not_the_next_attempts_change() {
    let fleet = Fleet::new();
    let checks = json!({"commands": ["git init -q fixture && date +%N > fixture/file && test -e try-2"]});
    let job = fleet.sh("a", "touch try-$TRY", accepting(checks));
    fleet.run_queue([job], json!({}), json!({"retry": {"fixRounds": 1}}), 0);
    assert_eq!(fleet.changed(), ["try-1", "try-2"]);
}

#[test]
fn failed_jobs_hand_their_folders_on_cold_and_go_on_from_their_branches() {
    let fleet = with_ignores();
    let script = "ls dist > ~/notes/found-$PI_JOB_ID; git config --get was.here >> ~/notes/found-$PI_JOB_ID
        git config was.here yes; mkdir -p dist/locked; touch dist/locked/file $PI_JOB_ID-$TRY; chmod -R a-w dist; [ $TRY = 2 ] || report error No.";
    let jobs = ["a", "b", "c"].map(|id| fleet.sh(id, script, json!({})));
    let status = fleet.run_queue(jobs, json!({}), json!({"concurrency": 1}), 1);
    let folders: std::collections::BTreeSet<_> = column(&status["jobs"], "cwd").into_iter().collect();
    assert!(
        folders.len() <= 2 && folders.iter().all(|folder| !std::path::Path::new(folder).exists()),
        "{folders:?}"
    );
    assert_eq!(
        ["a", "b", "c"].map(|id| fleet.lines(&format!("found-{id}")).len()),
        [0; 3]
    );
    fleet.control(&["retry"]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.changed(), ["a-1", "a-2", "b-1", "b-2", "c-1", "c-2"]);
}
