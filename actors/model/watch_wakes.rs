//! What becomes of an episode: its wake's delivery, the response to it, and the controls that call a wake back.

use jiff::Timestamp;

use crate::{
    Episode, EpisodeKind, EpisodeState, ErrorCode, Response, Result, ResultCard, Route, SCHEMA_VERSION, Wake,
    WakeDelivery, WatchControl, WatchRecord,
};

impl Episode {
    /// Changes how far the wake got on each route, and updates `delivery` to the furthest.
    fn update_routes(&mut self, change: impl Fn(Route, WakeDelivery) -> WakeDelivery) {
        for (route, delivery) in self.routes.iter_mut() {
            *delivery = change(*route, *delivery);
        }
        self.delivery = self.routes.values().copied().max().unwrap_or(WakeDelivery::Pending);
    }

    /// Moves the wake from one state of delivery to another, on each route where it is in the first.
    fn change_delivery(&mut self, from: WakeDelivery, to: WakeDelivery) {
        self.update_routes(|_, delivery| if delivery == from { to } else { delivery });
    }
}

impl WatchRecord {
    /// The wakes that are due on a route. One that was only sent is due again: nothing proves that it arrived.
    pub fn wakes(&self, route: Route) -> Vec<Wake> {
        let is_due = |episode: &&Episode| {
            self.status.control == WatchControl::Active
                && episode.state == EpisodeState::Open
                && matches!(
                    episode.routes.get(&route),
                    Some(WakeDelivery::Pending | WakeDelivery::Sent)
                )
        };
        let wake = |episode: &Episode| Wake {
            schema_version: SCHEMA_VERSION,
            wake_id: episode.wake_id.clone(),
            watch_id: self.status.watch_id.clone(),
            episode_id: episode.episode_id.clone(),
            kind: episode.kind,
            at: episode.opened_at,
            message: episode.summary.clone(),
            objective: self.status.objective.clone(),
            evidence: episode.evidence.clone(),
        };
        self.status.episodes.iter().filter(is_due).map(wake).collect()
    }

    /// Notes how far a wake got. Proof of delivery always counts; anything else only while the wake is due.
    pub fn record_delivery(&mut self, wake: &str, route: Route, mut reached: WakeDelivery) {
        if reached != WakeDelivery::Delivered && !self.wakes(route).iter().any(|due| due.wake_id == wake) {
            if reached == WakeDelivery::Sent {
                return;
            }
            reached = WakeDelivery::Withdrawn;
        }
        for episode in self
            .status
            .episodes
            .iter_mut()
            .filter(|episode| episode.wake_id == wake)
        {
            episode.update_routes(|on, was| {
                if on == route && was != WakeDelivery::Delivered {
                    reached
                } else {
                    was
                }
            });
        }
    }

    /// Whether a process still has something to do for the watch: a look, a timer or a notification.
    pub fn needs_an_observer(&self) -> bool {
        self.is_live() || self.next_tick().is_some() || !self.wakes(Route::Notify).is_empty()
    }

    /// Applies a response to an episode. Settling the episode that ended the watch also closes the watch.
    pub fn respond(&mut self, id: &str, response: Response, until: Option<Timestamp>, now: Timestamp) -> Result<()> {
        let refusal = |cause: String| Err(ErrorCode::Usage.because(cause));
        let is_closed = self.status.control == WatchControl::Closed;
        let episode = self.status.episodes.iter_mut().find(|episode| episode.episode_id == id);
        let episode = episode.ok_or_else(|| ErrorCode::NotFound.because(format!("there is no episode `{id}`")))?;
        let state = match (response, until) {
            (Response::Defer, None) => return refusal("`defer` needs a time to defer until".into()),
            (Response::Defer, Some(until)) if until <= now => return refusal(format!("{until:.0} has passed")),
            (Response::Defer, _) if is_closed => return refusal("its watch is closed, and can wake nobody".into()),
            (Response::Defer, _) => EpisodeState::Deferred,
            (_, Some(_)) => return refusal("only `defer` takes a time".into()),
            (Response::Received, _) => EpisodeState::Received,
            (Response::Investigating, _) => EpisodeState::Investigating,
            (Response::Resolved, _) => EpisodeState::Resolved,
            (Response::Dismiss, _) => EpisodeState::Dismissed,
        };
        // A response may be repeated late. That must not reopen an episode that is settled.
        if episode.state.is_settled() && !state.is_settled() {
            return if until.is_some() {
                refusal(format!("episode {id} is already {}", episode.state))
            } else {
                Ok(())
            };
        }
        episode.state = state;
        episode.defer_until = until;
        episode.change_delivery(WakeDelivery::Pending, WakeDelivery::Withdrawn);
        let is_last = matches!(
            episode.kind,
            EpisodeKind::Succeeded | EpisodeKind::Failed | EpisodeKind::Ready
        );
        if is_last && state.is_settled() {
            self.steer(WatchControl::Closed, None, now)
        } else {
            Ok(())
        }
    }

    /// Pauses, resumes or closes the watch. If `expected` is given, it must be the watch's present control revision.
    pub fn steer(&mut self, wanted: WatchControl, expected: Option<u64>, now: Timestamp) -> Result<()> {
        let status = &mut self.status;
        if let Some(expected) = expected.filter(|expected| *expected != status.control_revision) {
            return Err(ErrorCode::Usage.because(format!(
                "watch {} has changed: it is {} at controlRevision {}, not {expected}",
                status.watch_id, status.control, status.control_revision
            )));
        }
        match status.control {
            control if control == wanted => return Ok(()),
            WatchControl::Closed => {
                return Err(ErrorCode::Usage.because(format!("watch {} is closed; register it anew", status.watch_id)));
            }
            _ => {}
        }

        status.control = wanted;
        status.control_revision += 1;
        for episode in &mut status.episodes {
            match wanted {
                WatchControl::Active if episode.state != EpisodeState::Open => {}
                WatchControl::Active => episode.change_delivery(WakeDelivery::Withdrawn, WakeDelivery::Pending),
                _ => episode.change_delivery(WakeDelivery::Pending, WakeDelivery::Withdrawn),
            }
        }
        if wanted == WatchControl::Closed {
            status.result.get_or_insert(ResultCard {
                state: status.state,
                summary: "it was closed".into(),
                at: now,
            });
        }
        // Nobody was listening during a pause, so silence counts from now.
        self.quiet_since = now;
        Ok(())
    }
}
