//! A job's branch, and beside it a ref for the commit that its work builds on.
//!
//! git's own merge base goes wrong when a person amends the integration branch: the commit that was amended away would
//! then count as the job's work.

use super::{Repository, refs::RefChange};
use crate::model::Result;

/// A job's work, as the difference between two commits.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct BranchWork {
    pub base: String,
    pub head: String,
}

/// The commits at which the two refs of a job's branch stand. Either ref may be missing.
struct BranchRefs {
    head: Option<String>,
    base: Option<String>,
}

/// The name of the ref that records a job branch's base.
fn base_ref(branch: &str) -> String {
    format!("refs/pi-actors-bases/{branch}")
}

/// The changes that make a job's branch hold the work from `base` to `head`.
pub(super) fn ref_changes_for<'a>(branch: &str, base: &'a str, head: &'a str) -> [RefChange<'a>; 2] {
    [RefChange::branch(branch, head), RefChange::set(base_ref(branch), base)]
}

impl Repository {
    /// Moves a job's branch to `head`, and records `base` as the commit that its work builds on.
    pub fn move_job_branch(&self, branch: &str, base: &str, head: &str) -> Result<()> {
        self.change_refs(&ref_changes_for(branch, base, head))
    }

    /// Moves each branch to its commit and records each base, or does none of that. Both lists pair a branch with a commit.
    pub fn set_branches(&self, branches: &[(String, String)], bases: &[(String, String)]) -> Result<()> {
        let mut changes = Vec::new();
        for (branch, head) in branches {
            changes.push(RefChange::branch(branch, head));
            changes.push(match bases.iter().find(|(name, _)| name == branch) {
                Some((_, base)) => RefChange::set(base_ref(branch), base),
                None => RefChange::Delete(base_ref(branch)),
            });
        }
        self.change_refs(&changes)
    }

    /// Deletes the branches, and the records of their bases.
    pub fn delete_job_branches<'a>(&self, branches: impl Iterator<Item = &'a String>) -> Result<()> {
        let mut changes = Vec::new();
        for branch in branches {
            changes.push(RefChange::Delete(format!("refs/heads/{branch}")));
            changes.push(RefChange::Delete(base_ref(branch)));
        }
        self.change_refs(&changes)
    }

    /// Lists each branch whose name starts with `folder`, with the commit that is recorded as its base.
    pub fn bases_under(&self, folder: &str) -> Result<Vec<(String, String)>> {
        let bases = self.refs_under(&base_ref(folder))?.into_iter();
        Ok(bases
            .map(|(name, commit)| (name.replacen(&base_ref(""), "", 1), commit))
            .collect())
    }

    /// The commit of a job's branch, and its recorded base.
    fn head_and_base(&self, branch: &str) -> Result<BranchRefs> {
        let head_name = format!("refs/heads/{branch}");
        let base_name = base_ref(branch);
        let listed = self.git.line([
            "for-each-ref",
            "--format=%(refname) %(objectname)",
            &head_name,
            &base_name,
        ])?;
        let commit_of = |name: &str| {
            listed
                .lines()
                .find_map(|entry| entry.strip_prefix(name)?.strip_prefix(' '))
        };
        Ok(BranchRefs {
            head: commit_of(&head_name).map(str::to_owned),
            base: commit_of(&base_name).map(str::to_owned),
        })
    }

    /// The work on a job's branch in a plain batch's own repository, which only we write.
    pub fn recorded_work(&self, branch: &str) -> Result<Option<BranchWork>> {
        let refs = self.head_and_base(branch)?;
        match (refs.head, refs.base) {
            (Some(head), Some(base)) if head != base => Ok(Some(BranchWork { base, head })),
            _ => Ok(None),
        }
    }

    /// The work on a job's branch that the tip lacks, if there is any.
    pub fn work_beyond(&self, branch: &str, tip: &str) -> Result<Option<BranchWork>> {
        let BranchRefs { head, base: recorded } = self.head_and_base(branch)?;
        let Some(head) = head else {
            return Ok(None);
        };
        if recorded.as_ref() == Some(&head) || self.is_ancestor(&head, tip)? {
            return Ok(None);
        }
        Ok(Some(BranchWork {
            base: self.choose_base(recorded, &head, tip)?,
            head,
        }))
    }

    /// The commit that `work`, which is on the job's branch, builds on.
    pub fn base_of(&self, branch: &str, work: &str, tip: &str) -> Result<String> {
        self.choose_base(self.head_and_base(branch)?.base, work, tip)
    }

    /// Chooses the base of a job's work. The recorded base counts, unless a person has since rebased the branch or
    /// merged a newer tip into it.
    fn choose_base(&self, recorded: Option<String>, head: &str, tip: &str) -> Result<String> {
        let shared = self.merge_base(tip, head)?;
        let Some(recorded) = recorded else {
            return Ok(shared.unwrap_or_else(|| tip.to_owned()));
        };
        match shared {
            Some(shared) if shared != recorded => {
                let is_recorded_valid = self.is_ancestor(&shared, &recorded)? && self.is_ancestor(&recorded, head)?;
                Ok(if is_recorded_valid { recorded } else { shared })
            }
            _ => Ok(recorded),
        }
    }
}
