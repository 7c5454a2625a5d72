//! The supervisor actor: it starts, monitors and stops the rest, and does nothing more.
//!
//! The order is throttle, batches, workers, and the strategy is rest-for-one: when an actor crashes, those after it
//! stop too, and all are rebuilt from the store. `actix::Supervisor` does not restart after a panic, so each actor
//! is spawned as a task and its handle awaited.

mod batches;
mod messages;
mod restarts;
mod services;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use batches::Child;
pub(crate) use messages::{BatchProject, Service, SupervisorRequest, Task};
use restarts::Restarts;
use tokio::{
    sync::oneshot,
    task::{JoinError, JoinHandle},
};
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::{
        clock::Clock,
        socket::{self, Listener},
        store::Store,
    },
    batch::{self, Interrupt},
    manager::Proposer,
    model::{BatchId, Error, ErrorCode, Result},
    settings::Settings,
    throttle::{Reconfigure, Throttle},
    worker::SharedServices,
};

/// Why a supervisor let go of a batch that it had not brought to a halt in order. Those who wait for it are told.
pub(crate) type Faults = Arc<std::sync::Mutex<HashMap<BatchId, Error>>>;

/// The root of the tree of actors.
pub(crate) struct Supervisor {
    /// The project of the batches whose request names no other.
    own_project: BatchProject,
    faults: Faults,
    /// What the embedding program has put in place of the manager's model, if anything.
    proposer: Option<Arc<dyn Proposer>>,
    throttle: Addr<Throttle>,
    shared_services: SharedServices,
    /// The socket on which clients reach the running batches. It is opened for the first batch.
    socket: Option<Listener>,
    batches: HashMap<BatchId, Child>,
    /// How many batches are being admitted.
    admitting: usize,
    /// How many services are running.
    services: usize,
    /// The recent crashes of the throttle and the services. Each batch counts its own.
    restarts: Restarts,
    /// Cancelled once the supervisor begins to stop, whether it was asked to or not.
    stopping: CancellationToken,
    /// Why the supervisor stops, if no one asked it to.
    gave_up: Option<Error>,
    /// Those who have asked for a shutdown. They are answered once nothing runs.
    awaiting_stop: Vec<oneshot::Sender<Result<()>>>,
}

/// Starts an actor as a task, so that its end or its panic can be awaited.
pub(crate) fn spawn<A: Actor<Context = Context<A>>>(actor: A) -> (Addr<A>, JoinHandle<()>) {
    let running = Context::new().into_future(actor);
    (running.address(), actix::spawn(running))
}

impl Supervisor {
    /// Starts the throttle and the supervisor. Returns the supervisor's address, and its task to await.
    pub(crate) fn start(
        settings: Settings,
        store: Store,
        faults: Faults,
        proposer: Option<Arc<dyn Proposer>>,
        force_stop: CancellationToken,
    ) -> (Addr<Self>, JoinHandle<()>) {
        let mut ctx = Context::new();
        let clock = Clock::start();
        let (throttle, task) = spawn(Throttle::new(&settings.config, clock.clone()));
        let supervisor = Self {
            own_project: BatchProject {
                settings: Arc::new(settings),
                store,
                service: None,
            },
            faults,
            proposer,
            throttle: throttle.clone(),
            shared_services: SharedServices {
                throttle: throttle.recipient(),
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

    /// Restarts the throttle if it ends, and aborts the running batches so that they are rebuilt around the new one.
    fn monitor_throttle(&self, task: JoinHandle<()>, ctx: &mut Context<Self>) {
        ctx.spawn(task.into_actor(self).map(|ended, supervisor, ctx| {
            supervisor.crashed("the throttle", ended.err(), ctx);
            let (throttle, task) = spawn(Throttle::new(
                &supervisor.own_project.settings.config,
                supervisor.shared_services.clock.clone(),
            ));
            supervisor.shared_services.throttle = throttle.clone().recipient();
            supervisor.throttle = throttle;
            supervisor.monitor_throttle(task, ctx);
            for batch in supervisor.batches.values().filter_map(Child::running) {
                batch.task.abort();
            }
        }));
    }

    /// Counts a crash of the throttle or of a service, and stops the supervisor if there have been too many.
    fn crashed(&mut self, who: &str, crash: Option<JoinError>, ctx: &mut Context<Self>) {
        if let Err(why) = self.restarts.count(who, crash, self.shared_services.clock.now()) {
            let why = format!("the supervisor stopped after {why}. Its batches can be resumed");
            self.gave_up.get_or_insert(ErrorCode::Stopped.because(why));
            self.stop_in_order(ctx);
        }
    }

    fn faults(&self) -> std::sync::MutexGuard<'_, HashMap<BatchId, Error>> {
        self.faults.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// The path of the socket. It is made for the first batch, so that a supervisor with nothing to do leaves no trace.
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

    /// Interrupts every batch and cancels every service.
    fn stop_in_order(&mut self, ctx: &mut Context<Self>) {
        self.stopping.cancel();
        for batch in self.batches.values().filter_map(Child::running) {
            batch.address.do_send(Interrupt);
        }
        self.stop_if_done(ctx);
    }

    /// Stops the actor once it has been asked to and nothing runs. A supervisor that gave up stays until then, to
    /// refuse requests with its reason.
    fn stop_if_done(&mut self, ctx: &mut Context<Self>) {
        if !self.awaiting_stop.is_empty() && self.batches.is_empty() && self.admitting == 0 && self.services == 0 {
            self.socket = None;
            for asker in self.awaiting_stop.drain(..) {
                let _ = asker.send(self.gave_up.clone().map_or(Ok(()), Err));
            }
            ctx.stop();
        }
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<SupervisorRequest> for Supervisor {
    type Result = ();

    fn handle(&mut self, request: SupervisorRequest, ctx: &mut Context<Self>) {
        match request {
            SupervisorRequest::Admit { task, project, reply } => {
                let project = project.unwrap_or_else(|| self.own_project.clone());
                self.admit(task, project, reply, ctx);
            }
            SupervisorRequest::Adopt(service, reply) => self.run_service(service, reply, ctx),
            SupervisorRequest::Reload(settings) => {
                let limits = Reconfigure(settings.config.max_workers, settings.config.min_free_memory);
                self.throttle.do_send(limits);
                self.own_project.settings = settings.into();
            }
            SupervisorRequest::Shutdown(reply) => {
                self.awaiting_stop.push(reply);
                self.stop_in_order(ctx);
            }
        }
    }
}

/// A request that came over the supervisor's socket, with the channel for its reply.
#[derive(Message)]
#[rtype(result = "()")]
struct FromSocket(socket::Request, oneshot::Sender<Result<()>>);

impl Handler<FromSocket> for Supervisor {
    type Result = ();

    fn handle(&mut self, FromSocket(request, reply): FromSocket, _: &mut Context<Self>) {
        #[cfg(test)]
        self.throttle.do_send(crate::testing::Overheard(request.ask.clone()));
        if let Some(batch) = self.batches.get(&request.batch).and_then(Child::running) {
            batch.address.do_send(batch::Ask {
                live: request.ask,
                reply,
            });
        }
    }
}
