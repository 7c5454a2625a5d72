//! What one user's supervisors tell each other about a model at one endpoint, so that they keep to one limit.
//!
//! They take turns at a small file. Each says how it stands, and decides by itself with all that in view.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{Moment, Now, Weight};

/// How often the file is read while a call of ours waits and there are peers. `ALONE` applies at any other time while
/// calls wait or are in flight.
const BESIDE_PEERS: Duration = Duration::from_millis(15);
const ALONE: Duration = Duration::from_millis(500);
/// How long a peer may be silent before it is taken to be suspended. It first loses its place in line, and after
/// `KEEPS_ITS_CALLS_MS` its calls no longer count.
const KEEPS_ITS_PLACE_MS: i64 = 1500;
const KEEPS_ITS_CALLS_MS: i64 = 10_000;
const MOST_CALLS_KEPT: usize = 128;

/// The content of the shared file. Times are wall-clock milliseconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Board {
    members: BTreeMap<String, Member>,
    limit: usize,
    held_until: i64,
    /// How many calls there have been. `calls` has the latest of them.
    count: u64,
    calls: Vec<(i64, Weight)>,
}

/// What one supervisor last wrote about itself.
#[derive(Serialize, Deserialize)]
struct Member {
    seen: i64,
    flying: usize,
    waiting: Option<(i64, Weight)>,
}

/// This supervisor's state for one model, to be written to the board.
#[derive(Default)]
pub(super) struct Own {
    pub flying: usize,
    /// The next call that waits, with its place in line.
    pub waiting: Option<(Moment, Weight)>,
    pub limit: usize,
    pub held_until: Moment,
    pub taken: Vec<Weight>,
}

/// The other supervisors' state for one model, as read from the board.
pub(super) struct Others {
    pub flying: usize,
    pub waiting: Vec<(Moment, Weight)>,
    /// The window, if one of them has changed it.
    pub limit: Option<usize>,
    pub held_until: Moment,
    pub taken: Vec<(Moment, Weight)>,
}

/// This supervisor, as one of a board's members.
pub(super) struct Membership {
    pub name: String,
    /// The board's window when this supervisor last wrote there. `count` is the board's count of calls then, and
    /// `own_limit` this supervisor's own window.
    limit: usize,
    count: Option<u64>,
    own_limit: usize,
    pub next_look: Option<Moment>,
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
        let heard_within = |ms| {
            board
                .members
                .values()
                .filter(move |it| now.at.as_millisecond() - it.seen < ms)
        };
        let moment = |ms: i64| match u64::try_from(ms - now.at.as_millisecond()) {
            Ok(later) => now.moment + Duration::from_millis(later),
            Err(_) => {
                Moment::default()
                    + (now.moment - Moment::default())
                        .saturating_sub(Duration::from_millis(now.at.as_millisecond().abs_diff(ms)))
            }
        };
        let new = self.count.map_or(1, |count| board.count.saturating_sub(count));
        let has_peers = !board.members.is_empty();
        let calls = board
            .calls
            .iter()
            .rev()
            .take(if has_peers { new as usize } else { 0 })
            .rev();
        Others {
            flying: heard_within(KEEPS_ITS_CALLS_MS).map(|it| it.flying).sum(),
            waiting: heard_within(KEEPS_ITS_PLACE_MS)
                .filter_map(|it| it.waiting)
                .map(|(at, it)| (moment(at), it))
                .collect(),
            limit: Some(board.limit).filter(|limit| has_peers && *limit != self.limit),
            held_until: if has_peers {
                moment(board.held_until)
            } else {
                Moment::default()
            },
            taken: calls.map(|(at, weight)| (moment(*at), *weight)).collect(),
        }
    }

    /// Writes this supervisor's state to a board that `read` has just been given, and sets the time of the next look.
    pub(super) fn write(&mut self, board: &mut Board, own: Own, now: Now) {
        let at = now.at.as_millisecond();
        let ms =
            |moment: Moment| at + (moment - now.moment).as_millis() as i64 - (now.moment - moment).as_millis() as i64;
        let has_peers = !board.members.is_empty();
        let rest = if has_peers && own.waiting.is_some() {
            BESIDE_PEERS
        } else {
            ALONE
        };
        self.next_look = (own.flying > 0 || own.waiting.is_some()).then_some(now.moment + rest);
        // A window that only differs from the board's by this supervisor's own bounds is no news.
        let is_news = own.limit != std::mem::replace(&mut self.own_limit, own.limit) && board.limit == self.limit;
        board.limit = if is_news || !has_peers { own.limit } else { board.limit };
        board.held_until = ms(own.held_until).max(if has_peers { board.held_until } else { 0 });
        board.count += own.taken.len() as u64;
        board.calls.extend(own.taken.into_iter().map(|weight| (at, weight)));
        board.calls.drain(
            ..board
                .calls
                .len()
                .saturating_sub(if has_peers { MOST_CALLS_KEPT } else { 1 }),
        );
        let waiting = own.waiting.map(|(place, weight)| (ms(place), weight));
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
