//! A provider's trouble: telling it from a job's own, going on with another model, waiting, and probing.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    phase_kind::PhaseKind,
    provider_health::{self, QUOTA_MARGIN},
    state::Core,
    vocabulary::Effect,
};
use crate::{
    model::{
        BatchState, Fact, Failure, FailureKind, Next, Now, PauseReason, PossibleOutage, ProviderTrouble, Role, Span,
        TryPhase,
    },
    worker::{Order, Outcome},
};
/// The most outages that a job may meet with no good turn between them. After that, the job itself is taken to be their
/// cause.
const MOST_OUTAGES: u32 = 5;

/// A probe that is to be sent now.
struct DueProbe {
    /// A job that waits for the model, whose settings the probe borrows.
    job: usize,
    model: String,
    /// The message of the failure that raised the question.
    first_error: String,
}

impl Core {
    fn troubles(&self) -> &[ProviderTrouble] {
        provider_health::troubles(&self.ledger)
    }

    fn trouble(&self, model: &str) -> Option<&ProviderTrouble> {
        provider_health::trouble_of(&self.ledger, model)
    }

    /// The models that the job's next attempt may run on, in order. A reviewer has no fallback.
    fn choices(&self, job: usize) -> impl Iterator<Item = &String> {
        let models = &self.facts[job].models;
        let latest = self.job(job).latest();
        let is_a_review = latest.role() == Role::Review;
        let first = if is_a_review {
            models.reviewer.as_ref()
        } else {
            models
                .escalation_order
                .get(latest.escalation_level)
                .or(models.escalation_order.last())
        };
        first
            .into_iter()
            .chain(models.fallback.iter().filter(move |_| !is_a_review))
    }

    /// The first of the job's models that is in no trouble. An attempt that only judges calls no model, so it can
    /// always start.
    pub(in crate::batch) fn usable_model(&self, job: usize) -> Option<&String> {
        let latest = self.job(job).latest();
        if latest.role() == Role::Judge {
            Some(&latest.model)
        } else {
            self.choices(job).find(|model| self.trouble(model).is_none())
        }
    }

    /// Forgets the stored troubles if they leave some job with no model, so that a new owner tries again at once. They
    /// are kept if a fallback lets the batch go on meanwhile.
    pub(super) fn forget_trouble_that_holds_jobs_up(&mut self) {
        let is_held_up = |job| !self.job(job).has_ended() && self.usable_model(job).is_none();
        if !self.troubles().is_empty() && (0..self.facts.len()).any(is_held_up) {
            self.providers.forget_troubles(&mut self.ledger, |_| true);
        }
    }

    /// Queues a failed job again, or has it await a probe, if its failure may be the provider's fault. Returns whether
    /// it did either. `has_retry` says that the job has a retry or a fix round left.
    pub(super) fn handle_possible_provider_fault(
        &mut self,
        job: usize,
        failure: &Failure,
        outcome: &Outcome,
        has_retry: bool,
        now: Now,
    ) -> bool {
        if outcome.needs_login
            && failure.kind == FailureKind::ProviderPermanent
            && let Some(work) = self.job(job).work()
        {
            let model = work.model.clone();
            self.providers
                .note_dead_login(&mut self.ledger, &model, &failure.reason, now);
            // No job can bring a dead login on, so it does not count as one of the job's outages.
            let next = Next {
                resumed: true,
                ..self.job(job).latest().next.clone()
            };
            self.requeue(
                job,
                next,
                "the login is dead, and it goes on where it was cut short",
                now,
            );
            return true;
        }
        let may_be_the_provider = failure.kind.is_transient_provider_failure() || outcome.is_unexplained;
        if !may_be_the_provider || self.job(job).latest().outages >= MOST_OUTAGES {
            return false;
        }
        let Some(work) = self.job(job).work() else { return false };
        let model = work.model.clone();
        let waits = !self.setup.settings.retry.outage_wait.0.is_zero();
        let was_down = self.providers.has_recovered_since(&model, work.started_at);
        let is_down = self.trouble(&model).is_some();
        if was_down || (is_down && (waits || self.usable_model(job).is_some())) {
            self.requeue_after_outage(job, now);
        } else if has_retry || (!waits && self.choices(job).count() == 1) {
            return false;
        } else {
            self.ledger.try_mut(job).setback = Some(format!(
                "a probe tells whether it is the provider's fault: {}",
                failure.reason
            ));
            self.transition(
                job,
                TryPhase::AwaitingProbe(PossibleOutage {
                    model,
                    failure: failure.clone(),
                    http_status: outcome.http_status,
                }),
            );
        }
        true
    }

    /// Queues a job again after its provider's failure. It goes on in the same pi session, and gets back the retries
    /// that the provider has cost it.
    fn requeue_after_outage(&mut self, job: usize, now: Now) {
        let latest = self.ledger.try_mut(job);
        latest.refill_retries();
        latest.outages += 1;
        latest.setback = None;
        let next = Next {
            resumed: true,
            ..latest.next.clone()
        };
        self.requeue(
            job,
            next,
            "the provider failed, and it goes on where it was cut short",
            now,
        );
    }

    /// The jobs that await a probe, each with the failure that it is to explain.
    fn possible_outages(&self) -> impl Iterator<Item = (usize, &PossibleOutage)> {
        self.schedule
            .jobs(PhaseKind::AwaitingProbe)
            .filter_map(|job| match self.job(job).try_phase() {
                TryPhase::AwaitingProbe(possible_outage) => Some((job, possible_outage)),
                _ => None,
            })
    }

    /// The jobs whose attempts are running on this model.
    fn jobs_working_on(&self, model: &str) -> Vec<usize> {
        let working = self.schedule.jobs(PhaseKind::Working);
        working
            .filter(|job| {
                self.job(*job)
                    .work()
                    .is_some_and(|work| work.pi_runs && work.model == model)
            })
            .collect()
    }

    /// Probes a model whose calls keep failing. The throttle slows such calls down, so it would be long before any job
    /// ran out of retries.
    pub(super) fn probe_a_failing_model(&mut self, model: &str) {
        let waits_for_outages = !self.setup.settings.retry.outage_wait.0.is_zero();
        if waits_for_outages
            && self.hold.is_none()
            && !self.providers.is_probing()
            && self.trouble(model).is_none()
            && let Some(&job) = self.jobs_working_on(model).first()
        {
            self.providers.begin_probe(model.to_owned(), String::new(), Vec::new());
            self.act(Effect::Probe {
                job,
                model: model.to_owned(),
            });
        }
    }

    /// Winds down the attempts on a model that is in trouble, if their jobs have another model to go on with.
    fn move_jobs_to_their_fallbacks(&mut self, model: &str) {
        for job in self.jobs_working_on(model) {
            if self.usable_model(job).is_some_and(|usable| usable != model) {
                self.act(Effect::Order(job, Order::WindDown));
            }
        }
    }

    /// Takes a probe's outcome, and queues again or fails the jobs that have waited for it.
    pub(super) fn on_probe(&mut self, outcome: Outcome, now: Now) {
        let Some(probe) = self.providers.end_probe(&mut self.ledger, &outcome, now) else {
            return;
        };
        let model = probe.model;
        let suspects = probe.suspects;
        let trouble = self.trouble(&model).map(|trouble| trouble.reason);
        let waits = matches!(trouble, Some(PauseReason::Quota | PauseReason::Login))
            || !self.setup.settings.retry.outage_wait.0.is_zero();
        if trouble == Some(PauseReason::Outage) && self.setup.settings.throttle.enabled {
            self.move_jobs_to_their_fallbacks(&model);
        }
        let waiting: Vec<_> = self
            .possible_outages()
            .filter(|(_, possible_outage)| possible_outage.model == model)
            .map(|(job, possible_outage)| (job, possible_outage.clone()))
            .collect();
        for (job, possible_outage) in waiting {
            if trouble.is_some() && (waits || self.usable_model(job).is_some()) {
                self.requeue_after_outage(job, now);
            } else if trouble.is_some() || suspects.contains(&job) {
                self.out_of_retries(job, possible_outage.failure, &[], possible_outage.http_status, now);
            }
        }
    }

    /// Ends the troubles that are over, has the batch wait while no job that is next can start, and sends a probe.
    pub(super) fn advance_providers(&mut self, now: Now) {
        self.providers.end_troubles_that_have_reset(&mut self.ledger, now);
        if self.hold.is_some() || !self.has_other_work() {
            if self.providers.stop_probe() {
                self.act(Effect::StopProbe);
            }
            return;
        }
        let can_start =
            self.troubles().is_empty() || self.schedule.heads().any(|(_, job)| self.usable_model(job).is_some());
        let first_ready = self.schedule.heads().next().map(|(_, job)| job);
        match first_ready {
            Some(job) if !can_start => self.wait_for_a_model(job, now),
            _ if self.status() == BatchState::Waiting => self.resume_running("a model can be used again", now),
            _ => {}
        }
        if self.hold.is_none() && !self.providers.is_probing() {
            self.probe_if_due(now);
        }
    }

    /// Has the batch wait for one of the job's models, or pauses it if none is worth the wait.
    fn wait_for_a_model(&mut self, job: usize, now: Now) {
        let mut troubles: Vec<_> = self
            .choices(job)
            .filter_map(|model| self.trouble(model))
            .cloned()
            .collect();
        // Outages come first, then quotas with a known reset, and among those the one that is tried soonest.
        troubles.sort_by_key(|trouble| (trouble.reason != PauseReason::Outage, !trouble.resets, trouble.next_try));
        if let Some(trouble) = troubles.iter().find(|trouble| self.is_worth_the_wait(trouble, now)) {
            self.wait_out(trouble, now);
        } else if let Some(trouble) = troubles.first() {
            self.give_up_waiting(trouble, now);
        }
    }

    fn is_waiting_for(&self, reason: PauseReason) -> bool {
        self.status() == BatchState::Waiting && self.batch().status.reason == Some(reason)
    }

    /// Whether the trouble may end within `retry.outageWait` or `retry.quotaWait`.
    fn is_worth_the_wait(&self, trouble: &ProviderTrouble, now: Now) -> bool {
        let retry = &self.setup.settings.retry;
        if trouble.reason == PauseReason::Outage {
            return time_between(trouble.since, now.at) < retry.outage_wait.0;
        }
        if !trouble.resets {
            return false;
        }
        let whole_wait = self.batch().waited_for_quota + time_between(now.at, trouble.next_try);
        self.is_waiting_for(trouble.reason) || whole_wait <= retry.quota_wait.0 + QUOTA_MARGIN
    }

    /// Pauses the batch for a trouble that is not worth the wait, unless the settings say never to wait for an outage.
    fn give_up_waiting(&mut self, trouble: &ProviderTrouble, now: Now) {
        let ProviderTrouble {
            model,
            reason,
            said,
            resets,
            ..
        } = trouble;
        let retry = &self.setup.settings.retry;
        let why = match reason {
            // Each job finds the outage for itself, and fails.
            PauseReason::Outage if retry.outage_wait.0.is_zero() => {
                return self.providers.forget_troubles(&mut self.ledger, |other| other == model);
            }
            PauseReason::Outage => format!(
                "{model} has been down for longer than retry.outageWait ({})",
                retry.outage_wait
            ),
            PauseReason::Login => format!("{model} has no valid login"),
            _ if *resets => format!(
                "the provider's quota is exhausted for longer than retry.quotaWait ({})",
                retry.quota_wait
            ),
            _ => "the provider's quota is exhausted".into(),
        };
        self.pause(*reason, format!("{why}: {said}"), now);
    }

    /// Has the batch wait until the model is next tried. The user is told only as the wait begins.
    fn wait_out(&mut self, trouble: &ProviderTrouble, now: Now) {
        let ProviderTrouble {
            model,
            reason,
            said,
            since,
            next_try,
            ..
        } = trouble;
        if !self.is_waiting_for(*reason) {
            let wait = time_between(now.at, *next_try);
            let message = match reason {
                PauseReason::Outage => format!(
                    "{model} has been down since {since:.0}; waiting up to {}: {said}",
                    self.setup.settings.retry.outage_wait
                ),
                _ => format!(
                    "the provider's quota is exhausted; waiting {}: {said}",
                    Span(Duration::from_secs(wait.as_secs()))
                ),
            };
            self.set_status(BatchState::Waiting, Some(*reason), Some(message.clone()));
            if *reason == PauseReason::Quota {
                self.ledger.batch_mut().waited_for_quota += wait;
            }
            self.ledger
                .event(Fact::BatchWaiting { reason: Some(*reason) }, None, &message, now.at);
        }
        if self.batch().status.resume_at != Some(*next_try) {
            self.ledger.batch_mut().status.resume_at = Some(*next_try);
        }
    }

    /// Sends a probe for a job that awaits one, or for a model in trouble whose next try is due.
    fn probe_if_due(&mut self, now: Now) {
        let Some(DueProbe {
            job,
            model,
            first_error,
        }) = self.due_probe(now)
        else {
            return;
        };
        let suspects = self.possible_outages().map(|(job, _)| job).collect();
        self.providers.begin_probe(model.clone(), first_error, suspects);
        self.act(Effect::Probe { job, model });
    }

    fn due_probe(&self, now: Now) -> Option<DueProbe> {
        if let Some((job, possible_outage)) = self.possible_outages().next() {
            return Some(DueProbe {
                job,
                model: possible_outage.model.clone(),
                first_error: possible_outage.failure.reason.clone(),
            });
        }

        for trouble in self.troubles() {
            if trouble.resets || trouble.next_try > now.at {
                continue;
            }
            let may_use_the_model = |job: &usize| self.choices(*job).any(|model| *model == trouble.model);
            if let Some(job) = self.schedule.jobs(PhaseKind::Queued).find(may_use_the_model) {
                return Some(DueProbe {
                    job,
                    model: trouble.model.clone(),
                    first_error: trouble.said.clone(),
                });
            }
        }
        None
    }
}

/// The time from one instant to another, or zero if the second is the earlier.
fn time_between(from: Timestamp, to: Timestamp) -> Duration {
    Duration::try_from(to.duration_since(from)).unwrap_or_default()
}
