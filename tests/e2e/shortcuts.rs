//! Ways to start fewer pis, since that is most of what a test costs.

use serde_json::{Value, json};

use crate::support::merged;

const SHELL_JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/shell-job.sh");

/// An entry for `jobs` whose work is this script, with no pi and no model. `more` is a table of further keys.
///
/// The script runs in pi's sandbox, which shows more than that of a model's shell. A test of what a model's shell can
/// reach needs the real pi.
pub(crate) fn shell_job(id: &str, script: &str, more: Value) -> Value {
    let worker = json!({"command": [SHELL_JOB, script]});
    merged(json!({"id": id, "prompt": "x", "worker": worker}), more)
}

/// A plan's keys for running its jobs one after another, so that one pi can serve them all.
pub(crate) fn in_turn() -> Value {
    json!({"concurrency": 1})
}
