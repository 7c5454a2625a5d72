//! Text for people. Whatever a model or a plan wrote passes through `one_line` or `printable` on its way here.

mod detail;
mod plan;
mod progress;
mod summary;
mod watch;

use std::collections::BTreeMap;

use console::{Style, style};
pub(crate) use detail::{attempt, entry, entry_parts, job};
use jiff::{Timestamp, tz::TimeZone};
use pi_actors::{BatchId, Delivery, JobState, JobStatus, Usage, WaitingFor, printable};
pub(crate) use plan::plan;
pub(crate) use progress::progress;
pub(crate) use summary::{Detail, next_steps, rank, summary};
pub(crate) use watch::{watch, watch_remarks, watches};

use crate::args::Global;

fn time_of_day(at: Timestamp, zone: &TimeZone) -> String {
    at.to_zoned_datetime(zone.clone()).strftime("%H:%M:%S").to_string()
}

/// Words the commands that the user is told to run, so that they can be pasted as they are. It holds the options for
/// their batch and project, which go at the end of each.
pub(crate) struct CommandHints(String);

impl CommandHints {
    pub(crate) fn new(global: &Global, batch: &BatchId) -> Self {
        Self(format!(" --batch {batch}{}", Self::of_project(global).0))
    }

    /// The hints for commands that are about no batch.
    pub(crate) fn of_project(global: &Global) -> Self {
        let mut options = String::new();
        for (name, path) in [("-C", &global.project), ("--config", &global.config)] {
            if let Some(path) = path {
                options += &format!(" {name} {}", shell_word(&path.to_string_lossy()));
            }
        }
        Self(options)
    }

    pub(crate) fn command(&self, words: &str) -> String {
        format!("pi-actors {words}{}", self.0)
    }

    /// The sentence that tells the user what became of a control.
    pub(crate) fn delivered(&self, delivery: Delivery) -> String {
        match delivery {
            Delivery::Applied => "Done.".into(),
            _ => format!("Stored. It takes effect with: {}", self.command("resume")),
        }
    }
}

/// The text as one printable word of a shell command, in quotes if it needs them.
pub(crate) fn shell_word(text: &str) -> String {
    shlex::try_quote(&printable(text))
        .expect("printable text has no NUL")
        .into_owned()
}

/// What a colour means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Good,
    Bad,
    Busy,
    Warning,
    Quiet,
}

impl Tone {
    /// The tone for a job's or a batch's state, or for a proof.
    pub(crate) fn of(state: &str) -> Self {
        match state {
            "success" | "checked" | "already" => Self::Good,
            "error" | "aborted" => Self::Bad,
            "running" => Self::Busy,
            "queued" => Self::Quiet,
            _ => Self::Warning,
        }
    }

    pub(crate) fn style(self) -> Style {
        match self {
            Self::Good => Style::new().green(),
            Self::Bad => Style::new().red(),
            Self::Busy => Style::new().cyan(),
            Self::Warning => Style::new().yellow(),
            Self::Quiet => Style::new().dim(),
        }
    }
}

fn colour(state: &str) -> Style {
    Tone::of(state).style()
}

pub(crate) fn counts(counts: &BTreeMap<JobState, usize>) -> String {
    if counts.is_empty() {
        return "no jobs".into();
    }
    counts
        .iter()
        .map(|(state, count)| format!("{count} {state}"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub(crate) fn cost(dollars: f64) -> String {
    if dollars >= 1.0 {
        format!("${dollars:.2}")
    } else {
        format!("${dollars:.3}")
    }
}

/// The cost as a column shows it, marked if it is an estimate.
pub(crate) fn cost_of(usage: Usage) -> String {
    format!("{}{}", usage.estimate_prefix(), cost(usage.cost))
}

fn tokens_and_cost(usage: Usage) -> String {
    format!(
        "{} tokens, {}{}",
        usage.tokens,
        cost(usage.cost),
        if usage.estimated { " (estimated)" } else { "" }
    )
}

/// The time from `from` to `to` in words, or up to now if there is no end.
pub(crate) fn elapsed(from: Timestamp, to: Option<Timestamp>) -> String {
    seconds(
        to.unwrap_or_else(Timestamp::now)
            .duration_since(from)
            .as_secs()
            .max(0)
            .unsigned_abs(),
    )
}

pub(crate) fn seconds(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn indented(text: &str) -> String {
    printable(text)
        .lines()
        .map(|line| format!("    {line}").trim_end().to_owned())
        .collect::<Vec<_>>()
        .join("\n")
}

fn heading(text: &str) -> String {
    format!("\n{}", style(text).bold())
}

/// A line about one of a job's several tries.
fn try_line(one: &JobStatus) -> String {
    let gist = one.activity.as_ref().or(one.reason.as_ref()).or(one.summary.as_ref());
    format!(
        "{} {} ({}) {}",
        one.id,
        one.status,
        cost(one.usage.cost),
        pi_actors::one_line(gist.map_or("", String::as_str), 160)
    )
}

pub(crate) fn question(job: &JobStatus) -> String {
    indented(&question_text(job))
}

/// What a blocked job asks, with the choices that its text does not show. It is not yet printable.
pub(crate) fn question_text(job: &JobStatus) -> String {
    let mut text = job.question.clone().unwrap_or_default();
    if job.waiting_for == Some(WaitingFor::Dialog) {
        for (index, choice) in job.choices.iter().enumerate() {
            text += &format!("\n{}. {choice}", index + 1);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_that_of_the_zone() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        assert_eq!(time_of_day("2030-01-01T23:04:05Z".parse().unwrap(), &zone), "01:04:05");
    }
}
