//! `answer`, `steer` and `cancel`

use pi_actors::{BatchId, Client, Delivery, Reply};
use serde_json::json;

use super::Outcome;
use crate::{
    args::{Global, Which},
    exit::Exit,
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
        output::result(&said(delivery, &Hints::new(global, &batch)));
    }
    Ok(Exit::Success)
}

pub(super) fn said(delivery: Delivery, hints: &Hints) -> String {
    match delivery {
        Delivery::Applied => "Done.".into(),
        _ => format!("Stored. It takes effect with: {}", hints.command("resume")),
    }
}
