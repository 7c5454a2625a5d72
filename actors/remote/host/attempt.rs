//! Runs one attempt on a host: from the parcel that arrives, through the worker actor, to the parcel that goes back.

use std::{cell::RefCell, future::pending, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, Context, Handler};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    calls::LatestCall,
    context::HostContext,
    slot::{Slot, UnpackedAttempt},
};
use crate::{
    adapters::{
        blocking,
        git::{self, BranchWork},
    },
    model::{ErrorCode, FailureKind, Result, Verdict, WarningKind, text::some_of},
    remote::{
        messages::{Beat, Entry, PULSE, ReturnManifest, Signal, WorkflowInput, artifacts, progress},
        temporal::{History, Offer, request_id},
    },
    throttle::{Answer, Notice, Permit, PermitMessage, PermitRequest},
    worker::{self, Conclusion, Headline, Order, Outcome, Progress, StartAttempt, Update},
};

/// What a worker says, in the order in which it has said it.
enum FromWorker {
    ToTheBatch(Update),
    ToTheThrottle(PermitMessage),
}

/// Stands in for the batch and for the supervisor's throttle, which are on another machine.
struct Inbox {
    context: Rc<HostContext>,
    updates: mpsc::UnboundedSender<FromWorker>,
}

impl Actor for Inbox {
    type Context = Context<Self>;
}

impl Handler<Progress> for Inbox {
    type Result = ();

    fn handle(&mut self, progress: Progress, _: &mut Context<Self>) {
        let _ = self.updates.send(FromWorker::ToTheBatch(progress.update));
    }
}

impl Handler<PermitMessage> for Inbox {
    type Result = ();

    fn handle(&mut self, message: PermitMessage, _: &mut Context<Self>) {
        let _ = self.updates.send(FromWorker::ToTheThrottle(message));
    }
}

impl Handler<Notice> for Inbox {
    type Result = ();

    fn handle(&mut self, notice: Notice, _: &mut Context<Self>) {
        if let Notice::StartsHeld(why) = notice {
            self.context.note(&why);
        }
    }
}

/// An attempt that this host is running.
struct HostedAttempt<'a> {
    context: &'a Rc<HostContext>,
    offer: &'a Offer,
    input: WorkflowInput,
    slot: Arc<Slot>,
    beat: RefCell<Beat>,
    latest_call: RefCell<LatestCall>,
    /// Notified when a model call waits for the batch's go-ahead, or has left room for another.
    asked: Notify,
    orders: mpsc::UnboundedSender<Order>,
    /// Cancelled when the attempt is to end, and its work to go back.
    stop: CancellationToken,
    /// Cancelled when the supervisor has removed the attempt's ref, so that nothing can go back.
    fenced: CancellationToken,
    /// The commit at which we last saw the attempt's ref. `newest` is the last parcel that we made, which descends from
    /// it.
    lease: RefCell<String>,
    newest: RefCell<String>,
}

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
    let (orders, inbox) = mpsc::unbounded_channel();
    let stop = context.worker.interrupted.child_token();
    let lease = RefCell::new(input.parcel.clone());
    let newest = RefCell::new(input.parcel.clone());
    let asked = Notify::new();
    let fenced = context.worker.force_stop.child_token();
    let hosted = HostedAttempt {
        context,
        offer,
        input,
        slot,
        beat: RefCell::new(beat),
        latest_call: RefCell::default(),
        asked,
        orders,
        stop,
        fenced,
        lease,
        newest,
    };
    hosted.show("fetching its parcel");
    let caught_up = CancellationToken::new();
    let beside = async {
        tokio::join!(
            offer.send_heartbeats(|| hosted.beat.borrow().clone()),
            hosted.listen(&caught_up),
            hosted.ask(),
            hosted.stop_if_told()
        )
    };
    let ended = tokio::select! {
        ended = hosted.run_to_end(&caught_up, inbox) => ended,
        _ = beside => unreachable!("they go on until the attempt ends"),
    };
    let slot = hosted.slot;
    let repository = context.remote.repository.clone();
    git::call(move || slot.vacate(&repository))
        .await
        .unwrap_or_else(|error| context.note(&error.message));
    ended
}

impl HostedAttempt<'_> {
    /// Fetches and unpacks the attempt, runs it, and sends its result back. It begins once `caught_up` says that the
    /// orders so far have been read.
    async fn run_to_end(
        &self,
        caught_up: &CancellationToken,
        orders: mpsc::UnboundedReceiver<Order>,
    ) -> Result<&'static str> {
        let arriving = async {
            // The supervisor counts on this: a host that it never heard from has started nothing.
            self.send_beat().await;
            caught_up.cancelled().await;
            self.persist(self.input.host_timeout, async || self.fetch().await)
                .await?;
            let work = format!("{}^@", self.input.parcel);
            self.persist(self.input.host_timeout, async || {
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
        let spec = &attempt.spec;
        self.change(|beat| {
            (beat.cwd, beat.spent, beat.turns) = (spec.cwd.clone(), spec.history.spent, spec.history.turns)
        });
        let Some(outcome) = self.run(&attempt, orders).await else {
            return Ok("stopped before it began");
        };
        self.send_back(attempt, outcome).await
    }

    async fn fetch(&self) -> Result<()> {
        self.context.remote.fetch(&self.input.refs.0, &self.slot.refs()).await?;
        let repository = self.context.remote.repository.clone();
        let parcel = self.input.parcel.clone();
        if git::call(move || repository.commit_named(&parcel)).await?.is_some() {
            return Ok(());
        }
        let remote = &self.context.server.endpoint.git_remote;
        let name = self.input.refs.attempt();
        Err(ErrorCode::NotFound.because(format!(
            "temporal.gitRemote ({remote}) does not have {name}; it must be the repository that the supervisor pushes to"
        )))
    }

    /// Runs the attempt's worker, and sends checkpoints meanwhile. Returns `None` if it was stopped while it waited for
    /// its start.
    async fn run(&self, attempt: &UnpackedAttempt, orders: mpsc::UnboundedReceiver<Order>) -> Option<Outcome> {
        let UnpackedAttempt { mut spec, folder, .. } = attempt.clone();
        let context = self.context;
        let (updates, mut heard) = mpsc::unbounded_channel();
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
        let hearing = async {
            let _over = over.drop_guard_ref();
            loop {
                match heard.recv().await? {
                    FromWorker::ToTheBatch(Update::Finished(outcome)) => return Some(*outcome),
                    FromWorker::ToTheBatch(update) => self.hear(update),
                    FromWorker::ToTheThrottle(message) => self.change(|beat| {
                        if self.latest_call.borrow_mut().record(message, beat) {
                            self.asked.notify_one();
                        }
                    }),
                }
            }
        };
        let (outcome, ()) = tokio::join!(hearing, self.checkpoints(attempt, &over));
        let warning = format!(
            "{} has no value for {}, and values do not travel",
            context.name,
            some_of(&unset)
        );
        outcome.map(|mut outcome| {
            outcome.warnings.extend((!unset.is_empty()).then_some(warning.into()));
            outcome
        })
    }

    /// Folds one of the worker's updates into the beat.
    fn hear(&self, update: Update) {
        self.change(|beat| match update {
            Update::Doing(headline) => (beat.headline, beat.headlines) = (headline, beat.headlines + 1),
            Update::Spent { usage, turn } => {
                beat.spent += usage;
                beat.turns += u32::from(turn);
            }
            Update::MayCall => {
                beat.asks += 1;
                self.asked.notify_one();
            }
            Update::RunEnded => beat.run_ended = true,
            _ => {}
        });
    }

    /// Sends the session and the work so far whenever the session has grown, so that a lost host costs little.
    async fn checkpoints(&self, attempt: &UnpackedAttempt, over: &CancellationToken) {
        let mut sent = 0;
        let name = self.input.refs.attempt();
        while over.run_until_cancelled(sleep(self.input.checkpoint)).await.is_some() {
            let session = attempt.folder.session();
            let length = blocking(move || session.metadata().map_or(0, |session| session.len())).await;
            let sending = async {
                if length == sent {
                    // There is nothing new to send, but an attempt that no one wants any more should still stop.
                    return self.look_at_the_ref(&name).await;
                }
                let attempt = attempt.clone();
                let (copies, work) = git::call(move || attempt.checkpoint()).await?;
                let parcel = self.pack(work, None, progress(&copies)).await?;
                self.push(&parcel).await?;
                self.change(|beat| beat.checkpoints += 1);
                sent = length;
                Ok(())
            };
            if let Some(Err(error)) = over.run_until_cancelled(sending).await {
                tracing::debug!(attempt = self.offer.id, %error, "a checkpoint was not sent");
            }
        }
    }

    /// Pushes the attempt's outcome, work and files. Work that cannot be pushed is kept on a branch of this clone.
    async fn send_back(&self, attempt: UnpackedAttempt, mut outcome: Outcome) -> Result<&'static str> {
        let passed = outcome
            .base
            .clone()
            .zip(outcome.commit.clone())
            .map(|(base, head)| BranchWork { base, head });
        let held = attempt.clone();
        let has_passed = outcome.conclusion == Conclusion::Judged(Verdict::Success);
        let (work, kept) = git::call(move || {
            let work = passed.map_or_else(|| held.work(), |work| Ok(Some((work, true))));
            let is_whole = work
                .as_ref()
                .is_ok_and(|work| work.as_ref().is_none_or(|(_, is_whole)| *is_whole));
            // A host never hears whether the work lands, so passing here is what keeps its caches.
            let _ = has_passed.then(|| held.workspace.pass_on());
            (
                work.ok().flatten().map(|(work, _)| work),
                (!is_whole).then(|| held.set_aside().ok()).flatten(),
            )
        })
        .await;
        let name = &self.context.name;
        outcome
            .warnings
            .retain(|warning| warning.kind != WarningKind::FolderKept);
        outcome
            .warnings
            .extend(kept.map(|kept| format!("its worktree is kept on {name}, in {}", kept.display()).into()));
        self.show("sending its result back");
        let parcel = self
            .pack(work.clone(), Some(outcome), artifacts(&attempt.folder))
            .await?;
        let pushing = self.persist(attempt.spec.settings.limits.command.0, async || {
            self.push(&parcel).await
        });
        match (self.fenced.run_until_cancelled(pushing).await, work) {
            (Some(Ok(())), _) => Ok("sent back"),
            (Some(Err(error)), Some(work)) if !self.fenced.is_cancelled() => {
                let branch = git::call(move || attempt.keep(&work.head)).await?;
                Err(error
                    .code
                    .because(format!("{error}; its work is on the branch {branch} there")))
            }
            (Some(Err(error)), None) if !self.fenced.is_cancelled() => Err(error),
            _ => Err(ErrorCode::Stopped.because("it was given up, so its result is dropped")),
        }
    }

    /// Makes a parcel to send back. One with no outcome is a checkpoint.
    async fn pack(&self, work: Option<BranchWork>, outcome: Option<Outcome>, files: Vec<PathBuf>) -> Result<String> {
        let repository = self.context.remote.repository.clone();
        let before = self.newest.borrow().clone();
        let returned = ReturnManifest {
            beat: self.beat.borrow().clone(),
            work,
            outcome,
        };
        let parcel = git::call(move || {
            let parents: Vec<_> = [before.as_str()]
                .into_iter()
                .chain(returned.work.as_ref().map(|work| work.head.as_str()))
                .collect();
            repository.pack(&returned, &files, &parents)
        });
        parcel
            .await
            .inspect(|parcel| self.newest.borrow_mut().clone_from(parcel))
    }

    /// Moves the attempt's ref on the remote to this parcel, provided that it is where we left it.
    async fn push(&self, parcel: &str) -> Result<()> {
        let name = self.input.refs.attempt();
        let from = self.lease.borrow().clone();
        self.context.remote.send_large_files(parcel).await?;
        match self.context.remote.advance(&name, &from, parcel).await {
            Ok(()) => parcel.clone_into(&mut self.lease.borrow_mut()),
            Err(error) => {
                self.look_at_the_ref(&name).await?;
                if *self.lease.borrow() != parcel {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Reads the attempt's ref on the remote. A parcel of ours there means that a push got through although it seemed
    /// not to. Anything else means that the supervisor has given the attempt up.
    async fn look_at_the_ref(&self, name: &str) -> Result<()> {
        let found = self
            .context
            .remote
            .list(name)
            .await?
            .into_iter()
            .find(|(listed, _)| listed == name);
        let repository = self.context.remote.repository.clone();
        let newest = self.newest.borrow().clone();
        let is_ours = move |commit: &str| repository.leads_to(commit, &newest);
        let ours = move || found.map_or(Ok(None), |found| Ok(is_ours(&found.1)?.then_some(found)));
        match git::call(ours).await? {
            Some((_, commit)) => drop(self.lease.replace(commit)),
            None => self.fenced.cancel(),
        }
        Ok(())
    }

    /// Reads the supervisor's orders from the workflow's history.
    async fn listen(&self, caught_up: &CancellationToken) {
        let mut history = History::default();
        let mut out_since = None;
        loop {
            let Ok(entries) = history.read(&self.context.server, &self.offer.id).await else {
                // After `hostTimeout` the server has given the attempt up, and a retry elsewhere would pay for the same
                // work again.
                if out_since.get_or_insert_with(Instant::now).elapsed() > self.input.host_timeout {
                    self.stop.cancel();
                }
                sleep(PULSE / 2).await;
                continue;
            };
            out_since = None;
            for entry in entries {
                let order = match entry {
                    Entry::Signal(Signal::GoAhead(call)) if call == self.beat.borrow().asks => {
                        if self.latest_call.borrow_mut().answer(Answer::Granted) {
                            continue;
                        }
                        Order::GoAhead
                    }
                    Entry::Signal(Signal::GiveUp(call)) if call == self.beat.borrow().asks => {
                        self.latest_call.borrow_mut().answer(Answer::GaveUp);
                        continue;
                    }
                    Entry::Signal(Signal::WindDown) => Order::WindDown,
                    Entry::Signal(Signal::Order(parcel)) => {
                        match self.stop.run_until_cancelled(self.order_in(parcel)).await {
                            Some(Ok(order)) => order,
                            Some(Err(error)) => {
                                self.context
                                    .note(&format!("{}: a message for it is lost: {error}", self.offer.id));
                                continue;
                            }
                            None => continue,
                        }
                    }
                    Entry::CancelRequested | Entry::Ended(_) => {
                        self.stop.cancel();
                        return pending().await;
                    }
                    Entry::Signal(Signal::GoAhead(_) | Signal::GiveUp(_) | Signal::Beat(_)) | Entry::Offered => {
                        continue;
                    }
                };
                let _ = self.orders.send(order);
            }
            caught_up.cancel();
        }
    }

    /// Fetches the order that a parcel holds.
    async fn order_in(&self, parcel: String) -> Result<Order> {
        self.persist(self.input.host_timeout, async || self.fetch().await)
            .await?;
        let repository = self.context.remote.repository.clone();
        git::call(move || repository.manifest(&parcel)).await
    }

    /// Sends the beat at once whenever a model call waits for it.
    async fn ask(&self) {
        loop {
            self.asked.notified().await;
            self.send_beat().await;
        }
    }

    /// Sends the beat as a signal, and tries until the server has it.
    async fn send_beat(&self) {
        let signal = Signal::Beat(self.beat.borrow().clone());
        let request = request_id();
        while self
            .context
            .server
            .signal(&self.offer.id, &signal, &request)
            .await
            .is_err()
        {
            sleep(PULSE / 2).await;
        }
    }

    /// Interrupts the worker once the attempt is withdrawn, stopped or given up. It never returns.
    async fn stop_if_told(&self) {
        tokio::select! {
            () = self.offer.withdrawn() => {}
            () = self.stop.cancelled() => {}
            () = self.fenced.cancelled() => {}
        }
        self.stop.cancel();
        let _ = self.orders.send(Order::Interrupt);
        pending().await
    }

    /// Tries a transfer until it works or the time is up, and meanwhile says what is wrong.
    async fn persist(&self, limit: Duration, transfer: impl AsyncFn() -> Result<()>) -> Result<()> {
        let began = Instant::now();
        let mut pause = PULSE / 4;
        loop {
            match transfer().await {
                Err(error) if error.code != ErrorCode::NotFound && began.elapsed() < limit => {
                    self.show(&format!("{error}; trying again"));
                    sleep(pause).await;
                    pause = (2 * pause).min(5 * PULSE);
                }
                ended => return ended,
            }
        }
    }

    /// Sets the activity that the job's status shows.
    fn show(&self, activity: &str) {
        self.hear(Update::Doing(Headline {
            activity: activity.into(),
            ..Headline::default()
        }));
    }

    /// Changes the beat, and raises its sequence number.
    fn change(&self, change: impl FnOnce(&mut Beat)) {
        let mut beat = self.beat.borrow_mut();
        change(&mut beat);
        beat.seq += 1;
    }
}
