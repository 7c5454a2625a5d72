//! Text for people. Whatever a model or a plan wrote passes through `one_line` or `printable` on its way here.

mod detail;
mod plan;
mod progress;
mod summary;
mod watch;

use std::collections::BTreeMap;

use console::{Style, style};
use jiff::Timestamp;
use pi_actors::{BatchId, JobState, JobStatus, WaitingFor, printable};

pub(crate) use detail::{attempt, entry, job};
pub(crate) use plan::plan;
pub(crate) use progress::progress;
pub(crate) use summary::{next_steps, summary};
pub(crate) use watch::{watch, watches};

use crate::args::Global;

/// Makes commands that can be pasted as they are.
pub(crate) struct Hints(String);

impl Hints {
    pub(crate) fn new(global: &Global, batch: &BatchId) -> Self {
        let option = |name: &str, path: &Option<std::path::PathBuf>| {
            let path = printable(&path.as_ref()?.to_string_lossy());
            let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
            Some(if is_plain {
                format!(" {name} {path}")
            } else {
                format!(" {name} '{}'", path.replace('\'', r"'\''"))
            })
        };
        let place: String =
            [option("-C", &global.project), option("--config", &global.config)].into_iter().flatten().collect();
        Self(format!("--batch {batch}{place}"))
    }

    pub(crate) fn command(&self, words: &str) -> String {
        format!("pi-actors {words} {}", self.0)
    }
}

fn colour(state: &str) -> Style {
    match state {
        "success" => Style::new().green(),
        "error" | "aborted" => Style::new().red(),
        "running" => Style::new().cyan(),
        "queued" => Style::new().dim(),
        _ => Style::new().yellow(),
    }
}

pub(crate) fn counts(counts: &BTreeMap<JobState, usize>) -> String {
    counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

pub(crate) fn cost(dollars: f64) -> String {
    if dollars >= 1.0 { format!("${dollars:.2}") } else { format!("${dollars:.3}") }
}

/// Up to now, if there is no end.
fn elapsed(from: Timestamp, to: Option<Timestamp>) -> String {
    match to.unwrap_or_else(Timestamp::now).duration_since(from).as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn indented(text: &str) -> String {
    printable(text).lines().map(|line| format!("    {line}").trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

fn heading(text: &str) -> String {
    format!("\n{}", style(text).bold())
}

/// What a blocked job asks, with the choices that its text does not show.
pub(crate) fn question(job: &JobStatus) -> String {
    let text = job.question.clone().unwrap_or_default();
    let unlisted = job.waiting_for == Some(WaitingFor::Dialog);
    let choices: String = job
        .choices
        .iter()
        .zip(1..)
        .filter(|_| unlisted)
        .map(|(choice, number)| format!("\n{number}. {choice}"))
        .collect();
    indented(&(text + &choices))
}
