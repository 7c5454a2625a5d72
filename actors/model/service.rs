//! The `serve` and `notify` tables, and what `serve` tells its clients about itself.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommandLine, CostBudget, Span, WatchSpec, defaults::built_in};

/// The `serve` table: the work that `serve` starts by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ServeConfig {
    /// Plan files to run. Each runs once, and again whenever its content changes.
    pub plans: Vec<PathBuf>,
    /// A folder from which `serve` takes plan files to run.
    pub inbox: Option<PathBuf>,
    /// Watches for `serve` to follow.
    pub watches: Vec<WatchSpec>,
    /// Plans to run on a schedule.
    pub schedules: Vec<ScheduleConfig>,
    /// Issue trackers whose issues `serve` runs.
    pub trackers: Vec<TrackerConfig>,
    /// More project folders to serve, each with its own settings and state.
    pub projects: Vec<PathBuf>,
    /// The most US dollars that all the work of `serve` may cost in any 24 hours, or "none".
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
    /// When the plan runs, as in a crontab, such as "30 2 * * 1-5".
    pub cron: Option<String>,
    /// The time from one run's start to the next, in place of `cron`.
    pub every: Option<Span>,
    /// The time zone of `cron`, such as "Europe/Paris". The default is this machine's.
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
    /// A command that prints the issues as JSON Lines. Use it in place of `label`.
    pub command: Option<CommandLine>,
    /// A command that gets each issue's outcome as JSON on stdin. It goes with `command`.
    pub report: Option<CommandLine>,
    /// How often the tracker is asked for issues. The default is 30s.
    #[serde(default = "TrackerConfig::every")]
    pub every: Span,
    /// The most US dollars that each issue may cost. The default is 10.
    pub budget: Option<f64>,
    /// Whether each issue's work is pushed, and gets a pull request.
    #[serde(default)]
    pub publish: bool,
}

impl TrackerConfig {
    /// The default of `every`.
    fn every() -> Span {
        Span(Duration::from_secs(30))
    }
}

/// The `notify` table: how you are told of events that need a person.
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
        let mut channels = Vec::new();
        if self.command.is_some() {
            channels.push(Channel::Command);
        }
        if self.webhook.is_some() {
            channels.push(Channel::Webhook);
        }
        channels
    }
}

/// A key of the `notify` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Command,
    Webhook,
}

super::written::display_as_json!(Channel);

/// The cost, over the last 24 hours, of all the work that `serve` has started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct DaySpend {
    /// What was spent, in US dollars.
    pub spent: f64,
    /// The limit: `serve.dailyBudget`, unless that is "none".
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
