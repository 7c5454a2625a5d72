//! `status` and `wait`

use pi_actors::{BatchId, Client};
use serde_json::json;

use super::supervise::follow;
use crate::{
    args::{Global, Status, Which},
    exit::{Exit, Outcome},
    output,
    render::{self, Detail, Hints},
};

pub(super) fn status(global: &Global, args: &Status) -> Outcome {
    let client = global.client()?;
    let detail = if args.verbose { Detail::EveryJob } else { Detail::Brief };
    if args.all {
        return every_unfinished_batch(global, &client, detail);
    }
    one_batch(global, &client, &args.which.to_look_at(&client)?, detail)
}

pub(super) fn one_batch(global: &Global, client: &Client, batch: &BatchId, detail: Detail) -> Outcome {
    let status = client.overview(batch).wait()?;
    if global.json {
        output::json(&client.whole_status(&status));
    } else {
        output::result(&render::summary(&status, &Hints::new(global, batch), detail));
    }
    Ok(Exit::Success)
}

fn every_unfinished_batch(global: &Global, client: &Client, detail: Detail) -> Outcome {
    let batches = client.unfinished().wait()?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batches": batches}));
    } else if batches.is_empty() {
        output::result("No batch is unfinished, and nothing needs you.");
    } else {
        let mut summaries = Vec::new();
        for batch in &batches {
            summaries.push(render::summary(batch, &Hints::new(global, &batch.batch_id), detail));
        }
        output::result(&summaries.join("\n\n"));
    }
    Ok(Exit::Success)
}

pub(super) fn wait(global: &Global, which: &Which) -> Outcome {
    let client = global.client()?;
    let batch = which.to_look_at(&client)?;
    let first_seq = client.overview(&batch).wait()?.last_seq + 1;
    Ok(follow(global, &client, &batch, first_seq))
}
