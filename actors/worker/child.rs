//! A worker's dealings with its running pi: what its tools may do, and what they have done.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures_util::future::LocalBoxFuture;

use super::{
    context::{AttemptContext, RunTraces},
    guard::ContractGuard,
    idle_pis::Kind,
    workplace::Workplace,
};
use crate::{
    acceptance::ReportFile,
    adapters::{
        artifacts::CappedLog,
        blocking, files, git,
        pi::{Ask, Reply, Session},
        prompts::Prompt,
        sandbox::Access,
    },
    model::{Size, secret::Mask},
    tree::JobPath,
};

/// The reply to a request of our extension inside pi, which may be ready now or later.
pub(super) enum Consulted {
    Now(Reply),
    /// The reply needs the disk, and so is made off the actors' thread.
    Later(LocalBoxFuture<'static, Reply>),
}

/// What a worker has while pi runs.
pub(super) struct Child {
    pub session: Session,
    /// The kind of this pi, if it may go on to another job.
    pub kind: Option<Kind>,
    pub guard: Arc<ContractGuard>,
    /// Whether the model has been reminded of a missing report, which happens only once.
    pub was_reminded: bool,
    /// Whether the model has been shown the mask in place of a secret. From then on a write or a shell call with the
    /// mask's text is refused, so that the mask cannot replace a real value.
    pub has_masked: bool,
    pub traces: RunTraces,
    /// The file of each open call of `write` or `edit`, by the call's id.
    pub writes: HashMap<String, PathBuf>,
    /// The temporary files in which pi has kept long outputs.
    pub spilled: Vec<PathBuf>,
    /// The attempt's log of what pi has been doing.
    pub activity_log: CappedLog,
    /// The latest entry of that log.
    pub logged_activity: String,
}

impl Child {
    /// Adds what pi is doing to the log, if it has changed.
    pub(super) fn log_activity(&mut self, activity: &str) {
        if activity != self.logged_activity {
            let entry = serde_json::json!({"at": jiff::Timestamp::now(), "activity": activity});
            self.activity_log.write(format!("{entry}\n").as_bytes());
            activity.clone_into(&mut self.logged_activity);
        }
    }

    /// Answers a request of our extension about a read, a tool call, or text that is to be masked.
    pub(super) fn consult(&mut self, ask: Ask, context: &AttemptContext) -> Consulted {
        let Workplace { confinement, view, .. } = context.workplace();
        let stored = |path| view.stored(JobPath::given(path));
        match ask {
            Ask::Read { path, search } => {
                let path = files::real(&stored(path));
                let refusal = self.guard.refuse_read(&path, search, confinement);
                if refusal.is_some() {
                    self.traces.note_refusal(confinement.explain_read(&path));
                }
                Consulted::Now(refusal.map_or(Reply::GO, Reply::Refuse))
            }
            Ask::Mask { texts } => Consulted::Now(self.mask(&texts, context.executor.env.secrets.mask())),
            Ask::Tool {
                call, path, has_mask, ..
            } => self.consult_on_a_tool(call, path.map(stored), has_mask, context),
            Ask::Report { .. } | Ask::Settle | Ask::Classifier { .. } => Consulted::Now(Reply::GO),
            Ask::Permit(_) | Ask::Failed(_) | Ask::CompactionFailed | Ask::TurnEnded => Consulted::Now(Reply::GO),
        }
    }

    /// Replies with the texts masked, or with a plain go-ahead if they hold no secret.
    fn mask(&mut self, texts: &[String], mask: &Mask) -> Reply {
        let mut masked = texts.to_vec();
        for text in &mut masked {
            mask.apply_to(text);
        }
        if masked == texts {
            return Reply::GO;
        }
        self.has_masked = true;
        Reply::Go(serde_json::json!(masked).to_string())
    }

    /// Decides whether a tool call may go on. `path` is the file of a `write` or an `edit`, and a shell call has none.
    fn consult_on_a_tool(
        &mut self,
        call: String,
        path: Option<PathBuf>,
        has_mask: bool,
        context: &AttemptContext,
    ) -> Consulted {
        let workplace = context.workplace();
        let secrets = context.executor.env.secrets.clone();
        let confinement = &workplace.confinement;
        if path.as_ref().is_some_and(|path| self.guard.is_own(path)) {
            return Consulted::Now(Reply::GO);
        }
        let mask_refusal = Reply::Refuse(self.guard.prompts.fill(Prompt::MaskRefused, &[]));
        if has_mask && self.has_masked {
            return Consulted::Now(mask_refusal);
        }
        let Some(path) = path else {
            let before_shell = workplace.before_shell(context.launcher.tag.clone());
            let reply = move || before_shell().map_or_else(|error| Reply::Refuse(error.message), Reply::Go);
            return match confinement.needs_port_scan() {
                true => Consulted::Later(Box::pin(blocking(reply))),
                false => Consulted::Now(reply()),
            };
        };
        if let Some(refusal) = self.guard.refuse_write(&path, confinement) {
            if confinement.access(&path).is_some_and(|access| access != Access::Write) {
                self.traces.note_refusal(confinement.explain_write(&path));
            }
            return Consulted::Now(Reply::Refuse(refusal));
        }
        self.writes.insert(call, path.clone());
        let tree = context.tree.get();
        let tree_to_tell = tree.filter(|tree| tree.needs_before_write(&path)).cloned();
        if tree_to_tell.is_none() && !has_mask {
            return Consulted::Now(Reply::GO);
        }
        Consulted::Later(Box::pin(git::call(move || {
            // An earlier attempt may have shown the model this file, with the mask in place of a secret.
            let content = || files::read_regular_file(&path, Size(16 << 20)).unwrap_or_default();
            if has_mask && !secrets.found_in(&content()).is_empty() {
                return mask_refusal;
            }
            if let Some(tree) = tree_to_tell
                && let Err(error) = tree.before_write(&path)
            {
                return Reply::Refuse(error.message);
            }
            Reply::GO
        })))
    }

    /// Answers a report, or the end of a run that may lack one. A report may have megabytes, so it is checked and
    /// written, or read, off the actors' thread.
    pub(super) fn consult_on_the_report(
        &self,
        ask: Ask,
        last_words: String,
        context: &AttemptContext,
    ) -> impl Future<Output = Reply> + use<> {
        let may_be_giving_up = context.spec.rests_on_its_word() && self.traces.written.is_empty();
        let guard = Arc::clone(&self.guard);
        let spec = Arc::clone(&context.spec);
        let file = context.folder.report();
        let was_reminded = self.was_reminded;
        blocking(move || {
            let Ask::Report { report } = ask else {
                let seems_to_give_up = may_be_giving_up && crate::acceptance::says_it_failed(&last_words);
                let is_dealt_with = || was_reminded || ReportFile::read(&file).valid().is_some();
                return guard
                    .reminder(seems_to_give_up, is_dealt_with)
                    .map_or(Reply::GO, Reply::Again);
            };
            let (reply, accepted) = guard.take_report(&report);
            if let Some(report) = accepted
                && let Err(error) = ReportFile::write(&file, &spec.job.of_job(), &spec.id(), &report)
            {
                return Reply::Refuse(error.message);
            }
            reply
        })
    }

    /// Notes the file that a tool call has written, and the one in which pi has kept its output.
    pub(super) fn tool_ended(&mut self, call: &str, failed: bool, spilled: Option<PathBuf>) {
        self.spilled.extend(spilled);
        if let Some(path) = self.writes.remove(call)
            && !failed
        {
            self.traces.written.insert(path);
        }
    }
}
