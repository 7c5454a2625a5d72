//! The root extension, in the real pi, driven over RPC.

mod commands;
mod jobs;
mod pi;
mod queue;
mod shell;
mod watcher;

use pi_actors_test_support as support;
