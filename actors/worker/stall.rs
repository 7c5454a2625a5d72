//! Tells a worker that is stuck from one that is only quiet. What silence means depends on the phase.

use std::time::Duration;

use crate::model::{FailureKind, Limits, Moment};

/// The CPU time between two samples up to which a tool counts as idle. A process that merely exists uses a tick now and
/// then, and that is not work.
const IDLE_CPU: Duration = Duration::from_millis(20);
const IDLE_SHARE: f64 = 0.002;

/// What an attempt is waiting for, which decides what its silence means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Starting,
    AwaitingModel,
    RunningTool,
    /// The attempt waits for a permit or a person. We are the ones keeping it waiting.
    Held,
}

/// What the stall clock asks of the worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// Say how much CPU its processes have used, with `StallClock::cpu`.
    SampleCpu,
    Stalled(FailureKind, String),
}

/// Times an attempt's silence and its whole run against its limits.
#[derive(Clone, Debug)]
pub(super) struct StallClock {
    limits: Limits,
    phase: Phase,
    /// The moment from which silence counts. It lies ahead while pi waits to retry.
    last_sign: Moment,
    /// The start, moved on by all the time for which the attempt was held.
    began: Moment,
    cpu: Cpu,
}

/// How far the watch on a quiet tool's CPU use is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cpu {
    /// A tool that prints is never sampled, and costs nothing to watch.
    Unsampled,
    Sampling(Option<Sample>),
    Sampled(Sample),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sample {
    at: Moment,
    used: Duration,
    idle_since: Moment,
}

impl StallClock {
    pub(super) fn new(limits: Limits, now: Moment) -> Self {
        Self {
            limits,
            phase: Phase::Starting,
            last_sign: now,
            began: now,
            cpu: Cpu::Unsampled,
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Moment) {
        if phase != self.phase {
            if self.phase == Phase::Held {
                self.began = self.began + (now - self.last_sign);
            }
            self.phase = phase;
            self.last_sign = now;
            self.cpu = Cpu::Unsampled;
        }
    }

    /// Notes that pi has said something, which ends its silence. Nothing that it says while starting counts: only a
    /// turn does.
    pub(super) fn sign_of_life(&mut self, now: Moment) {
        if matches!(self.phase, Phase::AwaitingModel | Phase::RunningTool) {
            self.last_sign = self.last_sign.max(now);
            self.cpu = Cpu::Unsampled;
        }
    }

    /// Leaves out of both clocks a wait that pi has announced.
    pub(super) fn excuse(&mut self, wait: Duration, now: Moment) {
        if self.phase != Phase::Held {
            self.last_sign = now + wait;
            self.began = self.began + wait;
        }
    }

    /// Takes a sample of the CPU time that the attempt's processes have used. More than a little is a sign of life.
    pub(super) fn cpu(&mut self, used: Duration, now: Moment) {
        let Cpu::Sampling(before) = self.cpu else { return };
        let idle = |before: &Sample| used.abs_diff(before.used) <= IDLE_CPU.max((now - before.at).mul_f64(IDLE_SHARE));
        if before.is_some_and(|before| !idle(&before)) {
            self.last_sign = now;
        }
        self.cpu = Cpu::Sampled(Sample {
            at: now,
            used,
            idle_since: before.filter(idle).map_or(now, |before| before.idle_since),
        });
    }

    fn silence_limit(&self) -> Option<Duration> {
        match self.phase {
            Phase::Starting => Some(self.limits.startup.0),
            Phase::AwaitingModel => Some(self.limits.provider_silence.0),
            Phase::RunningTool => Some(self.limits.tool_silence.0),
            Phase::Held => None,
        }
    }

    /// When silence next needs a look: to end the attempt, or to sample a quiet tool.
    fn next_look(&self) -> Option<Moment> {
        let limit = self.silence_limit()?;
        match (self.phase, self.cpu) {
            // A quiet tool's CPU is first sampled after an eighth of its limit, so an idle tool is ended that much
            // later.
            (Phase::RunningTool, Cpu::Unsampled) => Some(self.last_sign + limit / 8),
            (Phase::RunningTool, Cpu::Sampled(sample)) => Some((sample.at + limit / 4).min(sample.idle_since + limit)),
            (Phase::RunningTool, Cpu::Sampling(_)) => None,
            _ => Some(self.last_sign + limit),
        }
    }

    /// When the attempt is shown as slow: at half of its limit on silence, or at nine tenths of its timeout.
    fn slow_at(&self) -> Option<Moment> {
        Some((self.last_sign + self.silence_limit()? / 2).min(self.began + self.limits.timeout.0.mul_f64(0.9)))
    }

    pub(super) fn is_slow(&self, now: Moment) -> bool {
        self.slow_at().is_some_and(|at| at <= now)
    }

    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        let timeout = self.silence_limit().map(|_| self.began + self.limits.timeout.0);
        [self.next_look(), timeout, self.slow_at().filter(|at| *at > now)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Says whether the attempt has stalled by now, or its CPU use is to be sampled.
    #[must_use]
    pub(super) fn check(&mut self, now: Moment) -> Option<Finding> {
        let Limits {
            startup,
            provider_silence,
            tool_silence,
            timeout,
            ..
        } = self.limits;
        let stalled = |kind, reason| Some(Finding::Stalled(kind, reason));
        match (self.phase, self.cpu) {
            (Phase::Held, _) => None,
            _ if now - self.began >= timeout.0 => stalled(
                FailureKind::WorkerStalled,
                format!("the attempt ran past limits.timeout ({timeout})"),
            ),
            (Phase::RunningTool, Cpu::Sampled(sample)) if sample.at - sample.idle_since >= tool_silence.0 => stalled(
                FailureKind::WorkerStalled,
                format!("a tool printed nothing and used no CPU for limits.toolSilence ({tool_silence})"),
            ),
            _ if self.next_look().is_none_or(|at| now < at) => None,
            (Phase::Starting, _) => stalled(
                FailureKind::LaunchError,
                format!("pi began no turn within limits.startup ({startup})"),
            ),
            (Phase::AwaitingModel, _) => stalled(
                FailureKind::ProviderStalled,
                format!("the provider sent nothing for limits.providerSilence ({provider_silence})"),
            ),
            (Phase::RunningTool, cpu) => {
                self.cpu = Cpu::Sampling(if let Cpu::Sampled(sample) = cpu {
                    Some(sample)
                } else {
                    None
                });
                Some(Finding::SampleCpu)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(minutes: u32) -> Moment {
        Moment::default() + MINUTE * minutes
    }

    fn clock(phase: Phase) -> StallClock {
        let mut clock = StallClock::new(crate::settings::layered([]).unwrap().limits, at(0));
        clock.enter(phase, at(0));
        clock
    }

    /// Follows the clock's own deadlines to the stall. Returns its minute and its kind.
    fn end(mut clock: StallClock, mut now: Moment, cpu: impl Fn(Duration) -> Duration) -> (u64, FailureKind) {
        loop {
            match clock.check(now) {
                Some(Finding::SampleCpu) => clock.cpu(cpu(now - at(0)), now),
                Some(Finding::Stalled(kind, _)) => {
                    assert!(clock.is_slow(now));
                    return ((now - at(0)).as_secs() / 60, kind);
                }
                None => now = clock.deadline(now).unwrap(),
            }
        }
    }

    #[test]
    fn each_phase_has_its_own_limit_and_kind() {
        let idle = |_| Duration::ZERO;
        assert_eq!(end(clock(Phase::Starting), at(0), idle), (1, FailureKind::LaunchError));
        assert_eq!(
            end(clock(Phase::AwaitingModel), at(0), idle),
            (5, FailureKind::ProviderStalled)
        );
        assert_eq!(
            end(clock(Phase::RunningTool), at(0), idle),
            (33, FailureKind::WorkerStalled)
        );
    }

    #[test]
    fn quiet_build_that_uses_cpu_is_not_a_stall_until_the_timeout() {
        assert_eq!(
            end(clock(Phase::RunningTool), at(0), |time| time / 20),
            (120, FailureKind::WorkerStalled)
        );
    }

    #[test]
    fn a_build_that_hangs_gets_the_whole_limit_from_then() {
        let (minute, _) = end(clock(Phase::RunningTool), at(0), |time| time.min(MINUTE * 40));
        assert!((70..=78).contains(&minute), "{minute}");
    }

    #[test]
    fn waiting_for_a_permit_or_a_person_counts_against_nothing() {
        let mut clock = clock(Phase::Held);
        assert_eq!((clock.check(at(600)), clock.deadline(at(600))), (None, None));
        clock.enter(Phase::AwaitingModel, at(600));
        assert_eq!(end(clock, at(600), |time| time), (605, FailureKind::ProviderStalled));
    }

    #[test]
    fn a_retry_wait_of_pis_is_not_silence() {
        let mut clock = clock(Phase::AwaitingModel);
        clock.excuse(MINUTE * 10, at(1));
        clock.sign_of_life(at(1));
        assert_eq!(end(clock, at(1), |time| time), (16, FailureKind::ProviderStalled));
    }
}
