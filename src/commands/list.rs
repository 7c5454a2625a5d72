//! `list`

use comfy_table::{Table, presets};
use pi_actors::one_line;
use serde_json::json;

use crate::{
    args::Global,
    exit::{Exit, Outcome},
    output, render,
};

pub(super) fn list(global: &Global) -> Outcome {
    let batches = global.client()?.list().wait()?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batches": batches}));
    } else if batches.is_empty() {
        output::note("There is no batch in this project yet; start one with `pi-actors run`.");
    } else {
        let mut table = Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(["BATCH", "NAME", "STATUS", "JOBS", "COST"]);
        for batch in batches {
            table.add_row([
                batch.batch_id.to_string(),
                one_line(&batch.batch_name, 40),
                batch.status.to_string(),
                render::counts(&batch.counts),
                render::cost_of(batch.usage),
            ]);
        }
        output::result(&table.trim_fmt());
    }
    Ok(Exit::Success)
}
