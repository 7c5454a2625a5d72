//! The templates that wait for the rows which a job is to find.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BestOf, Contract, JobId, Pick};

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
