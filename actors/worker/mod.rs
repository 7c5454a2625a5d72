//! The worker actor: one per attempt. It owns one pi child, from the attempt's folder to its outcome, and never
//! touches the store.
//!
//! An attempt goes through three stages:
//!
//! 1. `launch.rs` opens the job's tree, lays out the attempt's folder and starts pi.
//! 2. While pi runs, its records and the batch's orders go to `run/`, which decides. `effects.rs` does what it says.
//! 3. Once pi has left, `judge.rs` saves the work and comes to the outcome.

mod attempt;
mod blind_checks;
mod check_inputs;
mod child;

mod context;
mod dialogs;

mod effects;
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
mod prompt;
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
pub(crate) use check_inputs::{CheckInputs, CheckInputsCache};
use child::Child;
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
use run::{End, Run};
use serde_json::json;
pub(crate) use spec::{Assignment, AttemptSettings, AttemptSpec, Brief, JobHistory, Judging, LandingRules, ReviewSpec};
use steps::Steps;
use tokio::sync::oneshot;
pub(crate) use workplace::{Runner, Workplace};

use crate::{
    adapters::{
        clock::Alarm,
        pi::{Command, Exit, FailureClass, Output, PiProcess},
    },
    model::{FailureKind, Phase},
    throttle::Permit,
};

/// The actor of one attempt. It does the IO, and leaves the decisions about the running pi to `Run`.
struct Worker {
    context: Rc<AttemptContext>,
    shared_services: SharedServices,
    run: Run,
    stage: Stage,
    /// Decides when the job's summary line is sent to the batch.
    publisher: Publisher,
    /// The time spent in each phase, for the outcome.
    laps: Laps,
    /// The times of each model call and tool call, for the outcome.
    steps: Steps,
    /// Wakes the worker at its next deadline.
    alarm: Alarm,
    /// The attempt's permit to run, which counts towards `maxWorkers`.
    start_permit: Rc<Permit>,
    /// The permit of the model call that waits or is in flight.
    call_permit: Option<Permit>,
    /// Where the outcome goes. It is `None` once that has been sent.
    done: Option<oneshot::Sender<Outcome>>,
}

/// How far an attempt is.
enum Stage {
    /// pi has yet to start. This holds the steering that came before pi was there to take it.
    Preparing(Vec<Command>),
    Running(Box<Child>),
    /// pi has left the attempt, or was never needed, and the outcome is being worked out.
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
        start_permit: Rc<Permit>,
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
            start_permit,
            call_permit: None,
            done: Some(done),
        }
    }

    /// Carries out what the run has decided, and sets the alarm for its next deadline.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let now = self.shared_services.clock.now();
        for effect in self.run.advance(now) {
            self.carry_out(effect, ctx);
        }
        // Only a running pi has phases, a summary line and deadlines.
        let Stage::Running(child) = &mut self.stage else { return };
        if self.laps.is_waiting() {
            self.steps.restart_open_call(self.shared_services.clock.both().at);
        }
        self.laps.follow(&self.run, now);
        let headline = self.run.headline(now);
        child.log_activity(&headline.activity);
        if self.publisher.offer(&headline, now) {
            self.context.tell(Update::Doing(headline));
        }
        let deadlines = [self.run.deadline(now), self.publisher.deadline()];
        let next = deadlines.into_iter().flatten().min();
        self.alarm.set(next, now, ctx, |worker: &mut Self, ctx| {
            worker.alarm.rang();
            worker.advance(ctx);
        });
    }

    /// Goes on to judging once pi's session is over. `idle` is its process, if that lives on for another job.
    fn session_ended(&mut self, exit: Exit, idle: Option<PiProcess>, ctx: &mut Context<Self>) {
        self.run.on_exit(&exit);
        self.advance(ctx);
        let Stage::Running(child) = std::mem::replace(&mut self.stage, Stage::Judging) else {
            return;
        };
        let Child {
            traces, kind, spilled, ..
        } = *child;
        remove_spilled_outputs(&spilled);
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
        self.call_permit = None;
        self.start_permit.under_way();
        self.laps.enter(Phase::Checks, self.shared_services.clock.now());
        self.context.tell(Update::RunEnded);
        let outcome = self.outcome_before_judging(exit);
        let end = self.run.end.clone().unwrap_or(End::Interrupted);
        let last_turn = self.run.last_turn.clone();
        let context = Rc::clone(&self.context);
        let judging = async move {
            if let Some(idle_pis) = &context.executor.idle_pis
                && let Some((kind, pi_process)) = idle
            {
                idle_pis.keep(kind, pi_process, &context).await;
            }
            judge::judge(context, traces, end, last_turn, outcome).await
        };
        ctx.spawn(
            judging
                .into_actor(self)
                .map(|outcome, worker, ctx| worker.conclude(outcome, ctx)),
        );
    }

    /// The parts of the outcome that the run alone decides: the model's last words, pi's exit and the last failure.
    fn outcome_before_judging(&self, exit: Option<Exit>) -> Outcome {
        let settings = &self.context.spec.settings;
        let logs_were_capped = exit.as_ref().is_some_and(|exit| exit.logs_capped);
        let mut outcome = Outcome {
            final_text: self.run.last_words(),
            exit,
            ..Outcome::default()
        };

        if logs_were_capped {
            let warning = format!("its logs were capped at limits.logSize ({})", settings.limits.log_size);
            outcome.warnings.push(warning.into());
        }
        if let Some(turn) = &self.run.last_turn {
            outcome.stop_reason = json!(turn.stop_reason).as_str().map(str::to_owned);
        }
        if let Some(failure) = &self.run.failure {
            outcome.is_unexplained = failure.class == FailureClass::Unknown;
            outcome.needs_login = failure.class == FailureClass::DeadLogin;
            outcome.http_status = failure.status;
            // The throttle does its own waiting, so only quota's reset is news to the batch then.
            if !settings.throttle.enabled || matches!(self.run.end, Some(End::OutOfQuota(_))) {
                outcome.retry_after = failure.wait;
            }
        }
        outcome
    }

    /// Adds the run's warnings and times to the outcome, sends it, and stops the actor.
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

/// Removes the temporary files in which pi has kept long outputs. A file that is not named as pi names them stays.
fn remove_spilled_outputs(paths: &[PathBuf]) {
    for path in paths {
        let name = path.file_name().unwrap_or_default();
        if name.to_string_lossy().starts_with("pi-bash-") {
            let _ = std::fs::remove_file(path);
        }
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
            Output::Released(exit, pi_process) => return self.session_ended(exit, Some(*pi_process), ctx),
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
            // The run can only stop pi. Commands and git, which run before and after it, are stopped by the token.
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
