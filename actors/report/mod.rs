//! What is shown of a batch, as functions of the store.

mod artifacts;
mod document;
mod evidence;
mod history;
mod html;
mod input;
mod junit;
mod markup;
mod status;
mod summary;

pub use document::ReportFormat;

pub(crate) use artifacts::{project, rewrite_events, write_all, write_status};
pub(crate) use document::document;
pub(crate) use status::{WholeStatus, job_view, list, overview, status, whole_jobs};
