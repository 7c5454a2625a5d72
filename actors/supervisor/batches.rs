//! The life of a batch under the supervisor: it is admitted, loaded, run, rebuilt after a crash, and let go.

use actix::{ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};
use tokio::{
    sync::oneshot,
    task::{AbortHandle, JoinError},
};

use super::{BatchProject, Supervisor, Task, restarts::Restarts};
use crate::{
    batch::{Admission, Admitted, Batch, Closed, Interrupt, Loaded, Ownership, Wiring},
    model::{BatchId, Error, ErrorCode, Result},
    worker::{self, StartAttempt},
};

/// A batch that the supervisor owns.
pub(super) struct Child {
    ownership: Ownership,
    project: BatchProject,
    phase: Phase,
    /// How many of the batch's attempts have not ended.
    workers: usize,
    restarts: Restarts,
    /// Whoever submitted or resumed the batch, until its first actor has started.
    opener: Option<oneshot::Sender<Result<()>>>,
}

/// Where a batch is in its life under the supervisor.
enum Phase {
    /// The batch is being read from the store, and has no actor yet.
    Loading,
    Running(RunningBatch),
    /// The batch's actor has gone, and its workers are on their way out.
    Down(Afterwards),
}

/// The handles to a batch's actor.
pub(super) struct RunningBatch {
    pub address: Addr<Batch>,
    pub task: AbortHandle,
}

/// What becomes of a batch once its last worker has gone.
enum Afterwards {
    /// The batch is loaded from the store again, and gets a new actor.
    Rebuild,
    /// The supervisor gives up its ownership. A `fault` is passed to whoever waits for the batch.
    LetGo { fault: Option<Error> },
}

impl Child {
    pub(super) fn running(&self) -> Option<&RunningBatch> {
        match &self.phase {
            Phase::Running(batch) => Some(batch),
            Phase::Loading | Phase::Down(_) => None,
        }
    }
}

impl Supervisor {
    /// Starts or resumes a batch off the mailbox, and takes it on if this supervisor becomes its owner.
    pub(super) fn admit(
        &mut self,
        task: Task,
        project: BatchProject,
        reply: oneshot::Sender<Result<BatchId>>,
        ctx: &mut Context<Self>,
    ) {
        let admission = Admission {
            settings: (*project.settings).clone(),
            store: project.store.clone(),
            proposer: self.proposer.clone(),
            stop: self.stopping.clone(),
            force_stop: self.shared_services.force_stop.clone(),
        };
        let admitting = async move {
            match task {
                Task::Submit(plan) => admission.submit(*plan).await,
                Task::Resume(id, overrides) => admission.resume(id, overrides).await,
            }
        };
        self.admitting += 1;
        ctx.spawn(admitting.into_actor(self).map(|admitted, supervisor, ctx| {
            supervisor.admitting -= 1;
            match admitted {
                Ok(Admitted::Owned(ownership)) => supervisor.take_on(ownership, project, reply, ctx),
                Ok(Admitted::Known(id)) => {
                    let _ = reply.send(Ok(id));
                }
                Err(refusal) => {
                    let _ = reply.send(Err(supervisor.gave_up.clone().unwrap_or(refusal)));
                }
            }
            supervisor.stop_if_done(ctx);
        }));
    }

    /// Makes an admitted batch a child of the supervisor. The reply is sent once the batch has opened.
    fn take_on(
        &mut self,
        ownership: Ownership,
        project: BatchProject,
        reply: oneshot::Sender<Result<BatchId>>,
        ctx: &mut Context<Self>,
    ) {
        let id = ownership.id.clone();
        let (opener, opened) = oneshot::channel();
        let child = Child {
            ownership,
            project,
            phase: Phase::Loading,
            workers: 0,
            restarts: Restarts::default(),
            opener: Some(opener),
        };
        self.faults().remove(&id);
        self.batches.insert(id.clone(), child);
        self.load(id.clone(), ctx);
        actix::spawn(async move {
            let opened = opened.await.unwrap_or(Ok(()));
            reply.send(opened.and(Ok(id)))
        });
    }

    /// Loads a batch from the store, and then runs it.
    fn load(&mut self, id: BatchId, ctx: &mut Context<Self>) {
        let socket = self.socket(ctx);
        let Some(child) = self.batches.get(&id) else { return };
        let BatchProject { settings, store, .. } = child.project.clone();
        let force_stop = self.shared_services.force_stop.clone();
        let loading = socket.map(|socket| child.ownership.load(store, settings, socket, force_stop));
        // Loading has a task of its own, so that a panic in it is the batch's crash and not the supervisor's.
        let loading = actix::spawn(async move { loading?.await });
        ctx.spawn(loading.into_actor(self).map(|loaded, supervisor, ctx| match loaded {
            Ok(Ok(loaded)) => supervisor.run_batch(id, loaded, ctx),
            Ok(Err(error)) => supervisor.went_down(&id, Afterwards::LetGo { fault: Some(error) }, ctx),
            Err(crash) => supervisor.batch_crashed(&id, Some(crash), ctx),
        }));
    }

    /// Starts the batch's actor, and decides what follows when that ends.
    fn run_batch(&mut self, id: BatchId, loaded: Loaded, ctx: &mut Context<Self>) {
        let Some(child) = self.batches.get_mut(&id) else { return };
        let (closed, mut how_it_closed) = oneshot::channel();
        let wiring = Wiring {
            proposer: self.proposer.clone(),
            shared_services: self.shared_services.clone(),
            service: child.project.service.clone(),
            starter: ctx.address().recipient(),
            follows_another_process: child.opener.is_some(),
            opened: child.opener.take(),
            closed,
        };
        let mut batch_context = Context::new();
        let address = batch_context.address();
        let task = actix::spawn(async move {
            let batch = Batch::new(loaded, wiring, &mut batch_context);
            batch_context.into_future(batch).await;
        });
        if self.stopping.is_cancelled() {
            address.do_send(Interrupt);
        }
        child.phase = Phase::Running(RunningBatch {
            address,
            task: task.abort_handle(),
        });

        ctx.spawn(task.into_actor(self).map(move |ended, supervisor, ctx| {
            let afterwards = match (how_it_closed.try_recv(), ended) {
                (Ok(Ok(Closed::ForRestart)), _) => Afterwards::Rebuild,
                (Ok(closed), _) => Afterwards::LetGo { fault: closed.err() },
                // The supervisor has aborted it, since the throttle has crashed.
                (Err(_), Err(aborted)) if aborted.is_cancelled() => Afterwards::Rebuild,
                (Err(_), crash) => return supervisor.batch_crashed(&id, crash.err(), ctx),
            };
            supervisor.went_down(&id, afterwards, ctx);
        }));
    }

    /// Counts a batch's crash. The batch is rebuilt, unless it has crashed too often.
    fn batch_crashed(&mut self, id: &BatchId, crash: Option<JoinError>, ctx: &mut Context<Self>) {
        let Some(child) = self.batches.get_mut(id) else { return };
        let now = self.shared_services.clock.now();
        let afterwards = match child.restarts.count(&format!("batch {id}"), crash, now) {
            Ok(()) => Afterwards::Rebuild,
            Err(why) => Afterwards::LetGo {
                fault: Some(ErrorCode::Stopped.because(format!("it was let go of after {why}. It can be resumed"))),
            },
        };
        self.went_down(id, afterwards, ctx);
    }

    /// Records that the batch's actor has gone, and what is to follow.
    fn went_down(&mut self, id: &BatchId, afterwards: Afterwards, ctx: &mut Context<Self>) {
        if let Some(child) = self.batches.get_mut(id) {
            child.phase = Phase::Down(afterwards);
        }
        self.reap(id, ctx);
    }

    /// Rebuilds a batch that is down, or lets go of it, once the last of its workers has swept up and gone.
    fn reap(&mut self, id: &BatchId, ctx: &mut Context<Self>) {
        let Some(child) = self.batches.get_mut(id).filter(|child| child.workers == 0) else {
            return;
        };
        let fault = match &child.phase {
            Phase::Loading | Phase::Running(_) => return,
            Phase::Down(Afterwards::Rebuild) if !self.stopping.is_cancelled() => {
                child.phase = Phase::Loading;
                return self.load(id.clone(), ctx);
            }
            Phase::Down(Afterwards::Rebuild) => self.gave_up.clone(),
            Phase::Down(Afterwards::LetGo { fault }) => fault.clone().or(self.gave_up.clone()),
        };

        let opener = child.opener.take();
        let store = child.project.store.clone();
        if let Some(fault) = &fault {
            tracing::debug!(batch = %id, %fault, "let go after a fault");
            self.faults().insert(id.clone(), fault.clone());
        }
        self.batches.remove(id);
        if let Some(opener) = opener {
            let _ = opener.send(Err(fault.unwrap_or_else(Error::stopped)));
        }
        store.announce();
        self.stop_if_done(ctx);
    }
}

impl Handler<StartAttempt> for Supervisor {
    type Result = ();

    fn handle(&mut self, start: StartAttempt, ctx: &mut Context<Self>) {
        // The attempt's batch may have crashed while this message was in the mailbox.
        if start.orders.is_closed() {
            return;
        }
        let id = start.spec.batch.clone();
        let Some(child) = self.batches.get_mut(&id) else { return };
        child.workers += 1;
        let attempt = actix::spawn(worker::attempt(start, self.shared_services.clone()));
        ctx.spawn(attempt.into_actor(self).map(move |_, supervisor, ctx| {
            if let Some(child) = supervisor.batches.get_mut(&id) {
                child.workers -= 1;
            }
            supervisor.reap(&id, ctx);
        }));
    }
}
