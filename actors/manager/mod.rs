//! The manager actor: it turns a review into proposals, by asking a model or a host's proposer.
//!
//! It decides nothing. The batch's core raises incidents, and puts each proposal through [`gate`] against its own fresh
//! state, so that a spend and its effect are one commit. The model runs as a chat-only attempt, so it is throttled,
//! timed and swept like any worker.

mod gate;
mod messages;
mod reply;
mod review;

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, SpawnHandle, WrapFuture};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

pub use review::{FailedJob, Proposer, Review};

pub(crate) use gate::{GateFacts, Grant, RecoveryLeft, gate, is_repairable};
pub(crate) use messages::{ManagerRequest, ManagerUpdate};
pub(crate) use reply::Entry;
pub(crate) use review::by_cause;

use crate::{
    adapters::artifacts::BatchDir,
    model::{Config, Verdict},
    throttle::{Lane, Notice, Permit, PermitRequest},
    worker::{AttemptSpec, Conclusion, Host, Order, Outcome, Progress, SharedServices, StartAttempt, Update},
};

/// How the manager's model is run.
pub(crate) struct Chat {
    /// All but the prompt.
    pub spec: AttemptSpec,
    pub host: Host,
}

pub(crate) struct Wiring {
    /// Or why the model cannot be used.
    pub chat: Result<Chat, String>,
    pub proposer: Option<Arc<dyn Proposer>>,
    pub config: Config,
    pub folder: BatchDir,
    pub shared_services: SharedServices,
    pub starter: Recipient<StartAttempt>,
    pub notices: Recipient<Notice>,
    pub batch: Recipient<ManagerUpdate>,
}

pub(crate) struct Manager {
    wiring: Wiring,
    doing: Doing,
}

enum Doing {
    Nothing,
    /// For leave to start, or for the host's proposer.
    Waiting(SpawnHandle),
    Chatting(mpsc::UnboundedSender<Order>),
}

impl Actor for Manager {
    type Context = Context<Self>;
}

impl Manager {
    pub(crate) fn new(wiring: Wiring) -> Self {
        Self { wiring, doing: Doing::Nothing }
    }

    fn conclude(&mut self, proposals: Result<Vec<Entry>, String>) {
        self.doing = Doing::Nothing;
        self.wiring.batch.do_send(ManagerUpdate::Proposals(proposals));
    }

    fn ask_proposer(&mut self, proposer: Arc<dyn Proposer>, review: Review, ctx: &mut Context<Self>) {
        let (done, proposed) = oneshot::channel();
        std::thread::spawn(move || done.send(proposer.propose(&review)));
        let waiting = tokio::time::timeout(self.wiring.config.limits.timeout.0, proposed).into_actor(self).map(
            |proposed, manager, _| {
                manager.conclude(match proposed {
                    Ok(Ok(proposals)) => proposals.map(|proposals| proposals.into_iter().map(Ok).collect()),
                    Ok(Err(_)) => Err("the proposer panicked".into()),
                    Err(_) => Err("the proposer did not answer within limits.timeout".into()),
                });
            },
        );
        self.doing = Doing::Waiting(ctx.spawn(waiting));
    }

    fn ask_model(&mut self, review: &Review, ctx: &mut Context<Self>) {
        let (spec, host) = match &self.wiring.chat {
            Ok(Chat { spec, host }) => {
                (AttemptSpec { prompt: format!("{:#}", json!(review)), ..spec.clone() }, host.clone())
            }
            Err(why) => return self.conclude(Err(why.clone())),
        };
        let lane = spec.throttle.enabled.then(|| Lane { model: spec.model.to_string(), config: spec.throttle });
        let (permit, answer) = Permit::ask(
            &self.wiring.shared_services.throttle,
            PermitRequest::Start { lane, batch: spec.batch.clone(), notices: self.wiring.notices.clone() },
        );
        let folder = self.wiring.folder.review(review.number);
        self.doing = Doing::Waiting(ctx.spawn(answer.into_actor(self).map(|_, manager, ctx| {
            let (worker, orders) = mpsc::unbounded_channel();
            manager.doing = Doing::Chatting(worker);
            manager.wiring.starter.do_send(StartAttempt {
                spec,
                host,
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
        match (request, &self.doing, self.wiring.proposer.clone()) {
            (ManagerRequest::Review(review), _, Some(proposer)) => self.ask_proposer(proposer, *review, ctx),
            (ManagerRequest::Review(review), _, None) => self.ask_model(&review, ctx),
            (ManagerRequest::Stop, Doing::Chatting(worker), _) => drop(worker.send(Order::Interrupt)),
            (ManagerRequest::Stop, Doing::Waiting(waiting), _) => {
                ctx.cancel_future(*waiting);
                self.conclude(Err("it was interrupted".into()));
            }
            (ManagerRequest::Stop, Doing::Nothing, _) => {}
        }
    }
}

impl Handler<Progress> for Manager {
    type Result = ();

    fn handle(&mut self, Progress { update, .. }: Progress, _: &mut Context<Self>) {
        match update {
            Update::Spent { usage, .. } => self.wiring.batch.do_send(ManagerUpdate::Spent(usage)),
            Update::Finished(outcome) => self.conclude(read(*outcome)),
            _ => {}
        }
    }
}

fn read(outcome: Outcome) -> Result<Vec<Entry>, String> {
    match outcome.conclusion {
        Conclusion::Judged(Verdict::Failed { reason, .. }) | Conclusion::OutOfQuota(reason) => Err(reason),
        Conclusion::Interrupted => Err("it was interrupted".into()),
        Conclusion::Judged(_) => reply::proposals(&outcome.final_text),
    }
}
