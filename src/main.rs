//! The `pi-actors` command. It uses only the library's public API, so an embedding program can do all that it does.

mod allocator;
mod args;
mod commands;
mod detach;
mod examples;
mod exit;
mod misuse;
mod output;
mod project_tools;
mod render;
mod signals;
mod top;

use std::process::ExitCode;

use args::Args;
use clap::Parser;
use exit::Exit;
use pi_actors::{Error, ErrorCode};
use tracing_subscriber::EnvFilter;

fn main() -> ExitCode {
    allocator::give_large_blocks_back();
    let args = match Args::try_parse() {
        Ok(args) => args,
        Err(error) => {
            let as_json = std::env::args_os().any(|word| word == "--json");
            let message = match misuse::explain(&error) {
                Some(message) => message,
                None if as_json && error.use_stderr() => {
                    error.to_string().trim_start_matches("error: ").trim_end().to_owned()
                }
                None => error.exit(),
            };
            return output::refuse(&Error::new(ErrorCode::Usage, message), as_json).into();
        }
    };
    start_logging(matches!(args.command, args::Command::Serve(_)));
    let json = args.global.json;
    let exit: Exit = commands::dispatch(args).unwrap_or_else(|error| output::refuse(&error, json));
    exit.into()
}

/// Sends `tracing`'s lines to stderr. `serve` logs more than the other commands, and as JSON.
fn start_logging(is_serving: bool) {
    let level = if is_serving {
        tracing::Level::INFO
    } else {
        tracing::Level::WARN
    };
    let filter = EnvFilter::builder()
        .with_default_directive(level.into())
        .with_env_var("PI_ACTORS_LOG")
        .from_env_lossy();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| output::Log);
    if is_serving {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(false).init();
    }
}
