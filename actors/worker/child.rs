//! A worker's dealings with its running pi: what its tools may do, and what they have done.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures_util::future::LocalBoxFuture;

use super::{
    context::{AttemptContext, Footprint},
    guard::ContractGuard,
    spares::Kind,
    workplace::Workplace,
};
use crate::{
    acceptance::ReportFile,
    adapters::{
        artifacts::CappedLog,
        blocking, git,
        pi::{Ask, Reply, Session},
        prompts::Prompt,
        sandbox::Access,
    },
    tree::JobPath,
};

/// The answer to one of pi's questions.
pub(super) enum Consulted {
    Now(Reply),
    /// It needs the disk, and so is made off the actors' thread.
    Later(LocalBoxFuture<'static, Reply>),
}

/// What a worker has while pi runs.
pub(super) struct Child {
    pub session: Session,
    /// If pi may go on to another job.
    pub kind: Option<Kind>,
    pub guard: Arc<ContractGuard>,
    /// It is asked for a missing report once.
    pub was_reminded: bool,
    pub footprint: Footprint,
    /// Each open call of `write` or `edit`, with its file.
    pub writes: HashMap<String, PathBuf>,
    pub spilled: Vec<PathBuf>,
    pub log: CappedLog,
    pub logged: String,
}

impl Child {
    pub(super) fn consult(&mut self, ask: Ask, context: &AttemptContext) -> Consulted {
        let Workplace { confinement, view, .. } = context.workplace();
        let stored = |path| view.stored(JobPath::given(path));
        match ask {
            Ask::Read { path, search } => Consulted::Now(
                self.guard
                    .refuse_read(&stored(path), search, confinement)
                    .map_or(Reply::GO, Reply::Refuse),
            ),
            Ask::Tool {
                call, path, has_mask, ..
            } => self.consult_on_a_tool(call, path.map(stored), has_mask, context),
            Ask::Report { .. } | Ask::Settle | Ask::Classifier { .. } => Consulted::Now(Reply::GO),
            Ask::Permit(_) | Ask::Failed(_) | Ask::CompactionFailed | Ask::TurnEnded => Consulted::Now(Reply::GO),
        }
    }

    /// Only `write` and `edit` name a file.
    fn consult_on_a_tool(
        &mut self,
        call: String,
        path: Option<PathBuf>,
        has_mask: bool,
        context: &AttemptContext,
    ) -> Consulted {
        let Workplace {
            confinement,
            before_shell,
            ..
        } = context.workplace();
        let go = Reply::Go(before_shell.clone());
        if path.as_ref().is_some_and(|path| self.guard.is_own(path)) {
            return Consulted::Now(go);
        }
        if has_mask {
            return Consulted::Now(Reply::Refuse(self.guard.prompts.fill(Prompt::MaskRefused, &[])));
        }
        let Some(path) = path else { return Consulted::Now(go) };
        if let Some(refusal) = self.guard.refuse_write(&path, confinement) {
            if confinement.access(&path).is_some_and(|access| access != Access::Write) {
                self.footprint.note_refusal(confinement.explain_write(&path));
            }
            return Consulted::Now(Reply::Refuse(refusal));
        }
        self.writes.insert(call, path.clone());
        match context.tree.get() {
            Some(tree) if tree.minds_a_write(&path) => {
                let tree = tree.clone();
                let noted = move || {
                    tree.before_write(&path)
                        .map_or_else(|error| Reply::Refuse(error.message), |()| go)
                };
                Consulted::Later(Box::pin(git::call(noted)))
            }
            _ => Consulted::Now(go),
        }
    }

    /// A report may have megabytes, so it is checked and written, or read, off the actors' thread.
    pub(super) fn consult_on_the_report(
        &self,
        ask: Ask,
        context: &AttemptContext,
    ) -> impl Future<Output = Reply> + use<> {
        let (guard, spec, file) = (
            Arc::clone(&self.guard),
            Arc::clone(&context.spec),
            context.folder.report(),
        );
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

    pub(super) fn tool_ended(&mut self, call: &str, failed: bool, spilled: Option<PathBuf>) {
        self.spilled.extend(spilled);
        if let Some(path) = self.writes.remove(call)
            && !failed
        {
            self.footprint.written.insert(path);
        }
    }
}
