//! `clean`

use std::io::IsTerminal;

use pi_actors::{CleanOptions, Client, Error, one_line};

use crate::{
    args::{Clean, Global},
    exit::{Exit, Outcome},
    output, render,
};

pub(super) fn clean(
    global: &Global,
    &Clean {
        dry_run,
        force,
        yes,
        ref batch,
    }: &Clean,
) -> Outcome {
    let (client, mut options) = (global.client()?, CleanOptions::default());
    (options.dry_run, options.force) = (dry_run, force);
    options.batch = batch.as_ref().map(|name| client.find(name).wait()).transpose()?;
    let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    if can_ask && !(yes || dry_run || global.json) && !is_agreed(&client, options.clone())? {
        output::note("Nothing was removed.");
        return Ok(Exit::Success);
    }
    let cleaned = client.clean(options).wait()?;
    if global.json {
        output::json(&cleaned);
        return Ok(Exit::Success);
    }
    let removed = cleaned
        .removed
        .iter()
        .map(|batch| format!("{} {batch}", if dry_run { "Would remove" } else { "Removed" }));
    let kept = cleaned.kept.iter().map(|(batch, why)| format!("Kept {batch}: {why}"));
    let swept = (cleaned.processes > 0).then(|| format!("Ended {} leftover processes", cleaned.processes));
    let lines: Vec<_> = removed.chain(kept).chain(swept).collect();
    output::result(&if lines.is_empty() {
        "There is nothing to clean.".into()
    } else {
        lines.join("\n")
    });
    Ok(Exit::Success)
}

fn is_agreed(client: &Client, mut options: CleanOptions) -> Result<bool, Error> {
    options.dry_run = true;
    let (mut batches, removed) = (client.list().wait()?, client.clean(options).wait()?.removed);
    batches.retain(|batch| removed.contains(&batch.batch_id));
    if batches.is_empty() {
        return Ok(true);
    }
    output::note(
        "This deletes these batches, with their results, transcripts and job branches, and what `undo` needs:",
    );
    for batch in batches {
        output::note(&format!(
            "  {} {}: {}",
            batch.batch_id,
            one_line(&batch.batch_name, 60),
            render::counts(&batch.counts)
        ));
    }
    eprint!("Delete them? [y/N] ");
    let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
