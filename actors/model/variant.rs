//! Files that differ from a job's work for one run of its checks.

use std::{collections::BTreeMap, path::PathBuf};

/// What a file is to hold for one run of the checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    /// As the job found it. A new file is removed.
    AsItWas,
    Text(String),
}

/// The files that differ from the job's work for one run, from the tree's root.
pub type Variant = BTreeMap<PathBuf, Version>;
