//! Attempts on other hosts. Temporal queues them, notices a lost host and carries orders; git carries everything else.
//!
//! `relay` stands in for the worker beside the batch, and `host` runs the real one elsewhere. Each attempt has one
//! workflow and one ref. The relay points the ref at a parcel with the spec, the host moves it on to each checkpoint
//! and then to the result, and the relay deletes it. The host moves it only from where it left it, so after that
//! deletion nothing of the host's can come back.

#[cfg(not(feature = "temporal"))]
mod absent;
#[cfg(feature = "temporal")]
mod host;
#[cfg(feature = "temporal")]
mod messages;
#[cfg(feature = "temporal")]
mod protocol;
#[cfg(feature = "temporal")]
mod relay;
mod run;
#[cfg(feature = "temporal")]
mod temporal;
mod worker;

#[cfg(not(feature = "temporal"))]
pub(crate) use absent::Hosts;
#[cfg(not(feature = "temporal"))]
pub(crate) use absent::check;
#[cfg(not(feature = "temporal"))]
pub(crate) use absent::examine;
#[cfg(not(feature = "temporal"))]
pub(crate) use absent::remove_refs;
#[cfg(feature = "temporal")]
pub(crate) use relay::Hosts;
#[cfg(feature = "temporal")]
pub(crate) use relay::check;
#[cfg(feature = "temporal")]
pub(crate) use relay::examine;
#[cfg(feature = "temporal")]
pub(crate) use relay::remove_refs;
pub use worker::Worker;
