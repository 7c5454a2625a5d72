//! What becomes of a job's folder and branch once its work has passed or landed.

use super::{Note, Workspace, left_behind::LEFT_BEHIND};
use crate::{files, model::Result};

impl Workspace {
    /// Notes that the job has passed, so that the next job in its folder may keep the build caches.
    pub fn keep_build_caches(&self) -> Result<()> {
        if self.note()?.is_some() {
            files::write_if_changed(&self.folder.sidecar_path("warm"), "")
        } else {
            Ok(())
        }
    }

    /// Notes that the job's work has landed, so that its folder holds nothing that needs saving.
    pub fn release(&self) -> Result<()> {
        if self.note()?.is_some() {
            self.keep_build_caches()?;
            Note::remove(&self.folder.path)?;
        }
        Ok(())
    }

    /// The name of the branch that keeps a landed job's history, if that has work which did not land.
    pub fn aside(branch: &str) -> String {
        format!("{branch}+aside")
    }

    /// Records that the job's commit `work` has landed as `commit`. The job's branch then shows as merged, and its
    /// folder is free for the next job.
    pub fn record_landing(&self, work: &str, commit: &str) -> Result<()> {
        let repository = self.repository();
        self.release()?;
        if let Some(head) = repository.branch(&self.branch)?
            && self.has_work_that_did_not_land(&head, work, commit)?
        {
            self.keep_aside(head)?;
        }
        repository.move_job_branch(&self.branch, commit, commit)
    }

    /// Whether the branch's `head` has more than the `work` that has landed as `commit`: a person's commits, or what
    /// the job left behind.
    fn has_work_that_did_not_land(&self, head: &str, work: &str, commit: &str) -> Result<bool> {
        if head != work && head != commit && self.head_made_by_hand(work)?.is_some() {
            return Ok(true);
        }
        let grep = format!("--grep=^{LEFT_BEHIND}$");
        let range = format!("{commit}..{head}");
        let left_behind = self.repository().git.line(["rev-list", "-1", &grep, &range, "--"])?;
        Ok(!left_behind.is_empty())
    }

    /// Puts `head` on the job's [`aside`](Self::aside) branch, whose history keeps what it had before.
    fn keep_aside(&self, head: String) -> Result<()> {
        let repository = self.repository();
        let aside = Self::aside(&self.branch);
        let kept = match repository.branch(&aside)? {
            Some(earlier) if earlier != head => repository.commit(
                &format!("{head}^{{tree}}"),
                &[&head, &earlier],
                "Keep earlier work too\n",
            )?,
            _ => head,
        };
        repository.move_branch(&aside, &kept, None)
    }
}
