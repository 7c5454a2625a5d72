//! A batch as `status --json` shows it.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use crate::support::Project;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    pub batch_id: String,
    pub batch_dir: PathBuf,
    pub status: String,
    pub reason: Option<String>,
    pub last_seq: usize,
    pub usage: Usage,
    pub jobs: Vec<Job>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Job {
    pub id: String,
    pub status: String,
    pub reason: Option<String>,
    pub attempts: usize,
    pub usage: Usage,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Usage {
    pub tokens: usize,
}

impl Status {
    /// The error is what the command said instead.
    pub(crate) fn read(project: &Project) -> Result<Self, String> {
        let output = project.command(&["status", "--json"]).output().unwrap();
        serde_json::from_slice(&output.stdout).map_err(|cause| {
            format!(
                "{cause}: {}",
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            )
        })
    }

    pub(crate) fn has_ended(&self) -> bool {
        is_final(&self.status)
    }

    pub(crate) fn is_out_of_budget(&self) -> bool {
        self.status == "paused" && self.reason.as_deref() == Some("budget")
    }

    /// Every figure that may only rise, by name.
    pub(crate) fn counters(&self) -> BTreeMap<String, usize> {
        let jobs = self.jobs.iter().flat_map(
            |Job {
                 id, attempts, usage, ..
             }| {
                [
                    (format!("{id}'s attempts"), *attempts),
                    (format!("{id}'s tokens"), usage.tokens),
                ]
            },
        );
        jobs.chain([("tokens".into(), self.usage.tokens), ("lastSeq".into(), self.last_seq)])
            .collect()
    }
}

impl Job {
    pub(crate) fn has_ended(&self) -> bool {
        is_final(&self.status)
    }
}

fn is_final(status: &str) -> bool {
    matches!(status, "success" | "error" | "aborted")
}
