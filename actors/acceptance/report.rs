//! Reads a worker's report, and holds its `data` against the contract's schema.

use std::path::Path;

use serde_json::Value;

use crate::{
    adapters::files,
    model::{JobReport, Size, secret::Mask, text::head},
};

const LARGEST: Size = Size(16 << 20);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReportFile {
    Absent,
    Malformed(String),
    Valid(JobReport),
}

impl ReportFile {
    /// For a report that the worker may have written itself.
    pub(crate) fn mask(path: &Path, mask: &Mask) {
        let Ok(text) = files::read_plain(path, LARGEST) else { return };
        if let std::borrow::Cow::Owned(masked) = mask.apply(&text) {
            let written = files::replace(path, |file| file.write_all(&masked));
            written.or_else(|_| files::remove(path)).unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }

    pub(crate) fn read(path: &Path) -> Self {
        match files::if_present(files::read_plain(path, LARGEST).and_then(|bytes| files::decode(&bytes))) {
            Ok(None) => Self::Absent,
            Ok(Some(text)) => {
                serde_json::from_str(&text).map_or_else(|cause| Self::Malformed(cause.to_string()), Self::from_value)
            }
            Err(cause) => Self::Malformed(cause.to_string()),
        }
    }

    pub(crate) fn from_value(report: Value) -> Self {
        serde_path_to_error::deserialize(report)
            .map_or_else(|cause| Self::Malformed(head(&cause.to_string(), 500)), Self::Valid)
    }

    pub(crate) fn valid(&self) -> Option<&JobReport> {
        if let Self::Valid(report) = self { Some(report) } else { None }
    }
}

pub(crate) fn compile_schema(schema: &Value) -> Result<jsonschema::Validator, String> {
    jsonschema::validator_for(schema)
        .map_err(|cause| format!("it is not a usable JSON Schema: {}", head(&cause.to_string(), 300)))
}

/// How the report's `data` misses the schema, if it does.
pub(crate) fn schema_errors(schema: &Value, report: &JobReport) -> Option<String> {
    let Some(data) = &report.data else { return Some("the report has no `data`, which reportSchema asks for".into()) };
    let errors: Vec<_> = match compile_schema(schema) {
        Ok(schema) => schema
            .iter_errors(data)
            .take(10)
            .map(|error| head(&format!("data{}: {error}", error.instance_path()), 300))
            .collect(),
        Err(cause) => vec![cause],
    };
    (!errors.is_empty()).then(|| errors.join("; "))
}
