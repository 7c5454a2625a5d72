//! Pauses the batch and stops its calls once a budget is spent, and takes a new budget while the batch runs.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    model::{Now, PauseReason, Result},
    settings::{layered, merge},
    worker::Order,
};

impl Core {
    /// Pauses the batch if its budget has just been spent, and winds its attempts down or interrupts them.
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

    /// Lays new limits over the batch's budget, as `resume --set` would. A batch that is winding down because the old
    /// budget was spent goes on.
    pub(super) fn change_budget(&mut self, table: &Value, now: Now) -> Result<()> {
        let mut setup = (*self.setup).clone();
        let mut table = json!({"budget": table["budget"]});
        // The default cap on cost holds only while nothing else is set, and is not to go unless the user says so.
        if table["budget"].is_object()
            && table["budget"]["cost"].is_null()
            && setup.settings.budget.is_the_default()
            && setup.models.values().all(|model| model.priced)
        {
            table["budget"]["cost"] = json!(setup.settings.budget.cost());
        }
        let table = &table;
        setup.settings.budget = layered([&json!({"budget": setup.settings.budget}), table])?.budget;
        for model in setup.models.values() {
            setup.settings.refuse_a_cost_that_cannot_be_counted(model)?;
        }
        merge(&mut setup.flags, table);
        let message = format!("the budget is now {}", setup.settings.budget.in_words());
        self.ledger.put_setup(setup.clone());
        self.setup = Arc::new(setup);
        self.act(Effect::BudgetChanged);

        self.budget.look_afresh();
        if matches!(self.hold, Some(Hold::Pause(PauseReason::Budget, _))) {
            self.hold = None;
            self.ledger.batch_mut().status.message = None;
        }
        self.applied(Some("budget"), None, &message, now);
        Ok(())
    }

    /// Stops the batch's calls as its own budget would. Hearing it again changes nothing.
    pub(super) fn pause_for_the_daily_budget(&mut self, message: String, now: Now) {
        if !self.status().has_ended() && self.budget.note_another_budget_spent() {
            self.pause(PauseReason::DailyBudget, message, now);
            self.order_all(&Order::WindDown);
        }
    }
}
