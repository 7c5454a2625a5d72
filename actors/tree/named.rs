//! The ignored files that a contract names. They are treated as sources: the job's changes to them count.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    acceptance::PathPattern,
    adapters::{files, generated},
    model::{Contract, PathKind},
};

/// The patterns of one contract, over the stored paths of its job's tree.
#[derive(Clone, Default)]
pub(crate) struct NamedFiles {
    patterns: Vec<PathPattern>,
}

impl NamedFiles {
    /// Collects the contract's required, protected, forbidden and allowed paths, for a job in `cwd`.
    pub(crate) fn of(contract: &Contract, cwd: &Path) -> Self {
        let required = contract.required_paths.iter();
        let folders = required
            .clone()
            .filter(|entry| entry.kind != PathKind::Glob)
            .map(|entry| &entry.path);
        let folders = folders
            .chain(contract.protected_paths.iter().flatten())
            .chain(&contract.forbidden_paths);
        let mut written: Vec<_> = required.map(|entry| entry.path.clone()).collect();
        for path in folders {
            written.extend([path.clone(), format!("{}/", path.trim().trim_end_matches('/'))]);
        }
        written.extend(contract.allowed_write_paths.iter().flatten().cloned());
        Self {
            patterns: PathPattern::all(&written, cwd),
        }
    }

    /// The named files among the ignored `entries` of the folder `source`, from its root. `tree` is the job's folder.
    ///
    /// A pattern such as `src/` takes in all of a folder, and names none of the ignored files that happen to lie in it.
    /// Nor does any pattern name what a tool has generated, unless it starts inside that folder.
    pub(super) fn among(&self, entries: &BTreeSet<PathBuf>, source: &Path, tree: &Path) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        for pattern in &self.patterns {
            let Ok(fixed) = pattern.fixed_part().strip_prefix(tree) else {
                continue;
            };
            let mut places = Vec::new();
            if files::is_within(fixed, entries) {
                places.push(fixed);
            } else if !pattern.covers_a_whole_folder() {
                let below = entries.iter().filter(|entry| entry.starts_with(fixed));
                places.extend(
                    below
                        .filter(|entry| generated::kind_of(&source.join(entry)).is_none())
                        .map(PathBuf::as_path),
                );
            }
            for path in places.into_iter().flat_map(|place| files::below(&source.join(place))) {
                let file = path.strip_prefix(source).unwrap_or(&path);
                if pattern.matches(&tree.join(file)) && file.iter().all(|name| name != ".git") {
                    found.insert(file.to_owned());
                }
            }
        }
        found
    }

    /// The named files that lie in a folder whose name says that a tool fills it. The paths are stored ones.
    pub(super) fn in_generated_folders(&self, tree: &Path) -> Vec<PathBuf> {
        let starts_in_one = |pattern: &&PathPattern| {
            let fixed = pattern.fixed_part();
            let mut folders = fixed.ancestors().take_while(|folder| *folder != tree);
            fixed.starts_with(tree) && folders.any(|folder| generated::kind_of(folder).is_some())
        };
        self.patterns
            .iter()
            .filter(starts_in_one)
            .flat_map(PathPattern::find)
            .collect()
    }
}
