//! The root extension, in the real pi, driven over RPC.

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod jobs;
mod pi;
mod queue;
mod shell;
mod watcher;
