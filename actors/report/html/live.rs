//! The charts of a batch that may still be running.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{axis::Axis, charts};
use crate::{
    adapters::store::Store,
    model::{BatchState, BatchStatus, BudgetStatus, Result},
    report::history::History,
};

/// Keeps a batch's history between drawings, so that each of its events is read once.
pub(crate) struct LiveCharts {
    history: History,
    /// The first event that `history` has not taken.
    next_seq: u64,
}

impl LiveCharts {
    pub(crate) fn new(batch: &BatchStatus) -> Self {
        Self {
            history: History::new(batch.started_at),
            next_seq: 1,
        }
    }

    /// Reads the events that are new since the last drawing, and draws the charts.
    pub(crate) fn draw(
        &mut self,
        store: &Store,
        batch: &BatchStatus,
        budget: &BudgetStatus,
        now: Timestamp,
    ) -> Result<Markup> {
        while self.next_seq <= batch.last_seq {
            let events = store.events(&batch.batch_id, self.next_seq)?;
            let Some(last) = events.last() else { break };
            self.next_seq = last.seq + 1;
            for event in &events {
                self.history.take(event);
            }
        }
        let mut history = self.history.clone();
        let end = if batch.status == BatchState::Running {
            now
        } else {
            history.end
        };
        history.close(end, batch.usage);
        let axis = Axis::new(&history);
        Ok(html! {
            @if batch.findings.is_some() || batch.score.is_some() {
                section { (super::goal::progress(batch, &axis)) }
            }
            section { (charts::jobs_left(batch, &axis)) }
            section { (charts::spend(batch, budget, &axis)) }
        })
    }
}
