//! Saves what an attempt has changed in its tree.

use std::{path::PathBuf, sync::Arc};

use super::{
    Outcome,
    context::{AttemptContext, RunTraces},
};
use crate::{
    acceptance::{paths_in_command, required_files},
    adapters::{blocking, files, git},
    model::{JobReport, PathKind, Result, WarningKind},
    tree::{Changes, JobPath, JobTree, NamedFiles, Results, TreeSpec},
};

/// Saves the job's work, and returns what it has changed. It is an error if what is saved does not hold all that the
/// job did.
pub(super) async fn save(context: &AttemptContext, traces: &RunTraces, outcome: &mut Outcome) -> Result<Changes> {
    let Some(tree) = context.tree.get().cloned() else {
        return Ok(Changes::default());
    };
    let spec = Arc::clone(&context.spec);
    let contract = Arc::clone(&traces.contract);
    let boundary = traces.boundary.clone();
    let report = anchored_report(context, outcome);
    let written = traces.written.iter().chain(&spec.history.changed).cloned().collect();
    let saved = git::call(move || {
        let from_cwd = |path: &str| files::normal(&spec.cwd.join(path.trim()));
        let may_change = contract.read_only != Some(true);
        let folders = contract
            .required_paths
            .iter()
            .filter(|entry| entry.kind != PathKind::Glob);
        let by_commands = contract.commands.iter().flat_map(|command| paths_in_command(command));
        tree.save(&Results {
            required: if may_change {
                required_files(&contract, report.as_ref(), &spec.cwd)
            } else {
                Vec::new()
            },
            required_folders: folders.map(|entry| from_cwd(&entry.path)).collect(),
            deliverables: report
                .iter()
                .flat_map(|report| &report.deliverables)
                .map(|deliverable| from_cwd(&deliverable.path))
                .collect(),
            named_by_commands: by_commands
                .map(|path: PathBuf| files::normal(&spec.cwd.join(path)))
                .collect(),
            written,
            named: &NamedFiles::of(&contract, &spec.cwd),
            boundary: &boundary,
        })
    })
    .await;
    match (&saved, context.spec.tree.as_ref().and_then(TreeSpec::own)) {
        (Ok(changes), _) => outcome
            .warnings
            .extend(changes.warnings.iter().cloned().map(Into::into)),
        (Err(error), Some(own)) => {
            let kept = format!(
                "some of its work is only in {}, which is kept: {error}",
                own.place.folder.display()
            );
            outcome.warnings.push(WarningKind::FolderKept.saying(kept));
        }
        (Err(_), _) => {}
    }
    saved
}

/// Lets the next job in this folder keep the build caches. It is for a job that has passed with nothing to land.
pub(super) async fn keep_build_caches(context: &AttemptContext) {
    if let Some(workspace) = context.tree.get().and_then(JobTree::workspace).cloned() {
        // If this fails, the next job only starts cold.
        let _ = blocking(move || workspace.keep_build_caches()).await;
    }
}

/// The job's report, with the paths of its deliverables as we find them. The model wrote them as it sees them.
pub(super) fn anchored_report(context: &AttemptContext, outcome: &Outcome) -> Option<JobReport> {
    let view = &context.workplace().view;
    let cwd = &context.spec.cwd;
    let mut report = outcome.report.clone()?;
    for deliverable in &mut report.deliverables {
        let seen = files::normal(&view.seen(cwd).into_path().join(&deliverable.path));
        let stored = view.stored(JobPath::given(seen));
        if stored != files::normal(&cwd.join(&deliverable.path)) {
            deliverable.path = stored.to_string_lossy().into_owned();
        }
    }
    Some(report)
}
