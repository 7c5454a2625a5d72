//! Tells a worker that is stuck from one that is only quiet. What silence means depends on the phase.

use std::time::Duration;

use crate::model::{FailureKind, Limits, Moment};

/// The CPU time between two samples up to which a tool counts as idle. A process that merely exists uses a tick now and
/// then, and that is not work.
const IDLE_CPU: Duration = Duration::from_millis(20);
/// The share of the time between two samples that a tool may spend on the CPU and still count as idle. It applies where
/// it allows more than `IDLE_CPU`.
const IDLE_SHARE: f64 = 0.002;

/// What an attempt is waiting for, which decides what its silence means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// pi has been started, and has yet to begin its first turn.
    Starting,
    /// pi is at work and runs no tool, so silence is the provider's.
    AwaitingModel,
    /// At least one tool call is open, so silence is the tool's.
    RunningTool,
    /// The attempt waits for a permit or a person. We are the ones keeping it waiting.
    Held,
}

/// What the stall clock asks of the worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// Say how much CPU its processes have used, with `StallClock::note_cpu_time`.
    SampleCpu,
    /// End the attempt, with this kind of failure and this reason.
    Stalled(FailureKind, String),
}

/// Times an attempt's silence and its whole run against its limits.
#[derive(Clone, Debug)]
pub(super) struct StallClock {
    limits: Limits,
    phase: Phase,
    /// The moment from which silence counts. It lies ahead while pi waits to retry.
    silent_since: Moment,
    /// The moment from which `limits.timeout` counts: the start, moved on by all the time for which the attempt was
    /// held.
    began: Moment,
    cpu: CpuWatch,
}

/// How far the watch on a quiet tool's CPU use is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CpuWatch {
    /// A tool that prints is never sampled, and costs nothing to watch.
    Unsampled,
    /// The worker has been asked for a sample, and has yet to give it.
    Sampling { previous: Option<Sample> },
    /// The tool is still quiet, and this is its latest sample.
    Sampled(Sample),
}

/// One reading of the CPU time of an attempt's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sample {
    at: Moment,
    /// The CPU time that the processes had used in all.
    used: Duration,
    /// The moment since which no sample has shown any work.
    idle_since: Moment,
}

impl Sample {
    /// Whether the processes have done no work since this sample, given the CPU time that they have `used` by now.
    fn is_still_idle(&self, used: Duration, now: Moment) -> bool {
        let allowance = IDLE_CPU.max((now - self.at).mul_f64(IDLE_SHARE));
        used.abs_diff(self.used) <= allowance
    }
}

impl StallClock {
    pub(super) fn new(limits: Limits, now: Moment) -> Self {
        Self {
            limits,
            phase: Phase::Starting,
            silent_since: now,
            began: now,
            cpu: CpuWatch::Unsampled,
        }
    }

    /// Notes which phase the attempt is in. A new phase starts the count of silence afresh.
    pub(super) fn enter(&mut self, phase: Phase, now: Moment) {
        if phase == self.phase {
            return;
        }
        if self.phase == Phase::Held {
            let time_held = now - self.silent_since;
            self.began = self.began + time_held;
        }
        self.phase = phase;
        self.silent_since = now;
        self.cpu = CpuWatch::Unsampled;
    }

    /// Notes that pi has said something, which ends its silence. Nothing that it says while starting counts: only a
    /// turn does.
    pub(super) fn sign_of_life(&mut self, now: Moment) {
        if matches!(self.phase, Phase::AwaitingModel | Phase::RunningTool) {
            self.silent_since = self.silent_since.max(now);
            self.cpu = CpuWatch::Unsampled;
        }
    }

    /// Notes a wait that pi has announced, which counts neither as silence nor towards the timeout.
    pub(super) fn excuse(&mut self, wait: Duration, now: Moment) {
        if self.phase != Phase::Held {
            self.silent_since = now + wait;
            self.began = self.began + wait;
        }
    }

    /// Takes a sample of the CPU time that the attempt's processes have used. More than a little is a sign of life.
    pub(super) fn note_cpu_time(&mut self, used: Duration, now: Moment) {
        let CpuWatch::Sampling { previous } = self.cpu else {
            return;
        };
        let mut idle_since = now;
        if let Some(previous) = previous {
            if previous.is_still_idle(used, now) {
                idle_since = previous.idle_since;
            } else {
                self.silent_since = now;
            }
        }
        self.cpu = CpuWatch::Sampled(Sample {
            at: now,
            used,
            idle_since,
        });
    }

    /// How long the present phase may be silent, or `None` if no clock runs in it.
    fn silence_limit(&self) -> Option<Duration> {
        match self.phase {
            Phase::Starting => Some(self.limits.startup.0),
            Phase::AwaitingModel => Some(self.limits.provider_silence.0),
            Phase::RunningTool => Some(self.limits.tool_silence.0),
            Phase::Held => None,
        }
    }

    /// When silence next needs a look: to end the attempt, or to sample a quiet tool.
    fn next_silence_check(&self) -> Option<Moment> {
        let limit = self.silence_limit()?;
        match (self.phase, self.cpu) {
            // A quiet tool's CPU is first sampled after an eighth of its limit, so an idle tool is ended that much
            // later.
            (Phase::RunningTool, CpuWatch::Unsampled) => Some(self.silent_since + limit / 8),
            (Phase::RunningTool, CpuWatch::Sampled(sample)) => {
                let next_sample = sample.at + limit / 4;
                let idle_for_too_long = sample.idle_since + limit;
                Some(next_sample.min(idle_for_too_long))
            }
            (Phase::RunningTool, CpuWatch::Sampling { .. }) => None,
            _ => Some(self.silent_since + limit),
        }
    }

    /// When the attempt is shown as slow: at half of its limit on silence, or at nine tenths of its timeout.
    fn slow_at(&self) -> Option<Moment> {
        let long_silent = self.silent_since + self.silence_limit()? / 2;
        let near_the_timeout = self.began + self.limits.timeout.0.mul_f64(0.9);
        Some(long_silent.min(near_the_timeout))
    }

    pub(super) fn is_slow(&self, now: Moment) -> bool {
        self.slow_at().is_some_and(|at| at <= now)
    }

    /// The next moment at which `check` or `is_slow` may have something new to say.
    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        if self.phase == Phase::Held {
            return None;
        }
        let timeout = self.began + self.limits.timeout.0;
        let becomes_slow = self.slow_at().filter(|at| *at > now);
        let deadlines = [self.next_silence_check(), Some(timeout), becomes_slow];
        deadlines.into_iter().flatten().min()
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
        if self.phase == Phase::Held {
            return None;
        }

        if now - self.began >= timeout.0 {
            let reason = format!("the attempt ran past limits.timeout ({timeout})");
            return Some(Finding::Stalled(FailureKind::WorkerStalled, reason));
        }

        let latest_sample = match self.cpu {
            CpuWatch::Sampled(sample) => Some(sample),
            CpuWatch::Unsampled | CpuWatch::Sampling { .. } => None,
        };
        if self.phase == Phase::RunningTool
            && let Some(sample) = latest_sample
            && sample.at - sample.idle_since >= tool_silence.0
        {
            let reason = format!("a tool printed nothing and used no CPU for limits.toolSilence ({tool_silence})");
            return Some(Finding::Stalled(FailureKind::WorkerStalled, reason));
        }

        if now < self.next_silence_check()? {
            return None;
        }
        match self.phase {
            Phase::Starting => {
                let reason = format!("pi began no turn within limits.startup ({startup})");
                Some(Finding::Stalled(FailureKind::LaunchError, reason))
            }
            Phase::AwaitingModel => {
                let reason = format!("the provider sent nothing for limits.providerSilence ({provider_silence})");
                Some(Finding::Stalled(FailureKind::ProviderStalled, reason))
            }
            // A quiet tool may be a build, so its CPU use decides.
            Phase::RunningTool => {
                self.cpu = CpuWatch::Sampling {
                    previous: latest_sample,
                };
                Some(Finding::SampleCpu)
            }
            Phase::Held => None,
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
                Some(Finding::SampleCpu) => clock.note_cpu_time(cpu(now - at(0)), now),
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
