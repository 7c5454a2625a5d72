//! The worker's first steps: its folders, a look at a contract that may hold already, and a pi with its prompt.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures_util::stream::poll_fn;

use super::{
    Outcome, Stage, Worker,
    child::Child,
    context::{AttemptContext, RunTraces},
    guard::ContractGuard,
    idle_pis::Kind,
    judge, opening,
    prepare::{self, Opening, Prepared},
    run::End,
};
use crate::{
    adapters::{
        blocking, git,
        pi::{Command, Invocation, LeanStart, PiProcess, Session},
        process::pids_with_tags,
    },
    model::{ErrorCode, FailureKind, Result, Role},
    tree::TreeSpec,
};

/// The only tools that a reviewer has.
const REVIEWER_TOOLS: [&str; 4] = ["read", "grep", "find", "ls"];

/// The user's list of tools, with `job_report` added.
fn with_the_report_tool(tools: &[String]) -> Vec<String> {
    // pi's list is either all names, or all changes to its default, which has our tool already.
    let is_a_list_of_changes = tools.first().is_some_and(|tool| tool.starts_with(['+', '-']));
    let report_tool = if is_a_list_of_changes {
        "+job_report"
    } else {
        "job_report"
    };
    let mut tools = tools.to_vec();
    tools.retain(|tool| tool != "-job_report");
    tools.push(report_tool.to_owned());
    tools
}

impl Worker {
    /// Opens the attempt's tree and lays out its folder, and then goes on to `launch`.
    pub(super) fn prepare(&mut self, ctx: &mut Context<Self>) {
        let context = Rc::clone(&self.context);
        let preparing = async move {
            let opened = opening::open(&context).await;
            if opened.is_err() {
                context.sweep().await;
            }
            let carried = opened?;
            let tree = context.tree.get().cloned();
            let spec = Arc::clone(&context.spec);
            let executor = Arc::clone(&context.executor);
            let folder = context.folder.clone();
            git::call(move || prepare::prepare(&spec, &executor, &folder, tree.as_ref(), carried)).await
        };
        ctx.spawn(
            preparing
                .into_actor(self)
                .map(|prepared, worker, ctx| worker.launch(prepared, ctx)),
        );
    }

    /// Goes on from the preparation: to the outcome if it failed or the contract holds already, and otherwise to pi.
    fn launch(&mut self, prepared: Result<Prepared>, ctx: &mut Context<Self>) {
        let Prepared {
            opening,
            contract,
            boundary,
            settled,
            can_skip_if_met,
        } = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                let outcome = match error.code {
                    ErrorCode::Stopped => Outcome::default(),
                    // The job's session tells of work that is gone, so only a person or the manager may have it go on.
                    ErrorCode::NotFound => Outcome::failed(FailureKind::WorkerIncomplete, error.message, false),
                    _ => Outcome::failed(FailureKind::LaunchError, error.message, true),
                };
                return self.conclude(outcome, ctx);
            }
        };
        let context = Rc::clone(&self.context);
        let traces = RunTraces {
            contract: Arc::new(contract),
            boundary,
            written: BTreeSet::new(),
            refusals: Vec::new(),
        };
        if let Some(settled) = settled
            && self.run.end.is_none()
        {
            self.run.end = Some(End::Judge(settled.ending));
            self.run.last_turn = settled.last_turn;
        }
        if !can_skip_if_met || self.run.end.is_some() {
            return self.start_pi(traces, opening, ctx);
        }
        let checking = async move { (judge::already_met(&context, &traces).await, traces) };
        ctx.spawn(checking.into_actor(self).map(|(met, traces), worker, ctx| match met {
            Some(outcome) => worker.conclude(outcome, ctx),
            None => worker.start_pi(traces, opening, ctx),
        }));
    }

    /// Starts a pi, or takes an idle one. A run that is over before it has begun goes straight to judging.
    fn start_pi(&mut self, traces: RunTraces, opening: Opening, ctx: &mut Context<Self>) {
        if self.run.end.is_some() {
            return self.judge(traces, None, None, ctx);
        }
        let context = Rc::clone(&self.context);
        let invocation = self.invocation(opening.system_prompt.clone());
        let kind = Kind::of(&context, &invocation);
        let starting = async move {
            // Only a new pi can let its shell onto the loopback on which `setup` has left a server.
            let has_setup = context
                .spec
                .tree
                .as_ref()
                .and_then(TreeSpec::own)
                .is_some_and(|own| !own.setup.is_empty());
            let tag = context.launcher.tag.clone();
            let has_a_server = has_setup && blocking(move || !pids_with_tags(&[tag]).is_empty()).await;
            let reusable_kind = if has_a_server { None } else { kind };
            if let Some(idle_pis) = &context.executor.idle_pis
                && let Some(pi_process) = idle_pis.take(reusable_kind, &invocation, &context).await
            {
                return Ok(pi_process);
            }
            PiProcess::start(&context.workplace().for_pi(&context.launcher), &invocation).await
        };
        // The worker hears nothing meanwhile, so an order finds pi either not begun or running.
        ctx.wait(
            starting
                .into_actor(self)
                .map(move |started, worker, ctx| match started {
                    Ok(pi_process) => worker.prompt_and_listen(pi_process, kind, opening, traces, ctx),
                    Err(cause) => {
                        worker
                            .run
                            .break_off(FailureKind::LaunchError, format!("cannot start pi ({cause})"));
                        worker.judge(traces, None, None, ctx);
                    }
                }),
        );
    }

    /// Sends a started pi its prompt, and begins to listen to it.
    fn prompt_and_listen(
        &mut self,
        pi_process: PiProcess,
        kind: Option<Kind>,
        opening: Opening,
        traces: RunTraces,
        ctx: &mut Context<Self>,
    ) {
        let Opening {
            prompts,
            prompt,
            logs,
            activity,
            ..
        } = opening;
        let context = Rc::clone(&self.context);
        let (session, mut outputs) = Session::of(pi_process, &context.launcher, logs);
        let spec = &context.spec;
        let folder = &context.folder;
        let boundary = traces.boundary.clone();
        self.run.launched(self.shared_services.clock.now());
        ctx.add_stream(poll_fn(move |cx| outputs.poll_recv(cx)));
        session.send(&Command::Prompt(prompt));
        if let Stage::Preparing(early) = &self.stage {
            for command in early.iter() {
                session.send(command);
            }
        }
        let own_files = [folder.notes(), folder.report()];
        let guard = ContractGuard {
            contract: spec.contract.clone(),
            row_expander: spec.row_expander().cloned(),
            boundary,
            prompts,
            cwd: spec.cwd.clone(),
            view: context.workplace().view.clone(),
            off_limits: context.workplace().off_limits.clone(),
            own_files,
        };
        self.stage = Stage::Running(Box::new(Child {
            session,
            kind,
            guard: Arc::new(guard),
            was_reminded: false,
            has_masked: false,
            traces,
            writes: HashMap::new(),
            spilled: Vec::new(),
            activity_log: activity,
            logged_activity: String::new(),
        }));
        self.advance(ctx);
    }

    /// How this attempt's pi is to be started, with each path as pi sees it.
    fn invocation(&self, system_prompt: PathBuf) -> Invocation {
        let AttemptContext {
            spec, folder, executor, ..
        } = &*self.context;
        let seen = |path: PathBuf| self.context.workplace().view.seen(&path).into_path();
        // pi and its extensions are the user's own files, even if they lie in the project.
        let mut command = executor.command.clone();
        if let Some(program) = command.first_mut() {
            *program = seen(PathBuf::from(&*program)).to_string_lossy().into_owned();
        }
        Invocation {
            model: Some(spec.settings.model.to_string()),
            thinking: spec.settings.model.thinking,
            tools: if spec.role() == Role::Review {
                Some(REVIEWER_TOOLS.map(Into::into).into())
            } else {
                spec.settings.tools.as_deref().map(with_the_report_tool)
            },
            command,
            lean_start: executor.lean_start.clone().map(|lean| LeanStart {
                script: seen(lean.script),
                preload: seen(lean.preload),
                ..lean
            }),
            extensions: executor
                .extensions
                .iter()
                .map(|extension| seen(extension.into()).into_os_string())
                .collect(),
            session: Some(seen(folder.session())),
            system_prompt: Some(seen(system_prompt)),
            is_bare: !spec.works_in_the_jobs_tree(),
            trust_project: executor.trust_project && spec.works_in_the_jobs_tree(),
        }
    }
}
