//! Reads what a check printed into tests and findings, and compares two such readings. All of it is pure.
//!
//! A failure that cannot be read in full is one [`Fault::Unread`], and never "no findings". So every comparison is one
//! of sets, and the exit code stands wherever nothing better is known.

mod failed_runs;
mod fault;
mod formats;
mod known;
mod places;
mod reading;
mod section;
pub mod shell;
mod tap;
#[cfg(test)]
mod tests;
mod tools;

pub use failed_runs::FailedRuns;
pub use fault::{Fault, Faults, PlacedFault};
pub use known::KnownFailures;
use pi_actors_model as model;
pub use places::place;
pub use reading::{CommandOutput, LARGEST_OUTPUT, Reading, plain_text};
