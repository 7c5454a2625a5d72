//! Finds what is wrong with a contract before any model is paid to meet it.

use std::path::Path;

use serde_json::Value;

use super::{locate::KeyPath, source::Fault};
use crate::{
    acceptance::{DEEPEST_JSON, compile_regex, compile_schema, json_depth},
    model::{Contract, PathKind},
};

/// Checks a contract for empty entries, bad regexes, a bad schema and clauses that contradict each other.
pub(crate) fn check(contract: &Contract) -> Result<(), Fault> {
    for (index, entry) in contract.required_paths.iter().enumerate() {
        let here = || KeyPath::of("requiredPaths").index(index);
        check_not_blank(&entry.path).map_err(|cause| Fault(here(), cause))?;
        each("requiredRegex", &entry.required_regex, regex).map_err(|fault| fault.under(&here()))?;
        each("forbiddenRegex", &entry.forbidden_regex, regex).map_err(|fault| fault.under(&here()))?;
        if entry.kind == PathKind::Dir && !(entry.required_regex.is_empty() && entry.forbidden_regex.is_empty()) {
            return Err(Fault(
                here(),
                "a regex cannot be matched against a folder; use type = \"glob\"".into(),
            ));
        }
    }

    each("forbiddenPaths", &contract.forbidden_paths, check_not_blank)?;
    each("requiredOutputRegex", &contract.required_output_regex, regex)?;
    each("forbiddenOutputRegex", &contract.forbidden_output_regex, regex)?;
    each("requiredReportRegex", &contract.required_report_regex, regex)?;
    each("forbiddenReportRegex", &contract.forbidden_report_regex, regex)?;
    each(
        "allowedWritePaths",
        contract.allowed_write_paths.as_deref().unwrap_or_default(),
        check_not_blank,
    )?;
    each("forbiddenWritePaths", &contract.forbidden_write_paths, check_not_blank)?;
    each(
        "protectedPaths",
        contract.protected_paths.as_deref().unwrap_or_default(),
        check_not_blank,
    )?;
    each("commands", &contract.commands, check_not_blank)?;
    let fault = |key, cause: &str| Err(Fault(KeyPath::of(key), cause.to_owned()));
    if let Some(review) = &contract.review {
        for text in std::iter::once(&review.criteria).chain(&review.model) {
            check_not_blank(text).map_err(|cause| Fault(KeyPath::of("review"), cause))?;
        }
    }
    if contract.allowed_write_paths.as_ref().is_some_and(Vec::is_empty) {
        return fault(
            "allowedWritePaths",
            "an empty list is ambiguous; write readOnly = true to allow nothing, or leave the key out to allow everything",
        );
    }
    if contract.read_only == Some(true) && contract.require_changes == Some(true) {
        return fault(
            "readOnly",
            "it cannot hold together with requireChanges; drop one of them",
        );
    }
    match contract.report_schema.as_ref().map(check_schema) {
        Some(Err(cause)) => fault("reportSchema", &cause),
        _ => Ok(()),
    }
}

/// Applies a check to each entry of the list that the contract has under `key`.
fn each(key: &str, list: &[String], check: fn(&str) -> Result<(), String>) -> Result<(), Fault> {
    for (index, entry) in list.iter().enumerate() {
        check(entry).map_err(|cause| Fault(KeyPath::of(key).index(index), cause))?;
    }
    Ok(())
}

/// Checks that a `reportSchema` is not nested too deeply, and that it compiles.
pub(crate) fn check_schema(schema: &Value) -> Result<(), String> {
    check_depth(schema)?;
    compile_schema(schema)?;
    Ok(())
}

/// Refuses a value that is nested too deeply. It is for the values of a plan that may have any shape and are stored
/// with it.
pub(crate) fn check_depth(value: &Value) -> Result<(), String> {
    match json_depth(&value.to_string()) {
        depth if depth > DEEPEST_JSON => Err(format!(
            "it is nested {depth} levels deep, past the limit of {DEEPEST_JSON}; flatten it"
        )),
        _ => Ok(()),
    }
}

/// Warns of clauses that are allowed, but can only fail good work.
pub(crate) fn warnings(contract: &Contract) -> impl Iterator<Item = &'static str> {
    let marker = contract
        .required_output_regex
        .iter()
        .chain(&contract.required_report_regex)
        .any(|regex| regex.contains("JOB_STATUS"));
    let requires = |name: &str| {
        contract
            .required_paths
            .iter()
            .any(|entry| Path::new(&entry.path).file_name().is_some_and(|file| file == name))
    };
    [
        (marker, "a JOB_STATUS regex only fails good work: workers report through job_report, and markers in prose prove nothing"),
        (requires("worker.md"), "worker.md in requiredPaths only fails good work: it is in the attempt's folder; use minWorkerLogBytes"),
        (requires("job-report.json"), "job-report.json in requiredPaths only fails good work: it is in the attempt's folder; use minReportSummaryChars"),
    ]
    .into_iter()
    .filter_map(|(applies, warning)| applies.then_some(warning))
}

/// Refuses a text that is blank or holds a NUL.
fn check_not_blank(text: &str) -> Result<(), String> {
    if text.trim().is_empty() {
        Err("it is empty".into())
    } else if text.contains('\0') {
        Err("it holds a NUL character".into())
    } else {
        Ok(())
    }
}

/// Checks a regex. Parsing is a hundred times quicker than compiling, so it is compiled only if it does not parse or
/// has a counted repeat, which can make it too large.
fn regex(source: &str) -> Result<(), String> {
    let parses = regex_syntax::ParserBuilder::new()
        .utf8(false)
        .build()
        .parse(source)
        .is_ok();
    if parses && !source.contains('{') {
        Ok(())
    } else {
        compile_regex(source).map(drop)
    }
}
