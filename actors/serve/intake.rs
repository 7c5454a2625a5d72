//! The work that the settings give `serve`: its plans, its inbox, and the batches that came of them.

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use actix::Addr;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use crate::adapters::serve::SERVED;
use crate::{
    adapters::{blocking, store::Store},
    model::{BatchId, BatchState, Error, ErrorCode, Result, Scope, text::digest},
    plan::{Overrides, Plan, Settings},
    supervisor::{Request, Supervisor},
    watcher::Registry,
};

const POLL: Duration = Duration::from_secs(1);
/// After a refusal that may pass, such as a provider that is not up yet.
const RETRY: Duration = Duration::from_secs(60);

pub(super) struct Intake {
    store: Store,
    supervisor: Addr<Supervisor>,
    settings: watch::Receiver<Arc<Settings>>,
    inbox: Option<Inbox>,
    running: Vec<BatchId>,
    /// When each batch was last resumed.
    resumed: HashMap<BatchId, (Instant, Option<i64>)>,
}

impl Intake {
    pub(super) fn new(
        store: Store,
        supervisor: Addr<Supervisor>,
        mut settings: watch::Receiver<Arc<Settings>>,
    ) -> Self {
        settings.mark_changed();
        Self { store, supervisor, settings, inbox: None, running: Vec::new(), resumed: HashMap::new() }
    }

    /// Takes work until `closing` is cancelled, and returns when its batches have been let go.
    pub(super) async fn run(mut self, closing: CancellationToken) {
        let mut last_fault = None;
        while !closing.is_cancelled() || !self.running.is_empty() {
            if !closing.is_cancelled() {
                let fault = self.take_work(&closing).await.err().filter(|error| error.code != ErrorCode::Stopped);
                fault.iter().filter(|_| fault != last_fault).for_each(|error| tracing::error!("{error}"));
                last_fault = fault;
                closing.run_until_cancelled(sleep(POLL)).await;
            } else {
                sleep(POLL / 20).await;
            }
            for id in self.running.extract_if(.., |id| !self.store.is_owned(id)) {
                let status = self.store.batch(&id).map(|batch| batch.status.status.to_string()).unwrap_or_default();
                tracing::info!(batch = %id, status, "a batch was let go");
            }
        }
    }

    async fn take_work(&mut self, closing: &CancellationToken) -> Result<()> {
        self.resume().await?;
        if self.settings.has_changed().unwrap_or(false) {
            let settings = Arc::clone(&self.settings.borrow_and_update());
            self.apply(&settings, closing).await;
        }
        let Some(mut inbox) = self.inbox.take() else { return Ok(()) };
        let emptied = self.empty(&mut inbox, closing).await;
        self.inbox = Some(inbox);
        emptied
    }

    /// One bad entry keeps none of the others from running.
    async fn apply(&mut self, settings: &Arc<Settings>, closing: &CancellationToken) {
        let (serve, registry) =
            (&settings.config.serve, Registry::new(self.store.clone(), Arc::clone(settings), Scope::Settings));
        let kept = blocking(move || registry.keep(&registry.settings.config.serve.watches)).await;
        let inbox = serve.inbox.as_ref().map(|folder| Inbox::open(settings.path(folder))).transpose();
        let faults = [kept.err(), inbox.map(|inbox| self.inbox = inbox).err()];
        faults.iter().flatten().for_each(|error| tracing::error!("{error}"));
        for path in serve.plans.iter().map(|path| settings.path(path)).take_while(|_| !closing.is_cancelled()) {
            if let Err(error) = self.run_once(&path).await {
                tracing::error!(plan = %path.display(), "a plan of serve.plans did not start, and waits for a reload: {error}");
            }
        }
    }

    async fn run_once(&mut self, path: &Path) -> Result<()> {
        let plan = read(path).await?;
        let (store, key) = (self.store.clone(), format!("{SERVED}{:016x}", digest(plan.text())));
        if !store.was_served(&key)? {
            self.submit(plan, &key, path).await?;
            blocking(move || store.note_served(key)).await?;
        }
        Ok(())
    }

    async fn empty(&mut self, inbox: &mut Inbox, closing: &CancellationToken) -> Result<()> {
        inbox.take_settled()?;
        while let Some(path) = inbox.taken.first().filter(|_| !closing.is_cancelled()) {
            let key =
                format!("{SERVED}inbox:{}", path.parent().and_then(Path::file_name).unwrap_or_default().display());
            match async { self.submit(read(path).await?, &key, path).await }.await {
                Ok(batch) => Inbox::accept(path, &batch)?,
                // The plan is not at fault, and stays for the next try.
                Err(error) if matches!(error.code, ErrorCode::Stopped | ErrorCode::Store) => return Err(error),
                Err(_) if closing.is_cancelled() => break,
                Err(error) => {
                    tracing::warn!(plan = %path.display(), "a plan was set aside: {error}");
                    inbox.reject(path, &error.message)?;
                }
            }
            inbox.taken.remove(0);
        }
        Ok(())
    }

    async fn submit(&mut self, plan: Plan, key: &str, path: &Path) -> Result<BatchId> {
        let batch = self.ask(|reply| Request::Submit(plan.with_idempotency_key(key), reply)).await?;
        tracing::info!(%batch, plan = %path.display(), "a batch started");
        Ok(batch)
    }

    /// Goes on with a batch of ours that was interrupted, or that a person has told something. A pause holds.
    async fn resume(&mut self) -> Result<()> {
        for id in self.store.open_batches_keyed(SERVED)? {
            if self.store.is_owned(&id) {
                continue;
            }
            let (status, control) =
                (self.store.batch(&id)?.status.status, self.store.controls(&id)?.last().map(|(id, _)| *id));
            let was_cut_off = matches!(status, BatchState::Running | BatchState::Waiting | BatchState::Interrupted);
            let was_just_tried =
                self.resumed.get(&id).is_some_and(|(at, then)| *then == control && at.elapsed() < RETRY);
            if (was_cut_off || control.is_some()) && !was_just_tried {
                self.resumed.insert(id.clone(), (Instant::now(), control));
                match self.ask(|reply| Request::Resume(id.clone(), Overrides::default(), reply)).await {
                    Ok(_) => tracing::info!(batch = %id, "a batch was resumed"),
                    Err(error) => tracing::error!(batch = %id, "a batch was not resumed: {error}"),
                }
            }
        }
        Ok(())
    }

    async fn ask(&mut self, request: impl FnOnce(oneshot::Sender<Result<BatchId>>) -> Request) -> Result<BatchId> {
        let (reply, replied) = oneshot::channel();
        self.supervisor.do_send(request(reply));
        replied.await.unwrap_or_else(|_| Err(Error::stopped())).inspect(|batch| self.running.push(batch.clone()))
    }
}

async fn read(path: &Path) -> Result<Plan> {
    let path = path.to_owned();
    blocking(move || Plan::from_file(path)).await
}
