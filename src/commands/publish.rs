//! `publish`: pushes a queue's branch, and opens or updates its pull request.

use pi_actors::{Error, ErrorCode, PublishOptions, printable};
use serde_json::json;

use crate::{
    args::{Global, Publish},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn publish(global: &Global, args: Publish) -> Outcome {
    let Publish {
        remote,
        base,
        title,
        draft,
        each,
        follow,
        which,
    } = args;
    let client = global.client()?;
    let mut options = PublishOptions::default();
    options.remote = remote;
    options.base = base;
    options.draft = draft;
    options.each = each;
    options.title = title;
    let batch = which.batch_to_read(&client)?;
    let published = client.publish(&batch, options.clone()).wait()?;
    for warning in published.warnings.iter() {
        output::warn(warning);
    }
    for failure in published.failures.iter() {
        output::refuse(&Error::new(ErrorCode::Io, failure), false);
    }
    if global.json {
        let mut document = json!(published);
        document["schemaVersion"] = json!(1);
        document["batchId"] = json!(batch);
        output::json(&document);
    } else {
        for branch in published.branches.iter() {
            output::result(&printable(&branch.to_string()));
        }
    }
    if follow && published.failures.is_empty() {
        return super::follow::follow(global, &client, &batch, options, &published);
    }
    Ok(if published.failures.is_empty() {
        Exit::Success
    } else {
        Exit::Failed
    })
}
