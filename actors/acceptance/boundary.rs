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
    /// All of `allowedWritePaths` as one rule, if the contract has that key.
    allowed: Option<PathRule>,
    /// One rule for each entry of `forbiddenWritePaths`.
    forbidden: Vec<PathRule>,
    /// The files that `protectedPaths` matched when the job began.
    protected: Arc<BTreeSet<PathBuf>>,
}

/// Some paths of a contract, compiled.
#[derive(Clone, Debug)]
struct PathRule {
    /// The paths as the contract has them, for a message.
    written: String,
    patterns: Vec<PathPattern>,
}

impl PathRule {
    /// Compiles each path twice: with its links followed, and as it is written.
    fn new(paths: &[String], cwd: &Path) -> Self {
        let mut patterns = Vec::new();
        for path in paths {
            let pattern = PathPattern::new(path, cwd);
            patterns.push(pattern.resolved());
            patterns.push(pattern);
        }
        Self {
            written: some_of(paths),
            patterns,
        }
    }

    fn matches(&self, path: &Path) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(path))
    }
}

/// The key of the contract that a change breaks, and how to say so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Breach {
    pub key: &'static str,
    /// The rule in words, to follow "it changed FILE, but".
    pub rule: String,
}

impl Boundary {
    /// Compiles the contract's rules for a job in `cwd`. Links are followed now, before the job can make any.
    pub(crate) fn new(contract: &Contract, cwd: &Path, protected: BTreeSet<PathBuf>) -> Self {
        let forbidden = contract
            .forbidden_write_paths
            .iter()
            .map(|path| PathRule::new(std::slice::from_ref(path), cwd));
        Self {
            read_only: contract.read_only == Some(true),
            allowed: contract
                .allowed_write_paths
                .as_ref()
                .map(|paths| PathRule::new(paths, cwd)),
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
        if let Some(forbidden) = self.forbidden.iter().find(|rule| rule.matches(path)) {
            return Some(Breach {
                key: "forbiddenWritePaths",
                rule: format!("forbiddenWritePaths has {}", forbidden.written),
            });
        }
        if let Some(allowed) = &self.allowed
            && !allowed.matches(path)
        {
            return Some(Breach {
                key: "allowedWritePaths",
                rule: format!("allowedWritePaths has only {}", allowed.written),
            });
        }
        None
    }
}
