//! Reports a control that was stored, and can no longer be carried out.

use super::state::Core;
use crate::model::{BatchState, ControlRefusal, Fact, Now};

/// How many refusals the batch's record keeps, since it is written at every commit. The events have them all.
const MOST_KEPT: usize = 20;

impl Core {
    /// Refuses the control that is being applied, or a part of it.
    pub(super) fn refuse(&mut self, control: &'static str, job: Option<usize>, why: String, now: Now) {
        let fact = Fact::ControlApplied {
            control: Some(control),
            refused: true,
        };
        self.ledger.event(fact, job, &why, now.at);

        let id = self.last_control;
        let batch = self.ledger.batch_mut();
        let shown = match control {
            "reject" | "sync" => &mut batch.status.branch_refusals,
            _ => &mut batch.status.refused_controls,
        };
        shown.push(why.clone());
        shown.drain(..shown.len().saturating_sub(MOST_KEPT));
        batch.refusals.push(ControlRefusal { control: id, why });
        batch.refusals.drain(..batch.refusals.len().saturating_sub(MOST_KEPT));
    }

    /// Forgets the refusals that the last owner reported as it let go. One that was killed has reported none.
    pub(super) fn forget_reported_refusals(&mut self) {
        let status = &self.batch().status;
        let has_any = !status.branch_refusals.is_empty() || !status.refused_controls.is_empty();
        if has_any && !matches!(status.status, BatchState::Running | BatchState::Waiting) {
            let status = &mut self.ledger.batch_mut().status;
            status.branch_refusals.clear();
            status.refused_controls.clear();
        }
    }
}
