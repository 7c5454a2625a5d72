//! The outside world, a module for each part of it.

pub mod archive;
pub mod artifacts;
pub mod changes;
pub mod clock;
pub mod companion;
pub mod generated;
pub mod git;
pub mod github;
mod http;
pub mod jev;
pub mod listeners;
pub mod lock;
pub mod mirror;
pub mod mounts;
pub mod otlp;
pub mod own_commands;
pub mod pi;
pub mod ports;
pub mod prompts;
pub mod serve;
pub mod shared_limit_file;
pub mod socket;
mod stamps;
pub mod store;
pub mod threads;
pub mod webhook;

use pi_actors_model as model;
pub use pi_actors_sandbox::{
    blocking, files, process, {self as sandbox},
};
