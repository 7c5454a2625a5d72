//! Words the question that the user is asked before a model brings new commands into a batch.

use std::collections::BTreeSet;

use crate::{
    api::client::Client,
    model::{
        BatchId, Contract, Result,
        text::{digest, head, printable},
    },
    plan::Plan,
};

/// The most commands that a question lists.
const MOST_SHOWN: usize = 20;
/// The length to which each listed command is cut.
const LONGEST_SHOWN: usize = 2000;

/// The question for jobs that are to be added, or `None` if they bring no new command.
pub(super) fn question_for_adding(plan: &Plan, client: &Client, batch: &str) -> Result<Option<String>> {
    let batch = client.find(batch).wait()?;
    let jobs = plan.jobs_to_add(&client.settings, &client.store, &batch)?;
    let commands = jobs.into_iter().flat_map(|job| commands_of(Some(job.acceptance)));
    question(commands.collect(), client, &batch)
}

/// The question for a plan that is to amend the batch, or `None` if it brings no new command.
pub(super) fn question_for_amending(plan: &Plan, client: &Client, batch: &str) -> Result<Option<String>> {
    let batch = client.find(batch).wait()?;
    let (amendment, _) = plan.amendment(&client.settings, &client.store, &batch)?;
    let mut commands = BTreeSet::from_iter([amendment.prepare, amendment.setup, amendment.checks].concat());
    commands.extend(commands_of(Some(amendment.defaults)));
    commands.extend(commands_of(amendment.rows.and_then(|rows| rows.acceptance)));
    commands.extend(
        amendment
            .jobs
            .into_iter()
            .flat_map(|job| commands_of(Some(job.acceptance))),
    );
    question(commands, client, &batch)
}

fn commands_of(contract: Option<Contract>) -> Vec<String> {
    contract.iter().flat_map(Contract::all_commands).cloned().collect()
}

/// The question about those of the commands that the batch does not have yet, if any. It ends with a digest of them
/// all, so asking again shows whether they are still the same.
fn question(mut commands: BTreeSet<String>, client: &Client, batch: &BatchId) -> Result<Option<String>> {
    let setup = client.store.setup(batch)?;
    let mut known = client.store.map_specs(batch, |job| commands_of(Some(job.acceptance)))?;
    let queue = setup.settings.queue;
    known.extend([queue.prepare, queue.setup, queue.checks]);
    known.push(commands_of(Some(setup.settings.acceptance_defaults)));
    known.push(commands_of(setup.rows.and_then(|rows| rows.acceptance)));
    for command in known.iter().flatten() {
        commands.remove(command);
    }
    if commands.is_empty() {
        return Ok(None);
    }
    let mut lines = vec![format!("Batch {batch} would run commands that it does not have yet:")];
    for command in commands.iter().take(MOST_SHOWN) {
        lines.push(format!("$ {}", head(command, LONGEST_SHOWN)));
    }
    if commands.len() > MOST_SHOWN {
        lines.push(format!("and {} more", commands.len() - MOST_SHOWN));
    }
    lines.push(format!("Digest: {:016x}", digest(format!("{commands:?}"))));
    Ok(Some(printable(&lines.join("\n"))))
}
