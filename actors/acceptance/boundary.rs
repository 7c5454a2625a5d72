//! Decides which files a job may change.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::pattern::PathPattern;
use crate::model::{Contract, text::some_of};

/// A contract's rules on which files a job may change, with their patterns compiled.
#[derive(Clone, Debug, Default)]
pub(crate) struct Boundary {
    read_only: bool,
    allowed: Option<(String, Vec<PathPattern>)>,
    forbidden: Vec<(String, PathPattern)>,
    protected: Arc<BTreeSet<PathBuf>>,
}

/// The key of the contract that a change breaks, and how to say so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Breach {
    pub key: &'static str,
    pub rule: String,
}

impl Boundary {
    /// Compiles the contract's rules for a job in `cwd`. Links are followed now, before the job can make any.
    pub(crate) fn new(contract: &Contract, cwd: &Path, protected: BTreeSet<PathBuf>) -> Self {
        let patterns = |written: &String| {
            let pattern = PathPattern::new(written, cwd);
            [pattern.resolved(), pattern]
        };
        let forbidden = contract
            .forbidden_write_paths
            .iter()
            .flat_map(|written| patterns(written).map(|pattern| (written.clone(), pattern)));
        Self {
            read_only: contract.read_only == Some(true),
            allowed: contract
                .allowed_write_paths
                .as_ref()
                .map(|list| (some_of(list), list.iter().flat_map(patterns).collect())),
            forbidden: forbidden.collect(),
            protected: Arc::new(protected),
        }
    }

    pub(crate) fn protects(&self, path: &Path) -> bool {
        self.protected.contains(path)
    }

    /// The rule that a change to this file would break, if any.
    pub(crate) fn breach(&self, path: &Path) -> Option<Breach> {
        if self.read_only {
            return Some(Breach {
                key: "readOnly",
                rule: "the job is read-only".into(),
            });
        }
        if self.protects(path) {
            return Some(Breach {
                key: "protectedPaths",
                rule: "protectedPaths keeps that as it was".into(),
            });
        }
        if let Some((written, _)) = self.forbidden.iter().find(|(_, pattern)| pattern.matches(path)) {
            return Some(Breach {
                key: "forbiddenWritePaths",
                rule: format!("forbiddenWritePaths has {written}"),
            });
        }
        let (written, _) = self
            .allowed
            .as_ref()
            .filter(|(_, patterns)| !patterns.iter().any(|pattern| pattern.matches(path)))?;
        Some(Breach {
            key: "allowedWritePaths",
            rule: format!("allowedWritePaths has only {written}"),
        })
    }
}
