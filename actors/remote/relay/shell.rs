//! One attempt's relay: sends it out, passes orders down and news up, and brings its result home.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::pending,
    sync::Arc,
    time::Duration,
};

use actix::Recipient;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{Link, course::Course, parcels::Parcels};
use crate::{
    adapters::git,
    model::{FailureKind, Result},
    remote::{
        messages::{Ending, Homebound, PULSE, Refs, Ticket, VERSION, Word},
        temporal::{History, request_id},
    },
    worker::{Headline, Order, Outcome, Progress, StartAttempt, Update},
};

/// How long an attempt waits for a host before we look for the reason.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a host that has ended its attempt's processes may take to send the work back.
const HANDING_BACK: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

struct Relay<'a> {
    link: &'a Link,
    id: String,
    parcels: Parcels,
    batch: Recipient<Progress>,
    course: RefCell<Course>,
    outbox: RefCell<VecDeque<Order>>,
    posted: Notify,
    /// The batch wants the attempt to stop.
    recall: CancellationToken,
    left_behind: CancellationToken,
    /// What the batch was last told is in the way.
    held: RefCell<Option<String>>,
    /// When a call to the server or the remote last failed.
    troubled: Cell<Option<Instant>>,
}

pub(super) async fn relay(link: &Link, start: StartAttempt) {
    let StartAttempt { spec, folder, permit, orders, progress, .. } = start;
    let queue = spec.queue.clone().expect("only a queue runs on hosts");
    // No process starts here, but the permit still counts towards `maxWorkers`.
    permit.under_way();
    let relay = Relay {
        link,
        id: spec.id().to_string(),
        course: RefCell::new(Course::new(spec.spent, spec.turns)),
        parcels: Parcels {
            repository: link.remote.repository.clone(),
            refs: Refs::of(&spec),
            spec: Arc::new(spec),
            queue,
            unpacking: Arc::default(),
            folder,
        },
        batch: progress,
        outbox: RefCell::default(),
        posted: Notify::new(),
        recall: CancellationToken::new(),
        left_behind: link.leaving.child_token(),
        held: RefCell::default(),
        troubled: Cell::default(),
    };
    let last = tokio::select! {
        biased;
        () = relay.take_orders(orders) => return,
        outcome = relay.see_through() => {
            Update::Finished(Box::new(outcome.unwrap_or_else(|error| Outcome {
                left_no_trace: true,
                ..Outcome::failed(FailureKind::LaunchError, error.message, true)
            })))
        }
        () = relay.left_behind.cancelled() => Update::LeftBehind,
    };
    relay.hold(None);
    relay.tell([last]);
}

impl Relay<'_> {
    /// Until the batch is gone.
    async fn take_orders(&self, mut orders: mpsc::UnboundedReceiver<Order>) {
        while let Some(order) = orders.recv().await {
            match order {
                // The batch knows which of the two it asked for.
                Order::Cancel | Order::Interrupt => self.recall.cancel(),
                Order::WindDown if self.course.borrow().beat.is_none() => self.recall.cancel(),
                order => {
                    self.outbox.borrow_mut().push_back(order);
                    self.posted.notify_one();
                }
            }
        }
    }

    async fn see_through(&self) -> Result<Outcome> {
        let ending = match self.send().await? {
            Some(ending) => ending,
            None => tokio::select! {
                ending = self.follow() => ending,
                () = self.watch() => unreachable!("it goes on until the attempt ends"),
                () = self.deliver() => unreachable!("it goes on until the attempt ends"),
                () = self.recall_if_told() => unreachable!("it goes on until the attempt ends"),
            },
        };
        let homebound = self.bring_home(&ending).await;
        self.fence(&ending).await;
        let (homebound, config) = (homebound?, &self.link.server.endpoint.config);
        let has_checkpoint = homebound.is_some();
        let mut outcome = homebound
            .and_then(|homebound| homebound.outcome)
            .unwrap_or_else(|| self.course.borrow().without_result(&ending, has_checkpoint, config.host_timeout));
        if self.outbox.borrow().iter().any(|order| matches!(order, Order::Steer(_))) {
            outcome.warnings.push("a steering message came too late to reach its host".into());
        }
        Ok(outcome)
    }

    /// Each step is safe to make again, whichever one an earlier owner died in. Returns how the attempt ended, if
    /// there is no workflow to follow.
    async fn send(&self) -> Result<Option<Ending>> {
        let Link { server, remote, .. } = self.link;
        let parcel = match self.persist(async || self.git(Parcels::newest).await).await {
            None => self.git(Parcels::pack).await?,
            Some(_) if self.persist(async || server.standing(&self.id).await).await.is_some() => return Ok(None),
            Some(_) => {
                self.fetch().await;
                let outbound = self.persist(async || self.git(Parcels::outbound).await).await;
                let Some(parcel) = outbound else { return Ok(Some(Ending::Vanished)) };
                parcel
            }
        };
        let (refs, config) = (self.parcels.refs.clone(), &server.endpoint.config);
        let sent = [(refs.attempt(), parcel.clone())];
        if self.recall.run_until_cancelled(self.persist(async || remote.set(&sent).await)).await.is_none() {
            return Ok(Some(Ending::Returned));
        }
        let (host_timeout, checkpoint) = (config.host_timeout.0, config.checkpoint.0);
        let ticket = Ticket { version: VERSION.into(), refs, parcel, host_timeout, checkpoint };
        self.persist(async || server.start(&self.id, &ticket).await).await;
        Ok(None)
    }

    async fn follow(&self) -> Ending {
        let (server, mut history) = (&self.link.server, History::default());
        loop {
            let Ok(entries) = history.read(server, &self.id).await else {
                // A short call, since a long poll that works says so only when it ends.
                self.persist(async || server.standing(&self.id).await).await;
                sleep(PULSE / 4).await;
                continue;
            };
            let (updates, ending) = self.course.borrow_mut().on_history(entries);
            self.hear(updates);
            if let Some(ending) = ending {
                return ending;
            }
        }
    }

    /// Says why no host has the attempt; once one has, reads its heartbeats and fetches its checkpoints.
    async fn watch(&self) {
        let (server, sent, mut fetched) = (&self.link.server, Instant::now(), 0);
        let queue = &server.endpoint.config.task_queue;
        let why = format!("no worker is polling the task queue `{queue}`; start `pi-actors worker` in a clone");
        self.show("waiting for a host");
        while self.course.borrow().beat.is_none() {
            // Trouble with the server is the better reason, so it stands.
            let may_say =
                || self.course.borrow().beat.is_none() && self.held.borrow().as_ref().is_none_or(|held| *held == why);
            if sent.elapsed() > PATIENCE && may_say() {
                let is_polled = self.link.is_polled().await && self.course.borrow().is_offered;
                if may_say() {
                    self.hold((!is_polled).then(|| why.clone()));
                }
            }
            sleep(PULSE).await;
        }
        loop {
            let standing = self.persist(async || server.standing(&self.id).await).await;
            let updates =
                standing.and_then(|standing| standing.beat).map(|beat| self.course.borrow_mut().on_beat(beat));
            self.hear(updates.unwrap_or_default());
            let checkpoints = self.course.borrow().beat.as_ref().map_or(0, |beat| beat.checkpoints);
            // One that fails is made up for by the next, or by the result.
            if std::mem::replace(&mut fetched, checkpoints) < checkpoints
                && self.link.remote.fetch(&self.parcels.refs.0, &self.parcels.refs.0).await.is_ok()
            {
                let _ = self.git(Parcels::unpack).await;
            }
            sleep(PULSE).await;
        }
    }

    /// In order, and each until the server has it.
    async fn deliver(&self) {
        loop {
            let Some(order) = self.outbox.borrow().front().cloned() else {
                self.posted.notified().await;
                continue;
            };
            let word = match order {
                Order::GoAhead => self.course.borrow_mut().go_ahead(),
                Order::WindDown => Some(Word::WindDown),
                order => Some(Word::Order(self.persist(async || self.post(order.clone()).await).await)),
            };
            if let Some(word) = word {
                let request = request_id();
                self.persist(async || self.link.server.signal(&self.id, &word, &request).await).await;
            }
            self.outbox.borrow_mut().pop_front();
        }
    }

    /// A person's text may be large or secret, and a workflow's history can be neither.
    async fn post(&self, order: Order) -> Result<String> {
        let parcel = self.git(move |parcels| parcels.pack_order(&order)).await?;
        self.link.remote.set(&[(self.parcels.refs.order(&parcel), parcel.clone())]).await.map(|()| parcel)
    }

    async fn recall_if_told(&self) {
        let server = &self.link.server;
        self.recall.cancelled().await;
        self.course.borrow_mut().is_recalled = true;
        self.persist(async || server.cancel(&self.id).await).await;
        // A host that takes it after this reads of the cancel, and starts nothing.
        let standing = self.persist(async || server.standing(&self.id).await).await;
        if standing.is_some_and(|standing| !standing.is_taken) && self.course.borrow().beat.is_none() {
            self.persist(async || server.terminate(&self.id, "it was recalled before a host took it").await).await;
        }
        pending().await
    }

    /// A result that is on the remote counts even if the workflow timed out: the host may only have lost the server.
    async fn bring_home(&self, ending: &Ending) -> Result<Option<Homebound>> {
        let (config, grace) = (&self.link.server.endpoint.config, self.parcels.spec.limits.grace.0);
        let was_out = self.troubled.get().is_some_and(|at| at.elapsed() < config.host_timeout.0 + HANDING_BACK);
        let has_begun = self.course.borrow().beat.is_some();
        // Then its host is most likely alive, and finding out at this moment that it has to stop.
        let is_handing_back =
            has_begun && (*ending == Ending::Vanished || matches!(ending, Ending::TimedOut(_)) && was_out);
        let until = Instant::now() + if is_handing_back { grace + HANDING_BACK } else { Duration::ZERO };
        // No host will have it, so a remote that is down must not keep the batch from stopping.
        if !has_begun && self.recall.is_cancelled() && *ending == Ending::Returned {
            return Ok(None);
        }
        loop {
            self.fetch().await;
            let homebound = self.git(Parcels::unpack).await?;
            let updates = homebound.as_ref().map(|homebound| self.course.borrow_mut().on_beat(homebound.beat.clone()));
            self.hear(updates.unwrap_or_default());
            if homebound.as_ref().is_some_and(|homebound| homebound.outcome.is_some()) || Instant::now() >= until {
                return Ok(homebound);
            }
            sleep(PULSE).await;
        }
    }

    /// If this fails, a late result gets as far as the remote. No one reads it, and the batch's end removes it.
    async fn fence(&self, ending: &Ending) {
        let fencing = async {
            let removed = async { self.link.remote.set(&self.git(Parcels::tidying).await?).await }.await;
            removed.unwrap_or_else(|error| tracing::debug!(attempt = self.id, %error, "its refs may be left"));
            if matches!(ending, Ending::TimedOut(_)) {
                let _ = self.link.server.terminate(&self.id, "its host was lost").await;
            }
        };
        let _ = tokio::time::timeout(super::TIDYING, fencing).await;
    }

    async fn fetch(&self) {
        let refs = &self.parcels.refs.0;
        self.persist(async || self.link.remote.fetch(refs, refs).await).await;
    }

    async fn git<T: Send + 'static>(&self, work: impl FnOnce(&Parcels) -> T + Send + 'static) -> T {
        let parcels = self.parcels.clone();
        git::call(move || work(&parcels)).await
    }

    /// Tries until it works, and meanwhile has the batch say what is wrong.
    async fn persist<T>(&self, call: impl AsyncFn() -> Result<T>) -> T {
        let mut failures = 0;
        loop {
            match call().await {
                Ok(value) => {
                    if failures > 1 {
                        self.hold(None);
                    }
                    return value;
                }
                // One failure may be a lock that another git held.
                Err(_) if failures == 0 => {}
                Err(_) if self.link.stopping.is_cancelled() => self.left_behind.cancel(),
                Err(error) if failures == 1 || self.held.borrow().is_none() => {
                    self.hold(Some(format!("{error}; trying again")))
                }
                Err(_) => {}
            }
            self.troubled.set(Some(Instant::now()));
            failures += 1;
            sleep((PULSE / 4 * failures).min(LONGEST_PAUSE)).await;
        }
    }

    fn hold(&self, why: Option<String>) {
        if self.held.replace(why.clone()) != why {
            self.tell([Update::Held(why.clone())]);
            match self.course.borrow().beat.as_ref() {
                _ if why.is_some() => {}
                Some(beat) => self.tell([Update::Doing(beat.headline.clone())]),
                None => self.show("waiting for a host"),
            }
        }
    }

    fn hear(&self, updates: Vec<Update>) {
        if updates.iter().any(|update| matches!(update, Update::Placed { .. })) {
            self.hold(None);
        }
        self.tell(updates);
    }

    fn show(&self, activity: &str) {
        self.tell([Update::Doing(Headline { activity: activity.into(), ..Headline::default() })]);
    }

    fn tell(&self, updates: impl IntoIterator<Item = Update>) {
        let job = &self.parcels.spec.job;
        updates.into_iter().for_each(|update| self.batch.do_send(Progress { job: job.clone(), update }));
    }
}
