//! Checks the files that a job changed against its contract.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{Boundary, relative};
use crate::model::{Check, Contract, text::some_of};

/// How many changed files an attempt's record names.
const MOST_RECORDED: usize = 1000;

/// The files that a job changed, and the checks of those changes.
#[derive(Debug, Default)]
pub(crate) struct Audit {
    /// The changed files. Those that break the contract come first.
    pub changed: Vec<PathBuf>,
    pub checks: Vec<Check>,
}

/// Checks the changed files against the contract's limits on writes, and against `requireChanges`.
pub(crate) fn audit_writes(changed: BTreeSet<PathBuf>, contract: &Contract, boundary: &Boundary, cwd: &Path) -> Audit {
    let mut breaches = BTreeMap::<_, Vec<_>>::new();
    let mut permitted = Vec::new();
    for path in changed {
        match boundary.breach(&path) {
            Some(breach) => breaches.entry(breach).or_default().push(path),
            None => permitted.push(path),
        }
    }
    let mut audit = Audit::default();
    for (breach, paths) in breaches {
        let names = some_of(paths.iter().map(|path| relative(path, cwd)));
        audit.checks.push(Check::new(
            breach.key,
            false,
            format!("it changed {names}, but {}", breach.rule),
        ));
        audit.changed.extend(paths);
    }
    if contract.limits_writes() && audit.checks.is_empty() {
        audit.checks.push(Check::new(
            limiting_key(contract),
            true,
            "no change of its own is outside its paths".into(),
        ));
    }
    audit.changed.extend(permitted);
    audit.changed.truncate(MOST_RECORDED);
    if contract.require_changes == Some(true) {
        let has_changed = !audit.changed.is_empty();
        let detail = if has_changed {
            "it changed a file"
        } else {
            "it changed no file, and requireChanges is set"
        };
        audit
            .checks
            .push(Check::new("requireChanges", has_changed, detail.into()));
    }
    audit
}

/// The contract's key under which an audit that passes is reported.
fn limiting_key(contract: &Contract) -> &'static str {
    if contract.allowed_write_paths.is_some() {
        "allowedWritePaths"
    } else if contract.read_only == Some(true) {
        "readOnly"
    } else if contract.protects() {
        "protectedPaths"
    } else {
        "forbiddenWritePaths"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_outside_the_allowed_paths_fail_one_check_and_are_listed_first() {
        let contract = Contract {
            allowed_write_paths: Some(vec!["a/".into()]),
            ..Contract::default()
        };
        let cwd = Path::new("/p");
        let changed = ["/p/a/1", "/p/b", "/p/c"].map(PathBuf::from).into();
        let audit = audit_writes(changed, &contract, &Boundary::new(&contract, cwd, [].into()), cwd);
        assert_eq!(audit.changed, ["/p/b", "/p/c", "/p/a/1"].map(PathBuf::from));
        let said: Vec<_> = audit
            .checks
            .iter()
            .map(|check| (check.passed, check.detail.as_str()))
            .collect();
        assert_eq!(said, [(false, "it changed b, c, but allowedWritePaths has only a/")]);
    }
}
