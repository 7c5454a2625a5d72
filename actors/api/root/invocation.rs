//! The command line that a tool call comes to.

use std::collections::BTreeMap;

use serde::Serialize;

/// A run of `pi-actors`, for the extension to make.
#[derive(Debug, Default, Serialize)]
pub(super) struct Invocation {
    /// The arguments of `pi-actors`.
    pub words: Vec<String>,
    /// What the command is given on its standard input.
    pub input: String,
    /// The variables that are added to the command's environment.
    pub environment: BTreeMap<&'static str, String>,
    /// What the user must agree to first.
    pub confirm: Option<String>,
}

impl Invocation {
    pub(super) fn of<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            words: words.into_iter().map(str::to_owned).collect(),
            ..Self::default()
        }
    }
}
