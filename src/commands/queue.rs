//! `queue`: sends a control to a batch as a whole.

use pi_actors::{BatchId, Client, Plan, QueueControl, printable};
use serde_json::json;

use super::{control::control_and_warn, run::read_plan};
use crate::{
    args::{Global, QueueCommand, Which},
    exit::{Exit, Outcome},
    output,
    render::{CommandHints, shell_word},
};

pub(super) fn queue(global: &Global, which: &Which, command: QueueCommand) -> Outcome {
    let wanted = match command {
        QueueCommand::Sync => QueueControl::Sync,
        QueueCommand::Pause => QueueControl::Pause,
        QueueCommand::Stop => QueueControl::Stop,
        QueueCommand::Start => QueueControl::Start,
        QueueCommand::Retry { named, kind } if kind.is_empty() => QueueControl::Retry(named.ids),
        QueueCommand::Retry { kind, .. } => QueueControl::RetryKinds(kind),
        QueueCommand::Recheck(named) => QueueControl::Recheck(named.ids),
        QueueCommand::Rerun(named) => QueueControl::Rerun(named.ids),
        QueueCommand::Unpark(named) => QueueControl::Unpark(named.ids),
        QueueCommand::Next(named) => QueueControl::Next(named.ids),
        QueueCommand::Add { file } => QueueControl::Add(read_plan(&file, &global.settings()?)?),
        QueueCommand::Amend {
            file,
            check,
            branch_check,
            only,
        } => {
            let plan = read_plan(&file, &global.settings()?)?
                .checking_each_job(&check)
                .checking_the_branch(&branch_check)
                .changing_only(&only);
            return amend(global, which, plan);
        }
        QueueCommand::Parallel { ceiling } => QueueControl::Parallel(ceiling),
        QueueCommand::Budget { cost, tokens, time } => {
            let mut overrides = pi_actors::Overrides::default();
            for (key, value) in [("budget.cost", cost), ("budget.tokens", tokens), ("budget.time", time)] {
                if let Some(value) = value {
                    overrides = overrides.set(key, &value)?;
                }
            }
            QueueControl::Budget(overrides)
        }
    };
    let is_a_retry = matches!(wanted, QueueControl::Retry(_) | QueueControl::RetryKinds(_));
    let warning = |client: &Client, batch: &BatchId| {
        let changed = if is_a_retry {
            client.changed_plan_file(batch).wait()?
        } else {
            None
        };
        Ok(changed.map(|file| shell_word(&file.to_string_lossy())).map(|file| {
            let amend = CommandHints::new(global, batch).command(&format!("queue amend {file}"));
            format!(
                "{file} has changed since the batch began, and a retry does not read it. To take its checks: {amend}"
            )
        }))
    };
    control_and_warn(global, which, |client, batch| client.queue(batch, wanted), warning)
}

fn amend(global: &Global, which: &Which, plan: Plan) -> Outcome {
    let client = global.client()?;
    let batch = which.batch_to_control(&client)?;
    let amended = client.amend(&batch, plan).wait()?;
    if global.json {
        output::json(
            &json!({"schemaVersion": 1, "batchId": batch, "delivery": amended.delivery, "changes": amended.changes}),
        );
    } else {
        for change in &amended.changes {
            output::result(&printable(change));
        }
        output::result(&CommandHints::new(global, &batch).delivered(amended.delivery));
    }
    Ok(Exit::Success)
}
