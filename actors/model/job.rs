//! A job as the plan defines it, with its templates filled in.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BatchId, Contract, JobId};

/// Its JSON is a valid entry of a plan's `jobs`, apart from `earlier` and `repairs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobSpec {
    pub id: JobId,
    pub name: String,
    pub prompt: String,
    pub cwd: PathBuf,
    pub kind: JobKind,
    pub acceptance: Contract,
    /// Ids and patterns, as written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    pub after_mode: AfterMode,
    /// The prerequisites that ran in an earlier batch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<(BatchId, JobId)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    /// Its row's variables, each a text or a list of texts.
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobKind {
    #[default]
    Work,
    Check,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AfterMode {
    #[default]
    Succeeded,
    Finished,
}
