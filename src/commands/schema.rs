//! `schema`: prints the JSON Schema of a kind of file.

use pi_actors::{Plan, Settings, Watch};

use crate::{
    args::FileKind,
    exit::{Exit, Outcome},
    output,
};

pub(super) fn schema(of: FileKind) -> Outcome {
    let schema = match of {
        FileKind::Plan => Plan::schema(),
        FileKind::Settings => Settings::schema(),
        FileKind::Watch => Watch::schema(),
    };
    output::result(&format!("{schema:#}"));
    Ok(Exit::Success)
}
