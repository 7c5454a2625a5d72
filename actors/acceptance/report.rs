//! Reads a worker's report, and checks its `data` against the contract's schema.

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
};

use serde::Serialize;
use serde_json::Value;

use super::json_size::{DEEPEST_JSON, json_depth, json_length};
use crate::{
    adapters::files,
    model::{self, AttemptId, JobId, JobReport, SCHEMA_VERSION, Size, text::head},
};

/// The largest report, measured as compact JSON.
const LARGEST_REPORT: Size = Size(4 << 20);
/// The largest report file that is read. It leaves room for indentation.
const LARGEST_FILE: Size = Size(16 << 20);
/// The largest `data`, in bytes, for which several errors are listed. The validator finds every error before it gives
/// the first, so larger `data` gets only one.
const LARGEST_WITH_ALL_ERRORS: usize = 64 << 10;

/// What was found of a worker's report.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReportFile {
    Absent,
    /// The file is there, and is no valid report. The text says why.
    Malformed(String),
    Valid(JobReport),
}

impl ReportFile {
    pub(crate) fn read(path: &Path) -> Self {
        match files::if_present(files::read_regular_file(path, LARGEST_FILE).and_then(|bytes| files::decode(&bytes))) {
            Ok(None) => Self::Absent,
            Ok(Some(text)) => Self::from_json(&text),
            Err(cause) if cause.kind() == std::io::ErrorKind::FileTooLarge => Self::Malformed(too_large()),
            Err(cause) => Self::Malformed(cause.to_string()),
        }
    }

    /// Writes compact JSON, since indentation could take a report that was accepted past what `read` takes.
    pub(crate) fn write(path: &Path, job_id: &JobId, attempt_id: &AttemptId, report: &JobReport) -> model::Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Content<'a> {
            schema_version: u32,
            job_id: &'a JobId,
            attempt_id: &'a AttemptId,
            #[serde(flatten)]
            report: &'a JobReport,
        }

        let content = Content {
            schema_version: SCHEMA_VERSION,
            job_id,
            attempt_id,
            report,
        };
        files::replace(path, |file| {
            serde_json::to_writer(&mut *file, &content)?;
            file.write_all(b"\n")
        })
    }

    pub(crate) fn from_json(json: &str) -> Self {
        parse(json).map_or_else(|cause| Self::Malformed(head(&cause, 500)), Self::Valid)
    }

    pub(crate) fn valid(&self) -> Option<&JobReport> {
        if let Self::Valid(report) = self {
            Some(report)
        } else {
            None
        }
    }
}

/// Parses a report, within the limits on depth and size.
fn parse(json: &str) -> Result<JobReport, String> {
    let depth = json_depth(json);
    if depth > DEEPEST_JSON {
        return Err(format!(
            "it is nested {depth} levels deep, past the limit of {DEEPEST_JSON}; flatten its `data`"
        ));
    }
    let mut reader = serde_json::Deserializer::from_str(json);
    let report = serde_path_to_error::deserialize(&mut reader).map_err(|cause| cause.to_string())?;
    reader.end().map_err(|cause| cause.to_string())?;
    if json_length(&report) > LARGEST_REPORT.0 {
        Err(too_large())
    } else {
        Ok(report)
    }
}

fn too_large() -> String {
    format!("it is larger than the limit of {LARGEST_REPORT}; put the bulk in a file, and name that as a deliverable")
}

pub(crate) fn compile_schema(schema: &Value) -> Result<jsonschema::Validator, String> {
    jsonschema::validator_for(schema)
        .map_err(|cause| format!("it is not a usable JSON Schema: {}", head(&cause.to_string(), 300)))
}

/// How the report's `data` misses the schema, if it does.
pub(crate) fn schema_errors(schema: &Value, report: &JobReport) -> Option<String> {
    let Some(data) = &report.data else {
        return Some("the report has no `data`, which reportSchema asks for".into());
    };
    let errors = compile_schema(schema).and_then(|schema| mismatches(&schema, data.as_json()));
    let errors = errors.unwrap_or_else(|cause| vec![cause]);
    (!errors.is_empty()).then(|| errors.join("; "))
}

/// The first few ways in which the JSON misses the schema.
fn mismatches(schema: &jsonschema::Validator, json: &str) -> Result<Vec<String>, String> {
    /// Lets only one large value be validated at a time. The validator needs a tree, which is many times the size of
    /// its text.
    static LARGE_TREE: Mutex<()> = Mutex::new(());

    let is_large = json.len() > LARGEST_WITH_ALL_ERRORS;
    let _turn = is_large.then(|| LARGE_TREE.lock().unwrap_or_else(PoisonError::into_inner));
    let data: Value = serde_json::from_str(json).map_err(|cause| cause.to_string())?;
    let errors: Vec<_> = if is_large {
        // The value is left out of the message, or it would crowd out what is wrong with it.
        let first = schema.validate(&data).err();
        first
            .iter()
            .map(|error| format!("data{}: {}", error.instance_path(), error.masked()))
            .collect()
    } else {
        schema
            .iter_errors(&data)
            .take(10)
            .map(|error| format!("data{}: {error}", error.instance_path()))
            .collect()
    };
    Ok(errors.iter().map(|error| head(error, 300)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_data(data: &str) -> Result<JobReport, String> {
        parse(&format!(r#"{{"status": "completed", "summary": "", "data": {data}}}"#))
    }

    fn nested(levels: usize, inside: &str) -> String {
        format!("{}{inside}{}", "[".repeat(levels), "]".repeat(levels))
    }

    #[test]
    fn a_report_past_a_limit_is_told_the_limit() {
        assert!(with_data(&nested(DEEPEST_JSON - 1, "")).is_ok());
        for levels in [DEEPEST_JSON, 126, 100_000] {
            assert!(with_data(&nested(levels, "")).unwrap_err().contains("limit of 64"));
        }
        assert!(
            with_data(&json!("x".repeat(4 << 20)).to_string())
                .unwrap_err()
                .contains("limit of 4.0 MiB")
        );
    }

    #[test]
    fn the_model_is_told_the_limits_up_front() {
        let limits = format!(
            "{} MiB of JSON, nested at most {DEEPEST_JSON} levels",
            LARGEST_REPORT.0 >> 20
        );
        assert!(include_str!("../../prompts/job-report-tool.json").contains(&limits));
    }

    #[test]
    fn a_large_and_deep_report_that_was_accepted_is_read_back() {
        let report = with_data(&nested(60, &["0"; 500_000].join(","))).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let job = JobId::from("a");
        let path = folder.path().join("report.json");
        ReportFile::write(&path, &job, &AttemptId::new(&"b".into(), &job, 1), &report).unwrap();
        assert!(ReportFile::read(&path).valid() == Some(&report));
    }

    #[test]
    fn large_data_is_told_its_first_error_alone() {
        let errors = |count| {
            let report = with_data(&json!(vec![0; count]).to_string()).unwrap();
            schema_errors(&json!({"items": {"type": "string"}}), &report).unwrap()
        };
        assert_eq!(errors(20).matches("data/").count(), 10);
        assert_eq!(errors(100_000), r#"data/0: value is not of type "string""#);
    }
}
