//! `top`

use super::status::status;
use crate::{
    args::{Global, Which},
    exit::Outcome,
    output, top,
};

pub(super) fn top(global: &Global, which: &Which) -> Outcome {
    if global.json || !top::is_possible() {
        output::note("The live view is for a terminal. This is the batch as it stands now.");
        return status(global, which);
    }
    let client = global.client()?;
    top::top(global, &client, which.to_look_at(&client)?)
}
