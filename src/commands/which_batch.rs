//! Finds the one batch that a control of a job can mean.

use pi_actors::{Error, ErrorCode, JobState, JobStatus};

use crate::args::{Global, Which};

/// The state that a job must be in for a control to apply to it.
#[derive(Clone, Copy)]
pub(super) enum JobNeed {
    Asking,
    Running,
    Unfinished,
}

impl JobNeed {
    fn is_met_by(self, job: &JobStatus) -> bool {
        match self {
            Self::Asking => job.waiting_for.is_some(),
            Self::Running => job.status == JobState::Running,
            Self::Unfinished => !job.status.has_ended(),
        }
    }
}

impl Which {
    /// Chooses the batch for a control of a job: the one that was named, or else the one unfinished batch in which a
    /// job of this id meets the need. If there is none, the result names no batch.
    pub(super) fn with_job(&self, global: &Global, job: Option<&String>, need: JobNeed) -> Result<Self, Error> {
        let (None, Some(job)) = (&self.batch, job) else {
            return Ok(Self {
                batch: self.batch.clone(),
            });
        };
        let mut fitting = Vec::new();
        for batch in global.client()?.unfinished().wait()? {
            if batch
                .jobs
                .iter()
                .any(|status| status.id.as_str() == job && need.is_met_by(status))
            {
                fitting.push(batch.batch_id.to_string());
            }
        }
        if fitting.len() > 1 {
            let batches = fitting.join(", ");
            let message = format!("several batches have such a job `{job}`; say which with --batch: {batches}");
            return Err(Error::new(ErrorCode::Usage, message));
        }
        Ok(Self { batch: fitting.pop() })
    }
}
