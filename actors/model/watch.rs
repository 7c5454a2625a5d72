//! Where a watch stands, and its episodes: what `watch inspect --json` prints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{WatchKind, written::display_as_json};

/// A watch and all that has come of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WatchStatus {
    /// The version of this document.
    pub schema_version: u32,
    /// The watch's name. A name is free again once its watch has ended.
    pub watch_id: String,
    /// The watch's permanent id. Unlike its name, no other watch ever has it.
    pub key: String,
    /// The kind of thing that the watch follows.
    pub kind: WatchKind,
    /// What the watch follows: the path, the command, the batch or the members.
    pub target: String,
    /// Whom the watch belongs to: `project`, `settings`, `batch:ID` or `session:ID`.
    pub owner: String,
    /// What the watched work is meant to achieve.
    pub objective: Option<String>,
    /// What is known of the work.
    pub state: WatchState,
    /// Whether the watch can see the work. It says nothing of how the work is going.
    pub health: Health,
    /// Why the health is degraded, if it is.
    pub health_reason: Option<String>,
    /// Whether it is to be followed.
    pub control: WatchControl,
    /// A counter that rises with each change of `control`.
    pub control_revision: u64,
    /// Whether a process is following it now.
    pub observed: bool,
    /// When it was registered.
    pub created_at: Timestamp,
    /// When the `deadline` episode is due.
    pub deadline_at: Option<Timestamp>,
    /// When its evidence last changed.
    pub last_activity_at: Option<Timestamp>,
    /// The last lines that were seen.
    pub evidence: String,
    /// The watch's episodes, oldest first.
    pub episodes: Vec<Episode>,
    /// The last semantic review, or why there is none.
    pub semantic: Option<SemanticReview>,
    /// How it ended. This outlives the evidence.
    pub result: Option<ResultCard>,
    /// What the watch's author should know about it.
    pub warnings: Vec<String>,
}

/// What is known of watched work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WatchState {
    /// There is no evidence, or it cannot be read.
    Unknown,
    /// There is evidence, and it shows neither success nor failure.
    Running,
    /// The work succeeded, or a group or an obligation is ready.
    Succeeded,
    /// The work failed.
    Failed,
}

impl WatchState {
    /// Whether nothing more can be learnt.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// Whether a watch can see the work that it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// The watch can see the work.
    Ok,
    /// The watch cannot see the work.
    Degraded,
}

/// Whether a watch is to be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WatchControl {
    /// The watch is followed.
    Active,
    /// The watch is not followed until it is made active again.
    Paused,
    /// The watch is never followed again.
    Closed,
}

/// Something that a watch has seen and that deserves attention, such as a failure or a long silence. Its wake is the
/// message that tells a subscriber of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Episode {
    /// The id by which a response names the episode.
    pub episode_id: String,
    /// What happened.
    pub kind: EpisodeKind,
    /// Where the episode stands after the last response.
    pub state: EpisodeState,
    /// The furthest that its wake got on any route.
    pub delivery: WakeDelivery,
    /// How far its wake got on each route.
    pub routes: BTreeMap<Route, WakeDelivery>,
    /// The id of its wake. A deferred episode that comes back has a new one.
    pub wake_id: String,
    /// When it was raised.
    pub opened_at: Timestamp,
    /// When a deferred episode comes back.
    pub defer_until: Option<Timestamp>,
    /// The fact, in a sentence.
    pub summary: String,
    /// The last lines that had been seen by then.
    pub evidence: String,
}

/// What an episode is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum EpisodeKind {
    /// The work succeeded.
    Succeeded,
    /// The work failed.
    Failed,
    /// The deadline passed.
    Deadline,
    /// The evidence has not changed for too long.
    Silence,
    /// The watch cannot see the work.
    Degraded,
    /// A group or an obligation is ready.
    Ready,
    /// The work cannot go on by itself.
    Blocker,
    /// The work waits for a decision.
    Decision,
    /// The work goes round in circles.
    Repeating,
    /// The work claims what its own evidence denies.
    ClaimConflict,
}

/// Where an episode stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EpisodeState {
    /// Nobody has responded.
    Open,
    /// Somebody has seen it.
    Received,
    /// Somebody is on it.
    Investigating,
    /// The episode opens again at `defer_until`.
    Deferred,
    /// The episode was dealt with.
    Resolved,
    /// The episode needs no action.
    Dismissed,
}

impl EpisodeState {
    /// Whether the episode is over: resolved or dismissed.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Resolved | Self::Dismissed)
    }
}

/// A response to an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Response {
    /// The episode has been seen.
    Received,
    /// The episode is being looked into.
    Investigating,
    /// The episode is to open again later. This response needs a time.
    Defer,
    /// The episode was dealt with.
    Resolved,
    /// The episode needs no action.
    Dismiss,
}

/// A way by which an episode's wake is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// The pi session, batch, `--wait` or embedding program that the watch reports to.
    Subscriber,
    /// The command in `notify.command`.
    Notify,
}

/// How far the delivery of a wake got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WakeDelivery {
    /// The wake was withdrawn before it was sent.
    Withdrawn,
    /// The wake is kept until it can be delivered.
    Pending,
    /// The wake was sent, and nothing proves that it arrived.
    Sent,
    /// The subscriber confirmed it, or the command exited 0.
    Delivered,
}

/// The message that tells a subscriber or `notify.command` of an episode. It may come more than once: drop repeats by
/// `wake_id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "watch_episode", rename_all = "camelCase")]
#[non_exhaustive]
pub struct Wake {
    /// The version of this document.
    pub schema_version: u32,
    /// The wake's id, which is the same in each repeat.
    pub wake_id: String,
    /// The name of the watch.
    pub watch_id: String,
    /// The id of the episode.
    pub episode_id: String,
    /// What happened.
    pub kind: EpisodeKind,
    /// When the episode was raised.
    pub at: Timestamp,
    /// The fact, in a sentence.
    pub message: String,
    /// The watch's objective.
    pub objective: Option<String>,
    /// The last lines that had been seen.
    pub evidence: String,
}

/// A classifier's opinion of the evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SemanticReview {
    /// When it was given.
    pub at: Timestamp,
    /// The model that answered.
    pub model: Option<String>,
    /// For each question, the probability of yes.
    pub answers: BTreeMap<String, f64>,
    /// Why no model answered.
    pub unavailable: Option<String>,
}

/// How a watch ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResultCard {
    /// What was known of the work.
    pub state: WatchState,
    /// What decided it.
    pub summary: String,
    /// When the watch ended.
    pub at: Timestamp,
}

display_as_json!(
    WatchState,
    Health,
    WatchControl,
    EpisodeKind,
    EpisodeState,
    Route,
    WakeDelivery
);

impl WatchStatus {
    /// The status of a watch that has just been registered.
    #[doc(hidden)]
    pub fn new(key: String, spec: &crate::WatchSpec, target: String, owner: String, now: Timestamp) -> Self {
        Self {
            schema_version: crate::SCHEMA_VERSION,
            watch_id: spec.id.clone().unwrap_or_else(|| key.clone()),
            key,
            kind: spec.kind(),
            target,
            owner,
            objective: spec.objective.clone(),
            state: WatchState::Unknown,
            health: Health::Ok,
            health_reason: None,
            control: WatchControl::Active,
            control_revision: 1,
            observed: false,
            created_at: now,
            deadline_at: spec.deadline_at.map(|when| when.counted_from(now)),
            last_activity_at: None,
            evidence: String::new(),
            episodes: Vec::new(),
            semantic: None,
            result: None,
            warnings: Vec::new(),
        }
    }
}

impl SemanticReview {
    /// A review from the classifier's model and its answers, or from the reason why it could not be asked.
    #[doc(hidden)]
    pub fn new(answered: Result<(String, BTreeMap<String, f64>), String>, at: Timestamp) -> Self {
        let (model, answers, unavailable) = match answered {
            Ok((model, answers)) => (Some(model), answers, None),
            Err(why) => (None, BTreeMap::new(), Some(crate::text::head(&why, 500))),
        };
        Self {
            at,
            model,
            answers,
            unavailable,
        }
    }
}

impl ResultCard {
    #[doc(hidden)]
    pub fn new(state: WatchState, summary: String, at: Timestamp) -> Self {
        Self { state, summary, at }
    }
}
