//! Holds a job's work against the limits that no contract can waive. All of it blocks.

use std::{
    collections::BTreeSet,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use crate::{
    acceptance::{PathPattern, relative},
    adapters::{
        files,
        git::{Saved, Workspace},
    },
    model::{
        Check, IoContext, QueueConfig, Result, Size,
        secret::{Secrets, likely_keys},
        text::some_of,
    },
    settings::Settings,
};

/// The length of the shortest secret that counts as leaked. A shorter value could stand in a change by chance.
const SHORTEST_LEAK: usize = 12;
/// The largest file that is searched for secrets.
const LARGEST_SEARCHED: Size = Size(256 << 20);
/// How many texts that look like keys are looked up in the base. Each takes a call to git.
const MOST_LIKELY_KEYS: usize = 20;

/// The files that decide what jobs may do, and that no job may therefore change: its batch's plan, files of settings,
/// and hooks that the user's git would run unseen.
#[derive(Clone, Default)]
pub(super) struct OffLimitsFiles(pub Vec<PathBuf>);

impl OffLimitsFiles {
    pub(super) const RULE: &str = "no job may change its batch's plan, a file of settings or git's hooks";

    /// Whether the file is off limits: a file of settings, or in one of the listed paths.
    pub(super) fn holds(&self, path: &Path) -> bool {
        Settings::is_settings_file(path) || self.0.iter().any(|kept| path.starts_with(kept))
    }

    /// A failed check, if a changed file is off limits. The settings of a project inside this one may be deleted.
    pub(super) fn check<'a>(&self, changed: impl Iterator<Item = &'a PathBuf>, cwd: &Path) -> Option<Check> {
        let is_broken = |path: &&PathBuf| {
            self.holds(path)
                && (path.exists()
                    || path.parent().is_some_and(|folder| cwd.starts_with(folder))
                    || self.0.iter().any(|kept| path.starts_with(kept)))
        };
        let names = some_of(changed.filter(is_broken).map(|path| relative(path, cwd)));
        (!names.is_empty()).then(|| Check::new("settings", false, format!("it changed {names}, but {}", Self::RULE)))
    }
}

/// Checks saved work against a queue's limits on paths, size and secrets. Returns the checks, and warnings.
pub(super) fn limits(
    config: &QueueConfig,
    project: &Path,
    workspace: &Workspace,
    saved: &Saved,
    secrets: &Secrets,
) -> Result<(Vec<Check>, Vec<String>)> {
    let size = |key: &str, limit: Option<NonZeroU64>, found: u64, unit| {
        limit.map(|limit| {
            Check::new(
                key,
                found <= limit.get(),
                format!("it changed {found} {unit}, and {key} is {limit}"),
            )
        })
    };
    let lines = size("queue.maxChangedLines", config.max_changed_lines, saved.lines, "lines");
    let files = size(
        "queue.maxChangedFiles",
        config.max_changed_files,
        saved.files.len() as u64,
        "files",
    );
    let large = large_files(config.max_file_size, workspace, saved)?;
    let (leaked, warning) = if config.allow_secrets {
        (None, None)
    } else {
        leaks(workspace, saved, secrets)?
    };
    let checks = [outside_paths(config, project, saved), lines, files, large, leaked];
    Ok((checks.into_iter().flatten().collect(), warning.into_iter().collect()))
}

fn outside_paths(config: &QueueConfig, project: &Path, saved: &Saved) -> Option<Check> {
    let root = Path::new("/");
    let patterns = PathPattern::all(config.allowed_paths.as_ref()?, &root.join(project));
    let outside = saved
        .files
        .iter()
        .filter(|file| !patterns.iter().any(|pattern| pattern.matches(&root.join(file))));
    let outside = some_of(outside.map(|file| file.display()));
    let detail = match outside.is_empty() {
        true => "its changes are inside them".into(),
        false => format!("it changed {outside}, outside queue.allowedPaths"),
    };
    Some(Check::new("queue.allowedPaths", outside.is_empty(), detail))
}

/// Gives a failed check if the work adds a file beyond the limit. Sizes are those that git stores, so a file in LFS is
/// small. A file that was there before counts by how much it has grown.
fn large_files(limit: Size, workspace: &Workspace, saved: &Saved) -> Result<Option<Check>> {
    // A file that is not there was deleted, or has a name that is not text.
    let is_small = |file| {
        workspace
            .folder
            .path
            .join(file)
            .symlink_metadata()
            .is_ok_and(|file| file.len() <= limit.0)
    };
    if saved.files.iter().all(is_small) {
        return Ok(None);
    }
    let repository = workspace.repository();
    let mut large = Vec::new();
    let changed = repository.changed_files(&saved.base, &saved.commit)?;
    let moved: BTreeSet<_> = changed.iter().filter_map(|file| file.before.as_ref()).collect();
    let added = changed
        .iter()
        .filter_map(|file| Some((file, file.after.as_ref().filter(|id| !moved.contains(id))?)));
    let (added, blobs): (Vec<_>, Vec<_>) = added.map(|(file, id)| (file, id.as_str())).unzip();
    for (file, size) in added
        .into_iter()
        .zip(repository.sizes(&blobs)?)
        .filter(|(_, size)| *size > limit.0)
    {
        let before: u64 = repository.sizes(file.before.as_deref().as_slice())?.iter().sum();
        if size.saturating_sub(before) > limit.0 {
            large.push(format!("{} ({size} bytes)", file.path.display()));
        }
    }
    let detail = format!("it added {}, and queue.maxFileSize is {limit}", some_of(&large));
    Ok((!large.is_empty()).then(|| Check::new("queue.maxFileSize", false, detail)))
}

/// Searches the changed files for secrets. Returns a failed check for a known secret, or else a warning for text that
/// looks like a key. A text counts as added by the job if it is nowhere in the base.
fn leaks(workspace: &Workspace, saved: &Saved, secrets: &Secrets) -> Result<(Option<Check>, Option<String>)> {
    let mut leaked = BTreeSet::new();
    let mut likely = Vec::new();
    let is_new = |text: &str| workspace.repository().has_text(&saved.base, text).map(|is_old| !is_old);
    for file in &saved.files {
        let path = workspace.folder.path.join(file);
        if !path
            .symlink_metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= LARGEST_SEARCHED.0)
        {
            continue;
        }
        let content = files::read_regular_file(&path, LARGEST_SEARCHED).cannot("search", &path)?;
        for secret in secrets.found_in(&content) {
            if secret.value.len() >= SHORTEST_LEAK && is_new(&secret.value)? {
                leaked.insert(format!("{} has the value of {}", file.display(), secret.source));
            }
        }
        likely.extend(
            likely_keys(&content)
                .take(MOST_LIKELY_KEYS - likely.len())
                .map(|key| (file, key)),
        );
    }
    if !leaked.is_empty() {
        let detail = format!(
            "it adds a secret, and queue.allowSecrets is false: {}",
            some_of(&leaked)
        );
        return Ok((Some(Check::new("queue.allowSecrets", false, detail)), None));
    }
    let mut files = BTreeSet::new();
    for (file, key) in likely {
        if is_new(&key)? {
            files.insert(file.display().to_string());
        }
    }
    if files.is_empty() {
        return Ok((None, None));
    }
    let warning = format!("it adds text that looks like a key to {}", some_of(&files));
    Ok((None, Some(warning)))
}
