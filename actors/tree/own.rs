//! A tree that one job has to itself, once it is open.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    OwnTreeSpec, Prepared, Start, View,
    changes::{Changes, LARGEST_COMPARED, Results},
};
use crate::{
    acceptance::PathPattern,
    adapters::{
        files, generated,
        git::{IgnoredFileRules, ProvidedFiles, Saved, Workspace},
    },
    judge::Edit,
    model::{ErrorCode, Result, text::some_of},
};

/// A job's own tree, open for one attempt.
#[derive(Clone)]
pub(crate) struct OwnTree {
    pub(super) workspace: Workspace,
    pub(super) view: View,
    /// Whether the work goes to the user's checkout, and not to a branch.
    pub(super) is_delivered: bool,
    pub(super) provided: ProvidedFiles,
    /// The folder that the tree's ignored files come from, which is kept from removal while this lives.
    _prepared: Option<Prepared>,
}

impl OwnTree {
    pub(super) fn new(
        workspace: Workspace,
        view: View,
        provided: ProvidedFiles,
        spec: &OwnTreeSpec,
        prepared: Option<Prepared>,
    ) -> Self {
        Self {
            workspace,
            view,
            is_delivered: matches!(spec.start, Start::Checkout),
            provided,
            _prepared: prepared,
        }
    }

    /// Keeps the stored paths that lie in the tree, and makes them relative to its root.
    fn inside_the_tree<'a>(&self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
        paths
            .into_iter()
            .filter_map(|path| Some(path.strip_prefix(&self.view.folder).ok()?.to_owned()))
            .collect()
    }

    pub(super) fn files_at_start(&self, patterns: &[PathPattern]) -> Result<BTreeSet<PathBuf>> {
        let Some(note) = self.workspace.note()? else {
            return Ok(BTreeSet::new());
        };
        let base = self
            .workspace
            .repository()
            .files_in(&note.base)?
            .into_iter()
            .map(|file| self.view.folder.join(file));
        Ok(base
            .filter(|file| patterns.iter().any(|pattern| pattern.matches(file)))
            .collect())
    }

    /// Whether the file lies among those that the tree was given, or in a folder that tools fill.
    pub(super) fn may_be_ignored(&self, path: &Path) -> bool {
        let Ok(file) = path.strip_prefix(&self.view.folder) else {
            return false;
        };
        self.provided.covers(file) || file.ancestors().any(|folder| generated::kind_by_name(folder).is_some())
    }

    pub(super) fn before_write(&self, path: &Path) -> Result<()> {
        path.strip_prefix(&self.view.folder)
            .map_or(Ok(()), |file| self.workspace.before_write(file))
    }

    /// Commits the job's work, and lists the files that it changed. It is an error if no commit can hold all that the
    /// job did.
    pub(super) fn save(&self, results: &Results<'_>) -> Result<Changes> {
        let root = &self.view.folder;
        let may_change = |file: &Path| results.boundary.breach(&root.join(file)).is_none();
        let is_a_dependency = |file: &PathBuf| {
            file.ancestors()
                .any(|folder| generated::kind_by_name(folder) == Some(generated::Generated::Dependencies))
        };
        let mut named = self.inside_the_tree(&results.named_by_commands);
        named.retain(|file| !is_a_dependency(file));
        named.extend(self.inside_the_tree(results.deliverables.iter().chain(results.required.iter().flatten())));
        named.extend(self.inside_the_tree(&results.named.in_generated_folders(root)));
        let is_empty = |folder: &&PathBuf| folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let is_new = |folder: &&PathBuf| !self.view.in_checkout(folder).is_dir();
        let saved = self.workspace.save(&IgnoredFileRules {
            required: results
                .required
                .iter()
                .map(|files| self.inside_the_tree(files))
                .collect(),
            named,
            empty_folders: Some(self.inside_the_tree(results.required_folders.iter().filter(is_empty).filter(is_new))),
            may_change: &may_change,
        })?;
        if !saved.left_out.is_empty() {
            return Err(ErrorCode::Io.because(format!("{}, and no commit can hold that", some_of(&saved.left_out))));
        }
        let mut files: BTreeSet<_> = saved.files.iter().map(|file| root.join(file)).collect();
        // Only the tree can land on a branch. In a plain batch, a file that a tool wrote elsewhere is work too.
        if self.is_delivered {
            let is_real = |path: &Path| {
                let Some(mount) = &self.view.mount else { return false };
                mount.shared.iter().any(|shared| path.starts_with(shared))
            };
            let is_elsewhere = |path: &&PathBuf| {
                !path.starts_with(root) && (!path.starts_with(&self.view.checkout) || is_real(path)) && path.exists()
            };
            files.extend(results.written.iter().filter(is_elsewhere).cloned());
        }
        let warnings = self.warnings(&saved, results)?;
        Ok(Changes {
            files,
            shared: BTreeSet::new(),
            saved: Some(saved),
            warnings,
        })
    }

    /// What the job did that is not in its work, in words.
    fn warnings(&self, saved: &Saved, results: &Results<'_>) -> Result<Vec<String>> {
        let names = |files: &[PathBuf]| some_of(files.iter().map(|file| file.display()));
        let branch = &self.workspace.branch;
        let mut warnings = Vec::new();
        let where_it_is = if self.is_delivered {
            format!(
                "it is in the log of {branch} in {}",
                self.workspace.repository().common.display()
            )
        } else {
            format!(
                "it is in the log of {branch}, and after landing of {}",
                Workspace::aside(branch)
            )
        };
        if !saved.ignored_kept.is_empty() {
            warnings.push(format!(
                "git ignores {}, so that does not land: {where_it_is}",
                names(&saved.ignored_kept)
            ));
        }
        let mut meant_as_work = self.inside_the_tree(results.deliverables.iter().chain(&results.written));
        meant_as_work.retain(|file| !saved.files.contains(file));
        let mut unsaved = self.workspace.unsaved_among(meant_as_work)?;
        unsaved.extend(saved.ignored_dropped.iter().cloned());
        unsaved.sort();
        unsaved.dedup();
        unsaved.retain(|file| !saved.files.contains(file) && !saved.ignored_kept.contains(file));
        if !unsaved.is_empty() {
            warnings.push(format!(
                "git ignores {}, or queue.copy has it, so that is not in the job's commit",
                names(&unsaved)
            ));
        }
        if saved.files.is_empty()
            && !saved.build_folders.is_empty()
            && results.boundary.breach(&self.view.folder).is_none()
        {
            let folders = names(&saved.build_folders);
            warnings.push(format!(
                "it made only build output, in {folders}, which stays in its tree unless requiredPaths names it"
            ));
        }
        if saved.has_work_aside {
            warnings.push(format!(
                "work that it left in a stash or on another branch does not land: {where_it_is}"
            ));
        }
        if saved.has_own_history {
            let remedy = "for work that must commit in your checkout, use --in-place";
            warnings.push(format!(
                "it made commits or a repository, of which only the files are delivered; {remedy}"
            ));
        }
        Ok(warnings)
    }

    pub(super) fn edits(&self, changes: &Changes) -> Result<Vec<Edit>> {
        let Some(saved) = &changes.saved else {
            return Ok(Vec::new());
        };
        let repository = self.workspace.repository();
        let files = repository.changed_files(&saved.base, &saved.commit)?;
        let blobs = files.iter().flat_map(|file| file.before.iter().chain(&file.after));
        let mut texts = repository
            .texts(&blobs.map(String::as_str).collect::<Vec<_>>(), LARGEST_COMPARED.0)?
            .into_iter();
        let mut edits = Vec::new();
        for file in files {
            let before = file.before.and_then(|_| texts.next());
            let mut after = file.after.and_then(|_| texts.next());
            // A link has no text, and may still stand in for a file of settings.
            if before.is_none() && after.is_none() {
                after = Some(String::new());
            }
            edits.push(Edit {
                path: file.path,
                name: String::new(),
                before,
                after,
            });
        }
        Ok(edits)
    }

    pub(super) fn patch(&self) -> Result<String> {
        let saved = self.workspace.save(&IgnoredFileRules::default())?;
        self.workspace.repository().patch(&saved.base, &saved.commit)
    }

    pub(super) fn begin_checks(&self, changes: &Changes) -> Result<()> {
        let Some(saved) = &changes.saved else { return Ok(()) };
        // The job's files get the present time: the layer follows the user's own builds, so some of its output may be
        // newer than the job's edits.
        if self.provided.layer.is_some() {
            for file in saved.files.iter().filter(|file| self.workspace.folder.encloses(file)) {
                let path = self.view.folder.join(file);
                if files::is_file_or_link(&path) && !path.is_symlink() {
                    let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
                }
            }
        }
        self.workspace.begin_checks(saved)
    }
}
