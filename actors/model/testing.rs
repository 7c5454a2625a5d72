//! What the unit tests of every crate share.

use proptest::test_runner::{Config, RngSeed};

/// A configuration for property tests that draws the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}
