//! Decides which candidates are checked together, which of them land, and which one is to blame.
//!
//! The whole chain is tried first, since most work is good, and then it is bisected. Each stretch that passes lands at
//! once, so the culprit is always judged on top of the very commit that the branch has.

use std::path::PathBuf;

use super::messages::LandingResult;
use crate::model::JobId;

/// Jobs, each with its commit on top of the one before.
pub(super) struct Chain {
    tip: String,
    links: Vec<(JobId, String)>,
    /// So many links are known to pass.
    good: usize,
    /// So many are known to fail.
    bad: Option<usize>,
}

/// What git made of a candidate at the chain's end.
pub(super) enum Merge {
    AlreadyLanded(String),
    Clean(String),
    Conflict(Vec<PathBuf>),
    Refused(String),
}

/// The links to check together, and the commit that the branch must have for them to land.
#[derive(Debug, PartialEq)]
pub(super) struct Stretch {
    pub from: String,
    pub to: String,
    pub links: Vec<(JobId, String)>,
}

impl Stretch {
    /// The stretch of no work on a commit.
    pub(super) fn at(commit: &str) -> Self {
        Self {
            from: commit.to_owned(),
            to: commit.to_owned(),
            links: Vec::new(),
        }
    }
}

impl Chain {
    pub(super) fn on(tip: String) -> Self {
        Self {
            tip,
            links: Vec::new(),
            good: 0,
            bad: None,
        }
    }

    /// The commit that the next candidate goes on top of.
    pub(super) fn end(&self) -> &str {
        self.commit_after(self.links.len())
    }

    /// Returns the job's fate, if the merge alone settles it.
    pub(super) fn add(&mut self, job: &JobId, merge: Merge) -> Option<LandingResult> {
        match merge {
            Merge::AlreadyLanded(commit) => Some(LandingResult::Landed(commit)),
            Merge::Refused(why) => Some(LandingResult::Refused(why)),
            Merge::Clean(commit) => {
                self.links.push((job.clone(), commit));
                None
            }
            Merge::Conflict(files) if self.links.is_empty() => Some(LandingResult::Conflict(files)),
            // What it conflicts with may never land. The next round will tell.
            Merge::Conflict(_) => None,
        }
    }

    pub(super) fn to_check(&self) -> Option<Stretch> {
        let length = self.bad.map_or(self.links.len(), |bad| self.good.midpoint(bad));
        (length > self.good).then(|| self.stretch_to(length))
    }

    /// A stretch that has passed must have landed.
    pub(super) fn checked(&mut self, stretch: &Stretch, has_passed: bool) {
        let length = self.good + stretch.links.len();
        if has_passed {
            self.good = length;
        } else {
            self.bad = Some(length);
        }
    }

    /// Once nothing is left to check, the first link at which the checks have failed.
    pub(super) fn suspect(&self) -> Option<Stretch> {
        self.bad.map(|bad| self.stretch_to(bad))
    }

    fn stretch_to(&self, length: usize) -> Stretch {
        Stretch {
            from: self.commit_after(self.good).to_owned(),
            to: self.commit_after(length).to_owned(),
            links: self.links[self.good..length].to_vec(),
        }
    }

    fn commit_after(&self, links: usize) -> &str {
        self.links[..links].last().map_or(&self.tip, |(_, commit)| commit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(number: usize) -> JobId {
        JobId::from(number.to_string().as_str())
    }

    /// On the commit "0". Each job's commit is its number.
    fn chain_of(length: usize) -> Chain {
        let mut chain = Chain::on("0".into());
        (1..=length).for_each(|number| assert_eq!(chain.add(&job(number), Merge::Clean(number.to_string())), None));
        chain
    }

    #[test]
    fn all_before_the_first_bad_commit_lands_and_it_is_found_in_a_logarithm_of_runs() {
        for first_bad in 1..=9 {
            let (mut chain, mut branch, mut runs) = (chain_of(8), "0".to_owned(), 0);
            while let Some(stretch) = chain.to_check() {
                assert_eq!(stretch.from, branch);
                if stretch.to.parse::<usize>().unwrap() < first_bad {
                    branch.clone_from(&stretch.to);
                    chain.checked(&stretch, true);
                } else {
                    chain.checked(&stretch, false);
                }
                runs += 1;
            }
            assert_eq!(
                (branch, runs),
                ((first_bad - 1).to_string(), if first_bad == 9 { 1 } else { 4 })
            );
            let blamed = vec![(job(first_bad), first_bad.to_string())];
            assert_eq!(
                chain.suspect().map(|stretch| stretch.links),
                (first_bad < 9).then_some(blamed)
            );
        }
    }

    #[test]
    fn a_conflict_counts_only_against_the_branch_itself() {
        let conflict = || Merge::Conflict(vec!["file".into()]);
        assert_eq!(
            chain_of(0).add(&job(9), conflict()),
            Some(LandingResult::Conflict(vec!["file".into()]))
        );
        assert_eq!(chain_of(1).add(&job(9), conflict()), None);
    }

    #[test]
    fn work_that_has_landed_is_not_checked_again() {
        let mut chain = chain_of(0);
        assert_eq!(
            chain.add(&job(1), Merge::AlreadyLanded("1".into())),
            Some(LandingResult::Landed("1".into()))
        );
        assert_eq!(chain.to_check(), None);
    }
}
