//! The `serve` and `notify` tables, and what `serve` tells its clients about itself.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommandLine, CostBudget, Span, WatchSpec, built_in::built_in};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ServeConfig {
    /// Plan files that it runs, once for each content.
    pub plans: Vec<PathBuf>,
    /// A folder from which it takes plan files.
    pub inbox: Option<PathBuf>,
    /// Watches that it follows.
    pub watches: Vec<WatchSpec>,
    /// Plans that it runs again and again.
    pub schedules: Vec<ScheduleConfig>,
    /// Trackers whose issues it runs.
    pub trackers: Vec<TrackerConfig>,
    /// More project folders to serve, each with its own settings and state.
    pub projects: Vec<PathBuf>,
    /// US dollars over any 24 hours, for all that `serve` starts, or "none".
    pub daily_budget: CostBudget,
    /// How long a finished batch with no work left to land is kept.
    pub keep: Span,
}

impl Default for ServeConfig {
    fn default() -> Self {
        Self {
            plans: Vec::new(),
            inbox: None,
            watches: Vec::new(),
            schedules: Vec::new(),
            trackers: Vec::new(),
            projects: Vec::new(),
            daily_budget: built_in("serve.dailyBudget"),
            keep: built_in("serve.keep"),
        }
    }
}

/// An entry of `serve.schedules`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleConfig {
    /// The plan file.
    pub plan: PathBuf,
    /// When it runs, as in a crontab, such as "30 2 * * 1-5".
    pub cron: Option<String>,
    /// The time from one run's start to the next, in place of `cron`.
    pub every: Option<Span>,
    /// The zone of `cron`, such as "Europe/Paris". Left out, it is this machine's.
    pub time_zone: Option<String>,
    /// Whether each run's work is pushed, and gets a pull request.
    #[serde(default)]
    pub publish: bool,
}

/// An entry of `serve.trackers`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TrackerConfig {
    /// A plan file with a `promptTemplate`. Each issue is its one row, with `id`, `title`, `body` and `url`.
    pub plan: PathBuf,
    /// The label of the GitHub issues to run.
    pub label: Option<String>,
    /// In place of `label`, a command that prints the issues as JSON Lines.
    pub command: Option<CommandLine>,
    /// With `command`, a command that gets each issue's outcome as JSON on stdin.
    pub report: Option<CommandLine>,
    /// How often the tracker is asked. Left out, it is 30s.
    #[serde(default = "TrackerConfig::every")]
    pub every: Span,
    /// US dollars for each issue. Left out, it is 10.
    pub budget: Option<f64>,
    /// Whether each issue's work is pushed, and gets a pull request.
    #[serde(default)]
    pub publish: bool,
}

impl TrackerConfig {
    fn every() -> Span {
        Span(Duration::from_secs(30))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    /// A shell command, or a list of words. It gets one event as JSON on stdin.
    pub command: Option<CommandLine>,
    /// A URL that gets each event as JSON, with a `text` that chat services show.
    pub webhook: Option<String>,
}

impl Notify {
    /// The ways of telling a person that are set.
    pub fn channels(&self) -> Vec<Channel> {
        let command = self.command.as_ref().map(|_| Channel::Command);
        let webhook = self.webhook.as_ref().map(|_| Channel::Webhook);
        command.into_iter().chain(webhook).collect()
    }
}

/// A key of the `notify` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Command,
    Webhook,
}

super::json_name::display_as_json!(Channel);

/// What all that `serve` has started has cost in the last 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct DaySpend {
    /// US dollars.
    pub spent: f64,
    /// `serve.dailyBudget`, unless that is "none".
    pub cap: Option<f64>,
}

/// Something that keeps `serve` from work and belongs to no batch, such as a missing plan or a tracker that is down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServiceTrouble {
    /// What is affected, such as a plan's path.
    pub subject: String,
    /// What is wrong.
    pub message: String,
    /// When it was first found.
    pub since: Timestamp,
}

impl ServiceTrouble {
    #[doc(hidden)]
    pub fn new(subject: String, message: String, since: Timestamp) -> Self {
        Self {
            subject,
            message,
            since,
        }
    }
}
