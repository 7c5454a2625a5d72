//! A worker's dealings with its running pi: what its tools may do, and what they have done.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use super::{
    context::{AttemptContext, Footprint},
    guard::ContractGuard,
    spares::Kind,
    tracer::{self, OpenTrace},
    workplace::Workplace,
};
use crate::{
    acceptance::{ReportFile, detaches},
    adapters::{
        artifacts::CappedLog,
        blocking, git,
        pi::{Ask, Reply, Session},
        prompts::Prompt,
        sandbox::Access,
    },
    model::Act,
};

/// What a worker has while pi runs.
pub(super) struct Child {
    pub session: Session,
    /// If pi may go on to another job.
    pub kind: Option<Kind>,
    pub guard: Arc<ContractGuard>,
    /// It is asked for a missing report once.
    pub was_reminded: bool,
    pub footprint: Footprint,
    /// Each open tool call that can write, and its file if it names one.
    pub tools: HashMap<String, (OpenTrace, Option<PathBuf>)>,
    pub spilled: Vec<PathBuf>,
    /// Open until our extension speaks. A program that stands in for pi never tells of its tools.
    pub untold: Option<OpenTrace>,
    pub log: CappedLog,
    pub logged: String,
}

impl Child {
    pub(super) fn consult(&mut self, ask: Ask, context: &AttemptContext) -> Reply {
        let Workplace { confinement, before_shell, .. } = context.workplace();
        match ask {
            Ask::Read { path, search } => {
                self.guard.refuse_read(&path, search, confinement).map_or(Reply::GO, Reply::Refuse)
            }
            Ask::Tool { has_mask: true, ref path, .. }
                if !path.as_ref().is_some_and(|path| self.guard.is_own(path)) =>
            {
                Reply::Refuse(self.guard.prompts.fill(Prompt::MaskRefused, &[]))
            }
            Ask::Tool { call, path, command, .. } => {
                if let Some((path, refusal)) =
                    path.as_ref().and_then(|path| Some((path, self.guard.refuse_write(path, confinement)?)))
                {
                    let is_the_sandboxs = confinement.access(path).is_some_and(|access| access != Access::Write);
                    self.footprint.note_refusal(confinement.explain_write(path).filter(|_| is_the_sandboxs));
                    return Reply::Refuse(refusal);
                }
                if !path.as_ref().is_some_and(|path| self.guard.is_own(path)) {
                    self.footprint.ran_a_shell |= path.is_none();
                    if command.is_some_and(|command| detaches(&command)) {
                        self.footprint.tracer.record(Act::Detached, tracer::now());
                    }
                    self.tools
                        .insert(call, (self.footprint.tracer.open(path.clone().map_or(Act::Shell, Act::Write)), path));
                }
                Reply::Go(before_shell.clone())
            }
            Ask::Report { .. } | Ask::Settle | Ask::Classifier { .. } => Reply::GO,
            Ask::Permit(_) | Ask::Failed(_) | Ask::CompactionFailed | Ask::TurnEnded => Reply::GO,
        }
    }

    /// A report may have megabytes, so it is checked and written, or read, off the actors' thread.
    pub(super) fn consult_on_the_report(
        &self,
        ask: Ask,
        context: &AttemptContext,
    ) -> impl Future<Output = Reply> + use<> {
        let (guard, spec, file) = (Arc::clone(&self.guard), Arc::clone(&context.spec), context.folder.report());
        let was_reminded = self.was_reminded;
        blocking(move || match ask {
            Ask::Report { report } => match guard.take_report(&report) {
                (reply, Some(report)) => ReportFile::write(&file, &spec.job.of_job(), &spec.id(), &report)
                    .map_or_else(|error| Reply::Refuse(error.message), |()| reply),
                (refusal, None) => refusal,
            },
            _ => guard
                .reminder(|| was_reminded || ReportFile::read(&file).valid().is_some())
                .map_or(Reply::GO, Reply::Again),
        })
    }

    pub(super) fn tool_ended(&mut self, call: &str, failed: bool, spilled: Option<PathBuf>, context: &AttemptContext) {
        self.spilled.extend(spilled);
        match self.tools.remove(call).map(|(_ended, path)| path) {
            Some(Some(path)) if !failed => drop(self.footprint.written.insert(path)),
            Some(None) if context.spec.contract.limits_writes() => self.look_for_deletions(),
            _ => {}
        }
    }

    fn look_for_deletions(&self) {
        let Footprint { git: Some(git), baseline: Some(Ok(before)), tracer, .. } = &self.footprint else { return };
        let (git, before, tracer, from) = (git.clone(), Arc::clone(before), tracer.clone(), tracer::now());
        actix::spawn(async move {
            if let Ok(missing) = git::call(move || git.missing(&before)).await {
                tracer.record(Act::Look(missing), from);
            }
        });
    }
}
