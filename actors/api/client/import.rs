//! `import`: takes in a batch that `export` has written. The file may come from anyone, so its records are checked.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{
    Client, Reply,
    transfer::{LARGE_FILES, MANIFEST, Manifest, NEWER_PATCH, PACK, PATCH, Scratch, refusal},
};
use crate::{
    adapters::{
        archive,
        artifacts::StateDir,
        files,
        git::{Repository, root_of},
        store::Store,
    },
    batch::moving::{Moves, folder_for_its_jobs},
    checkout::SavedCheckout,
    landing::BatchFolders,
    model::{BatchId, BatchSetup, IoContext, JobId, JobRecord, QueueSetup, Result},
    report,
};

/// What [`Client::import`] took in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Imported {
    /// The batch, which can now be resumed.
    pub batch_id: BatchId,
    /// For a plain batch that changed files, the patch that brings this checkout into line with its records.
    pub patch: Option<PathBuf>,
}

impl Client {
    /// Takes in what [`export`](Self::export) wrote, with its branches. A batch that is here already is replaced, if
    /// the file has all that has happened to it here.
    pub fn import(&self, file: impl Into<PathBuf>) -> Reply<Imported> {
        let client = self.clone();
        let file = file.into();
        Reply::from_thread(move |_| {
            client.settings.refuse_inside_a_worker()?;
            let scratch = Scratch::take(&client.store)?;
            archive::unpack(&file, scratch.path())?;
            let imported = client.take_in(scratch.path());
            imported.map_err(|error| error.code.because(format!("cannot import {}: {error}", file.display())))
        })
    }

    /// Imports the archive that has been unpacked into this folder.
    fn take_in(&self, folder: &Path) -> Result<Imported> {
        let Self { store, settings, .. } = self;
        let source = Store::at(StateDir(folder.to_owned()));
        let manifest = fs::read(folder.join(MANIFEST))
            .ok()
            .and_then(|text| serde_json::from_slice::<Manifest>(&text).ok());
        let Manifest {
            batches,
            branches,
            bases,
        } = manifest.ok_or_else(|| refusal("it is cut short, or `export` did not write it"))?;
        let id = match batches.last() {
            Some(id) if batches.iter().all(BatchId::is_valid) => id,
            _ => return Err(refusal("it names no batch")),
        };

        let is_known = |id: &BatchId| store.batch(id).is_ok();
        let new: Vec<_> = batches
            .iter()
            .filter(|other| *other == id || !is_known(other))
            .collect();
        for id in &new {
            self.fit_to_this_project(&source, id)?;
        }

        let _owner = if is_known(id) { Some(self.take_over(id)?) } else { None };
        if is_known(id) {
            let seq = store.batch(id)?.status.last_seq;
            if store.events(id, seq)?.first() != source.events(id, seq)?.first() {
                return Err(refusal(&format!(
                    "batch {id} has gone further here; `clean --force --batch {id}` gives that up"
                )));
            }
            source.add_unknown_controls_from(store, id)?;
        }

        let setup = source.setup(id)?;
        let git = settings.git();
        let repository = match (&setup.queue, &setup.plain) {
            (Some(queue), _) => Some(Repository::open(&queue.root, &git)?),
            (None, Some(plain)) => Some(SavedCheckout::of(settings, id).create_repository(&plain.root, &git)?),
            (None, None) => None,
        };
        if let Some(repository) = repository {
            let branch_of = |setup: &BatchSetup| setup.queue.as_ref().map(|queue| queue.branch.clone());
            let known = store
                .setup(id)
                .ok()
                .filter(|known| branch_of(known) == branch_of(&setup));
            if !bases.iter().all(|(_, commit)| is_a_commit_id(commit)) {
                return Err(refusal("its records are not as pi-actors writes them"));
            }
            let moved = branches_to_move(
                &repository,
                id,
                branch_of(&setup),
                branches,
                &folder.join(PACK),
                known.is_some(),
            )?;
            if let Some((known, (batch, jobs))) = known.zip(store.batch_and_jobs(id).ok())
                && let Some(leftovers) = BatchFolders::of(settings, &known, &git, &batch, &jobs)?
            {
                leftovers.remove_folders(false)?;
            }
            if setup.queue.is_some() {
                repository.add_large_files(&folder.join(LARGE_FILES))?;
            }
            repository.set_branches(&moved, &bases)?;
        }

        for id in new {
            self.move_files_in(&source, id)?;
            store.copy_batch_from(&source, id)?;
            report::write_all(store, id)?;
        }

        let patch = match files::if_present(fs::read(folder.join(PATCH))).cannot("read", &folder.join(PATCH))? {
            Some(patch) => self.keep_patch(id, &patch)?,
            None => None,
        };
        Ok(Imported {
            batch_id: id.clone(),
            patch,
        })
    }

    /// Moves the files of an unpacked batch into its folder here, and never through a link.
    fn move_files_in(&self, source: &Store, id: &BatchId) -> Result<()> {
        let from = source.dir().batch(id);
        let to = self.store.dir().batch(id);
        files::remove(&from.owner_lock())?;
        for file in files::below(&from.0).collect::<Vec<_>>() {
            let place = to.0.join(file.strip_prefix(&from.0).unwrap_or(Path::new("")));
            let parent = place.parent().filter(|parent| files::real(parent) == *parent);
            let parent = parent.ok_or_else(|| refusal(&format!("a link is on the way to {}", place.display())))?;
            fs::create_dir_all(parent).cannot("write", &place)?;
            fs::rename(&file, &place).cannot("write", &place)?;
        }
        Ok(())
    }

    /// Keeps all that a plain batch has changed, and returns the file with the part that this checkout lacks.
    fn keep_patch(&self, id: &BatchId, patch: &[u8]) -> Result<Option<PathBuf>> {
        let folder = self.store.dir().batch(id).0;
        files::replace(&folder.join(PATCH), |out| out.write_all(patch))?;
        let lacking = SavedCheckout::of(&self.settings, id).note_import(patch)?;
        let file = folder.join(if lacking.len() == patch.len() {
            PATCH
        } else {
            NEWER_PATCH
        });
        files::replace(&file, |out| out.write_all(lacking))?;
        Ok((!lacking.is_empty()).then_some(file))
    }

    /// Checks an imported batch's records, and rewrites their paths. Whatever they said, every folder that we write or
    /// remove for the batch is then this project's.
    fn fit_to_this_project(&self, source: &Store, id: &BatchId) -> Result<()> {
        let settings = &*self.settings;
        let (batch, jobs) = source.batch_and_jobs(id)?;
        let setup = source.setup(id)?;

        let stays_inside = setup.queue.iter().all(|queue| {
            queue
                .copied
                .iter()
                .chain([&queue.project])
                .all(|path| stays_in_its_folder(path))
        });
        if batch.status.batch_id != *id || !jobs.iter().all(|job| has_valid_names(job, id)) || !stays_inside {
            return Err(refusal("its records are not as pi-actors writes them"));
        }

        source.rewrite_paths(id, Moves::to(settings, &batch, &setup).rewriter())?;
        let mut fitted = source.setup(id)?;
        if let Some((queue, old)) = fitted.queue.as_mut().zip(setup.queue) {
            queue.root = root_of(&settings.project)
                .ok_or_else(|| refusal("it is a queue, and this is no git repository"))?
                .into();
            queue.worktree_dir = folder_for_its_jobs(settings, &old.worktree_dir);
        }
        if let Some((plain, old)) = fitted.plain.as_mut().zip(setup.plain) {
            plain.root = settings.checkout_for(&settings.project);
            plain.worktree_dir = folder_for_its_jobs(settings, &old.worktree_dir);
        }
        fitted.project = Some(settings.project.clone());

        let runs_on_hosts = fitted.runs_on_hosts();
        source.amend_with(id, Some(fitted), |batch, jobs| {
            batch.status.batch_dir = self.store.dir().batch(id).0;
            // `export` has saved all that the folders held, of the jobs that had begun.
            for job in jobs {
                let has_begun = source.dir().batch(id).attempt(&job.id, job.attempts).prompt().exists();
                job.latest_mut().is_saved |= has_begun && job.latest().worktree.is_some() && !runs_on_hosts;
            }
        })
    }
}

/// Whether an imported job has an id that we could have given it, and only branches that belong to its batch.
fn has_valid_names(job: &JobRecord, batch: &BatchId) -> bool {
    let id = &job.id;
    let has_valid_id = JobId::is_valid(id.of_job().as_str()) && (id.of_job() == *id || id.is_a_try());
    let prefix = QueueSetup::job_branches(batch);
    let mut branches = job.tries().iter().filter_map(|one_try| one_try.branch.as_ref());
    has_valid_id && branches.all(|branch| branch.starts_with(&prefix))
}

/// Whether a path is relative and in its normal form, and cannot lead out of the folder that it is joined to.
fn stays_in_its_folder(path: &Path) -> bool {
    files::normal(path) == path && path.is_relative() && !path.starts_with("..")
}

/// Reads the archive's commits in, and returns the branches to move, each with its new commit. Only the batch's own
/// branches move, and never off a commit that a person has made. `is_known` says that this project has the batch
/// already, with the same queue branch.
fn branches_to_move(
    repository: &Repository,
    id: &BatchId,
    queue_branch: Option<String>,
    branches: Vec<(String, String)>,
    pack: &Path,
    is_known: bool,
) -> Result<Vec<(String, String)>> {
    let is_the_queue_branch = |name: &String| queue_branch.as_ref() == Some(name);
    for (name, commit) in &branches {
        let belongs_to_the_batch = is_the_queue_branch(name) || name.starts_with(&QueueSetup::job_branches(id));
        if !belongs_to_the_batch || !is_a_commit_id(commit) || name.contains(char::is_whitespace) {
            return Err(refusal("it has a branch that is not the batch's"));
        }
    }
    if !repository.read_pack(pack, branches.iter().map(|(_, commit)| commit))? {
        return Err(refusal(
            "this clone lacks commits that its work builds on; fetch the whole history of its base",
        ));
    }

    let checkouts = repository.checkouts()?;
    let mut moved = Vec::new();
    let heads: HashMap<_, _> = repository.refs_under("refs/heads")?.into_iter().collect();
    let queue_tip = branches
        .iter()
        .find(|(name, _)| is_the_queue_branch(name))
        .map(|(_, tip)| tip.clone());
    for (name, commit) in branches {
        let would_lose_a_commit = |here: &str| match &queue_tip {
            Some(tip) => repository.has_commits_by_hand(here, &[&commit, tip]),
            None => Ok(false),
        };
        let is_in_use = checkouts.iter().any(|(used, _)| *used == name);
        match heads.get(&format!("refs/heads/{name}")) {
            Some(here)
                if *here == commit || (is_the_queue_branch(&name) && repository.is_ancestor(&commit, here)?) =>
            {
                continue;
            }
            // A person has committed here on top of what the archive has.
            Some(here) if would_lose_a_commit(here)? && repository.is_ancestor(&commit, here)? => continue,
            Some(here)
                if is_in_use
                    || would_lose_a_commit(here)?
                    || (is_the_queue_branch(&name) && !(is_known && repository.is_ancestor(here, &commit)?)) =>
            {
                return Err(refusal(&format!(
                    "the branch {name} is here already, at another commit; rename or delete it"
                )));
            }
            _ => moved.push((name, commit)),
        }
    }
    Ok(moved)
}

fn is_a_commit_id(commit: &str) -> bool {
    !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_hexdigit())
}
