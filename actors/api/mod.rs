//! What embedding programs and the command line call.

pub(crate) mod client;
pub(crate) mod root;
pub(crate) mod runtime;
