//! Pauses the batch and stops its calls once a budget is spent.

use super::state::Core;
use crate::{
    model::{Now, PauseReason},
    worker::Order,
};

impl Core {
    pub(super) fn enforce_budget(&mut self, now: Now) {
        let news = self.budget.check(self.ledger.batch(), &self.setup.settings.budget);
        let has_just_been_spent = news.spent.is_some();
        if let Some(message) = news.spent {
            self.pause(PauseReason::Budget, message, now);
        }
        if news.has_run_out_of_time {
            self.order_all(&Order::Interrupt);
        } else if has_just_been_spent {
            self.order_all(&Order::WindDown);
        }
    }

    /// Stops the batch's calls as its own budget would. Hearing it again changes nothing.
    pub(super) fn pause_for_the_daily_budget(&mut self, message: String, now: Now) {
        if !self.status().has_ended() && self.budget.note_another_budget_spent() {
            self.pause(PauseReason::DailyBudget, message, now);
            self.order_all(&Order::WindDown);
        }
    }
}
