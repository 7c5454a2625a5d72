//! What a job has said of its work. It can be large, so it is stored apart from the job's record and read when needed.

use super::{JobStatus, ReportData};

/// A job's whole summary and its report's `data`. When it is stored, a part that is `None` keeps what an earlier
/// attempt gave.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobResult {
    pub summary: Option<String>,
    pub data: Option<ReportData>,
}

impl JobResult {
    /// Puts the whole summary and the data into a job's status.
    pub fn complete(self, status: JobStatus) -> JobStatus {
        JobStatus {
            summary: self.summary,
            data: self.data,
            ..status
        }
    }
}
