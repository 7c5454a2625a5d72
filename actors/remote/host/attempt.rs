//! Runs one attempt on a host: from the parcel that arrives, through the worker actor, to the parcel that goes back.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use actix::Actor;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    context::HostContext,
    hosted::HostedAttempt,
    inbox::{FromWorker, Inbox},
    slot::{Slot, UnpackedAttempt},
};
use crate::{
    adapters::git,
    model::{FailureKind, Result, text::some_of},
    remote::{messages::Beat, temporal::Offer},
    throttle::{Permit, PermitRequest},
    worker::{self, Order, Outcome, StartAttempt, Update},
};

/// Runs an offered attempt, and tells Temporal how it ended.
pub(super) async fn take(context: Rc<HostContext>, offer: Offer) {
    context.note(&format!("{}: taken", offer.id));
    let ended = run_in_a_slot(&context, &offer).await;
    context.finish(offer, ended);
}

/// Takes a slot, and runs the attempt in it. Returns how it ended, in words for the host's own log.
async fn run_in_a_slot(context: &Rc<HostContext>, offer: &Offer) -> Result<&'static str> {
    let input = offer.input.clone();
    let beat = Beat {
        seq: 1,
        host: context.name.clone(),
        ..Beat::default()
    };
    // Sweeping a slot can take a grace period, and the server expects heartbeats meanwhile.
    let slot = tokio::select! {
        slot = Slot::take(&context.worker.settings) => Arc::new(slot?),
        () = offer.send_heartbeats(|| beat.clone()) => unreachable!("they go on until the attempt ends"),
    };
    let (orders, order_receiver) = mpsc::unbounded_channel();
    let stop = context.worker.interrupted.child_token();
    let lease = RefCell::new(input.parcel.clone());
    let newest = RefCell::new(input.parcel.clone());
    let beat_is_urgent = Notify::new();
    let fenced = context.worker.force_stop.child_token();
    let hosted = HostedAttempt {
        context,
        offer,
        input,
        slot,
        beat: RefCell::new(beat),
        latest_call: RefCell::default(),
        beat_is_urgent,
        orders,
        stop,
        fenced,
        lease,
        newest,
    };

    hosted.show("fetching its parcel");
    let caught_up = CancellationToken::new();
    let background = async {
        tokio::join!(
            offer.send_heartbeats(|| hosted.beat.borrow().clone()),
            hosted.read_orders(&caught_up),
            hosted.send_urgent_beats(),
            hosted.interrupt_when_stopped()
        )
    };
    let ended = tokio::select! {
        ended = hosted.run_to_end(&caught_up, order_receiver) => ended,
        _ = background => unreachable!("they go on until the attempt ends"),
    };
    let slot = hosted.slot;
    let repository = context.remote.repository.clone();
    if let Err(error) = git::call(move || slot.vacate(&repository)).await {
        context.note(&error.message);
    }
    ended
}

impl HostedAttempt<'_> {
    /// Fetches and unpacks the attempt, runs it, and sends its result back. It begins once `caught_up` says that the
    /// orders so far have been read. Returns how it ended, in words for the host's own log.
    async fn run_to_end(
        &self,
        caught_up: &CancellationToken,
        orders: mpsc::UnboundedReceiver<Order>,
    ) -> Result<&'static str> {
        let arriving = async {
            // The supervisor counts on this: a host that it never heard from has started nothing.
            self.send_beat().await;
            caught_up.cancelled().await;
            self.retry_transfer(self.input.host_timeout, async || self.fetch().await)
                .await?;
            let work = format!("{}^@", self.input.parcel);
            self.retry_transfer(self.input.host_timeout, async || {
                self.context.remote.fetch_large_files(work.clone()).await
            })
            .await
        };
        let Some(fetched) = self.stop.run_until_cancelled(arriving).await else {
            return Ok("stopped before it began");
        };
        fetched?;

        let slot = Arc::clone(&self.slot);
        let repository = self.context.remote.repository.clone();
        let setup = self.context.setup.clone();
        let parcel = self.input.parcel.clone();
        let attempt = git::call(move || slot.unpack(&repository, &setup, &parcel)).await?;
        self.change_beat(|beat| beat.cwd.clone_from(&attempt.spec.cwd));
        let Some(outcome) = self.run(&attempt, orders).await else {
            return Ok("stopped before it began");
        };
        self.send_back(attempt, outcome).await
    }

    /// Runs the attempt's worker, and sends checkpoints meanwhile. Returns `None` if it was stopped while it waited for
    /// its start.
    async fn run(&self, attempt: &UnpackedAttempt, orders: mpsc::UnboundedReceiver<Order>) -> Option<Outcome> {
        let UnpackedAttempt { mut spec, folder, .. } = attempt.clone();
        let context = self.context;
        let (updates, mut from_worker) = mpsc::unbounded_channel();
        let inbox = Inbox {
            context: Rc::clone(context),
            updates,
        }
        .start();
        let request = PermitRequest::Start {
            lane: None,
            batch: spec.batch.clone(),
            notices: inbox.clone().recipient(),
        };
        self.show("starting");
        let (permit, granted) = Permit::ask(&context.shared_services.throttle, request);
        let _ = self.stop.run_until_cancelled(granted).await?;

        let executor = context.executor_for(spec.settings.sandbox.clone(), spec.settings.variables.clone());
        let (mut executor, unset) = match executor.await {
            Ok(found) => found,
            Err(error) => {
                return Some(Outcome::failed(
                    FailureKind::LaunchError,
                    format!("on {}: {error}", context.name),
                    true,
                ));
            }
        };
        executor.idle_pis = Some(context.idle_pis.clone());
        let mut shared_services = context.shared_services.clone();
        if spec.settings.throttle.enabled {
            shared_services.throttle = inbox.clone().recipient();
            // The supervisor's permit comes with its batch's go-ahead, so the worker need not ask for that too.
            spec.settings.budgeted = false;
        }
        let start = StartAttempt {
            spec,
            executor,
            folder,
            permit,
            orders,
            progress: inbox.recipient(),
        };
        actix::spawn(worker::attempt(start, shared_services));

        let over = CancellationToken::new();
        let following = async {
            let _over = over.drop_guard_ref();
            loop {
                match from_worker.recv().await? {
                    FromWorker::ToTheBatch(Update::Finished(outcome)) => return Some(*outcome),
                    FromWorker::ToTheBatch(update) => self.record_update(update),
                    FromWorker::ToTheThrottle(message) => self.change_beat(|beat| {
                        if self.latest_call.borrow_mut().record(message, beat) {
                            self.beat_is_urgent.notify_one();
                        }
                    }),
                }
            }
        };
        let (outcome, ()) = tokio::join!(following, self.send_checkpoints(attempt, &over));
        let mut outcome = outcome?;
        if !unset.is_empty() {
            let warning = format!(
                "{} has no value for {}, and values do not travel",
                context.name,
                some_of(&unset)
            );
            outcome.warnings.push(warning.into());
        }
        Some(outcome)
    }
}
