//! The manager's vocabulary.

use actix::Message;

use super::{Entry, Review};
use crate::model::Usage;

/// One at a time. Each `Review` gets exactly one `Advice::Proposals`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum Errand {
    Review(Box<Review>),
    /// Give the review up.
    Stop,
}

#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) enum Advice {
    Spent(Usage),
    Proposals(Result<Vec<Entry>, String>),
}
