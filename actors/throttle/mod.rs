//! The throttle actor: permits for process starts and for model calls, shared by all of a supervisor's batches.

mod actor;
mod buckets;
mod first_calls;
mod messages;
mod meter;
mod peers;
mod permit;
mod refusals;
#[cfg(test)]
mod simulation;
mod starts;
mod window;

pub(crate) use actor::Throttle;
pub(crate) use messages::{Answer, CallEnd, Caller, Lane, Notice, PermitRequest, Reading, Reconfigure};
pub(crate) use permit::Permit;
pub(crate) use refusals::{NextTry, Refusals};
