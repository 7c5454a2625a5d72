//! `serve`: a project's long-lived supervisor. It owns the standalone watches, the shell jobs, and what its settings name.

mod arguments;
mod connection;
mod inbox;
mod intake;
mod watch_tool;

pub(crate) use arguments::arguments_of;

use std::{
    fs,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::{
    net::UnixStream,
    sync::{oneshot, watch},
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    connection::{Connection, ServerHandles},
    intake::Intake,
};
use crate::{
    adapters::{
        blocking,
        companion::Companion,
        files,
        lock::Lock,
        serve::{self, Call, Hello, PROTOCOL, ServeInfo},
        socket::{self, Listener},
        store::Store,
    },
    model::{Error, ErrorCode, Result, Scope},
    plan::Settings,
    shell,
    supervisor::{Request, Supervisor},
    watcher::{Changed, Finish, IsBusy, Registry, Reload, WatchSelection, Watcher},
};

const TICK: Duration = Duration::from_millis(500);
/// An on-demand `serve` waits this long for the client that started it, and `LINGER` after any other.
const FIRST_CLIENT: Duration = Duration::from_secs(5);
const LINGER: Duration = Duration::from_secs(1);
/// How long a predecessor that is on its way out may take.
const HANDOVER: Duration = Duration::from_secs(3);

/// What a `serve` is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServeMode {
    /// It does what the `serve` table of its settings says, and stays until it is told to go.
    Deployment,
    /// It only serves clients, and leaves when it has nothing to do.
    OnDemand,
}

#[derive(Clone)]
pub(crate) struct Wiring {
    pub mode: ServeMode,
    pub store: Store,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub supervisor: Addr<Supervisor>,
}

/// Serves until it is stopped or has nothing to do, and then shuts the supervisor down. `up` is told once it listens.
pub(crate) async fn serve(wiring: Wiring, up: impl FnOnce(ServeInfo), stopping: CancellationToken) -> Result<()> {
    let (store, settings) = (wiring.store.clone(), Arc::clone(&wiring.settings.borrow()));
    settings.refuse_inside_a_worker()?;
    let claimed = stopping.run_until_cancelled(claim(&store, wiring.mode)).await;
    let (state, lock) = (store.dir(), claimed.unwrap_or_else(|| Err(Error::stopped()))?);
    let predecessor = fs::read(state.serve_card())
        .ok()
        .and_then(|card| serde_json::from_slice::<ServeInfo>(&card).ok());
    if let Some(info) = &predecessor {
        socket::remove_if_dead(&info.socket);
    }
    shell::sweep_leftovers(state, stopping.clone()).await;

    let mut ctx = Context::<Server>::new();
    let address = ctx.address();
    let listener = Listener::accepting(move |socket| address.do_send(Connected(socket)))?;
    let on_demand = wiring.mode == ServeMode::OnDemand;
    let info = ServeInfo {
        protocol: PROTOCOL,
        pid: std::process::id(),
        socket: listener.path.clone(),
        on_demand,
    };
    files::replace_json(&state.serve_card(), &info)?;
    let opened = store.clone();
    blocking(move || {
        opened
            .create()
            .and_then(|()| opened.prune_watches(jiff::Timestamp::now()))
    })
    .await?;
    tracing::info!(socket = %info.socket.display(), on_demand, "serving");
    up(info);

    // After a crash, whatever this `serve` had started ends before the next one begins.
    let _ends_its_work = stopping.clone().drop_guard();
    let server = Server::new(wiring, listener, stopping.clone(), &mut ctx);
    let stop_if_removed = async {
        while lock.is_at(&state.serve_lock()) {
            sleep(TICK * 2).await;
        }
        tracing::error!("the state folder was removed, so nobody can reach this `serve`");
        stopping.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = ctx.into_future(server) => {}
        () = stop_if_removed => {}
    }
    if lock.is_at(&state.serve_lock()) {
        let _ = fs::remove_file(state.serve_card());
    }
    tracing::info!("stopped");
    Ok(())
}

/// A deployment takes over from one that was started on demand, once that one's shell jobs have ended.
async fn claim(store: &Store, mode: ServeMode) -> Result<Lock> {
    let (state, mut start, mut asked) = (store.dir(), Instant::now(), None);
    state.create()?;
    loop {
        match (Lock::take(&state.serve_lock())?, serve::find(state)) {
            (Some(lock), _) => return Ok(lock),
            (None, None) if start.elapsed() < HANDOVER => sleep(TICK / 10).await,
            (None, Some(other)) if other.on_demand && mode == ServeMode::Deployment => {
                if asked.replace(other.pid) != Some(other.pid) {
                    tracing::info!(
                        pid = other.pid,
                        "taking over from a `serve` on demand, when its shell jobs have ended"
                    );
                    let state = state.clone();
                    let _ = blocking(move || serve::call::<()>(&state, Hello::bare(), Call::Shutdown { drain: true }))
                        .await;
                }
                sleep(TICK / 2).await;
                start = Instant::now();
            }
            (None, other) => {
                let process = other
                    .map(|other| format!(" as process {}", other.pid))
                    .unwrap_or_default();
                return Err(ErrorCode::Owned.because(format!(
                    "`serve` is already running for {}{process}; `pi-actors shutdown` ends it",
                    state.0.display()
                )));
            }
        }
    }
}

struct Server {
    mode: ServeMode,
    shared: ServerHandles,
    supervisor: Addr<Supervisor>,
    /// `None` once it is stopping.
    listener: Option<Listener>,
    _watcher: Companion<Watcher>,
    connections: Vec<Weak<Connection>>,
    /// The intake, and the watcher while it finishes.
    tasks: TaskTracker,
    stays_until: Instant,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Connected(UnixStream);

impl Actor for Server {
    type Context = Context<Self>;
}

impl Server {
    fn new(wiring: Wiring, listener: Listener, stopping: CancellationToken, ctx: &mut Context<Self>) -> Self {
        let Wiring {
            mode,
            store,
            settings,
            supervisor,
        } = wiring;
        let registry = Registry::new(store.clone(), Arc::clone(&settings.borrow()), Scope::Settings);
        let selection = WatchSelection::Standalone {
            of_the_settings: mode == ServeMode::Deployment,
        };
        let watcher = Companion::start(Watcher::new(registry, selection, Some(ctx.address().recipient())), ctx);
        let shared = ServerHandles {
            store,
            settings,
            watcher: watcher.address.clone(),
            draining: stopping.child_token(),
            stopping,
        };
        let mut server = Self {
            mode,
            shared,
            supervisor,
            listener: Some(listener),
            _watcher: watcher,
            connections: Vec::new(),
            tasks: TaskTracker::new(),
            stays_until: Instant::now() + FIRST_CLIENT,
        };
        let ServerHandles {
            store,
            mut settings,
            watcher,
            draining,
            stopping,
        } = server.shared.clone();
        if mode == ServeMode::Deployment {
            server.keep(
                Intake::new(store, server.supervisor.clone(), settings.clone(), draining).run(),
                ctx,
            );
        }
        let pass_on_reloads = async move {
            while settings.changed().await.is_ok() {
                watcher.do_send(Reload(Arc::clone(&settings.borrow())));
            }
        };
        ctx.spawn(pass_on_reloads.into_actor(&server));
        ctx.spawn(
            stopping
                .cancelled_owned()
                .into_actor(&server)
                .map(|(), server, ctx| server.wind_up(ctx)),
        );
        ctx.run_interval(TICK, Self::leave_if_done);
        server
    }

    /// The server does not end before `task` has.
    fn keep(&mut self, task: impl Future<Output = ()> + 'static, ctx: &mut Context<Self>) {
        ctx.spawn(
            self.tasks
                .track_future(task)
                .into_actor(self)
                .map(|(), server, ctx| server.leave_if_done(ctx)),
        );
    }

    fn wind_up(&mut self, ctx: &mut Context<Self>) {
        self.listener = None;
        self.supervisor.do_send(Request::Shutdown(oneshot::channel().0));
        let finishing = self.shared.watcher.send(Finish);
        self.keep(async { _ = finishing.await }, ctx);
    }

    fn leave_if_done(&mut self, ctx: &mut Context<Self>) {
        self.connections.retain(|connection| connection.strong_count() > 0);
        let is_unused = |server: &Self| server.connections.is_empty() && server.stays_until <= Instant::now();
        let runs_shell_jobs = self
            .connections
            .iter()
            .filter_map(Weak::upgrade)
            .any(|client| client.runs_a_shell_job());
        if self.listener.is_none() {
            if self.tasks.is_empty() && self.connections.is_empty() {
                ctx.stop();
            }
        } else if self.shared.draining.is_cancelled() && self.tasks.is_empty() && !runs_shell_jobs {
            self.shared.stopping.cancel();
        } else if self.mode == ServeMode::OnDemand && is_unused(self) {
            ctx.spawn(
                self.shared
                    .watcher
                    .send(IsBusy)
                    .into_actor(self)
                    .map(move |is_busy, server, _| {
                        if matches!(is_busy, Ok(false)) && is_unused(server) {
                            server.shared.stopping.cancel();
                        }
                    }),
            );
        }
    }
}

impl Handler<Connected> for Server {
    type Result = ();

    fn handle(&mut self, Connected(socket): Connected, ctx: &mut Context<Self>) {
        let connection = Connection::new(self.shared.clone());
        self.connections.push(Rc::downgrade(&connection));
        // A task of its own: a crash here costs one client its connection, and the others nothing.
        ctx.spawn(
            actix::spawn(connection.attend(socket))
                .into_actor(self)
                .map(|_, server, ctx| {
                    server.stays_until = Instant::now() + LINGER;
                    server.leave_if_done(ctx);
                }),
        );
    }
}

impl Handler<Changed> for Server {
    type Result = ();

    fn handle(&mut self, Changed(watch): Changed, _: &mut Context<Self>) {
        self.connections
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|client| client.tell_of_change(&watch.scope));
    }
}
