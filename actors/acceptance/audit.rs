//! Decides whose a change is, in a work tree that jobs may share.

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use regex::Regex;

use super::PathPattern;
use crate::{
    adapters::git::Change,
    model::{Act, BatchId, JobId, Trace},
};

/// File times come from a coarse clock, which runs up to a timer tick behind.
pub(crate) const SLACK_MS: i64 = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Ours,
    /// It may be ours, or one of these jobs', or no job's at all.
    Unsure(Vec<JobId>),
    NotOurs,
}

/// `since` is when the job first looked at the tree.
pub(crate) fn blame(change: &Change, me: (&BatchId, &JobId), since: i64, traces: &[Trace]) -> Blame {
    if change.at < since - SLACK_MS {
        // It has come into git's sight without being touched, as when an ignore rule goes.
        return Blame::Unsure(Vec::new());
    }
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
    let names =
        |paths: &[String], cwd: &Path| PathPattern::all(paths, cwd).iter().any(|pattern| pattern.matches(&change.path));
    let claims =
        |act: &Act| matches!(act, Act::Run { cwd, paths, forbidden } if names(paths, cwd) && !names(forbidden, cwd));
    let (in_my_paths, claimants) = whose(&claims);
    // What the supervisor's own checks leave behind is not the worker's doing.
    let in_shell = in_shell && whose(&|act| *act == Act::Shell).0;
    let left_something =
        traces.iter().any(|trace| is_me(trace) && trace.act == Act::Detached && trace.from - SLACK_MS <= to);

    if wrote || in_shell && in_my_paths && writers.is_empty() {
        Blame::Ours
    } else if !running || !writers.is_empty() || claimants.intersection(&shells).next().is_some() {
        Blame::NotOurs
    } else if in_shell {
        let others = &shells | &claimants;
        if others.is_empty() { Blame::Ours } else { unsure(others) }
    } else if !shells.is_empty() || !claimants.is_empty() {
        Blame::NotOurs
    } else if left_something && (neighbours.is_empty() || in_my_paths) {
        // No call was open, so it was something left in the background.
        Blame::Ours
    } else {
        unsure(neighbours)
    }
}

/// Whether a shell command shows that it leaves something running.
pub(crate) fn detaches(command: &str) -> bool {
    static SIGNS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^&<>|]&([^&>]|$)|\b(nohup|setsid|disown)\b").expect("a valid regex"));
    SIGNS.is_match(command)
}

/// The span in which the change happened. A deletion lies between the last look that saw the file and the first
/// that did not, and no later than the last change to its folder.
fn when(change: &Change, since: i64, traces: &[Trace]) -> (i64, i64) {
    if !change.deleted {
        return (if change.is_exact { change.at } else { since.min(change.at) }, change.at);
    }
    let looks = |gone: bool| {
        traces
            .iter()
            .filter(move |trace| matches!(&trace.act, Act::Look(missing) if missing.contains(&change.path) == gone))
    };
    let to = looks(true).map(|look| look.to).fold(change.at, i64::min);
    // A look begins in the very millisecond in which the shell call that it clears has ended.
    (looks(false).map(|look| look.from + 1).filter(|seen| *seen < to).fold(since, i64::max).min(to), to)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(job: &str, act: Act, from: i64, to: i64) -> Trace {
        Trace { batch: "b".into(), job: job.into(), attempt: 1, number: 0, root: "/r".into(), act, from, to }
    }

    fn run(job: &str) -> Trace {
        trace(
            job,
            Act::Run { cwd: "/r".into(), paths: vec![format!("{job}/")], forbidden: vec!["a/gen/".into()] },
            0,
            9000,
        )
    }

    fn blame_a(path: &str, at: i64, deleted: bool, traces: &[Trace]) -> Blame {
        blame(
            &Change { path: format!("/r/{path}").into(), deleted, at, is_exact: !deleted },
            (&"b".into(), &"a".into()),
            0,
            traces,
        )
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
        let traces = [
            run("a"),
            trace("a", Act::Shell, 100, 200),
            trace("a", Act::Detached, 1000, 1000),
            trace("a", Act::Checks, 9100, 9500),
        ];
        assert_eq!(blame_a("x", 2000, false, &traces), Blame::Ours);
        assert_eq!(blame_a("x", 500, false, &traces), Blame::Unsure(vec![]));
        assert_eq!(blame_a("x", 9200, false, &traces), Blame::NotOurs);
    }

    #[test]
    fn a_path_that_is_forbidden_to_a_job_is_not_among_its_own() {
        let neighbour =
            trace("b", Act::Run { cwd: "/r".into(), paths: vec!["a/gen/".into()], forbidden: vec![] }, 0, 9000);
        let traces = [run("a"), neighbour, trace("a", Act::Shell, 1000, 2000), trace("b", Act::Shell, 1000, 2000)];
        assert_eq!(blame_a("a/gen/x", 1500, false, &traces), Blame::NotOurs);
    }

    #[test]
    fn only_a_command_that_shows_it_counts_as_leaving_something_running() {
        assert!(["sleep 9 &", "(a; b) & c", "nohup x"].into_iter().all(detaches));
        assert!(!["a && b", "a 2>&1 | b", "a &> log"].into_iter().any(detaches));
    }

    #[test]
    fn a_deletion_is_placed_between_two_looks() {
        let mut traces = vec![run("a"), run("b"), trace("b", Act::Shell, 100, 200), trace("a", Act::Shell, 1000, 1100)];
        traces.extend([trace("a", Act::Look(["/r/x".into()].into()), 1100, 1110), trace("b", Act::Shell, 3000, 3100)]);
        assert_eq!(blame_a("x", 3050, true, &traces), Blame::Unsure(vec!["b".into()]));
        traces.push(trace("b", Act::Look([].into()), 200, 210));
        assert_eq!(blame_a("x", 3050, true, &traces), Blame::Ours);
    }
}
