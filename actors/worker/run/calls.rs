//! Follows a model call from the request for a permit to its cost.

use super::{Call, Effect, End, Run};
use crate::{
    acceptance::Ending,
    adapters::pi::{Command, Failure, FailureClass, Reply, StopReason, Turn},
    model::{FailureKind, Moment, Now, Usage},
    throttle::{Answer, CallEnd, Caller, NextTry, Reading},
    worker::{Update, estimate::CallOutcome},
};

impl Run {
    /// Whether another model call may be made. If a limit is reached or the run is winding down, this ends the run.
    pub(super) fn may_spend(&mut self) -> bool {
        if let Some(limit) = self.limits.allowance().reached(self.spent, self.turns) {
            self.finish(End::Judge(Ending::Limit(format!(
                "the job reached {limit} after {} turns and {}",
                self.turns, self.spent
            ))));
        } else if self.wind_down_by.is_some() {
            self.finish(End::Interrupted);
        }
        self.end.is_none()
    }

    /// Moves a call that pi has asked for on to the throttle, once it has waited out any rate limit.
    pub(super) fn call_when_due(&mut self, now: Moment) {
        let Call::Asked(id) = self.call.clone() else { return };
        let caller = Caller {
            turns: self.turns,
            failing_since: self.refusals.failing_since,
            ..self.estimator.caller(self.prefix)
        };
        let needs_a_permit = if self.is_a_probe {
            // A probe goes ahead of the line, which moves slowly in an outage. If it meets a rate limit, the throttle
            // may be keeping the provider full, and only a permit gets it a place.
            self.throttle.enabled && self.refusals.failing_since.is_some()
        } else {
            // With the throttle off, a call still waits for the first of its siblings to fill the cache.
            self.throttle.enabled || caller.prefix.is_some()
        };
        match self.refusals.next_try(self.throttle.give_up_after.0, now) {
            NextTry::WaitUntil(_) => {}
            NextTry::GiveUp => self.give_up(),
            NextTry::Now if needs_a_permit => {
                self.call = Call::AwaitingPermit(id);

                self.effects.push(Effect::AskPermit(caller));
            }
            NextTry::Now => self.permitted(id),
        }
    }

    /// Takes the throttle's answer to `Effect::AskPermit`.
    pub(in crate::worker) fn on_permit(&mut self, answer: Answer) {
        let Call::AwaitingPermit(id) = self.call.clone() else {
            return;
        };
        match answer {
            Answer::GaveUp => self.give_up(),
            Answer::Granted => self.permitted(id),
        }
    }

    /// Ends the run because no call has got through for `throttle.giveUpAfter`.
    pub(super) fn give_up(&mut self) {
        // The call may have been held back on account of others, and never refused itself.
        let Failure { message, .. } = self.failure.get_or_insert_with(|| Failure {
            class: FailureClass::RateLimit,
            message: "the provider kept asking for a wait".into(),
            status: None,
            wait: None,
        });
        let reason = format!(
            "no call got through for throttle.giveUpAfter ({}): {message}",
            self.throttle.give_up_after
        );
        self.break_off(FailureKind::ProviderTransient, reason);
    }

    /// Goes on with a call that the throttle allows. The batch's go-ahead comes last, and after its commit, so that no
    /// call slips out on old figures.
    pub(super) fn permitted(&mut self, id: String) {
        self.call = Call::AwaitingGoAhead(id);
        if self.budgeted {
            self.effects.push(Effect::Tell(Update::MayCall))
        } else {
            self.go_ahead()
        }
    }

    /// Lets pi make the call that it has asked for.
    pub(super) fn go_ahead(&mut self) {
        if let Call::AwaitingGoAhead(id) = self.call.clone() {
            self.call = Call::InFlight;
            self.effects.push(Effect::Send(Command::Reply(id, Reply::GO)));
        }
    }

    /// Notes how the call has ended, and gives its permit back.
    pub(super) fn call_ended(&mut self, end: CallEnd, now: Moment) {
        self.refusals.note(end, self.random.f64(), now);
        self.call = Call::None;
        self.effects.push(Effect::ReturnPermit(end));
    }

    /// Takes a model's finished turn: it ends the call, charges for it, and notes how it failed, if it did.
    pub(super) fn on_model_turn(&mut self, turn: Turn, now: Now) {
        let answered = !matches!(turn.stop_reason, StopReason::Error | StopReason::Aborted);
        if let Some(weight) = self.estimator.weight(turn.usage) {
            self.effects.push(Effect::TellThrottle(Reading::Used(weight)));
        }

        let reported_failure = self.reported_failure.take();
        let failure = if answered {
            self.call_ended(CallEnd::Succeeded, now.moment);
            None
        } else if reported_failure.is_some() {
            // The extension has told us more than the text does, and the call ended then.
            reported_failure
        } else {
            let failure = Failure::from_text(turn.error.as_deref().unwrap_or_default(), now.at);
            self.call_ended(end_of(&failure), now.moment);
            Some(failure)
        };
        let outcome = match turn.stop_reason {
            StopReason::Aborted => CallOutcome::Abandoned,
            _ => failure.as_ref().map_or(CallOutcome::Answered, outcome_of),
        };
        self.charge(turn.usage, outcome, answered);
        self.failure = failure;
        self.last_turn = Some(turn);
    }

    /// Takes the end of the call with which pi has tried to compact its context.
    pub(super) fn compacted(&mut self, usage: Usage, has_summary: bool, failure: Option<Failure>, now: Moment) {
        let (end, outcome) = match &failure {
            Some(failure) => (end_of(failure), outcome_of(failure)),
            None if has_summary => (CallEnd::Succeeded, CallOutcome::Answered),
            None => (CallEnd::Neutral, CallOutcome::Abandoned),
        };
        self.call_ended(end, now);
        self.charge(usage, outcome, false);
        // The call that the compaction was to make room for has failed, and would not have but for the provider's
        // trouble.
        if let Some(failure) = failure
            && is_the_providers_fault(&failure)
            && self.failure.is_some()
        {
            self.failure = Some(failure);
        }
    }

    /// Charges for the open call: what the provider has `reported`, and an estimate of the rest.
    pub(super) fn charge(&mut self, reported: Usage, outcome: CallOutcome, turn: bool) {
        let usage = self.estimator.close(reported, outcome);
        self.spend(usage, turn);
    }

    /// Adds to what the job has spent, and tells the batch. `turn` says that the model has completed a turn.
    pub(super) fn spend(&mut self, usage: Usage, turn: bool) {
        if turn || usage != Usage::default() {
            self.spent += usage;
            self.turns += u32::from(turn);
            self.effects.push(Effect::Tell(Update::Spent { usage, turn }));
        }
    }
}

/// Whether a compaction has failed through the provider's trouble, and not through the request or its summary.
fn is_the_providers_fault(failure: &Failure) -> bool {
    match failure.class {
        FailureClass::RateLimit | FailureClass::Quota | FailureClass::DeadLogin | FailureClass::Transient => true,
        // Without a status, it is pi's own word on the summary.
        FailureClass::Unknown => failure.status.is_some(),
        FailureClass::Permanent => false,
    }
}

/// What a failed call means to the throttle.
pub(super) fn end_of(failure: &Failure) -> CallEnd {
    match failure.class {
        FailureClass::RateLimit => CallEnd::RateLimited(failure.wait),
        // The provider had room for a call whose stream was cut.
        FailureClass::Transient if failure.is_a_cut_stream() => CallEnd::Neutral,
        FailureClass::Transient => CallEnd::Transient(failure.wait),
        FailureClass::Quota | FailureClass::DeadLogin | FailureClass::Permanent | FailureClass::Unknown => {
            CallEnd::Neutral
        }
    }
}

/// What a failed call means for its cost.
pub(super) fn outcome_of(failure: &Failure) -> CallOutcome {
    if failure.is_a_cut_stream() {
        CallOutcome::Cut
    } else {
        CallOutcome::Refused
    }
}
