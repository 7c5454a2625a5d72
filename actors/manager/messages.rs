//! The manager's vocabulary.

use actix::Message;

use super::{reply::Entry, review::Review};
use crate::model::Usage;

/// One at a time. Each `Review` gets exactly one `ManagerUpdate::Proposals`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum ManagerRequest {
    Review(Box<Review>),
    /// Give the review up.
    Stop,
}

#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) enum ManagerUpdate {
    Spent(Usage),
    Proposals(Result<Vec<Entry>, String>),
}
