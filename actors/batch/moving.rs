//! Has a batch follow its project to another place: a folder that was moved or copied, or another clone.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use regex::{Captures, Regex};

use crate::{
    adapters::{
        files,
        git::{Note, Repository, root_of},
        store::Store,
    },
    checkout::SavedCheckout,
    landing::{self, BatchFolders},
    model::{BatchId, BatchRecord, BatchSetup, ErrorCode, JobRecord, QueueSetup, Result},
    plan::folder_for_jobs,
    settings::Settings,
};

/// Folders, each with its new place.
pub(crate) struct Moves(Vec<(PathBuf, PathBuf)>);

impl Moves {
    /// Finds the moves from where the records say that the batch is, to the project of these settings.
    pub(crate) fn to(settings: &Settings, batch: &BatchRecord, setup: &BatchSetup) -> Self {
        let state = settings.state_dir().0;
        let old_state = batch.status.batch_dir.parent().unwrap_or(Path::new(""));
        let root = root_of(&settings.project).unwrap_or(&settings.project);
        let by_its_state = || without_end(old_state, state.strip_prefix(&settings.project).ok()?);
        let old_project = old_project(setup).or_else(by_its_state);
        let old_root = old_project
            .as_ref()
            .and_then(|old| without_end(old, settings.project.strip_prefix(root).ok()?));
        let mut moves = vec![(old_state.to_owned(), state.clone())];
        if let Some(old) = old_project {
            moves.push((old, settings.project.clone()));
        }
        if let Some(queue) = &setup.queue {
            moves.push((queue.root.clone(), root.to_owned()));
        } else if let Some(old) = old_root {
            moves.push((old, root.to_owned()));
        }
        if let Some(old) = setup.worktree_dir() {
            moves.push((old.clone(), folder_for_its_jobs(settings, old)));
        }
        moves.retain(|(old, _)| old.is_absolute() && old.parent().is_some());
        Self(moves)
    }

    /// Rewrites each path in one of the folders that a JSON text has, even inside a command or a prompt. Doing it twice
    /// changes nothing more.
    pub(crate) fn rewriter(&self) -> impl Fn(&str) -> String + Send + use<> {
        let mut pairs = Vec::new();
        for (old, new) in &self.0 {
            pairs.push((as_in_json(old), as_in_json(new)));
        }
        // A new place may lie inside an old one. It stands for itself, so that it is not moved a second time.
        for (_, new) in &self.0 {
            pairs.push((as_in_json(new), as_in_json(new)));
        }
        pairs.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        let any = pairs
            .iter()
            .map(|(old, _)| regex::escape(old))
            .collect::<Vec<_>>()
            .join("|");
        let pattern = if pairs.is_empty() {
            None
        } else {
            Regex::new(&format!(r"({any})([^\w.-])")).ok()
        };

        move |json| {
            let Some(pattern) = &pattern else {
                return json.to_owned();
            };
            let replacement = |found: &Captures<'_>| {
                let folder = &found[1];
                let next_character = &found[2];
                let starts_a_path = can_precede_a_path(&json[..found.get_match().start()]);
                match pairs.iter().find(|(old, _)| old == folder) {
                    Some((_, new)) if starts_a_path => format!("{new}{next_character}"),
                    _ => format!("{folder}{next_character}"),
                }
            };
            pattern.replace_all(json, replacement).into_owned()
        }
    }
}

/// The path as it is written inside a JSON string.
fn as_in_json(path: &Path) -> String {
    let quoted = serde_json::json!(path.to_string_lossy()).to_string();
    quoted.trim_matches('"').to_owned()
}

/// Whether a path that follows this JSON text starts there, and is not the end of a longer one.
fn can_precede_a_path(json: &str) -> bool {
    let is_in_a_path = |last: char| last.is_alphanumeric() || "_.-/~})".contains(last);
    json.ends_with("\\n") || json.ends_with("\\t") || json.ends_with("://") || !json.ends_with(is_in_a_path)
}

/// Where the batch's records say that its project is.
fn old_project(setup: &BatchSetup) -> Option<PathBuf> {
    match &setup.queue {
        Some(queue) => Some(queue.root.join(&queue.project).components().collect()),
        None => setup.project.clone(),
    }
}

/// The path without its last components, if those are `end`.
fn without_end(path: &Path, end: &Path) -> Option<PathBuf> {
    if !path.ends_with(end) {
        return None;
    }
    path.ancestors().nth(end.components().count()).map(Path::to_owned)
}

/// Chooses the folder for the jobs' trees of a batch that has moved. It is never `original`, where the original project
/// has the same batch's jobs.
pub(crate) fn folder_for_its_jobs(settings: &Settings, original: &Path) -> PathBuf {
    let mut config = settings.config.clone();
    config
        .queue
        .worktree_dir
        .take_if(|folder| files::real(&settings.path(&*folder)) == original);
    folder_for_jobs(settings, &config)
}

/// Whether the batch's records are about another place than this project.
pub(crate) fn has_moved(store: &Store, settings: &Settings, id: &BatchId) -> Result<bool> {
    let old = old_project(&store.setup(id)?);
    let batch_dir = store.batch(id)?.status.batch_dir;
    Ok(batch_dir != store.dir().batch(id).0 || old.is_some_and(|old| !old.exists() && old != settings.project))
}

/// Rewrites the batch's paths and takes its unsaved work along, if its project has moved. The caller owns the batch.
pub(crate) fn follow_the_project(store: &Store, settings: &Settings, id: &BatchId) -> Result<()> {
    let setup = store.setup(id)?;
    let root = root_of(&settings.project);
    if !has_moved(store, settings, id)? {
        // A copy that shares the original's state folder is refused.
        return match (&setup.queue, root) { (Some(queue), Some(root)) if queue.root != root && is_a_copy(queue, root, settings)? => Err(ErrorCode::Usage.because(format!(
                "batch {id} belongs to {}, whose state folder this copy shares; go on there, or give the copy its own stateDir",
                queue.root.display()
            ))),
            _ => Ok(()),
        };
    }
    if setup.queue.is_some() && root.is_none() {
        let why = format!(
            "batch {id} is a queue, and {} is in no git repository",
            settings.project.display()
        );
        return Err(ErrorCode::Preflight.because(why));
    }
    let (batch, jobs) = store.batch_and_jobs(id)?;
    let moves = Moves::to(settings, &batch, &setup);
    let damaged = |cause: serde_json::Error| ErrorCode::Store.because(format!("batch {id} cannot be moved: {cause}"));
    let mut moved: BatchSetup =
        serde_json::from_str(&moves.rewriter()(&serde_json::json!(setup).to_string())).map_err(damaged)?;
    let original = old_project(&setup).and_then(|project| setup.checkout_for(&project).map(Path::to_owned));
    let original =
        original.filter(|original| original.exists() && Some(&**original) != moved.checkout_for(&settings.project));
    if moved.worktree_dir() != setup.worktree_dir() {
        take_work_along(store, settings, &batch, &jobs, &setup, &moved, original.is_some())?;
    }
    SavedCheckout::of(settings, id).rewrite_paths(moves.rewriter())?;
    store.rewrite_paths(id, moves.rewriter())?;
    moved.former_checkouts.extend(original);
    store.amend_with(id, Some(moved), |_, _| ())
}

/// Saves what the jobs' folders in the old place hold, in this project. `is_a_copy` says that the original project is
/// still there, and its folders are then only read. Otherwise they are removed.
fn take_work_along(
    store: &Store,
    settings: &Settings,
    batch: &BatchRecord,
    jobs: &[JobRecord],
    old: &BatchSetup,
    new: &BatchSetup,
    is_a_copy: bool,
) -> Result<()> {
    let id = &batch.status.batch_id;
    let git = settings.git();
    if let Some(plain) = &new.plain {
        SavedCheckout::of(settings, id).create_repository(&plain.root, &git)?;
    }
    let mut in_the_old_folders = new.clone();
    if let Some(old_folder) = old.worktree_dir() {
        if let Some(queue) = &mut in_the_old_folders.queue {
            queue.worktree_dir.clone_from(old_folder);
        }
        if let Some(plain) = &mut in_the_old_folders.plain {
            plain.worktree_dir.clone_from(old_folder);
        }
    }
    let here = BatchFolders::of(settings, new, &git, batch, jobs)?;
    let there = BatchFolders::of(settings, &in_the_old_folders, &git, batch, jobs)?;
    let (Some(here), Some(there)) = (here, there) else {
        return Ok(());
    };
    let mut is_saved = HashMap::new();
    for job in jobs.iter().filter(|job| !job.latest().is_saved) {
        let (Some(new_tree), Some(old_tree)) = (here.workspace(job.latest()), there.workspace(job.latest())) else {
            continue;
        };
        let holds_the_work = Note::of(&old_tree.folder.path, &old_tree.branch)?.is_some();
        let saved = holds_the_work
            && new_tree.folder.copy_from(&old_tree.folder.path).is_ok()
            && landing::save(&new_tree).is_ok();
        new_tree.folder.remove()?;
        is_saved.insert(job.id.clone(), saved);
    }
    store.amend(id, |_, jobs| {
        for job in jobs {
            let attempts = job.attempts;
            let saved = is_saved.get(&job.id);
            match saved {
                Some(true) => job.latest_mut().is_saved = true,
                // Its pi session tells of work that this project does not have, so it begins a new one.
                Some(false) => job.latest_mut().attempts_before = attempts,
                None => {}
            }
        }
    })?;
    if !is_a_copy {
        there.remove_folders(false)?;
        there.remove_shared_folders()?;
    }
    Ok(())
}

/// Whether `root` is another repository than the queue's, and has the queue's branch too.
fn is_a_copy(queue: &QueueSetup, root: &Path, settings: &Settings) -> Result<bool> {
    let here = Repository::open(root, &settings.git())?;
    let there = Repository::open(&queue.root, &settings.git())?;
    Ok(here.common != there.common && here.branch(&queue.branch)?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_folders_move_and_they_move_once() {
        let rewrite = Moves(vec![("/p".into(), "/p/copy".into()), ("/p/state".into(), "/s".into())]).rewriter();
        let moved = rewrite(r#"["/p","/p/a","/pq","/x/p","/p/state/b"]"#);
        assert_eq!(moved, r#"["/p/copy","/p/copy/a","/pq","/x/p","/s/b"]"#);
        assert_eq!(rewrite(&moved), moved);
        assert_eq!(
            rewrite(r#""cd /p && PATH=/p/bin:/p.old x\n/p/y $HOME/p""#),
            r#""cd /p/copy && PATH=/p/copy/bin:/p.old x\n/p/copy/y $HOME/p""#
        );
    }
}
