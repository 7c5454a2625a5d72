//! Turns what a watch observes into episodes. One fact raises one episode, however often it is seen.

use jiff::Timestamp;

use crate::{
    Cursor, Episode, EpisodeKind, EpisodeState, Health, ResultCard, Route, Span, WakeDelivery, WatchControl, WatchKind,
    WatchRecord, WatchState, text::tail,
};

/// The most episodes that a watch keeps. To make room, the oldest settled one goes, or else the oldest.
const MOST_EPISODES: usize = 100;
/// How many bytes of evidence a watch keeps.
pub const EVIDENCE: usize = 2000;

/// What one look at the watched work found. It says how things are, not what changed, so taking it in twice does no
/// harm.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub finding: Finding,
    /// The last lines, without colour codes.
    pub evidence: String,
    /// When the evidence last changed.
    pub active_at: Option<Timestamp>,
    pub cursor: Cursor,
    /// When to look again even if nothing changes.
    pub again_at: Option<Timestamp>,
    /// Whether the look read only what was added to a log, so that what earlier lines said still stands.
    pub reads_on: bool,
}

/// What one look says about the watched work.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Finding {
    /// There is no evidence yet.
    #[default]
    Nothing,
    Running,
    /// The work has not ended, and cannot go on without a person. The text says why.
    Halted(String),
    /// The work succeeded. The text says what showed it, and becomes the episode's summary.
    Succeeded(String),
    /// The work failed. The text says what showed it, and becomes the episode's summary.
    Failed(String),
    /// The watch could not read the evidence, for this reason. That says nothing of the work.
    Unreadable(String),
}

impl Observation {
    /// Makes an observation of a source that is read whole at each look. The work counts as active when the evidence
    /// differs from the last.
    pub fn of(watch: &WatchRecord, finding: Finding, evidence: String, now: Timestamp) -> Self {
        let changed = watch.status.last_activity_at.is_none() || tail(&evidence, EVIDENCE) != watch.status.evidence;
        let active_at = if changed {
            Some(now)
        } else {
            watch.status.last_activity_at
        };
        Self {
            finding,
            evidence,
            active_at,
            cursor: Cursor::default(),
            again_at: Some(now + watch.spec.interval()),
            reads_on: false,
        }
    }
}

impl WatchRecord {
    /// Whether the watch is active and its work has not ended, so that there is still something to learn.
    pub fn is_live(&self) -> bool {
        self.status.control == WatchControl::Active && !self.status.state.has_ended()
    }

    /// Takes in an observation: updates the watch's evidence, health and state, and raises the episodes that are due.
    pub fn see(&mut self, observation: &Observation, now: Timestamp) {
        if !self.is_live() {
            return;
        }
        self.cursor.clone_from(&observation.cursor);
        self.status.evidence = tail(&observation.evidence, EVIDENCE);
        self.status.last_activity_at = observation.active_at.max(self.status.last_activity_at);
        if let Some(at) = observation.active_at.filter(|at| *at > self.quiet_since) {
            self.quiet_since = at;
            self.spells.remove(&EpisodeKind::Silence);
        }
        let fault = if let Finding::Unreadable(why) = &observation.finding {
            Some(why.clone())
        } else {
            None
        };
        self.status.health = if fault.is_some() { Health::Degraded } else { Health::Ok };
        self.status.health_reason.clone_from(&fault);
        self.set_condition(EpisodeKind::Degraded, fault, now);
        if self.status.kind == WatchKind::Run {
            let halt = if let Finding::Halted(why) = &observation.finding {
                Some(why.clone())
            } else {
                None
            };
            self.set_condition(EpisodeKind::Blocker, halt, now);
        }
        let is_set = matches!(self.status.kind, WatchKind::Group | WatchKind::Obligation);
        match &self.settled(observation, now) {
            Finding::Nothing | Finding::Unreadable(_) => self.status.state = WatchState::Unknown,
            Finding::Running | Finding::Halted(_) => self.status.state = WatchState::Running,
            Finding::Succeeded(how) if is_set => self.end(WatchState::Succeeded, EpisodeKind::Ready, how, now),
            Finding::Succeeded(how) => self.end(WatchState::Succeeded, EpisodeKind::Succeeded, how, now),
            Finding::Failed(how) => self.end(WatchState::Failed, EpisodeKind::Failed, how, now),
        }
    }

    /// The finding, with a success held back until it has lasted for `settle`.
    fn settled(&mut self, Observation { finding, reads_on, .. }: &Observation, now: Timestamp) -> Finding {
        let Some(settle) = self.spec.settle else {
            return finding.clone();
        };
        self.settling = match (self.settling.take(), finding) {
            (None, Finding::Succeeded(how)) => Some((now + settle.0, how.clone())),
            (settling, Finding::Succeeded(_)) => settling,
            (settling, Finding::Running | Finding::Unreadable(_)) if *reads_on => settling,
            _ => None,
        };
        match (&self.settling, finding) {
            (None, _) | (_, Finding::Unreadable(_)) => finding.clone(),
            (Some((at, how)), _) if *at <= now => Finding::Succeeded(format!("{how}, and that held for {settle}")),
            _ => Finding::Running,
        }
    }

    /// Records how the work ended, and raises the episode for that.
    fn end(&mut self, state: WatchState, kind: EpisodeKind, summary: &str, now: Timestamp) {
        self.status.state = state;
        self.status.result = Some(ResultCard {
            state,
            summary: summary.to_owned(),
            at: now,
        });
        self.raise(kind, summary.to_owned(), now);
    }

    /// Raises an episode when a condition begins to hold, and not again until it has ceased to. `holds` is the
    /// episode's summary while the condition holds, and `None` otherwise.
    pub fn set_condition(&mut self, kind: EpisodeKind, holds: Option<String>, now: Timestamp) {
        match holds {
            Some(summary) if self.spells.insert(kind) => self.raise(kind, summary, now),
            Some(_) => {}
            None => {
                self.spells.remove(&kind);
            }
        }
    }

    /// Adds a new episode and opens it.
    fn raise(&mut self, kind: EpisodeKind, summary: String, now: Timestamp) {
        let episode = Episode {
            episode_id: format!("{}-{}", self.status.key, self.serial + 1),
            kind,
            state: EpisodeState::Open,
            delivery: WakeDelivery::Pending,
            routes: [].into(),
            wake_id: String::new(),
            opened_at: now,
            defer_until: None,
            summary,
            evidence: self.status.evidence.clone(),
        };
        let episodes = &mut self.status.episodes;
        if episodes.len() >= MOST_EPISODES {
            let oldest_settled = episodes.iter().position(|episode| episode.state.is_settled());
            episodes.remove(oldest_settled.unwrap_or(0));
        }
        episodes.push(episode);
        self.open(self.status.episodes.len() - 1);
    }

    /// Opens the episode at this position, with a new wake that is pending on each route.
    fn open(&mut self, episode: usize) {
        self.serial += 1;
        let episode = &mut self.status.episodes[episode];
        episode.routes = [(Route::Subscriber, WakeDelivery::Pending)].into();
        if self.notifies {
            episode.routes.insert(Route::Notify, WakeDelivery::Pending);
        }
        episode.wake_id = format!("{}-wake{}", self.status.key, self.serial);
        episode.state = EpisodeState::Open;
        episode.delivery = WakeDelivery::Pending;
        episode.defer_until = None;
    }

    /// When the deadline's episode is due, if it is still to be raised.
    fn deadline_due(&self) -> Option<Timestamp> {
        // An obligation that is ready is still owed.
        let is_owed = self.status.kind == WatchKind::Obligation && self.status.state == WatchState::Succeeded;
        let is_still_to_raise = (self.is_live() || is_owed) && !self.spells.contains(&EpisodeKind::Deadline);
        if is_still_to_raise {
            self.status.deadline_at
        } else {
            None
        }
    }

    /// When the episode for silence is due, and after how long a silence, if it is still to be raised.
    fn silence_due(&self) -> Option<(Timestamp, Span)> {
        // A watch that cannot see does not know that the work is silent.
        let counts = self.is_live() && self.status.health == Health::Ok && !self.spells.contains(&EpisodeKind::Silence);
        if !counts {
            return None;
        }
        let silence = self.spec.silence?;
        Some((self.quiet_since + silence.0, silence))
    }

    /// The next time at which time alone changes something.
    pub fn next_tick(&self) -> Option<Timestamp> {
        if self.status.control != WatchControl::Active {
            return None;
        }
        let deferred = self.status.episodes.iter().filter_map(|episode| episode.defer_until);
        let silence = self.silence_due().map(|(at, _)| at);
        deferred.chain(self.deadline_due()).chain(silence).min()
    }

    /// Raises the episodes for a deadline or a silence that are due, and reopens deferred episodes whose time has come.
    pub fn tick(&mut self, now: Timestamp) {
        if self.status.control != WatchControl::Active {
            return;
        }
        if let Some(at) = self.deadline_due().filter(|at| *at <= now) {
            self.set_condition(
                EpisodeKind::Deadline,
                Some(format!("its deadline passed at {at:.0}")),
                now,
            );
        }
        if let Some((_, silence)) = self.silence_due().filter(|(at, _)| *at <= now) {
            self.set_condition(
                EpisodeKind::Silence,
                Some(format!("nothing has changed for {silence}")),
                now,
            );
        }
        for episode in 0..self.status.episodes.len() {
            if self.status.episodes[episode]
                .defer_until
                .is_some_and(|until| until <= now)
            {
                self.open(episode);
            }
        }
    }
}
