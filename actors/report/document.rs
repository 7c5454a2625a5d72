//! Renders a batch as the text of one report file.

use jiff::Timestamp;

use super::{html::html, input::ReportInput, junit::junit};
use crate::{
    adapters::store::Store,
    model::{BatchStatus, ErrorCode, Result},
};

/// The forms that [`Client::report`](crate::Client::report) can give a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReportFormat {
    /// A page that needs no other file: a timeline, the throttle and the cost, failures by cause, and what landed.
    Html,
    /// JUnit XML, with a test case for each job.
    Junit,
}

pub(crate) fn document(store: &Store, status: BatchStatus, format: ReportFormat, now: Timestamp) -> Result<String> {
    let input = ReportInput::gather(store, status, now)?;
    match format {
        ReportFormat::Html => Ok(html(&input)),
        ReportFormat::Junit => {
            junit(&input).map_err(|cause| ErrorCode::Io.because(format!("cannot make the report: {cause}")))
        }
    }
}
