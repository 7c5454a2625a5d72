//! Has a batch follow its project to another place: a folder that was moved or copied, or another clone.

use std::path::{Path, PathBuf};

use regex::{Captures, Regex};

use crate::{
    adapters::{
        git::{Repository, root_of},
        store::Store,
    },
    checkout::SavedCheckout,
    landing::Leftovers,
    model::{BatchId, BatchRecord, BatchSetup, ErrorCode, QueueSetup, Result},
    plan::{Settings, folder_for_jobs},
};

/// Folders, each with its new place.
pub(crate) struct Moves(Vec<(PathBuf, PathBuf)>);

impl Moves {
    /// From where the records say that the batch is, to the project of these settings.
    pub(crate) fn to(settings: &Settings, batch: &BatchRecord, setup: &BatchSetup) -> Self {
        let (state, old_state) = (settings.state_dir().0, batch.status.batch_dir.parent().unwrap_or(Path::new("")));
        let root = root_of(&settings.project).unwrap_or(&settings.project);
        let by_its_state = || without_end(old_state, state.strip_prefix(&settings.project).ok()?);
        let old_project = old_project(setup).or_else(by_its_state);
        let old_root = old_project.as_ref().and_then(|old| without_end(old, settings.project.strip_prefix(root).ok()?));
        let mut moves = vec![(old_state.to_owned(), state.clone())];
        moves.extend(old_project.map(|old| (old, settings.project.clone())));
        moves.extend(
            setup.queue.as_ref().map(|queue| queue.root.clone()).or(old_root).map(|old| (old, root.to_owned())),
        );
        moves.extend(
            setup.queue.as_ref().map(|queue| (queue.worktree_dir.clone(), folder_for_its_jobs(settings, queue))),
        );
        moves.retain(|(old, _)| old.is_absolute() && old.parent().is_some());
        Self(moves)
    }

    /// Rewrites each string of a JSON text that is a path in one of the folders. Doing it twice changes nothing more.
    pub(crate) fn rewriter(&self) -> impl Fn(&str) -> String + Send + use<> {
        let opened =
            |path: &PathBuf| serde_json::json!(path.to_string_lossy()).to_string().trim_end_matches('"').to_owned();
        let moved = self.0.iter().map(|(old, new)| (opened(old), opened(new)));
        let mut pairs: Vec<_> = moved.chain(self.0.iter().map(|(_, new)| (opened(new), opened(new)))).collect();
        pairs.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        let any = pairs.iter().map(|(old, _)| regex::escape(old)).collect::<Vec<_>>().join("|");
        let pattern = Regex::new(&format!(r#"({any})(["/])"#)).ok().filter(|_| !pairs.is_empty());
        move |json| {
            let new = |found: &Captures<'_>| {
                pairs.iter().find(|(old, _)| *old == found[1]).map_or(&found[1], |(_, new)| new).to_owned() + &found[2]
            };
            pattern.as_ref().map_or_else(|| json.to_owned(), |pattern| pattern.replace_all(json, new).into_owned())
        }
    }
}

fn old_project(setup: &BatchSetup) -> Option<PathBuf> {
    let of_the_queue = setup.queue.as_ref().map(|queue| queue.root.join(&queue.project).components().collect());
    of_the_queue.or(setup.project.clone())
}

fn without_end(path: &Path, end: &Path) -> Option<PathBuf> {
    path.ancestors().nth(end.components().count()).filter(|_| path.ends_with(end)).map(Path::to_owned)
}

/// Never the folder in which the original has the same batch's jobs.
pub(crate) fn folder_for_its_jobs(settings: &Settings, queue: &QueueSetup) -> PathBuf {
    let mut config = settings.config.clone();
    config
        .queue
        .worktree_dir
        .take_if(|folder| crate::adapters::files::real(&settings.path(&*folder)) == queue.worktree_dir);
    folder_for_jobs(settings, &config)
}

/// Whether the batch's records are about another place than this project.
pub(crate) fn has_moved(store: &Store, settings: &Settings, id: &BatchId) -> Result<bool> {
    let (old, batch_dir) = (old_project(&store.setup(id)?), store.batch(id)?.status.batch_dir);
    Ok(batch_dir != store.dir().batch(id).0 || old.is_some_and(|old| !old.exists() && old != settings.project))
}

/// The caller owns the batch.
pub(crate) fn follow_the_project(store: &Store, settings: &Settings, id: &BatchId) -> Result<()> {
    let (setup, root) = (store.setup(id)?, root_of(&settings.project));
    let elsewhere = setup.queue.as_ref().zip(root).filter(|(queue, root)| queue.root != *root);
    if !has_moved(store, settings, id)? {
        // A copy that shares the original's state folder.
        return match elsewhere {
            Some((queue, root)) if is_a_copy(queue, root, settings)? => Err(ErrorCode::Usage.because(format!(
                "batch {id} belongs to {}, whose state folder this copy shares; go on there, or give the copy its own stateDir",
                queue.root.display()
            ))),
            _ => Ok(()),
        };
    }
    if setup.queue.is_some() && root.is_none() {
        let why = format!("batch {id} is a queue, and {} is in no git repository", settings.project.display());
        return Err(ErrorCode::Preflight.because(why));
    }
    let (batch, jobs) = store.batch_and_jobs(id)?;
    // With the original gone, what its jobs' folders hold is this project's.
    if let Some((queue, root)) = elsewhere.filter(|(queue, _)| !queue.root.exists()) {
        let queue = QueueSetup { root: root.to_owned(), ..queue.clone() };
        let leftovers = Leftovers::of(&queue, &settings.git(), &batch, &jobs)?;
        leftovers.remove_folders(false).and_then(|()| leftovers.remove_checks_folder())?;
    }
    let moves = Moves::to(settings, &batch, &setup);
    SavedCheckout::of(settings, id).rewrite_paths(moves.rewriter())?;
    store.rewrite_paths(id, moves.rewriter())
}

fn is_a_copy(queue: &QueueSetup, root: &Path, settings: &Settings) -> Result<bool> {
    let (here, there) = (Repository::open(root, &settings.git())?, Repository::open(&queue.root, &settings.git())?);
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
    }
}
