//! The web page. It is a client like any other: it reads the store and sends controls, and holds no rule.
//!
//! A request passes `door`, and `routes` hands it to one of the `views` or to `actions`. Every view is rendered here, as
//! HTML. The script in `assets` only fetches a view again when `updates` says that something has changed, and sends forms.

mod actions;
mod address;
mod blocking;
mod cache;
mod change_version;
mod diff;
mod door;
mod review;
mod routes;
mod shapes;
mod site;
mod updates;
mod views;

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    sync::Arc,
    thread::JoinHandle,
};

use door::Door;
use site::Site;
use tokio_util::sync::CancellationToken;

use crate::{
    Client,
    model::{BatchId, Error, ErrorCode},
};

/// A web page on the loopback, to watch batches and to review their changes. It is served until this is dropped.
pub struct WebPage {
    url: String,
    stop: CancellationToken,
    server: Option<JoinHandle<()>>,
}

/// A batch that a person wants resumed. The page runs no batch itself, so it hands this to the program that started it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResumeRequest {
    /// The folder of the batch's project.
    pub project: PathBuf,
    /// The batch.
    pub batch: BatchId,
    /// The limits to change, as the keys and values that [`Overrides::set`](crate::Overrides::set) takes.
    pub budget: Vec<(String, String)>,
}

impl WebPage {
    /// Serves the client's project on this port of 127.0.0.1, or on a free one if the port is 0.
    ///
    /// `resume` is called on a thread that may block. It returns once a supervisor has the batch.
    pub fn start(
        client: Client,
        port: u16,
        resume: impl Fn(&ResumeRequest) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        client.settings.refuse_inside_a_worker()?;
        Self::serve(Site::new(client, Box::new(resume)), port).map_err(|cause| {
            let advice = if cause.kind() == io::ErrorKind::AddrInUse {
                "; choose another port"
            } else {
                ""
            };
            ErrorCode::Io.because(format!("cannot serve the web page on port {port}: {cause}{advice}"))
        })
    }

    fn serve(site: Site, port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let door = Door::new(listener.local_addr()?.port())?;
        let url = door.url();
        let router = routes::router(Arc::new(site), Arc::new(door));

        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _in_the_runtime = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let server = std::thread::Builder::new()
            .name("pi-actors-web".into())
            .spawn(move || {
                runtime.block_on(stopped.run_until_cancelled(axum::serve(listener, router).into_future()));
                // A `publish` can wait for an hour, and must not hold the end up.
                runtime.shutdown_background();
            })?;
        Ok(Self {
            url,
            stop,
            server: Some(server),
        })
    }

    /// The address to open. It holds the secret, so whoever has it can do all that the page can.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl std::fmt::Debug for WebPage {
    /// The URL is left out, because of its secret.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WebPage").finish_non_exhaustive()
    }
}

impl Drop for WebPage {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(server) = self.server.take() {
            let _ = server.join();
        }
    }
}
