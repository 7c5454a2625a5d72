//! One round of landing: chain some candidates on the tip, check the chain, and move the branch as far as it is good.

use actix::Recipient;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Candidate, Fate, News, Suite, bisect::Bisection, start::refuse_if_checked_out};
use crate::{
    adapters::git::{self, WorkFolder, Workspace},
    model::{Error, Result},
};

pub(super) struct Round {
    pub suite: Suite,
    pub batch: Recipient<News>,
    pub stop: CancellationToken,
    /// Those that have no fate yet. When the round is over, they go back to the front of the line.
    pub candidates: Vec<Candidate>,
}

/// Candidates, each with its commit on top of the one before.
struct Chain {
    tip: String,
    links: Vec<(Candidate, String)>,
    decided: Vec<(Candidate, Fate)>,
}

impl Round {
    pub(super) async fn run(&mut self) -> Result<()> {
        let (suite, candidates) = (self.suite.clone(), self.candidates.clone());
        let Chain { mut tip, links, decided } = git::call(move || chain(&suite, candidates)).await?;
        for (candidate, fate) in decided {
            self.decide(&candidate, fate).await?;
        }
        let (mut bisection, mut failed) = (Bisection::of(links.len()), None);
        while let Some(length) = bisection.next() {
            let (stretch, commit) = (&links[bisection.good..length], &links[length - 1].1);
            let jobs = || stretch.iter().map(|(candidate, _)| candidate.job.clone());
            let doing = |command: &str| self.batch.do_send(News::Checking(jobs().collect(), command.to_owned()));
            let failures = if self.suite.config.checks.is_empty() {
                Some(Vec::new())
            } else {
                self.suite.failures(commit, &self.stop, doing).await?
            };
            let Some(failures) = failures.filter(|_| !self.stop.is_cancelled()) else { return Ok(()) };
            bisection.learn(length, failures.is_empty());
            if !failures.is_empty() {
                failed = Some(failures);
            } else if self.land(stretch, &tip).await? {
                tip.clone_from(commit);
            } else {
                return Ok(());
            }
        }
        match failed {
            Some(failures) => self.decide(&links[bisection.good].0, Fate::ChecksFailed(failures)).await,
            None => Ok(()),
        }
    }

    /// False if someone else has moved the branch, so that the chain has to be made again.
    async fn land(&mut self, stretch: &[(Candidate, String)], tip: &str) -> Result<bool> {
        let suite = self.suite.clone();
        git::call(move || refuse_if_checked_out(suite.repository(), &suite.setup)).await?;
        let (stored, is_stored) = oneshot::channel();
        for (announced, commit) in stretch {
            self.candidates
                .iter_mut()
                .filter(|candidate| candidate.job == announced.job)
                .for_each(|candidate| candidate.landing.intents.push(commit.clone()));
        }
        self.batch.do_send(News::Intent(
            stretch.iter().map(|(candidate, commit)| (candidate.job.clone(), commit.clone())).collect(),
            stored,
        ));
        is_stored.await.unwrap_or_else(|_| Err(Error::stopped()))?;
        let (suite, tip, to) = (self.suite.clone(), tip.to_owned(), stretch[stretch.len() - 1].1.clone());
        let moved = git::call(move || {
            let (repository, setup) = (suite.repository(), &suite.setup);
            match repository.move_branch(&setup.branch, &to, Some(&tip)) {
                Err(_) if repository.tip(&setup.branch)? != tip => Ok(false),
                moved => moved.map(|()| true),
            }
        })
        .await?;
        for (candidate, commit) in stretch.iter().filter(|_| moved) {
            self.decide(candidate, Fate::Landed(commit.clone())).await?;
        }
        Ok(moved)
    }

    async fn decide(&mut self, candidate: &Candidate, fate: Fate) -> Result<()> {
        if let Fate::Landed(commit) = fate.clone() {
            let folder = WorkFolder { path: candidate.worktree.clone(), ..self.suite.folder.clone() };
            let workspace = Workspace { folder, branch: candidate.branch.clone() };
            git::call(move || workspace.landed_as(&commit)).await?;
        }
        self.candidates.retain(|other| other.job != candidate.job);
        self.batch.do_send(News::Fate(candidate.job.clone(), fate));
        Ok(())
    }
}

fn chain(suite: &Suite, candidates: Vec<Candidate>) -> Result<Chain> {
    let repository = suite.repository();
    let mut chain = Chain { tip: repository.tip(&suite.setup.branch)?, links: Vec::new(), decided: Vec::new() };
    for candidate in candidates {
        // A crash may have come between moving the branch and saying so.
        let has_landed =
            |commit: &String| Ok::<_, Error>(repository.leads_to(commit, &chain.tip)?.then(|| commit.clone()));
        if let Some(commit) =
            candidate.landing.intents.iter().find_map(|commit| has_landed(commit).transpose()).transpose()?
        {
            chain.decided.push((candidate, Fate::Landed(commit)));
            continue;
        }
        let parent = chain.links.last().map_or(&chain.tip, |(_, commit)| commit);
        match repository.join(parent, &candidate.landing.commit)? {
            (tree, conflicts) if conflicts.is_empty() => {
                let commit = repository.commit(&tree, &[parent], &candidate.message)?;
                chain.links.push((candidate, commit));
            }
            (_, conflicts) if chain.links.is_empty() => chain.decided.push((candidate, Fate::Conflict(conflicts))),
            // What it conflicts with may never land. The next round will tell.
            _ => {}
        }
    }
    Ok(chain)
}
