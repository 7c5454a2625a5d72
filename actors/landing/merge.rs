//! Makes the commit that puts a candidate at the end of a chain.

use std::path::PathBuf;

use super::{Candidate, Change, Suite};
use crate::{
    adapters::git::Repository,
    model::{Result, text::printable},
};

/// What git made of a candidate at the chain's end.
pub(super) enum Merge {
    /// The branch has the change already, in this commit.
    AlreadyLanded(String),
    /// This new commit has the change.
    Clean(String),
    /// The change conflicts in these files.
    Conflict(Vec<PathBuf>),
    /// No commit can be made of the change, for this reason.
    Refused(String),
}

/// Makes the candidate's commit on top of `parent`, without moving any branch. Blocks.
pub(super) fn merge(suite: &Suite, candidate: &Candidate, tip: &str, parent: &str) -> Result<Merge> {
    let repository = suite.repository();
    // A crash may have come between moving the branch and saying so.
    for commit in &candidate.intents {
        if repository.leads_to(commit, tip)? {
            return Ok(Merge::AlreadyLanded(commit.clone()));
        }
    }
    match &candidate.change {
        Change::Work(work) => {
            match repository.merge_with_base(
                &repository.base_of(&work.branch, &work.commit, tip)?,
                parent,
                &work.commit,
            )? {
                (tree, conflicts) if conflicts.is_empty() => {
                    let message = work.message.text(|| repository.changed_files(parent, &tree))?;
                    repository.commit(&tree, &[parent], &message).map(Merge::Clean)
                }
                (_, conflicts) => Ok(Merge::Conflict(conflicts)),
            }
        }
        Change::Revert { commits, why, trailers } => {
            let why = why.as_ref().map(|why| format!("{}\n\n", printable(why.trim())));
            revert(repository, commits, &(why.unwrap_or_default() + trailers), parent)
        }
        Change::Sync => sync(suite, tip, parent),
        Change::Tree { made_on, .. } if made_on != parent => {
            Ok(Merge::Refused("the branch has moved meanwhile".into()))
        }
        Change::Tree { tree, made_by, .. } if repository.paths_changed(parent, tree)?.is_empty() => {
            Ok(Merge::Refused(format!("{made_by}, and changed nothing")))
        }
        Change::Tree { tree, message, .. } => repository.commit(tree, &[parent], message).map(Merge::Clean),
        // A round deals with these before it makes a chain.
        Change::LastCheck | Change::ListFindings(_) | Change::Autofix { .. } => {
            Ok(Merge::AlreadyLanded(tip.to_owned()))
        }
    }
}

/// Makes one commit on `parent` that takes all of these commits back. `ending` closes its message.
fn revert(repository: &Repository, commits: &[String], ending: &str, parent: &str) -> Result<Merge> {
    let mut tree = parent.to_owned();
    for commit in commits.iter().rev() {
        if !repository.leads_to(commit, parent)? {
            return Ok(Merge::Refused(format!(
                "its commit {commit:.10} is no longer on the branch"
            )));
        }
        tree = match repository.replay(commit, &format!("{commit}^"), &tree)? {
            Ok(tree) => tree,
            Err(conflicts) => return Ok(Merge::Conflict(conflicts)),
        };
    }
    let subject = commits
        .first()
        .map(|commit| repository.subject(commit))
        .transpose()?
        .unwrap_or_default();
    let message = format!(
        "Revert \"{subject}\"\n\nThis reverts commit {}.\n\n{ending}",
        commits.join(" and ")
    );
    repository.commit(&tree, &[parent], &message).map(Merge::Clean)
}

/// Makes the commit that merges `queue.base` into `parent`, for `queue sync`.
fn sync(suite: &Suite, tip: &str, parent: &str) -> Result<Merge> {
    let repository = suite.repository();
    let names = suite.setup.base(&suite.config);
    let Some((name, base)) = repository.first_known(names)? else {
        return Ok(Merge::Refused(format!("queue.base, `{}`, names no commit", names[0])));
    };
    if repository.is_ancestor(&base, tip)? {
        return Ok(Merge::AlreadyLanded(tip.to_owned()));
    }
    if repository.merge_base(&base, tip)?.is_none() {
        return Ok(Merge::Refused(format!("it has no history in common with {name}")));
    }
    match repository.join(parent, &base)? {
        (tree, conflicts) if conflicts.is_empty() => {
            let message = format!("Merge {name} into {}\n", suite.setup.branch);
            repository.commit(&tree, &[parent, &base], &message).map(Merge::Clean)
        }
        (_, conflicts) => Ok(Merge::Conflict(conflicts)),
    }
}
