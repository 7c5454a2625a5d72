//! When a schedule's runs are due. Nothing here reads a clock.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{Timestamp, tz::TimeZone};

use crate::model::ScheduleConfig;

/// A clock that is set back by less than this repeats no run of a `cron`. A larger step means that the clock had been
/// wrong.
const LARGEST_CORRECTION: Duration = Duration::from_secs(3 * 3600);

/// When a schedule runs: by a cron pattern in a time zone, or at a fixed interval.
#[derive(Clone, Debug)]
pub(crate) enum Timetable {
    Cron { pattern: Box<Cron>, zone: TimeZone },
    Every(Duration),
}

/// What is wrong with one key of a schedule.
#[derive(Debug)]
pub(crate) struct TimetableFault {
    pub key: &'static str,
    pub cause: String,
}

impl Timetable {
    pub(crate) fn of(schedule: &ScheduleConfig) -> Result<Self, TimetableFault> {
        let fault = |key, cause: String| TimetableFault { key, cause };
        let zone = match &schedule.time_zone {
            Some(name) => TimeZone::get(name).map_err(|_| {
                fault(
                    "timeZone",
                    format!("`{name}` is no time zone; write one such as \"Europe/Paris\""),
                )
            })?,
            None => TimeZone::system(),
        };
        match (&schedule.cron, schedule.every) {
            (Some(_), Some(_)) | (None, None) => Err(fault("cron", "a schedule needs either `cron` or `every`".into())),
            (None, Some(every)) if every.0 < Duration::from_secs(1) => Err(fault("every", "must be 1s or more".into())),
            (None, Some(every)) => Ok(Self::Every(every.0)),
            (Some(written), None) => {
                // With this rule, a change of daylight saving time is handled as the usual cron handles it.
                let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
                let pattern = parser.parse(written).map_err(|cause| {
                    fault(
                        "cron",
                        format!("`{written}` is not a pattern such as \"30 2 * * 1-5\": {cause}"),
                    )
                })?;
                let pattern = Box::new(pattern);
                let timetable = Self::Cron { pattern, zone };
                match timetable.next_after(Timestamp::UNIX_EPOCH) {
                    Some(_) => Ok(timetable),
                    None => Err(fault("cron", format!("`{written}` names no day that there is"))),
                }
            }
        }
    }

    /// The time to count from for a new schedule. An `every` runs at once, and a `cron` waits for its time.
    pub(crate) fn beginning(&self, now: Timestamp) -> Timestamp {
        match self {
            Self::Cron { .. } => now,
            Self::Every(interval) => now - *interval,
        }
    }

    /// When the run is due that follows the one at `last`. It is in the past if a run was missed.
    pub(crate) fn next_after(&self, last: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron { pattern, zone } => {
                let next = pattern.find_next_occurrence(&last.to_zoned_datetime(zone.clone()), false);
                next.ok().map(|next| next.timestamp())
            }
            Self::Every(interval) => last.checked_add(*interval).ok(),
        }
    }

    /// The time to count from once the run that was due at `due` has started. That one run stands for every run that
    /// was missed.
    pub(crate) fn counted_from(&self, due: Timestamp, now: Timestamp) -> Timestamp {
        let has_missed_another = self.next_after(due).is_some_and(|next| next <= now);
        if has_missed_another { now } else { due }
    }

    /// Whether the clock was set back so far that waiting for it to reach `last` again would skip runs.
    pub(crate) fn is_ahead_of_the_clock(&self, last: Timestamp, now: Timestamp) -> bool {
        match self {
            Self::Cron { .. } => last > now + LARGEST_CORRECTION,
            Self::Every(_) => last > now,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn timetable(mut keys: Value) -> Result<Timetable, TimetableFault> {
        keys["plan"] = json!("plan.toml");
        Timetable::of(&serde_json::from_value(keys).unwrap())
    }

    /// The starts of runs on a clock that begins at each of these times in turn, and runs for so many hours from it.
    fn starts(keys: Value, stretches: &[(&str, u32)]) -> Vec<String> {
        let timetable = timetable(keys).unwrap();
        let mut last = timetable.beginning(stretches[0].0.parse().unwrap());
        let mut starts = Vec::new();
        for (from, hours) in stretches {
            for minute in 0..hours * 60 {
                let now = from.parse::<Timestamp>().unwrap() + MINUTE * minute;
                if timetable.is_ahead_of_the_clock(last, now) {
                    last = now;
                }
                if let Some(due) = timetable.next_after(last).filter(|due| *due <= now) {
                    starts.push(now.strftime("%m-%d %H:%M").to_string());
                    last = timetable.counted_from(due, now);
                }
            }
        }
        starts
    }

    fn nightly() -> Value {
        json!({"cron": "30 2 * * *", "timeZone": "Europe/Paris"})
    }

    #[test]
    fn a_time_that_daylight_saving_skips_or_repeats_has_one_run() {
        let spring = starts(nightly(), &[("2025-03-29T00:00Z", 72)]);
        assert_eq!(spring, ["03-29 01:30", "03-30 01:00", "03-31 00:30"]);
        let autumn = starts(nightly(), &[("2025-10-25T00:00Z", 72)]);
        assert_eq!(autumn, ["10-25 00:30", "10-26 00:30", "10-27 01:30"]);
    }

    #[test]
    fn the_runs_that_a_jump_forward_misses_are_made_up_once() {
        let clock = [("2025-01-01T00:00Z", 2), ("2025-01-09T12:00Z", 24)];
        assert_eq!(starts(nightly(), &clock), ["01-01 01:30", "01-09 12:00", "01-10 01:30"]);
        let every = starts(json!({"every": "20h"}), &clock);
        assert_eq!(every, ["01-01 00:00", "01-09 12:00", "01-10 08:00"]);
    }

    #[test]
    fn a_small_step_back_repeats_no_run_and_a_large_one_stalls_none() {
        let corrected = [("2025-01-01T00:00Z", 2), ("2025-01-01T01:00Z", 5)];
        assert_eq!(starts(nightly(), &corrected), ["01-01 01:30"]);
        let was_wrong = [("2031-06-01T00:00Z", 2), ("2025-01-01T12:00Z", 24)];
        assert_eq!(starts(nightly(), &was_wrong), ["06-01 00:30", "01-02 01:30"]);
    }

    #[test]
    fn a_schedule_that_cannot_work_is_refused_by_its_key() {
        for (keys, key) in [
            (json!({}), "cron"),
            (json!({"cron": "@daily", "every": "1h"}), "cron"),
            (json!({"cron": "nightly"}), "cron"),
            (json!({"cron": "0 0 30 2 *"}), "cron"),
            (json!({"every": "0s"}), "every"),
            (json!({"cron": "@daily", "timeZone": "Mars/Olympus"}), "timeZone"),
        ] {
            assert_eq!(timetable(keys).unwrap_err().key, key);
        }
    }
}
