//! Holds what a job changed against its contract.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{audit::Blame, boundary::Boundary, clauses::relative};
use crate::model::{Check, Contract, Warning, WarningKind, text::some_of};

/// How many changed files an attempt's record names.
const MOST_RECORDED: usize = 1000;
/// How many sets of possible writers get a warning each. The rest share one.
const MOST_DOUBTS: usize = 8;

/// What is known of a job's writes.
pub(crate) struct Writes {
    /// Every change to the tree, and whose it is. `Err` says why the tree could not be looked at.
    pub tree: Result<Vec<(PathBuf, Blame)>, String>,
    /// Files that the job's tools wrote where git does not look.
    pub elsewhere: BTreeSet<PathBuf>,
    /// Outside git, the changes that the saved checkout has seen. Only protected files and tests are held against them.
    pub outside_git: Vec<(PathBuf, Blame)>,
    pub ran_a_shell: bool,
}

/// A file that the job has changed, or may have.
#[derive(Debug)]
pub(crate) struct Touched {
    pub path: PathBuf,
    pub is_ours: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Audit {
    /// Those that break the contract come first.
    pub changed: Vec<PathBuf>,
    pub touched: Vec<Touched>,
    /// The protected files that it, or a job beside it, has changed.
    pub doubtful: Vec<String>,
    pub checks: Vec<Check>,
    pub warnings: Vec<Warning>,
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
        let (mut further_writers, mut further_paths) = (BTreeSet::new(), Vec::new());
        let (mut lawful, mut may_have_changed) = (Vec::new(), false);
        let outside_git = self.outside_git.into_iter().filter(|(path, _)| !self.elsewhere.contains(path));
        let outside_git = outside_git.map(|(path, blame)| (boundary.protects(&path), (path, blame)));
        let elsewhere = self.elsewhere.iter().map(|path| (path.clone(), Blame::Ours));
        let seen = self.tree.unwrap_or_default().into_iter().chain(elsewhere).map(|change| (true, change));
        for (counts, (path, blame)) in seen.chain(outside_git).filter(|(_, (_, blame))| *blame != Blame::NotOurs) {
            let is_ours = blame == Blame::Ours;
            audit.touched.extend((is_ours || self.ran_a_shell).then(|| Touched { path: path.clone(), is_ours }));
            audit.doubtful.extend((!is_ours && boundary.protects(&path)).then(|| relative(&path, cwd)));
            if !counts {
                continue;
            }
            match (blame, boundary.breach(&path)) {
                (Blame::NotOurs, _) => {}
                (_, Some(_)) if boundary.reaches_into(&path) && path.join(".git").exists() => {
                    audit.warnings.push(
                        format!(
                            "{} is a repository of its own, so shell writes inside it were not audited",
                            relative(&path, cwd)
                        )
                        .into(),
                    );
                }
                (Blame::Ours, Some(breach)) => breaches.entry(breach).or_default().push(path),
                (Blame::Ours, None) => lawful.push(path),
                (Blame::Unsure(others), Some(_)) if doubts.len() < MOST_DOUBTS || doubts.contains_key(&others) => {
                    doubts.entry(others).or_default().push(relative(&path, cwd));
                }
                (Blame::Unsure(others), Some(_)) => {
                    further_writers.extend(others);
                    further_paths.push(relative(&path, cwd));
                }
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
            } else if contract.protects() {
                "protectedPaths"
            } else {
                "forbiddenWritePaths"
            };
            audit.checks.push(Check::new(key, true, "no change of its own is outside its paths".into()));
        }
        let further = (!further_paths.is_empty()).then(|| (further_writers.into_iter().collect(), further_paths));
        for (others, paths) in doubts.into_iter().chain(further) {
            let whose = if others.is_empty() { "something outside the batch".into() } else { some_of(others) };
            audit.warnings.push(WarningKind::DoubtfulWrite.saying(format!(
                "{} changed outside its paths while it ran; the writer was this job or {whose}",
                some_of(paths)
            )));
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
        audit.warnings.extend(blind.filter(|_| contract.has_a_boundary()).map(Into::into));
        audit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_do_not_grow_with_the_neighbours() {
        let (contract, cwd) = (Contract { read_only: Some(true), ..Contract::default() }, Path::new("/r"));
        let doubt = |job: String| (cwd.join(&job), Blame::Unsure(vec![job.as_str().into()]));
        let tree = Ok((0..100).map(|number| doubt(format!("j{number}"))).collect());
        let writes = Writes { tree, elsewhere: BTreeSet::new(), outside_git: Vec::new(), ran_a_shell: true };
        let warnings = writes.audit(&contract, &Boundary::new(&contract, cwd, [].into()), cwd).warnings;
        assert_eq!(warnings.len(), MOST_DOUBTS + 1);
        assert!(warnings[MOST_DOUBTS].text.contains("and 84 more changed"), "{warnings:?}");
    }
}
