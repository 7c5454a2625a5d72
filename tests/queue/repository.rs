//! Each job has a repository of its own, whatever kind the project's is.

use std::fs;

use crate::fleet::*;

/// Runs one job, whose script must succeed, through the queue and its checks.
#[track_caller]
fn lands(fleet: &Fleet, script: &str) {
    let job = fleet.sh(
        "a",
        &format!("set -ex; {script}; touch \"$PI_JOB_ATTEMPT_DIR/whole\""),
        json!({}),
    );
    let status = fleet
        .start(&[
            "run",
            &fleet.queued([job], json!({"checks": ["git status"]}), no_fix_rounds()),
            "--json",
        ])
        .status(0);
    let attempt = artifact(&status, "attempts/a/attempt-1");
    assert!(
        attempt.join("whole").exists(),
        "{}",
        fleet.read(attempt.join("stderr.txt"))
    );
}

/// Replaces the project with a clone of itself.
fn cloned(fleet: &Fleet, options: &[&str]) {
    fleet.git(&["config", "uploadpack.allowFilter", "true"]);
    let origin = fleet.notes.join("origin");
    fs::rename(&fleet.dir, &origin).unwrap();
    fs::create_dir(&fleet.dir).unwrap();
    fleet.git(
        &[
            &["clone", "-q"],
            options,
            &[&format!("file://{}", origin.display()), "."],
        ]
        .concat(),
    );
}

fn made_anew(fleet: &Fleet, option: &str) {
    fs::remove_dir_all(fleet.dir.join(".git")).unwrap();
    fleet.git(&["init", "-q", "-b", "main", option]);
    fleet.commit("pi-actors.toml", "");
}

#[test]
fn nothing_that_a_job_does_with_git_reaches_the_project_even_with_no_sandbox() {
    let fleet = Fleet::new();
    fleet.commit("notes", "old\n");
    fleet.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
    fleet.git(&["remote", "add", "origin", "../remote.git"]);
    fleet.git(&["remote", "set-url", "--push", "origin", "../remote.git"]);
    fleet.git(&["branch", "feature"]);
    fleet.write("notes", "private draft\n");
    fleet.git(&["stash", "-q"]);
    let refs = || {
        fleet
            .git(&["for-each-ref"])
            .lines()
            .filter(|it| !it.contains("/pi-actors"))
            .collect::<String>()
    };
    let all = || {
        (
            fleet.checkout(),
            refs(),
            fleet.git(&["ls-remote", "origin"]),
            fs::read_dir(fleet.dir.join(".git/hooks")).unwrap().count(),
        )
    };
    let before = all();
    let script = format!(
        r#"git stash pop; git branch -D feature; git tag v9; git checkout -q main; touch a; git add -A; git commit -qm a
        git push origin HEAD:main; git push $TEST_HOME/remote.git HEAD:refs/heads/new; git branch -f {BRANCH}
        printf '#!/bin/sh\nexit 1' > $(git rev-parse --git-path hooks)/pre-commit; git gc -q --prune=now
        git config user.email other@example.invalid; git config core.bare true"#
    );
    let jobs = [
        fleet.sh("a", &script, json!({})),
        fleet.sh(
            "b",
            "touch b; git add b; git commit -qm b && touch c",
            json!({"after": ["a"]}),
        ),
    ];
    fleet.run(&["run", &fleet.queued(jobs, json!({}), json!({})), "--no-sandbox"], 0);
    assert_eq!(
        (fleet.changed(), all()),
        (["a", "b", "c"].map(String::from).into(), before)
    );
}

#[test]
fn a_job_sees_history_branches_and_tags_and_can_fetch() {
    let fleet = Fleet::new();
    fleet.git(&["tag", "-am", "One", "v1"]);
    fleet.commit("second", "");
    cloned(&fleet, &[]);
    fleet.git(&["remote", "set-url", "origin", "../notes/origin"]);
    fleet.git(&["-C", "../notes/origin", "commit", "-q", "--allow-empty", "-m", "Newer"]);
    lands(
        &fleet,
        "{ git describe --abbrev=0; git diff --name-only v1 main; git log -1 --format=%s origin; git fetch -q; git log -1 --format=%s origin/main; } > seen",
    );
    assert_eq!(fleet.on_branch("seen"), "v1\nsecond\nAdd second\nNewer");
    assert_eq!(fleet.git(&["log", "-1", "--format=%s", "origin/main"]), "Add second");
}

#[test]
fn no_command_that_a_job_puts_in_its_git_settings_is_run_by_us() {
    let fleet = Fleet::new();
    let script = r#"echo '* filter=trap' > .gitattributes; touch a; git add -A; git commit -qm a; git stash -q --all; git checkout -qb other HEAD~1; touch b
        for key in filter.trap.clean filter.trap.smudge core.fsmonitor core.alternateRefsCommand; do git config $key "touch ~/notes/ran; cat"; done
        echo '* filter=trap' | tee .gitattributes > .git/info/attributes"#;
    let jobs = [
        fleet.sh("a", script, json!({})),
        fleet.writer("b", json!({"after": ["a"]})),
    ];
    fleet.run_queue(jobs, json!({}), json!({}), 0);
    assert!(!fleet.notes.join("ran").exists());
}

#[test]
fn a_git_folder_that_a_job_swaps_for_a_link_to_the_projects_is_not_written_through() {
    let fleet = Fleet::new();
    let before = fleet.checkout();
    let script = "[ $TRY = 1 ] && { rm -rf .git; ln -s $PI_JOB_PROJECT_DIR/.git .git; }; touch a$TRY";
    let jobs = [
        fleet.sh("a", script, json!({"acceptance": {"requiredPaths": ["a2"]}})),
        fleet.writer("b", json!({"after": ["a"]})),
    ];
    fleet.run_queue(jobs, json!({}), json!({}), 0);
    assert_eq!((fleet.changed().len(), fleet.checkout()), (3, before));
}

#[test]
fn filters_line_endings_and_excludes_apply_in_the_job_and_to_what_lands() {
    let fleet = Fleet::new();
    fleet.write(".git/cipher/key", "a-z n-za-m");
    for way in ["clean", "smudge"] {
        fleet.git(&[
            "config",
            &format!("filter.rot.{way}"),
            "tr $(cat \"$(git rev-parse --git-common-dir)/cipher/key\")",
        ]);
    }
    fleet.git(&["config", "filter.rot.required", "true"]);
    fleet.git(&["config", "core.autocrlf", "true"]);
    fleet.write(".git/info/attributes", "*.rot filter=rot -text\n");
    fleet.write(".git/info/exclude", "mine\n");
    fleet.commit("old.rot", "old");
    fleet.commit("old.txt", "old\r\n");
    let script = r#"test "$(cat old.rot)" = old; test $(wc -c < old.txt) = 5; touch mine; test -z "$(git status --porcelain)"
        printf new > new.rot; printf 'new\r\n' > new.txt; git add new.rot; test "$(git show :new.rot)" = arj"#;
    lands(&fleet, script);
    assert_eq!(fleet.changed(), ["new.rot", "new.txt"]);
    assert_eq!(
        (
            fleet.on_branch("new.rot"),
            fleet.git(&["cat-file", "-s", &format!("{BRANCH}:new.txt")])
        ),
        ("arj".into(), "4".into())
    );
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_are_whole_in_the_job_and_its_new_ones_reach_the_projects_store() {
    let fleet = Fleet::new();
    fleet.git(&["lfs", "install"]);
    fleet.commit(".gitattributes", "*.bin filter=lfs -text\n");
    fleet.commit("old.bin", "old");
    lands(
        &fleet,
        r#"rm old.bin; git checkout -q old.bin; test "$(cat old.bin)" = old; printf new > new.bin; git add -A; git commit -qm new"#,
    );
    assert_has(&fleet.on_branch("new.bin"), "oid sha256:");
    fleet.git(&["checkout", "-q", BRANCH]);
    assert_eq!(fleet.read("new.bin"), "new");
}

#[test]
fn a_job_of_a_sparse_clone_has_every_file() {
    let fleet = Fleet::new();
    fleet.commit("in/a", "");
    fleet.commit("out/b", "");
    fleet.git(&["sparse-checkout", "set", "--sparse-index", "in"]);
    lands(
        &fleet,
        r#"test -e out/b; test -z "$(git status --porcelain)"; echo new > out/b; git commit -qam b"#,
    );
    assert_eq!(fleet.changed(), ["out/b"]);
    assert!(!fleet.dir.join("out").exists());
}

#[test]
fn a_shallow_clone_and_a_partial_one_work() {
    for (option, history) in [
        ("--depth=1", "test $(git rev-list --count HEAD) = 1"),
        ("--filter=blob:none", "test $(git show HEAD~1:file) = first"),
    ] {
        let fleet = Fleet::new();
        fleet.commit("file", "first");
        fleet.commit("file", "second");
        cloned(&fleet, &[option]);
        lands(
            &fleet,
            &format!(
                "{history}; echo third > file; git commit -qam third; git log; git checkout -qb other HEAD~1; touch a"
            ),
        );
        assert_eq!(fleet.changed(), ["a"]);
    }
}

#[test]
fn the_users_hooks_run_at_a_jobs_own_commits_wherever_they_lie() {
    for (folder, setting) in [
        ("project/.git/hooks", false),
        ("project/.git/own", true),
        ("shared", true),
    ] {
        let fleet = Fleet::new();
        fleet.executable(&format!("{folder}/pre-commit"), "touch hooked");
        if setting {
            fleet.git(&["config", "core.hooksPath", fleet.home.join(folder).to_str().unwrap()]);
        }
        lands(&fleet, "git commit -q --allow-empty -m one");
        assert_eq!(fleet.changed(), ["hooked"]);
    }
}

#[test]
fn a_job_can_commit_where_the_user_signs_and_has_no_identity_or_one_for_that_folder_alone() {
    let signs = "[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n[gpg]\nprogram = false\n";
    let at_work = "[includeIf \"gitdir:~/project/\"]\npath = ~/work\n";
    for (settings, author) in [(signs, "pi-actors"), (at_work, "At \"Work\"")] {
        let fleet = Fleet::new();
        fleet.file(
            "work",
            "[user]\nname = \"At \\\"Work\\\" Now\"\nemail = work@example.invalid\n",
        );
        fleet.file(".gitconfig", settings);
        lands(
            &fleet,
            "git commit -q --allow-empty -m one; git log -1 --format=%an > author",
        );
        assert_has(&fleet.on_branch("author"), author);
    }
}

#[test]
fn a_project_that_is_a_linked_worktree_works() {
    let mut fleet = Fleet::new();
    fleet.git(&["worktree", "add", "-q", "-b", "side", "../li:nk\"ed"]);
    fleet.0.dir = fleet.home.join("li:nk\"ed");
    fleet.commit("side.txt", "");
    lands(&fleet, "git rm -q side.txt; touch a; git add a; git commit -qm a");
    assert_eq!(fleet.changed(), ["a"]);
    assert_eq!(fleet.worktrees(), 1);
}

#[test]
fn a_project_whose_path_has_a_colon_and_a_quote_works() {
    let mut fleet = Fleet::new();
    let odd = fleet.home.join("a:b \"c\\d");
    fs::rename(&fleet.dir, &odd).unwrap();
    fleet.0.dir = odd;
    fleet.commit(".gitignore", "*.log\n");
    lands(&fleet, "git log; touch a.log; git add -f a.log; git commit -qm a");
    assert_eq!(fleet.changed(), ["a.log"]);
}

#[test]
fn a_sha_256_repository_works() {
    let fleet = Fleet::new();
    made_anew(&fleet, "--object-format=sha256");
    fleet.commit("old", "");
    lands(&fleet, "git rm -q --cached old; touch a; git add a; git commit -qm a");
    assert_eq!(fleet.changed(), ["a", "old"]);
}

#[test]
#[ignore = "needs git 2.45"]
fn a_reftable_repository_works() {
    let fleet = Fleet::new();
    made_anew(&fleet, "--ref-format=reftable");
    fleet.git(&["tag", "v1"]);
    lands(&fleet, "git describe --tags > a; git add a; git commit -qm a");
    assert_eq!(fleet.on_branch("a"), "v1");
}

#[test]
fn the_users_gc_takes_nothing_from_a_running_job() {
    let fleet = Fleet::new();
    fleet.git(&["checkout", "-qb", "passing"]);
    fleet.commit("base.txt", "base");
    let job = fleet.sh(
        "a",
        "hold work; git show HEAD:base.txt > a.txt",
        json!({"acceptance": {"commands": ["touch junk; hold checks"]}}),
    );
    let queue = json!({"setup": ["echo made > made.txt"], "checks": ["test ! -e a.txt || hold suite"]});
    let running = fleet.start(&["run", &fleet.queued([job], queue, json!({}))]);
    for gate in ["work", "checks", "suite"] {
        fleet.until_held(gate);
        fleet.git(&["reflog", "expire", "--expire=now", "--all"]);
        fleet.git(&["gc", "-q", "--prune=now"]);
        fleet.release(gate);
    }
    assert_eq!(running.ends_with(0).1.matches("WARN").count(), 0);
    assert_eq!((fleet.on_branch("a.txt"), fleet.changed().len()), ("base".into(), 2));
    assert_eq!(fleet.git(&["for-each-ref", "refs/pi-actors-folders"]), "");
}

#[test]
fn a_branch_named_pi_actors_is_no_obstacle() {
    let fleet = Fleet::new();
    fleet.git(&["branch", "pi-actors"]);
    let status = fleet.run_queue([fleet.writer("a", json!({}))], json!({}), json!({}), 0);
    assert_eq!(
        (text(&status["branch"]), fleet.git(&["show", "pi-actors-test:a.txt"])),
        ("pi-actors-test", "1".into())
    );
}

#[test]
fn the_branch_flag_makes_any_plan_a_queue_and_its_reruns_too() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.writer("a", json!({})),
        fleet.sh("b", "[ $TRY = 1 ] || touch b.txt", json!({})),
    ];
    fleet.run(&["run", &fleet.plain(jobs, no_fix_rounds()), "--branch", BRANCH], 1);
    fleet.run(&["rerun", "failed"], 0);
    assert_eq!(
        (fleet.changed(), fleet.git(&["status", "--porcelain"])),
        (vec!["a.txt".into(), "b.txt".into()], String::new())
    );
    assert_has(
        &fleet.refusal(&["run", "--prompt", "x", "--branch", "main"]),
        "checked out",
    );
    assert_has(&fleet.refusal(&["run", "--prompt", "x", "--branch", "a..b"]), "a..b");
}

#[test]
fn a_job_that_an_earlier_version_left_in_a_linked_worktree_goes_on_with_its_work_whole() {
    let fleet = Fleet::new();
    fleet.commit(".gitignore", "*.log\n");
    let job = fleet.sh(
        "a",
        "[ $TRY = 1 ] && hold a; git log -1 --format=%s > head.txt",
        json!({}),
    );
    let running = fleet.start(&[
        "run",
        &fleet.queued([job], json!({}), json!({"recovery": {"onCrash": "continue"}})),
    ]);
    fleet.until_held("a");
    crash(running);
    fleet.run(&["clean"], 0);
    let folder = fleet.worktree("a");
    let branch = text(&fleet.row("a")["branch"]).to_owned();
    fs::remove_dir_all(&folder).unwrap();
    fleet.git(&["worktree", "add", "-q", folder.to_str().unwrap(), &branch]);
    let worker = format!(
        "touch left.txt; git add -A; git commit -qm left; git checkout -q {BRANCH}; touch bad.txt; git add -A; git commit -qm bad
        touch forced.log unsaved.txt; git add -f forced.log"
    );
    let mut shell = fleet.program("sh");
    shell
        .current_dir(&folder)
        .env("GIT_COMMITTER_EMAIL", "worker@pi-actors.invalid");
    assert!(shell.args(["-ec", &worker]).status().unwrap().success());
    let mut note: Value = serde_json::from_str(&fleet.read(folder.with_extension("json"))).unwrap();
    note.as_object_mut()
        .unwrap()
        .retain(|key, _| ["branch", "base", "given", "head", "ignored", "before_checks"].contains(&&**key));
    note["ignored"] = json!({"paths": []});
    fs::write(folder.with_extension("json"), note.to_string()).unwrap();

    fleet.run(&["resume"], 0);
    assert_eq!((fleet.landed(), fleet.worktrees()), (vec!["a".into()], 0));
    assert_eq!(fleet.changed(), ["bad.txt", "forced.log", "head.txt", "unsaved.txt"]);
    assert_eq!(fleet.on_branch("head.txt"), "bad");
}
