//! `answer`, `steer` and `cancel`

use pi_actors::{BatchId, Client, Delivery, Reply};
use serde_json::json;

use crate::{
    args::{Global, Which},
    exit::{Exit, Outcome},
    output,
    render::Hints,
};

pub(super) fn control(
    global: &Global,
    which: &Which,
    send: impl FnOnce(&Client, &BatchId) -> Reply<Delivery>,
) -> Outcome {
    let client = global.client()?;
    let batch = which.to_control(&client)?;
    let delivery = send(&client, &batch).wait()?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batchId": batch, "delivery": delivery}));
    } else {
        output::result(&Hints::new(global, &batch).delivered(delivery));
    }
    Ok(Exit::Success)
}
