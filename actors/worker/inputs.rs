//! `inputs.json`: how a job's prerequisites ended.

use std::{
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    adapters::files,
    model::{BatchId, FailureKind, IoContext, JobId, JobReport, JobState, ReportData, Result, SCHEMA_VERSION},
    tree::View,
};

/// The results of a job's prerequisites, as an attempt is given them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Inputs {
    Listed(Vec<Input>),
    /// A file on this machine that other jobs read too.
    Shared(PathBuf),
}

/// How one prerequisite ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Input {
    pub id: JobId,
    pub name: String,
    pub batch_id: BatchId,
    pub status: JobState,
    pub failure_kind: FailureKind,
    pub reason: Option<String>,
    pub summary: Option<String>,
    pub data: Option<ReportData>,
    /// The job's report without its `data`, which has a field of its own.
    pub report: Option<JobReport>,
    pub attempt_dir: Option<PathBuf>,
}

impl Input {
    /// Returns this input with its attempt's folder at the path where a job sees that.
    pub(crate) fn with_folder(self, seen: impl FnOnce(&Path) -> PathBuf) -> Self {
        Self {
            attempt_dir: self.attempt_dir.as_deref().map(seen),
            ..self
        }
    }
}

impl Inputs {
    pub(super) fn are_none(&self) -> bool {
        matches!(self, Self::Listed(inputs) if inputs.is_empty())
    }

    /// Writes the inputs to `path`, or links it to the shared file. Blocks.
    pub(super) fn put_at(&self, path: &Path, view: &View) -> Result<()> {
        match self {
            Self::Listed(inputs) => {
                let seen = inputs
                    .iter()
                    .map(|input| Ok(input.clone().with_folder(|folder| view.seen(folder).into_path())));
                files::replace(path, |file| write_inputs(file, seen))
            }
            Self::Shared(file) => {
                files::remove(path)?;
                symlink(view.seen(file).into_path(), path).cannot("write", path)
            }
        }
    }
}

/// Writes `inputs.json`, with only one entry in memory at a time.
pub(crate) fn write_inputs(
    out: &mut dyn Write,
    inputs: impl Iterator<Item = io::Result<impl Serialize>>,
) -> io::Result<()> {
    write!(out, "{{\"schemaVersion\": {SCHEMA_VERSION}, \"jobs\": [")?;
    for (number, input) in inputs.enumerate() {
        out.write_all(if number == 0 { b"" } else { b", " })?;
        serde_json::to_writer_pretty(&mut *out, &input?)?;
    }
    writeln!(out, "]}}")
}
