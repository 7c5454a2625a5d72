//! The lander's share of a goal: it lists the findings on the tip, counts them, and runs the autofix.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use tokio_util::sync::CancellationToken;

use super::{
    chain::Chain,
    goal_failures::failure_of_the_goal,
    messages::{CandidateId, Change, JobWork, LanderUpdate, LandingResult, ListRequest, Listed, Tally},
    round::Round,
    start::read_the_start,
    suite::{Suite, SuiteRequest},
    suite_run::Failed,
};
use crate::{
    acceptance::CommandRun,
    adapters::git,
    findings::{Faults, KnownFailures, place},
    model::{
        Check, ErrorCode, JobSpec, Result,
        redact::redact,
        text::{one_line, some_of},
    },
    plan::{FindingJobs, Listing},
};

/// The size in bytes of the largest source file that a goal's job is shown.
const LARGEST_SOURCE: u64 = 4 << 20;

impl Round {
    /// Tells the batch how many findings the goal's command reports on the tip, if that is known.
    pub(super) fn tell_finding_count(&self) {
        if let Some(tally) = self.tally() {
            self.batch.do_send(LanderUpdate::Findings(tally));
        }
    }

    /// Counts the goal's findings on the tip, if there is a goal and its command has been read there.
    fn tally(&self) -> Option<Tally> {
        Tally::of(
            &self.knowledge.known_failures.borrow(),
            self.suite.goal_command.as_ref()?,
        )
    }

    /// Whether other work has removed all the findings that this work was for.
    pub(super) fn is_not_needed(&self, work: &JobWork) -> bool {
        let has_none = |tally: Tally| !work.findings.iter().any(|digest| tally.digests.contains(digest));
        !work.findings.is_empty() && self.tally().is_some_and(has_none)
    }

    /// Finds a job of the chain that has deleted a file with findings, which would take those out of the count unmended.
    pub(super) async fn job_that_deletes_findings(&self, chain: &Chain) -> Result<Option<(CandidateId, Check)>> {
        let command = self.suite.goal_command.as_deref();
        let Some(faults) = command.and_then(|command| self.known_on_its_tip.steady_faults(command)) else {
            return Ok(None);
        };
        let mut links = chain.links.clone();
        links.retain(|link| {
            self.work_of(&link.candidate)
                .is_some_and(|work| !work.findings.is_empty())
        });
        let suite = self.suite.clone();
        let chain = chain.clone();
        git::call(move || {
            let deleted_between = |from: &str, to: &str| {
                let changed = suite.repository().changed_files(from, to)?.into_iter();
                let mut deleted = changed.filter(|file| file.after.is_none()).map(|file| file.path);
                Ok(deleted.find(|path| {
                    faults
                        .iter()
                        .any(|fault| suite.setup.project.join(fault.file()) == *path)
                }))
            };
            if links.is_empty() || deleted_between(&chain.base, chain.end())?.is_none() {
                return Ok(None);
            }
            for link in links {
                if let Some(file) = deleted_between(&format!("{}^", link.commit), &link.commit)? {
                    let detail = format!("it deletes {}, whose findings are to be mended", file.display());
                    return Ok(Some((link.candidate, Check::new("queue.checks", false, detail))));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Reads the findings on the tip, and makes the next round's jobs of those that are not given up.
    pub(super) async fn list_findings(&mut self, request: ListRequest) -> Result<LandingResult> {
        let tip = self.tip().await?;
        self.read_the_tip(&tip, &Chain::on(tip.clone())).await?;
        let known = self.knowledge.known_failures.borrow().clone();
        let command = self.suite.goal_command.as_deref().unwrap_or_default();
        let Some(faults) = known.steady_faults(command) else {
            return Ok(LandingResult::Refused(format!(
                "`{}` fails on the branch in a way that cannot be read",
                one_line(command, 200)
            )));
        };
        self.tell_finding_count();
        let mut given_up = request.given_up.clone();
        let mut left = Vec::new();
        let mut open = Vec::new();
        for fault in faults.iter().cloned() {
            // A file may have one finding many times, and only those of the jobs that were beaten are given up.
            let times = given_up.entry(fault.digest()).or_default();
            if request.round.is_none() || *times > 0 {
                *times = times.saturating_sub(1);
                left.push(fault);
            } else {
                open.push(fault);
            }
        }
        let round = match request.round {
            Some(round) if !open.is_empty() => round,
            _ => return Ok(LandingResult::Listed(Box::new(Listed { jobs: Vec::new(), left }))),
        };
        let listing = self.suite.list(&tip, Faults::of(open), &known, &self.stop).await?;
        let made = git::call(move || Ok(request.maker.jobs(round, listing))).await?;
        Ok(match made {
            Ok(jobs) => LandingResult::Listed(Box::new(Listed { jobs, left })),
            Err(why) => LandingResult::Refused(why),
        })
    }

    /// Runs the autofix on the tip, and gives the change that holds its result.
    pub(super) async fn run_autofix(&self, command: &str, trailers: &str) -> Result<Change> {
        let tip = self.tip().await?;
        // Such a tool exits with 1 if it leaves a finding, so its exit code decides nothing.
        let ran = self
            .suite
            .run_alone(&tip, command, &self.suite.setup.project, &self.stop)
            .await?;
        let folder = self.suite.tree.work.clone();
        Ok(Change::Tree {
            tree: git::call(move || folder.stage_changes_to_tracked_files()).await?,
            made_on: tip,
            message: format!("Apply `{}`\n\n{trailers}", one_line(&redact(command), 60)),
            made_by: ran.detail,
        })
    }
}

impl Suite {
    /// Runs the goal's command on the commit, to learn the lines of these findings, and reads the files that have them.
    pub(super) async fn list(
        &self,
        commit: &str,
        faults: Faults,
        known: &KnownFailures,
        stop: &CancellationToken,
    ) -> Result<Listing> {
        let command = self.goal_command.clone().unwrap_or_default();
        let ran = self.run_alone(commit, &command, &self.setup.project, stop).await?;
        let suite = self.clone();
        let commit = commit.to_owned();
        let stopped_early = known.has_stopped_early(&command);
        git::call(move || {
            Ok(Listing {
                sources: suite.sources_of(&commit, &faults)?,
                faults: place(&faults, &ran.output, &command),
                stopped_early,
            })
        })
        .await
    }

    /// Records the tracked files as a git tree, if the command that is about to run is the goal's.
    pub(super) async fn tracked_files_before(&self, command: &str, request: &SuiteRequest) -> Result<Option<String>> {
        if self.goal_command.as_deref() != Some(command) || !request.spoiled.is_empty() {
            return Ok(None);
        }
        let folder = self.tree.work.clone();
        git::call(move || folder.stage_changes_to_tracked_files())
            .await
            .map(Some)
    }

    /// The failure of a run of the goal's command that has changed tracked files. Such a command reports nothing of
    /// what it has mended, and the commit still has those findings.
    pub(super) async fn failure_of_changing_files(
        &self,
        before: Option<String>,
        run: &CommandRun,
    ) -> Result<Option<Failed>> {
        let Some(before) = before else { return Ok(None) };
        let folder = self.tree.work.clone();
        let comparing = git::call(move || {
            let after = folder.stage_changes_to_tracked_files()?;
            folder.repository.changed_files(&before, &after)
        });
        let changed = comparing.await?;
        let Some(first) = changed.first() else { return Ok(None) };
        let detail = format!(
            "`{}` changes {}, so what it mends would go uncounted; make it only report, as ruff's `--no-fix` does, \
             and give the mending command to `autofix`",
            one_line(&run.command, 200),
            some_of(changed.iter().map(|file| file.path.display()))
        );
        Ok(Some(failure_of_the_goal(run, &first.path.to_string_lossy(), detail)))
    }

    /// Reads the commit's text of each file that has one of these faults. Blocks.
    fn sources_of(&self, commit: &str, faults: &Faults) -> Result<HashMap<String, String>> {
        let wanted: BTreeSet<_> = faults.iter().map(|fault| Path::new(fault.file())).collect();
        let mut names = Vec::new();
        let mut blobs = Vec::new();
        let objects = self.repository().objects_in(commit)?;
        for (path, entry) in &objects {
            if let Ok(name) = path.strip_prefix(&self.setup.project)
                && wanted.contains(name)
                && let Some((_, blob)) = entry.split_once(" blob ")
            {
                names.push(name.to_string_lossy().into_owned());
                blobs.push(blob);
            }
        }
        Ok(names
            .into_iter()
            .zip(self.repository().texts(&blobs, LARGEST_SOURCE)?)
            .collect())
    }
}

/// The jobs that a goal's first round would have. It runs the goal's command, and moves no branch.
pub(crate) async fn preview(suite: &Suite, maker: FindingJobs, stop: &CancellationToken) -> Result<Vec<JobSpec>> {
    let listed = async {
        let (commit, known) = read_the_start(suite, stop).await?;
        let command = suite.goal_command.as_deref().unwrap_or_default();
        suite
            .list(&commit, known.steady_faults(command).unwrap_or_default(), &known, stop)
            .await
    };
    let listing = listed.await;
    let suite = suite.clone();
    git::call(move || {
        suite.remove_trees();
        maker.jobs(1, listing?).map_err(|why| ErrorCode::Plan.because(why))
    })
    .await
}
