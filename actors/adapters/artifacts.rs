//! Where everything lies in the state folder, and the logs that are kept there.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::files;
use crate::model::{BatchId, Event, IoContext, JobId, Result, Size, secret::Mask};

/// Defines a method for each file of a folder, which gives that file's path.
macro_rules! files {
    ($($(#[$doc:meta])* $name:ident $file:literal,)+) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> PathBuf {
            self.0.join($file)
        }
    )+};
}

/// A project's state folder.
#[derive(Clone, Debug)]
pub struct StateDir(pub PathBuf);

impl StateDir {
    files! {
        database "state.db",
        database_lock "state.lock",
        serve_lock "serve.lock",
        serve_info_file "serve.json",

        watches "watches",
        /// The file that is written to tell every watcher that the stored watches have changed.
        watch_wakeup_file "watches/bell",
        /// The folder of the background shell jobs, with a subfolder for each session.
        shells "shell",

        /// The folder that has each plain batch's own repository, and what `undo` needs.
        saved_checkouts "saved",
        /// The lock that a delivery holds alone, and that those who copy the checkout share.
        checkout_lock "checkout.lock",
        /// The folder of the overlay layers that do not lie beside the jobs' trees.
        layers "layers",
        caches "caches",
        /// The git settings that refuse a job's pushes.
        no_push "extension/no-push.gitconfig",
    }

    /// The folder in which archives are put together and unpacked.
    pub fn transfer(&self) -> PathBuf {
        self.0.join("transfer")
    }

    pub fn transfer_lock(&self) -> PathBuf {
        self.0.join("transfer.lock")
    }

    pub fn batch(&self, id: &BatchId) -> BatchDir {
        BatchDir(self.0.join(id.as_str()))
    }

    /// The path of the lock whose holder observes a watch.
    pub fn watch_lock(&self, key: &str) -> PathBuf {
        self.watches().join(format!("{key}.lock"))
    }

    /// Makes the folder: private, since it holds transcripts, and invisible to git.
    pub fn create(&self) -> Result<()> {
        let create = || {
            fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let ignore = self.0.join(".gitignore");
            if !ignore.exists() {
                fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700))?;
                fs::write(ignore, "*\n")?;
            }
            Ok(())
        };
        create().cannot("create the state folder", &self.0)
    }
}

/// A batch's folder in the state folder.
#[derive(Clone, Debug)]
pub struct BatchDir(pub PathBuf);

impl BatchDir {
    files! {
        status "batch.json",
        events "events.jsonl",
        summary "summary.md",
        report "report.html",
        plan "plan.json",
        owner_lock "owner.lock",
    }

    pub fn job(&self, id: &JobId) -> PathBuf {
        self.0.join(format!("jobs/{id}.json"))
    }

    pub fn attempt(&self, job: &JobId, number: u32) -> AttemptDir {
        AttemptDir(self.0.join(format!("attempts/{job}/attempt-{number}")))
    }

    /// The file of inputs that several attempts share. It is named for the first attempt that needed it.
    pub fn shared_inputs(&self, job: &JobId, number: u32) -> PathBuf {
        self.0.join(format!("inputs/{job}+{number}.json"))
    }

    /// The folder of one of the manager's reviews.
    pub fn review(&self, number: u32) -> AttemptDir {
        AttemptDir(self.0.join(format!("manager/review-{number}")))
    }

    /// The folder of the latest probe of a provider. Each probe takes the place of the one before.
    pub fn probe(&self) -> AttemptDir {
        AttemptDir(self.0.join("provider/probe"))
    }

    /// The path that idle pi processes are tagged with. No folder is made there.
    pub fn idle_pis(&self) -> PathBuf {
        self.0.join("idle")
    }

    pub fn append_events(&self, events: &[Event]) -> Result<()> {
        let append = || {
            let mut lines = Vec::new();
            for event in events {
                serde_json::to_writer(&mut lines, event)?;
                lines.push(b'\n');
            }
            File::options()
                .create(true)
                .append(true)
                .open(self.events())?
                .write_all(&lines)
        };
        if events.is_empty() {
            Ok(())
        } else {
            append().cannot("write", &self.events())
        }
    }
}

/// An attempt's folder. The worker can write all of it, so what the supervisor relies on lies in a second half, beside
/// it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptDir(pub PathBuf);

impl AttemptDir {
    files! {
        session "session.jsonl",
        system_prompt "system-prompt.md",
        prompt "worker-prompt.md",
        notes "worker.md",
        report "job-report.json",
        report_tool "job-report-tool.json",
        inputs "inputs.json",
        cache_hints "cache-hints.json",
        /// The change that a reviewer is shown.
        change "change.diff",
        /// The patch of the job's earlier work, written when some of that conflicts with a new base.
        dropped "dropped.diff",
        record "attempt.json",
    }

    const LOGS: [&str; 3] = ["worker-events.jsonl", "stdout.jsonl", "stderr.txt"];

    pub fn activity(&self) -> PathBuf {
        self.supervisors_file(Self::LOGS[0])
    }

    pub fn stdout(&self) -> PathBuf {
        self.supervisors_file(Self::LOGS[1])
    }

    pub fn stderr(&self) -> PathBuf {
        self.supervisors_file(Self::LOGS[2])
    }

    /// The record of how the files that the contract names stood before the job began.
    pub fn named_files(&self) -> PathBuf {
        self.supervisors_file("named-files.json")
    }

    /// The record of how pi's run ended, written once the model has finished. An attempt that is interrupted during its
    /// checks then needs no further model call.
    pub fn settled(&self) -> PathBuf {
        self.supervisors_file("settled.json")
    }

    /// The path of the supervisor's half, from this folder's parent.
    fn supervisors_half(&self) -> PathBuf {
        Path::new(".supervisor").join(self.0.file_name().unwrap_or_default())
    }

    /// The path of a file in the supervisor's half. A folder that no confined worker has had, such as one from another
    /// host, has no such half and holds the file itself.
    fn supervisors_file(&self, file: &str) -> PathBuf {
        let half = self.0.with_file_name(self.supervisors_half());
        let folder = if half.is_dir() { &half } else { &self.0 };
        folder.join(file)
    }

    /// Makes both halves, before a worker starts.
    pub fn create(&self) -> Result<()> {
        let half = self.0.with_file_name(self.supervisors_half());
        for folder in [&half, &self.0] {
            fs::create_dir_all(folder).cannot("create", folder)?;
        }
        self.mend()
    }

    /// Links the logs into the worker's half, and removes what the worker has put in place of a file that we read or
    /// write, such as a link to one that it may not read. Call it only while none of the worker's processes runs.
    pub fn mend(&self) -> Result<()> {
        for file in [self.session(), self.notes(), self.record()] {
            if file.symlink_metadata().is_ok_and(|file| !file.is_file()) {
                files::remove(&file)?;
            }
        }
        if self.report().is_symlink() {
            files::remove(&self.report())?;
        }
        for log in Self::LOGS {
            if self.supervisors_file(log) == self.0.join(log) {
                continue;
            }
            let link = self.0.join(log);
            let target = Path::new("..").join(self.supervisors_half()).join(log);
            if fs::read_link(&link).ok().as_ref() != Some(&target) {
                files::remove(&link)?;
                std::os::unix::fs::symlink(target, &link).cannot("write", &link)?;
            }
        }
        Ok(())
    }

    /// Masks the files in the worker's half, once none of its processes runs. pi has written the model's own words to its
    /// session, and the model may have written its notes and its report itself.
    pub fn mask_what_the_job_wrote(&self, mask: &Mask) -> Result<()> {
        if mask.is_empty() {
            return Ok(());
        }
        for file in files::below(&self.0) {
            if !file.is_symlink() && file.is_file() {
                files::mask(&file, mask)?;
            }
        }
        Ok(())
    }

    /// The folder of another attempt at the same job.
    pub fn sibling(&self, number: u32) -> Self {
        Self(self.0.with_file_name(format!("attempt-{number}")))
    }
}

/// A log that stops at `limits.logSize`, and says so in its last line. The default one keeps nothing.
#[derive(Debug, Default)]
pub struct CappedLog {
    file: Option<File>,
    /// How many more bytes the log may take.
    room: u64,
    capped: bool,
}

impl CappedLog {
    pub fn create(path: &Path, limit: Size) -> Result<Self> {
        Ok(Self {
            file: Some(File::create(path).cannot("write", path)?),
            room: limit.0,
            capped: false,
        })
    }

    /// Appends to the log. A log that cannot be written is given up, and the work goes on, since the store is what
    /// notices a full disk.
    pub fn write(&mut self, mut bytes: &[u8]) {
        let Some(file) = &mut self.file else { return };
        match self.room.checked_sub(bytes.len() as u64) {
            Some(room) => self.room = room,
            None => {
                bytes = b"{\"type\":\"log_truncated\",\"message\":\"The log was capped at limits.logSize.\"}\n";
                self.capped = true;
            }
        }
        if let Err(error) = file.write_all(bytes) {
            tracing::warn!(%error, "a log is given up");
            self.file = None;
        }
        if self.capped {
            self.file = None;
        }
    }

    pub fn is_capped(&self) -> bool {
        self.capped
    }
}
