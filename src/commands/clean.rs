//! `clean`

use pi_actors::CleanOptions;

use crate::{
    args::{Clean, Global},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn clean(global: &Global, &Clean { dry_run, force, ref batch }: &Clean) -> Outcome {
    let (client, mut options) = (global.client()?, CleanOptions::default());
    (options.dry_run, options.force) = (dry_run, force);
    options.batch = batch.as_ref().map(|name| client.find(name).wait()).transpose()?;
    let cleaned = client.clean(options).wait()?;
    if global.json {
        output::json(&cleaned);
        return Ok(Exit::Success);
    }
    let removed =
        cleaned.removed.iter().map(|batch| format!("{} {batch}", if dry_run { "Would remove" } else { "Removed" }));
    let kept = cleaned.kept.iter().map(|(batch, why)| format!("Kept {batch}: {why}"));
    let swept = (cleaned.processes > 0).then(|| format!("Ended {} leftover processes", cleaned.processes));
    let lines: Vec<_> = removed.chain(kept).chain(swept).collect();
    output::result(&if lines.is_empty() { "There is nothing to clean.".into() } else { lines.join("\n") });
    Ok(Exit::Success)
}
