//! The worker actor: one per attempt. It owns one pi child, from the attempt's folder to its outcome, and never
//! touches the store.

mod child;
mod confinement;
mod context;
mod dialogs;
mod environment;
mod estimate;
mod evidence;
mod guard;
mod headline;
mod host;
mod inputs;
mod judge;
mod landing_limits;
mod laps;
mod loops;
mod messages;
mod prepare;
mod protected;
mod review;
mod run;
mod stall;
mod steps;
mod test_audit;
mod thought;
mod tracer;
mod unseen_work;
mod workplace;
mod workspace;

use std::{collections::BTreeSet, path::PathBuf, rc::Rc, sync::Arc};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, StreamHandler, WrapFuture};
use futures_util::stream::poll_fn;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

pub(crate) use inputs::{Input, Inputs, write_inputs};
pub(crate) use messages::{
    AttemptSpec, Conclusion, Headline, Judging, Order, Outcome, Progress, QueueSpec, StartAttempt, Update,
};

pub(crate) use confinement::{Confinement, Place};
pub(crate) use context::SharedServices;
pub(crate) use host::Host;
#[cfg(feature = "temporal")]
pub(crate) use prepare::Inheritance;
pub(crate) use review::ReviewSpec;

use crate::adapters::pi::Logs;
use crate::{
    acceptance::Ending,
    adapters::{
        artifacts::CappedLog,
        clock::Alarm,
        git::{self, Supervision},
        pi::{Ask, Command, Exit, FailureClass, Invocation, Output, Record, Reply, Session},
        process,
        prompts::Prompts,
    },
    model::{Act, ErrorCode, FailureKind, Phase, Result, Role, Trace},
    throttle::{Lane, Permit, PermitRequest},
};
use child::Child;
use context::{AttemptContext, Footprint};
use guard::ContractGuard;
use headline::Publisher;
use laps::Laps;
use prepare::Prepared;
use run::{Effect, End, Run};
use steps::Steps;
use tracer::Tracer;
use workplace::Workplace;

/// All that a reviewer has.
const READERS: [&str; 4] = ["read", "grep", "find", "ls"];

/// Runs one attempt, and tells the batch how it ended. A panic in the worker fails this attempt and nothing else.
pub(crate) async fn attempt(start: StartAttempt, shared_services: SharedServices) {
    let StartAttempt { spec, host, folder, permit, mut orders, progress } = start;
    let launcher = host.launcher(&spec.cwd, &folder.0, &spec.limits, &shared_services.hurry);
    let (stop, orphaned, workplace) = Default::default();
    let git = Supervision::new(&host.own_env, &spec.limits, &folder.0, &shared_services.hurry).until(&stop);
    let (spec, host) = (Arc::new(spec), Arc::new(host));
    let context = Rc::new(AttemptContext {
        spec,
        folder,
        launcher,
        workplace,
        git,
        host: Arc::clone(&host),
        batch: progress,
        stop,
        orphaned,
    });
    let (done, outcome) = oneshot::channel();
    let mut ctx = Context::new();
    // It counts towards `maxWorkers` until the batch has heard the outcome.
    let seat = Rc::new(permit);
    let worker = Worker::new(Rc::clone(&context), shared_services, Rc::clone(&seat), done);
    ctx.add_stream(poll_fn(move |cx| orders.poll_recv(cx)));
    let crash = actix::spawn(ctx.into_future(worker)).await.err();
    let outcome = match outcome.await {
        Ok(outcome) => outcome,
        Err(_) => {
            let reason = format!(
                "the worker actor crashed: {}",
                crash.map_or_else(|| "it stopped".into(), |crash| crash.to_string())
            );
            tracing::error!(attempt = %context.spec.id(), reason);
            context.sweep().await;
            Outcome::failed(FailureKind::WorkerIncomplete, reason, true)
        }
    };
    context.tell(Update::Finished(Box::new(leave(&context, outcome).await)));
}

/// Once all of the attempt's commands have ended: records what they did to the checkout, and tidies up after them.
async fn leave(context: &AttemptContext, mut outcome: Outcome) -> Outcome {
    let host = Arc::clone(&context.host);
    let (spec, folder, supervision) = (Arc::clone(&context.spec), context.folder.clone(), context.git.clone());
    let workplace = context.workplace.get().map(|place| (place.confinement.clone(), place.checkout.clone()));
    if spec.queue.is_some() {
        process::sweep(vec![Supervision::mark(&folder.0)], &context.launcher.grace).await;
    }
    git::call(move || {
        outcome.is_saved = spec.queue.as_ref().is_some_and(workspace::is_saved);
        let Some((confinement, root)) = workplace else { return outcome };
        confinement.tidy();
        let looked = host.checkout.as_ref().zip(root).map_or(Ok(false), |(checkout, root)| {
            checkout.look(&root, &supervision)?;
            checkout.has_put_back(&outcome.changed, &supervision)
        });
        outcome.may_have_undone_work = looked == Ok(true);
        // The next look finds the same changes.
        looked.and(folder.mend()).unwrap_or_else(|error| tracing::debug!(attempt = %spec.id(), %error, "in leaving"));
        outcome
    })
    .await
}

struct Worker {
    context: Rc<AttemptContext>,
    shared_services: SharedServices,
    run: Run,
    stage: Stage,
    publisher: Publisher,
    laps: Laps,
    steps: Steps,
    alarm: Alarm,
    seat: Rc<Permit>,
    call: Option<Permit>,
    done: Option<oneshot::Sender<Outcome>>,
}

enum Stage {
    /// With the steering that came before pi was there to take it.
    Preparing(Vec<Command>),
    Running(Box<Child>),
    Judging(Option<oneshot::Sender<Vec<Trace>>>),
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let (context, host) = (Rc::clone(&self.context), Arc::clone(&self.context.host));
        let preparing = async move {
            let (spec, folder, supervision) = (Arc::clone(&context.spec), context.folder.clone(), context.git.clone());
            let shared = Arc::new((spec, host, folder, supervision));
            let parts = Arc::clone(&shared);
            let workplace = git::call(move || Workplace::prepare(&parts.0, &parts.1, &parts.2, &parts.3)).await?;
            context.workplace.get_or_init(|| workplace);
            let opened = match &context.spec.queue {
                Some(queue) => match workspace::open(&context, queue).await {
                    Ok(Some(opened)) => Some(opened),
                    halted => {
                        context.sweep().await;
                        return halted.map(|_| None);
                    }
                },
                None => None,
            };
            git::call(move || prepare::prepare(&shared.0, &shared.1, &shared.2, opened, &shared.3)).await.map(Some)
        };
        ctx.spawn(preparing.into_actor(self).map(|prepared, worker, ctx| worker.launch(prepared, ctx)));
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
        let (run, stage, publisher) = (Run::new(&context.spec, now), Stage::Preparing(Vec::new()), Publisher::new(now));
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

    fn launch(&mut self, prepared: Result<Option<Prepared>>, ctx: &mut Context<Self>) {
        let Prepared { prompts, prompt, boundary, logs, activity, git, baseline, workspace, settled, may_be_met } =
            match prepared {
                Ok(Some(prepared)) => prepared,
                Ok(None) => return self.conclude(Outcome::default(), ctx),
                Err(error) if error.code == ErrorCode::Stopped => return self.conclude(Outcome::default(), ctx),
                Err(error) => {
                    return self.conclude(Outcome::failed(FailureKind::LaunchError, error.message, true), ctx);
                }
            };
        let context = Rc::clone(&self.context);
        let spec = &context.spec;
        if let Some(Err(error)) = baseline.as_ref().filter(|_| spec.contract.limits_writes() && self.run.end.is_none())
        {
            return self.conclude(
                Outcome::failed(FailureKind::AuditFailed, format!("its writes could not be audited: {error}"), false),
                ctx,
            );
        }
        let root = git.as_ref().map(|git| git.root.clone()).or(context.workplace().checkout.clone());
        let tracer = Tracer::new(spec, root, context.batch.clone());
        let open = vec![tracer.open(Act::Run {
            cwd: spec.cwd.clone(),
            paths: spec.contract.allowed_write_paths.clone().unwrap_or_default(),
            forbidden: spec.contract.forbidden_write_paths.clone(),
        })];
        let baseline = baseline.map(|baseline| baseline.map(Arc::new));
        let footprint = Footprint {
            boundary,
            git,
            baseline,
            workspace,
            tracer,
            open,
            written: BTreeSet::new(),
            ran_a_shell: settled.is_some(),
            refusals: Vec::new(),
        };
        if let Some(settled) = settled.filter(|_| self.run.end.is_none()) {
            (self.run.end, self.run.last_turn) = (Some(End::Judge(settled.ending)), settled.last_turn);
        }
        if !may_be_met || self.run.end.is_some() {
            return self.start_pi(footprint, (prompts, prompt), (logs, activity), ctx);
        }
        let checking = async move { (judge::already_met(&context, &footprint).await, footprint) };
        ctx.spawn(checking.into_actor(self).map(|(met, footprint), worker, ctx| match met {
            Some(outcome) => worker.conclude(outcome, ctx),
            None => worker.start_pi(footprint, (prompts, prompt), (logs, activity), ctx),
        }));
    }

    /// Unless the run is over before it has begun.
    fn start_pi(
        &mut self,
        footprint: Footprint,
        (prompts, prompt): (Prompts, String),
        (logs, activity): (Logs, CappedLog),
        ctx: &mut Context<Self>,
    ) {
        if self.run.end.is_some() {
            return self.judge(footprint, None, ctx);
        }
        let context = &self.context;
        let (launcher, invocation) = (context.workplace().for_pi(&context.launcher), self.invocation());
        let starting = async move { Session::start(&launcher, &invocation, logs).await };
        // The worker hears nothing meanwhile, so an order finds pi either not begun or running.
        ctx.wait(starting.into_actor(self).map(|started, worker, ctx| match started {
            Ok(started) => worker.attend(started, (prompts, prompt), footprint, activity, ctx),
            Err(cause) => {
                worker.run.break_off(FailureKind::LaunchError, format!("cannot start pi ({cause})"));
                worker.judge(footprint, None, ctx);
            }
        }));
    }

    fn attend(
        &mut self,
        (session, mut outputs): (Session, mpsc::Receiver<Output>),
        (prompts, prompt): (Prompts, String),
        footprint: Footprint,
        activity: CappedLog,
        ctx: &mut Context<Self>,
    ) {
        let context = Rc::clone(&self.context);
        let (spec, folder, boundary) = (&context.spec, &context.folder, footprint.boundary.clone());
        self.run.launched(self.shared_services.clock.now());
        ctx.add_stream(poll_fn(move |cx| outputs.poll_recv(cx)));
        session.send(&Command::Prompt(prompt));
        if let Stage::Preparing(early) = &self.stage {
            early.iter().for_each(|command| session.send(command));
        }
        let checkout = spec.queue.as_ref().map(|queue| (queue.setup.root.clone(), queue.worktree.clone()));
        let own_files = [folder.notes(), folder.report()];
        let guard = ContractGuard {
            contract: spec.contract.clone(),
            finder: spec.finder.clone(),
            boundary,
            prompts,
            cwd: spec.cwd.clone(),
            checkout,
            own_files,
        };
        let (tools, spilled, logged) = Default::default();
        let untold = Some(footprint.tracer.open(Act::Untold));
        self.stage = Stage::Running(Box::new(Child {
            session,
            guard: Arc::new(guard),
            was_reminded: false,
            footprint,
            tools,
            spilled,
            untold,
            log: activity,
            logged,
        }));
        self.advance(ctx);
    }

    fn invocation(&self) -> Invocation {
        let AttemptContext { spec, folder, .. } = &*self.context;
        // pi's list is either all names, or all changes to its default, which has our tool already.
        let with_report = |tools: &Vec<String>| {
            let changes = tools.first().is_some_and(|tool| tool.starts_with(['+', '-']));
            let kept = tools.iter().filter(|tool| *tool != "-job_report").cloned();
            kept.chain([if changes { "+job_report" } else { "job_report" }.to_owned()]).collect()
        };
        Invocation {
            model: Some(spec.model.to_string()),
            thinking: spec.model.thinking,
            tools: if spec.role == Role::Review {
                Some(READERS.map(Into::into).into())
            } else {
                spec.tools.as_ref().map(with_report)
            },
            session: Some(folder.session()),
            system_prompt: Some(folder.system_prompt()),
            is_bare: !spec.is_on_the_job(),
            trust_project: self.context.host.trust_project && spec.is_on_the_job(),
            ..self.context.host.invocation()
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
                format!("{}\n", json!({"at": jiff::Timestamp::now(), "activity": headline.activity})).as_bytes(),
            );
            child.logged.clone_from(&headline.activity);
        }
        if self.publisher.offer(&headline, now) {
            self.context.tell(Update::Doing(headline));
        }
        let next = self.run.deadline(now).into_iter().chain(self.publisher.deadline()).min();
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
                let lane = Lane { model: context.spec.model.to_string(), config: context.spec.throttle };
                let (permit, answer) =
                    Permit::ask(&self.shared_services.throttle, PermitRequest::Call { lane, caller });
                self.call = Some(permit);
                ctx.spawn(answer.into_actor(self).map(|answer, worker, ctx| {
                    answer.into_iter().for_each(|answer| worker.run.on_permit(answer));
                    worker.advance(ctx);
                }));
            }
            (Effect::CallAdmitted, _) => self.call.iter().for_each(Permit::under_way),
            (Effect::TellThrottle(reading), _) => self.call.iter().for_each(|permit| permit.tell(reading.clone())),
            (Effect::ReturnPermit(end), _) => self.call.take().into_iter().for_each(|permit| permit.give_back(end)),
            (Effect::SampleCpu, _) => {
                ctx.spawn(process::cpu_time(context.launcher.mark.clone()).into_actor(self).map(
                    |used, worker, ctx| {
                        worker.run.on_cpu(used, worker.shared_services.clock.now());
                        worker.advance(ctx);
                    },
                ));
            }
            (Effect::Send(command), Stage::Preparing(early)) => early.push(command),
            (Effect::Send(command), Stage::Running(child)) => child.session.send(&command),
            (Effect::ReplyAgain(id, prompt), Stage::Running(child)) => {
                child.session.send(&Command::Reply(id, Reply::Again(child.guard.prompts.fill(prompt, &[]))))
            }
            // The worker hears nothing meanwhile, so the report is in place before the attempt can be judged.
            (Effect::Consult(id, ask @ (Ask::Report { .. } | Ask::Settle)), Stage::Running(child)) => {
                ctx.wait(child.consult_on_the_report(ask, &context).into_actor(self).map(|reply, worker, _| {
                    if let Stage::Running(child) = &mut worker.stage {
                        child.was_reminded |= matches!(reply, Reply::Again(_));
                        child.session.send(&Command::Reply(id, reply));
                    }
                }));
            }
            (Effect::Consult(id, ask), Stage::Running(child)) => {
                let reply = child.consult(ask, &context);
                child.session.send(&Command::Reply(id, reply));
            }
            (Effect::ToolEnded { call, failed, spilled, denials }, Stage::Running(child)) => {
                let explain = |denial: &String| context.workplace().confinement.explain(denial, &context.spec.cwd);
                denials.iter().for_each(|denial| child.footprint.note_refusal(explain(denial)));
                child.tool_ended(&call, failed, spilled, &context)
            }
            (Effect::End { settled: false }, Stage::Running(child)) => child.session.stop(),
            (Effect::End { settled: true }, Stage::Running(child)) => {
                child.session.close();
                if self.run.end == Some(End::Judge(Ending::Settled)) {
                    // Without this file, an interruption during the checks would only cost one more call.
                    let _ =
                        std::fs::write(context.folder.settled(), json!(self.run.run_end(Ending::Settled)).to_string());
                }
            }
            (_, Stage::Preparing(_) | Stage::Judging(_)) => {}
        }
    }

    fn exited(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        self.run.on_exit(&exit);
        self.advance(ctx);
        let Stage::Running(child) = std::mem::replace(&mut self.stage, Stage::Judging(None)) else { return };
        let Child { mut footprint, tools, spilled, untold, .. } = *child;
        // A program that never tells of its tools may have run anything.
        footprint.ran_a_shell |= untold.is_some();
        footprint.open.extend(tools.into_values().map(|(trace, _)| trace).chain(untold));
        let is_pis =
            |path: &&PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("pi-bash-"));
        spilled.iter().filter(is_pis).for_each(|path| drop(std::fs::remove_file(path)));
        self.judge(footprint, Some(exit), ctx);
    }

    fn judge(&mut self, footprint: Footprint, exit: Option<Exit>, ctx: &mut Context<Self>) {
        let (traces, traces_arrive) = oneshot::channel();
        (self.stage, self.call) = (Stage::Judging(Some(traces)), None);
        self.seat.under_way();
        self.laps.enter(Phase::Checks, self.shared_services.clock.now());
        self.context.tell(Update::RunEnded);
        let Run { last_turn, failure, end, .. } = &self.run;
        let capped = exit
            .as_ref()
            .filter(|exit| exit.logs_capped)
            .map(|_| format!("its logs were capped at limits.logSize ({})", self.context.spec.limits.log_size));
        let outcome = Outcome {
            final_text: last_turn.as_ref().map(|turn| turn.text.clone()).unwrap_or_default(),
            stop_reason: last_turn.as_ref().and_then(|turn| json!(turn.stop_reason).as_str().map(str::to_owned)),
            is_unexplained: failure.as_ref().is_some_and(|failure| failure.class == FailureClass::Unknown),
            http_status: failure.as_ref().and_then(|failure| failure.status),
            // The throttle does its own waiting, so only quota's reset is news to the batch then.
            retry_after: failure
                .as_ref()
                .and_then(|failure| failure.wait)
                .filter(|_| !self.context.spec.throttle.enabled || matches!(end, Some(End::OutOfQuota(_)))),
            warnings: capped.into_iter().map(Into::into).collect(),
            exit,
            ..Outcome::default()
        };
        let run = (end.clone().unwrap_or(End::Interrupted), last_turn.clone());
        let judging = judge::judge(Rc::clone(&self.context), footprint, run, traces_arrive, outcome);
        ctx.spawn(judging.into_actor(self).map(|outcome, worker, ctx| worker.conclude(outcome, ctx)));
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
        if let (Output::Record(Record::Ask { ask: Ask::Permit(_), .. }), Stage::Running(child)) =
            (&output, &mut self.stage)
        {
            child.untold.take().into_iter().for_each(tracer::OpenTrace::withdraw);
        }
        match output {
            Output::Record(record) => {
                let now = self.shared_services.clock.both();
                self.steps.see(&record, now.at);
                self.run.on_record(record, now);
            }
            Output::Unreadable(why) => self.run.break_off(FailureKind::WorkerIncomplete, why),
            Output::Exited(exit) => return self.exited(exit, ctx),
        }
        self.advance(ctx);
    }

    fn finished(&mut self, _: &mut Context<Self>) {
        assert!(!matches!(self.stage, Stage::Running(_)), "pi's output ended without its exit");
    }
}

impl StreamHandler<Order> for Worker {
    fn handle(&mut self, order: Order, ctx: &mut Context<Self>) {
        match (&order, &mut self.stage) {
            (Order::Traces(traces), Stage::Judging(waiting)) => {
                waiting.take().into_iter().for_each(|waiting| drop(waiting.send(traces.clone())))
            }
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

    /// The batch is gone, so no trace will come and no outcome will be heard.
    fn finished(&mut self, ctx: &mut Context<Self>) {
        self.run.on_order(Order::Interrupt, self.shared_services.clock.now());
        self.context.stop.cancel();
        self.context.orphaned.cancel();
        self.advance(ctx);
    }
}
