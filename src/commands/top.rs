//! `top`: shows the live view, or the batch's status where there is no terminal.

use super::status::one_batch;
use crate::{
    args::{Global, Which},
    exit::Outcome,
    output, top,
};

pub(super) fn top(global: &Global, which: &Which) -> Outcome {
    if global.json || !top::is_possible() {
        output::note("The live view is for a terminal. This is the batch as it stands now.");
        let client = global.client()?;
        return one_batch(
            global,
            &client,
            &which.batch_to_read(&client)?,
            crate::render::Detail::EveryJob,
        );
    }
    let client = global.client()?;
    top::top(global, &client, which.batch_to_read(&client)?)
}
