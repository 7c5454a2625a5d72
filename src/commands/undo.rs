//! `undo`: puts back what a plain batch changed in the checkout.

use pi_actors::one_line;
use serde_json::json;

use crate::{
    args::{Global, Undo},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn undo(global: &Global, Undo { job, which }: &Undo) -> Outcome {
    let client = global.client()?;
    let batch = which.batch_to_read(&client)?;
    let undone = client.undo(&batch, job.as_deref()).wait()?;
    if global.json {
        let mut document = json!(undone);
        document["schemaVersion"] = json!(1);
        document["batchId"] = json!(batch);
        output::json(&document);
    } else {
        let restored = undone.restored.iter().map(|file| format!("Restored {file}"));
        let removed = undone.removed.iter().map(|file| format!("Removed {file}"));
        let left = undone.left.iter().map(|(file, why)| format!("Left {file}: {why}"));
        let lines: Vec<_> = restored
            .chain(removed)
            .chain(left)
            .map(|line| one_line(&line, 4096))
            .collect();
        if lines.is_empty() {
            output::result("There is nothing to undo.");
        } else {
            output::result(&lines.join("\n"));
        }
    }
    Ok(Exit::Success)
}
