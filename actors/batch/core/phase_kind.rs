//! A job's phase without its data, and which phase may follow which.

use crate::model::{JobPhase, JobRecord, TryPhase};

/// A job's phase and its try's phase as one value, without their data. [`JobPhase`] and [`TryPhase`] say what each
/// variant means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PhaseKind {
    Queued,
    BackingOff,
    Working,
    LeftOnHost,
    AwaitingProbe,
    RunningTries,
    Dormant,
    Asking,
    Parked,
    Quarantined,
    Passed,
    Landing,
    UnderReview,
    Succeeded,
    Failed,
    Cancelled,
}

impl PhaseKind {
    pub(super) fn of(job: &JobRecord) -> Self {
        match (job.phase(), job.try_phase()) {
            (JobPhase::UnderReview(..), _) => Self::UnderReview,
            (JobPhase::Succeeded(_), _) => Self::Succeeded,
            (JobPhase::Failed(_), _) => Self::Failed,
            (JobPhase::Cancelled(_), _) => Self::Cancelled,
            (JobPhase::Trying, TryPhase::Queued | TryPhase::Closed) => Self::Queued,
            (JobPhase::Trying, TryPhase::BackingOff { .. }) => Self::BackingOff,
            (JobPhase::Trying, TryPhase::Working(_)) => Self::Working,
            (JobPhase::Trying, TryPhase::LeftOnHost(_)) => Self::LeftOnHost,
            (JobPhase::Trying, TryPhase::AwaitingProbe(_)) => Self::AwaitingProbe,
            (JobPhase::Trying, TryPhase::RunningTries(_)) => Self::RunningTries,
            (JobPhase::Trying, TryPhase::Dormant) => Self::Dormant,
            (JobPhase::Trying, TryPhase::Asking(_)) => Self::Asking,
            (JobPhase::Trying, TryPhase::Parked(_)) => Self::Parked,
            (JobPhase::Trying, TryPhase::Quarantined) => Self::Quarantined,
            (JobPhase::Trying, TryPhase::Passed(_)) => Self::Passed,
            (JobPhase::Trying, TryPhase::Landing { .. }) => Self::Landing,
        }
    }

    /// The phases that may follow this one. The diagram in `docs/architecture.md` shows the same.
    pub(super) fn successors(self) -> &'static [Self] {
        use PhaseKind::*;
        match self {
            Queued => &[Working, RunningTries, Failed, Cancelled],
            Dormant => &[Queued],
            RunningTries => &[Queued, UnderReview, Succeeded, Failed, Cancelled],
            AwaitingProbe => &[Queued, UnderReview, Failed, Cancelled],
            BackingOff | Quarantined => &[Queued, Cancelled],
            Asking => &[Queued, Passed, Landing, Succeeded, Cancelled],
            Parked => &[Queued, Asking, Passed, Landing, Succeeded, Cancelled],
            Working => &[
                Queued,
                BackingOff,
                LeftOnHost,
                AwaitingProbe,
                Asking,
                Parked,
                Quarantined,
                Passed,
                Landing,
                UnderReview,
                Succeeded,
                Failed,
                Cancelled,
            ],
            LeftOnHost => &[Working],
            Passed => &[Queued, Landing, Cancelled],
            Landing => &[
                Queued,
                BackingOff,
                Parked,
                Passed,
                UnderReview,
                Succeeded,
                Failed,
                Cancelled,
            ],
            UnderReview => &[Queued, Failed],
            Succeeded | Failed | Cancelled => &[Queued],
        }
    }

    /// Whether the job has ended for good, so that its dependents have nothing more to wait for.
    pub(super) fn is_settled(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }

    pub(super) fn fails_its_dependents(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled)
    }

    /// The phases in which something is being done for a job.
    pub(super) const UNDER_WAY: [Self; 5] = [
        Self::Working,
        Self::AwaitingProbe,
        Self::Passed,
        Self::Landing,
        Self::UnderReview,
    ];

    /// The phases in which a job holds its areas. It holds them until it has landed, so that the next job in them
    /// starts from its work.
    pub(super) const HOLDING_AREAS: [Self; 4] = [Self::Working, Self::RunningTries, Self::Passed, Self::Landing];
}
