//! Checks the `serve` and `notify` tables, for the rules that their types cannot express.

use std::time::Duration;

use super::timetable::Timetable;
use crate::{
    input::{locate::KeyPath, source::Fault},
    model::{CommandLine, Config, TrackerConfig},
};

pub(crate) fn check(config: &Config) -> Result<(), Fault> {
    let serve = &config.serve;
    if serve.daily_budget.dollars().is_some_and(|dollars| dollars <= 0.0) {
        return Err(Fault(KeyPath::of("serve.dailyBudget"), "must be more than 0".into()));
    }
    let is_a_web_address =
        |url: &String| url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
    if !config.notify.webhook.iter().all(is_a_web_address) {
        let cause = "must be a URL that starts with https:// or http://";
        return Err(Fault(KeyPath::of("notify.webhook"), cause.into()));
    }
    for (index, schedule) in serve.schedules.iter().enumerate() {
        if let Err(fault) = Timetable::of(schedule) {
            let key = KeyPath::of("serve.schedules").index(index).key(fault.key);
            return Err(Fault(key, fault.cause));
        }
    }
    for (index, tracker) in serve.trackers.iter().enumerate() {
        // The issues of a `command` are known by their ids and their plan.
        let has_the_plan_too = |other: &TrackerConfig| other.command.is_some() && other.plan == tracker.plan;
        if tracker.command.is_some() && serve.trackers[..index].iter().any(has_the_plan_too) {
            let cause = "two trackers with a `command` cannot share a plan; give each a copy";
            return Err(Fault(
                KeyPath::of("serve.trackers").index(index).key("plan"),
                cause.into(),
            ));
        }
        check_tracker(tracker).map_err(|fault| fault.under(&KeyPath::of("serve.trackers").index(index)))?;
    }
    Ok(())
}

fn check_tracker(tracker: &TrackerConfig) -> Result<(), Fault> {
    let fault = |key, cause: &str| Err(Fault(KeyPath::of(key), cause.into()));
    let is_empty = |command: &Option<CommandLine>| match command {
        Some(CommandLine::Shell(script)) => script.trim().is_empty(),
        Some(CommandLine::Words(words)) => words.is_empty(),
        None => false,
    };
    let label = tracker.label.as_deref();
    if label.is_some() == tracker.command.is_some() {
        fault("label", "a tracker needs either `label` or `command`")
    } else if label.is_some_and(|label| label.trim().is_empty() || label.contains(',')) {
        fault("label", "must name one label, with no comma")
    } else if is_empty(&tracker.command) {
        fault("command", "must name a command")
    } else if is_empty(&tracker.report) {
        fault("report", "must name a command")
    } else if label.is_some() && tracker.report.is_some() {
        fault("report", "goes with `command`; a GitHub issue gets a comment")
    } else if tracker.every.0 < Duration::from_millis(100) {
        fault("every", "must be 100ms or more")
    } else if tracker.budget.is_some_and(|dollars| dollars <= 0.0) {
        fault("budget", "must be more than 0")
    } else {
        Ok(())
    }
}
