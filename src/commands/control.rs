//! `answer`, `accept`, `steer`, `cancel`, `revise` and `reject`: each sends a batch a control.

use pi_actors::{BatchId, Client, Delivery, Error, Reply};
use serde_json::json;

use crate::{
    args::{Global, Steer, Which},
    exit::{Exit, Outcome},
    output,
    render::CommandHints,
};

/// Sends a control to the chosen batch, and prints how far it got.
pub(super) fn control(
    global: &Global,
    which: &Which,
    send: impl FnOnce(&Client, &BatchId) -> Reply<Delivery>,
) -> Outcome {
    control_and_warn(global, which, send, |_, _| Ok(None))
}

pub(super) fn steer(global: &Global, args: &Steer) -> Outcome {
    let which = args
        .which
        .with_job(global, args.job.as_ref(), super::JobNeed::Running)?;
    control(global, &which, |client, batch| match (&args.job, &args.text) {
        (Some(job), Some(text)) => client.steer(batch, job, text),
        _ => client.steer_all(batch, args.all.as_deref().unwrap_or_default()),
    })
}

/// Like `control`, but also prints the warning that `warning` returns, if any.
pub(super) fn control_and_warn(
    global: &Global,
    which: &Which,
    send: impl FnOnce(&Client, &BatchId) -> Reply<Delivery>,
    warning: impl FnOnce(&Client, &BatchId) -> Result<Option<String>, Error>,
) -> Outcome {
    let client = global.client()?;
    let batch = which.batch_to_control(&client)?;
    let warning = warning(&client, &batch)?;
    let delivery = send(&client, &batch).wait()?;
    let mut document = json!({"schemaVersion": 1, "batchId": batch, "delivery": delivery});
    if let Some(warning) = warning {
        output::note(&format!("warning: {warning}"));
        document["warning"] = warning.into();
    }
    if global.json {
        output::json(&document);
    } else {
        output::result(&CommandHints::new(global, &batch).delivered(delivery));
    }
    Ok(Exit::Success)
}
