//! Supervision, tested by injecting panics.
