//! A version of a job's files on which the checks are run again, such as its work with the old tests put back.

use std::{collections::BTreeMap, path::PathBuf};

/// What a file is to hold for one run of the checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    /// The file is as the job found it. A file that the job added is removed.
    AsItWas,
    /// The file holds this text.
    Text(String),
}

/// The files that differ from the job's work for one run, from the tree's root.
pub type Variant = BTreeMap<PathBuf, Version>;
