//! Holds what a job changed against its contract.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{Blame, Boundary, relative};
use crate::model::{Check, Contract, text::some_of};

/// How many changed files an attempt's record names.
const MOST_RECORDED: usize = 1000;

/// What is known of a job's writes.
pub(crate) struct Writes {
    /// Every change to the tree, and whose it is. `Err` says why the tree could not be looked at.
    pub tree: Result<Vec<(PathBuf, Blame)>, String>,
    /// Files that the job's tools wrote where git does not look.
    pub elsewhere: BTreeSet<PathBuf>,
    pub ran_a_shell: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Audit {
    /// Those that break the contract come first.
    pub changed: Vec<PathBuf>,
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
}

impl Writes {
    pub(crate) fn audit(self, contract: &Contract, boundary: &Boundary, cwd: &Path) -> Audit {
        let mut audit = Audit::default();
        let blind = self
            .tree
            .as_ref()
            .err()
            .filter(|_| self.ran_a_shell)
            .map(|why| format!("what its shell calls wrote could not be audited: {why}"));
        let (mut breaches, mut doubts) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut lawful, mut may_have_changed) = (Vec::new(), false);
        let elsewhere = self.elsewhere.into_iter().map(|path| (path, Blame::Ours));
        for (path, blame) in self.tree.unwrap_or_default().into_iter().chain(elsewhere) {
            match (blame, boundary.breach(&path)) {
                (Blame::NotOurs, _) => {}
                (_, Some(_)) if path.join(".git").exists() && boundary.reaches_into(&path) => {
                    audit.warnings.push(format!(
                        "{} is a repository of its own, so shell writes inside it were not audited",
                        relative(&path, cwd)
                    ));
                }
                (Blame::Ours, Some(breach)) => breaches.entry(breach).or_default().push(path),
                (Blame::Ours, None) => lawful.push(path),
                (Blame::Unsure(others), Some(_)) => doubts.entry(others).or_default().push(relative(&path, cwd)),
                (Blame::Unsure(_), None) => may_have_changed = self.ran_a_shell,
            }
        }
        for (breach, paths) in breaches {
            let detail =
                format!("it changed {}, but {}", some_of(paths.iter().map(|path| relative(path, cwd))), breach.rule);
            audit.checks.push(Check::new(breach.key, false, detail));
            audit.changed.extend(paths);
        }
        if contract.limits_writes() && audit.checks.is_empty() {
            let key = if contract.allowed_write_paths.is_some() {
                "allowedWritePaths"
            } else if contract.read_only == Some(true) {
                "readOnly"
            } else {
                "forbiddenWritePaths"
            };
            audit.checks.push(Check::new(key, true, "no change of its own is outside its paths".into()));
        }
        for (others, paths) in doubts {
            let whose = if others.is_empty() { "something outside the batch".into() } else { some_of(others) };
            audit.warnings.push(format!(
                "{} changed outside its paths while it ran; the writer was this job or {whose}",
                some_of(paths)
            ));
        }
        audit.changed.extend(lawful);
        audit.changed.truncate(MOST_RECORDED);
        if contract.require_changes == Some(true) {
            let (passed, detail) = match &blind {
                _ if !audit.changed.is_empty() => (true, "it changed a file".to_owned()),
                _ if may_have_changed => {
                    (true, "files changed while it ran, though a job beside it may have changed them".to_owned())
                }
                Some(blind) => (false, format!("it changed no file with write or edit, and {blind}")),
                None => (false, "it changed no file, and requireChanges is set".to_owned()),
            };
            audit.checks.push(Check::new("requireChanges", passed, detail));
        }
        audit.warnings.extend(blind.filter(|_| contract.limits_writes()));
        audit
    }
}
