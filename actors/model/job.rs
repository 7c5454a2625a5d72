//! A job's definition, the templates that make jobs from rows, and a job's result.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BatchId, Contract, JobId, JobStatus, ReportData, text::digest};

/// The definition of one job. Its JSON is a valid entry of a plan's `jobs`, apart from `earlier`, `repairs` and
/// `foundBy`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    pub id: JobId,
    pub name: String,
    pub prompt: String,
    pub cwd: PathBuf,
    pub kind: JobKind,
    pub acceptance: Contract,
    /// The jobs that this one waits for: ids and patterns, as they were written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    pub after_mode: AfterMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub best_of: BestOf,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pick: Pick,
    /// The prerequisites that ran in an earlier batch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<(BatchId, JobId)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    /// The variables of the job's row, each a text or a list of texts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Value>,
    /// The job's own layer of the `worker` settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<Value>,
    /// The job's own layer of the `limits` settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Value>,
    /// The job that the manager added this one to repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repairs: Option<JobId>,
    /// The job whose report held the row that this job was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_by: Option<JobId>,
    /// The digests of the goal's findings that the job is to remove.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<u64>,
}

/// Tells serde's `skip_serializing_if` to leave out a field that has its default value.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl JobSpec {
    /// Yields the job, and then a spec for each of its tries. A try's spec has no prerequisites and no prompt, since it
    /// is given its job's prompt.
    pub fn with_tries(self) -> impl Iterator<Item = Self> {
        let tries: Vec<_> = (1..=self.best_of.tries())
            .map(|number| self.spec_of_try(number))
            .collect();
        [self].into_iter().chain(tries)
    }

    fn spec_of_try(&self, number: usize) -> Self {
        Self {
            id: self.id.of_try(number),
            prompt: String::new(),
            after: Vec::new(),
            earlier: Vec::new(),
            best_of: BestOf::default(),
            found_by: None,
            ..self.clone()
        }
    }

    /// Whether another job's `after` can name this job. The manager's repair jobs and a job's tries cannot be named.
    pub fn can_be_awaited(&self) -> bool {
        self.repairs.is_none() && !self.id.is_a_try()
    }
}

/// How many independent tries a job gets, of which one lands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct BestOf(pub u8);

super::impl_json_schema!(BestOf, {"type": "integer", "minimum": 1, "maximum": 8});

impl Default for BestOf {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<u64> for BestOf {
    type Error = &'static str;

    fn try_from(number: u64) -> Result<Self, Self::Error> {
        match u8::try_from(number) {
            Ok(number @ 1..=8) => Ok(Self(number)),
            _ => Err("must be from 1 to 8"),
        }
    }
}

impl BestOf {
    /// How many tries have records of their own. A job with only one try runs it under its own record, so that gives 0.
    pub fn tries(self) -> usize {
        if self.0 > 1 { self.0.into() } else { 0 }
    }
}

/// Which of the tries that pass lands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pick {
    #[default]
    First,
    Smallest,
    Review,
    Score,
}

/// Whether a job makes a change (`work`), or only checks something and need not change a file (`check`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    #[default]
    Work,
    Check,
}

/// Whether a job's prerequisites must have succeeded, or need only have finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AfterMode {
    #[default]
    Succeeded,
    Finished,
}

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

/// The templates from which jobs are made while a batch runs, once a job has found their rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RowTemplates {
    /// The job that finds the rows.
    pub from: JobId,
    pub max_rows: usize,
    pub batch_name: String,
    pub prompt: String,
    pub name: Option<String>,
    pub cwd: Option<String>,
    pub acceptance: Option<Contract>,
    pub metadata: Option<Value>,
    pub best_of: BestOf,
    pub pick: Pick,
}

/// A prefix that several prompts share, known by its length and its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedPrefix {
    pub bytes: usize,
    pub digest: u64,
}

impl SharedPrefix {
    pub fn of(text: &str) -> Self {
        Self {
            bytes: text.len(),
            digest: digest(text),
        }
    }

    /// The longest of `starts` that the prompt begins with.
    pub fn longest(starts: &[Self], prompt: &str) -> Option<Self> {
        let begins = |start: &&Self| {
            prompt
                .get(..start.bytes)
                .is_some_and(|text| digest(text) == start.digest)
        };
        starts.iter().filter(begins).max_by_key(|start| start.bytes).copied()
    }
}
