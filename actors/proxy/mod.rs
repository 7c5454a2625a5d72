//! The proxy actor, through which confined commands reach the network. There is one for each attempt, and one for each
//! run of a queue's checks.
//!
//! A proxy resolves a name once, has [`routes`] judge the addresses, and connects to one of those very addresses. It
//! never decrypts TLS. All proxies run on one thread apart from the other actors, so that a download, a flood or a
//! panic there fails connections and nothing else.

mod connection;
#[cfg(target_os = "linux")]
mod keeping;
mod request;
mod routes;
mod upstream;

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, LazyLock, Mutex, PoisonError},
    time::Duration,
};

use actix::{Actor, ActorContext, ArbiterHandle, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture};
use nix::sys::resource::{Resource, getrlimit};
pub(crate) use routes::Routes;
use tokio::{net::TcpListener, sync::Semaphore, task::JoinSet};
pub(crate) use upstream::Upstreams;

use crate::model::Destination;

/// How many connections one job may have open. A further one waits until another has ended.
const MOST_CONNECTIONS_OF_A_JOB: usize = 256;
const MOST_REFUSALS_KEPT: usize = 8;
/// How long to wait after `accept` has failed, as it does while no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The thread on which all proxies run. It starts at its first use, and is `None` if it could not start.
static THREAD: LazyLock<Option<ArbiterHandle>> = LazyLock::new(|| {
    let (started, handle) = crossbeam_channel::bounded(1);
    let run = move || {
        let system = actix::System::new();
        let _ = started.send(actix::System::current().arbiter().clone());
        system.run()
    };
    std::thread::Builder::new()
        .name("pi-actors-proxy".into())
        .spawn(run)
        .ok()?;
    handle.recv().ok()
});

/// Limits the connections of all proxies together. A connection takes two descriptors, and all jobs together may take a
/// quarter of the process's.
static ALL_CONNECTIONS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    Semaphore::new((limit / 8).clamp(8, 8192) as usize)
});

/// Where a job's connections come in.
pub(crate) enum ProxyIngress {
    /// A port on the machine's own loopback.
    Port(std::net::TcpListener),
    /// The socket to which commands bring their namespaces. On their own loopback, `proxy_port` is the proxy's, and any
    /// other port that they bring stands for the same port of this machine.
    #[cfg(target_os = "linux")]
    Keeper {
        socket: std::os::unix::net::UnixListener,
        proxy_port: Option<u16>,
    },
}

/// What all of one proxy's connections share.
struct Shared {
    routes: Arc<Routes>,
    /// The destinations that were refused since the owner last asked.
    refused: Mutex<BTreeSet<Destination>>,
    /// Limits how many connections this proxy has open.
    connections: Arc<Semaphore>,
}

impl Shared {
    /// Records that a destination was refused. Call it before the refusal is sent, so that the record is there by the
    /// time the command ends.
    fn note_refusal(&self, destination: &Destination) {
        let mut refused = self.refused.lock().unwrap_or_else(PoisonError::into_inner);
        if refused.len() < MOST_REFUSALS_KEPT {
            refused.insert(destination.clone());
        }
    }
}

/// The owner's side of a proxy. Dropping it ends the proxy and all of its connections.
pub(crate) struct ProxyHandle {
    address: actix::Addr<Proxy>,
    shared: Arc<Shared>,
}

impl ProxyHandle {
    pub(crate) fn start(routes: Arc<Routes>, entrance: ProxyIngress) -> io::Result<Self> {
        let thread = THREAD
            .as_ref()
            .ok_or_else(|| io::Error::other("its thread did not start"))?;
        let shared = Arc::new(Shared {
            routes,
            refused: Mutex::default(),
            connections: Arc::new(Semaphore::new(MOST_CONNECTIONS_OF_A_JOB)),
        });
        let proxy = Proxy {
            shared: Arc::clone(&shared),
            entrance: Some(entrance),
            accepting: Vec::new(),
        };
        let address = Proxy::start_in_arbiter(thread, |_| proxy);
        Ok(Self { address, shared })
    }

    /// The destinations that were refused since the last call.
    pub(crate) fn take_refusals(&self) -> BTreeSet<Destination> {
        std::mem::take(&mut self.shared.refused.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for ProxyHandle {
    fn drop(&mut self) {
        self.address.do_send(Close);
    }
}

/// The actor, which accepts connections on the listeners that it has been given.
struct Proxy {
    shared: Arc<Shared>,
    /// Where connections come in. The actor takes it out when it starts.
    entrance: Option<ProxyIngress>,
    /// The futures that accept connections, one for each listener.
    accepting: Vec<SpawnHandle>,
}

/// Tells the proxy to serve these listeners, and to close those that it served before.
#[derive(Message)]
#[rtype(result = "()")]
struct Serve(Vec<(std::net::TcpListener, Service)>);

/// Tells the proxy to stop, which ends all of its connections.
#[derive(Message)]
#[rtype(result = "()")]
struct Close;

/// What is done with the connections that one listener accepts.
#[derive(Clone, Copy)]
enum Service {
    /// Each connection is read as a request to an HTTP proxy.
    Proxy,
    /// Each connection is passed on to this port of the machine's loopback.
    #[cfg(target_os = "linux")]
    Forward(u16),
}

impl Actor for Proxy {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        match self.entrance.take() {
            Some(ProxyIngress::Port(listener)) => ctx.notify(Serve(vec![(listener, Service::Proxy)])),
            #[cfg(target_os = "linux")]
            Some(ProxyIngress::Keeper { socket, proxy_port }) => {
                let keeping = keeping::keep_namespaces(socket, proxy_port, ctx.address().recipient());
                ctx.spawn(keeping.into_actor(self));
            }
            None => {}
        }
    }
}

impl Handler<Serve> for Proxy {
    type Result = ();

    fn handle(&mut self, Serve(sockets): Serve, ctx: &mut Context<Self>) {
        for earlier in self.accepting.drain(..) {
            ctx.cancel_future(earlier);
        }
        for (listener, service) in sockets {
            let accepting = accept(listener, service, Arc::clone(&self.shared)).into_actor(self);
            self.accepting.push(ctx.spawn(accepting));
        }
    }
}

impl Handler<Close> for Proxy {
    type Result = ();

    fn handle(&mut self, _: Close, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

/// Serves each connection as a task of its own. Dropping the future ends them all.
async fn accept(listener: std::net::TcpListener, service: Service, shared: Arc<Shared>) {
    let Ok(listener) = listener
        .set_nonblocking(true)
        .and_then(|()| TcpListener::from_std(listener))
    else {
        return;
    };
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let job_permit = Arc::clone(&shared.connections).acquire_owned().await;
        let process_permit = ALL_CONNECTIONS.acquire().await;

        // The set holds on to each task that has ended until it is joined.
        while connections.try_join_next().is_some() {}
        let shared = Arc::clone(&shared);
        connections.spawn(async move {
            let served = match service {
                Service::Proxy => connection::proxy(client, &shared).await,
                #[cfg(target_os = "linux")]
                Service::Forward(port) => connection::forward(client, port, &shared).await,
            };
            if let Err(cause) = served {
                tracing::debug!(%cause, "a connection through the proxy failed");
            }
            drop(job_permit);
            drop(process_permit);
        });
    }
}
