//! What a job has said of its work. It can be large, so it is stored apart from the job's record and read when needed.

use super::{JobStatus, ReportData};

/// When it is stored, a part that is `None` keeps what an earlier attempt gave.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobResult {
    pub summary: Option<String>,
    pub data: Option<ReportData>,
}

impl JobResult {
    pub fn complete(self, status: JobStatus) -> JobStatus {
        JobStatus {
            summary: self.summary,
            data: self.data,
            ..status
        }
    }
}
