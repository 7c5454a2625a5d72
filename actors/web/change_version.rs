//! Names one state of a job's change, so that a decision holds only for what the person was shown.

use std::fmt;

use serde::Deserialize;

use crate::model::{JobId, JobStatus};

/// A job's change as it was after some attempt. In a form it is written `job@attempts`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ChangeVersion {
    pub job: JobId,
    pub attempts: u32,
}

impl ChangeVersion {
    pub(super) fn of(job: &JobStatus) -> Self {
        Self {
            job: job.id.clone(),
            attempts: job.attempts,
        }
    }
}

impl fmt::Display for ChangeVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.job, self.attempts)
    }
}

impl TryFrom<String> for ChangeVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let Some((job, attempts)) = text.split_once('@')
            && let Ok(attempts) = attempts.parse()
        {
            return Ok(Self {
                job: job.into(),
                attempts,
            });
        }
        Err(format!("`{text}` is not a job's id, an @ and its number of attempts"))
    }
}
