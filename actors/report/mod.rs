//! Makes all that is shown of a batch from the store: its status, files, reports, tables, pull request and spans.

mod artifacts;
pub(crate) mod cells;
pub(crate) mod changes;
mod data_table;
mod document;
mod evidence;
mod history;
pub(crate) mod html;
mod input;
mod junit;
mod markup;
pub(crate) mod pull_request;
pub(crate) mod results;
mod status;
mod summary;
mod telemetry;
mod triage;

pub(crate) use artifacts::{rewrite_events, update_files, write_all, write_status};
pub use cells::ResultsFormat;
pub use document::ReportFormat;
pub(crate) use document::document;
pub(crate) use status::{WholeStatus, job_view, list, overview, status, whole_jobs};
pub(crate) use telemetry::Telemetry;
pub(crate) use triage::in_reading_order;
pub use triage::{FailureGroup, NextStep, Triage};
