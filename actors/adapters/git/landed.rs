//! What becomes of a job's folder and branch once its work has passed or landed.

use super::{Note, Workspace, left_behind::LEFT_BEHIND};
use crate::{files, model::Result};

impl Workspace {
    /// Notes that the job has passed, so that the next job in its folder may keep the build caches.
    pub fn pass_on(&self) -> Result<()> {
        if self.note()?.is_some() {
            files::keep(&self.folder.beside("warm"), "")
        } else {
            Ok(())
        }
    }

    /// Notes that the job's work has landed, so that its folder holds nothing that needs saving.
    pub fn release(&self) -> Result<()> {
        if self.note()?.is_some() {
            self.pass_on()?;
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
        if let Some(head) = repository.branch(&self.branch)? {
            let grep = format!("--grep=^{LEFT_BEHIND}$");
            let range = format!("{commit}..{head}");
            let has_changes_by_hand = head != work && head != commit && self.head_made_by_hand(work)?.is_some();
            if has_changes_by_hand || !repository.git.line(["rev-list", "-1", &grep, &range, "--"])?.is_empty() {
                let aside = Self::aside(&self.branch);
                let kept = match repository.branch(&aside)? {
                    Some(earlier) if earlier != head => repository.commit(
                        &format!("{head}^{{tree}}"),
                        &[&head, &earlier],
                        "Keep earlier work too\n",
                    )?,
                    _ => head,
                };
                repository.move_branch(&aside, &kept, None)?;
            }
        }
        repository.move_job_branch(&self.branch, commit, commit)
    }
}
