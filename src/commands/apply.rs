//! `apply`: puts the changes of a plain batch's failed jobs in the checkout.

use pi_actors::one_line;
use serde_json::json;

use crate::{
    args::{Apply, Global},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn apply(global: &Global, args: &Apply) -> Outcome {
    let Apply { jobs, which } = args;
    let client = global.client()?;
    let batch = which.batch_to_read(&client)?;
    let done = client.apply(&batch, jobs).wait()?;
    if global.json {
        let mut document = json!(done);
        document["schemaVersion"] = json!(1);
        document["batchId"] = json!(batch);
        output::json(&document);
    } else {
        let applied = done.applied.iter().map(|job| format!("Applied {job}"));
        let left = done.left.iter().map(|(job, why)| format!("Left {job} out: {why}"));
        let lines: Vec<_> = applied.chain(left).map(|line| one_line(&line, 4096)).collect();
        output::result(&lines.join("\n"));
    }
    Ok(if done.left.is_empty() {
        Exit::Success
    } else {
        Exit::Failed
    })
}
