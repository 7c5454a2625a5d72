//! Puts candidates on top of one another, as the commits that would land.

use super::{
    Candidate, CandidateId, LandingResult, Suite,
    merge::{Merge, merge},
};
use crate::model::{JobId, Result};

/// Candidates, each with its commit on top of the one before.
#[derive(Clone, Debug)]
pub(super) struct Chain {
    /// The commit that the branch must have for the chain to land.
    pub base: String,
    pub links: Vec<Link>,
}

/// One candidate of a chain, and the commit that would land it.
#[derive(Clone, Debug)]
pub(super) struct Link {
    pub candidate: CandidateId,
    pub commit: String,
    /// Whether the job's own commands have yet to run on what would land.
    pub needs_its_own_commands: bool,
}

/// A chain, and the fates of the candidates that need no checks. A candidate that is in neither conflicts with work
/// that may never land, so a later round must tell.
pub(super) struct BuiltChain {
    pub chain: Chain,
    pub settled: Vec<(CandidateId, LandingResult)>,
}

impl Chain {
    /// Makes an empty chain on this commit.
    pub(super) fn on(base: String) -> Self {
        Self {
            base,
            links: Vec::new(),
        }
    }

    /// The commit that the branch has once the chain has landed.
    pub(super) fn end(&self) -> &str {
        self.links.last().map_or(&self.base, |link| &link.commit)
    }

    pub(super) fn candidates(&self) -> Vec<CandidateId> {
        self.links.iter().map(|link| link.candidate.clone()).collect()
    }

    pub(super) fn jobs(&self) -> Vec<JobId> {
        self.links
            .iter()
            .filter_map(|link| link.candidate.job().cloned())
            .collect()
    }

    /// Chains the candidates on `base`, which is the tip or a commit that is expected to become the tip. Blocks.
    pub(super) fn build(suite: &Suite, candidates: &[Candidate], tip: &str, base: String) -> Result<BuiltChain> {
        let mut chain = Self::on(base);
        let mut settled = Vec::new();
        for candidate in candidates {
            let mut merged = merge(suite, candidate, tip, chain.end())?;
            // A conflict counts only against the branch itself.
            if matches!(merged, Merge::Conflict(_)) && chain.end() != tip {
                merged = merge(suite, candidate, tip, tip)?;
                if !matches!(merged, Merge::Conflict(_)) {
                    continue;
                }
            }
            let id = candidate.id.clone();
            match merged {
                Merge::AlreadyLanded(commit) => settled.push((id, LandingResult::Landed(commit))),
                Merge::Refused(why) => settled.push((id, LandingResult::Refused(why))),
                Merge::Conflict(files) => settled.push((id, LandingResult::Conflict(files))),
                Merge::Clean(commit) => {
                    let needs_its_own_commands = match candidate.work() {
                        Some(work) if !work.commands.is_empty() => {
                            work.has_changed_its_environment
                                || suite.repository().base_of(&work.branch, &work.commit, tip)? != chain.end()
                        }
                        _ => false,
                    };
                    chain.links.push(Link {
                        candidate: id,
                        commit,
                        needs_its_own_commands,
                    });
                }
            }
        }
        Ok(BuiltChain { chain, settled })
    }
}
