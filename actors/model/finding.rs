//! The results of `pi-actors doctor`.

use serde::Serialize;

use super::written::display_as_json;

/// The result of one of the doctor's checks of a set-up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was looked at.
    pub subject: Subject,
    /// How bad it is.
    pub severity: Severity,
    /// What was found.
    pub detail: String,
    /// What to do about it, unless all is well.
    pub mend: Option<String>,
}

impl Finding {
    #[doc(hidden)]
    pub fn ok(subject: Subject, detail: impl Into<String>) -> Self {
        Self {
            subject,
            severity: Severity::Ok,
            detail: detail.into(),
            mend: None,
        }
    }

    #[doc(hidden)]
    pub fn warning(subject: Subject, detail: impl Into<String>, mend: impl Into<String>) -> Self {
        Self {
            subject,
            severity: Severity::Warning,
            detail: detail.into(),
            mend: Some(mend.into()),
        }
    }

    #[doc(hidden)]
    pub fn problem(subject: Subject, detail: impl Into<String>, mend: impl Into<String>) -> Self {
        Self {
            severity: Severity::Problem,
            ..Self::warning(subject, detail, mend)
        }
    }
}

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    /// The Node that pi runs on.
    Node,
    /// What `worker.command` starts.
    Pi,
    /// The workers' model and its credentials.
    Model,
    /// The manager's model, where it has one of its own.
    Manager,
    /// What confines jobs on this machine.
    Sandbox,
    /// git, and the project's repository.
    Git,
    /// The state folder and its database.
    Store,
    /// The supervisors of unfinished batches.
    Owners,
    /// What killed supervisors left running.
    Processes,
    /// The project's `serve`, if one has been started.
    Serve,
    /// Temporal's server and the git remote, if `temporal.address` is set.
    Temporal,
}

/// How bad a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// All is well.
    Ok,
    /// Jobs can run, and something is worth a look.
    Warning,
    /// Jobs cannot run, or something runs that should not.
    Problem,
}

display_as_json!(Subject, Severity);
