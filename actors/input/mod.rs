//! Reads what people write in TOML, JSON and YAML, checks it, and words each fault with its file and its line.
//!
//! Settings and plans are both built on this.

pub(crate) mod contract;
pub(crate) mod job_limit;
pub(crate) mod locate;
pub(crate) mod source;
pub(crate) mod strict;
pub(crate) mod watch;
pub(crate) mod yaml;

pub use watch::Watch;
pub(crate) use watch::{line_pattern, watch_warnings};
