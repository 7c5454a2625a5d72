//! A project with a Temporal server, a git remote, and hosts that each have a clone.

use std::{ops::Deref, path::PathBuf};

pub(crate) use nix::sys::signal::Signal;
pub(crate) use serde_json::{Value, json};

pub(crate) use crate::{server::Server, support::*};

const BRANCH: &str = "pi-actors/test";

/// Flags for a test that needs no checkpoint, since each takes many calls to git.
pub(crate) const NO_CHECKPOINTS: [&str; 2] = ["--set", "temporal.checkpoint=1h"];

pub(crate) struct Cluster {
    pub project: Project,
    pub server: Server,
}

impl Deref for Cluster {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Cluster {
    pub(crate) fn new() -> Self {
        Self::on(Server::shared())
    }

    /// Lets it run the jobs of [`Self::sh`]. Call it before a host is cloned, since `worker.command` is a host's own.
    pub(crate) fn with_shell_jobs(self) -> Self {
        let command = format!("[worker]\ncommand = ['sh', {SCRIPT_WORKER:?}]");
        self.commit(
            "pi-actors.toml",
            &self.read("pi-actors.toml").replace("[worker]", &command),
        );
        self
    }

    pub(crate) fn on(server: Server) -> Self {
        let project = Project::new();
        let remote = project.home.join("remote.git").display().to_string();
        project.git(&["init", "-q", "--bare", "-b", "main", &remote]);
        project.git(&["remote", "add", "origin", &remote]);
        let address = &server.address;
        let queue = fastrand::u64(..);
        project.configure(&format!(
            "[limits]\ngrace = '2s'\n\
             [temporal]\naddress = '{address}'\ntaskQueue = 'test-{queue}'\ngitRemote = 'origin'\ncheckpoint = '500ms'"
        ));
        Self { project, server }
    }

    /// The host's clone, which is made at its first use. It has the settings that the project has then.
    pub(crate) fn clone_of(&self, host: &str) -> String {
        let clone = self.home.join(host).display().to_string();
        if !self.home.join(host).exists() {
            self.git(&["push", "-q", "origin", "main"]);
            self.git(&["clone", "-q", "--no-local", "../remote.git", &clone]);
        }
        clone
    }

    /// A worker that is ready to take attempts.
    #[track_caller]
    pub(crate) fn worker(&self, host: &str, slots: usize) -> Running {
        let mut worker = self.start(&[
            "worker",
            "-C",
            &self.clone_of(host),
            "--name",
            host,
            "-j",
            &slots.to_string(),
        ]);
        until("the worker was ready", || {
            assert_eq!(worker.child.try_wait().unwrap(), None, "{}", worker.output().1);
            worker.output().1.contains("takes attempts")
        });
        worker
    }

    /// A job whose model replies by its turn, so that the calls show whether a session was continued.
    pub(crate) fn job(&self, id: &str, replies: impl Into<Vec<Reply>>, more: Value) -> Value {
        let job = self.project.job(id, [done()], more);
        self.provider.by_turn(id, replies.into());
        job
    }

    /// It adds a line to a file of its own, waits at a gate with its id, and ends.
    pub(crate) fn gated(&self, id: &str) -> Value {
        self.job(id, [appends(id), bash(&gate(id)), done()], json!({}))
    }

    /// A job that starts no pi. It adds a line to a file of its own, and then runs this script.
    pub(crate) fn sh(&self, id: &str, script: &str) -> Value {
        self.project
            .sh(id, &format!("echo {id} >> {id}.txt\n{script}"), json!({}))
    }

    pub(crate) fn start_queue(&self, jobs: impl Into<Vec<Value>>, plan_keys: Value, flags: &[&str]) -> Running {
        self.start(&[&["run", &self.queue(jobs, plan_keys), "--json"], flags].concat())
    }

    pub(crate) fn queue(&self, jobs: impl Into<Vec<Value>>, plan_keys: Value) -> String {
        let mut keys = json!({"queue": {}, "manager": {"enabled": false}});
        keys.as_object_mut()
            .unwrap()
            .extend(plan_keys.as_object().cloned().unwrap());
        self.plan(jobs, keys)
    }

    #[track_caller]
    pub(crate) fn until_said(&self, id: &str, key: &str, part: &str) {
        until(&format!("the {key} of {id} had `{part}`"), || {
            self.row(id)[key].to_string().contains(part)
        });
    }

    /// Waits until the supervisor has a checkpoint of the job's first attempt, made when it stood at its gate.
    #[track_caller]
    pub(crate) fn until_checkpointed(&self, id: &str) {
        self.until_at(id);
        let session = self.attempt_file(id, 1, "session.jsonl");
        until("a checkpoint came", || {
            std::fs::read_to_string(&session).is_ok_and(|text| text.contains("open-"))
        });
    }

    pub(crate) fn attempt_file(&self, id: &str, attempt: u32, name: &str) -> PathBuf {
        artifact(&self.status(), &format!("attempts/{id}/attempt-{attempt}/{name}"))
    }

    /// The turn of each of the job's model calls. One that is there twice was paid for twice.
    pub(crate) fn turns(&self, id: &str) -> Vec<usize> {
        self.provider.calls_to(id).iter().map(Call::turn).collect()
    }

    #[track_caller]
    pub(crate) fn on_branch(&self, file: &str) -> String {
        self.git(&["show", &format!("{BRANCH}:{file}")])
    }

    pub(crate) fn refs_on_the_remote(&self) -> String {
        self.git(&["ls-remote", "origin", "refs/pi-actors*"])
    }

    /// The branch has one commit for each of these jobs and no other, each [`appends`] ran once, and no ref is left.
    #[track_caller]
    pub(crate) fn assert_landed_once(&self, ids: &[&str]) {
        let jobs = self.git(&[
            "log",
            "--format=%(trailers:key=Job,valueonly,separator=)",
            &format!("main..{BRANCH}"),
        ]);
        let mut landed: Vec<_> = jobs.lines().collect();
        landed.sort_unstable();
        assert_eq!(landed, ids);
        for id in ids {
            assert_eq!(self.on_branch(&format!("{id}.txt")), *id);
        }
        assert_eq!(self.refs_on_the_remote(), "");
    }

    pub(crate) fn runs(&self, part: &str) -> bool {
        self.processes().values().any(|command| command.contains(part))
    }
}

/// Doing this twice shows in the file.
pub(crate) fn appends(id: &str) -> Reply {
    bash(&format!("echo {id} >> {id}.txt"))
}

#[track_caller]
pub(crate) fn until_noted(running: &Running, part: &str) {
    until(&format!("`{part}` was said"), || running.output().1.contains(part));
}
