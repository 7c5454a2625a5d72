//! The work that the settings give `serve`: its plans, its inbox, and the batches that came of them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use actix::Addr;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use crate::{
    adapters::{blocking, serve::SERVED, store::Store},
    model::{BatchId, BatchState, Error, ErrorCode, Result, Scope, text::digest},
    plan::{Overrides, Plan, Settings},
    supervisor::{Request, Supervisor},
    watcher::Registry,
};

const POLL: Duration = Duration::from_secs(1);
/// After a refusal that may pass, such as a provider that is not up yet.
const RETRY: Duration = Duration::from_secs(60);

/// How long the next admission waits for the one before. So plans start in order, and a folder full of them does not
/// start a preflight for each at once, but a long baseline holds nothing up.
const HEAD_START: Duration = Duration::from_secs(2);

/// What the supervisor is asked to admit.
#[derive(PartialEq)]
enum Work {
    ListedPlan { path: PathBuf, key: String },
    InboxPlan(PathBuf),
    Resumption(BatchId),
}

pub(super) struct Intake {
    store: Store,
    supervisor: Addr<Supervisor>,
    settings: watch::Receiver<Arc<Settings>>,
    inbox: Option<Inbox>,
    /// Admissions that have outlasted their head start.
    admitting: Vec<(Work, oneshot::Receiver<Result<BatchId>>)>,
    running: Vec<BatchId>,
    closing: CancellationToken,
    /// When each batch was last resumed.
    resumed: HashMap<BatchId, (Instant, Option<i64>)>,
}

impl Intake {
    pub(super) fn new(
        store: Store,
        supervisor: Addr<Supervisor>,
        mut settings: watch::Receiver<Arc<Settings>>,
        closing: CancellationToken,
    ) -> Self {
        settings.mark_changed();
        Self {
            store,
            supervisor,
            settings,
            closing,
            inbox: None,
            admitting: Vec::new(),
            running: Vec::new(),
            resumed: HashMap::new(),
        }
    }

    /// Takes work until `closing` is cancelled, and returns when its batches have been let go.
    pub(super) async fn run(mut self) {
        let mut last_fault = None;
        while !self.closing.is_cancelled() || !self.admitting.is_empty() || !self.running.is_empty() {
            let settled = self.settle_slow_admissions().await;
            let taken = if self.closing.is_cancelled() {
                Ok(())
            } else {
                self.take_work().await
            };
            let fault = settled
                .and(taken)
                .err()
                .filter(|error| error.code != ErrorCode::Stopped);
            fault
                .iter()
                .filter(|_| fault != last_fault)
                .for_each(|error| tracing::error!("{error}"));
            last_fault = fault;
            if self.closing.run_until_cancelled(sleep(POLL)).await.is_none() {
                sleep(POLL / 20).await;
            }
            for id in self.running.extract_if(.., |id| !self.store.is_owned(id)) {
                let status = self
                    .store
                    .batch(&id)
                    .map(|batch| batch.status.status.to_string())
                    .unwrap_or_default();
                tracing::info!(batch = %id, status, "a batch was let go");
            }
        }
    }

    async fn take_work(&mut self) -> Result<()> {
        self.resume().await?;
        if self.settings.has_changed().unwrap_or(false) {
            let settings = Arc::clone(&self.settings.borrow_and_update());
            self.apply(&settings).await;
        }
        self.empty_inbox().await
    }

    /// One bad entry keeps none of the others from running.
    async fn apply(&mut self, settings: &Arc<Settings>) {
        let (serve, registry) = (
            &settings.config.serve,
            Registry::new(self.store.clone(), Arc::clone(settings), Scope::Settings),
        );
        let kept = blocking(move || registry.keep(&registry.settings.config.serve.watches)).await;
        let inbox = serve
            .inbox
            .as_ref()
            .map(|folder| Inbox::open(settings.path(folder)))
            .transpose();
        let faults = [kept.err(), inbox.map(|inbox| self.inbox = inbox).err()];
        faults.iter().flatten().for_each(|error| tracing::error!("{error}"));
        for path in serve.plans.iter().map(|path| settings.path(path)) {
            self.run_once(&path)
                .await
                .unwrap_or_else(|error| log_unstarted(&path, &error));
        }
    }

    async fn run_once(&mut self, path: &Path) -> Result<()> {
        let plan = read(path).await?;
        let key = format!("{SERVED}{:016x}", digest(plan.text()));
        let is_this_one = |work: &Work| matches!(work, Work::ListedPlan { key: other, .. } if *other == key);
        if self.admitting.iter().any(|(work, _)| is_this_one(work)) || self.store.was_served(&key)? {
            return Ok(());
        }
        let plan = plan.with_idempotency_key(&key);
        self.admit(
            Work::ListedPlan {
                path: path.to_owned(),
                key,
            },
            |reply| Request::Submit(plan, reply),
        )
        .await
    }

    async fn empty_inbox(&mut self) -> Result<()> {
        let Some(inbox) = &mut self.inbox else { return Ok(()) };
        inbox.take_settled()?;
        for path in inbox.taken.clone() {
            let work = Work::InboxPlan(path.clone());
            if self.is_admitting(&work) || self.closing.is_cancelled() {
                continue;
            }
            let key = format!(
                "{SERVED}inbox:{}",
                path.parent().and_then(Path::file_name).unwrap_or_default().display()
            );
            match read(&path).await {
                Ok(plan) => {
                    self.admit(work, |reply| Request::Submit(plan.with_idempotency_key(key), reply))
                        .await?
                }
                Err(error) => self.settle(work, Err(error)).await?,
            }
        }
        Ok(())
    }

    /// Goes on with a batch of ours that was interrupted, or that a person has told something. A pause holds.
    async fn resume(&mut self) -> Result<()> {
        for id in self.store.open_batches_keyed(SERVED)? {
            if self.store.is_owned(&id) || self.is_admitting(&Work::Resumption(id.clone())) {
                continue;
            }
            let (status, control) = (
                self.store.batch(&id)?.status.status,
                self.store.controls(&id)?.last().map(|(id, _)| *id),
            );
            let was_cut_off = matches!(
                status,
                BatchState::Running | BatchState::Waiting | BatchState::Interrupted
            );
            let was_just_tried = self
                .resumed
                .get(&id)
                .is_some_and(|(at, then)| *then == control && at.elapsed() < RETRY);
            if (was_cut_off || control.is_some()) && !was_just_tried {
                self.resumed.insert(id.clone(), (Instant::now(), control));
                self.admit(Work::Resumption(id.clone()), |reply| {
                    Request::Resume(id, Overrides::default(), reply)
                })
                .await?;
            }
        }
        Ok(())
    }

    fn is_admitting(&self, work: &Work) -> bool {
        self.admitting.iter().any(|(other, _)| other == work)
    }

    async fn admit(
        &mut self,
        work: Work,
        request: impl FnOnce(oneshot::Sender<Result<BatchId>>) -> Request,
    ) -> Result<()> {
        if self.closing.is_cancelled() {
            return Ok(());
        }
        let (reply, mut replied) = oneshot::channel();
        self.supervisor.do_send(request(reply));
        let Ok(answer) = timeout(HEAD_START, &mut replied).await else {
            self.admitting.push((work, replied));
            return Ok(());
        };
        self.settle(work, answer.unwrap_or_else(|_| Err(Error::stopped())))
            .await
    }

    async fn settle_slow_admissions(&mut self) -> Result<()> {
        let mut settled = Ok(());
        for (work, mut replied) in std::mem::take(&mut self.admitting) {
            match replied.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => self.admitting.push((work, replied)),
                answer => {
                    settled = settled.and(
                        self.settle(work, answer.unwrap_or_else(|_| Err(Error::stopped())))
                            .await,
                    )
                }
            }
        }
        settled
    }

    /// Records how an admission ended.
    async fn settle(&mut self, work: Work, answer: Result<BatchId>) -> Result<()> {
        self.running.extend(answer.iter().cloned());
        match (work, answer) {
            (Work::Resumption(_), Ok(batch)) => tracing::info!(%batch, "a batch was resumed"),
            (Work::Resumption(batch), Err(error)) => tracing::error!(%batch, "a batch was not resumed: {error}"),
            (Work::ListedPlan { path, key }, Ok(batch)) => {
                tracing::info!(%batch, plan = %path.display(), "a batch started");
                let store = self.store.clone();
                blocking(move || store.note_served(key)).await?;
            }
            (Work::ListedPlan { path, .. }, Err(error)) => log_unstarted(&path, &error),
            (Work::InboxPlan(path), answer) => self.settle_inbox_plan(&path, answer)?,
        }
        Ok(())
    }

    fn settle_inbox_plan(&mut self, path: &Path, answer: Result<BatchId>) -> Result<()> {
        match answer {
            Ok(batch) => {
                tracing::info!(%batch, plan = %path.display(), "a batch started");
                Inbox::accept(path, &batch)?;
            }
            // The plan is not at fault, and stays for the next try.
            Err(error) if matches!(error.code, ErrorCode::Stopped | ErrorCode::Store) => return Err(error),
            Err(_) if self.closing.is_cancelled() => return Ok(()),
            Err(error) => {
                tracing::warn!(plan = %path.display(), "a plan was set aside: {error}");
                Inbox::reject(path, &error.message)?;
            }
        }
        if let Some(inbox) = &mut self.inbox {
            inbox.taken.retain(|taken| taken != path);
        }
        Ok(())
    }
}

fn log_unstarted(plan: &Path, error: &Error) {
    tracing::error!(plan = %plan.display(), "a plan of serve.plans did not start, and waits for a reload: {error}");
}

async fn read(path: &Path) -> Result<Plan> {
    let path = path.to_owned();
    blocking(move || Plan::from_file(path)).await
}
