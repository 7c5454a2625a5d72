//! Attempts on other hosts: the built binary, the real pi and Temporal's real server. `.ci/test` runs these.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod controls;
mod faults;
mod landing;
mod server;
mod start;
mod tls;
