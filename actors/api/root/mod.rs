//! The Rust side of the root extension: every rule and text behind the tools and commands that a user's pi gets.
//!
//! The TypeScript in `extension/root` asks one request at a time, and shows or runs what it is told.

mod brief;
mod browse;
mod contract_schema;
mod extension;
mod follow;
mod goal;
mod handover;
mod inline;
mod invocation;
mod new_commands;
mod page;
mod permitted;
mod preferences;
mod request;
mod texts;

pub use extension::Extension;
