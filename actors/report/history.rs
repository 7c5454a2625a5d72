//! Boils a batch's events down to what changed over time.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::model::{Decision, Event, EventType, JobId, Usage};

/// The shortest break that is worth cutting out of a timeline.
const SHORTEST_BREAK: SignedDuration = SignedDuration::from_secs(10);

/// A start and an end.
pub(super) type Period = (Timestamp, Timestamp);

/// A new count of a goal's findings, or a new score.
#[derive(Clone, Copy, Debug)]
pub(super) struct GoalStep {
    pub at: Timestamp,
    pub value: f64,
    /// What the batch had spent by then.
    pub spent: Usage,
}

/// What a batch's timeline and charts are drawn from.
#[derive(Clone, Debug)]
pub(super) struct History {
    pub start: Timestamp,
    /// The time of the latest event, or the later one that `close` was given.
    pub end: Timestamp,
    /// When the batch stood still, since no supervisor ran it or it waited for quota.
    pub breaks: Vec<Period>,
    /// What had been spent by each time.
    pub spend: Vec<(Timestamp, Usage)>,
    /// For each model, each change of the throttle's window, which is how many calls it allows at once.
    pub windows: BTreeMap<String, Vec<(Timestamp, usize)>>,
    /// When each job's work was waiting for a queue's branch, or being checked on it.
    pub landings: HashMap<JobId, Vec<Period>>,
    /// The manager's decisions, oldest first.
    pub decisions: Vec<Decision>,
    pub goal_steps: Vec<GoalStep>,
    /// For each break, the milliseconds of all those before it.
    before_break: Vec<i64>,
    /// What each job has spent, as its latest event gave it.
    by_job: HashMap<JobId, Usage>,
    /// The sum of `by_job`.
    by_all_jobs: Usage,
    /// When each landing began that has not ended yet.
    landing_since: HashMap<JobId, Timestamp>,
    /// The last time before `end` at which something happened.
    before_end: Timestamp,
    /// Whether the last event said that the owner has let go of the batch.
    has_let_go: bool,
}

impl History {
    pub(super) fn new(start: Timestamp) -> Self {
        Self {
            start,
            end: start,
            breaks: Vec::new(),
            spend: vec![(start, Usage::default())],
            windows: BTreeMap::new(),
            landings: HashMap::new(),
            decisions: Vec::new(),
            goal_steps: Vec::new(),
            before_break: Vec::new(),
            by_job: HashMap::new(),
            by_all_jobs: Usage::default(),
            landing_since: HashMap::new(),
            before_end: start,
            has_let_go: false,
        }
    }

    /// Takes in the next event.
    pub(super) fn take(&mut self, event: &Event) {
        // The wall clock can be set back.
        if event.at > self.end {
            self.before_end = self.end;
            self.end = event.at;
        }
        let at = self.end;
        let quiet = (self.before_end, self.end);
        // A supervisor that was killed did not say that it let go.
        let goes_on = self.has_let_go || event.kind == EventType::BatchResumed;
        if goes_on && at.duration_since(quiet.0) >= SHORTEST_BREAK && self.breaks.last() != Some(&quiet) {
            self.before_break.push(self.stood_still_until(quiet.0));
            self.breaks.push(quiet);
        }
        self.has_let_go = matches!(
            event.kind,
            EventType::BatchPaused | EventType::BatchInterrupted | EventType::BatchFinished
        );
        let usage = Usage::deserialize(&event.data["usage"]).unwrap_or_default();
        match &event.job_id {
            Some(job) => self.job_event(job, event.kind, usage),
            None => self.spent(usage),
        }
        match (event.kind, event.data["model"].as_str(), event.data["window"].as_u64()) {
            (EventType::ThrottleDecision, Some(model), Some(window)) => self
                .windows
                .entry(model.to_owned())
                .or_default()
                .push((at, window as usize)),
            (EventType::GoalProgress, ..) => {
                if let Some(value) = event.data["findings"].as_f64().or(event.data["score"].as_f64()) {
                    self.goal_steps.push(GoalStep {
                        at,
                        value,
                        spent: usage,
                    });
                }
            }
            (EventType::ManagerDecision, ..) => self.decisions.extend(Decision::deserialize(&event.data)),
            _ => {}
        }
    }

    /// Ends the history. Call it after the last event, with what the batch has spent by `end`.
    pub(super) fn close(&mut self, end: Timestamp, spent: Usage) {
        self.end = self.end.max(end);
        self.spent(spent);
        for (job, since) in std::mem::take(&mut self.landing_since) {
            self.landings.entry(job).or_default().push((since, self.end));
        }
    }

    /// Takes in what an event of one job says of its spending and its landing.
    fn job_event(&mut self, job: &JobId, kind: EventType, usage: Usage) {
        if usage != Usage::default() {
            let before = self.by_job.insert(job.clone(), usage).unwrap_or_default();
            self.by_all_jobs += usage.since(before);
            self.spent(self.by_all_jobs);
        }
        match kind {
            EventType::JobLanding => {
                self.landing_since.insert(job.clone(), self.end);
            }
            EventType::JobActivity | EventType::ControlApplied => {}
            _ => {
                if let Some(since) = self.landing_since.remove(job) {
                    self.landings.entry(job.clone()).or_default().push((since, self.end));
                }
            }
        }
    }

    /// Records that at least this much has been spent. Every figure is only a lower bound: the jobs' sum leaves the
    /// manager out, and the batch's own figure comes seldom.
    fn spent(&mut self, at_least: Usage) {
        let known = self.spend.last().map(|(_, known)| *known).unwrap_or_default();
        let mut now = known;
        now.tokens = known.tokens.max(at_least.tokens);
        now.cost = known.cost.max(at_least.cost);
        if now != known {
            self.spend.push((self.end, now));
        }
    }

    /// Milliseconds from the start to this time, without the breaks.
    pub(super) fn offset(&self, at: Timestamp) -> i64 {
        let at = at.clamp(self.start, self.end);
        at.as_millisecond() - self.start.as_millisecond() - self.stood_still_until(at)
    }

    /// The milliseconds of breaks before this time.
    pub(super) fn stood_still_until(&self, at: Timestamp) -> i64 {
        let Some(latest) = self.breaks.partition_point(|(from, _)| *from < at).checked_sub(1) else {
            return 0;
        };
        let (from, to) = self.breaks[latest];
        self.before_break[latest] + at.min(to).as_millisecond() - from.as_millisecond()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(number).unwrap()
    }

    /// Each event is its second, its type, its job, and the tokens of that job or of the batch.
    fn history(events: &[(i64, EventType, Option<&str>, u64)]) -> History {
        let mut history = History::new(second(0));
        for &(at, kind, job, tokens) in events {
            let event = json!({
                "schemaVersion": 1, "seq": 0, "at": second(at), "type": kind, "batchId": "batch", "jobId": job,
                "status": "", "message": "", "data": {"usage": {"tokens": tokens, "cost": 0.0}},
            });
            history.take(&serde_json::from_value(event).unwrap());
        }
        history
    }

    #[test]
    fn spend_adds_the_jobs_up_and_never_counts_a_call_twice() {
        let history = history(&[
            (1, EventType::JobActivity, Some("a"), 100),
            (2, EventType::JobActivity, Some("b"), 50),
            (3, EventType::ThrottleDecision, None, 250),
            (4, EventType::JobFinished, Some("a"), 200),
            (5, EventType::JobFinished, Some("b"), 70),
        ]);
        assert_eq!(
            history.spend.iter().map(|(_, spent)| spent.tokens).collect::<Vec<_>>(),
            [0, 100, 150, 250, 270]
        );
    }

    #[test]
    fn a_night_with_no_supervisor_takes_no_room_and_a_quiet_tool_does() {
        let history = history(&[
            (60, EventType::JobActivity, Some("a"), 0),
            (61, EventType::BatchPaused, None, 0),
            (30_000, EventType::ControlApplied, None, 0),
            (30_000, EventType::BatchResumed, None, 0),
            (30_005, EventType::JobActivity, Some("a"), 0),
            (90_000, EventType::BatchResumed, None, 0),
            (90_002, EventType::BatchFinished, None, 0),
        ]);
        assert_eq!(
            [60, 500, 30_005, 90_002].map(|at| history.offset(second(at))),
            [60_000, 61_000, 66_000, 68_000]
        );
    }

    #[test]
    fn a_landing_lasts_through_its_checks_until_the_job_moves_on() {
        let history = history(&[
            (1, EventType::JobLanding, Some("a"), 0),
            (2, EventType::JobActivity, Some("a"), 0),
            (5, EventType::JobFinished, Some("a"), 0),
        ]);
        assert_eq!(history.landings[&"a".into()], [(second(1), second(5))]);
    }
}
