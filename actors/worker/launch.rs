//! The worker's first steps: its folders, a look at a contract that may hold already, and a pi with its prompt.

use std::{collections::BTreeSet, path::PathBuf, rc::Rc, sync::Arc};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures_util::stream::poll_fn;

use super::{
    Outcome, Stage, Worker,
    child::Child,
    context::{AttemptContext, Footprint},
    guard::ContractGuard,
    judge,
    prepare::{self, Opening, Prepared},
    run::End,
    spares::Kind,
    tracer::Tracer,
    workplace::Workplace,
    workspace,
};
use crate::{
    adapters::{
        git,
        pi::{Command, Instance, Invocation, Session},
    },
    model::{Act, ErrorCode, FailureKind, Result, Role},
};

/// All that a reviewer has.
const READERS: [&str; 4] = ["read", "grep", "find", "ls"];

impl Worker {
    pub(super) fn prepare(&mut self, ctx: &mut Context<Self>) {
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

    fn launch(&mut self, prepared: Result<Option<Prepared>>, ctx: &mut Context<Self>) {
        let Prepared { opening, boundary, git, baseline, workspace, settled, may_be_met } = match prepared {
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
            return self.start_pi(footprint, opening, ctx);
        }
        let checking = async move { (judge::already_met(&context, &footprint).await, footprint) };
        ctx.spawn(checking.into_actor(self).map(|(met, footprint), worker, ctx| match met {
            Some(outcome) => worker.conclude(outcome, ctx),
            None => worker.start_pi(footprint, opening, ctx),
        }));
    }

    /// Unless the run is over before it has begun.
    fn start_pi(&mut self, footprint: Footprint, opening: Opening, ctx: &mut Context<Self>) {
        if self.run.end.is_some() {
            return self.judge(footprint, None, None, ctx);
        }
        let (context, invocation) = (Rc::clone(&self.context), self.invocation(opening.system_prompt.clone()));
        let kind = Kind::of(&context, &invocation);
        let starting = async move {
            if let Some(spares) = &context.host.spares
                && let Some(instance) = spares.take(kind, &invocation, &context).await
            {
                return Ok(instance);
            }
            Instance::start(&context.workplace().for_pi(&context.launcher), &invocation).await
        };
        // The worker hears nothing meanwhile, so an order finds pi either not begun or running.
        ctx.wait(starting.into_actor(self).map(move |started, worker, ctx| match started {
            Ok(instance) => worker.attend(instance, kind, opening, footprint, ctx),
            Err(cause) => {
                worker.run.break_off(FailureKind::LaunchError, format!("cannot start pi ({cause})"));
                worker.judge(footprint, None, None, ctx);
            }
        }));
    }

    fn attend(
        &mut self,
        instance: Instance,
        kind: Option<Kind>,
        opening: Opening,
        footprint: Footprint,
        ctx: &mut Context<Self>,
    ) {
        let Opening { prompts, prompt, logs, activity, .. } = opening;
        let context = Rc::clone(&self.context);
        let (session, mut outputs) = Session::of(instance, &context.launcher, logs);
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
            kind,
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

    fn invocation(&self, system_prompt: PathBuf) -> Invocation {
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
            system_prompt: Some(system_prompt),
            is_bare: !spec.is_on_the_job(),
            trust_project: self.context.host.trust_project && spec.is_on_the_job(),
            ..self.context.host.invocation()
        }
    }
}
