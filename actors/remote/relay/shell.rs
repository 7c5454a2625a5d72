//! One attempt's relay: sends it out, passes orders down and news up, and fetches its result.

use std::{cell::RefCell, collections::VecDeque, future::pending, sync::Arc, time::Duration};

use actix::Recipient;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    connections::{Connections, TIDYING},
    metering::Metering,
    obstacle::waiting_for_a_host,
    parcels::Parcels,
    progress::RemoteProgress,
};
use crate::{
    adapters::git,
    model::{FailureKind, Result},
    remote::{
        messages::{Ending, PULSE, Refs, ReturnManifest, Signal, WorkflowInput},
        protocol::WorkKind,
        temporal::{ActivityStatus, History, request_id},
    },
    throttle::{Answer, Lane},
    tree::TreeSpec,
    worker::{Order, Outcome, Progress, SharedServices, StartAttempt, Update},
};

/// How long an attempt waits for a host before we look for the reason.
const USUAL_WAIT_FOR_A_HOST: Duration = Duration::from_secs(3);

/// Stands in for the worker of one attempt that runs on another host.
struct Relay<'a> {
    connections: &'a Connections,
    /// The id of the attempt, which is also that of its workflow.
    id: String,
    parcels: Parcels,
    batch: Recipient<Progress>,
    progress: RefCell<RemoteProgress>,
    /// The orders that have yet to reach the server.
    outbox: RefCell<VecDeque<Order>>,
    /// Notified when an order is put in the outbox.
    posted: Notify,
    /// Notified when a beat may have brought news of a model call.
    beat_heard: Notify,
    shared_services: SharedServices,
    /// Cancelled when the batch wants the attempt to stop.
    recall: CancellationToken,
    /// Cancelled when the relay gives up, and leaves the attempt for the batch's next owner to find.
    left_behind: CancellationToken,
}

/// Sees one attempt through on another host, and tells the batch how it ended.
pub(super) async fn relay(connections: &Connections, start: StartAttempt, shared_services: SharedServices) {
    let StartAttempt {
        spec,
        folder,
        permit,
        orders,
        progress,
        ..
    } = start;
    let tree = spec
        .tree
        .as_ref()
        .and_then(TreeSpec::own)
        .cloned()
        .expect("only a queue runs on hosts");
    // No process starts here, but the permit still counts towards `maxWorkers`.
    permit.under_way();
    let relay = Relay {
        connections,
        id: spec.id().to_string(),
        progress: RefCell::new(RemoteProgress::new(
            spec.history.spent_in_this_attempt,
            spec.history.turns_in_this_attempt,
        )),
        parcels: Parcels {
            repository: connections.remote.repository.clone(),
            refs: Refs::of(&spec),
            spec: Arc::new(spec),
            tree,
            unpacking: Arc::default(),
            folder,
        },
        batch: progress,
        outbox: RefCell::default(),
        posted: Notify::new(),
        beat_heard: Notify::new(),
        shared_services,
        recall: CancellationToken::new(),
        left_behind: connections.leaving.child_token(),
    };
    let last = tokio::select! {
        biased;
        () = relay.take_orders(orders) => return,
        outcome = relay.run_to_end() => {
            Update::Finished(Box::new(outcome.unwrap_or_else(|error| Outcome {
                left_no_trace: true,
                ..Outcome::failed(FailureKind::LaunchError, error.message, true)
            })))
        }
        () = relay.left_behind.cancelled() => Update::LeftBehind,
    };
    relay.tell(relay.progress.borrow_mut().clear_obstacle());
    relay.tell([last]);
}

impl Relay<'_> {
    /// Queues the batch's orders for delivery, or recalls the attempt. It returns when the batch is gone.
    async fn take_orders(&self, mut orders: mpsc::UnboundedReceiver<Order>) {
        while let Some(order) = orders.recv().await {
            if self.progress.borrow().cancels_workflow(&order) {
                self.recall.cancel();
            } else {
                self.outbox.borrow_mut().push_back(order);
                self.posted.notify_one();
            }
        }
    }

    /// Sends the attempt out, follows it until it ends, and fetches its outcome.
    async fn run_to_end(&self) -> Result<Outcome> {
        let ending = match self.send().await? {
            Some(ending) => ending,
            None => tokio::select! {
                ending = self.follow() => ending,
                () = self.watch() => unreachable!("it goes on until the attempt ends"),
                () = self.deliver() => unreachable!("it goes on until the attempt ends"),
                () = self.meter_calls() => unreachable!("it goes on until the attempt ends"),
                () = self.cancel_when_recalled() => unreachable!("it goes on until the attempt ends"),
            },
        };
        let returned = self.fetch_result(&ending).await;
        self.fence(&ending).await;
        let returned = returned?;
        let config = &self.connections.server.endpoint.config;
        let has_checkpoint = returned.is_some();
        let mut outcome = returned.and_then(|returned| returned.outcome).unwrap_or_else(|| {
            self.progress
                .borrow()
                .without_result(&ending, has_checkpoint, config.host_timeout)
        });
        if self
            .outbox
            .borrow()
            .iter()
            .any(|order| matches!(order, Order::Steer(_)))
        {
            outcome
                .warnings
                .push("a steering message came too late to reach its host".to_owned().into());
        }
        Ok(outcome)
    }

    /// Pushes the attempt's parcel, and starts its workflow. Each step is safe to repeat, whichever one an earlier
    /// owner died in. Returns how the attempt ended, if there is no workflow to follow.
    async fn send(&self) -> Result<Option<Ending>> {
        let Connections { server, remote, .. } = self.connections;
        let parcel = match self.retry(async || self.git(Parcels::newest).await).await {
            None => self.git(Parcels::pack).await?,
            Some(_) if self.activity_status().await.is_some() => return Ok(None),
            Some(_) => {
                self.fetch().await;
                let start_parcel = self.retry(async || self.git(Parcels::start_parcel).await).await;
                let Some(parcel) = start_parcel else {
                    return Ok(Some(Ending::Vanished));
                };
                parcel
            }
        };
        let refs = self.parcels.refs.clone();
        let config = &server.endpoint.config;
        let sent = [(refs.attempt(), parcel.clone())];
        let sending = async || {
            remote.send_large_files(&parcel).await?;
            remote.set(&sent).await
        };
        if self.recall.run_until_cancelled(self.retry(sending)).await.is_none() {
            return Ok(Some(Ending::Returned));
        }
        let input = WorkflowInput::new(refs, parcel, config);
        self.retry(async || server.start(&self.id, WorkKind::Attempt, &input).await)
            .await;
        Ok(None)
    }

    /// Reads the workflow's history until the attempt ends.
    async fn follow(&self) -> Ending {
        let server = &self.connections.server;
        let mut history = History::default();
        loop {
            let Ok(entries) = history.read(server, &self.id).await else {
                // A short call finds out when the server is back, since a long poll that works says so only when it
                // ends.
                self.activity_status().await;
                sleep(PULSE / 4).await;
                continue;
            };
            let (updates, ending) = self.progress.borrow_mut().on_history(entries);
            self.tell(updates);
            if let Some(ending) = ending {
                return ending;
            }
        }
    }

    /// Says why no host has the attempt; once one has, reads its heartbeats and fetches its checkpoints.
    async fn watch(&self) {
        let Connections { server, remote, .. } = self.connections;
        let sent = Instant::now();
        let queue = &server.endpoint.config.task_queue;
        let refs = &self.parcels.refs.0;
        let unpolled = format!(
            "no worker is polling the task queue `{queue}`; start this version's `pi-actors worker` in a clone"
        );
        self.tell([waiting_for_a_host()]);
        while !self.progress.borrow().has_begun() {
            if sent.elapsed() > USUAL_WAIT_FOR_A_HOST && self.progress.borrow().may_blame_the_workers(&unpolled) {
                let is_polled = self.connections.is_polled().await;
                self.tell(self.progress.borrow_mut().on_polled(is_polled, &unpolled));
            }
            sleep(PULSE).await;
        }
        loop {
            if let Some(beat) = self.activity_status().await.and_then(|status| status.beat) {
                self.tell(self.progress.borrow_mut().on_beat(beat));
            }
            if self.progress.borrow_mut().take_new_checkpoint() && remote.fetch(refs, refs).await.is_ok() {
                let _ = self.git(Parcels::unpack).await;
            }
            sleep(PULSE).await;
        }
    }

    /// Sends the queued orders to the host in order, and tries each until the server has it.
    async fn deliver(&self) {
        loop {
            let Some(order) = self.outbox.borrow().front().cloned() else {
                self.posted.notified().await;
                continue;
            };
            let signal = match order {
                Order::GoAhead => self.progress.borrow_mut().go_ahead(),
                Order::WindDown => Some(Signal::WindDown),
                order => Some(Signal::Order(self.retry(async || self.post(order.clone()).await).await)),
            };
            if let Some(signal) = signal {
                self.signal(signal).await;
            }
            self.outbox.borrow_mut().pop_front();
        }
    }

    /// Gets the throttle's permit for each of the attempt's model calls, and then asks the batch for its go-ahead.
    async fn meter_calls(&self) {
        let settings = &self.parcels.spec.settings;
        let lane = Lane {
            model: settings.model.to_string(),
            config: settings.throttle,
        };
        let mut metering = Metering::new(self.shared_services.clone(), lane);
        loop {
            self.beat_heard.notified().await;
            metering.follow(self.progress.borrow().metered_calls());
            let Some(call) = self.progress.borrow_mut().take_call_to_meter() else {
                continue;
            };

            let mut answer = metering.ask(&call);
            let answer = loop {
                tokio::select! {
                    answer = &mut answer => break answer,
                    // A worker that is stopped takes its call out of the line.
                    () = self.beat_heard.notified() => metering.follow(self.progress.borrow().metered_calls()),
                }
            };
            match answer {
                Ok(Answer::Granted) => self.tell([self.progress.borrow_mut().ask_the_batch(call.number)]),
                Ok(Answer::GaveUp) => self.signal(Signal::GiveUp(call.number)).await,
                Err(_) => {}
            }
        }
    }

    /// Sends the host a signal, and tries until the server has it.
    async fn signal(&self, signal: Signal) {
        let request = request_id();
        self.retry(async || self.connections.server.signal(&self.id, &signal, &request).await)
            .await;
    }

    /// Pushes an order as a parcel, and returns that. A person's text may be large or secret, so it cannot go into the
    /// workflow's history.
    async fn post(&self, order: Order) -> Result<String> {
        let parcel = self.git(move |parcels| parcels.pack_order(&order)).await?;
        let name = self.parcels.refs.order(&parcel);
        self.connections.remote.set(&[(name, parcel.clone())]).await?;
        Ok(parcel)
    }

    /// Cancels the workflow once the batch wants the attempt to stop. It never returns.
    async fn cancel_when_recalled(&self) {
        let server = &self.connections.server;
        self.recall.cancelled().await;
        self.progress.borrow_mut().is_recalled = true;
        self.retry(async || server.cancel(&self.id).await).await;
        // A host that takes it after this reads of the cancel, and starts nothing.
        let status = self.activity_status().await;
        if status.is_some_and(|status| !status.is_taken) && !self.progress.borrow().has_begun() {
            self.retry(async || {
                server
                    .terminate(&self.id, "it was recalled before a host took it")
                    .await
            })
            .await;
        }
        pending().await
    }

    /// Fetches and unpacks what the host has sent back. A result that is on the remote counts even if the workflow
    /// timed out, since the host may only have lost the server.
    async fn fetch_result(&self, ending: &Ending) -> Result<Option<ReturnManifest>> {
        let host_timeout = self.connections.server.endpoint.config.host_timeout;
        let grace = self.parcels.spec.settings.limits.grace;
        let is_unwanted = self.recall.is_cancelled();
        let until = self
            .progress
            .borrow()
            .result_deadline(ending, is_unwanted, host_timeout, grace, Instant::now());
        let Some(until) = until else { return Ok(None) };
        loop {
            self.fetch().await;
            let returned = self.git(Parcels::unpack).await?;
            if let Some(returned) = &returned {
                self.tell(self.progress.borrow_mut().on_beat(returned.beat.clone()));
            }
            if returned.as_ref().is_some_and(|returned| returned.outcome.is_some()) || Instant::now() >= until {
                if let Some(work) = returned.as_ref().and_then(|returned| returned.work.as_ref()) {
                    self.retry(async || self.connections.remote.fetch_large_files(work.head.clone()).await)
                        .await;
                }
                return Ok(returned);
            }
            sleep(PULSE).await;
        }
    }

    /// Removes the attempt's refs from the remote, so that its host can send nothing more. If this fails, a late result
    /// gets as far as the remote, where no one reads it, and the batch's end removes it.
    async fn fence(&self, ending: &Ending) {
        let fencing = async {
            let removed = async { self.connections.remote.set(&self.git(Parcels::final_refs).await?).await }.await;
            if let Err(error) = removed {
                tracing::debug!(attempt = self.id, %error, "its refs may be left");
            }
            let reason = match ending {
                Ending::TimedOut(_) => "its host was lost",
                Ending::OtherProtocol(refusal) => refusal,
                Ending::Returned | Ending::Failed(_) | Ending::Vanished => return,
            };
            let _ = self.connections.server.terminate(&self.id, reason).await;
        };
        let _ = tokio::time::timeout(TIDYING, fencing).await;
    }

    async fn activity_status(&self) -> Option<ActivityStatus> {
        self.retry(async || self.connections.server.activity_status(&self.id).await)
            .await
    }

    async fn fetch(&self) {
        let refs = &self.parcels.refs.0;
        self.retry(async || self.connections.remote.fetch(refs, refs).await)
            .await;
    }

    /// Runs work on the parcels on a thread that may block.
    async fn git<T: Send + 'static>(&self, work: impl FnOnce(&Parcels) -> T + Send + 'static) -> T {
        let parcels = self.parcels.clone();
        git::call(move || work(&parcels)).await
    }

    /// Tries until it works, and meanwhile has the batch say what is wrong.
    async fn retry<T>(&self, call: impl AsyncFn() -> Result<T>) -> T {
        let mut failures = 0;
        loop {
            let error = match call().await {
                Ok(value) => {
                    if failures > 1 {
                        self.tell(self.progress.borrow_mut().clear_obstacle());
                    }
                    return value;
                }
                Err(error) => error,
            };
            failures += 1;
            let is_stopping = self.connections.stopping.is_cancelled();
            let retry = self
                .progress
                .borrow_mut()
                .obstacle
                .on_failure(&error, failures, is_stopping, Instant::now());
            self.tell(retry.update);
            if retry.gives_up {
                self.left_behind.cancel();
            }
            sleep(retry.pause).await;
        }
    }

    /// Passes updates on to the batch. Each beat that is heard ends up here, so this also wakes `meter_calls`.
    fn tell(&self, updates: impl IntoIterator<Item = Update>) {
        self.beat_heard.notify_one();
        let job = &self.parcels.spec.job;
        for update in updates {
            let job = Some(job.clone());
            self.batch.do_send(Progress { job, update });
        }
    }
}
