//! Jobs whose work is a shell script, so that no pi starts for them.

use std::fs;

use serde_json::{Value, json};

use super::{Project, merged};

/// The script that stands in for pi for the jobs of [`Project::sh`]. `worker.command` must run it with `sh`.
pub const SCRIPT_WORKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/script-worker.sh");

impl Project {
    /// An entry for `jobs` whose work is this shell script. `more` is a table of further keys.
    pub fn sh(&self, id: &str, script: &str, more: Value) -> Value {
        self.file(&format!("notes/jobs/{id}.sh"), script);
        merged(json!({"id": id, "prompt": format!("The prompt of {id}.")}), more)
    }

    /// The ids of the jobs of [`Self::sh`], in the order in which they started.
    pub fn starts(&self) -> Vec<String> {
        let starts = fs::read_to_string(self.notes.join("starts")).unwrap_or_default();
        starts.lines().map(str::to_owned).collect()
    }
}
