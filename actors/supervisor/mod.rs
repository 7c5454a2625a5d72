//! The supervisor actor: it starts, monitors and stops the rest, and does nothing more.
//!
//! The order is throttle, batches, workers, and the strategy is rest-for-one: when an actor crashes, those after it
//! stop too, and all are rebuilt from the store. `actix::Supervisor` does not restart after a panic, so each actor
//! is spawned as a task and its handle awaited.

mod messages;
mod restarts;
mod services;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::{
    sync::oneshot,
    task::{AbortHandle, JoinError, JoinHandle},
};
use tokio_util::sync::CancellationToken;

pub(crate) use messages::{Request, Service};

use crate::{
    adapters::{
        clock::Clock,
        socket::{self, Listener},
        store::Store,
    },
    batch::{self, Admission, Admitted, Batch, Closed, Interrupt, Loaded, Ownership, Wiring},
    manager::Proposer,
    model::{BatchId, Error, ErrorCode, Result},
    plan::Settings,
    throttle::Throttle,
    worker::{self, SharedServices, StartAttempt},
};
use restarts::Restarts;

/// Why a supervisor let go of a batch that it had not brought to a halt in order. Those who wait for it are told.
pub(crate) type Faults = Arc<std::sync::Mutex<HashMap<BatchId, Error>>>;

pub(crate) struct Supervisor {
    settings: Arc<Settings>,
    store: Store,
    faults: Faults,
    proposer: Option<Arc<dyn Proposer>>,
    shared_services: SharedServices,
    socket: Option<Listener>,
    batches: HashMap<BatchId, Child>,
    /// Batches that are being admitted.
    admitting: usize,
    services: usize,
    /// For the throttle and the services. Each batch has a window of its own.
    restarts: Restarts,
    stopping: CancellationToken,
    /// Why it stops, if no one asked it to.
    gave_up: Option<Error>,
    awaiting_stop: Vec<oneshot::Sender<Result<()>>>,
}

struct Child {
    ownership: Ownership,
    phase: Phase,
    workers: usize,
    restarts: Restarts,
    /// Whoever submitted or resumed it, until its first actor has started.
    opener: Option<oneshot::Sender<Result<()>>>,
}

enum Phase {
    Loading,
    Running(Addr<Batch>, AbortHandle),
    /// Its workers are on their way out. With no result, it is rebuilt after them.
    Down(Option<Result<()>>),
}

pub(crate) fn spawn<A: Actor<Context = Context<A>>>(actor: A) -> (Addr<A>, JoinHandle<()>) {
    let running = Context::new().into_future(actor);
    (running.address(), actix::spawn(running))
}

impl Supervisor {
    pub(crate) fn start(
        settings: Settings,
        store: Store,
        faults: Faults,
        proposer: Option<Arc<dyn Proposer>>,
        force_stop: CancellationToken,
    ) -> (Addr<Self>, JoinHandle<()>) {
        let (mut ctx, clock) = (Context::new(), Clock::start());
        let (throttle, task) = spawn(Throttle::new(&settings.config, clock.clone()));
        let supervisor = Self {
            settings: Arc::new(settings),
            store,
            faults,
            proposer,
            shared_services: SharedServices {
                throttle,
                clock,
                force_stop,
            },
            socket: None,
            batches: HashMap::new(),
            admitting: 0,
            services: 0,
            restarts: Restarts::default(),
            stopping: CancellationToken::new(),
            gave_up: None,
            awaiting_stop: Vec::new(),
        };
        supervisor.monitor_throttle(task, &mut ctx);
        (ctx.address(), actix::spawn(ctx.into_future(supervisor)))
    }

    fn monitor_throttle(&self, task: JoinHandle<()>, ctx: &mut Context<Self>) {
        ctx.spawn(task.into_actor(self).map(|ended, supervisor, ctx| {
            supervisor.crashed("the throttle", ended.err(), ctx);
            let (throttle, task) = spawn(Throttle::new(
                &supervisor.settings.config,
                supervisor.shared_services.clock.clone(),
            ));
            supervisor.shared_services.throttle = throttle;
            supervisor.monitor_throttle(task, ctx);
            for child in supervisor.batches.values() {
                if let Phase::Running(_, task) = &child.phase {
                    task.abort();
                }
            }
        }));
    }

    fn crashed(&mut self, who: &str, crash: Option<JoinError>, ctx: &mut Context<Self>) {
        if let Err(why) = self.restarts.count(who, crash, self.shared_services.clock.now()) {
            let why = format!("the supervisor stopped after {why}. Its batches can be resumed");
            self.gave_up.get_or_insert(ErrorCode::Stopped.because(why));
            self.stop_in_order(ctx);
        }
    }

    fn admit(
        &mut self,
        admission: impl Future<Output = Result<Admitted>> + 'static,
        reply: oneshot::Sender<Result<BatchId>>,
        ctx: &mut Context<Self>,
    ) {
        self.admitting += 1;
        ctx.spawn(admission.into_actor(self).map(|admitted, supervisor, ctx| {
            supervisor.admitting -= 1;
            match admitted.map_err(|refusal| supervisor.gave_up.clone().unwrap_or(refusal)) {
                Ok(Admitted::Owned(ownership)) => {
                    let (id, (opened, is_open)) = (ownership.id.clone(), oneshot::channel::<Result<()>>());
                    supervisor.faults().remove(&id);
                    let (restarts, opener) = (Restarts::default(), Some(opened));
                    supervisor.batches.insert(
                        id.clone(),
                        Child {
                            ownership,
                            phase: Phase::Loading,
                            workers: 0,
                            restarts,
                            opener,
                        },
                    );
                    supervisor.load(id.clone(), ctx);
                    actix::spawn(async move { reply.send(is_open.await.unwrap_or(Ok(())).map(|()| id)) });
                }
                Ok(Admitted::Known(id)) => drop(reply.send(Ok(id))),
                Err(refusal) => drop(reply.send(Err(refusal))),
            }
            supervisor.stop_if_done(ctx);
        }));
    }

    fn load(&mut self, id: BatchId, ctx: &mut Context<Self>) {
        let (socket, Some(child)) = (self.socket(ctx), self.batches.get(&id)) else {
            return;
        };
        let (store, settings, force_stop) = (
            self.store.clone(),
            Arc::clone(&self.settings),
            self.shared_services.force_stop.clone(),
        );
        let loading = socket.map(|socket| child.ownership.load(store, settings, socket, force_stop));
        // A task of its own, so that a panic in it is the batch's crash and not ours.
        let loading = actix::spawn(async move { loading?.await });
        ctx.spawn(loading.into_actor(self).map(|loaded, supervisor, ctx| match loaded {
            Ok(Ok(loaded)) => supervisor.run_batch(id, loaded, ctx),
            Ok(Err(error)) => supervisor.went_down(&id, Some(Err(error)), ctx),
            Err(crash) => supervisor.batch_crashed(&id, Some(crash), ctx),
        }));
    }

    fn run_batch(&mut self, id: BatchId, loaded: Loaded, ctx: &mut Context<Self>) {
        let Some(child) = self.batches.get_mut(&id) else { return };
        let (closed, mut result) = oneshot::channel();
        let wiring = Wiring {
            proposer: self.proposer.clone(),
            shared_services: self.shared_services.clone(),
            starter: ctx.address().recipient(),
            after_a_crash: child.opener.is_some(),
            opened: child.opener.take(),
            closed,
        };
        let mut own = Context::new();
        let address = own.address();
        let task = actix::spawn(async move {
            let batch = Batch::new(loaded, wiring, &mut own);
            own.into_future(batch).await;
        });
        if self.stopping.is_cancelled() {
            address.do_send(Interrupt);
        }
        child.phase = Phase::Running(address, task.abort_handle());
        ctx.spawn(
            task.into_actor(self)
                .map(move |ended, supervisor, ctx| match (result.try_recv(), ended) {
                    (Ok(Ok(Closed::ForRestart)), _) => supervisor.went_down(&id, None, ctx),
                    (Ok(result), _) => supervisor.went_down(&id, Some(result.map(drop)), ctx),
                    (_, Err(aborted)) if aborted.is_cancelled() => supervisor.went_down(&id, None, ctx),
                    (_, crash) => supervisor.batch_crashed(&id, crash.err(), ctx),
                }),
        );
    }

    fn batch_crashed(&mut self, id: &BatchId, crash: Option<JoinError>, ctx: &mut Context<Self>) {
        let Some(child) = self.batches.get_mut(id) else { return };
        let gave_up = child
            .restarts
            .count(&format!("batch {id}"), crash, self.shared_services.clock.now())
            .err();
        let gave_up =
            gave_up.map(|why| ErrorCode::Stopped.because(format!("it was let go of after {why}. It can be resumed")));
        self.went_down(id, gave_up.map(Err), ctx);
    }

    fn went_down(&mut self, id: &BatchId, result: Option<Result<()>>, ctx: &mut Context<Self>) {
        if let Some(child) = self.batches.get_mut(id) {
            child.phase = Phase::Down(result);
        }
        self.reap(id, ctx);
    }

    /// A batch is rebuilt or let go of only when the last of its workers has swept up and gone.
    fn reap(&mut self, id: &BatchId, ctx: &mut Context<Self>) {
        let Some(child) = self.batches.get_mut(id).filter(|child| child.workers == 0) else {
            return;
        };
        let fault = match &child.phase {
            Phase::Loading | Phase::Running(..) => return,
            Phase::Down(None) if !self.stopping.is_cancelled() => {
                child.phase = Phase::Loading;
                return self.load(id.clone(), ctx);
            }
            Phase::Down(result) => result.clone().and_then(Result::err).or(self.gave_up.clone()),
        };
        let opener = child.opener.take();
        if let Some(fault) = &fault {
            tracing::debug!(batch = %id, %fault, "let go after a fault");
            self.faults().insert(id.clone(), fault.clone());
        }
        self.batches.remove(id);
        if let Some(opener) = opener {
            drop(opener.send(Err(fault.clone().unwrap_or_else(Error::stopped))));
        }
        self.store.announce();
        self.stop_if_done(ctx);
    }

    fn faults(&self) -> std::sync::MutexGuard<'_, HashMap<BatchId, Error>> {
        self.faults.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Made for the first batch, so that a supervisor with nothing to do leaves no trace.
    fn socket(&mut self, ctx: &mut Context<Self>) -> Result<std::path::PathBuf> {
        let supervisor = ctx.address();
        let serve = move |request| {
            let (reply, replied) = oneshot::channel();
            supervisor.do_send(FromSocket(request, reply));
            async { replied.await.unwrap_or_else(|_| Err(Error::stopped())) }
        };
        match &self.socket {
            Some(socket) => Ok(socket.path.clone()),
            None => Ok(self.socket.insert(Listener::start(serve)?).path.clone()),
        }
    }

    fn stop_in_order(&mut self, ctx: &mut Context<Self>) {
        self.stopping.cancel();
        for child in self.batches.values() {
            if let Phase::Running(batch, _) = &child.phase {
                batch.do_send(Interrupt);
            }
        }
        self.stop_if_done(ctx);
    }

    /// One that gave up stays, to refuse requests with its reason, until it is shut down.
    fn stop_if_done(&mut self, ctx: &mut Context<Self>) {
        if !self.awaiting_stop.is_empty() && self.batches.is_empty() && self.admitting == 0 && self.services == 0 {
            self.socket = None;
            self.awaiting_stop
                .drain(..)
                .for_each(|asker| drop(asker.send(self.gave_up.clone().map_or(Ok(()), Err))));
            ctx.stop();
        }
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Request> for Supervisor {
    type Result = ();

    fn handle(&mut self, request: Request, ctx: &mut Context<Self>) {
        let admission = Admission {
            settings: (*self.settings).clone(),
            store: self.store.clone(),
            proposer: self.proposer.clone(),
            stop: self.stopping.clone(),
            force_stop: self.shared_services.force_stop.clone(),
        };
        match request {
            Request::Submit(plan, reply) => self.admit(admission.submit(plan), reply, ctx),
            Request::Resume(id, overrides, reply) => self.admit(admission.resume(id, overrides), reply, ctx),
            Request::Adopt(service, reply) => self.run_service(service, reply, ctx),
            Request::Reload(settings) => {
                self.shared_services.throttle.do_send(crate::throttle::Reconfigure(
                    settings.config.max_workers,
                    settings.config.min_free_memory,
                ));
                self.settings = settings.into();
            }
            Request::Shutdown(reply) => {
                self.awaiting_stop.push(reply);
                self.stop_in_order(ctx);
            }
        }
    }
}

impl Handler<StartAttempt> for Supervisor {
    type Result = ();

    fn handle(&mut self, start: StartAttempt, ctx: &mut Context<Self>) {
        let id = start.spec.batch.clone();
        // Its batch may have crashed while this was in the mailbox.
        let Some(child) = self.batches.get_mut(&id).filter(|_| !start.orders.is_closed()) else {
            return;
        };
        child.workers += 1;
        ctx.spawn(
            actix::spawn(worker::attempt(start, self.shared_services.clone()))
                .into_actor(self)
                .map(move |_, supervisor, ctx| {
                    supervisor
                        .batches
                        .entry(id.clone())
                        .and_modify(|child| child.workers -= 1);
                    supervisor.reap(&id, ctx);
                }),
        );
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct FromSocket(socket::Request, oneshot::Sender<Result<()>>);

impl Handler<FromSocket> for Supervisor {
    type Result = ();

    fn handle(&mut self, FromSocket(request, reply): FromSocket, _: &mut Context<Self>) {
        #[cfg(test)]
        self.shared_services
            .throttle
            .do_send(crate::testing::Overheard(request.ask.clone()));
        if let Some(Child {
            phase: Phase::Running(batch, _),
            ..
        }) = self.batches.get(&request.batch)
        {
            batch.do_send(batch::Ask {
                live: request.ask,
                reply,
            });
        }
    }
}
