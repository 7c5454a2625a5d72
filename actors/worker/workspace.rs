//! What a worker does in a queue: gets its worktree ready, and holds the saved work against the queue's limits.

use std::path::{Path, PathBuf};

use super::{AttemptSpec, Headline, Host, Update, judge::Scene};
use crate::{
    acceptance::{PathPattern, run_checks},
    adapters::{
        blocking,
        git::{Repository, Saved, Workspace, Worktree},
        process::Launcher,
    },
    model::{Cause, Check, ErrorCode, IoContext, QueueConfig, QueueSetup, Result, text::some_of},
};

/// A job's place in a queue.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct QueueSpec {
    pub setup: QueueSetup,
    pub config: QueueConfig,
    pub worktree: PathBuf,
    pub branch: String,
    /// The commit to build on, on a host that does not have the integration branch.
    pub tip: Option<String>,
}

pub(super) struct Opened {
    pub workspace: Workspace,
    /// The job's earlier work was put on a new tip: its commit, and the files that conflicted.
    pub carried: Option<(String, Vec<PathBuf>)>,
}

/// Nothing, if the attempt was stopped meanwhile.
pub(super) async fn open(scene: &Scene, host: &Host, queue: &QueueSpec) -> Result<Option<Opened>> {
    let (spec, env, owned) = (std::sync::Arc::clone(&scene.spec), host.own_env.clone(), queue.clone());
    let (workspace, fresh_tip) = blocking(move || {
        let QueueSpec { setup, worktree, branch, tip, .. } = owned;
        let repository = Repository::open(&setup.root, &env)?;
        let tip = tip.map_or_else(|| repository.tip(&setup.branch), Ok)?;
        let workspace = Workspace { worktree: Worktree { repository, path: worktree, copied: setup.copied }, branch };
        if workspace.base().is_some_and(|base| base == tip || spec.stays_put()) {
            return workspace.finish_checks_cut_short().map(|()| (workspace, None));
        }
        workspace.clear(&tip)?;
        std::fs::create_dir_all(&spec.cwd).cannot("create", &spec.cwd).map(|()| (workspace, Some(tip)))
    })
    .await?;
    let Some(tip) = fresh_tip else { return Ok(Some(Opened { workspace, carried: None })) };
    let launcher = Launcher { cwd: queue.worktree.join(&queue.setup.project), ..scene.launcher.clone() };
    let doing = |command: &str| {
        scene.tell(Update::Doing(Headline { activity: format!("setting up: {command}"), ..Headline::default() }))
    };
    let Some(checks) =
        run_checks("queue.setup", &queue.config.setup, &launcher, (scene.spec.limits.command.0, &scene.stop), doing)
            .await
    else {
        return Ok(None);
    };
    if let Some(failed) = checks.iter().find(|check| !check.passed) {
        return Err(ErrorCode::Io.because(format!("queue.setup failed: {}\n{}", failed.detail, failed.output)));
    }
    blocking(move || Ok(Some(Opened { carried: workspace.furnish(&tip)?, workspace }))).await
}

impl AttemptSpec {
    /// An attempt that picks up where another broke off finds its files as they were. Any other moves to the newest
    /// tip.
    pub(crate) fn stays_put(&self) -> bool {
        self.next.resumed || self.next.cause == Cause::Retry && !self.next.afresh
    }
}

pub(super) fn save(workspace: Workspace, queue: &QueueSpec) -> Result<(Workspace, Saved)> {
    let saved = workspace.save();
    // Looking at the tip takes back any move of the worker's, even if nothing else ever lands.
    if queue.tip.is_none() {
        let _ = workspace.worktree.repository.tip(&queue.setup.branch);
    }
    Ok((workspace, saved?))
}

/// The limits that no contract can waive.
pub(super) fn limits(queue: &QueueSpec, saved: &Saved) -> Vec<Check> {
    let size = |key: &str, limit: Option<std::num::NonZeroU64>, found: u64, unit| {
        limit.map(|limit| {
            Check::new(key, found <= limit.get(), format!("it changed {found} {unit}, and {key} is {limit}"))
        })
    };
    let paths = queue.config.allowed_paths.as_ref().map(|allowed| {
        let root = Path::new("/");
        let patterns = PathPattern::all(allowed, &root.join(&queue.setup.project));
        let outside: Vec<_> = saved
            .files
            .iter()
            .filter(|file| !patterns.iter().any(|pattern| pattern.matches(&root.join(file))))
            .map(|file| file.display())
            .collect();
        let detail = if outside.is_empty() {
            "its changes are inside them".into()
        } else {
            format!("it changed {}, outside queue.allowedPaths", some_of(&outside))
        };
        Check::new("queue.allowedPaths", outside.is_empty(), detail)
    });
    let lines = size("queue.maxChangedLines", queue.config.max_changed_lines, saved.lines, "lines");
    let files = size("queue.maxChangedFiles", queue.config.max_changed_files, saved.files.len() as u64, "files");
    [paths, lines, files].into_iter().flatten().collect()
}
