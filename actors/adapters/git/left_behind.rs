//! Keeps in a job's history what does not count as its work but may be someone's: stashes, other branches and ignored
//! files.

use std::path::PathBuf;

use super::{
    Note, Workspace,
    edits::{Edit, SUBMODULE_MODE},
    job_repository::JobRepository,
};
use crate::model::{IoContext, Result};

/// The most ignored files that a queue keeps for one job. There is a limit because they go into the user's repository.
const MOST_KEPT_ASIDE: usize = 1000;

/// The size in bytes of the largest ignored file that a queue keeps.
const LARGEST_KEPT_ASIDE: u64 = 5 << 20;

/// The subject of the commits that hold what the job left behind: a stash, a branch, or new files that git ignores.
pub(super) const LEFT_BEHIND: &str = "Keep what the job left in a stash or on another branch";

/// What became of the new files that git ignores, and that do not land.
pub(super) struct IgnoredFiles {
    /// The files that are now in the branch's history.
    pub kept: Vec<PathBuf>,
    /// The files that were too large or too many for that.
    pub dropped: Vec<PathBuf>,
}

impl Workspace {
    /// Puts ignored files into the branch's history, on top of the work's `tree`, as far as the limits allow.
    pub(super) fn commit_ignored_files(
        &self,
        note: &mut Note,
        tree: &str,
        ignored: Vec<PathBuf>,
    ) -> Result<IgnoredFiles> {
        let mut kept = Vec::new();
        let mut dropped = Vec::new();
        for file in ignored {
            let is_small = self
                .folder
                .path
                .join(&file)
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.len() <= LARGEST_KEPT_ASIDE);
            if is_small && kept.len() < MOST_KEPT_ASIDE {
                kept.push(file)
            } else {
                dropped.push(file)
            }
        }
        if !kept.is_empty() {
            let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
            let git = self.folder.git().with("GIT_INDEX_FILE", scratch.path().join("index"));
            git.run(["read-tree", tree])?;
            git.stage_files(&kept)?;
            let with_ignored = git.line(["write-tree"])?;
            if note.kept.insert(with_ignored.clone()) {
                note.head =
                    self.repository()
                        .commit_for_a_job(&with_ignored, &[&note.head], &format!("{LEFT_BEHIND}\n"))?;
            }
        }
        Ok(IgnoredFiles { kept, dropped })
    }

    /// Finds each branch or stash that the worker made and then left, copies its files into the project, and returns
    /// its tree.
    pub(super) fn commits_left_behind(&self, note: &mut Note) -> Result<Vec<String>> {
        let Some(job) = JobRepository::of(&self.folder.git()) else {
            return Ok(Vec::new());
        };
        let mut commits = job.branch_heads();
        let stashes = job.stashes();
        commits.extend(stashes.iter().cloned());
        commits.retain(|commit| commit != note.start() && !note.kept.contains(commit));
        let checked_out = if commits.is_empty() { None } else { job.head()? };
        let mut trees = Vec::new();
        for commit in commits
            .into_iter()
            .filter(|commit| Some(commit) != checked_out.as_ref())
        {
            let mut known = vec![format!("^{}", note.start())];
            if let Some(checked_out) = &checked_out {
                known.push(format!("^{checked_out}"));
            }
            // Listing the commit's objects also proves that they can be read.
            let mut list = vec!["rev-list", "--objects", "--missing=allow-promisor", &commit];
            list.extend(known.iter().map(String::as_str));
            list.push("--");
            if job
                .git
                .run_on_untrusted(&list)?
                .is_none_or(|new_objects| new_objects.is_empty())
            {
                continue;
            }
            let mut edits = job.git.edits(&note.base, &commit)?;
            // `git stash -u` puts the new files in a third parent.
            if stashes.contains(&commit)
                && let Some(untracked) = job.git.commit_named(&format!("{commit}^3"))?
            {
                edits.extend(
                    job.git
                        .edits(&note.base, &untracked)?
                        .into_iter()
                        .filter(|edit| !edit.is_a_removal()),
                );
            }
            edits.retain(|edit| !self.folder.is_copied(&edit.path) && edit.mode != SUBMODULE_MODE);
            self.copy_blobs_into_project(&job, &edits)?;
            trees.push(self.repository().edited(&note.base, &edits)?);
            note.kept.insert(commit);
        }
        Ok(trees)
    }

    /// Copies the blobs that the edits name from the job's repository into the one that keeps its work.
    fn copy_blobs_into_project(&self, job: &JobRepository, edits: &[Edit]) -> Result<()> {
        let blobs: String = edits
            .iter()
            .filter(|edit| !edit.is_a_removal())
            .map(|edit| format!("{}\n", edit.id))
            .collect();
        let pack = job.git.run_with_stdin(
            job.git.command(["pack-objects", "--quiet", "--stdout"]),
            blobs.as_bytes(),
        )?;
        let project = &self.repository().git;
        project.run_with_stdin(project.command(["unpack-objects", "-q"]), &pack)?;
        Ok(())
    }
}
