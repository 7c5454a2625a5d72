//! `serve`: a project's long-lived supervisor. It owns the standalone watches, the shell jobs, and what its settings
//! name.
//!
//! | Part | Job |
//! |---|---|
//! | `server`, `connection`, `watch_tool` | The socket, and the clients on it |
//! | `deployment`, `project` | The projects of one `serve`, and what they share |
//! | `tasks` | Starts what runs for each project, and waits for it to end |
//! | `sources/`, `trackers/` | Where work comes from. Each piece has a key, which is stored with its batch |
//! | `intake` | Has that work admitted, and holds what cannot start yet |
//! | `upkeep`, `publication` | Publishes finished work, follows its pull requests, and removes what is old |
//! | `troubles` | What keeps `serve` from work, for `status --all` and `doctor` |
//!
//! The intakes and the upkeep each have a thread, and block on the store and on commands.

mod arguments;
mod connection;
mod controls;
mod deployment;
mod intake;
mod project;
mod publication;
mod server;
mod sources;
mod tasks;
mod trackers;
mod troubles;
mod upkeep;
mod watch_tool;

use std::{fs, sync::Arc, time::Duration};

use actix::{Addr, AsyncContext, Context};
pub(crate) use arguments::arguments_of;
pub(crate) use controls::Controls;
pub(crate) use deployment::DeploymentRecord;
pub(crate) use project::ProjectView;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
pub(crate) use troubles::troubles_of;
pub(crate) use upkeep::batches_still_needed;

use self::{
    deployment::Deployment,
    server::{Connected, Role, Server},
};
use crate::{
    adapters::{
        blocking, files,
        lock::Lock,
        serve::{self, Call, Hello, PROTOCOL, ServeInfo},
        socket::{self, Listener},
        store::Store,
    },
    model::{Error, ErrorCode, Result},
    settings::Settings,
    shell,
    supervisor::Supervisor,
};

/// How long a predecessor that is on its way out may take.
const HANDOVER: Duration = Duration::from_secs(3);

/// What a `serve` is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServeMode {
    /// A long-lived `serve`, which does what the `serve` table of its settings says, and stays until it is told to go.
    Deployment,
    /// A `serve` that only serves clients, and leaves when it has nothing to do.
    OnDemand,
}

/// What the runtime hands `serve`.
#[derive(Clone)]
pub(crate) struct Wiring {
    pub mode: ServeMode,
    pub store: Store,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub supervisor: Addr<Supervisor>,
    /// How `serve` gives commands to batches.
    pub controls: Arc<dyn Controls>,
    pub force_stop: CancellationToken,
}

/// Serves until it is stopped or has nothing to do, and then shuts the supervisor down. `on_listening` is called once
/// its socket is open.
pub(crate) async fn serve(
    wiring: Wiring,
    on_listening: impl FnOnce(ServeInfo),
    stopping: CancellationToken,
) -> Result<()> {
    serve_project(wiring, None, on_listening, stopping).await
}

/// Serves one project. `membership` is set for a project of `serve.projects`.
async fn serve_project(
    wiring: Wiring,
    membership: Option<deployment::Membership>,
    on_listening: impl FnOnce(ServeInfo),
    stopping: CancellationToken,
) -> Result<()> {
    let store = wiring.store.clone();
    let state = store.dir();
    wiring.settings.borrow().refuse_inside_a_worker()?;
    let claimed = stopping.run_until_cancelled(claim(&store, wiring.mode)).await;
    let lock = claimed.unwrap_or_else(|| Err(Error::stopped()))?;
    if let Ok(info_file) = fs::read(state.serve_info_file())
        && let Ok(predecessor) = serde_json::from_slice::<ServeInfo>(&info_file)
    {
        socket::remove_if_dead(&predecessor.socket);
    }
    shell::sweep_leftovers(state, stopping.clone()).await;

    let mut ctx = Context::<Server>::new();
    let address = ctx.address();
    let listener = Listener::accepting(move |socket| address.do_send(Connected(socket)))?;
    let info = ServeInfo {
        protocol: PROTOCOL,
        pid: std::process::id(),
        socket: listener.path.clone(),
        on_demand: wiring.mode == ServeMode::OnDemand,
    };
    files::replace_json(&state.serve_info_file(), &info)?;

    let own_wiring = wiring.clone();
    let own_stopping = stopping.clone();
    let role = blocking(move || {
        own_wiring.store.create()?;
        own_wiring.store.prune_watches(jiff::Timestamp::now())?;
        Ok(match (own_wiring.mode, membership) {
            (ServeMode::OnDemand, _) => Role::OnDemand,
            (ServeMode::Deployment, None) => Role::Home(Deployment::open(own_wiring, own_stopping)?),
            (ServeMode::Deployment, Some(member)) => Role::Member(member),
        })
    })
    .await?;
    tracing::info!(socket = %info.socket.display(), on_demand = info.on_demand, "serving");
    on_listening(info);

    // After a crash, whatever this `serve` had started ends before the next one begins.
    let _ends_its_work = stopping.clone().drop_guard();
    let server = Server::new(wiring, role, listener, stopping.clone(), &mut ctx);
    let stop_if_removed = async {
        while lock.is_at(&state.serve_lock()) {
            sleep(Duration::from_secs(1)).await;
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
        let _ = fs::remove_file(state.serve_info_file());
    }
    tracing::info!("stopped");
    Ok(())
}

/// Becomes the one `serve` of a state folder. A long-lived one takes over from one that was started on demand, once
/// that one's shell jobs have ended.
async fn claim(store: &Store, mode: ServeMode) -> Result<Lock> {
    let state = store.dir();
    state.create()?;
    let mut waiting_since = Instant::now();
    let mut asked_to_leave = None;
    loop {
        if let Some(lock) = Lock::take(&state.serve_lock())? {
            return Ok(lock);
        }
        match serve::find(state) {
            None if waiting_since.elapsed() < HANDOVER => sleep(Duration::from_millis(50)).await,
            Some(other) if other.on_demand && mode == ServeMode::Deployment => {
                if asked_to_leave != Some(other.pid) {
                    asked_to_leave = Some(other.pid);
                    tracing::info!(
                        pid = other.pid,
                        "taking over from a `serve` on demand, when its shell jobs have ended"
                    );
                    let state = state.clone();
                    let drain = Call::Shutdown { drain: true };
                    let _ = blocking(move || serve::call::<()>(&state, Hello::bare(), drain)).await;
                }
                sleep(Duration::from_millis(250)).await;
                waiting_since = Instant::now();
            }
            other => {
                let process = other.map(|other| format!(" as process {}", other.pid));
                return Err(ErrorCode::Owned.because(format!(
                    "`serve` is already running for {}{}; `pi-actors shutdown` ends it",
                    state.0.display(),
                    process.unwrap_or_default()
                )));
            }
        }
    }
}
