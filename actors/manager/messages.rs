//! The messages that the manager takes and sends.

use actix::Message;

use super::{gate::Ruling, review::Review};
use crate::model::Usage;

/// A request to the manager, which does one review at a time. Each `Review` gets exactly one `ManagerUpdate::Rulings`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum ManagerRequest {
    Review(Box<Review>),
    /// Give the review up.
    Stop,
}

/// What the manager tells its batch.
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) enum ManagerUpdate {
    /// The manager's model has used this much more.
    Spent(Usage),
    /// The gate's ruling on each proposal, or why the review gave no proposals.
    Rulings(Result<Vec<Ruling>, String>),
}
