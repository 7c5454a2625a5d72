//! The manager actor: it asks a model or the embedding program's proposer about a review, and puts the proposals
//! through the [`gate`].
//!
//! The gate works on the budgets and records that are in the store when the proposals arrive. The batch gets typed
//! grants, and its core checks each again as it commits it, because a user may have acted in between. The model runs as
//! a chat-only attempt, so it is throttled, timed and swept like any worker.

mod gate;
mod messages;
mod reply;
mod review;

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, SpawnHandle, WrapFuture};
pub(crate) use gate::{Grant, GrantFacts, RecoveryLeft, Ruling, StoredState, gate, is_repairable};
pub(crate) use messages::{ManagerRequest, ManagerUpdate};
pub(crate) use review::by_cause;
pub use review::{FailedJob, Proposer, Review};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use self::reply::Entry;
use crate::{
    adapters::{blocking, store::Store},
    model::{BatchId, Config, Error, JobId, Verdict},
    throttle::{Lane, Notice, Permit, PermitRequest},
    worker::{AttemptSpec, Conclusion, Executor, Order, Outcome, Progress, SharedServices, StartAttempt, Update},
};

/// How the manager's model is run.
pub(crate) struct Chat {
    /// The attempt that each review runs as, complete but for its prompt.
    pub spec: AttemptSpec,
    /// What starts the attempt's processes.
    pub executor: Executor,
}

/// What the manager is given when it starts.
pub(crate) struct Wiring {
    /// How to run the manager's model, or why it cannot be used.
    pub chat: Result<Chat, String>,
    /// What is asked in place of the model, if the embedding program has given one.
    pub proposer: Option<Arc<dyn Proposer>>,
    pub config: Config,
    pub store: Store,
    pub batch_id: BatchId,
    pub shared_services: SharedServices,
    /// Who starts the model's attempt: the supervisor.
    pub starter: Recipient<StartAttempt>,
    /// Where the throttle sends its notices about the manager's permit.
    pub notices: Recipient<Notice>,
    /// Where the rulings and the spending go.
    pub batch: Recipient<ManagerUpdate>,
}

/// The actor that reviews a batch's failures.
pub(crate) struct Manager {
    wiring: Wiring,
    state: ManagerState,
    /// The incidents of the review that is under way.
    incidents: Incidents,
}

/// What a review is about, and so all that its proposals may be about.
#[derive(Default)]
struct Incidents {
    jobs: Vec<JobId>,
    about_the_batch: bool,
}

impl Incidents {
    fn of(review: &Review) -> Self {
        let jobs = review.groups.iter().flatten().map(|job| job.job_id.clone()).collect();
        Self {
            jobs,
            about_the_batch: review.batch_incident.is_some(),
        }
    }

    /// Reads what the gate needs. It blocks, so call it off the actors' thread.
    fn read_state(&self, store: &Store, batch: &BatchId) -> Result<StoredState, Error> {
        let mut jobs = Vec::new();
        for id in &self.jobs {
            if let Some(record) = store.job(batch, id)? {
                jobs.push((record, store.spec(batch, id)?));
            }
        }
        let spent = store.batch(batch)?.status.recovery;
        Ok(StoredState {
            setup: store.setup(batch)?,
            spent,
            about_the_batch: self.about_the_batch,
            jobs,
        })
    }
}

/// What the manager is doing.
enum ManagerState {
    Idle,
    /// The manager waits for a permit to start, or for the embedding program's proposer.
    Waiting(SpawnHandle),
    /// The manager's model is running, and takes orders through this channel.
    Chatting(mpsc::UnboundedSender<Order>),
}

impl Actor for Manager {
    type Context = Context<Self>;
}

impl Manager {
    pub(crate) fn new(wiring: Wiring) -> Self {
        Self {
            wiring,
            state: ManagerState::Idle,
            incidents: Incidents::default(),
        }
    }

    fn begin(&mut self, review: Review, ctx: &mut Context<Self>) {
        self.incidents = Incidents::of(&review);
        match self.wiring.proposer.clone() {
            Some(proposer) => self.ask_proposer(proposer, review, ctx),
            None => self.ask_model(&review, ctx),
        }
    }

    /// Ends the review: puts its proposals through the gate, and sends the batch the rulings.
    fn conclude(&mut self, proposals: Result<Vec<Entry>, String>, ctx: &mut Context<Self>) {
        self.state = ManagerState::Idle;
        let incidents = std::mem::take(&mut self.incidents);
        let store = self.wiring.store.clone();
        let batch = self.wiring.batch_id.clone();
        let rulings = blocking(move || {
            let entries = proposals?;
            let state = incidents
                .read_state(&store, &batch)
                .map_err(|error| error.to_string())?;
            Ok(gate(entries, state))
        });
        ctx.spawn(rulings.into_actor(self).map(|rulings, manager, _| {
            manager.wiring.batch.do_send(ManagerUpdate::Rulings(rulings));
        }));
    }

    /// Asks the embedding program's proposer, on a thread of its own and within `limits.timeout`.
    fn ask_proposer(&mut self, proposer: Arc<dyn Proposer>, review: Review, ctx: &mut Context<Self>) {
        let (done, proposed) = oneshot::channel();
        std::thread::spawn(move || done.send(proposer.propose(&review)));
        let waiting = tokio::time::timeout(self.wiring.config.limits.timeout.0, proposed)
            .into_actor(self)
            .map(|proposed, manager, ctx| {
                let proposals = match proposed {
                    Ok(Ok(proposals)) => proposals.map(|proposals| proposals.into_iter().map(Ok).collect()),
                    Ok(Err(_)) => Err("the proposer panicked".into()),
                    Err(_) => Err("the proposer did not answer within limits.timeout".into()),
                };
                manager.conclude(proposals, ctx);
            });
        self.state = ManagerState::Waiting(ctx.spawn(waiting));
    }

    /// Asks the manager's model: waits for a permit, and then starts an attempt whose prompt is the review as JSON.
    fn ask_model(&mut self, review: &Review, ctx: &mut Context<Self>) {
        let (spec, executor) = match &self.wiring.chat {
            Ok(Chat { spec, executor }) => {
                let mut spec = spec.clone();
                spec.brief.prompt = format!("{:#}", json!(review));
                (spec, executor.clone())
            }
            Err(why) => return self.conclude(Err(why.clone()), ctx),
        };

        let lane = spec.settings.throttle.enabled.then(|| Lane {
            model: spec.settings.model.to_string(),
            config: spec.settings.throttle,
        });
        let (permit, answer) = Permit::ask(
            &self.wiring.shared_services.throttle,
            PermitRequest::Start {
                lane,
                batch: spec.batch.clone(),
                notices: self.wiring.notices.clone(),
            },
        );

        let batch_folder = self.wiring.store.dir().batch(&self.wiring.batch_id);
        let folder = batch_folder.review(review.number);
        self.state = ManagerState::Waiting(ctx.spawn(answer.into_actor(self).map(|_, manager, ctx| {
            let (worker, orders) = mpsc::unbounded_channel();
            manager.state = ManagerState::Chatting(worker);
            manager.wiring.starter.do_send(StartAttempt {
                spec,
                executor,
                folder,
                permit,
                orders,
                progress: ctx.address().recipient(),
            });
        })));
    }
}

impl Handler<ManagerRequest> for Manager {
    type Result = ();

    fn handle(&mut self, request: ManagerRequest, ctx: &mut Context<Self>) {
        match (request, &self.state) {
            (ManagerRequest::Review(review), _) => self.begin(*review, ctx),
            (ManagerRequest::Stop, ManagerState::Chatting(worker)) => {
                let _ = worker.send(Order::Interrupt);
            }
            (ManagerRequest::Stop, ManagerState::Waiting(waiting)) => {
                ctx.cancel_future(*waiting);
                self.conclude(Err("it was interrupted".into()), ctx);
            }
            (ManagerRequest::Stop, ManagerState::Idle) => {}
        }
    }
}

impl Handler<Progress> for Manager {
    type Result = ();

    fn handle(&mut self, Progress { update, .. }: Progress, ctx: &mut Context<Self>) {
        match update {
            Update::Spent { usage, .. } => self.wiring.batch.do_send(ManagerUpdate::Spent(usage)),
            Update::Finished(outcome) => self.conclude(proposals_of(*outcome), ctx),
            _ => {}
        }
    }
}

/// The proposals in an attempt's final text, or why the attempt gave none.
fn proposals_of(outcome: Outcome) -> Result<Vec<Entry>, String> {
    match outcome.conclusion {
        Conclusion::Judged(Verdict::Failed { reason, .. })
        | Conclusion::OutOfQuota(reason)
        | Conclusion::HostLost(reason)
        | Conclusion::DiskFull(reason) => Err(reason),
        Conclusion::Interrupted => Err("it was interrupted".into()),
        Conclusion::Judged(_) => reply::proposals(&outcome.final_text),
    }
}
