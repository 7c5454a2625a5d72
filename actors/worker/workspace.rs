//! What a worker does in a queue: gets its folder ready, and saves its work.

use std::path::PathBuf;

use super::{AttemptSpec, Headline, QueueSpec, Update, context::AttemptContext};
use crate::{
    acceptance::{OnFailure, relative, required_files, run_checks},
    adapters::{
        git::{self, Note, Repository, Saved, Saving, Supervision, WorkFolder, Workspace},
        process::Launcher,
    },
    model::{Cause, ErrorCode, IoContext, JobReport, Result, Role, text::some_of},
};

pub(super) struct Opened {
    pub workspace: Workspace,
    /// The job's earlier work was put on a new tip: its commit, and the files that conflicted.
    pub carried: Option<(String, Vec<PathBuf>)>,
}

/// Nothing, if the attempt was stopped meanwhile.
pub(super) async fn open(context: &AttemptContext, queue: &QueueSpec) -> Result<Option<Opened>> {
    let (spec, supervision, owned) = (std::sync::Arc::clone(&context.spec), context.git.clone(), queue.clone());
    let (workspace, fresh_tip) = git::call(move || take_folder(&spec, owned, &supervision)).await?;
    let Some(tip) = fresh_tip else { return Ok(Some(Opened { workspace, carried: None })) };
    let launcher = Launcher { cwd: queue.worktree.join(&queue.setup.project), ..context.for_commands() };
    let doing = |command: &str| {
        context.tell(Update::Doing(Headline { activity: format!("setting up: {command}"), ..Headline::default() }))
    };
    let Some(mut checks) = run_checks(
        "queue.setup",
        OnFailure::Stop,
        &queue.config.setup,
        &launcher,
        (context.spec.limits.command.0, &context.stop),
        doing,
    )
    .await
    else {
        return Ok(None);
    };
    context.workplace().confinement.explain_failures(&mut checks, &launcher.cwd);
    if let Some(failed) = checks.iter().find(|check| !check.passed) {
        return Err(ErrorCode::Io.because(format!("queue.setup failed: {}\n{}", failed.detail, failed.output)));
    }
    git::call(move || Ok(Some(Opened { carried: workspace.furnish(&tip)?, workspace }))).await
}

/// With the tip that the folder has been cleared for, unless the job goes on with it as it is.
fn take_folder(spec: &AttemptSpec, queue: QueueSpec, git: &Supervision) -> Result<(Workspace, Option<String>)> {
    let QueueSpec { setup, worktree: path, branch, tip, .. } = queue;
    let note = Note::of(&path, &branch)?;
    if note.is_none() {
        // Before anything can fail: the job that had the folder may go on elsewhere, and then come back to it.
        Note::remove(&path)?;
    }
    let repository = Repository::open(&setup.root, git)?;
    let tip = tip.map_or_else(|| repository.tip(&setup.branch), Ok)?;
    let workspace = Workspace { folder: WorkFolder { repository, path, copied: setup.copied }, branch };
    if let Some(note) = note
        && ((note.base == tip || spec.stays_put()) && !workspace.is_mended(&note)?
            || !workspace.save(&[])?.left_out.is_empty())
    {
        return workspace.reopen().map(|()| (workspace, None));
    }
    workspace.clear(&tip)?;
    std::fs::create_dir_all(&spec.cwd).cannot("create", &spec.cwd).map(|()| (workspace, Some(tip)))
}

/// Whether the folder holds nothing that the job's branch lacks. Blocks.
pub(super) fn is_saved(queue: &QueueSpec) -> bool {
    Note::of(&queue.worktree, &queue.branch).is_ok_and(|note| note.is_none_or(|note| note.saving == Saving::Done))
}

impl AttemptSpec {
    /// An attempt that picks up where another broke off finds its files as they were. Any other moves to the newest
    /// tip.
    pub(crate) fn stays_put(&self) -> bool {
        self.next.resumed || self.role != Role::Work || self.next.cause == Cause::Retry && !self.next.afresh
    }
}

/// With warnings about what the job wrote, named as its results or set aside, and is not in the commit. Blocks.
pub(super) fn save(
    workspace: &Workspace,
    spec: &AttemptSpec,
    report: Option<&JobReport>,
    written: Vec<PathBuf>,
) -> Result<(Saved, Vec<String>)> {
    let root = &workspace.folder.path;
    let from_root = |files: Vec<PathBuf>| -> Vec<_> {
        files.iter().filter_map(|file| Some(file.strip_prefix(root).ok()?.to_owned())).collect()
    };
    let required = required_files(&spec.contract, report, &spec.cwd).into_iter().map(from_root);
    let saved = workspace.save(&required.filter(|_| spec.contract.read_only != Some(true)).collect::<Vec<_>>())?;
    let delivered = report.into_iter().flat_map(|report| &report.deliverables).map(|it| spec.cwd.join(&it.path));
    let named: std::collections::BTreeSet<_> = delivered.chain(written).collect();
    let mut unsaved = workspace.unsaved_among(from_root(named.into_iter().collect()))?;
    unsaved.retain(|file| !saved.files.contains(file));
    let names = some_of(unsaved.iter().map(|file| relative(&root.join(file), &spec.cwd)));
    let warning = format!("git ignores {names}, or queue.copy has it, so that is not in the job's commit");
    let (branch, aside) = (&workspace.branch, Workspace::aside(&workspace.branch));
    let set_aside = saved.has_work_aside.then(|| {
        format!("work that it left in a stash or on another branch does not land: it is in the log of {branch}, and after landing of {aside}")
    });
    Ok((saved, (!unsaved.is_empty()).then_some(warning).into_iter().chain(set_aside).collect()))
}
