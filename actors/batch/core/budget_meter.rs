//! Counts a batch's time, and notices the moment at which its budget is spent.

use std::time::Duration;

use super::ledger::Ledger;
use crate::model::{BatchRecord, Budget, Moment, Span, Usage};

/// How often the time worked is committed when nothing else is.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Counts the time that a batch has worked, and remembers which limits it has reached.
#[derive(Default)]
pub(super) struct BudgetMeter {
    /// The moment up to which the time worked has been committed.
    counted_until: Moment,
    is_over_budget: bool,
    /// Whether attempts have been interrupted for `budget.time`.
    is_out_of_time: bool,
    /// Whether the batch has done nothing since its last input but wait for the throttle to let a job start.
    waits_for_a_slot: bool,
}

/// What has become true of the budget since the meter last looked.
pub(super) struct BudgetNews {
    /// The message for the user, if a limit has just been reached.
    pub spent: Option<String>,
    /// Whether `budget.time` has just run out. Attempts cannot wind down then, since their checks may take long.
    pub has_run_out_of_time: bool,
}

impl BudgetMeter {
    pub(super) fn start(&mut self, now: Moment) {
        self.counted_until = now;
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.is_over_budget
    }

    /// Notes that a budget other than the batch's own is spent. Returns false if the batch was over budget already.
    pub(super) fn note_another_budget_spent(&mut self) -> bool {
        !std::mem::replace(&mut self.is_over_budget, true)
    }

    /// Forgets the news that was given, so that a budget which is still spent stops the batch again.
    pub(super) fn look_afresh(&mut self) {
        self.is_over_budget = false;
        self.is_out_of_time = false;
    }

    pub(super) fn set_waiting_for_a_slot(&mut self, waits: bool) {
        self.waits_for_a_slot = waits;
    }

    /// Leaves out the time since the last input if the batch only waited. Other batches may hold every slot for hours.
    pub(super) fn skip_time_spent_waiting(&mut self, now: Moment) {
        if self.waits_for_a_slot {
            self.counted_until = now;
        }
    }

    /// Adds the time worked to the batch's record, if a commit is due anyway or the time has to be known.
    pub(super) fn count_time(&mut self, ledger: &mut Ledger, budget: &Budget, now: Moment) {
        let is_due = self.deadline(ledger.batch(), budget) <= now;
        if ledger.has_changes() || is_due {
            ledger.batch_mut().worked += now - self.counted_until;
            self.counted_until = now;
        }
    }

    /// The next moment at which the time must be counted.
    pub(super) fn deadline(&self, batch: &BatchRecord, budget: &Budget) -> Moment {
        let mut wait = HEARTBEAT;
        if let Some(limit) = budget.time
            && !self.is_out_of_time
        {
            wait = wait.min(limit.0.saturating_sub(batch.worked));
        }
        self.counted_until + wait
    }

    /// Compares what has been spent with the budget. Each piece of news is given once.
    pub(super) fn check(&mut self, batch: &BatchRecord, budget: &Budget) -> BudgetNews {
        let usage = batch.status.usage;
        let spent_time = budget.time.filter(|limit| batch.worked >= limit.0);
        let limit = if let Some(limit) = budget.cost().filter(|limit| usage.cost >= *limit) {
            Some(format!("cost ({limit})"))
        } else if let Some(limit) = budget.tokens.filter(|limit| usage.tokens >= limit.get()) {
            Some(format!("tokens ({limit})"))
        } else {
            spent_time.map(|limit| format!("time ({limit})"))
        };
        let mut spent = None;
        if let Some(limit) = limit
            && !self.is_over_budget
        {
            let worked = Span(Duration::from_secs(batch.worked.as_secs()));
            spent = Some(format!("budget.{limit} is spent, after {usage} and {worked}"));
            self.is_over_budget = true;
        }
        let has_run_out_of_time = spent_time.is_some() && !self.is_out_of_time;
        self.is_out_of_time |= has_run_out_of_time;
        BudgetNews {
            spent,
            has_run_out_of_time,
        }
    }
}

/// Suggests a new value for each limit that is spent. That is twice what was spent, or more if the estimate says that
/// the rest takes more.
pub(super) fn suggested_budget(batch: &BatchRecord, budget: &Budget) -> Vec<String> {
    let Usage { cost, tokens, .. } = batch.status.usage;
    let estimate = batch.status.estimate;
    let mut factor = 2.0;
    if let Some(left) = estimate
        && cost > 0.0
    {
        factor = 1.0 + (left.cost / cost * 1.25).max(1.0);
    }
    let mut settings = Vec::new();
    if budget.cost().is_some_and(|limit| cost >= limit) {
        settings.push(format!("budget.cost={}", (cost * factor * 100.0).ceil() / 100.0));
    }
    if budget.tokens.is_some_and(|limit| tokens >= limit.get()) {
        settings.push(format!("budget.tokens={}", (tokens as f64 * factor).ceil()));
    }
    if budget.time.is_some_and(|limit| batch.worked >= limit.0) {
        let worked = batch.worked.as_secs();
        let seconds = worked + (worked + 1).max(estimate.map_or(0, |left| left.seconds));
        settings.push(format!("budget.time={}m", seconds.div_ceil(60)));
    }
    settings
}
