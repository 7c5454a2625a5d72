//! `status` and `wait`

use super::supervise::follow;
use crate::{
    args::{Global, Which},
    exit::{Exit, Outcome},
    output,
    render::{self, Hints},
};

pub(super) fn status(global: &Global, which: &Which) -> Outcome {
    let client = global.client()?;
    let status = client.overview(&which.to_look_at(&client)?).wait()?;
    if global.json {
        output::json(&client.whole_status(&status));
    } else {
        output::result(&render::summary(&status, &Hints::new(global, &status.batch_id)));
    }
    Ok(Exit::Success)
}

pub(super) fn wait(global: &Global, which: &Which) -> Outcome {
    let client = global.client()?;
    let batch = which.to_look_at(&client)?;
    Ok(follow(
        global,
        &client,
        &batch,
        client.overview(&batch).wait()?.last_seq + 1,
    ))
}
