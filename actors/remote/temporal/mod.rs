//! Temporal: the connection, an attempt's workflow, and the calls about it.

mod connect;
mod history;
mod server;
mod workflow;

pub(super) use connect::{Endpoint, machine_name};
pub(super) use history::History;
pub(super) use server::{ActivityStatus, Server, request_id};
pub(super) use workflow::{Offer, Poller};
