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
        moves.extend(old_project.map(|old| (old, settings.project.clone())));
        moves.extend(
            setup
                .queue
                .as_ref()
                .map(|queue| queue.root.clone())
                .or(old_root)
                .map(|old| (old, root.to_owned())),
        );
        moves.extend(
            setup
                .worktree_dir()
                .map(|old| (old.clone(), folder_for_its_jobs(settings, old))),
        );
        moves.retain(|(old, _)| old.is_absolute() && old.parent().is_some());
        Self(moves)
    }

    /// Rewrites each path in one of the folders that a JSON text has, even inside a command or a prompt. Doing it twice
    /// changes nothing more.
    pub(crate) fn rewriter(&self) -> impl Fn(&str) -> String + Send + use<> {
        let opened = |path: &PathBuf| {
            serde_json::json!(path.to_string_lossy())
                .to_string()
                .trim_matches('"')
                .to_owned()
        };
        let moved = self.0.iter().map(|(old, new)| (opened(old), opened(new)));
        let mut pairs: Vec<_> = moved
            .chain(self.0.iter().map(|(_, new)| (opened(new), opened(new))))
            .collect();
        pairs.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        let any = pairs
            .iter()
            .map(|(old, _)| regex::escape(old))
            .collect::<Vec<_>>()
            .join("|");
        let pattern = Regex::new(&format!(r"({any})([^\w.-])"))
            .ok()
            .filter(|_| !pairs.is_empty());
        move |json| {
            let new = |found: &Captures<'_>| {
                let is_whole = can_precede_a_path(&json[..found.get_match().start()]);
                let moved = pairs.iter().find(|(old, _)| is_whole && *old == found[1]);
                moved.map_or(&found[1], |(_, new)| new).to_owned() + &found[2]
            };
            pattern.as_ref().map_or_else(
                || json.to_owned(),
                |pattern| pattern.replace_all(json, new).into_owned(),
            )
        }
    }
}

/// Whether a path that follows this JSON text starts there, and is not the end of a longer one.
fn can_precede_a_path(json: &str) -> bool {
    let is_in_a_path = |last: char| last.is_alphanumeric() || "_.-/~})".contains(last);
    json.ends_with("\\n") || json.ends_with("\\t") || json.ends_with("://") || !json.ends_with(is_in_a_path)
}

fn old_project(setup: &BatchSetup) -> Option<PathBuf> {
    let of_the_queue = setup
        .queue
        .as_ref()
        .map(|queue| queue.root.join(&queue.project).components().collect());
    of_the_queue.or(setup.project.clone())
}

/// The path without its last components, if those are `end`.
fn without_end(path: &Path, end: &Path) -> Option<PathBuf> {
    path.ancestors()
        .nth(end.components().count())
        .filter(|_| path.ends_with(end))
        .map(Path::to_owned)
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
    let elsewhere = setup
        .queue
        .as_ref()
        .zip(root)
        .filter(|(queue, root)| queue.root != *root);
    if !has_moved(store, settings, id)? {
        // A copy that shares the original's state folder is refused.
        return match elsewhere {
            Some((queue, root)) if is_a_copy(queue, root, settings)? => Err(ErrorCode::Usage.because(format!(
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
        take_work_along(store, settings, (&batch, &jobs), (&setup, &moved), original.is_some())?;
    }
    SavedCheckout::of(settings, id).rewrite_paths(moves.rewriter())?;
    store.rewrite_paths(id, moves.rewriter())?;
    moved.former_checkouts.extend(original);
    store.amend_with(id, Some(moved), |_, _| ())
}

/// Saves what the jobs' folders in the old place hold, in this project. The folders of an original that is still there
/// are only read. Otherwise they are removed.
fn take_work_along(
    store: &Store,
    settings: &Settings,
    (batch, jobs): (&BatchRecord, &[JobRecord]),
    (old, new): (&BatchSetup, &BatchSetup),
    is_a_copy: bool,
) -> Result<()> {
    let id = &batch.status.batch_id;
    let git = settings.git();
    if let Some(plain) = &new.plain {
        SavedCheckout::of(settings, id).create_repository(&plain.root, &git)?;
    }
    let mut in_the_old_folders = new.clone();
    if let Some((queue, old)) = in_the_old_folders.queue.as_mut().zip(old.worktree_dir()) {
        queue.worktree_dir.clone_from(old);
    }
    if let Some((plain, old)) = in_the_old_folders.plain.as_mut().zip(old.worktree_dir()) {
        plain.worktree_dir.clone_from(old);
    }
    let here = BatchFolders::of(settings, new, &git, (batch, jobs))?;
    let Some((here, there)) = here.zip(BatchFolders::of(settings, &in_the_old_folders, &git, (batch, jobs))?) else {
        return Ok(());
    };
    let mut is_saved = HashMap::new();
    for job in jobs.iter().filter(|job| !job.latest().is_saved) {
        let Some((own, theirs)) = here.workspace(job.latest()).zip(there.workspace(job.latest())) else {
            continue;
        };
        let has_its_work = Note::of(&theirs.folder.path, &theirs.branch)?.is_some();
        let saved = has_its_work
            && own
                .folder
                .copy_from(&theirs.folder.path)
                .and_then(|()| landing::save(&own))
                .is_ok();
        own.folder.remove()?;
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
    if is_a_copy {
        Ok(())
    } else {
        there.remove_folders(false).and_then(|()| there.remove_shared_folders())
    }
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
