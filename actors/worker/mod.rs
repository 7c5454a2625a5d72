//! The worker actor: one per attempt. It owns one pi child, from the attempt's folder to its outcome, and never
//! touches the store.

mod attempt;
mod blind_checks;
mod child;

mod context;
mod dialogs;

mod estimate;
mod evidence;
mod executor;
mod gathering;
mod guard;
mod headline;
mod held_out;
mod idle_pis;
mod inputs;
mod judge;
mod landing_limits;
mod laps;
mod launch;
mod loops;
mod messages;
mod named_files;
mod opening;
mod preparation;
mod prepare;
mod review;
mod run;
mod saving;
mod second_look;
mod spec;
mod stall;
mod steps;
mod thought;
mod workplace;

use std::{path::PathBuf, rc::Rc};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, StreamHandler, WrapFuture};
pub(crate) use attempt::attempt;
pub(crate) use blind_checks::{CheckInputs, CheckInputsCache};
use child::{Child, Consulted};
pub(crate) use context::SharedServices;
use context::{AttemptContext, RunTraces};
pub(crate) use executor::Executor;
use headline::Publisher;
pub(crate) use held_out::without_their_text;
pub(crate) use idle_pis::IdlePis;
use idle_pis::Kind;
pub(crate) use inputs::{Input, Inputs, write_inputs};
use laps::Laps;
pub(crate) use messages::{Conclusion, Headline, Order, Outcome, Progress, StartAttempt, Update};
pub(crate) use preparation::{PrepareOutcome, prepare_once};
#[cfg(feature = "temporal")]
pub(crate) use prepare::Inheritance;
pub(crate) use review::ReviewSpec;
use run::{Effect, End, Run};
use serde_json::json;
pub(crate) use spec::{Assignment, AttemptSettings, AttemptSpec, Brief, JobHistory, Judging, LandingRules};
use steps::Steps;
use tokio::sync::oneshot;
pub(crate) use workplace::{Runner, Workplace};

use crate::{
    acceptance::Ending,
    adapters::{
        clock::Alarm,
        pi::{Ask, Command, Exit, FailureClass, Output, PiProcess, Reply},
        process,
    },
    model::{FailureKind, Phase},
    throttle::{Lane, Permit, PermitRequest},
};

/// The actor of one attempt. It does the IO, and leaves the decisions about the running pi to `Run`.
struct Worker {
    context: Rc<AttemptContext>,
    shared_services: SharedServices,
    run: Run,
    stage: Stage,
    publisher: Publisher,
    laps: Laps,
    steps: Steps,
    alarm: Alarm,
    /// The attempt's permit to run, which counts towards `maxWorkers`.
    seat: Rc<Permit>,
    /// The permit of the model call that waits or is in flight.
    call: Option<Permit>,
    done: Option<oneshot::Sender<Outcome>>,
}

/// How far an attempt is.
enum Stage {
    /// pi has yet to start. This holds the steering that came before pi was there to take it.
    Preparing(Vec<Command>),
    Running(Box<Child>),
    Judging,
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.prepare(ctx);
    }
}

impl Worker {
    fn new(
        context: Rc<AttemptContext>,
        shared_services: SharedServices,
        seat: Rc<Permit>,
        done: oneshot::Sender<Outcome>,
    ) -> Self {
        let now = shared_services.clock.now();
        let run = Run::new(&context.spec, now);
        let stage = Stage::Preparing(Vec::new());
        let publisher = Publisher::new(now);
        Self {
            context,
            shared_services,
            run,
            stage,
            publisher,
            laps: Laps::new(now),
            steps: Steps::default(),
            alarm: Alarm::default(),
            seat,
            call: None,
            done: Some(done),
        }
    }

    /// Carries out what the run has decided, and sets the alarm for its next deadline.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let now = self.shared_services.clock.now();
        for effect in self.run.advance(now) {
            self.carry_out(effect, ctx);
        }
        let Stage::Running(child) = &mut self.stage else { return };
        if self.laps.is_waiting() {
            self.steps.let_go(self.shared_services.clock.both().at);
        }
        self.laps.follow(&self.run, now);
        let headline = self.run.headline(now);
        if headline.activity != child.logged {
            child.log.write(
                format!(
                    "{}\n",
                    json!({"at": jiff::Timestamp::now(), "activity": headline.activity})
                )
                .as_bytes(),
            );
            child.logged.clone_from(&headline.activity);
        }
        if self.publisher.offer(&headline, now) {
            self.context.tell(Update::Doing(headline));
        }
        let next = self
            .run
            .deadline(now)
            .into_iter()
            .chain(self.publisher.deadline())
            .min();
        self.alarm.set(next, now, ctx, |worker: &mut Self, ctx| {
            worker.alarm.rang();
            worker.advance(ctx);
        });
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let context = Rc::clone(&self.context);
        match (effect, &mut self.stage) {
            (Effect::Tell(update), _) => context.tell(update),
            (Effect::Up, _) => self.seat.under_way(),
            (Effect::AskPermit(caller), _) => {
                let lane = Lane {
                    model: context.spec.settings.model.to_string(),
                    config: context.spec.settings.throttle,
                };
                let (permit, answer) =
                    Permit::ask(&self.shared_services.throttle, PermitRequest::Call { lane, caller });
                self.call = Some(permit);
                ctx.spawn(answer.into_actor(self).map(|answer, worker, ctx| {
                    if let Ok(answer) = answer {
                        worker.run.on_permit(answer);
                    }
                    worker.advance(ctx);
                }));
            }
            (Effect::CallAdmitted, _) => self.call.iter().for_each(Permit::under_way),
            (Effect::TellThrottle(reading), _) => self.call.iter().for_each(|permit| permit.tell(reading.clone())),
            (Effect::ReturnPermit(end), _) => self.call.take().into_iter().for_each(|permit| permit.give_back(end)),
            (Effect::SampleCpu, _) => {
                ctx.spawn(
                    process::cpu_time(context.launcher.tag.clone())
                        .into_actor(self)
                        .map(|used, worker, ctx| {
                            worker.run.on_cpu(used, worker.shared_services.clock.now());
                            worker.advance(ctx);
                        }),
                );
            }
            (Effect::Send(Command::Steer(mut text)), stage) => {
                context.executor.env.secrets.mask().apply_to(&mut text);
                match stage {
                    Stage::Preparing(early) => early.push(Command::Steer(text)),
                    Stage::Running(child) => child.session.send(&Command::Steer(text)),
                    Stage::Judging => {}
                }
            }
            (Effect::Send(command), Stage::Preparing(early)) => early.push(command),
            (Effect::Send(command), Stage::Running(child)) => child.session.send(&command),
            (Effect::ReplyAgain(id, prompt), Stage::Running(child)) => child
                .session
                .send(&Command::Reply(id, Reply::Again(child.guard.prompts.fill(prompt, &[])))),
            // The worker hears nothing meanwhile, so the report is in place before the attempt can be judged.
            (Effect::Consult(id, ask @ (Ask::Report { .. } | Ask::Settle)), Stage::Running(child)) => {
                let last_words = self.run.last_turn.as_ref().map(|turn| turn.text.clone());
                ctx.wait(
                    child
                        .consult_on_the_report(ask, last_words.unwrap_or_default(), &context)
                        .into_actor(self)
                        .map(|reply, worker, _| {
                            if let Stage::Running(child) = &mut worker.stage {
                                child.was_reminded |= matches!(reply, Reply::Again(_));
                                child.session.send(&Command::Reply(id, reply));
                            }
                        }),
                );
            }
            (Effect::Consult(id, ask), Stage::Running(child)) => match child.consult(ask, &context) {
                Consulted::Now(reply) => child.session.send(&Command::Reply(id, reply)),
                Consulted::Later(reply) => ctx.wait(reply.into_actor(self).map(|reply, worker, _| {
                    if let Stage::Running(child) = &worker.stage {
                        child.session.send(&Command::Reply(id, reply));
                    }
                })),
            },
            (
                Effect::ToolEnded {
                    call,
                    failed,
                    spilled,
                    denials,
                },
                Stage::Running(child),
            ) => {
                for denial in &denials {
                    child
                        .traces
                        .note_refusal(context.workplace().confinement.explain(denial, &context.spec.cwd));
                }
                child.tool_ended(&call, failed, spilled);
            }
            (Effect::End { settled: false }, Stage::Running(child)) => child.session.stop(),
            (Effect::End { settled: true }, Stage::Running(child)) => {
                let has_finished = self.run.end == Some(End::Judge(Ending::Settled));
                let is_wanted = child
                    .kind
                    .and(context.executor.idle_pis.as_ref())
                    .is_some_and(|idle_pis| idle_pis.wants(child.session.started));
                if has_finished && is_wanted {
                    child.session.release()
                } else {
                    child.session.close()
                }
                if has_finished {
                    // Without this file, an interruption during the checks would only cost one more call.
                    let _ = std::fs::write(
                        context.folder.settled(),
                        json!(self.run.run_end(Ending::Settled)).to_string(),
                    );
                }
            }
            (_, Stage::Preparing(_) | Stage::Judging) => {}
        }
    }

    fn session_ended(&mut self, exit: Exit, idle: Option<PiProcess>, ctx: &mut Context<Self>) {
        self.run.on_exit(&exit);
        self.advance(ctx);
        let Stage::Running(child) = std::mem::replace(&mut self.stage, Stage::Judging) else {
            return;
        };
        let Child {
            traces, kind, spilled, ..
        } = *child;
        let is_pis = |path: &&PathBuf| {
            path.file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with("pi-bash-"))
        };
        for path in spilled.iter().filter(is_pis) {
            let _ = std::fs::remove_file(path);
        }
        self.judge(traces, Some(exit), kind.zip(idle), ctx);
    }

    /// Moves on to judging once pi has left the attempt. `idle` is a pi that may be kept for the next job.
    fn judge(
        &mut self,
        traces: RunTraces,
        exit: Option<Exit>,
        idle: Option<(Kind, PiProcess)>,
        ctx: &mut Context<Self>,
    ) {
        self.stage = Stage::Judging;
        self.call = None;
        self.seat.under_way();
        self.laps.enter(Phase::Checks, self.shared_services.clock.now());
        self.context.tell(Update::RunEnded);
        let Run {
            last_turn,
            failure,
            end,
            ..
        } = &self.run;
        let capped = exit.as_ref().filter(|exit| exit.logs_capped).map(|_| {
            format!(
                "its logs were capped at limits.logSize ({})",
                self.context.spec.settings.limits.log_size
            )
        });
        let outcome = Outcome {
            final_text: last_turn.as_ref().map(|turn| turn.text.clone()).unwrap_or_default(),
            stop_reason: last_turn
                .as_ref()
                .and_then(|turn| json!(turn.stop_reason).as_str().map(str::to_owned)),
            is_unexplained: failure
                .as_ref()
                .is_some_and(|failure| failure.class == FailureClass::Unknown),
            needs_login: failure
                .as_ref()
                .is_some_and(|failure| failure.class == FailureClass::DeadLogin),
            http_status: failure.as_ref().and_then(|failure| failure.status),
            // The throttle does its own waiting, so only quota's reset is news to the batch then.
            retry_after: failure
                .as_ref()
                .and_then(|failure| failure.wait)
                .filter(|_| !self.context.spec.settings.throttle.enabled || matches!(end, Some(End::OutOfQuota(_)))),
            warnings: capped.into_iter().map(Into::into).collect(),
            exit,
            ..Outcome::default()
        };
        let run = (end.clone().unwrap_or(End::Interrupted), last_turn.clone());
        let context = Rc::clone(&self.context);
        let judging = async move {
            if let Some((idle_pis, (kind, instance))) = context.executor.idle_pis.as_ref().zip(idle) {
                idle_pis.keep(kind, instance, &context).await;
            }
            judge::judge(context, traces, run, outcome).await
        };
        ctx.spawn(
            judging
                .into_actor(self)
                .map(|outcome, worker, ctx| worker.conclude(outcome, ctx)),
        );
    }

    fn conclude(&mut self, mut outcome: Outcome, ctx: &mut Context<Self>) {
        outcome.warnings.extend(self.run.warnings.drain(..).map(Into::into));
        outcome.steps = std::mem::take(&mut self.steps.done);
        outcome.laps = self.laps.finish(self.shared_services.clock.now());
        if let Some(done) = self.done.take() {
            let _ = done.send(outcome);
        }
        ctx.stop();
    }
}

impl StreamHandler<Output> for Worker {
    fn handle(&mut self, output: Output, ctx: &mut Context<Self>) {
        match output {
            Output::Record(record) => {
                let now = self.shared_services.clock.both();
                self.steps.see(&record, now.at);
                self.run.on_record(record, now);
            }
            Output::Unreadable(why) => self.run.break_off(FailureKind::WorkerIncomplete, why),
            Output::Exited(exit) => return self.session_ended(exit, None, ctx),
            Output::Released(exit, instance) => return self.session_ended(exit, Some(*instance), ctx),
        }
        self.advance(ctx);
    }

    fn finished(&mut self, _: &mut Context<Self>) {
        assert!(
            !matches!(self.stage, Stage::Running(_)),
            "pi's output ended without its exit"
        );
    }
}

impl StreamHandler<Order> for Worker {
    fn handle(&mut self, order: Order, ctx: &mut Context<Self>) {
        match (&order, &self.stage) {
            (Order::Cancel | Order::Interrupt, _) | (Order::WindDown, Stage::Preparing(_)) => {
                self.context.stop.cancel()
            }
            (Order::AnswerDialog(_), _) => self.publisher.forget_question(),
            #[cfg(test)]
            (Order::Steer(text), _) => assert_ne!(text, "panic in the worker"),
            _ => {}
        }
        self.run.on_order(order, self.shared_services.clock.now());
        self.advance(ctx);
    }

    /// Stops the attempt when its order channel closes. The batch is gone then, so no outcome will be heard.
    fn finished(&mut self, ctx: &mut Context<Self>) {
        self.run.on_order(Order::Interrupt, self.shared_services.clock.now());
        self.context.stop.cancel();
        self.advance(ctx);
    }
}
