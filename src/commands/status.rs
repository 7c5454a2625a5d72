//! `status` and `wait`: print how a batch stands, now or once it has halted.

use pi_actors::{BatchId, Client, printable};
use serde_json::json;

use super::supervise::follow;
use crate::{
    args::{Global, Status, Which},
    exit::{Exit, Outcome},
    output,
    render::{self, CommandHints, Detail},
};

pub(super) fn status(global: &Global, args: &Status) -> Outcome {
    let client = global.client()?;
    let detail = if args.verbose { Detail::EveryJob } else { Detail::Brief };
    if args.all {
        return every_unfinished_batch(global, &client, detail);
    }
    one_batch(global, &client, &args.which.batch_to_read(&client)?, detail)
}

pub(super) fn one_batch(global: &Global, client: &Client, batch: &BatchId, detail: Detail) -> Outcome {
    let status = client.overview(batch).wait()?;
    if global.json {
        output::json(&client.whole_status(&status));
    } else {
        output::result(&render::summary(&status, &CommandHints::new(global, batch), detail));
    }
    Ok(Exit::Success)
}

fn every_unfinished_batch(global: &Global, client: &Client, detail: Detail) -> Outcome {
    let projects = client.served_projects().wait()?;
    let mut batches = Vec::new();
    let mut troubles = Vec::new();
    let mut sections = Vec::new();
    for (position, project) in projects.iter().enumerate() {
        let folder = project.project_folder();
        let options = match position {
            0 => global.clone(),
            _ => Global {
                project: Some(folder.to_owned()),
                config: None,
                ..global.clone()
            },
        };
        let in_the_project = |mut document: serde_json::Value| {
            document["project"] = json!(folder);
            document
        };
        let mut parts = Vec::new();
        for trouble in project.service_troubles().wait()? {
            parts.push(printable(&format!("{}: {}", trouble.subject, trouble.message)));
            troubles.push(in_the_project(json!(trouble)));
        }
        for batch in project.unfinished().wait()? {
            parts.push(render::summary(
                &batch,
                &CommandHints::new(&options, &batch.batch_id),
                detail,
            ));
            batches.push(in_the_project(json!(batch)));
        }
        if projects.len() > 1 && !parts.is_empty() {
            sections.push(format!("Project {}", printable(&folder.to_string_lossy())));
        }
        sections.extend(parts);
    }
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batches": batches, "troubles": troubles}));
    } else if sections.is_empty() {
        output::result("No batch is unfinished, and nothing needs you.");
    } else {
        output::result(&sections.join("\n\n"));
    }
    Ok(Exit::Success)
}

pub(super) fn wait(global: &Global, which: &Which) -> Outcome {
    let client = global.client()?;
    let batch = which.batch_to_read(&client)?;
    let first_seq = client.overview(&batch).wait()?.last_seq + 1;
    Ok(follow(global, &client, &batch, first_seq))
}
