//! A project whose workers can be shell scripts, and can be held at a point until the test lets them go.

use std::{
    fs,
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

pub(crate) use serde_json::{Value, json};

pub(crate) use crate::support::*;

pub(crate) const BRANCH: &str = "pi-actors/test";

const HOLD: &str = r#"touch ~/notes/at-$1; until [ -e ~/notes/go-$1 ]; do sleep 0.1; done"#;

pub(crate) struct Fleet(pub Project);

impl Deref for Fleet {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Fleet {
    /// Its commands can run `hold NAME`, which waits for `release`.
    pub(crate) fn new() -> Self {
        let mut project = Project::new();
        project.put_bin_on_path();
        let fleet = Self(project);
        fleet.executable("bin/hold", HOLD);
        fleet
    }

    pub(crate) fn executable(&self, name: &str, script: &str) {
        let path = self.file(name, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// The first git command that fits the pattern after `~/notes/armed` appears runs this instead.
    pub(crate) fn intercept_git(&self, pattern: &str, instead: &str) {
        let script = format!(
            r#"PATH=${{PATH#*:}}
hold() {{ PATH=$TEST_HOME/bin:$PATH command hold "$1"; }}
case $* in {pattern}) if rm ~/notes/armed 2>/dev/null; then {instead}; fi ;; esac
exec git "$@""#
        );
        self.executable("bin/git", &script);
    }

    /// A job that writes a file named for it.
    pub(crate) fn writer(&self, id: &str, more: Value) -> Value {
        self.sh(id, &format!("echo $TRY > {id}.txt"), more)
    }

    /// Has [`SCRIPT_WORKER`] give the texts of these replies for the `manager` or the `reviewer`, in order, so that no
    /// pi starts for it. The last is repeated.
    pub(crate) fn stand_in_for(&self, model: &str, replies: impl IntoIterator<Item = Reply>) {
        let lines: Vec<_> = replies.into_iter().map(|reply| json!(reply.text).to_string()).collect();
        self.file(&format!("notes/replies-{model}"), lines.join("\n"));
    }

    /// The prompts that were answered by [`Self::stand_in_for`].
    pub(crate) fn prompts_to(&self, model: &str) -> Vec<String> {
        let message = |line: &String| text(&serde_json::from_str::<Value>(line).unwrap()["message"]).to_owned();
        self.lines(&format!("prompts-{model}")).iter().map(message).collect()
    }

    /// The manager is off unless `more` turns it on.
    pub(crate) fn plain(&self, jobs: impl Into<Vec<Value>>, more: Value) -> String {
        let defaults = json!({
            "worker": {"command": ["sh", SCRIPT_WORKER], "model": "scripted/worker"},
            "limits": {"grace": "1s"},
            "manager": {"enabled": false},
        });
        self.plan(jobs, merged(defaults, more))
    }

    pub(crate) fn queued(&self, jobs: impl Into<Vec<Value>>, queue: Value, more: Value) -> String {
        self.plain(jobs, merged(json!({"queue": queue}), more))
    }

    /// Runs a [`Self::plain`] plan to its end, and returns its status document.
    #[track_caller]
    pub(crate) fn run_plan(&self, jobs: impl Into<Vec<Value>>, more: Value, code: i32) -> Value {
        self.json(&["run", &self.plain(jobs, more)], code)
    }

    #[track_caller]
    pub(crate) fn run_queue(&self, jobs: impl Into<Vec<Value>>, queue: Value, more: Value, code: i32) -> Value {
        self.json(&["run", &self.queued(jobs, queue, more)], code)
    }

    #[track_caller]
    pub(crate) fn until_held(&self, name: &str) {
        until(&format!("`hold {name}` ran"), || {
            self.notes.join(format!("at-{name}")).exists()
        });
    }

    pub(crate) fn release(&self, name: &str) {
        self.file(&format!("notes/go-{name}"), "");
    }

    #[track_caller]
    pub(crate) fn until_status(&self, id: &str, status: &str) {
        until(&format!("{id} was {status}"), || self.row(id)["status"] == status);
    }

    /// Waits until the work of so many jobs has been ready to land. The batch must have started.
    #[track_caller]
    pub(crate) fn until_ready_to_land(&self, jobs: usize) {
        let events = artifact(&self.status(), "events.jsonl");
        until(&format!("{jobs} jobs were ready to land"), || {
            self.read(&events).matches(r#""type":"job_landing""#).count() == jobs
        });
    }

    #[track_caller]
    pub(crate) fn status(&self) -> Value {
        self.json(&["status"], 0)
    }

    #[track_caller]
    pub(crate) fn control(&self, arguments: &[&str]) {
        self.run(&[&["queue"], arguments].concat(), 0);
    }

    /// The lines of a file in the notes folder.
    pub(crate) fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.notes.join(name))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn batch_file(&self, name: &str) -> String {
        self.read(Path::new(text(&self.status()["batchDir"])).join(name))
    }

    pub(crate) fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.batch_file("events.jsonl");
        let events = events
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events.filter(|event| event["type"] == kind).collect()
    }

    pub(crate) fn prompt(&self, id: &str, attempt: u32) -> String {
        self.batch_file(&format!("attempts/{id}/attempt-{attempt}/worker-prompt.md"))
    }

    /// The job of each commit that the integration branch has beyond `main`, oldest first.
    pub(crate) fn landed(&self) -> Vec<String> {
        let jobs = self.git(&[
            "log",
            "--reverse",
            "--format=%(trailers:key=Job,valueonly,separator=)",
            &format!("main..{BRANCH}"),
        ]);
        jobs.lines().map(str::to_owned).collect()
    }

    /// The files in which the integration branch differs from `main`.
    pub(crate) fn changed(&self) -> Vec<String> {
        let names = self.git(&["diff", "--name-only", "--no-renames", "-z", "main", BRANCH]);
        names.split_terminator('\0').map(str::to_owned).collect()
    }

    #[track_caller]
    pub(crate) fn on_branch(&self, file: &str) -> String {
        self.git(&["show", &format!("{BRANCH}:{file}")])
    }

    #[track_caller]
    pub(crate) fn saved(&self, id: &str, file: &str) -> String {
        self.git(&["show", &format!("{}:{file}", text(&self.row(id)["branch"]))])
    }

    pub(crate) fn worktree(&self, id: &str) -> PathBuf {
        text(&self.row(id)["cwd"]).into()
    }

    /// Not counting the user's checkout.
    pub(crate) fn worktrees(&self) -> usize {
        self.git(&["worktree", "list"]).lines().count() - 1
    }

    pub(crate) fn branches(&self) -> Vec<String> {
        self.git(&["branch", "--format=%(refname:short)"])
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// All of the user's that a queue must leave alone.
    pub(crate) fn checkout(&self) -> [String; 5] {
        [
            self.git(&["status", "--porcelain=v2", "--branch", "--untracked-files=all"]),
            self.git(&["diff", "HEAD"]),
            self.git(&["reflog"]),
            self.git(&["stash", "list"]),
            self.git(&["config", "--local", "--list"]),
        ]
    }
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub(crate) fn assert_has(said: &str, wanted: &str) {
    assert!(said.contains(wanted), "`{wanted}` is not in:\n{said}");
}

pub(crate) fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

pub(crate) fn areas(paths: &[&str]) -> Value {
    json!({"acceptance": {"allowedWritePaths": paths}})
}

pub(crate) fn no_fix_rounds() -> Value {
    json!({"retry": {"fixRounds": 0}})
}

/// Kills the supervisor alone, and waits until it is gone.
pub(crate) fn crash(running: Running) {
    drop(running);
}
