//! Holds a queue job's saved work against the limits that no contract can waive. All of it blocks.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use super::environment::JobEnvironment;
use crate::{
    acceptance::{PathPattern, Secret, likely_keys},
    adapters::{
        files, generated,
        git::{Saved, Workspace},
    },
    model::{Check, IoContext, QueueConfig, Result, Size, text::some_of},
    tree::TreePlace,
};

/// Settings are small, and few. A copied folder may also hold a database, or a build.
const LARGEST_SETTINGS: Size = Size(1 << 20);
const MOST_SETTINGS: usize = 1000;
const LARGEST_SEARCHED: Size = Size(256 << 20);
const MOST_LIKELY_KEYS: usize = 20;

/// Those of the worker's environment, of the project's ignored `.env` files, and of the files that `queue.copy` names.
pub(super) fn secrets(place: &TreePlace, ignored: &[PathBuf], env: &JobEnvironment) -> Vec<Secret> {
    let variable = |name: &String| Secret::new(name.clone(), env.variables.get(OsStr::new(name))?.to_str()?);
    let root = &place.checkout;
    let is_settings = |file: &&PathBuf| {
        file.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
    };
    let is_written_by_hand = |path: &PathBuf| generated::kind_of(path).is_none();
    let given = ignored
        .iter()
        .filter(is_settings)
        .chain(&place.copied)
        .map(|path| root.join(path));
    let given: BTreeSet<_> = given.filter(is_written_by_hand).collect();
    let copied = given.iter().flat_map(|path| files::below(path)).take(MOST_SETTINGS);
    let in_files = copied.flat_map(|file| {
        let text = files::read_plain(&file, LARGEST_SETTINGS).and_then(|bytes| files::decode(&bytes));
        Secret::all_in(
            &text.unwrap_or_default(),
            &file.strip_prefix(root).unwrap_or(&file).to_string_lossy(),
        )
    });
    env.masked.iter().filter_map(variable).chain(in_files).collect()
}

/// With warnings.
pub(super) fn limits(
    config: &QueueConfig,
    project: &Path,
    workspace: &Workspace,
    saved: &Saved,
    secrets: &[Secret],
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

/// By what git stores, so a file in LFS is small. One that was there counts by how much it has grown.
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
    let (repository, mut large) = (workspace.repository(), Vec::new());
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
        large
            .extend((size.saturating_sub(before) > limit.0).then(|| format!("{} ({size} bytes)", file.path.display())));
    }
    let detail = format!("it added {}, and queue.maxFileSize is {limit}", some_of(&large));
    Ok((!large.is_empty()).then(|| Check::new("queue.maxFileSize", false, detail)))
}

/// A text that is nowhere in the base is in a line that the job added.
fn leaks(workspace: &Workspace, saved: &Saved, secrets: &[Secret]) -> Result<(Option<Check>, Option<String>)> {
    let (mut leaked, mut likely) = (BTreeSet::new(), Vec::new());
    let is_new = |text: &str| workspace.repository().has_text(&saved.base, text).map(|is_old| !is_old);
    for file in &saved.files {
        let path = workspace.folder.path.join(file);
        if !path
            .symlink_metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= LARGEST_SEARCHED.0)
        {
            continue;
        }
        let content = files::read_plain(&path, LARGEST_SEARCHED).cannot("search", &path)?;
        for secret in secrets.iter().filter(|secret| secret.is_in(&content)) {
            leaked.extend(
                is_new(&secret.value)?.then(|| format!("{} has the value of {}", file.display(), secret.source)),
            );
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
        files.extend(is_new(&key)?.then(|| file.display().to_string()));
    }
    Ok((
        None,
        (!files.is_empty()).then(|| format!("it adds text that looks like a key to {}", some_of(&files))),
    ))
}
