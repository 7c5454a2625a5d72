//! Looks for what would keep jobs from running, and for what killed supervisors have left. It mends nothing itself.

use std::{io, path::Path};

use nix::unistd::{AccessFlags, access};

use super::{Client, Reply, toolchain};
use crate::{
    adapters::{
        git::{self, Git},
        lock::Lock,
        mounts, process, serve,
        socket::{self, LiveRequest, Request},
    },
    batch::leftover_tags,
    model::{BatchId, BatchState, BatchStatus, Finding, Result, Subject, text::some_of},
    remote,
};

impl Client {
    /// Checks Node, pi, the model and its credentials, the sandbox, git, the store, stale owners, leftover
    /// processes, and `serve` and Temporal where they are in use. Each gives
    /// a finding or more, unless it depends on one that failed. pi is started, and no model is called.
    #[doc(hidden)]
    pub fn doctor(&self) -> Reply<Vec<Finding>> {
        let client = self.clone();
        Reply::from_thread(move |_| {
            client.settings.refuse_untrusted()?;
            let mut findings = actix::System::new().block_on(toolchain::examine(&client.settings))?;
            findings.push(client.git());
            match client.store.verify().and_then(|()| client.store.batches()) {
                Ok(batches) => {
                    let batches: Vec<_> = batches.into_iter().map(|batch| batch.status).collect();
                    findings.push(client.state_folder(batches.len()));
                    findings.extend(client.owners(&batches)?);
                    findings.extend(client.leftovers(&batches)?);
                    findings.extend(client.stuck_work()?);
                }
                Err(fault) => findings.push(Finding::problem(
                    Subject::Store,
                    fault.message,
                    "until that is mended, set stateDir to another folder",
                )),
            }
            findings.extend(client.serve_finding());
            findings.extend(client.temporal());
            Ok(findings)
        })
    }

    /// The doctor's finding about the sandbox alone.
    #[doc(hidden)]
    pub fn sandbox(&self) -> Reply<Finding> {
        let settings = self.settings.clone();
        Reply::from_thread(move |_| {
            toolchain::with_scratch_state(&settings).map(|(settings, _scratch)| toolchain::sandbox(&settings))
        })
    }

    /// Checks git's version, and that the project's repository can be opened.
    fn git(&self) -> Finding {
        let project = &self.settings.project;
        let git_context = &self.settings.git();
        let [major, minor] = git::OLDEST;
        let install = format!("install git {major}.{minor} or later");
        let tree = Git::around(project, git_context);
        let version = match git::version(project, git_context) {
            Ok(version) => version,
            Err(fault) if tree.is_some() => return Finding::problem(Subject::Git, fault.message, install),
            Err(fault) => return Finding::warning(Subject::Git, fault.message, install),
        };
        let name = version.iter().map(u32::to_string).collect::<Vec<_>>().join(".");
        match tree.map(|tree| git::Repository::open(&tree.root, git_context).map(|_| tree.root)) {
            _ if version[..] < git::OLDEST[..] => Finding::warning(
                Subject::Git,
                format!("{name} is too old for jobs to have trees, so they need --in-place"),
                install,
            ),
            Some(Ok(root)) => Finding::ok(Subject::Git, format!("{name}, with a repository at {}", root.display())),
            Some(Err(fault)) => Finding::problem(Subject::Git, fault.message, "make `git status` work in the project"),
            None => Finding::warning(
                Subject::Git,
                "the project is not in a git repository, so no queue can run",
                "run `git init`",
            ),
        }
    }

    /// Checks that the state folder is on a local disk and can be written.
    fn state_folder(&self, batches: usize) -> Finding {
        let folder = &self.store.dir().0;
        let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);

        if let Some(kind) = mounts::network_file_system(nearest) {
            return Finding::problem(
                Subject::Store,
                format!(
                    "{} is on a network file system ({kind}), where SQLite's write-ahead log is not safe",
                    folder.display()
                ),
                "set stateDir to a folder on a local disk",
            );
        }
        match check_writable(nearest) {
            Ok(()) if batches == 0 => Finding::ok(Subject::Store, format!("{} has no batch yet", folder.display())),
            Ok(()) => Finding::ok(
                Subject::Store,
                format!("{} is sound; batches: {batches}", folder.display()),
            ),
            Err(cause) => Finding::problem(
                Subject::Store,
                format!("cannot write in {}: {cause}", nearest.display()),
                "make it a folder that you can write in, or set stateDir to one",
            ),
        }
    }

    /// Checks that the project's `serve` answers. There is no finding if none is running.
    fn serve_finding(&self) -> Option<Finding> {
        let state = self.store.dir();
        if !Lock::is_held(&state.serve_lock()) {
            return None;
        }
        Some(match serve::probe(state) {
            Ok(pid) => Finding::ok(Subject::Serve, format!("it answers, as process {pid}")),
            Err(fault) => Finding::problem(Subject::Serve, fault.message, "restart `pi-actors serve`"),
        })
    }

    /// Checks Temporal, the git remote and the hosts. There is no finding if `temporal.address` is not set.
    fn temporal(&self) -> Option<Finding> {
        let address = self.settings.config.temporal.address.as_ref()?;
        Some(match actix::System::new().block_on(remote::examine(&self.settings)) {
            Ok(true) => Finding::ok(
                Subject::Temporal,
                format!("{address} and the git remote answer, and a host takes work"),
            ),
            Ok(false) => Finding::warning(
                Subject::Temporal,
                format!("{address} and the git remote answer, but no host takes work from temporal.taskQueue"),
                "run `pi-actors worker` in a clone",
            ),
            Err(fault) => Finding::problem(
                Subject::Temporal,
                fault.message,
                "mend that, or leave temporal.address out",
            ),
        })
    }

    /// Finds the active batches whose supervisor has died, or does not answer.
    fn owners(&self, batches: &[BatchStatus]) -> Result<Vec<Finding>> {
        let is_active = |state| matches!(state, BatchState::Running | BatchState::Waiting);
        let mut findings = Vec::new();
        for BatchStatus { batch_id: id, .. } in batches.iter().filter(|batch| is_active(batch.status)) {
            if self.store.is_owned(id) {
                if self.is_unresponsive(id)? {
                    findings.push(Finding::warning(
                        Subject::Owners,
                        format!("the supervisor of batch {id} holds it, and does not answer"),
                        "if it is suspended, bring it back with `fg`; or end it, and run `pi-actors resume`",
                    ));
                }
            // The batch is read again, since its owner may have finished in the meantime.
            } else if is_active(self.store.batch(id)?.status.status) {
                findings.push(Finding::warning(
                    Subject::Owners,
                    format!("the supervisor of batch {id} died while it ran"),
                    format!(
                        "go on with `pi-actors resume --batch {id}`, or give it up with `pi-actors clean --force --batch {id}`"
                    ),
                ));
            }
        }
        Ok(or_all_is_well(
            findings,
            Subject::Owners,
            "no batch has lost its supervisor",
        ))
    }

    /// Whether a request to the batch's supervisor times out.
    fn is_unresponsive(&self, id: &BatchId) -> Result<bool> {
        let Some(path) = self.store.socket(id)? else {
            return Ok(false);
        };
        let nudge = Request {
            batch: id.clone(),
            ask: LiveRequest::Nudge,
        };
        let timed_out = |cause: io::Error| matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut);
        Ok(socket::call(&path, &nudge).is_err_and(timed_out))
    }

    /// Finds the processes that unfinished batches with no supervisor have left running.
    fn leftovers(&self, batches: &[BatchStatus]) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let is_abandoned = |batch: &&BatchStatus| !batch.status.has_ended() && !self.store.is_owned(&batch.batch_id);
        for batch in batches.iter().filter(is_abandoned) {
            let id = &batch.batch_id;
            let pids = process::pids_with_tags(&leftover_tags(&self.store, id)?);
            // If someone has resumed the batch meanwhile, the processes are that supervisor's.
            if !pids.is_empty() && is_abandoned(&batch) {
                findings.push(Finding::problem(
                    Subject::Processes,
                    format!("batch {id} has left processes running: {}", some_of(pids)),
                    format!("end them with `pi-actors clean --batch {id}`, which keeps an unfinished batch"),
                ));
            }
        }
        Ok(or_all_is_well(findings, Subject::Processes, "none is left over"))
    }
}

/// Checks that this is a folder in which we may make files.
fn check_writable(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    access(folder, AccessFlags::W_OK | AccessFlags::X_OK).map_err(io::Error::from)
}

/// The findings, or else one that says that all is well.
fn or_all_is_well(findings: Vec<Finding>, subject: Subject, all_is_well: &str) -> Vec<Finding> {
    if findings.is_empty() {
        vec![Finding::ok(subject, all_is_well)]
    } else {
        findings
    }
}
