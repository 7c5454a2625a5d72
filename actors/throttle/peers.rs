//! What one user's supervisors tell each other about a model at one endpoint, so that they keep to one limit.
//!
//! They take turns at a small file. Each says how it stands, and decides by itself with all that in view.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{Moment, Now, Weight};

/// How often the file is read while a call of ours waits and there are peers.
const POLL_BESIDE_PEERS: Duration = Duration::from_millis(15);
/// How often the file is read at any other time while calls wait or are in flight.
const POLL_ALONE: Duration = Duration::from_millis(500);
/// How long a peer may be silent before it is taken to be suspended, and loses its place in line.
const KEEPS_ITS_PLACE_MS: i64 = 1500;
/// How long a peer may be silent before its calls in flight no longer count.
const KEEPS_ITS_CALLS_MS: i64 = 10_000;
/// How many of the latest calls the board lists.
const MOST_CALLS_KEPT: usize = 128;

/// The content of the shared file. Times are wall-clock milliseconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Board {
    members: BTreeMap<String, Member>,
    /// The size of the window that all members share.
    limit: usize,
    /// The time until which the provider gets no call.
    held_until: i64,
    /// How many calls there have been.
    count: u64,
    /// The latest calls, each with the time at which it was granted.
    calls: Vec<(i64, Weight)>,
}

/// What one supervisor last wrote about itself.
#[derive(Serialize, Deserialize)]
struct Member {
    /// When it wrote this.
    seen: i64,
    /// How many calls it has in flight.
    flying: usize,
    /// The supervisor's next call that waits, with that call's place in line.
    waiting: Option<(i64, Weight)>,
}

/// This supervisor's state for one model, to be written to the board.
#[derive(Default)]
pub(super) struct Own {
    /// How many calls this supervisor has in flight.
    pub flying: usize,
    /// The next call that waits, with its place in line.
    pub waiting: Option<(Moment, Weight)>,
    /// The size of this supervisor's window.
    pub limit: usize,
    /// The moment until which this supervisor gives the provider no call.
    pub held_until: Moment,
    /// The calls that have been granted since the board was last written.
    pub taken: Vec<Weight>,
}

/// The other supervisors' state for one model, as read from the board.
pub(super) struct Others {
    /// How many calls they have in flight together.
    pub flying: usize,
    /// The next waiting call of each of them, with its place in line.
    pub waiting: Vec<(Moment, Weight)>,
    /// The window, if one of them has changed it.
    pub limit: Option<usize>,
    /// The moment until which the provider gets no call from any member.
    pub held_until: Moment,
    /// The calls that they have made since this supervisor last wrote, each with its time.
    pub taken: Vec<(Moment, Weight)>,
}

/// This supervisor, as one of a board's members.
pub(super) struct Membership {
    /// This supervisor's key among the board's members.
    pub name: String,
    /// The board's window when this supervisor last wrote there.
    limit: usize,
    /// The board's count of calls when this supervisor last wrote there, or `None` if it never has.
    count: Option<u64>,
    /// This supervisor's own window when it last wrote to the board.
    own_limit: usize,
    /// When the board is next to be read, or `None` while this supervisor has no calls.
    pub next_look: Option<Moment>,
}

/// Turns a time on the board into a moment on this supervisor's clock. One from before that clock began becomes its
/// beginning.
fn from_wall_clock(ms: i64, now: Now) -> Moment {
    let now_ms = now.at.as_millisecond();
    let distance = Duration::from_millis(now_ms.abs_diff(ms));
    if ms >= now_ms {
        return now.moment + distance;
    }
    let since_the_beginning = now.moment - Moment::default();
    Moment::default() + since_the_beginning.saturating_sub(distance)
}

/// Turns a moment on this supervisor's clock into a time for the board.
fn to_wall_clock(moment: Moment, now: Now) -> i64 {
    // A difference of moments is never negative, so at least one of these is zero.
    let ahead = (moment - now.moment).as_millis() as i64;
    let behind = (now.moment - moment).as_millis() as i64;
    now.at.as_millisecond() + ahead - behind
}

impl Membership {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            limit: 0,
            count: None,
            own_limit: 0,
            next_look: None,
        }
    }

    /// Reads what the other supervisors have done since this one last wrote. It takes dead members, and this one, off
    /// the board.
    pub(super) fn read(&self, board: &mut Board, is_alive: impl Fn(&str) -> bool, now: Now) -> Others {
        board.members.retain(|name, _| *name != self.name && is_alive(name));
        let mut others = Others {
            flying: 0,
            waiting: Vec::new(),
            limit: None,
            held_until: Moment::default(),
            taken: Vec::new(),
        };
        if board.members.is_empty() {
            return others;
        }

        for member in board.members.values() {
            let silent_for_ms = now.at.as_millisecond() - member.seen;
            if silent_for_ms < KEEPS_ITS_CALLS_MS {
                others.flying += member.flying;
            }
            if silent_for_ms < KEEPS_ITS_PLACE_MS
                && let Some((place, weight)) = member.waiting
            {
                others.waiting.push((from_wall_clock(place, now), weight));
            }
        }
        if board.limit != self.limit {
            others.limit = Some(board.limit);
        }
        others.held_until = from_wall_clock(board.held_until, now);

        let new_calls = self.count.map_or(1, |count| board.count.saturating_sub(count));
        let first_new_call = board.calls.len().saturating_sub(new_calls as usize);
        for (at, weight) in &board.calls[first_new_call..] {
            others.taken.push((from_wall_clock(*at, now), *weight));
        }
        others
    }

    /// Writes this supervisor's state to a board that `read` has just been given, and sets the time of the next look.
    pub(super) fn write(&mut self, board: &mut Board, own: Own, now: Now) {
        let at = now.at.as_millisecond();
        let has_peers = !board.members.is_empty();
        let rest = if has_peers && own.waiting.is_some() {
            POLL_BESIDE_PEERS
        } else {
            POLL_ALONE
        };
        self.next_look = (own.flying > 0 || own.waiting.is_some()).then_some(now.moment + rest);
        // A window that only differs from the board's by this supervisor's own bounds is no news.
        let is_news = own.limit != self.own_limit && board.limit == self.limit;
        self.own_limit = own.limit;
        if is_news || !has_peers {
            board.limit = own.limit;
        }
        let held_by_peers_until = if has_peers { board.held_until } else { 0 };
        board.held_until = to_wall_clock(own.held_until, now).max(held_by_peers_until);

        board.count += own.taken.len() as u64;
        board.calls.extend(own.taken.into_iter().map(|weight| (at, weight)));
        let calls_to_keep = if has_peers { MOST_CALLS_KEPT } else { 1 };
        board.calls.drain(..board.calls.len().saturating_sub(calls_to_keep));

        let waiting = own.waiting.map(|(place, weight)| (to_wall_clock(place, now), weight));
        board.members.insert(
            self.name.clone(),
            Member {
                seen: at,
                flying: own.flying,
                waiting,
            },
        );
        self.limit = board.limit;
        self.count = Some(board.count);
    }
}
