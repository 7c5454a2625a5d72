//! Decides whose a change is, in a work tree that jobs may share.

use std::collections::BTreeSet;

use super::PathPattern;
use crate::{
    adapters::git::Change,
    model::{Act, BatchId, JobId, Trace},
};

/// File times come from a coarse clock, which runs up to a timer tick behind.
const SLACK_MS: i64 = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Ours,
    /// It may be ours, or one of these jobs', or no job's at all.
    Unsure(Vec<JobId>),
    NotOurs,
}

/// `since` is when the job first looked at the tree.
pub(crate) fn blame(change: &Change, me: (&BatchId, &JobId), since: i64, traces: &[Trace]) -> Blame {
    let (from, to) = when(change, since, traces);
    let is_me = |trace: &Trace| (&trace.batch, &trace.job) == me;
    let then: Vec<_> = traces.iter().filter(|trace| trace.from - SLACK_MS <= to && from <= trace.to).collect();
    let whose = |test: &dyn Fn(&Act) -> bool| {
        let found = then.iter().filter(|trace| test(&trace.act));
        let (mine, others): (Vec<&Trace>, Vec<&Trace>) = found.partition(|trace| is_me(trace));
        (!mine.is_empty(), others.into_iter().map(|trace| trace.job.clone()).collect::<BTreeSet<_>>())
    };
    let unsure = |others: BTreeSet<JobId>| Blame::Unsure(others.into_iter().collect());

    let (wrote, writers) = whose(&|act| matches!(act, Act::Write(path) if *path == change.path && !change.deleted));
    let (running, neighbours) = whose(&|act| matches!(act, Act::Run { .. }));
    let (in_shell, shells) = whose(&|act| matches!(act, Act::Shell | Act::Checks));
    let claims = |act: &Act| matches!(act, Act::Run { cwd, paths } if paths.iter().any(|path| PathPattern::new(path, cwd).matches(&change.path)));
    let (in_my_paths, claimants) = whose(&claims);
    // What the supervisor's own checks leave behind is not the worker's doing.
    let in_shell = in_shell && whose(&|act| *act == Act::Shell).0;
    let ran_a_shell = traces.iter().any(|trace| is_me(trace) && trace.act == Act::Shell && trace.from - SLACK_MS <= to);

    if wrote || in_shell && in_my_paths && writers.is_empty() {
        Blame::Ours
    } else if !running || !writers.is_empty() || claimants.intersection(&shells).next().is_some() {
        Blame::NotOurs
    } else if in_shell {
        let others = &shells | &claimants;
        if others.is_empty() { Blame::Ours } else { unsure(others) }
    } else if !shells.is_empty() || !claimants.is_empty() {
        Blame::NotOurs
    } else if ran_a_shell && (neighbours.is_empty() || in_my_paths) {
        // No call was open, so it was something left in the background.
        Blame::Ours
    } else {
        unsure(neighbours)
    }
}

/// The span in which the change happened. A deletion lies between the last look that saw the file and the first
/// that did not, and no later than the last change to its folder.
fn when(change: &Change, since: i64, traces: &[Trace]) -> (i64, i64) {
    if !change.deleted {
        return (change.at, change.at);
    }
    let looks = |gone: bool| {
        traces
            .iter()
            .filter(move |trace| matches!(&trace.act, Act::Look(missing) if missing.contains(&change.path) == gone))
    };
    let to = looks(true).map(|look| look.to).fold(change.at, i64::min);
    (looks(false).map(|look| look.from).filter(|seen| *seen < to).fold(since, i64::max).min(to), to)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(job: &str, act: Act, from: i64, to: i64) -> Trace {
        Trace { batch: "b".into(), job: job.into(), attempt: 1, number: 0, root: "/r".into(), act, from, to }
    }

    fn run(job: &str) -> Trace {
        trace(job, Act::Run { cwd: "/r".into(), paths: vec![format!("{job}/")] }, 0, 9000)
    }

    fn blame_a(path: &str, at: i64, deleted: bool, traces: &[Trace]) -> Blame {
        blame(&Change { path: format!("/r/{path}").into(), deleted, at }, (&"b".into(), &"a".into()), 0, traces)
    }

    #[test]
    fn a_stray_file_is_blamed_on_the_only_open_shell() {
        let traces = [run("a"), run("b"), trace("a", Act::Shell, 1000, 2000), trace("b", Act::Shell, 1500, 3000)];
        assert_eq!(blame_a("stray", 1200, false, &traces), Blame::Ours);
        assert_eq!(blame_a("stray", 1700, false, &traces), Blame::Unsure(vec!["b".into()]));
        assert_eq!(blame_a("stray", 2500, false, &traces), Blame::NotOurs);
        assert_eq!(blame_a("stray", 4000, false, &traces), Blame::Unsure(vec!["b".into()]));
    }

    #[test]
    fn a_neighbour_keeps_its_own_work() {
        let write = trace("b", Act::Write("/r/x".into()), 1100, 1110);
        let traces =
            [run("a"), run("b"), trace("a", Act::Shell, 1000, 2000), trace("b", Act::Shell, 1500, 3000), write];
        assert_eq!(blame_a("x", 1105, false, &traces), Blame::NotOurs);
        assert_eq!(blame_a("b/x", 1700, false, &traces), Blame::NotOurs);
        assert_eq!(blame_a("a/x", 1700, false, &traces), Blame::Ours);
        assert_eq!(blame_a("b/x", 1200, false, &traces), Blame::Unsure(vec!["b".into()]));
    }

    #[test]
    fn a_job_alone_answers_for_its_background_processes_but_not_for_the_user() {
        let traces = [run("a"), trace("a", Act::Shell, 1000, 1100), trace("a", Act::Checks, 9100, 9500)];
        assert_eq!(blame_a("x", 2000, false, &traces), Blame::Ours);
        assert_eq!(blame_a("x", 500, false, &traces), Blame::Unsure(vec![]));
        assert_eq!(blame_a("x", 9200, false, &traces), Blame::NotOurs);
    }

    #[test]
    fn a_deletion_is_placed_between_two_looks() {
        let mut traces = vec![run("a"), run("b"), trace("b", Act::Shell, 100, 200), trace("a", Act::Shell, 1000, 1100)];
        traces.extend([trace("a", Act::Look(vec!["/r/x".into()]), 1101, 1110), trace("b", Act::Shell, 3000, 3100)]);
        assert_eq!(blame_a("x", 3050, true, &traces), Blame::Unsure(vec!["b".into()]));
        traces.push(trace("b", Act::Look(vec![]), 201, 210));
        assert_eq!(blame_a("x", 3050, true, &traces), Blame::Ours);
    }
}
