//! What the store keeps of one try of a job.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Cause, Check, PassedWork, Role, TestChanges, TryPhase, job::is_default};

/// One go at a job: a pi session, a folder and a model, through any number of attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Try {
    pub(super) phase: TryPhase,
    pub model: String,
    pub cwd: PathBuf,
    /// The host that took its latest attempt.
    pub host: Option<String>,
    /// The branch on which the try's work is saved, if it has a tree of its own.
    pub branch: Option<String>,
    /// The number of the try's tree among the batch's trees.
    pub worktree: Option<u32>,
    /// Whether its last attempt ended with all its work on its branch.
    pub is_saved: bool,
    /// Whether some of the try's work may exist only in its folder, so that its next attempt needs that folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_its_folder: bool,
    /// Whether its work, as last judged, changes a file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_changed_files: bool,
    /// Whether the try has also changed something else in its tree that its checks could depend on, as last judged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_changed_its_environment: bool,
    /// Why its next attempt starts, or why the present one did.
    pub next: Next,
    /// Why it is tried again, parked or quarantined.
    pub setback: Option<String>,
    /// What failed last, with the output of its checks, for a worker that is to try again.
    pub evidence: String,
    /// What failed when its last attempt was joined with the branch.
    pub failed_checks: Vec<Check>,
    /// How many retries the try has spent.
    pub retries: u32,
    /// How many fix rounds the try has spent.
    pub fixes: u32,
    /// How often the try's work has conflicted with the branch.
    pub conflicts: u32,
    /// Whether a check on files or a command has failed on its work, and so is known to be able to.
    #[serde(default)]
    pub has_failed_a_check: bool,
    /// The try's latest changes to its judge's files.
    #[serde(default, skip_serializing_if = "TestChanges::is_empty")]
    pub tests: TestChanges,
    /// The try's changes to its judge's files as they were when it first failed its checks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests_before_fixes: Option<TestChanges>,
    /// The changes to its judge's files that the user has accepted.
    #[serde(default, skip_serializing_if = "TestChanges::is_empty")]
    pub accepted_tests: TestChanges,
    /// Whether the checks that the try's work is getting, or has passed, no longer count.
    #[serde(default)]
    pub is_verdict_outdated: bool,
    /// How often the job had escalated when this try began.
    #[serde(default, rename = "rung", skip_serializing_if = "is_default")]
    pub escalation_level: usize,
    /// How many attempts the job had made when this try began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts_before: u32,
    /// How often the job had been rejected when this try began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejections_before: u32,
    /// How many of `retries` the provider has caused since the try's last good turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider_retries: u32,
    /// How many outages the try has met since its last good turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outages: u32,
    /// How many hosts have been lost while they ran an attempt of this try.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_hosts: u32,
    /// The number of the try's last attempt that was not a review, if a review has come since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewed_attempt: Option<u32>,
    /// The work that waits for the reviewer. While it is set, the try's next attempt is a review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed: Option<Box<PassedWork>>,
    /// What tries are compared by: the number of the reviewer's findings, and the number of changed lines.
    #[serde(default, rename = "merit", skip_serializing_if = "is_default")]
    pub rank: TryRank,
}

impl Try {
    pub(super) fn new(phase: TryPhase, model: String, cwd: PathBuf, next: Next) -> Self {
        Self {
            phase,
            model,
            cwd,
            host: None,
            branch: None,
            worktree: None,
            is_saved: false,
            needs_its_folder: false,
            has_changed_files: false,
            has_changed_its_environment: false,
            next,
            setback: None,
            evidence: String::new(),
            failed_checks: Vec::new(),
            retries: 0,
            fixes: 0,
            conflicts: 0,
            has_failed_a_check: false,
            tests: TestChanges::new(),
            tests_before_fixes: None,
            accepted_tests: TestChanges::new(),
            is_verdict_outdated: false,
            escalation_level: 0,
            attempts_before: 0,
            rejections_before: 0,
            provider_retries: 0,
            outages: 0,
            lost_hosts: 0,
            reviewed_attempt: None,
            passed: None,
            rank: TryRank::default(),
        }
    }

    /// The role of the try's present attempt, or else of its next one.
    pub fn role(&self) -> Role {
        match self.next.cause {
            _ if self.passed.is_some() => Role::Review,
            Cause::Rejudge => Role::Judge,
            _ => Role::Work,
        }
    }

    /// Gives back the retries that the provider caused.
    pub fn refill_retries(&mut self) {
        self.retries = self.retries.saturating_sub(std::mem::take(&mut self.provider_retries));
    }
}

/// What the tries of a job are compared by. Less is better. Older stores have it as a list of these two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TryRank {
    /// How many findings the reviewer had.
    pub reviewers_findings: usize,
    pub changed_lines: u64,
}

/// Why an attempt starts, and what its model is told about that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Next {
    pub cause: Cause,
    /// What went wrong, or the answer. An answer with no text means that no one will answer.
    pub note: String,
    /// Whether an attempt with this cause and note was cut short.
    pub resumed: bool,
    /// Whether the user asked for the attempt, so that its tree moves to the newest start.
    pub afresh: bool,
    /// The question that the job was parked or held with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub about: String,
}

impl Next {
    pub fn new(cause: Cause, note: impl Into<String>) -> Self {
        Self {
            cause,
            note: note.into(),
            resumed: false,
            afresh: false,
            about: String::new(),
        }
    }
}
