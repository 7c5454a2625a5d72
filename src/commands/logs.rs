//! `logs`: prints a job's transcript.

use serde_json::json;

use crate::{
    args::{Global, Job},
    exit::{Exit, Outcome},
    output, render,
};

pub(super) fn logs(global: &Global, job: &Job, follow: bool) -> Outcome {
    let client = global.client()?;
    let batch = job.which.batch_to_read(&client)?;
    let entries = if follow {
        client.follow(&batch, &job.job)
    } else {
        client.transcript(&batch, &job.job)
    };
    if global.json {
        output::json(
            &json!({"schemaVersion": 1, "batchId": batch, "entries": entries.collect::<Result<Vec<_>, _>>()?}),
        );
        return Ok(Exit::Success);
    }
    for entry in entries {
        if !output::result(&render::entry(&entry?)) {
            break;
        }
    }
    Ok(Exit::Success)
}
