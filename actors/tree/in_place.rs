//! The user's checkout as the tree of a job that works in place.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{
    View,
    changes::{Changes, LARGEST_COMPARED, Results},
};
use crate::{
    acceptance::{PathPattern, relative},
    adapters::{
        files,
        git::{Git, GitContext, Repository, root_of},
    },
    checkout::{SavedCheckout, Stage},
    judge::{Edit, unified_diff},
    model::{JobId, Result, Size, text::digest},
};

/// The largest file whose changes a reviewer is shown.
const LARGEST_REVIEWED: Size = Size(8 << 20);
/// The largest changed file that is read to compare it.
const LARGEST_READ: Size = Size(100 << 20);

/// The user's checkout, while one job works in it.
#[derive(Clone)]
pub(crate) struct InPlaceTree {
    pub(super) view: View,
    saved: SavedCheckout,
    job: JobId,
    git: GitContext,
}

impl InPlaceTree {
    pub(super) fn open(saved: SavedCheckout, checkout: &Path, job: &JobId, git: &GitContext) -> Result<Self> {
        saved.enter_stage(checkout, job, Stage::Working, git)?;
        let repositories = saved.repositories(checkout, git)?;
        let view = View {
            checkout: checkout.to_owned(),
            folder: checkout.to_owned(),
            base: repositories
                .first()
                .and_then(|root| Repository::open(root, git).ok()?.commit_named("HEAD").ok()?),
            repositories,
            ..View::default()
        };
        Ok(Self {
            view,
            saved,
            job: job.clone(),
            git: git.clone(),
        })
    }

    /// Records the stage that the job has reached in the checkout.
    fn enter(&self, stage: Stage) -> Result<()> {
        self.saved.enter_stage(&self.view.checkout, &self.job, stage, &self.git)
    }

    /// The files that match, and were there before the job changed anything.
    pub(super) fn files_at_start(&self, patterns: &[PathPattern]) -> Result<BTreeSet<PathBuf>> {
        let found = patterns.iter().flat_map(PathPattern::find);
        let mut files: BTreeSet<_> = found.filter(|path| files::is_file_or_link(path)).collect();
        for change in self.saved.changes_of(&self.job, &self.git)? {
            if !change.was_there {
                files.remove(&change.path);
            } else if patterns.iter().any(|pattern| pattern.matches(&change.path)) {
                files.insert(change.path);
            }
        }
        Ok(files)
    }

    /// Finds what the job has changed. A file that git ignores does not count, unless it is protected or pi's own tools
    /// wrote it.
    pub(super) fn changes(&self, results: &Results<'_>) -> Result<Changes> {
        self.enter(Stage::Working)?;
        let mut changes = Changes::default();
        for change in self.saved.changes_of(&self.job, &self.git)? {
            let is_written = results.written.contains(&change.path);
            if change.is_shared && !is_written {
                changes.shared.insert(change.path.clone());
            }
            if !change.is_ignored || is_written || results.boundary.protects(&change.path) {
                changes.files.insert(change.path);
            }
        }
        // A look at the checkout misses what pi's tools wrote outside it, or in an ignored folder.
        let root = &self.view.checkout;
        let mut inside = Vec::new();
        for path in results.written.iter().filter(|path| path.exists()) {
            match path.strip_prefix(root) {
                Ok(file) if root_of(path) == Some(root) => inside.push(file.to_owned()),
                Ok(_) => {}
                Err(_) => {
                    changes.files.insert(path.clone());
                }
            }
        }
        if let Some(git) = Git::around(root, &self.git) {
            changes
                .files
                .extend(git.ignored_among(&inside)?.into_iter().map(|file| root.join(file)));
        }
        Ok(changes)
    }

    pub(super) fn edits(&self, changes: &Changes) -> Result<Vec<Edit>> {
        let text = |content: Vec<u8>| {
            if content.len() as u64 > LARGEST_COMPARED.0 {
                format!("{} bytes, {:x}\n", content.len(), digest(&content))
            } else {
                String::from_utf8_lossy(&content).into_owned()
            }
        };
        let mut edits = Vec::new();
        for path in &changes.files {
            let Ok(inside) = path.strip_prefix(&self.view.folder) else {
                continue;
            };
            let is_a_file = path.symlink_metadata().is_ok_and(|file| file.is_file());
            edits.push(Edit {
                path: inside.to_owned(),
                name: String::new(),
                before: self.saved.content_before(&self.job, path, &self.git)?.map(text),
                after: is_a_file.then(|| text(files::read_regular_file(path, LARGEST_READ).unwrap_or_default())),
            });
        }
        Ok(edits)
    }

    /// The job's changes as a unified diff, with paths relative to `cwd`.
    pub(super) fn patch(&self, cwd: &Path) -> Result<String> {
        let is_text = |content: &Option<Vec<u8>>| !content.iter().flatten().take(8000).any(|byte| *byte == 0);
        let mut patch = String::new();
        for change in self
            .saved
            .changes_of(&self.job, &self.git)?
            .into_iter()
            .filter(|change| !change.is_ignored)
        {
            let name = relative(&change.path, cwd);
            let before = self.saved.content_before(&self.job, &change.path, &self.git)?;
            // A link is not followed, since it could lead to what the sandbox hides.
            let after = match fs::read_link(&change.path) {
                Ok(target) => Ok(Some(format!("a link to {}\n", target.display()).into_bytes())),
                Err(_) => files::if_present(files::read_regular_file(&change.path, LARGEST_REVIEWED)),
            };
            match after {
                Ok(after) if is_text(&before) && is_text(&after) => {
                    let [before, after] =
                        [&before, &after].map(|content| content.as_deref().map(String::from_utf8_lossy));
                    patch += &unified_diff(&name, before.as_deref(), after.as_deref());
                }
                _ => patch += &format!("{name} has changed, and is not text, or is too large to compare\n"),
            }
        }
        Ok(patch)
    }

    pub(super) fn begin_checks(&self) -> Result<()> {
        self.enter(Stage::Checking)
    }

    /// Notes that the job has left the checkout. Returns whether some job's work has been undone.
    pub(super) fn close(&self, changed: &[PathBuf]) -> Result<bool> {
        self.enter(Stage::Gone)?;
        self.saved.has_put_back(changed, &self.git)
    }
}
