//! Shows a batch as it runs: with a live board on a terminal, and as plain lines anywhere else.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use console::{Term, truncate_str};
use crossbeam_channel::RecvTimeoutError;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{Timestamp, tz::TimeZone};
use pi_actors::{BatchId, Client, Estimate, Event, EventType, JobId, Usage};
use serde::Deserialize;

use super::{CommandHints, colour, cost_of, elapsed, time_of_day};
use crate::output;

/// How often the live board is drawn.
const FRAME: Duration = Duration::from_millis(200);

/// Shows the batch's progress from the event `first_seq` on, and returns when its events end. A fault in reading them
/// is left for the caller to meet again.
pub(crate) fn progress(client: &Client, batch: &BatchId, first_seq: u64, hints: &CommandHints) {
    let terminal = Term::stderr();
    let bar = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()));
    if bar.is_hidden() {
        let zone = TimeZone::system();
        for event in client.events(batch, first_seq).map_while(Result::ok) {
            if let Some(line) = line(&event, false, hints) {
                output::note(&format!("{} {line}", time_of_day(event.at, &zone)));
            }
        }
        return;
    }
    let bar = output::BOARD.get_or_init(|| bar);
    let feed = client.events(batch, 1);
    let (events, arriving) = crossbeam_channel::bounded(256);
    std::thread::spawn(move || {
        for event in feed.map_while(Result::ok) {
            if events.send(event).is_err() {
                return;
            }
        }
    });
    let mut board = Board::default();
    let mut next_frame = Instant::now();
    loop {
        match arriving.recv_deadline(next_frame) {
            Ok(event) => {
                board.take(&event);
                if event.seq >= first_seq
                    && let Some(line) = line(&event, true, hints)
                {
                    bar.println(line);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return bar.finish_and_clear(),
        }
        if Instant::now() >= next_frame {
            let (rows, columns) = terminal.size();
            bar.set_message(board.draw(rows, columns));
            next_frame = Instant::now() + FRAME;
        }
    }
}

/// The line to print for an event, if it is worth one. With a board, only what the board would lose is printed.
fn line(event: &Event, has_board: bool, hints: &CommandHints) -> Option<String> {
    let word = match event.kind {
        EventType::BatchStarted => "batch",
        EventType::BatchResumed | EventType::BatchWaiting | EventType::ControlApplied => "note",
        EventType::JobFinished | EventType::JobBlocked | EventType::JobParked | EventType::JobQuarantined => {
            &event.status
        }
        EventType::ManagerReview | EventType::ManagerDecision => "manager",
        EventType::JobLanding if !has_board => "landing",
        EventType::AttemptRetryScheduled => "retry",
        EventType::ProviderTrouble | EventType::ProviderRecovered => "provider",
        EventType::JobEscalated => "escalate",
        EventType::BranchChanged => "branch",
        EventType::GoalProgress if !has_board => "goal",
        EventType::TryFinished if !has_board => "ended",
        EventType::WatchEpisode => "watch",
        EventType::AttemptStarted if !has_board => "started",
        EventType::JobSlow if !has_board => "slow",
        EventType::ThrottleDecision if !has_board => "throttle",
        _ => return None,
    };
    let subject = match &event.job_id {
        Some(job) => format!("{job}: "),
        None if event.kind == EventType::BatchStarted => format!("{} ", event.batch_id),
        None => String::new(),
    };
    let ending = match (event.kind, &event.job_id) {
        (EventType::JobFinished, _) => {
            let proof = event.data["proof"]
                .as_str()
                .map(|proof| format!("{proof}, "))
                .unwrap_or_default();
            let left = match estimate(event) {
                Some(left) if !has_board => format!("; {left}"),
                _ => String::new(),
            };
            format!(" ({proof}{}){left}", cost_of(spent(event)))
        }
        (EventType::JobBlocked, Some(job)) if event.data["changedTests"].is_array() => {
            format!("\n         {}", hints.command(&format!("show {job}")))
        }
        (EventType::JobBlocked, Some(job)) if event.data["waitingFor"] != "first-prompt" => {
            format!("\n         {}", hints.command(&format!("answer {job} TEXT")))
        }
        _ => String::new(),
    };
    let style = if event.job_id.is_some() && word != "started" {
        colour(word)
    } else {
        colour("queued")
    };
    Some(format!(
        "{:8} {subject}{}{ending}",
        style.for_stderr().apply_to(word),
        truncate_str(&event.message, 200, "…")
    ))
}

fn spent(event: &Event) -> Usage {
    Usage::deserialize(&event.data["usage"]).unwrap_or_default()
}

/// The event's estimate of the work that is left, or `None` once there is none.
fn estimate(event: &Event) -> Option<Estimate> {
    Estimate::deserialize(&event.data["estimate"])
        .ok()
        .filter(|left| left.seconds > 0)
}

/// A job as its latest event gave it.
struct JobOnBoard {
    state: String,
    spent: Usage,
}

/// What a job that is running or blocked is doing.
struct Busy {
    since: Timestamp,
    activity: String,
}

/// What the live board shows, as the batch's events add up to it.
#[derive(Default)]
struct Board {
    started: Option<Timestamp>,
    jobs: HashMap<JobId, JobOnBoard>,
    /// How many jobs are in each state.
    counts: BTreeMap<String, usize>,
    /// What the jobs have spent. Only its cost is kept right, and whether that is an estimate.
    spent: Usage,
    /// The jobs that are running or blocked.
    busy: BTreeMap<JobId, Busy>,
    /// The line on the throttle's latest decision.
    throttle: Option<String>,
    /// The line on the goal's latest progress.
    goal: Option<String>,
    /// The latest estimate of the work that is left.
    left: Option<Estimate>,
}

impl Board {
    fn take(&mut self, event: &Event) {
        self.started.get_or_insert(event.at);
        if event.kind == EventType::ThrottleDecision {
            self.throttle = Some(format!("throttle {}", event.message));
        }
        if event.kind == EventType::GoalProgress {
            self.goal = Some(event.message.clone());
        }
        if event.kind == EventType::JobFinished {
            self.left = estimate(event);
        }
        let Some(job) = &event.job_id else { return };
        let now = JobOnBoard {
            state: event.status.clone(),
            spent: spent(event),
        };
        if let Some(before) = self.jobs.insert(job.clone(), now) {
            self.counts.entry(before.state).and_modify(|count| *count -= 1);
            self.spent.cost = (self.spent.cost - before.spent.cost).max(0.0);
        }
        *self.counts.entry(event.status.clone()).or_default() += 1;
        self.spent += spent(event);
        if matches!(event.status.as_str(), "running" | "blocked") {
            let slow = if event.data["slow"] == true { "slow: " } else { "" };
            let busy = self.busy.entry(job.clone()).or_insert(Busy {
                since: event.at,
                activity: String::new(),
            });
            busy.activity = format!("{slow}{}", event.message);
        } else {
            self.busy.remove(job);
        }
    }

    /// The board's text, for a terminal of this size.
    fn draw(&self, rows: u16, columns: u16) -> String {
        let room = usize::from(rows).saturating_sub(5).clamp(1, 30);
        let width = self
            .busy
            .keys()
            .take(room)
            .map(|job| job.as_str().len())
            .max()
            .unwrap_or(0)
            .min(32);
        let mut lines = Vec::new();
        for (job, Busy { since, activity }) in self.busy.iter().take(room) {
            let JobOnBoard { state, spent } = &self.jobs[job];
            lines.push(format!(
                "{:8} {job:width$} {:>6} {:>7}  {activity}",
                colour(state).for_stderr().apply_to(state),
                elapsed(*since, None),
                cost_of(*spent)
            ));
        }
        if self.busy.len() > room {
            lines.push(format!("… and {} more", self.busy.len() - room));
        }
        lines.extend(self.throttle.clone());
        lines.extend(self.goal.clone());
        let left = self.left.map(|left| format!("; {left}")).unwrap_or_default();
        let counts: Vec<_> = self
            .counts
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(state, count)| format!("{count} {state}"))
            .collect();
        if let Some(started) = self.started {
            lines.push(format!(
                "{}; {}, {}{left}",
                counts.join(", "),
                elapsed(started, None),
                cost_of(self.spent)
            ));
        }
        lines
            .iter()
            .map(|line| truncate_str(line, usize::from(columns).saturating_sub(1), "…"))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
