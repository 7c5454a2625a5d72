//! When a supervisor is hit, and with what.

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;

/// Counting calls first keeps the hits spread over the work on a machine of any speed.
pub(crate) struct Strike {
    pub signal: Signal,
    pub after_calls: usize,
    pub then: Duration,
}

impl Strike {
    pub(crate) fn draw(random: &mut Rng) -> Self {
        let signal = match random.u8(..16) {
            0 => Signal::SIGTERM,
            1 => Signal::SIGINT,
            _ => Signal::SIGKILL,
        };
        // Some fall before the first call, and most of those early: while the batch is stored, or recovered.
        let after_calls = random.usize(..7).saturating_sub(1);
        let share = if after_calls == 0 { random.f64().powi(2) } else { random.f64() };
        Self { signal, after_calls, then: Duration::from_millis(800).mul_f64(share) }
    }
}
