//! Where each job works, when it may start, and what counts as its change.

use crate::fleet::*;

#[test]
fn a_worktree_is_outside_the_project_and_is_reused_with_its_caches_once_its_job_has_landed() {
    let fleet = Fleet::new();
    fleet.commit(".gitignore", "cache/\n");
    let jobs = [
        fleet.sh(
            "a",
            "mkdir cache; touch cache/CACHEDIR.TAG; echo warm > cache/build; echo a > a.txt",
            json!({}),
        ),
        fleet.sh("b", "cat cache/build a.txt > b.txt", json!({"after": ["a"]})),
    ];
    let status = fleet.run_queue(jobs, json!({}), json!({}), 0);
    let folder = fleet.worktree("a");
    assert!(!folder.starts_with(&fleet.dir));
    assert_eq!(fleet.on_branch("b.txt"), "warm\na");
    assert_ne!(job(&status, "a")["branch"], job(&status, "b")["branch"]);
    assert_eq!(fleet.changed(), ["a.txt", "b.txt"]);
    assert!(!folder.exists() && fleet.worktrees() == 0);
}

#[test]
fn copied_files_and_the_output_of_setup_and_checks_never_reach_a_commit() {
    let fleet = Fleet::new();
    fleet.commit("lock.txt", "old\n");
    fleet.write(".env", "secret\n");
    fleet.write("keys/one.pem", "key\n");
    let script = "cat .env keys/one.pem built.txt | wc -l | tr -d ' ' > a.txt; echo more >> .env; git add -Af; git commit -qm all";
    let queue = json!({
        "copy": [".env", "keys/"],
        "setup": ["test -e .env && echo built > built.txt && echo new > lock.txt"],
        "checks": ["test -e built.txt && test -e .env && touch coverage.txt"],
    });
    let contract = json!({"acceptance": {"allowedWritePaths": ["a.txt"], "commands": ["touch junit.xml"]}});
    fleet.run_queue([fleet.sh("a", script, contract)], queue, json!({}), 0);
    assert_eq!(fleet.on_branch("a.txt"), "3");
    assert_eq!(
        fleet.git(&["log", "--all", "--not", "main", "--format=", "--name-only"]),
        "a.txt"
    );
    assert_eq!(fleet.read(".env"), "secret\n");
}

#[test]
fn the_output_of_setup_does_not_pass_for_a_change() {
    let fleet = Fleet::new();
    let status = fleet.run_queue(
        [fleet.sh("a", "true", json!({}))],
        json!({"setup": ["touch built"]}),
        no_fix_rounds(),
        1,
    );
    assert_eq!(job(&status, "a")["failureKind"], "acceptance_failed");
    assert!(fleet.landed().is_empty());
}

#[test]
fn what_an_acceptance_command_wrote_is_not_the_work_of_the_fix_round() {
    let fleet = Fleet::new();
    let contract = json!({"acceptance": {"commands": ["touch junit.xml; grep -q 2 a.txt"]}});
    fleet.run_queue([fleet.writer("a", contract)], json!({}), json!({}), 0);
    assert_eq!(fleet.changed(), ["a.txt"]);
}

#[test]
fn a_fix_round_can_deliver_a_file_that_an_acceptance_command_also_writes() {
    let fleet = Fleet::new();
    let contract = json!({"acceptance": {"commands": ["echo generated > lock.txt"]}});
    let job = fleet.sh("a", "touch a.txt; [ $TRY = 1 ] || echo generated > lock.txt", contract);
    fleet.run_queue(
        [job],
        json!({"checks": ["test ! -e a.txt || test -e lock.txt"]}),
        json!({}),
        0,
    );
    assert_eq!(fleet.changed(), ["a.txt", "lock.txt"]);
}

const USES_OF_GIT: [(&str, &str); 6] = [
    (
        "commits",
        "git add -A; git commit -qm one; git commit -q --allow-empty -m two",
    ),
    ("resets", "git add -A; git commit -qm one; git reset -q --soft HEAD~2"),
    (
        "switches",
        "git checkout -qb mine-$PI_JOB_ID; git add -A; git commit -qm one",
    ),
    (
        "hides",
        "git add -A; git ls-files -z | xargs -0 git update-index --assume-unchanged",
    ),
    ("removes", "rm .git"),
    ("inits", "rm .git; git init -q"),
];

#[test]
fn a_job_lands_as_one_commit_whatever_its_worker_did_with_git() {
    let fleet = Fleet::new();
    fleet.commit("second.txt", "");
    let before = fleet.checkout();
    let jobs =
        USES_OF_GIT.map(|(id, git)| fleet.sh(id, &format!("touch {id}.txt; {git}"), areas(&[&format!("{id}.txt")])));
    let last = fleet.sh("last", "git status && touch last.txt", json!({"after": ["*"]}));
    fleet.run_queue([&jobs[..], &[last]].concat(), json!({}), no_fix_rounds(), 0);
    let ids = ["commits", "hides", "inits", "last", "removes", "resets", "switches"];
    assert_eq!(sorted(fleet.landed()), ids);
    assert_eq!(fleet.changed(), ids.map(|id| format!("{id}.txt")));
    assert_eq!((fleet.checkout(), fleet.worktrees()), (before, 0));
}

#[test]
fn a_write_outside_a_jobs_areas_is_caught_whatever_its_worker_did_with_git() {
    let fleet = Fleet::new();
    fleet.commit("theirs.txt", "");
    let script = |id, git| format!("touch {id}.txt; echo mine > theirs.txt; {git}");
    let jobs = USES_OF_GIT.map(|(id, git)| fleet.sh(id, &script(id, git), areas(&[&format!("{id}.txt")])));
    let status = fleet.run_queue(jobs, json!({}), no_fix_rounds(), 1);
    for (id, _) in USES_OF_GIT {
        assert_has(text(&job(&status, id)["reason"]), "theirs.txt");
    }
    assert!(fleet.landed().is_empty());
}

#[test]
fn a_worker_that_commits_on_the_integration_branch_does_not_get_past_the_checks() {
    let fleet = Fleet::new();
    let job = fleet.sh(
        "a",
        &format!("git checkout -q {BRANCH}; touch bad; git add -A; git commit -qm bad"),
        json!({}),
    );
    fleet.run_queue([job], json!({"checks": ["test ! -e bad"]}), no_fix_rounds(), 1);
    assert_eq!(fleet.changed(), [""; 0]);
}

#[test]
fn a_job_with_no_areas_is_still_held_to_the_queues_paths() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh("inside", "mkdir -p src; touch src/a", json!({})),
        fleet.writer("outside", json!({})),
        fleet.writer("waived", json!({"acceptance": {"auditOnly": true}})),
    ];
    let status = fleet.run_queue(jobs, json!({"allowedPaths": ["src/"]}), no_fix_rounds(), 1);
    assert_has(text(&job(&status, "outside")["reason"]), "outside.txt");
    assert_has(text(&job(&status, "waived")["reason"]), "waived.txt");
    assert_eq!(fleet.changed(), ["src/a"]);
}

#[test]
fn a_project_in_a_subfolder_has_its_paths_and_commands_start_there() {
    let fleet = Fleet::new();
    fleet.commit("apps/my web/src/index.txt", "");
    fleet.write("apps/my web/.env", "");
    let queue = json!({"copy": [".env"], "setup": ["test -e .env"], "checks": ["test -e src/index.txt"], "allowedPaths": ["src/"]});
    let jobs = [
        fleet.sh("top", "touch src/top.txt", areas(&["src/top.txt"])),
        fleet.sh("below", "touch below.txt", json!({"cwd": "src"})),
        fleet.sh("above", "touch ../above.txt", json!({})),
    ];
    fleet.run(
        &["-C", "apps/my web", "run", &fleet.queued(jobs, queue, no_fix_rounds())],
        1,
    );
    assert_eq!(
        fleet.changed(),
        ["apps/my web/src/below.txt", "apps/my web/src/top.txt"]
    );
}

#[test]
fn odd_names_modes_links_and_deletions_land_as_they_are() {
    let fleet = Fleet::new();
    for file in ["gone", "was-file", "was-folder/inner", "tool"] {
        fleet.commit(file, "old");
    }
    let script = r#"touch -- '-rf' 'a b' 'é"*' ':(top)x' "$(printf 'line\nbreak')" "$(printf 'raw\377')"
        rm -r gone was-file was-folder; mkdir was-file; touch was-file/inner was-folder; chmod +x tool; ln -s tool link
        export GIT_INDEX_FILE=$HOME/notes/index; git add -A; git write-tree > ~/notes/tree"#;
    fleet.run_queue([fleet.sh("odd.lock", script, json!({}))], json!({}), no_fix_rounds(), 0);
    assert_eq!(fleet.changed().len(), 13);
    assert_eq!(
        [fleet.git(&["rev-parse", &format!("{BRANCH}^{{tree}}")])],
        fleet.lines("tree")[..]
    );
}

#[test]
fn a_repository_with_a_submodule_that_git_recurses_into_can_be_queued() {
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
    fleet.git(&["config", "submodule.recurse", "true"]);
    let before = fleet.checkout();
    let jobs = [fleet.writer("a", json!({})), fleet.writer("b", json!({"after": ["a"]}))];
    fleet.run_queue(jobs, json!({"checks": ["true"]}), json!({}), 0);
    assert_eq!(fleet.changed(), ["a.txt", "b.txt"]);
    assert_eq!(fleet.checkout(), before);
}

#[test]
fn overlapping_areas_take_turns_and_hold_no_other_job_back() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh("wide", "hold wide; mkdir src; echo wide > src/a.txt", areas(&["src/"])),
        fleet.sh("narrow", "echo narrow >> src/a.txt", areas(&["src/*.txt"])),
        fleet.writer("apart", areas(&["apart.txt"])),
        fleet.writer("free", json!({})),
    ];
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({}), json!({}))]);
    fleet.until_status("apart", "success");
    fleet.until_status("free", "success");
    assert_eq!(fleet.row("narrow")["attempts"], 0);
    fleet.release("wide");
    running.ends_with(0);
    assert_eq!(fleet.on_branch("src/a.txt"), "wide\nnarrow");
}

#[test]
fn longer_chains_go_first() {
    let fleet = Fleet::new();
    let jobs = [("alone", None), ("head", None), ("tail", Some("head"))];
    let jobs = jobs.map(|(id, after)| fleet.writer(id, json!({"after": after.as_slice()})));
    fleet.run_queue(jobs, json!({}), json!({"concurrency": 1}), 0);
    assert_eq!(fleet.starts()[0], "head");
}

#[test]
fn checking_holds_no_coding_slot_and_a_dependent_waits_for_the_landing() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.writer("a", json!({})),
        fleet.sh("dependent", "cp a.txt dependent.txt", json!({"after": ["a"]})),
        fleet.writer("b", json!({"acceptance": {"commands": ["hold acceptance"]}})),
        fleet.sh("c", "hold c; touch c.txt", json!({})),
    ];
    let plan = fleet.queued(
        jobs,
        json!({"checks": ["test ! -e a.txt || hold suite"]}),
        json!({"concurrency": 1}),
    );
    let running = fleet.start(&["run", &plan]);
    let holds = ["suite", "acceptance", "c"];
    for name in holds.iter() {
        fleet.until_held(name);
    }
    assert_eq!(fleet.starts(), ["a", "b", "c"]);
    for name in holds.iter() {
        fleet.release(name);
    }
    running.ends_with(0);
    assert_eq!(fleet.on_branch("dependent.txt"), "1");
}

#[test]
fn a_check_job_passes_with_no_change_and_no_commit() {
    let fleet = Fleet::new();
    let check = json!({"kind": "check", "after": ["a"], "acceptance": {"commands": ["test -e a.txt"]}});
    let status = fleet.run_queue(
        [fleet.writer("a", json!({})), fleet.sh("v", "true", check)],
        json!({}),
        json!({}),
        0,
    );
    assert_eq!(job(&status, "v")["commit"], Value::Null);
    assert_eq!(fleet.landed(), ["a"]);
}

#[test]
fn the_output_of_setup_stays_out_even_if_the_job_rewrites_the_ignore_file() {
    let fleet = Fleet::new();
    fleet.commit(".gitignore", "modules/\n");
    let job = fleet.sh("a", "echo '*.log' > .gitignore", json!({}));
    fleet.run_queue(
        [job],
        json!({"setup": ["mkdir -p modules; touch modules/library"]}),
        json!({}),
        0,
    );
    assert_eq!(fleet.changed(), [".gitignore"]);
}

#[test]
fn a_worktree_folder_inside_the_project_leaves_its_checkout_clean() {
    let fleet = Fleet::new();
    let before = fleet.checkout();
    let job = fleet.sh("a", "rm .git; touch a.txt; hold a", json!({}));
    let running = fleet.start(&[
        "run",
        &fleet.queued([job], json!({"worktreeDir": "trees", "checks": ["true"]}), json!({})),
    ]);
    fleet.until_held("a");
    assert!(fleet.worktree("a").starts_with(fleet.dir.join("trees")));
    assert_eq!(fleet.checkout(), before);
    fleet.release("a");
    running.ends_with(0);
    assert_eq!((fleet.changed(), fleet.checkout()), (vec!["a.txt".into()], before));
}

#[test]
fn a_queue_started_from_a_git_hook_leaves_the_users_index_and_branch_alone() {
    let fleet = Fleet::new();
    let before = fleet.checkout();
    let plan = fleet.queued(
        [fleet.sh("a", "touch a.txt; git add -A; git commit -qm mine", json!({}))],
        json!({}),
        json!({}),
    );
    let git = fleet.dir.join(".git");
    let run = fleet
        .command(&["run", &plan])
        .env("GIT_DIR", &git)
        .env("GIT_INDEX_FILE", git.join("index"))
        .output();
    assert_eq!(fleet.checkout(), before);
    assert!(run.unwrap().status.success());
    assert_eq!(fleet.changed(), ["a.txt"]);
}

#[test]
fn a_setup_that_fails_for_one_job_says_why_and_starts_no_worker() {
    let fleet = Fleet::new();
    let jobs = [fleet.writer("a", json!({})), fleet.writer("b", json!({"after": ["a"]}))];
    let setup = json!({"setup": ["if [ -e a.txt ]; then echo $((6 * 7)) packages are missing; false; fi"]});
    let status = fleet.run_queue(jobs, setup, json!({}), 1);
    assert_has(text(&job(&status, "b")["reason"]), "42 packages are missing");
    assert_eq!(fleet.starts(), ["a"]);
}
