//! Runs the actors on a thread of their own, and hands out handles to them.

mod services;

use std::{ops::Deref, sync::Arc, thread::JoinHandle};

use actix::Addr;
pub use services::Serving;
use tokio_util::sync::CancellationToken;

use crate::{
    api::client::{Client, Reply},
    manager::Proposer,
    model::{BatchId, Error, ErrorCode},
    plan::Plan,
    settings::{Overrides, Settings},
    supervisor::{Supervisor, SupervisorRequest, Task},
};

/// How many threads run git, sweeps and file checks. More would only fight over the same disk.
const BLOCKING_THREADS: usize = 4;

/// A supervisor and its actors, on a thread of their own. It installs no signal handler, subscriber or subreaper,
/// and never exits the process.
///
/// **Dropping it shuts it down**, and blocks until that is done: running batches are interrupted, their processes
/// are ended, and they can be resumed. In async code, await [`Handle::shutdown`] first, so that the drop is instant.
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    thread: Option<JoinHandle<()>>,
}

/// Starts batches on a [`Runtime`], and is a [`Client`] for everything else.
///
/// It is `Send`, `Sync` and cheap to clone. Dropping it does nothing. One that outlives its runtime can still read
/// and store controls, and starts nothing.
#[derive(Clone, Debug)]
pub struct Handle {
    client: Client,
    supervisor: Addr<Supervisor>,
    /// Cancelled when processes are to be killed at once, with no grace.
    force_stop: CancellationToken,
    /// The settings as last reloaded.
    settings: tokio::sync::watch::Sender<Arc<Settings>>,
}

impl Runtime {
    /// Starts the thread. Nothing is written until a batch is submitted. Settings that wait for
    /// [trust](Settings::untrusted) are refused.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        Self::launch(settings, None)
    }

    /// Like [`start`](Self::start), with this proposer in place of the manager's model.
    pub fn start_with_proposer(settings: Settings, proposer: impl Proposer + 'static) -> Result<Self, Error> {
        Self::launch(settings, Some(Arc::new(proposer)))
    }

    fn launch(settings: Settings, proposer: Option<Arc<dyn Proposer>>) -> Result<Self, Error> {
        settings.refuse_untrusted()?;
        let client = Client::new(settings.clone());
        let force_stop = CancellationToken::new();
        let store = client.store.clone();
        let faults = client.faults.clone();
        let supervisor_force_stop = force_stop.clone();
        let refusal = |cause: String| ErrorCode::Io.because(format!("cannot start the supervisor: {cause}"));

        let mut tokio = tokio::runtime::Builder::new_current_thread();
        tokio.enable_all().max_blocking_threads(BLOCKING_THREADS);
        let (started, address) = crossbeam_channel::bounded(1);
        let run = move || match tokio.build() {
            Ok(tokio) => actix::System::with_tokio_rt(|| tokio).block_on(async {
                let (address, running) = Supervisor::start(settings, store, faults, proposer, supervisor_force_stop);
                let _ = started.send(Ok(address));
                let _ = running.await;
            }),
            Err(cause) => {
                let _ = started.send(Err(cause));
            }
        };
        let thread = std::thread::Builder::new()
            .name("pi-actors".into())
            .spawn(run)
            .map_err(|cause| refusal(cause.to_string()))?;

        let supervisor = address
            .recv()
            .map_err(|cause| refusal(cause.to_string()))?
            .map_err(|cause| refusal(cause.to_string()))?;
        let settings = tokio::sync::watch::Sender::new(Arc::clone(&client.settings));
        Ok(Self {
            handle: Handle {
                client,
                supervisor,
                force_stop,
                settings,
            },
            thread: Some(thread),
        })
    }

    /// A handle to the runtime.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        drop(self.handle.shutdown());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Handle {
    /// Checks the plan, runs the preflight, stores the batch and starts it. After an error no job has started.
    pub fn submit(&self, plan: Plan) -> Reply<BatchId> {
        self.admit(Task::Submit(Box::new(plan)))
    }

    /// Goes on with an unfinished batch, under its stored settings and these overrides. An ended one starts nothing.
    pub fn resume(&self, batch: &BatchId, overrides: Overrides) -> Reply<BatchId> {
        self.admit(Task::Resume(batch.clone(), overrides))
    }

    /// Asks the supervisor to start or resume a batch in the runtime's own project.
    fn admit(&self, task: Task) -> Reply<BatchId> {
        let (answer, reply) = Reply::channel();
        self.supervisor.do_send(SupervisorRequest::Admit {
            task,
            project: None,
            reply: answer,
        });
        reply
    }

    /// Interrupts every batch, so that it can be resumed, and stops the runtime. The reply comes when no process is
    /// left. It is an error if the runtime had stopped before, and says why.
    pub fn shutdown(&self) -> Reply<()> {
        let (answer, reply) = Reply::channel();
        self.supervisor.do_send(SupervisorRequest::Shutdown(answer));
        reply
    }

    /// Like [`shutdown`](Self::shutdown), with SIGKILL at once in place of `limits.grace`. It also hurries a shutdown
    /// that is under way.
    pub fn kill(&self) -> Reply<()> {
        self.force_stop.cancel();
        self.shutdown()
    }
}

impl Deref for Handle {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
