//! A provider's trouble: telling it from a job's own, going on with another model, waiting, and probing.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{phase_kind::PhaseKind, state::Core, vocabulary::Effect};
use crate::{
    model::{
        BatchState, Fact, Failure, FailureCause, FailureKind, Next, Now, PauseReason, PossibleOutage, ProviderTrouble,
        Role, Span, TryPhase, Verdict, text::one_line,
    },
    worker::{Conclusion, Outcome},
};

/// Providers round the reset time that they give.
const QUOTA_MARGIN: Duration = Duration::from_secs(1);
const LONGEST_QUOTA_POLL: Duration = Duration::from_secs(15 * 60);
/// For a quota with no known reset, or a dead login, while the batch goes on with a fallback.
const QUOTA_PROBES: Duration = Duration::from_secs(5 * 60);
const OUTAGE_PROBES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(15));
/// A job that meets this many outages with no good turn between them is what brings them on.
const MOST_OUTAGES: u32 = 5;

/// What ends with this owner.
#[derive(Default)]
pub(super) struct Probing {
    probe: Option<Probe>,
    /// When each model's last trouble ended.
    recovered: BTreeMap<String, Timestamp>,
}

struct Probe {
    model: String,
    /// What a failure must be like to be the same.
    said: String,
    /// The jobs that failed before it began.
    suspects: Vec<usize>,
    is_stopped: bool,
}

impl Probing {
    pub(super) fn is_under_way(&self) -> bool {
        self.probe.is_some()
    }
}

impl Core {
    fn troubles(&self) -> &[ProviderTrouble] {
        &self.batch().status.provider_trouble
    }

    fn trouble(&self, model: &str) -> Option<&ProviderTrouble> {
        self.troubles().iter().find(|trouble| trouble.model == model)
    }

    /// The models that its next attempt may run on, in order. A reviewer has no stand-in.
    fn choices(&self, job: usize) -> impl Iterator<Item = &String> {
        let (models, latest) = (&self.facts[job].models, self.job(job).latest());
        let is_a_review = latest.role() == Role::Review;
        let first = if is_a_review {
            models.reviewer.as_ref()
        } else {
            models.ladder.get(latest.escalation_level).or(models.ladder.last())
        };
        first
            .into_iter()
            .chain(models.fallback.iter().filter(move |_| !is_a_review))
    }

    /// The first of those that has no trouble. An attempt that only judges needs none.
    pub(in crate::batch) fn usable_model(&self, job: usize) -> Option<&String> {
        let latest = self.job(job).latest();
        if latest.role() == Role::Judge {
            Some(&latest.model)
        } else {
            self.choices(job).find(|it| self.trouble(it).is_none())
        }
    }

    /// A new owner tries again at once, unless a fallback lets the batch go on meanwhile.
    pub(super) fn forget_trouble_that_holds_jobs_up(&mut self) {
        let is_held_up = |job| !self.job(job).has_ended() && self.usable_model(job).is_none();
        if !self.troubles().is_empty() && (0..self.facts.len()).any(is_held_up) {
            self.ledger.batch_mut().status.provider_trouble.clear();
        }
    }

    pub(super) fn out_of_quota(&mut self, model: &str, said: &str, resets_in: Option<Duration>, now: Now) {
        if self
            .trouble(model)
            .is_none_or(|known| known.reason != PauseReason::Quota || !known.resets)
        {
            // A provider that keeps naming a near time gets asked less and less often.
            let wait =
                resets_in.map(|wait| wait.max(self.batch().waited_for_quota.min(LONGEST_QUOTA_POLL)) + QUOTA_MARGIN);
            self.note_trouble(
                model,
                (PauseReason::Quota, said),
                (wait.unwrap_or(QUOTA_PROBES), wait.is_some()),
                now,
            );
        }
    }

    /// Notes that the model cannot be used until the user logs in again. Unless a fallback can take over, the batch pauses.
    fn note_dead_login(&mut self, model: &str, said: &str, now: Now) {
        self.note_trouble(model, (PauseReason::Login, said), (QUOTA_PROBES, false), now);
    }

    fn note_trouble(
        &mut self,
        model: &str,
        (reason, said): (PauseReason, &str),
        (wait, resets): (Duration, bool),
        now: Now,
    ) {
        let since = self
            .trouble(model)
            .filter(|known| known.reason == reason)
            .map(|known| known.since);
        let next_try = now.at.checked_add(wait).unwrap_or(Timestamp::MAX);
        let mut trouble = ProviderTrouble::new(model, reason, said, since.unwrap_or(now.at));
        trouble.next_try = next_try;
        trouble.resets = resets;
        if since.is_none() {
            self.ledger.event(
                Fact::ProviderTrouble(trouble.clone()),
                None,
                &trouble.to_string(),
                now.at,
            );
        }
        let troubles = &mut self.ledger.batch_mut().status.provider_trouble;
        troubles.retain(|known| known.model != trouble.model);
        troubles.push(trouble);
    }

    fn end_trouble(&mut self, model: &str, now: Now) {
        if self.trouble(model).is_some() {
            self.ledger
                .batch_mut()
                .status
                .provider_trouble
                .retain(|trouble| trouble.model != model);
            self.probing.recovered.insert(model.to_owned(), now.at);
            self.ledger.event(
                Fact::ProviderRecovered {
                    model: model.to_owned(),
                },
                None,
                &format!("{model} is used again"),
                now.at,
            );
        }
    }

    /// For a job whose attempt has just failed. True if the failure may be the provider's, and the job is seen to.
    pub(super) fn suspects_the_provider(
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
            self.note_dead_login(&model, &failure.reason, now);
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
        let may_be = failure.kind.may_pass_with_the_provider() || outcome.is_unexplained;
        let Some(work) = self
            .job(job)
            .work()
            .filter(|_| may_be && self.job(job).latest().outages < MOST_OUTAGES)
        else {
            return false;
        };
        let (model, waits) = (work.model.clone(), !self.setup.settings.retry.outage_wait.0.is_zero());
        let was_down = self
            .probing
            .recovered
            .get(&model)
            .is_some_and(|at| work.started_at < *at);
        if was_down || self.trouble(&model).is_some() && (waits || self.usable_model(job).is_some()) {
            self.spare(job, now);
        } else if has_retry || !waits && self.choices(job).count() == 1 {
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

    /// It goes on in the same pi session, with the retries that the provider has cost it.
    fn spare(&mut self, job: usize, now: Now) {
        let latest = self.ledger.try_mut(job);
        latest.refill_retries();
        (latest.outages, latest.setback) = (latest.outages + 1, None);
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

    fn possible_outages(&self) -> impl Iterator<Item = (usize, &PossibleOutage)> {
        self.schedule
            .jobs(PhaseKind::AwaitingProbe)
            .filter_map(|job| match self.job(job).try_phase() {
                TryPhase::AwaitingProbe(possible_outage) => Some((job, possible_outage)),
                _ => None,
            })
    }

    pub(super) fn on_probe(&mut self, outcome: Outcome, now: Now) {
        let Some(Probe {
            model,
            said,
            suspects,
            is_stopped,
        }) = self.probing.probe.take()
        else {
            return;
        };
        let cause = |said: &str| FailureCause::new(&"".into(), FailureKind::None, &one_line(said, 400));
        match &outcome.conclusion {
            Conclusion::Interrupted if is_stopped => return,
            Conclusion::OutOfQuota(said) => self.out_of_quota(&model, said, outcome.retry_after, now),
            Conclusion::Judged(Verdict::Failed { reason, .. }) if outcome.needs_login => {
                self.note_dead_login(&model, reason, now);
            }
            Conclusion::Judged(Verdict::Failed { kind, reason, .. })
                if kind.may_pass_with_the_provider() || outcome.is_unexplained && cause(reason) == cause(&said) =>
            {
                let since = self.trouble(&model).map_or(now.at, |trouble| trouble.since);
                let so_far = Duration::try_from(now.at.duration_since(since)).unwrap_or_default();
                let wait = (so_far / 2).clamp(OUTAGE_PROBES.0, OUTAGE_PROBES.1);
                self.note_trouble(&model, (PauseReason::Outage, reason), (wait, false), now);
            }
            // The provider has answered, or this machine cannot ask it.
            _ => self.end_trouble(&model, now),
        }
        let trouble = self.trouble(&model).map(|trouble| trouble.reason);
        let waits = matches!(trouble, Some(PauseReason::Quota | PauseReason::Login))
            || !self.setup.settings.retry.outage_wait.0.is_zero();
        let waiting = self
            .possible_outages()
            .filter(|(_, possible_outage)| possible_outage.model == model);
        for (job, possible_outage) in waiting
            .map(|(job, possible_outage)| (job, possible_outage.clone()))
            .collect::<Vec<_>>()
        {
            if trouble.is_some() && (waits || self.usable_model(job).is_some()) {
                self.spare(job, now);
            } else if trouble.is_some() || suspects.contains(&job) {
                self.out_of_retries(job, possible_outage.failure, (&[], possible_outage.http_status), now);
            }
        }
    }

    /// Ends the troubles that are over, has the batch wait while no job that is next can start, and sends a probe.
    pub(super) fn advance_providers(&mut self, now: Now) {
        let over = self
            .troubles()
            .iter()
            .filter(|trouble| trouble.resets && trouble.next_try <= now.at);
        over.map(|trouble| trouble.model.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|model| self.end_trouble(model, now));
        if self.hold.is_some() || !self.has_other_work() {
            return self.stop_probe();
        }
        let can_start =
            self.troubles().is_empty() || self.schedule.heads().any(|(_, job)| self.usable_model(job).is_some());
        let held_up = self.schedule.heads().next().map(|(_, job)| job).filter(|_| !can_start);
        match held_up {
            Some(job) => self.wait_for_a_model(job, now),
            None if self.status() == BatchState::Waiting => self.run_on("a model can be used again", now),
            None => {}
        }
        if self.hold.is_none() && !self.probing.is_under_way() {
            self.probe_if_due(now);
        }
    }

    fn wait_for_a_model(&mut self, job: usize, now: Now) {
        let (retry, waited) = (self.setup.settings.retry.clone(), self.batch().waited_for_quota);
        let mut troubles: Vec<_> = self
            .choices(job)
            .filter_map(|model| self.trouble(model))
            .cloned()
            .collect();
        troubles.sort_by_key(|trouble| (trouble.reason != PauseReason::Outage, !trouble.resets, trouble.next_try));
        let between = |from, to: Timestamp| Duration::try_from(to.duration_since(from)).unwrap_or_default();
        let is_waiting_for =
            |reason| self.status() == BatchState::Waiting && self.batch().status.reason == Some(reason);
        let is_worth_the_wait = |trouble: &&ProviderTrouble| match trouble.reason {
            PauseReason::Outage => between(trouble.since, now.at) < retry.outage_wait.0,
            reason => {
                trouble.resets
                    && (is_waiting_for(reason)
                        || waited + between(now.at, trouble.next_try) <= retry.quota_wait.0 + QUOTA_MARGIN)
            }
        };
        let Some(trouble) = troubles.iter().find(is_worth_the_wait) else {
            let Some(ProviderTrouble {
                model,
                reason,
                said,
                resets,
                ..
            }) = troubles.first()
            else {
                return;
            };
            let why = match reason {
                // Each job finds the outage for itself, and fails.
                PauseReason::Outage if retry.outage_wait.0.is_zero() => {
                    return self
                        .ledger
                        .batch_mut()
                        .status
                        .provider_trouble
                        .retain(|trouble| trouble.model != *model);
                }
                PauseReason::Outage => {
                    format!(
                        "{model} has been down for longer than retry.outageWait ({})",
                        retry.outage_wait
                    )
                }
                PauseReason::Login => format!("{model} has no valid login"),
                _ if *resets => {
                    format!(
                        "the provider's quota is exhausted for longer than retry.quotaWait ({})",
                        retry.quota_wait
                    )
                }
                _ => "the provider's quota is exhausted".into(),
            };
            return self.pause(*reason, format!("{why}: {said}"), now);
        };
        let ProviderTrouble {
            model,
            reason,
            said,
            since,
            next_try,
            ..
        } = trouble;
        if !is_waiting_for(*reason) {
            let wait = between(now.at, *next_try);
            let message = match reason {
                PauseReason::Outage => {
                    format!(
                        "{model} has been down since {since:.0}; waiting up to {}: {said}",
                        retry.outage_wait
                    )
                }
                _ => format!(
                    "the provider's quota is exhausted; waiting {}: {said}",
                    Span(Duration::from_secs(wait.as_secs()))
                ),
            };
            self.set_status(BatchState::Waiting, Some(*reason), Some(message.clone()));
            self.ledger.batch_mut().waited_for_quota += if *reason == PauseReason::Quota {
                wait
            } else {
                Duration::ZERO
            };
            self.ledger
                .event(Fact::BatchWaiting { reason: Some(*reason) }, None, &message, now.at);
        }
        if self.batch().status.resume_at != Some(*next_try) {
            self.ledger.batch_mut().status.resume_at = Some(*next_try);
        }
    }

    fn probe_if_due(&mut self, now: Now) {
        let suspected = self
            .possible_outages()
            .next()
            .map(|(job, it)| (job, it.model.clone(), it.failure.reason.clone()));
        // It borrows the settings of a job that is waiting for the model.
        let due = || {
            self.troubles()
                .iter()
                .filter(|trouble| !trouble.resets && trouble.next_try <= now.at)
                .find_map(|trouble| {
                    let job = self
                        .schedule
                        .jobs(PhaseKind::Queued)
                        .find(|job| self.choices(*job).any(|it| *it == trouble.model))?;
                    Some((job, trouble.model.clone(), trouble.said.clone()))
                })
        };
        let Some((job, model, said)) = suspected.or_else(due) else {
            return;
        };
        let suspects = self.possible_outages().map(|(job, _)| job).collect();
        self.probing.probe = Some(Probe {
            model: model.clone(),
            said,
            suspects,
            is_stopped: false,
        });
        self.act(Effect::Probe { job, model });
    }

    fn stop_probe(&mut self) {
        if self
            .probing
            .probe
            .as_mut()
            .is_some_and(|probe| !std::mem::replace(&mut probe.is_stopped, true))
        {
            self.act(Effect::StopProbe);
        }
    }

    /// When a quota resets, or a probe is due.
    pub(super) fn next_try(&self, now: Now) -> Option<Timestamp> {
        self.troubles()
            .iter()
            .map(|trouble| trouble.next_try)
            .filter(|at| *at > now.at)
            .min()
    }
}
