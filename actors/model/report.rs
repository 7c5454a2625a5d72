//! What a worker says about its own work. It is a claim: the verdict checks it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::status::display_as_json;

/// The arguments of `job_report`, or the content of `job-report.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobReport {
    /// How far the worker got.
    pub status: ReportStatus,
    /// What it did.
    pub summary: String,
    /// What it made.
    #[serde(default)]
    pub deliverables: Vec<Deliverable>,
    /// What shows that the work is right.
    #[serde(default)]
    pub evidence: Vec<Evidence>,
    /// A structured result, for dependents and scripts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
    /// Errors that it mended by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub internal_retries: Vec<InternalRetry>,
    /// What it needs from a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_action_required: Option<String>,
    /// What stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// How far a worker says that it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReportStatus {
    /// All the way.
    Completed,
    /// Part of the way.
    Partial,
    /// It needs a person.
    Blocked,
    /// It failed.
    Error,
}

/// Something that a worker made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deliverable {
    /// Where it is, from the job's folder. A note or a command needs none.
    #[serde(default)]
    pub path: String,
    /// What it is.
    pub kind: DeliverableKind,
    /// What it is for.
    #[serde(default)]
    pub description: String,
}

/// The kinds of [`Deliverable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeliverableKind {
    /// A file.
    File,
    /// A folder.
    Dir,
    /// A finding.
    Note,
    /// A command that was run.
    Command,
}

/// Something that supports a report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// What it is.
    pub kind: EvidenceKind,
    /// The path, the command or the text.
    pub value: String,
}

/// The kinds of [`Evidence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EvidenceKind {
    /// A file's path.
    File,
    /// A command and what it showed.
    Command,
    /// An observation.
    Text,
}

/// An error that a worker mended by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InternalRetry {
    /// What went wrong.
    pub reason: String,
    /// What it did about it.
    pub action: String,
    /// How that went.
    pub outcome: String,
}

display_as_json!(ReportStatus, DeliverableKind, EvidenceKind);
