//! A job's phase without its data, and which phase may follow which.

use crate::model::{JobPhase, JobRecord, TryPhase};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Queued,
    BackingOff,
    Working,
    LeftOnHost,
    AwaitingProbe,
    Racing,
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

impl Standing {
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
            (JobPhase::Trying, TryPhase::Racing(_)) => Self::Racing,
            (JobPhase::Trying, TryPhase::Dormant) => Self::Dormant,
            (JobPhase::Trying, TryPhase::Asking(_)) => Self::Asking,
            (JobPhase::Trying, TryPhase::Parked(_)) => Self::Parked,
            (JobPhase::Trying, TryPhase::Quarantined) => Self::Quarantined,
            (JobPhase::Trying, TryPhase::Passed(_)) => Self::Passed,
            (JobPhase::Trying, TryPhase::Landing { .. }) => Self::Landing,
        }
    }

    /// The diagram in `docs/architecture.md` shows the same.
    pub(super) fn successors(self) -> &'static [Self] {
        use Standing::*;
        match self {
            Queued => &[Working, Racing, Failed, Cancelled],
            Dormant => &[Queued],
            Racing => &[Queued, UnderReview, Succeeded, Failed, Cancelled],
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

    /// Whether its dependents have nothing more to wait for.
    pub(super) fn is_settled(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }

    pub(super) fn lets_down(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled)
    }

    pub(super) const UNDER_WAY: [Self; 5] = [
        Self::Working,
        Self::AwaitingProbe,
        Self::Passed,
        Self::Landing,
        Self::UnderReview,
    ];

    /// A job holds its areas until it has landed, so that the next one in them starts from its work.
    pub(super) const HOLDING_AREAS: [Self; 4] = [Self::Working, Self::Racing, Self::Passed, Self::Landing];
}
