//! Runs a plain batch's commands on what the checkout would hold once some work is delivered.

use std::collections::{BTreeSet, HashSet};

use actix::Recipient;
use tokio_util::sync::CancellationToken;

use super::{
    CheckoutTarget, JobWork, LanderUpdate,
    blame::retry,
    own_checks::{OwnChecks, OwnResult},
    suite_run::Failed,
};
use crate::{
    adapters::git::{self, BranchWork},
    model::{Claim, Error, ErrorCode, JobId, Result},
    tree::{TreeFolder, View, full_disk},
};

/// Whether one job's work is delivered, going by its commands on the joined files.
pub(super) enum JoinedVerdict {
    /// The work is delivered. A claim says that its commands have failed, and why that does not count.
    Deliver(Option<Claim>),
    Refuse(Box<Failed>),
}

/// What the lander's tree is to hold.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// The checkout as it stands, with the work on top.
    Joined,
    /// One job's work as the job saw it.
    Alone,
}

/// Runs jobs' commands in the lander's tree before their work is delivered.
pub(super) struct JoinedChecks<'a> {
    pub target: &'a CheckoutTarget,
    pub batch: &'a Recipient<LanderUpdate>,
    pub stop: &'a CancellationToken,
}

impl JoinedChecks<'_> {
    /// Whether the jobs' commands pass with all of their work delivered.
    pub(super) async fn pass_together(&self, works: &[(JobId, JobWork)]) -> Result<bool> {
        Ok(self.run(works, Content::Joined).await?.is_none())
    }

    /// Decides whether one job's work is delivered. It is refused only if its commands fail when it is joined with the
    /// checkout, and pass on the work alone.
    pub(super) async fn judge(&self, job: &JobId, work: &JobWork) -> Result<JoinedVerdict> {
        let works = [(job.clone(), work.clone())];
        let Some(failure) = self.run_until_sure(&works, Content::Joined).await? else {
            return Ok(JoinedVerdict::Deliver(None));
        };
        Ok(match self.run_until_sure(&works, Content::Alone).await? {
            Some(_) => JoinedVerdict::Deliver(Some(Claim::OwnTreeOnly(failure.run.check.detail))),
            None => JoinedVerdict::Refuse(Box::new(failure)),
        })
    }

    /// Runs the jobs' commands, and again for as long as a failure may be flaky. Returns the last failure.
    async fn run_until_sure(&self, works: &[(JobId, JobWork)], content: Content) -> Result<Option<Failed>> {
        let run = async || Ok(((), self.run(works, content).await?));
        let mut flaky = BTreeSet::new();
        let ((), failure) = retry(run().await?, &mut flaky, 2, run).await?;
        self.batch.do_send(LanderUpdate::Flaky(flaky));
        Ok(failure)
    }

    /// Runs the jobs' commands once, and returns the first failure. Gives `None` too if none of them needs to run.
    async fn run(&self, works: &[(JobId, JobWork)], content: Content) -> Result<Option<Failed>> {
        let (jobs, works): (Vec<_>, Vec<_>) = works.iter().cloned().unzip();
        let target = self.target.until(self.stop);
        let works_to_join = works.clone();
        let Some(FilledTree { tree, view, unjudged }) =
            git::call(move || fill(&target, works_to_join, content)).await?
        else {
            return Ok(None);
        };
        let doing = |command: &str| {
            self.batch
                .do_send(LanderUpdate::Checking(jobs.clone(), command.to_owned()))
        };
        let own = OwnChecks {
            tree: &tree,
            view,
            stop: self.stop,
            doing: &doing,
        };
        match own.run(&unjudged, HashSet::new()).await? {
            OwnResult::Passed => Ok(None),
            OwnResult::Stopped => Err(Error::stopped()),
            OwnResult::Failed(failure) => match full_disk(&tree.work.path, &failure.run.check.output) {
                Some(message) => Err(ErrorCode::Io.because(message)),
                None => Ok(Some(*failure)),
            },
        }
    }
}

/// The lander's tree, ready for jobs' commands.
struct FilledTree {
    tree: TreeFolder,
    view: View,
    /// The jobs whose commands have not run on these files.
    unjudged: Vec<JobWork>,
}

/// Fills the lander's tree. Gives `None` if no command needs to run. Blocks.
fn fill(target: &CheckoutTarget, works: Vec<JobWork>, content: Content) -> Result<Option<FilledTree>> {
    let saved = &target.saved;
    let git = &target.git;
    let Some(first) = works.iter().find(|work| !work.commands.is_empty()) else {
        return Ok(None);
    };
    let is_the_first_delivery = works.len() == 1 && !saved.has_delivered_any(git)?;
    if is_the_first_delivery && !first.has_changed_its_environment {
        return Ok(None);
    }
    let repository = saved.repository(git);
    let mut open: Vec<(JobWork, BranchWork)> = Vec::new();
    for work in &works {
        if !saved.has_delivered(&work.commit, git)?
            && let Some(branch) = repository.recorded_work(&work.branch)?
        {
            open.push((work.clone(), branch));
        }
    }

    let mut machine = (first.settings)()?.executor.machine_for_trees();
    machine.saved = Some(saved.clone());
    let tree = TreeFolder::new(repository.clone(), first.lander_tree.clone(), machine);
    let (view, mut joined) = tree.fill_for_joining(open.iter().map(|(_, branch)| branch))?;
    let mut unjudged = Vec::new();
    for (work, branch) in open {
        let has_moved = !repository.difference(&branch.base, &joined)?.0.is_empty();
        let (merged_tree, conflicts) = match content {
            Content::Joined => repository.merge_with_base(&branch.base, &joined, &branch.head)?,
            Content::Alone => (format!("{}^{{tree}}", branch.head), Vec::new()),
        };
        // The delivery finds the conflict for itself.
        if conflicts.is_empty() {
            joined = repository.commit(&merged_tree, &[], "The checkout with work that is to be delivered\n")?;
            if has_moved || work.has_changed_its_environment || content == Content::Alone {
                unjudged.push(work);
            }
        }
    }
    if unjudged.iter().all(|work| work.commands.is_empty()) {
        return Ok(None);
    }
    tree.work.reset_files_to(&joined)?;
    Ok(Some(FilledTree { tree, view, unjudged }))
}
