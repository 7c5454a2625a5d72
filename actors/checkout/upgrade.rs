//! Converts an undo journal of store format 3, which has the time of each change and no author. The authors come from
//! the times at which the jobs' tools were open, which that format stored as traces.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    SavedCheckout,
    journal::{self, Authors, Entry, Journal},
    version::RawPath,
};
use crate::{
    acceptance::PathPattern,
    adapters::{files, git::GitContext, lock::Lock, store::Store},
    model::{BatchId, ErrorCode, IoContext, JobId, Result},
};

/// How far a file's time may lag behind a trace's. File times come from a coarse clock, which runs up to a timer tick
/// behind.
const SLACK_MS: i64 = 12;

/// A span of wall-clock milliseconds in which a job could write.
#[derive(Deserialize)]
struct Trace {
    job: JobId,
    act: Act,
    from: i64,
    to: i64,
}

impl Trace {
    /// Whether the trace was open at some time between these two times of a file.
    fn overlaps(&self, from: i64, to: i64) -> bool {
        self.from - SLACK_MS <= to && from <= self.to
    }
}

/// What a job was doing during a trace.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Act {
    /// The attempt ran, with these `allowedWritePaths`.
    Run { cwd: PathBuf, paths: Vec<String> },
    /// A tool that can write anywhere was open.
    Shell,
    /// A worker ran that told of none of its tools, so it could write anywhere.
    Untold,
    /// The job put a command in the background.
    Detached,
    /// pi itself was writing this file.
    Write(PathBuf),
    /// The job's acceptance commands were running.
    Checks,
    /// A list of the tracked files that were gone. The conversion has no use for it.
    Look(Value),
}

/// When a change happened: after `since`, and at `at` or, if that is not exact, no later.
#[derive(Deserialize)]
struct Moment {
    since: i64,
    at: i64,
    is_exact: bool,
}

/// A batch's traces: those of pi's own writes by their file, and all others.
struct Traces {
    writes: HashMap<PathBuf, Vec<Trace>>,
    others: Vec<Trace>,
}

impl Traces {
    fn of(store: &Store, batch: &BatchId) -> Result<Self> {
        let mut traces = Self {
            writes: HashMap::new(),
            others: Vec::new(),
        };
        for trace in store.traces_of_format_3::<Trace>(batch)? {
            match &trace.act {
                Act::Write(path) => traces.writes.entry(path.clone()).or_default().push(trace),
                _ => traces.others.push(trace),
            }
        }
        Ok(traces)
    }

    /// Works out who made a change. It belongs to the job that was writing the file, or else to those that could write
    /// anywhere. Among those, the jobs whose allowed paths cover the file are preferred.
    fn authors(&self, path: &Path, moment: &Moment) -> Authors {
        let earliest = if moment.is_exact { moment.at } else { moment.since + 1 };
        let writes = self.writes.get(path).map_or(&[][..], Vec::as_slice);
        let mut found: Vec<_> = writes
            .iter()
            .filter(|write| moment.is_exact && write.overlaps(earliest, moment.at))
            .collect();
        if found.is_empty() {
            found = self.possible_writers(path, earliest, moment.at);
        }

        // If no job had the last word, a person did.
        let mut authors = Authors {
            is_doubtful: found.is_empty(),
            ..Authors::default()
        };
        // A job's earlier write is inside this change too.
        found.extend(
            writes
                .iter()
                .filter(|write| write.overlaps(moment.since + 1, moment.at)),
        );
        for trace in found {
            if trace.act == Act::Checks {
                authors.checks.insert(trace.job.clone());
            } else {
                authors.jobs.insert(trace.job.clone());
            }
        }
        authors
    }

    /// The traces of the jobs that could write anywhere at some time between `from` and `to`. If some of those jobs'
    /// allowed paths cover the file, only theirs are returned.
    fn possible_writers(&self, path: &Path, from: i64, to: i64) -> Vec<&Trace> {
        let open: Vec<_> = self.others.iter().filter(|trace| trace.overlaps(from, to)).collect();
        let mut found = open.clone();
        found.retain(|trace| matches!(trace.act, Act::Shell | Act::Checks | Act::Untold));
        if found.is_empty() {
            found = open.iter().copied().filter(|run| self.has_detached(run, to)).collect();
        }
        let is_allowed = |trace: &&Trace| open.iter().any(|run| run.job == trace.job && allows(run, path));
        if found.iter().any(is_allowed) {
            found.retain(is_allowed);
        }
        found
    }

    /// Whether the trace is that of an attempt which had put a command in the background by then.
    fn has_detached(&self, run: &Trace, at: i64) -> bool {
        let is_detached_by_the_run =
            |trace: &Trace| trace.act == Act::Detached && trace.job == run.job && (run.from..=at).contains(&trace.from);
        matches!(run.act, Act::Run { .. }) && self.others.iter().any(is_detached_by_the_run)
    }
}

/// Whether the trace is that of an attempt whose `allowedWritePaths` cover the path.
fn allows(run: &Trace, path: &Path) -> bool {
    let Act::Run { cwd, paths } = &run.act else {
        return false;
    };
    PathPattern::all(paths, cwd).iter().any(|pattern| pattern.matches(path))
}

impl SavedCheckout {
    /// Converts the journal, if it is of the old format. If the project has moved, the caller must have rewritten the
    /// batch's paths first.
    pub(crate) fn upgrade(&self, store: &Store, batch: &BatchId, git: &GitContext) -> Result<()> {
        let file = self.folder.join(journal::FILE);
        if !journal::is_of_format_3(&file) {
            return Ok(());
        }
        let _one_at_a_time = Lock::wait_for(&self.folder.join("upgrade.lock"))?;
        if !journal::is_of_format_3(&file) {
            return Ok(());
        }
        let traces = Traces::of(store, batch)?;
        let text = fs::read_to_string(&file).cannot("read", &file)?;
        let damaged =
            |cause: serde_json::Error| ErrorCode::Io.because(format!("{} is damaged: {cause}", file.display()));
        let mut converted = format!("{}\n", json!(Entry::Format(journal::FORMAT)));
        let mut last_looks = HashMap::new();
        // A last line with no end was torn by a crash.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let mut entry: Value = serde_json::from_str(line).map_err(damaged)?;
            name_authors(&mut entry, &traces, &mut last_looks).map_err(damaged)?;
            converted += &format!("{entry}\n");
        }
        let draft = self.folder.join("converted.jsonl");
        files::write_if_changed(&draft, &converted)?;

        // A kill may have come before the last look, so the changes since then get their authors in the same way.
        let mut journal = Journal::read(&draft, &self.state)?;
        let nested: BTreeSet<_> = last_looks
            .keys()
            .flat_map(|root| journal.repositories_in(root))
            .collect();
        for (root, since) in last_looks
            .iter()
            .filter(|(root, _)| !nested.contains(*root) && root.is_dir())
        {
            journal.look(root, &|path| traces.authors(path, &last_change(path, *since)), git)?;
        }
        fs::rename(&draft, &file).cannot("write", &file)
    }
}

/// Adds the authors to each change of the entry, and notes when its folder was looked at.
fn name_authors(entry: &mut Value, traces: &Traces, last_looks: &mut HashMap<PathBuf, i64>) -> serde_json::Result<()> {
    if let Some(saved) = entry.get("saved") {
        last_looks.insert(
            RawPath::deserialize(&saved["root"])?.path(),
            i64::deserialize(&saved["start"]["at"])?,
        );
    }
    let Some(looked) = entry.get_mut("looked") else {
        return Ok(());
    };
    let root = RawPath::deserialize(&looked["root"])?.path();
    last_looks.insert(root.clone(), i64::deserialize(&looked["at"])?);
    for pair in looked["changes"].as_array_mut().into_iter().flatten() {
        let file = RawPath::deserialize(&pair[0])?.path();
        let moment = Moment::deserialize(&pair[1])?;
        pair[1]["by"] = json!(traces.authors(&root.join(file), &moment));
    }
    Ok(())
}

/// When the path last changed. A file that is gone has no time of its own, but it went no later than the nearest folder
/// above it changed.
fn last_change(path: &Path, since: i64) -> Moment {
    let nearest = path.ancestors().find_map(|path| path.symlink_metadata().ok());
    let at = nearest.map_or(since, |file| files::changed_at(&file));
    Moment {
        since,
        at,
        is_exact: files::is_file_or_link(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_belongs_to_the_writer_then_to_the_shell_whose_paths_have_it_and_else_to_no_job() {
        let trace = |job: &str, act, from, to| Trace {
            job: job.into(),
            act,
            from,
            to,
        };
        let run = |job: &str| Act::Run {
            cwd: "/r".into(),
            paths: vec![format!("{job}/")],
        };
        let traces = Traces {
            writes: [(
                "/r/written".into(),
                vec![trace("b", Act::Write("/r/written".into()), 1100, 1110)],
            )]
            .into(),
            others: vec![
                trace("a", run("a"), 0, 9000),
                trace("b", run("b"), 0, 9000),
                trace("a", Act::Shell, 1000, 2000),
                trace("b", Act::Shell, 1500, 3000),
                trace("b", Act::Detached, 7000, 7000),
            ],
        };
        let authors = |path: &str, at, is_exact| {
            let found = traces.authors(&Path::new("/r").join(path), &Moment { since: 0, at, is_exact });
            found.certain().into_iter().map(JobId::as_str).collect::<String>()
        };
        assert_eq!(
            [
                authors("x", 1200, true),
                authors("x", 1700, true),
                authors("x", 2500, true)
            ],
            ["a", "ab", "b"]
        );
        assert_eq!(
            [authors("written", 1105, true), authors("written", 1200, true)],
            ["b", "ab"]
        );
        assert_eq!(
            [
                authors("a/x", 1700, true),
                authors("x", 2500, false),
                authors("x", 8000, true)
            ],
            ["a", "ab", "b"]
        );
        assert_eq!(
            [
                authors("x", 500, true),
                authors("x", 4000, true),
                authors("written", 4000, true)
            ],
            ["", "", ""]
        );
    }
}
