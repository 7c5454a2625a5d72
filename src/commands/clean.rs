//! `clean`: ends leftover processes, and removes finished batches.

use std::io::IsTerminal;

use pi_actors::{CleanOptions, Client, Error, one_line};

use crate::{
    args::{Clean, Global},
    exit::{Exit, Outcome},
    output, render,
};

pub(super) fn clean(global: &Global, args: &Clean) -> Outcome {
    let client = global.client()?;
    let mut options = CleanOptions::default();
    options.dry_run = args.dry_run;
    options.force = args.force;
    options.older_than = args.older_than;
    if let Some(name) = &args.batch {
        options.batch = Some(client.find(name).wait()?);
    }
    let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let should_ask = !args.yes && !args.dry_run && !global.json;
    if can_ask && should_ask && !is_agreed(&client, options.clone())? {
        output::note("Nothing was removed.");
        return Ok(Exit::Success);
    }
    let cleaned = client.clean(options).wait()?;
    if global.json {
        output::json(&cleaned);
        return Ok(Exit::Success);
    }
    let verb = if args.dry_run { "Would remove" } else { "Removed" };
    let mut lines = Vec::new();
    for batch in &cleaned.removed {
        lines.push(format!("{verb} {batch}"));
    }
    for (batch, why) in &cleaned.kept {
        lines.push(format!("Kept {batch}: {why}"));
    }
    if cleaned.processes > 0 {
        lines.push(format!("Ended {} leftover processes", cleaned.processes));
    }
    if lines.is_empty() {
        lines.push("There is nothing to clean.".into());
    }
    output::result(&lines.join("\n"));
    Ok(Exit::Success)
}

/// Lists what would be removed, and asks the user.
fn is_agreed(client: &Client, mut options: CleanOptions) -> Result<bool, Error> {
    options.dry_run = true;
    let mut batches = client.list().wait()?;
    let removed = client.clean(options).wait()?.removed;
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
