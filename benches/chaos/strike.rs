//! When a supervisor is hit, and with what.

use std::{fs, time::Duration};

use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Supervisor,
    /// The supervisor and all that it has started, as when a container is killed.
    Tree,
    /// One of its own calls to git. The supervisor lives on.
    Git,
    /// The supervisor, as it writes a job's files to the checkout. In a queue it is hit at any instant instead.
    Delivery,
}

/// Counting calls first keeps the hits spread over the work on a machine of any speed.
pub(crate) struct Strike {
    pub target: Target,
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
        let share = if after_calls == 0 {
            random.f64().powi(2)
        } else {
            random.f64()
        };
        let target = match random.u8(..8) {
            0 | 1 if signal == Signal::SIGKILL => Target::Tree,
            2 if signal == Signal::SIGKILL && after_calls > 0 => Target::Git,
            3 if signal == Signal::SIGKILL => Target::Delivery,
            _ => Target::Supervisor,
        };
        Self {
            target,
            signal,
            after_calls,
            then: Duration::from_millis(800).mul_f64(share),
        }
    }
}

/// Says whether the process had a git of its own running.
pub(crate) fn kill_a_git_of(parent: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{parent}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let children: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let is_git = |pid: &&str| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| words.starts_with(b"git\0"));
    let git = children
        .split_whitespace()
        .find(is_git)
        .and_then(|pid| pid.parse().ok());
    git.is_some_and(|git| kill(Pid::from_raw(git), Signal::SIGKILL).is_ok())
}
