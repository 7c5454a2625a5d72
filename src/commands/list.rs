//! `list`: prints the project's batches.

use comfy_table::{Table, presets};
use pi_actors::{BatchStatus, one_line};
use serde_json::json;

use crate::{
    args::Global,
    exit::{Exit, Outcome},
    output, render,
};

pub(super) fn list(global: &Global) -> Outcome {
    let client = global.client()?;
    let batches = client.list().wait()?;
    let day_spend = client.day_spend().wait()?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batches": batches, "daySpend": day_spend}));
        return Ok(Exit::Success);
    }
    if batches.is_empty() {
        output::note("There is no batch in this project yet; start one with `pi-actors run`.");
    } else {
        output::result(&table_of(&batches));
    }
    if let Some(day) = day_spend {
        let of_the_cap = day.cap.map(|cap| format!(" of ${cap:.2}")).unwrap_or_default();
        output::result(&format!(
            "`serve` has spent ${:.2}{of_the_cap} in the last 24 hours.",
            day.spent
        ));
    }
    Ok(Exit::Success)
}

fn table_of(batches: &[BatchStatus]) -> String {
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
    table.trim_fmt()
}
