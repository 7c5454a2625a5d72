//! What the store keeps of an issue.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use crate::{adapters::store::ServiceRecord, model::BatchId, plan::Issue};

/// One issue that `serve` follows. It is stored under the key of the issue's batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct IssueRecord {
    /// The name of the tracker that listed it.
    pub tracker: String,
    /// The issue as it was asked for. Its body is dropped once the batch has it.
    pub issue: Issue,
    pub first_listed_at: Timestamp,
    pub stage: Stage,
    /// The outcome that the tracker has been given last.
    pub reported: Option<Outcome>,
    /// The batch's last event when the tracker was last found to be up to date.
    pub reported_seq: Option<u64>,
    /// A random text that marks the issue's comment. It is stored before the comment is made, so a `serve` that was
    /// killed in between finds the comment again.
    pub comment_mark: String,
    pub comment: Option<Comment>,
}

impl ServiceRecord for IssueRecord {
    const KIND: &str = "issue";
}

/// How far an issue has got toward having a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Stage {
    Waiting,
    Started(BatchId),
    /// The plan cannot run with this issue, for this reason. Nothing has been spent.
    Refused(String),
}

/// The one comment that shows an issue's outcome on GitHub.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Comment {
    pub id: u64,
    /// When it was last written, by GitHub's clock.
    pub updated_at: Timestamp,
}

/// The mark of the comment on an issue that was refused and then forgotten. If the issue comes back, so does its comment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LeftComment(pub String);

impl ServiceRecord for LeftComment {
    const KIND: &str = "left-comment";
}

impl IssueRecord {
    pub(super) fn new(tracker: String, issue: Issue) -> Self {
        Self {
            tracker,
            issue,
            first_listed_at: Timestamp::now(),
            stage: Stage::Waiting,
            reported: None,
            reported_seq: None,
            comment_mark: format!("<!-- pi-actors {:032x} -->", fastrand::u128(..)),
            comment: None,
        }
    }
}
