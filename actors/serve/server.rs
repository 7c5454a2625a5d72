//! The actor of one served project. It takes connections, runs the project's watcher and tasks, and decides when to
//! leave.

use std::{
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::{net::UnixStream, sync::oneshot, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Wiring,
    connection::{Connection, ServerHandles},
    deployment::{Deployment, Membership, Shutdown},
    project::Project,
};
use crate::{
    adapters::{companion::Companion, socket::Listener},
    model::Scope,
    supervisor::{Supervisor, SupervisorRequest},
    watcher::{Changed, Finish, IsBusy, Registry, Reload, WatchSelection, Watcher},
};

/// How often the server considers whether to leave.
const TICK: Duration = Duration::from_millis(500);
/// How long an on-demand `serve` waits for the client that started it.
const FIRST_CLIENT: Duration = Duration::from_secs(5);
/// How long an on-demand `serve` stays after a client has gone.
const LINGER: Duration = Duration::from_secs(1);

/// The part that a project's server plays in its `serve`.
pub(super) enum Role {
    /// The only project of a `serve` that a client has started, and that leaves when it has nothing to do.
    OnDemand,
    /// The project that a deployment, which is a long-lived `serve`, was started in.
    Home(Deployment),
    /// A project that is listed in the home's `serve.projects`.
    Member(Membership),
}

/// The actor that serves one project.
pub(super) struct Server {
    is_on_demand: bool,
    handles: ServerHandles,
    /// The supervisor to shut down when the server stops. A member has none, since the other projects go on.
    supervisor: Option<Addr<Supervisor>>,
    /// Cancelled when this project is to take no new work.
    draining: CancellationToken,
    /// The socket's listener, or `None` once the server is stopping.
    listener: Option<Listener>,
    /// The project's watcher, which is held so that it runs as long as the server.
    _watcher: Companion<Watcher>,
    connections: Vec<Weak<Connection>>,
    /// What must end before the server does.
    tasks: TaskTracker,
    /// The time before which an on-demand `serve` does not leave, even if it is unused.
    stays_until: Instant,
}

/// A client has connected on this socket.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Connected(pub UnixStream);

impl Actor for Server {
    type Context = Context<Self>;
}

impl Server {
    pub(super) fn new(
        wiring: Wiring,
        role: Role,
        listener: Listener,
        stopping: CancellationToken,
        ctx: &mut Context<Self>,
    ) -> Self {
        let is_on_demand = matches!(role, Role::OnDemand);
        let registry = Registry::new(
            wiring.store.clone(),
            Arc::clone(&wiring.settings.borrow()),
            Scope::Settings,
        );
        let selection = WatchSelection::Standalone {
            of_the_settings: !is_on_demand,
        };
        let watcher = Companion::start(Watcher::new(registry, selection, Some(ctx.address().recipient())), ctx);
        let (shutdown, draining) = match &role {
            Role::OnDemand => {
                let shutdown = Shutdown::below(stopping.clone());
                (shutdown.clone(), shutdown.drain)
            }
            Role::Home(deployment) => (deployment.shutdown.clone(), deployment.shutdown.drain.clone()),
            Role::Member(member) => (member.deployment.shutdown.clone(), member.leaving.child_token()),
        };
        let supervisor = match &role {
            Role::OnDemand | Role::Home(_) => Some(wiring.supervisor.clone()),
            Role::Member(_) => None,
        };
        let mut server = Self {
            is_on_demand,
            handles: ServerHandles {
                store: wiring.store.clone(),
                settings: wiring.settings.clone(),
                watcher: watcher.address.clone(),
                shutdown,
                stopping: stopping.clone(),
            },
            supervisor,
            draining: draining.clone(),
            listener: Some(listener),
            _watcher: watcher,
            connections: Vec::new(),
            tasks: TaskTracker::new(),
            stays_until: Instant::now() + FIRST_CLIENT,
        };

        match role {
            Role::OnDemand => {}
            Role::Home(deployment) => {
                let project = Project::new(&wiring, deployment.clone(), draining, stopping.clone());
                server.spawn_tracked(deployment.serve_members(project.troubles.clone()), ctx);
                server.spawn_tracked(project.run(), ctx);
            }
            Role::Member(member) => {
                let project = Project::new(&wiring, member.deployment, draining, stopping.clone());
                server.spawn_tracked(project.run(), ctx);
            }
        }

        let mut settings = wiring.settings;
        let watcher = server.handles.watcher.clone();
        let pass_on_reloads = async move {
            while settings.changed().await.is_ok() {
                watcher.do_send(Reload(Arc::clone(&settings.borrow())));
            }
        };
        ctx.spawn(pass_on_reloads.into_actor(&server));
        let stopped = stopping.cancelled_owned().into_actor(&server);
        ctx.spawn(stopped.map(|(), server, ctx| server.begin_stopping(ctx)));
        ctx.run_interval(TICK, Self::leave_if_done);
        server
    }

    /// Runs a task that must end before the server does.
    fn spawn_tracked(&mut self, task: impl Future<Output = ()> + 'static, ctx: &mut Context<Self>) {
        let tracked = self.tasks.track_future(task).into_actor(self);
        ctx.spawn(tracked.map(|(), server, ctx| server.leave_if_done(ctx)));
    }

    /// Takes no more connections or work, and tells the supervisor and the watcher to finish.
    fn begin_stopping(&mut self, ctx: &mut Context<Self>) {
        self.listener = None;
        self.draining.cancel();
        if let Some(supervisor) = &self.supervisor {
            supervisor.do_send(SupervisorRequest::Shutdown(oneshot::channel().0));
        }
        let finishing = self.handles.watcher.send(Finish);
        self.spawn_tracked(async { _ = finishing.await }, ctx);
    }

    /// Takes the next step toward leaving, if the server is stopping, has drained, or is on demand and idle.
    fn leave_if_done(&mut self, ctx: &mut Context<Self>) {
        self.connections.retain(|connection| connection.strong_count() > 0);
        let runs_shell_jobs = self.clients().any(|client| client.runs_a_shell_job());
        if self.listener.is_none() {
            if self.tasks.is_empty() && self.connections.is_empty() {
                ctx.stop();
            }
        } else if self.draining.is_cancelled() && self.tasks.is_empty() && !runs_shell_jobs {
            self.handles.stopping.cancel();
        } else if self.is_on_demand && self.is_unused() {
            let asking = self.handles.watcher.send(IsBusy).into_actor(self);
            ctx.spawn(asking.map(|is_busy, server, _| {
                // A client may have come while the watcher was asked.
                if matches!(is_busy, Ok(false)) && server.is_unused() {
                    server.handles.stopping.cancel();
                }
            }));
        }
    }

    fn is_unused(&self) -> bool {
        self.connections.is_empty() && self.stays_until <= Instant::now()
    }

    fn clients(&self) -> impl Iterator<Item = Rc<Connection>> {
        self.connections.iter().filter_map(Weak::upgrade)
    }
}

impl Handler<Connected> for Server {
    type Result = ();

    fn handle(&mut self, Connected(socket): Connected, ctx: &mut Context<Self>) {
        let connection = Connection::new(self.handles.clone());
        self.connections.push(Rc::downgrade(&connection));
        // Each connection has a task of its own, so a crash in it costs the other clients nothing.
        let attending = actix::spawn(connection.attend(socket)).into_actor(self);
        ctx.spawn(attending.map(|_, server, ctx| {
            server.stays_until = Instant::now() + LINGER;
            server.leave_if_done(ctx);
        }));
    }
}

impl Handler<Changed> for Server {
    type Result = ();

    fn handle(&mut self, Changed(watch): Changed, _: &mut Context<Self>) {
        for client in self.clients() {
            client.tell_of_change(&watch.scope);
        }
    }
}
