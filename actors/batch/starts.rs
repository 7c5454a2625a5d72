//! The batch's dealings with the throttle and its workers: asking for a start, making it, and hearing how it goes.

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tokio::sync::mpsc;

use super::{
    actor::Batch,
    attempt_spec::WholeJob,
    core::{Effect, Input, LaneKey},
};
use crate::{
    adapters::blocking,
    model::{ErrorCode, FailureKind, JobId},
    throttle::{Lane, Permit, PermitRequest},
    worker::{Outcome, Progress, StartAttempt, Update},
};

impl Batch {
    /// Keeps one request with the throttle for each lane in which a job could start.
    pub(super) fn ask_for_starts(&mut self, ctx: &mut Context<Self>) {
        let lanes = self.core.lanes();
        self.attempts.asking.retain(|lane, _| lanes.contains(lane));
        for key in lanes {
            if self.attempts.asking.contains_key(&key) {
                continue;
            }
            let lane = self.core.model_in_lane(&key).map(|model| Lane {
                model,
                config: self.dispatcher.setup.settings.throttle,
            });
            let request = PermitRequest::Start {
                lane,
                batch: self.dispatcher.batch.clone(),
                notices: ctx.address().recipient(),
            };
            let (permit, answer) = Permit::ask(&self.shared_services.throttle, request);
            let ticket = permit.ticket();
            self.attempts.asking.insert(key.clone(), permit);
            ctx.spawn(answer.into_actor(self).map(move |answer, batch, ctx| {
                // A request that was withdrawn can still be answered.
                let open_request = batch.attempts.asking.get(&key);
                let is_still_wanted = open_request.is_some_and(|permit| permit.ticket() == ticket);
                if answer.is_ok() && is_still_wanted {
                    batch.start(key, ctx);
                }
            }));
        }
    }

    /// Tells the core that a job of this lane may start, and keeps the permit for the job that it chooses.
    fn start(&mut self, lane: LaneKey, ctx: &mut Context<Self>) {
        let permit = self.attempts.asking.remove(&lane);
        let effects = self.decide(Input::MayStart(lane)).actions;
        let started = effects.iter().find_map(|effect| match effect {
            Effect::Start(job) => Some(*job),
            _ => None,
        });
        if let (Some(job), Some(permit)) = (started, permit) {
            self.attempts.permits.insert(job, permit);
        }
        self.follow_up(effects, ctx);
    }

    /// Makes the spec of the job's new attempt, and sends it off to be run.
    pub(super) fn dispatch(&mut self, job: usize, ctx: &mut Context<Self>) {
        // An attempt that was under way on another host before this actor was has no permit.
        let permit = self
            .attempts
            .permits
            .remove(&job)
            .unwrap_or_else(|| Permit::unasked(&self.shared_services.throttle));
        let (worker, orders) = mpsc::unbounded_channel();
        self.attempts.workers.insert(job, worker);
        let dispatcher = self.dispatcher.clone();
        let record = self.core.job(job).clone();
        let owner = self.core.owner(job);
        let whole_job = WholeJob {
            spent: self.core.job(owner).usage,
            turns: self.core.job(owner).turns,
            prerequisites: self.core.prerequisites(owner),
            instructions: self.core.instructions(job),
        };
        let id = record.id.clone();
        let prepared = blocking(move || dispatcher.attempt(&record, whole_job));
        ctx.spawn(prepared.into_actor(self).map(move |attempt, batch, ctx| match attempt {
            Ok((spec, executor)) => {
                let folder = batch
                    .dispatcher
                    .store
                    .dir()
                    .batch(&spec.batch)
                    .attempt(&spec.job, spec.number);
                let progress = ctx.address().recipient();
                let start = StartAttempt {
                    spec,
                    executor,
                    folder,
                    permit,
                    orders,
                    progress,
                };
                batch.send_off(start, ctx);
            }
            Err(error) if error.code == ErrorCode::Store => batch.fail(error, ctx),
            Err(error) => {
                let outcome = Outcome::failed(FailureKind::LaunchError, error.message, true);
                batch.hear(id, Update::Finished(Box::new(outcome)), ctx);
            }
        }));
    }

    /// Sends an attempt to a worker on this machine, or to the hosts if the batch has some.
    fn send_off(&mut self, start: StartAttempt, ctx: &mut Context<Self>) {
        let Some(hosts) = &self.attempts.hosts else {
            return self.attempts.starter.do_send(start);
        };
        // A relay's crash is the batch's: it is rebuilt from the store, and finds the attempt again.
        ctx.spawn(
            actix::spawn(hosts.attempt(start, self.shared_services.clone()))
                .into_actor(self)
                .map(|ended, _, _| {
                    if let Err(crash) = ended
                        && let Ok(panic) = crash.try_into_panic()
                    {
                        std::panic::resume_unwind(panic);
                    }
                }),
        );
    }

    /// Passes a worker's update on to the core.
    fn hear(&mut self, job: JobId, mut update: Update, ctx: &mut Context<Self>) {
        if let (Some(telemetry), Update::Finished(outcome)) = (&mut self.telemetry, &mut update) {
            telemetry.keep(&job, std::mem::take(&mut outcome.steps));
        }
        if matches!(update, Update::Finished(_) | Update::LeftBehind)
            && let Some(position) = self.core.position(&job)
        {
            self.attempts.workers.remove(&position);
        }
        self.tell(Input::Worker(job, update), ctx);
    }
}

impl Handler<Progress> for Batch {
    type Result = ();

    fn handle(&mut self, Progress { job, update }: Progress, ctx: &mut Context<Self>) {
        match job {
            Some(job) => self.hear(job, update, ctx),
            None => self.hear_the_probe(update, ctx),
        }
    }
}
