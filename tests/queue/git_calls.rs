//! Our own git can hang, die or fail at any call, and no work is lost for it.

use std::{fs, time::SystemTime};

use nix::sys::signal::Signal;

use crate::fleet::*;

/// Starts a queue whose job `a` writes a file that git can add only once `~/notes/go-filter` is there.
fn hung(fleet: &Fleet, others: &[Value], more: Value) -> Running {
    fleet.commit(".gitattributes", "*.big filter=slow\n");
    fleet.git(&["config", "filter.slow.clean", "hold filter; cat"]);
    let jobs = [&[fleet.sh("a", "echo work > a.big", json!({}))], others].concat();
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({}), more)]);
    fleet.until_held("filter");
    running
}

#[track_caller]
fn finishes_with_its_work(fleet: &Fleet) {
    fleet.assert_no_process_is_left();
    fleet.release("filter");
    fleet.control(&["retry"]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.on_branch("a.big"), "work");
}

#[test]
fn a_git_that_hangs_ends_at_the_limit_and_the_job_keeps_its_folder() {
    let fleet = Fleet::new();
    hung(&fleet, &[], json!({"limits": {"command": "5s"}})).ends_with(1);
    assert_has(
        text(&fleet.row("a")["reason"]),
        "`git update-index` timed out after 5s (limits.command)",
    );
    assert_eq!(fleet.read(fleet.worktree("a").join("a.big")), "work\n");
    finishes_with_its_work(&fleet);
}

#[test]
fn cancel_ends_a_git_that_hangs() {
    let fleet = Fleet::new();
    let running = hung(&fleet, &[], json!({}));
    fleet.run(&["cancel", "a"], 0);
    running.ends_with(1);
    finishes_with_its_work(&fleet);
}

#[test]
fn ctrl_c_ends_a_git_that_hangs_and_fails_no_job() {
    let fleet = Fleet::new();
    let running = hung(&fleet, &[], json!({}));
    running.signal(Signal::SIGINT);
    running.ends_with(130);
    assert_eq!(fleet.row("a")["status"], "queued");
    finishes_with_its_work(&fleet);
}

#[test]
fn what_a_killed_supervisors_git_started_is_swept_even_with_the_sweep_off() {
    let fleet = Fleet::new();
    crash(hung(&fleet, &[], json!({"worker": {"sweep": false}})));
    fleet.run(&["clean"], 0);
    finishes_with_its_work(&fleet);
}

#[test]
fn gits_that_hang_hold_up_no_other_job() {
    let fleet = Fleet::new();
    let mut others: Vec<_> = (0..6)
        .map(|n| fleet.sh(&format!("b{n}"), "echo work > $PI_JOB_ID.big", json!({})))
        .collect();
    others.push(fleet.sh("plain", "hold plain; touch plain.txt", json!({})));
    let running = hung(&fleet, &others, json!({}));
    until("seven gits hung", || {
        fleet
            .processes()
            .values()
            .filter(|it| it.ends_with("hold filter"))
            .count()
            == 7
    });
    fleet.release("plain");
    fleet.until_status("plain", "success");
    fleet.release("filter");
    running.ends_with(0);
}

#[test]
fn no_stale_lock_fails_a_resume() {
    let fleet = Fleet::new();
    let script = "echo work > a.txt; [ $TRY = 1 ] && hold a; git add a.txt && git commit -qm a && touch committed";
    let plan = fleet.queued(
        [fleet.sh("a", script, json!({}))],
        json!({}),
        json!({"recovery": {"onCrash": "continue"}}),
    );
    let running = fleet.start(&["run", &plan]);
    fleet.until_held("a");
    crash(running);
    let folder = fleet.worktree("a");
    let branch = text(&fleet.row("a")["branch"]).to_owned();
    let refs = [BRANCH, &branch].map(|branch| fleet.dir.join(format!(".git/refs/heads/{branch}.lock")));
    let own = ["index.lock", &format!("refs/heads/{branch}.lock")].map(|lock| folder.join(".git").join(lock));
    refs.iter()
        .chain(&own)
        .chain([&folder.with_extension("index.lock")])
        .for_each(|lock| fs::write(lock, "").unwrap());
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.changed(), ["a.txt", "committed"]);
}

#[test]
fn a_lock_of_all_refs_is_removed_only_if_a_git_of_ours_was_killed_with_it() {
    let fleet = Fleet::new();
    let lock = fleet.dir.join(".git/packed-refs.lock");
    fleet.run_queue([fleet.writer("a", json!({}))], json!({}), json!({}), 0);
    fs::File::create(&lock)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
    assert_has(&fleet.refusal(&["clean"]), "packed-refs.lock");
    fs::remove_file(&lock).unwrap();

    fleet.intercept_git("*update-ref*", "sleep 0.05; touch .git/packed-refs.lock; kill -9 $$");
    fleet.file("notes/armed", "");
    assert_has(&fleet.refusal(&["clean"]), "SIGKILL");
    fleet.run(&["clean"], 0);
    assert_eq!(fleet.branches(), ["main", BRANCH]);
}

/// A job that needs a fix round, while the tip moves. Returns how many calls to git there were.
fn with_one_call(blocked_for_good: usize, doing: &str) -> usize {
    let mut fleet = Fleet::new();
    fleet.0.env.insert("PI_ACTORS__SANDBOX__ENABLED".into(), "false".into());
    fleet.0.env.remove(std::ffi::OsStr::new("PI_ACTORS__SANDBOX__WRITE"));
    let shim = format!(
        r#"PATH=${{PATH#*:}}
        if [ -n "$DOOMED" ] && [ -z "$PI_JOB_ID" ]; then
          # Calls can overlap, so each finds its number from its own line.
          echo $$ >> ~/notes/calls
          while read pid; do line=$((line + 1)); [ $pid != $$ ] || number=$line; done < ~/notes/calls
          [ $number -ne $DOOMED ] || {doing}
        fi
        exec git "$@""#
    );
    fleet.executable("bin/git", &shim);
    let script = format!(
        r#"[ -e ~/notes/worked ] && exec touch fix
        touch work ~/notes/worked; cd $PI_JOB_PROJECT_DIR
        git update-ref refs/heads/{BRANCH} $(git commit-tree -p {BRANCH} -m 'user: moved' '{BRANCH}^{{tree}}')"#
    );
    let job = fleet.sh("a", &script, json!({"acceptance": {"requiredPaths": ["fix"]}}));
    let plan = fleet.queued([job], json!({}), json!({"retry": {"backoffMs": {"initial": 1}}}));
    match fleet
        .command(&["run", &plan])
        .env("DOOMED", blocked_for_good.to_string())
        .output()
        .unwrap()
        .status
        .code()
    {
        Some(0) => {}
        _ if fleet.row("a").is_null() => drop(fleet.run(&["run", &plan], 0)),
        _ => {
            fleet.control(&["retry"]);
            fleet.run(&["resume"], 0);
        }
    }
    assert_eq!(
        fleet.changed(),
        ["fix", "work"],
        "after call {blocked_for_good} did `{doing}`"
    );
    fleet.lines("calls").len()
}

#[test]
fn no_call_that_dies_or_says_no_drops_a_jobs_first_attempt() {
    let calls = with_one_call(0, ":");
    assert!(calls > 40);
    // Each run takes seconds, so only a sample of the calls is tried unless `EVERY_GIT_CALL` is set.
    let step = if std::env::var_os("EVERY_GIT_CALL").is_some() {
        1
    } else {
        12
    };
    // 1 is how many of git's commands say "no", so it is the most misleading way to fail.
    std::thread::scope(|scope| {
        for (first, doing) in [(1, "kill -9 $$"), (1 + step / 2, "exit 1")] {
            scope.spawn(move || {
                for blocked_for_good in (first..=calls).step_by(step) {
                    with_one_call(blocked_for_good, doing);
                }
            });
        }
    });
}
