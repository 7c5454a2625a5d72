//! Decides whose a change is, in a work tree that jobs may share.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    path::{Path, PathBuf},
    rc::Rc,
    sync::LazyLock,
};

use regex::Regex;

use super::{pattern::PathPattern, spans::Spans};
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

/// From and to, in milliseconds.
type Span = (i64, i64);

/// A work tree's traces as one job sees them, arranged so that a change is placed without reading them all.
pub(crate) struct TraceIndex<'a> {
    /// When the job first looked at the tree.
    since: i64,
    mine: Acts<'a>,
    others: Acts<'a>,
    /// When the job first put something in the background.
    first_detached: Option<i64>,
    /// The start of each look, in order, and the files that it missed.
    looks: Vec<(i64, &'a BTreeSet<PathBuf>)>,
    /// For each file, the end of the first look that missed it.
    first_missed: HashMap<&'a Path, i64>,
}

impl<'a> TraceIndex<'a> {
    pub(crate) fn new(me: (&BatchId, &JobId), since: i64, traces: &'a [Trace]) -> Self {
        let (mut mine, others): (Vec<_>, Vec<_>) = traces.iter().partition(|trace| (&trace.batch, &trace.job) == me);
        // What the supervisor's own checks leave behind is not the worker's doing.
        mine.retain(|trace| trace.act != Act::Checks);
        let first_detached = mine.iter().filter(|trace| trace.act == Act::Detached).map(|trace| trace.from).min();
        let (mut looks, mut first_missed) = (Vec::new(), HashMap::new());
        for trace in traces {
            let Act::Look(missing) = &trace.act else { continue };
            looks.push((trace.from, missing));
            for path in missing {
                let first = first_missed.entry(path.as_path()).or_insert(trace.to);
                *first = trace.to.min(*first);
            }
        }
        looks.sort_by_key(|(from, _)| *from);
        Self { since, mine: Acts::new(&mine), others: Acts::new(&others), first_detached, looks, first_missed }
    }

    pub(crate) fn blame(&self, change: &Change) -> Blame {
        if change.at < self.since - SLACK_MS {
            // It has come into git's sight without being touched, as when an ignore rule goes.
            return Blame::Unsure(Vec::new());
        }
        let (Self { mine, others, .. }, then) = (self, self.when(change));
        if any(mine.writers(change, then)) {
            return Blame::Ours;
        }
        if any(others.writers(change, then)) {
            return Blame::NotOurs;
        }
        let (in_shell, in_my_paths) = (any(mine.shells.overlapping(then)), any(mine.claimants(&change.path, then)));
        let (shells, claimants) =
            (|| others.shells.overlapping(then).copied(), || others.claimants(&change.path, then));
        let left_something = self.first_detached.is_some_and(|from| from - SLACK_MS <= then.1);

        if in_shell && in_my_paths {
            Blame::Ours
        } else if !any(mine.runs.overlapping(then)) || claimants().any(|job| others.was_in_shell(job, then)) {
            Blame::NotOurs
        } else if in_shell {
            if any(shells()) || any(claimants()) { unsure(shells().chain(claimants())) } else { Blame::Ours }
        } else if any(shells()) || any(claimants()) {
            Blame::NotOurs
        } else if left_something && (in_my_paths || !any(others.runs.overlapping(then))) {
            // No call was open, so it was something left in the background.
            Blame::Ours
        } else {
            unsure(others.runs.overlapping(then).copied())
        }
    }

    /// The span in which the change happened. A deletion lies between the last look that saw the file and the first
    /// that did not, and no later than the last change to its folder.
    fn when(&self, change: &Change) -> Span {
        if !change.deleted {
            return (if change.is_exact { change.at } else { self.since.min(change.at) }, change.at);
        }
        let to = self.first_missed.get(change.path.as_path()).map_or(change.at, |missed| change.at.min(*missed));
        // A look begins in the very millisecond in which the shell call that it clears has ended.
        let earlier = &self.looks[..self.looks.partition_point(|(from, _)| from + 1 < to)];
        let seen = earlier.iter().rev().find(|(_, missing)| !missing.contains(&change.path));
        (seen.map_or(self.since, |(from, _)| self.since.max(from + 1)).min(to), to)
    }
}

fn any(mut found: impl Iterator) -> bool {
    found.next().is_some()
}

fn unsure<'a>(others: impl Iterator<Item = &'a JobId>) -> Blame {
    Blame::Unsure(others.collect::<BTreeSet<_>>().into_iter().cloned().collect())
}

/// What some jobs did, by time.
struct Acts<'a> {
    runs: Spans<&'a JobId>,
    shells: Spans<&'a JobId>,
    shells_by_job: HashMap<&'a JobId, Spans<()>>,
    writes: HashMap<&'a Path, Spans<&'a JobId>>,
    /// By the fixed part of the allowed pattern, which is one of the ancestors of each path that it matches.
    allowed: HashMap<PathBuf, Spans<AllowedPaths<'a>>>,
}

/// One entry of a running job's `allowedWritePaths`.
struct AllowedPaths<'a> {
    job: &'a JobId,
    pattern: PathPattern,
    forbidden: Rc<[PathPattern]>,
}

impl<'a> Acts<'a> {
    fn new(traces: &[&'a Trace]) -> Self {
        let (mut runs, mut shells, mut writes, mut allowed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for &trace in traces {
            let (from, to, job) = (trace.from - SLACK_MS, trace.to, &trace.job);
            match &trace.act {
                Act::Run { cwd, paths, forbidden } => {
                    runs.push((from, to, job));
                    let forbidden: Rc<[_]> = PathPattern::all(forbidden, cwd).into();
                    allowed.extend(PathPattern::all(paths, cwd).into_iter().map(|pattern| {
                        let fixed = pattern.fixed_part().to_owned();
                        (fixed, (from, to, AllowedPaths { job, pattern, forbidden: Rc::clone(&forbidden) }))
                    }));
                }
                Act::Shell | Act::Checks => shells.push((from, to, job)),
                Act::Write(path) => writes.push((path.as_path(), (from, to, job))),
                Act::Untold | Act::Detached | Act::Look(_) => {}
            }
        }
        Self {
            runs: Spans::new(runs),
            shells_by_job: by_key(shells.iter().map(|&(from, to, job)| (job, (from, to, ())))),
            shells: Spans::new(shells),
            writes: by_key(writes),
            allowed: by_key(allowed),
        }
    }

    fn writers(&self, change: &Change, then: Span) -> impl Iterator<Item = &'a JobId> {
        let writes = self.writes.get(change.path.as_path()).filter(|_| !change.deleted);
        writes.into_iter().flat_map(move |writes| writes.overlapping(then).copied())
    }

    /// The jobs that were running then, and have the path among their own.
    fn claimants(&self, path: &Path, then: Span) -> impl Iterator<Item = &'a JobId> {
        let near = path.ancestors().filter_map(|folder| self.allowed.get(folder));
        near.flat_map(move |allowed| allowed.overlapping(then))
            .filter(move |own| own.pattern.matches(path) && !own.forbidden.iter().any(|pattern| pattern.matches(path)))
            .map(|own| own.job)
    }

    fn was_in_shell(&self, job: &JobId, then: Span) -> bool {
        self.shells_by_job.get(job).is_some_and(|shells| any(shells.overlapping(then)))
    }
}

fn by_key<K: Eq + Hash, T>(spans: impl IntoIterator<Item = (K, (i64, i64, T))>) -> HashMap<K, Spans<T>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    spans.into_iter().for_each(|(key, span)| groups.entry(key).or_default().push(span));
    groups.into_iter().map(|(key, spans)| (key, Spans::new(spans))).collect()
}

/// Whether a shell command shows that it leaves something running.
pub(crate) fn detaches(command: &str) -> bool {
    static SIGNS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^&<>|]&([^&>]|$)|\b(nohup|setsid|disown)\b").expect("a valid regex"));
    SIGNS.is_match(command)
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
        let change = Change { path: format!("/r/{path}").into(), deleted, at, is_exact: !deleted };
        TraceIndex::new((&"b".into(), &"a".into()), 0, traces).blame(&change)
    }

    #[test]
    fn the_work_of_ten_thousand_neighbours_is_placed() {
        let jobs: Vec<_> = (0..10_000).map(|number| format!("j{number}")).collect();
        let theirs = jobs.iter().flat_map(|job| [run(job), trace(job, Act::Shell, 1000, 2000)]);
        let traces: Vec<_> = theirs.chain([run("a"), trace("a", Act::Shell, 1000, 2000)]).collect();
        let index = TraceIndex::new((&"b".into(), &"a".into()), 0, &traces);
        let blame = |job: &str| {
            index.blame(&Change { path: format!("/r/{job}/x").into(), deleted: false, at: 1500, is_exact: true })
        };
        assert!(jobs.iter().all(|job| blame(job) == Blame::NotOurs));
        assert_eq!(blame("a"), Blame::Ours);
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
