//! The queue and the manager, through the built binary and real git repositories.

#[path = "../support/mod.rs"]
mod support;

mod clean;
mod controls;
mod fleet;
mod landing;
mod manager;
mod saving;
mod start;
mod worktrees;
