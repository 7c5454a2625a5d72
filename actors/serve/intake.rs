//! Has the supervisor admit the work of some sources, and holds the work that cannot start yet.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{
    project::{Project, TICK},
    sources::{Backoff, Due, Source, Work},
};
use crate::{
    batch::UnderService,
    model::{BatchId, Error, ErrorCode, Result},
    settings::Overrides,
    supervisor::{BatchProject, SupervisorRequest, Task},
};

/// How long the next admission waits for the one before. So plans start in order, and a folder full of them does not
/// start a preflight for each at once, but a long baseline holds nothing up.
const HEAD_START: Duration = Duration::from_secs(2);
/// The sleep between two looks at something that is expected soon.
const SHORT_PAUSE: Duration = Duration::from_millis(20);

/// Starts the work that its sources yield. It runs on a thread of its own.
pub(super) struct Intake {
    project: Project,
    sources: Vec<Box<dyn Source>>,
    /// The admissions that have outlasted their head start.
    admitting: Vec<Admitting>,
    /// The work that could not start, by its key.
    held: HashMap<String, HeldWork>,
    /// The batches that this intake has started, until they are let go.
    running: Vec<BatchId>,
    /// The fault of the last round, kept so that it is logged only once.
    last_fault: Option<Error>,
}

/// Work that the supervisor has been asked to admit, and has not answered about.
struct Admitting {
    /// The position of the work's source in `sources`.
    source: usize,
    due: Due,
    answer: oneshot::Receiver<Result<BatchId>>,
}

/// Work that could not start, and is tried again.
struct HeldWork {
    source: usize,
    /// The subject of the trouble that the work raises.
    subject: String,
    backoff: Backoff,
}

impl Intake {
    pub(super) fn new(mut project: Project, sources: Vec<Box<dyn Source>>) -> Self {
        project.settings.mark_changed();
        Self {
            project,
            sources,
            admitting: Vec::new(),
            held: HashMap::new(),
            running: Vec::new(),
            last_fault: None,
        }
    }

    /// Takes work until the project closes, and returns when its batches have been let go.
    pub(super) fn run(mut self) {
        while !self.project.closing.is_cancelled() {
            self.take_new_settings();
            let mut first_fault = self.settle_slow_admissions().err();
            for source in 0..self.sources.len() {
                if let Err(fault) = self.take_work_of(source) {
                    first_fault.get_or_insert(fault);
                }
            }
            self.log_once(first_fault);
            self.forget_batches_that_were_let_go();
            self.project.rest(TICK);
        }

        while !self.admitting.is_empty() || !self.running.is_empty() {
            let fault = self.settle_slow_admissions().err();
            self.log_once(fault);
            self.forget_batches_that_were_let_go();
            std::thread::sleep(SHORT_PAUSE);
        }
    }

    fn take_new_settings(&mut self) {
        if self.project.settings.has_changed().unwrap_or(false) {
            self.project.settings.mark_unchanged();
            for held in self.held.values_mut() {
                held.backoff = Backoff::default();
            }
            for source in &mut self.sources {
                source.reload(&self.project);
            }
        }
    }

    /// Asks one source what is due, and admits each piece that is neither held nor being admitted.
    fn take_work_of(&mut self, source: usize) -> Result<()> {
        if self.project.closing.is_cancelled() {
            return Ok(());
        }
        let all_due = self.sources[source].due(&self.project, Timestamp::now())?;
        let is_gone =
            |key: &String, held: &mut HeldWork| held.source == source && !all_due.iter().any(|due| due.key == *key);
        for (_, held) in self.held.extract_if(is_gone) {
            self.project.troubles.end(&held.subject);
        }
        for due in all_due {
            let is_admitting = self.admitting.iter().any(|other| other.due.key == due.key);
            let is_held = self.held.get(&due.key).is_some_and(|held| !held.backoff.is_over());
            if !is_admitting && !is_held && !self.project.closing.is_cancelled() {
                self.admit(source, due)?;
            }
        }
        Ok(())
    }

    /// Hands one piece of work to the supervisor, and waits up to `HEAD_START` for the answer.
    fn admit(&mut self, source: usize, due: Due) -> Result<()> {
        // A `serve` that was killed may have stored the batch, and not have told the source.
        if let Some((batch, _)) = self.project.store.batch_with_key(&due.key)? {
            return self.sources[source].settle(&self.project, &due.key, Ok(batch));
        }

        let (task, retried_pause) = match self.sources[source].work(&self.project, &due.key) {
            Ok(Work::Plan(plan)) => {
                let plan = self.project.within_budget(*plan).with_idempotency_key(&due.key);
                (Task::Submit(Box::new(plan)), None)
            }
            Ok(Work::Resume { batch, retried_pause }) => (Task::Resume(batch, Overrides::default()), retried_pause),
            Err(error) => return self.settle(source, due, Err(error)),
        };
        let project = BatchProject {
            settings: self.project.settings(),
            store: self.project.store.clone(),
            service: Some(UnderService {
                daily_budget: self.project.deployment.daily_budget.clone(),
                retried_pause,
            }),
        };
        let (reply, mut answer) = oneshot::channel();
        self.project
            .deployment
            .home
            .supervisor
            .do_send(SupervisorRequest::Admit {
                task,
                project: Some(project),
                reply,
            });

        let began = Instant::now();
        while began.elapsed() < HEAD_START {
            match try_take_answer(&mut answer) {
                Some(answer) => return self.settle(source, due, answer),
                None => std::thread::sleep(SHORT_PAUSE),
            }
        }
        self.admitting.push(Admitting { source, due, answer });
        Ok(())
    }

    /// Settles the admissions whose answers have come since their head start ended.
    fn settle_slow_admissions(&mut self) -> Result<()> {
        let mut settled = Ok(());
        for mut admitting in std::mem::take(&mut self.admitting) {
            match try_take_answer(&mut admitting.answer) {
                Some(answer) => settled = settled.and(self.settle(admitting.source, admitting.due, answer)),
                None => self.admitting.push(admitting),
            }
        }
        settled
    }

    /// Tells the source how an admission has ended, unless the work is to be tried again.
    fn settle(&mut self, source: usize, due: Due, answer: Result<BatchId>) -> Result<()> {
        match &answer {
            Ok(batch) => {
                tracing::info!(%batch, work = due.subject, "a batch started");
                self.running.push(batch.clone());
            }
            // A stop may be what cut the admission short, so the work stays for the next `serve`.
            Err(_) if self.project.closing.is_cancelled() => return Ok(()),
            Err(error) if !self.sources[source].gives_up_after(error) => {
                self.hold(source, due, error);
                return Ok(());
            }
            Err(_) => {}
        }
        if let Some(held) = self.held.remove(&due.key) {
            self.project.troubles.end(&held.subject);
        }
        self.sources[source].settle(&self.project, &due.key, answer)
    }

    /// Puts off work that could not start, and raises a trouble from its second failure on.
    fn hold(&mut self, source: usize, due: Due, error: &Error) {
        let was_held = self.held.contains_key(&due.key);
        let held = self.held.entry(due.key).or_insert_with(|| HeldWork {
            source,
            subject: format!("starting {}", due.subject),
            backoff: Backoff::default(),
        });
        held.backoff.fail();
        // One failure may be no more than a race with a person's own command.
        if was_held {
            let message = format!("it cannot start yet, and is tried again: {error}");
            self.project.troubles.raise(&held.subject, "plan_waiting", &message);
        }
    }

    fn forget_batches_that_were_let_go(&mut self) {
        let store = &self.project.store;
        for id in self.running.extract_if(.., |id| !store.is_owned(id)) {
            let status = store.batch(&id).map(|batch| batch.status.status.to_string());
            tracing::info!(batch = %id, status = status.unwrap_or_default(), "a batch was let go");
        }
    }

    /// Logs a fault when it is new, and not again each second.
    fn log_once(&mut self, fault: Option<Error>) {
        if let Some(error) = &fault
            && error.code != ErrorCode::Stopped
            && fault != self.last_fault
        {
            tracing::error!("{error}");
        }
        self.last_fault = fault;
    }
}

/// The supervisor's answer, if it has come.
fn try_take_answer(answer: &mut oneshot::Receiver<Result<BatchId>>) -> Option<Result<BatchId>> {
    match answer.try_recv() {
        Ok(answer) => Some(answer),
        Err(TryRecvError::Empty) => None,
        Err(TryRecvError::Closed) => Some(Err(Error::stopped())),
    }
}
