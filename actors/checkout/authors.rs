//! Decides which of a batch's jobs may have made a change, from the times at which their tools were open.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use super::journal::Change;
use crate::{
    acceptance::{PathPattern, SLACK_MS, Spans},
    model::{Act, BatchId, JobId, Trace},
};

pub(super) struct Authors<'a> {
    batch: &'a BatchId,
    writes: HashMap<&'a Path, Vec<&'a Trace>>,
    /// The rest.
    spans: Spans<&'a Trace>,
}

impl<'a> Authors<'a> {
    pub(super) fn new(batch: &'a BatchId, traces: &'a [Trace]) -> Self {
        let (mut writes, mut spans) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for trace in traces {
            match &trace.act {
                Act::Write(path) => writes.entry(path.as_path()).or_default().push(trace),
                _ => spans.push((trace.from - SLACK_MS, trace.to, trace)),
            }
        }
        Self { batch, writes, spans: Spans::new(spans) }
    }

    /// None, if it was the user's or another batch's.
    pub(super) fn of(&self, path: &Path, change: &Change) -> BTreeSet<&'a JobId> {
        let from = if change.is_exact { change.at } else { change.since + 1 };
        let was_open = |trace: &&Trace, from: i64| trace.from - SLACK_MS <= change.at && from <= trace.to;
        let writes = || self.writes.get(path).into_iter().flatten().copied();
        let mut found: Vec<_> = writes().filter(|trace| change.is_exact && was_open(trace, from)).collect();
        if found.is_empty() {
            let then = self.spans.overlapping((from, change.at)).copied().filter(|trace| path.starts_with(&trace.root));
            found = self.able_to_write(then.collect(), path, change.at);
        }
        // What an earlier write did to the file is inside this change too, and goes with it.
        let earlier = writes().filter(|trace| !found.is_empty() && was_open(trace, change.since + 1));
        found
            .iter()
            .copied()
            .chain(earlier)
            .filter(|trace| trace.batch == *self.batch)
            .map(|trace| &trace.job)
            .collect()
    }

    /// The jobs that wrote the file on the way to this change, whoever had the last word.
    pub(super) fn writers_before(&self, path: &Path, change: &Change) -> BTreeSet<&'a JobId> {
        let is_inside = |trace: &&&Trace| change.since < trace.to && trace.from <= change.at;
        let writes = self.writes.get(path).into_iter().flatten().filter(is_inside);
        writes.filter(|trace| trace.batch == *self.batch).map(|trace| &trace.job).collect()
    }

    /// Of those that could write anywhere, the ones whose paths have the file, if any do.
    fn able_to_write(&self, then: Vec<&'a Trace>, path: &Path, at: i64) -> Vec<&'a Trace> {
        let is_same = |one: &Trace, other: &Trace| (&one.batch, &one.job) == (&other.batch, &other.job);
        let mut able: Vec<_> =
            then.iter().copied().filter(|trace| matches!(trace.act, Act::Shell | Act::Checks | Act::Untold)).collect();
        let runs = || then.iter().copied().filter(|trace| matches!(trace.act, Act::Run { .. }));
        if able.is_empty() {
            let left_something = |run: &&Trace| {
                self.spans
                    .overlapping((run.from, at))
                    .any(|trace| trace.act == Act::Detached && is_same(trace, run) && trace.from <= at)
            };
            able = runs().filter(left_something).collect();
        }
        let claims = |trace: &&Trace| {
            runs().filter(|run| is_same(run, trace)).any(|run| {
                matches!(&run.act, Act::Run { cwd, paths, .. } if PathPattern::all(paths, cwd).iter().any(|it| it.matches(path)))
            })
        };
        let claiming: Vec<_> = able.iter().copied().filter(claims).collect();
        if claiming.is_empty() { able } else { claiming }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::version::Version, *};

    #[test]
    fn a_change_belongs_to_the_writer_then_to_the_shell_whose_paths_have_it_and_else_to_no_job() {
        let trace = |batch: &str, job: &str, act, from, to| Trace {
            batch: batch.into(),
            job: job.into(),
            attempt: 1,
            number: 0,
            root: "/r".into(),
            act,
            from,
            to,
        };
        let run = |job: &str| Act::Run { cwd: "/r".into(), paths: vec![format!("{job}/")], forbidden: Vec::new() };
        let traces = [
            trace("ours", "a", run("a"), 0, 9000),
            trace("ours", "b", run("b"), 0, 9000),
            trace("ours", "a", Act::Shell, 1000, 2000),
            trace("ours", "b", Act::Shell, 1500, 3000),
            trace("ours", "b", Act::Write("/r/written".into()), 1100, 1110),
            trace("other", "a", Act::Shell, 5000, 6000),
            trace("ours", "b", Act::Detached, 7000, 7000),
        ];
        let batch = "ours".into();
        let authors = |path: &str, at, is_exact| {
            let change =
                Change { before: Version::Absent, after: Version::Absent, since: 0, at, is_exact, is_clean: false };
            let found = Authors::new(&batch, &traces).of(&Path::new("/r").join(path), &change);
            found.into_iter().map(JobId::as_str).collect::<String>()
        };
        assert_eq!([authors("x", 1200, true), authors("x", 1700, true), authors("x", 2500, true)], ["a", "ab", "b"]);
        assert_eq!([authors("written", 1105, true), authors("written", 1200, true)], ["b", "ab"]);
        assert_eq!([authors("a/x", 1700, true), authors("x", 2500, false), authors("x", 8000, true)], ["a", "ab", "b"]);
        assert_eq!([authors("x", 500, true), authors("x", 4000, true), authors("x", 5500, true)], ["", "", ""]);
    }
}
