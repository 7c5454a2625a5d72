//! The throttle actor: permits for process starts and for model calls, shared by all of a supervisor's batches.

mod actor;
mod buckets;
mod messages;
mod meter;
mod outage;
mod peers;
mod permit;
mod prefix_cache_gate;
mod retry_state;
#[cfg(test)]
mod simulation;
mod starts;
mod window;

pub(crate) use actor::Throttle;
#[cfg(feature = "temporal")]
pub(crate) use messages::Ticket;
pub(crate) use messages::{Answer, CallEnd, Caller, Lane, Notice, PermitMessage, PermitRequest, Reading, Reconfigure};
pub(crate) use permit::Permit;
pub(crate) use retry_state::{NextTry, RetryState};
