//! Finds the tests that a job has changed, with what they held before. All of it blocks.

use std::path::{Path, PathBuf};

use super::AttemptSpec;
use crate::{
    acceptance::{EditedTest, PathPattern, is_named, is_test, is_test_folder, paths_named, relative},
    adapters::files,
    model::Result,
    tree::{Changes, Edited, JobTree, TreeSpec},
};

/// Which of a job's changes are to tests that judge it.
pub(super) struct TestAudit<'a> {
    spec: &'a AttemptSpec,
    tree: &'a JobTree,
    root: &'a Path,
    named: Vec<PathBuf>,
    own_areas: Vec<PathPattern>,
}

impl<'a> TestAudit<'a> {
    pub(super) fn new(spec: &'a AttemptSpec, tree: &'a JobTree) -> Self {
        let named = spec.commands().flat_map(|command| paths_named(command)).collect();
        let areas: Vec<_> = spec
            .judging
            .own_areas
            .iter()
            .map(|area| tree.view().anchored(area, &spec.cwd))
            .collect();
        Self {
            spec,
            tree,
            root: &tree.view().folder,
            named,
            own_areas: PathPattern::all(&areas, &spec.cwd),
        }
    }

    fn covers(&self, path: &Path) -> bool {
        let project = self
            .spec
            .tree
            .as_ref()
            .and_then(TreeSpec::own)
            .map(|own| self.root.join(&own.place.project));
        let is_given = |value: &String| {
            let mut starts = [&self.spec.cwd]
                .into_iter()
                .chain(&project)
                .map(PathBuf::as_path)
                .chain([self.root]);
            starts.any(|start| {
                let given = files::normal(&start.join(self.tree.view().anchored(value, start)));
                path == given || path.starts_with(&given) && is_test_folder(Path::new(value))
            })
        };
        path.strip_prefix(self.root).is_ok_and(is_test)
            && !self.own_areas.iter().any(|area| area.matches(path))
            && !self.spec.judging.values.iter().any(is_given)
    }

    pub(super) fn edited_tests(&self, changes: &Changes) -> Result<Vec<EditedTest>> {
        let mut tests = Vec::new();
        for Edited { path, before, after } in self.tree.edited(changes, &|path| self.covers(path))? {
            if after.as_ref() == Some(&before) {
                continue;
            }
            let start = if path.starts_with(&self.spec.cwd) {
                &self.spec.cwd
            } else {
                self.root
            };
            let (name, is_named_by_a_command) = (relative(&path, start), is_named(&path, &self.named));
            tests.push(EditedTest {
                name,
                before,
                after,
                is_named_by_a_command,
                is_ours: !changes.shared.contains(&path),
            });
        }
        Ok(tests)
    }
}
