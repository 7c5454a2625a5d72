//! Turns an attempt's evidence into a verdict: checks the contract, audits the writes, and weighs the results.

mod boundary;

mod clauses;
mod commands;
mod giving_up;
mod json_size;
mod pattern;
mod question;
mod report;
mod review_reply;
mod test_files;
mod text_call;
mod verdict;
mod writes;

pub(crate) use boundary::Boundary;
pub(crate) use clauses::{Work, check_work, compile_regex, relative, required_files};
pub(crate) use commands::{CommandRun, CommandToRun, Purpose, run_check};
pub(crate) use giving_up::says_it_failed;
pub(crate) use json_size::{DEEPEST_JSON, json_depth, json_length};
pub(crate) use pattern::PathPattern;
pub(crate) use question::asks_something;
pub(crate) use report::{ReportFile, compile_schema, schema_errors};
pub(crate) use review_reply::review_checks;
pub(crate) use test_files::{is_named, is_test, is_test_folder, is_test_name, paths_in_command};
pub(crate) use text_call::has_call_as_text;
pub(crate) use verdict::{Ending, Findings, RunEnd, verdict_before_contract, verdict_with_contract};
pub(crate) use writes::{Audit, audit_writes};
