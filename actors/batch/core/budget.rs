//! What the batch has spent in time, tokens and money, and when the core must next be told the time.

use std::time::Duration;

use super::state::Core;
use crate::{
    model::{BatchRecord, Moment, Now, PauseReason, Span, Usage},
    worker::Order,
};

/// How often time worked is committed when nothing else is.
const HEARTBEAT: Duration = Duration::from_secs(5);

impl Core {
    /// Other batches may hold every slot for hours, and that time is not this batch's work.
    pub(super) fn skip_time_spent_waiting_for_a_slot(&mut self, now: Now) {
        if self.meter.waits_for_a_slot {
            self.meter.counted = now.moment;
        }
    }

    pub(super) fn count_time(&mut self, now: Now) {
        let is_due = now.moment - self.meter.counted >= HEARTBEAT;
        if self.ledger.has_changes() || is_due || self.out_of_time_at().is_some_and(|at| at <= now.moment) {
            self.ledger.batch_mut().worked += now.moment - std::mem::replace(&mut self.meter.counted, now.moment);
        }
    }

    fn out_of_time_at(&self) -> Option<Moment> {
        let left = self.setup.settings.budget.time?.0.saturating_sub(self.batch().worked);
        (!self.meter.is_out_of_time).then(|| self.meter.counted + left)
    }

    pub(super) fn enforce_budget(&mut self, now: Now) {
        let (budget, BatchRecord { status, worked, .. }) = (self.setup.settings.budget, self.batch());
        let cost = budget.cost().filter(|limit| status.usage.cost >= *limit);
        let tokens = budget.tokens.filter(|limit| status.usage.tokens >= limit.get());
        let time = budget.time.filter(|limit| *worked >= limit.0);
        let spent = [
            cost.map(|limit| ("cost", limit.to_string())),
            tokens.map(|limit| ("tokens", limit.to_string())),
            time.map(|limit| ("time", limit.to_string())),
        ];
        if let Some((key, limit)) = spent
            .into_iter()
            .flatten()
            .next()
            .filter(|_| !self.meter.is_over_budget)
        {
            let worked = Span(Duration::from_secs(worked.as_secs()));
            let message = format!("budget.{key} ({limit}) is spent, after {} and {worked}", status.usage);
            (self.meter.is_over_budget, self.meter.is_out_of_time) = (true, false);
            self.pause(PauseReason::Budget, message, now);
            if time.is_none() {
                self.order_all(&Order::WindDown);
            }
        }
        // An attempt that winds down still runs its checks, which may take long.
        if time.is_some() && !self.meter.is_out_of_time {
            self.meter.is_out_of_time = true;
            self.order_all(&Order::Interrupt);
        }
    }

    /// Stops the batch's calls as its own budget would. Hearing it again changes nothing.
    pub(super) fn pause_for_the_daily_budget(&mut self, message: String, now: Now) {
        if !self.meter.is_over_budget && !self.status().has_ended() {
            self.meter.is_over_budget = true;
            self.pause(PauseReason::DailyBudget, message, now);
            self.order_all(&Order::WindDown);
        }
    }

    /// For each limit that is spent: twice what was spent, or if the estimate says that the rest takes more, that.
    pub(super) fn suggested_budget(&self) -> Vec<String> {
        let (budget, BatchRecord { status, worked, .. }) = (self.setup.settings.budget, self.batch());
        let Usage { cost, tokens, .. } = status.usage;
        let by_cost = status
            .estimate
            .filter(|_| cost > 0.0)
            .map_or(0.0, |left| left.cost / cost);
        let factor = 1.0 + (by_cost * 1.25).max(1.0);
        let seconds = worked.as_secs() + (worked.as_secs() + 1).max(status.estimate.map_or(0, |left| left.seconds));
        let raised = [
            budget
                .cost()
                .filter(|limit| cost >= *limit)
                .map(|_| format!("cost={}", (cost * factor * 100.0).ceil() / 100.0)),
            budget
                .tokens
                .filter(|limit| tokens >= limit.get())
                .map(|_| format!("tokens={}", (tokens as f64 * factor).ceil())),
            budget
                .time
                .filter(|limit| *worked >= limit.0)
                .map(|_| format!("time={}m", seconds.div_ceil(60))),
        ];
        raised
            .into_iter()
            .flatten()
            .map(|setting| format!("budget.{setting}"))
            .collect()
    }

    /// When it needs an `Input::Tick`. The heartbeat also notices the end of a wait for quota, which is a time on the
    /// wall.
    pub(in crate::batch) fn deadline(&self, now: Now) -> Option<Moment> {
        let next_try = self.next_try(now);
        let deadlines = [
            Some(self.meter.counted + HEARTBEAT),
            self.schedule.deadline(),
            self.out_of_time_at(),
            next_try.map(|at| now.moment + at.duration_since(now.at).try_into().unwrap_or_default()),
            Some(self.recovery.not_before).filter(|at| *at > now.moment),
        ];
        deadlines
            .into_iter()
            .flatten()
            .min()
            .filter(|_| !self.has_let_go() && !self.status().has_ended())
    }
}
