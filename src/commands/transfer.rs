//! `export` and `import`: move a batch between clones as one file.

use std::path::Path;

use pi_actors::{Client, printable};
use serde_json::json;

use crate::{
    args::{Global, Which},
    exit::{Exit, Outcome},
    output,
    render::{CommandHints, shell_word},
};

pub(super) fn export(global: &Global, which: &Which, file: &Path) -> Outcome {
    let client = global.client()?;
    let batch = which.batch_to_read(&client)?;
    client.export(&batch, global.path(file)).wait()?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batchId": batch, "file": file.to_string_lossy()}));
    } else {
        output::result(&printable(&format!(
            "Batch {batch} is in {}. It holds the workers' transcripts.",
            file.display()
        )));
    }
    Ok(Exit::Success)
}

pub(super) fn import(global: &Global, file: &Path) -> Outcome {
    let client = Client::new(global.settings()?);
    let imported = client.import(global.path(file)).wait()?;
    if let Some(patch) = &imported.patch {
        let patch = shell_word(&patch.to_string_lossy());
        output::warn(&format!(
            "it is a plain batch, so its work is in no commit; unless your checkout has it: git apply {patch}"
        ));
    }
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batchId": imported.batch_id, "patch": imported.patch}));
    } else if client.overview(&imported.batch_id).wait()?.status.has_ended() {
        let status = CommandHints::new(global, &imported.batch_id).command("status");
        output::result(&format!(
            "Batch {} is here, and has ended. See it: {status}",
            imported.batch_id
        ));
    } else {
        let resume = CommandHints::new(global, &imported.batch_id).command("resume");
        output::result(&format!("Batch {} is here. Go on: {resume}", imported.batch_id));
    }
    Ok(Exit::Success)
}
