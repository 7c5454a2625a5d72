//! `export` and `import`: a batch as one file, for another clone to go on with.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Client, Reply};
use crate::{
    adapters::{
        archive,
        artifacts::StateDir,
        files,
        git::{BranchWork, GitContext, Repository, root_of},
        lock::Lock,
        store::Store,
    },
    batch::moving::{Moves, folder_for_its_jobs},
    checkout::SavedCheckout,
    confinement::MachineSurvey,
    landing::BatchFolders,
    model::{BatchId, BatchSetup, ErrorCode, IoContext, JobId, JobRecord, QueueSetup, Result},
    report::{self, results::family},
};

/// The archive's list of contents. It is the last file, so an archive that is cut short lacks it.
const MANIFEST: &str = "manifest.json";
const PACK: &str = "commits.pack";
/// All that a plain batch has changed, in every checkout in which it has run.
const PATCH: &str = "changes.patch";
/// The end of that patch, for a checkout that has its start.
const NEWER_PATCH: &str = "newer-changes.patch";
/// The folder with the LFS objects of the commits.
const LARGE_FILES: &str = "lfs";

#[derive(Serialize, Deserialize)]
struct Manifest {
    /// The batches in the archive, oldest first: those whose results the batch builds on, and then the batch.
    batches: Vec<BatchId>,
    /// The branches in the archive, each with its commit.
    branches: Vec<(String, String)>,
    /// The jobs' branches, each with the commit that its work builds on.
    #[serde(default)]
    bases: Vec<(String, String)>,
}

impl Manifest {
    /// Adds a queue's branch, and its jobs' branches, whose names start with `own`.
    fn add_branches(&mut self, repository: &Repository, queue: &QueueSetup, own: &str) -> Result<()> {
        for (name, commit) in repository.refs_under(&format!("refs/heads/{own}"))? {
            self.branches.push((name.replacen("refs/heads/", "", 1), commit));
        }
        self.branches
            .push((queue.branch.clone(), repository.tip(&queue.branch)?));
        self.bases = repository.bases_under(own)?;
        Ok(())
    }

    /// Adds the changes of a plain batch's jobs that are not in the checkout. No other file of the user's goes with
    /// them.
    fn add_undelivered_work(&mut self, saved: &SavedCheckout, jobs: &[JobRecord], git: &GitContext) -> Result<()> {
        for job in jobs {
            let Some((branch, work)) = job.latest().branch.clone().zip(saved.undelivered_work(job, git)?) else {
                continue;
            };
            if !self.branches.iter().any(|(known, _)| *known == branch) {
                let BranchWork { base, head } = saved.repository(git).without_history(&work)?;
                self.bases.push((branch.clone(), base));
                self.branches.push((branch, head));
            }
        }
        Ok(())
    }
}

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
    /// Writes one file with the batch's records, pi sessions and commits. No supervisor may be running the batch.
    ///
    /// It replaces only an earlier export or an empty file.
    pub fn export(&self, batch: &BatchId, file: impl Into<PathBuf>) -> Reply<()> {
        let file = file.into();
        self.on(batch, move |client, id| {
            refuse_to_replace_another_file(&file)?;
            let Self { store, settings, .. } = client;
            let _owner = client.take_over(id)?;
            let survey = MachineSurvey::of_batch(settings, &store.setup(id)?)?;
            let mut large_files = Vec::new();
            let scratch = Scratch::take(store)?;
            let git = survey.confining_git(settings).git();
            let copy = Store::at(StateDir(scratch.path().join("records")));
            let mut manifest = Manifest {
                batches: family(store, id)?,
                branches: Vec::new(),
                bases: Vec::new(),
            };
            manifest
                .batches
                .iter()
                .try_for_each(|id| copy.copy_batch_from(store, id))?;
            let database = StateDir(PathBuf::new()).database();
            copy.write_copy(&scratch.path().join(&database))?;
            let (batch, jobs) = store.batch_and_jobs(id)?;
            let setup = store.setup(id)?;
            if let Some(leftovers) = BatchFolders::of(settings, &setup, &git, (&batch, &jobs))? {
                leftovers.save_folders()?;
                let repository = leftovers.repository();
                let own = QueueSetup::job_branches(id);
                match &setup.queue {
                    Some(queue) => manifest.add_branches(repository, queue, &own)?,
                    None => manifest.add_undelivered_work(&SavedCheckout::of(settings, id), &jobs, &git)?,
                }
                let tips = manifest.branches.iter().map(|(_, commit)| commit);
                let own: Vec<&str> = setup
                    .queue
                    .iter()
                    .map(|queue| queue.branch.as_str())
                    .chain([own.as_str()])
                    .collect();
                let range = repository.range_to_send(tips, &own)?;
                large_files = repository.large_files_in(&range)?;
                let pack = repository.write_pack(&range, scratch.path())?;
                fs::rename(&pack, scratch.path().join(PACK)).cannot("move", &pack)?;
            }
            if setup.queue.is_none() {
                // What the batch had changed before an earlier export is not in the checkout that was saved here.
                let earlier = store.dir().batch(id).0.join(PATCH);
                let saved = SavedCheckout::of(settings, id);
                let mut patch = files::if_present(fs::read(&earlier))
                    .cannot("read", &earlier)?
                    .unwrap_or_default();
                if saved.exists() {
                    patch.extend(saved.patch_since_import(&settings.checkout_for(&settings.project), &git)?);
                    // A checkout in which the batch has not gone on may never have been given the patch.
                    if !batch.has_moved {
                        saved.note_export(&patch)?;
                    }
                }
                files::replace(&scratch.path().join(PATCH), |out| out.write_all(&patch))?;
            }
            files::replace_json(&scratch.path().join(MANIFEST), &manifest)?;
            // An attempt that was killed has not had its files masked, and a secret may be known only by now.
            for id in &manifest.batches {
                let attempts = files::below(&store.dir().batch(id).0.join("attempts"));
                for file in attempts.filter(|file| !file.is_symlink() && file.is_file()) {
                    files::mask(&file, survey.secrets.mask())?;
                }
            }
            let of_batches = manifest
                .batches
                .iter()
                .flat_map(|id| files::below(&store.dir().batch(id).0));
            let of_batches = of_batches.filter(|path| *path != file && !path.ends_with("stdout.jsonl"));
            let of_batches =
                of_batches.filter_map(|path| Some((path.strip_prefix(&store.dir().0).ok()?.to_owned(), path)));
            let own = [database, PACK.into(), PATCH.into(), MANIFEST.into()]
                .map(|name| (name.clone(), scratch.path().join(name)));
            let large_files = large_files
                .into_iter()
                .filter_map(|path| Some((Path::new(LARGE_FILES).join(path.file_name()?), path)));
            archive::write(&file, of_batches.chain(large_files).chain(own))
        })
    }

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
        let id = batches
            .last()
            .filter(|_| batches.iter().all(BatchId::is_valid))
            .ok_or_else(|| refusal("it names no batch"))?;
        let is_known = |id: &BatchId| store.batch(id).is_ok();
        let new: Vec<_> = batches
            .iter()
            .filter(|other| *other == id || !is_known(other))
            .collect();
        new.iter().try_for_each(|id| self.fit_to_this_project(&source, id))?;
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
            if !bases.iter().all(|(_, commit)| is_an_id(commit)) {
                return Err(refusal("its records are not as pi-actors writes them"));
            }
            let moved = branches_to_move(
                &repository,
                (id, branch_of(&setup)),
                branches,
                &folder.join(PACK),
                known.is_some(),
            )?;
            if let Some((known, (batch, jobs))) = known.zip(store.batch_and_jobs(id).ok())
                && let Some(leftovers) = BatchFolders::of(settings, &known, &git, (&batch, &jobs))?
            {
                leftovers.remove_folders(false)?;
            }
            if setup.queue.is_some() {
                repository.add_large_files(&folder.join(LARGE_FILES))?;
            }
            repository.set_branches(&moved, &bases)?;
        }
        for id in new {
            let from = source.dir().batch(id);
            let to = store.dir().batch(id);
            files::remove(&from.owner_lock())?;
            for file in files::below(&from.0).collect::<Vec<_>>() {
                let place = to.0.join(file.strip_prefix(&from.0).unwrap_or(Path::new("")));
                let parent = place.parent().filter(|parent| files::real(parent) == *parent);
                let parent = parent.ok_or_else(|| refusal(&format!("a link is on the way to {}", place.display())))?;
                fs::create_dir_all(parent)
                    .and_then(|()| fs::rename(&file, &place))
                    .cannot("write", &place)?;
            }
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
        let is_sound = |job: &JobRecord| {
            let is_its_branch = |branch: &String| branch.starts_with(&QueueSetup::job_branches(id));
            let is_an_id = |it: &JobId| JobId::is_valid(it.of_job().as_str()) && (it.of_job() == *it || it.is_a_try());
            is_an_id(&job.id) && job.tries().iter().all(|it| it.branch.iter().all(is_its_branch))
        };
        let is_inside = |path: &PathBuf| files::normal(path) == *path && path.is_relative() && !path.starts_with("..");
        let stays_inside = setup
            .queue
            .iter()
            .all(|queue| queue.copied.iter().chain([&queue.project]).all(is_inside));
        if batch.status.batch_id != *id || !jobs.iter().all(is_sound) || !stays_inside {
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

/// Reads the archive's commits in, and returns the branches to move. Only the batch's own branches move, and never off
/// a commit that a person has made.
fn branches_to_move(
    repository: &Repository,
    (id, of_the_queue): (&BatchId, Option<String>),
    branches: Vec<(String, String)>,
    pack: &Path,
    is_known: bool,
) -> Result<Vec<(String, String)>> {
    let is_the_queues = |name: &String| of_the_queue.as_ref() == Some(name);
    for (name, commit) in &branches {
        let is_its_own = is_the_queues(name) || name.starts_with(&QueueSetup::job_branches(id));
        if !is_its_own || !is_an_id(commit) || name.contains(char::is_whitespace) {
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
    let heads: std::collections::HashMap<_, _> = repository.refs_under("refs/heads")?.into_iter().collect();
    let queue_tip = branches
        .iter()
        .find(|(name, _)| is_the_queues(name))
        .map(|(_, tip)| tip.clone());
    for (name, commit) in branches {
        let would_lose_a_commit = |here: &str| match &queue_tip {
            Some(tip) => repository.has_commits_by_hand(here, &[&commit, tip]),
            None => Ok(false),
        };
        let is_in_use = checkouts.iter().any(|(used, _)| *used == name);
        match heads.get(&format!("refs/heads/{name}")) {
            Some(here) if *here == commit || is_the_queues(&name) && repository.is_ancestor(&commit, here)? => continue,
            // A person has committed here on top of what the archive has.
            Some(here) if would_lose_a_commit(here)? && repository.is_ancestor(&commit, here)? => continue,
            Some(here)
                if is_in_use
                    || would_lose_a_commit(here)?
                    || is_the_queues(&name) && !(is_known && repository.is_ancestor(here, &commit)?) =>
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

fn is_an_id(commit: &str) -> bool {
    commit.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Refuses to export over anything but an empty file or an earlier export, since a model may choose the path and no one
/// is asked.
fn refuse_to_replace_another_file(file: &Path) -> Result<()> {
    let Ok(there) = file.symlink_metadata() else {
        return Ok(());
    };
    let database = StateDir(PathBuf::new()).database();
    if there.is_file() && (there.len() == 0 || archive::holds(file, &[database.as_path(), Path::new(MANIFEST)])) {
        return Ok(());
    }
    Err(refusal(&format!(
        "{} exists, and is not an earlier export; remove it, or name another file",
        file.display()
    )))
}

/// The folder in which an archive is put together or unpacked. There is one for a project, so whoever has it next
/// removes what a killed transfer has left.
pub(super) struct Scratch {
    folder: PathBuf,
    _lock: Lock,
}

impl Scratch {
    fn take(store: &Store) -> Result<Self> {
        store.dir().create()?;
        let lock = Lock::wait_for(&store.dir().transfer_lock())?;
        let folder = store.dir().transfer();
        files::remove(&folder)?;
        files::create_private_folder(&folder).cannot("create", &folder)?;
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn remove_if_unused(store: &Store) -> Result<()> {
        if store.dir().transfer().exists()
            && let Some(_unused) = Lock::take(&store.dir().transfer_lock())?
        {
            files::remove(&store.dir().transfer())?;
        }
        Ok(())
    }

    fn path(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // If the removal fails, the next transfer tries again.
        let _ = files::remove(&self.folder);
    }
}

fn refusal(why: &str) -> crate::model::Error {
    ErrorCode::Usage.because(why)
}
