//! What the core knows of its lander under this owner.

use crate::model::PauseReason;

/// What the core knows of its lander: whether it can go on, and what it is busy with apart from jobs.
#[derive(Default)]
pub(super) struct LanderState {
    fault: Option<LanderFault>,
    /// Whether the lander has the first of the batch's operations.
    has_an_operation: bool,
    /// How many looks for work that a delivery has undone are under way.
    looks_for_undone_work: u32,
}

/// Why nothing more may land.
#[derive(Clone)]
pub(super) struct LanderFault {
    pub reason: PauseReason,
    pub message: String,
}

impl LanderState {
    pub(super) fn fault(&self) -> Option<&LanderFault> {
        self.fault.as_ref()
    }

    pub(super) fn note_fault(&mut self, reason: PauseReason, message: String) {
        self.fault = Some(LanderFault { reason, message });
    }

    pub(super) fn clear_fault(&mut self) {
        self.fault = None;
    }

    /// Notes that the lander is given an operation. Returns false if it has one already.
    pub(super) fn begin_operation(&mut self) -> bool {
        !std::mem::replace(&mut self.has_an_operation, true)
    }

    pub(super) fn end_operation(&mut self) {
        self.has_an_operation = false;
    }

    pub(super) fn begin_look_for_undone_work(&mut self) {
        self.looks_for_undone_work += 1;
    }

    /// Notes that one look has ended. Returns whether another is still under way.
    pub(super) fn end_look_for_undone_work(&mut self) -> bool {
        self.looks_for_undone_work -= 1;
        self.looks_for_undone_work > 0
    }

    /// Whether what jobs build on is about to change. A job that started now could build on work that is about to go.
    pub(super) fn is_the_base_in_doubt(&self) -> bool {
        self.has_an_operation || self.looks_for_undone_work > 0
    }
}
