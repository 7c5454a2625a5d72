//! Finds the tests that a job has changed, with what they held before. All of it blocks.

use std::path::{Path, PathBuf};

use super::AttemptSpec;
use crate::{
    acceptance::{EditedTest, PathPattern, Touched, is_named, is_test, is_test_folder, paths_named, relative},
    adapters::{
        files,
        git::{Saved, Supervision, Workspace},
    },
    checkout::SavedCheckout,
    model::{Result, Size},
};

/// A larger test is data, and is compared as a whole.
const LARGEST: Size = Size(1 << 20);

/// Which of a job's changes are to tests that judge it.
pub(super) struct TestAudit<'a> {
    spec: &'a AttemptSpec,
    root: &'a Path,
    named: Vec<PathBuf>,
    own_areas: Vec<PathPattern>,
}

impl<'a> TestAudit<'a> {
    pub(super) fn new(spec: &'a AttemptSpec, root: &'a Path) -> Self {
        let named = spec.commands().flat_map(|command| paths_named(command)).collect();
        Self { spec, root, named, own_areas: PathPattern::all(&spec.judging.own_areas, &spec.cwd) }
    }

    fn covers(&self, path: &Path) -> bool {
        let project = self.spec.queue.as_ref().map(|queue| self.root.join(&queue.setup.project));
        let is_given = |value: &String| {
            let mut starts = [&self.spec.cwd].into_iter().chain(&project).map(PathBuf::as_path).chain([self.root]);
            starts.any(|start| {
                let given = files::normal(&start.join(value));
                path == given || path.starts_with(&given) && is_test_folder(Path::new(value))
            })
        };
        path.strip_prefix(self.root).is_ok_and(is_test)
            && !self.own_areas.iter().any(|area| area.matches(path))
            && !self.spec.judging.values.iter().any(is_given)
    }

    fn edited(&self, path: &Path, before: String, after: Option<String>, is_ours: bool) -> Option<EditedTest> {
        let start = if path.starts_with(&self.spec.cwd) { &self.spec.cwd } else { self.root };
        let (name, is_named_by_a_command) = (relative(path, start), is_named(path, &self.named));
        (after.as_ref() != Some(&before)).then_some(EditedTest { name, before, after, is_named_by_a_command, is_ours })
    }

    pub(super) fn in_a_queue(&self, workspace: &Workspace, saved: &Saved) -> Result<Vec<EditedTest>> {
        if !saved.files.iter().any(|file| self.covers(&self.root.join(file))) {
            return Ok(Vec::new());
        }
        let mut tests = workspace.repository().changed_files(&saved.base, &saved.commit)?;
        tests.retain(|file| file.before.is_some() && self.covers(&self.root.join(&file.path)));
        let blobs: Vec<_> =
            tests.iter().flat_map(|file| file.before.iter().chain(&file.after)).map(String::as_str).collect();
        let mut texts = workspace.repository().texts(&blobs, LARGEST.0)?.into_iter();
        let edited = tests.iter().filter_map(|file| {
            let (before, after) = (texts.next()?, file.after.as_ref().and_then(|_| texts.next()));
            self.edited(&self.root.join(&file.path), before, after, true)
        });
        Ok(edited.collect())
    }

    /// `since` is when the job began.
    pub(super) fn in_a_checkout(
        &self,
        (checkout, git): (&SavedCheckout, &Supervision),
        touched: &[Touched],
        since: i64,
    ) -> Result<Vec<EditedTest>> {
        let touched: Vec<_> = touched.iter().filter(|file| self.covers(&file.path)).collect();
        if touched.is_empty() {
            return Ok(Vec::new());
        }
        checkout.look(self.root, git)?;
        let (mut tests, text) = (Vec::new(), |content: Vec<u8>| match content.len() as u64 > LARGEST.0 {
            true => format!("{} bytes, {:x}\n", content.len(), crate::model::text::digest(&content)),
            false => String::from_utf8_lossy(&content).into_owned(),
        });
        for Touched { path, is_ours } in touched {
            let Some(before) = checkout.content_at(path, since, git)? else { continue };
            let is_a_file = path.symlink_metadata().is_ok_and(|file| file.is_file());
            let after = is_a_file.then(|| text(files::read_plain(path, Size(100 << 20)).unwrap_or_default()));
            tests.extend(self.edited(path, text(before), after, *is_ours));
        }
        Ok(tests)
    }
}
