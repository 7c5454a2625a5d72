//! Keeps track of which models are in trouble, and of the probe that asks whether one is back.
//!
//! The troubles themselves are stored, so they are kept in the ledger. Only this type changes them.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::ledger::Ledger;
use crate::{
    model::{Fact, FailureCause, FailureKind, Now, PauseReason, ProviderTrouble, Verdict, text::one_line},
    worker::{Conclusion, Outcome},
};

/// Providers round the reset time that they give, so a wait for quota is this much longer.
pub(super) const QUOTA_MARGIN: Duration = Duration::from_secs(1);
const LONGEST_QUOTA_POLL: Duration = Duration::from_secs(15 * 60);
/// The time between probes for a quota with no known reset, or for a dead login, while a fallback carries the batch.
const BETWEEN_QUOTA_PROBES: Duration = Duration::from_secs(5 * 60);
const SHORTEST_BETWEEN_OUTAGE_PROBES: Duration = Duration::from_secs(2);
const LONGEST_BETWEEN_OUTAGE_PROBES: Duration = Duration::from_secs(15);

/// The probe that is under way, and when each model last recovered.
#[derive(Default)]
pub(super) struct ProviderHealth {
    probe: Option<Probe>,
    /// When each model's last trouble ended.
    recovered_at: BTreeMap<String, Timestamp>,
}

/// A tiny call that asks a provider whether it is there.
pub(super) struct Probe {
    pub model: String,
    /// The message of the failure that raised the question. A probe that fails with the same one shows an outage.
    first_error: String,
    /// The jobs that had failed before the probe began.
    pub suspects: Vec<usize>,
    /// Whether the probe has been told to stop.
    is_stopped: bool,
}

/// When a model that is in trouble is tried again.
#[derive(Clone, Copy)]
enum NextTry {
    /// The provider has said that the trouble ends after this time.
    AtItsReset(Duration),
    /// A probe asks after this time.
    ByAProbe(Duration),
}

pub(super) fn troubles(ledger: &Ledger) -> &[ProviderTrouble] {
    &ledger.batch().status.provider_trouble
}

pub(super) fn trouble_of<'a>(ledger: &'a Ledger, model: &str) -> Option<&'a ProviderTrouble> {
    troubles(ledger).iter().find(|trouble| trouble.model == model)
}

/// The next time at which a quota resets or a probe is due.
pub(super) fn next_try(ledger: &Ledger, now: Now) -> Option<Timestamp> {
    troubles(ledger)
        .iter()
        .map(|trouble| trouble.next_try)
        .filter(|at| *at > now.at)
        .min()
}

impl ProviderHealth {
    pub(super) fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    pub(super) fn has_recovered_since(&self, model: &str, since: Timestamp) -> bool {
        self.recovered_at.get(model).is_some_and(|at| since < *at)
    }

    /// Notes that the model's quota is spent, and when to try it again.
    pub(super) fn note_spent_quota(
        &self,
        ledger: &mut Ledger,
        model: &str,
        provider_message: &str,
        resets_in: Option<Duration>,
        now: Now,
    ) {
        if trouble_of(ledger, model).is_some_and(|known| known.reason == PauseReason::Quota && known.resets) {
            return;
        }
        // A provider that keeps naming a near time gets asked less and less often.
        let least = ledger.batch().waited_for_quota.min(LONGEST_QUOTA_POLL);
        let next_try = match resets_in {
            Some(wait) => NextTry::AtItsReset(wait.max(least) + QUOTA_MARGIN),
            None => NextTry::ByAProbe(BETWEEN_QUOTA_PROBES),
        };
        note_trouble(
            ledger,
            ProviderTrouble::new(model, PauseReason::Quota, provider_message, now.at),
            next_try,
            now,
        );
    }

    /// Notes that the model cannot be used until the user logs in again.
    pub(super) fn note_dead_login(&self, ledger: &mut Ledger, model: &str, provider_message: &str, now: Now) {
        let trouble = ProviderTrouble::new(model, PauseReason::Login, provider_message, now.at);
        note_trouble(ledger, trouble, NextTry::ByAProbe(BETWEEN_QUOTA_PROBES), now);
    }

    /// Drops the troubles of the wanted models with no event, so that their jobs try for themselves.
    pub(super) fn forget_troubles(&self, ledger: &mut Ledger, is_wanted: impl Fn(&str) -> bool) {
        ledger
            .batch_mut()
            .status
            .provider_trouble
            .retain(|trouble| !is_wanted(&trouble.model));
    }

    pub(super) fn end_troubles_that_have_reset(&mut self, ledger: &mut Ledger, now: Now) {
        while let Some(over) = troubles(ledger)
            .iter()
            .find(|trouble| trouble.resets && trouble.next_try <= now.at)
        {
            self.end_trouble(ledger, &over.model.clone(), now);
        }
    }

    /// Ends the model's outage, if it has one, because a job's call has just succeeded.
    pub(super) fn note_an_answer(&mut self, ledger: &mut Ledger, model: &str, now: Now) {
        if trouble_of(ledger, model).is_some_and(|trouble| trouble.reason == PauseReason::Outage) {
            self.end_trouble(ledger, model, now);
        }
    }

    fn end_trouble(&mut self, ledger: &mut Ledger, model: &str, now: Now) {
        if trouble_of(ledger, model).is_none() {
            return;
        }
        self.forget_troubles(ledger, |other| other == model);
        self.recovered_at.insert(model.to_owned(), now.at);
        let message = format!("{model} is used again");
        let model = model.to_owned();
        ledger.event(Fact::ProviderRecovered { model }, None, &message, now.at);
    }

    pub(super) fn begin_probe(&mut self, model: String, first_error: String, suspects: Vec<usize>) {
        self.probe = Some(Probe {
            model,
            first_error,
            suspects,
            is_stopped: false,
        });
    }

    /// Returns whether there is a probe that has yet to be told to stop.
    pub(super) fn stop_probe(&mut self) -> bool {
        match &mut self.probe {
            Some(probe) => !std::mem::replace(&mut probe.is_stopped, true),
            None => false,
        }
    }

    /// Notes what the probe has shown about its model. Returns the probe, unless it was stopped before it had an
    /// answer.
    pub(super) fn end_probe(&mut self, ledger: &mut Ledger, outcome: &Outcome, now: Now) -> Option<Probe> {
        let probe = self.probe.take()?;
        let model = &probe.model;
        let cause =
            |provider_message: &str| FailureCause::new(&"".into(), FailureKind::None, &one_line(provider_message, 400));
        match &outcome.conclusion {
            Conclusion::Interrupted if probe.is_stopped => return None,
            Conclusion::OutOfQuota(message) => self.note_spent_quota(ledger, model, message, outcome.retry_after, now),
            Conclusion::Judged(Verdict::Failed { reason, .. }) if outcome.needs_login => {
                self.note_dead_login(ledger, model, reason, now);
            }
            Conclusion::Judged(Verdict::Failed { kind, reason, .. })
                if kind.is_transient_provider_failure()
                    || outcome.is_unexplained && cause(reason) == cause(&probe.first_error) =>
            {
                let since = trouble_of(ledger, model).map_or(now.at, |trouble| trouble.since);
                let so_far = Duration::try_from(now.at.duration_since(since)).unwrap_or_default();
                let wait = (so_far / 2).clamp(SHORTEST_BETWEEN_OUTAGE_PROBES, LONGEST_BETWEEN_OUTAGE_PROBES);
                let trouble = ProviderTrouble::new(model, PauseReason::Outage, reason, now.at);
                note_trouble(ledger, trouble, NextTry::ByAProbe(wait), now);
            }
            // The provider has answered, or this machine cannot ask it.
            _ => self.end_trouble(ledger, model, now),
        }
        Some(probe)
    }
}

/// Stores the trouble. If the model has had trouble of this kind all along, that keeps its start and is no news.
fn note_trouble(ledger: &mut Ledger, mut trouble: ProviderTrouble, next_try: NextTry, now: Now) {
    let (NextTry::AtItsReset(wait) | NextTry::ByAProbe(wait)) = next_try;
    trouble.next_try = now.at.checked_add(wait).unwrap_or(Timestamp::MAX);
    trouble.resets = matches!(next_try, NextTry::AtItsReset(_));
    match trouble_of(ledger, &trouble.model) {
        Some(known) if known.reason == trouble.reason => trouble.since = known.since,
        _ => ledger.event(
            Fact::ProviderTrouble(trouble.clone()),
            None,
            &trouble.to_string(),
            now.at,
        ),
    }
    let troubles = &mut ledger.batch_mut().status.provider_trouble;
    troubles.retain(|known| known.model != trouble.model);
    troubles.push(trouble);
}
