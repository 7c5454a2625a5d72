//! What a tree needs to know to find a job's changes, and what it finds.

use std::{collections::BTreeSet, path::PathBuf};

use super::NamedFiles;
use crate::{acceptance::Boundary, adapters::git::Saved, model::Size};

/// The largest file that is compared by its text. A larger one is taken to be data, and is compared as a whole.
pub(super) const LARGEST_COMPARED: Size = Size(1 << 20);

/// What a job was asked for and what it says it made. Every path is where the file is stored, and not where the job
/// sees it.
pub(crate) struct Results<'a> {
    /// For each path that the contract requires, the files that it stands for.
    pub required: Vec<Vec<PathBuf>>,
    /// The folders that the contract requires.
    pub required_folders: Vec<PathBuf>,
    /// The files that the job's report names as deliverables.
    pub deliverables: Vec<PathBuf>,
    /// The files that the contract's commands name.
    pub named_by_commands: Vec<PathBuf>,
    /// The files that pi's `write` and `edit` have changed.
    pub written: BTreeSet<PathBuf>,
    pub named: &'a NamedFiles,
    pub boundary: &'a Boundary,
}

/// What a job has changed over all its attempts. Every path is a stored one.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    pub files: BTreeSet<PathBuf>,
    /// The entries of `files` that another job in the same folder may have changed instead. A tree of its own has none.
    pub shared: BTreeSet<PathBuf>,
    /// The commit that holds the work, unless the job works in place.
    pub saved: Option<Saved>,
    /// What the job did that is not in its work, in words.
    pub warnings: Vec<String>,
}
