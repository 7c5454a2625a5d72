//! A place for one attempt at a time: a worktree that stays warm, a folder, a branch and refs. A file lock proves
//! whose it is, so several workers can share a clone, and what a killed one left is found by its folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use crate::{
    adapters::{
        artifacts::AttemptDir,
        blocking, files,
        git::{BranchWork, GitContext, IgnoredFileRules, Note, Repository, WorkFolder, Workspace},
        lock::Lock,
        process::{self, Grace, ProcessTag},
        sandbox::Scratch,
    },
    model::{ErrorCode, IoContext, QueueSetup, Result, text::digest},
    plan::locate_clone,
    remote::messages::{StartManifest, progress},
    settings::Settings,
    tree::{OwnTreeSpec, Start, TreePlace, TreeSpec},
    worker::AttemptSpec,
};

/// A slot that this process has locked.
pub(super) struct Slot {
    folder: PathBuf,
    /// A name that tells this slot from every other of the repository.
    name: String,
    _lock: Lock,
}

/// The folder that holds all the slots.
fn slots(settings: &Settings) -> PathBuf {
    settings.state_dir().0.join("slots")
}

/// Ends what runs in the slots that no worker has, and says how many processes that was.
pub(in crate::remote) async fn sweep(settings: &Settings) -> Result<usize> {
    let all = slots(settings);
    let take_free = move || {
        let folders = all.read_dir().into_iter().flatten().flatten();
        folders
            .filter_map(|folder| Slot::at(folder.path()).transpose())
            .collect::<Result<Vec<_>>>()
    };
    Ok(end_leftovers(&blocking(take_free).await?, settings).await)
}

/// Ends the processes that earlier attempts left in these slots, and removes their temporary files. Returns how many
/// processes there were.
async fn end_leftovers(slots: &[Slot], settings: &Settings) -> usize {
    let parents: Vec<_> = slots.iter().map(Slot::attempts).collect();
    let list = move || {
        let entries = parents
            .iter()
            .flat_map(|parent| parent.read_dir().into_iter().flatten().flatten());
        entries.map(|entry| entry.path()).collect::<Vec<_>>()
    };
    let mut attempts = blocking(list).await;
    if let Some(clone) = locate_clone(settings) {
        attempts.extend(slots.iter().map(|slot| slot.checks_tree(&clone)));
    }
    let mut tags = Vec::new();
    if settings.config.worker.sweep {
        tags.extend(attempts.iter().map(|folder| ProcessTag::of(folder)));
    }
    tags.extend(attempts.iter().map(|folder| GitContext::tag(folder)));
    let ended = process::sweep(
        tags,
        &Grace {
            period: settings.config.limits.grace.0,
            force_stop: CancellationToken::new(),
        },
    )
    .await;
    let env = settings.environment.clone();
    blocking(move || {
        for folder in &attempts {
            Scratch::of(folder, &env, None).remove();
        }
    })
    .await;
    ended
}

impl Slot {
    /// Takes the first free slot, and ends whatever an earlier attempt left running in it.
    pub(super) async fn take(settings: &Settings) -> Result<Self> {
        let all = slots(settings);
        let first_free = move || (1..).find_map(|number: u32| Self::at(all.join(number.to_string())).transpose());
        let slot = blocking(first_free).await.expect("there is no last slot")?;
        end_leftovers(std::slice::from_ref(&slot), settings).await;
        Ok(slot)
    }

    /// Takes the slot in this folder, unless another process has it.
    fn at(folder: PathBuf) -> Result<Option<Self>> {
        fs::create_dir_all(&folder).cannot("create", &folder)?;
        let name = format!("{:08x}", digest(folder.as_os_str().as_encoded_bytes()) >> 32);
        Ok(Lock::take(&folder.join("lock"))?.map(|lock| Self {
            folder,
            name,
            _lock: lock,
        }))
    }

    /// The folder that holds the files of the slot's attempts.
    fn attempts(&self) -> PathBuf {
        self.folder.join("attempts")
    }

    /// Where the attempt's refs are fetched to.
    pub(super) fn refs(&self) -> String {
        format!("refs/pi-actors-slots/{}/attempt/", self.name)
    }

    /// The ref that keeps the newest commit that was fetched, so that the next fetch brings only what is newer.
    pub(super) fn base_ref(&self) -> String {
        format!("refs/pi-actors-slots/{}/base", self.name)
    }

    /// The slot's tree for a queue's checks. No job works in it, so it has no job's build output.
    pub(super) fn checks_tree(&self, here: &QueueSetup) -> PathBuf {
        here.worktree_dir.join(format!("slot-{}-checks/tree", self.name))
    }

    /// Turns a tree's place on the supervisor's machine into one in this clone, at `folder`.
    pub(super) fn place_here(&self, place: TreePlace, folder: PathBuf, here: &QueueSetup) -> TreePlace {
        TreePlace {
            checkout: here.root.clone(),
            folder,
            worktree_dir: here.worktree_dir.clone(),
            shared: "shared-by-slots".into(),
            // The supervisor's checkout may be on this machine too.
            former_checkouts: vec![place.checkout],
            ..place
        }
    }

    /// Lays the parcel out as if the job's earlier attempts had run here, and makes its spec this host's.
    pub(super) fn unpack(&self, repository: &Repository, here: &QueueSetup, parcel: &str) -> Result<UnpackedAttempt> {
        let StartManifest { mut spec, earlier } = repository.manifest(parcel)?;
        let incomplete = || ErrorCode::Io.because(format!("the parcel {parcel} holds no job of a queue"));
        let sent_tree = spec
            .tree
            .as_ref()
            .and_then(TreeSpec::own)
            .cloned()
            .ok_or_else(incomplete)?;
        let Start::Commit(tip) = sent_tree.start.clone() else {
            return Err(incomplete());
        };
        let path = here.worktree_dir.join(format!("slot-{}/tree", self.name));
        let inside = spec.cwd.strip_prefix(&sent_tree.place.folder).unwrap_or(Path::new(""));
        spec.cwd = path.join(inside).components().collect();
        let folder = WorkFolder::of_project(repository.clone(), path.clone(), sent_tree.place.copied.clone());
        let workspace = Workspace {
            folder,
            branch: format!("pi-actors-slots/{}", self.name),
        };
        self.clear_folder()?;
        Note::remove(&path)?;
        let earlier = earlier.unwrap_or_else(|| BranchWork {
            base: tip.clone(),
            head: tip.clone(),
        });
        repository.move_job_branch(&workspace.branch, &earlier.base, &earlier.head)?;
        repository.set_ref(&self.base_ref(), &tip)?;
        let folder = AttemptDir(self.attempts().join(format!("attempt-{}", spec.number)));
        repository.unpack(parcel, &progress(&folder.sibling(spec.number.saturating_sub(1))))?;
        // All that the attempt inherits has been unpacked as the files of the one just before it.
        if !spec.history.lineage.is_empty() {
            spec.history.lineage = vec![spec.number - 1];
        }
        // The folder is made before any process has its tag, since a sweep finds the tags by their folders.
        fs::create_dir_all(&folder.0).cannot("create", &folder.0)?;
        let place = self.place_here(sent_tree.place, path, here);
        spec.tree = Some(TreeSpec::Own(Box::new(OwnTreeSpec {
            place,
            branch: workspace.branch.clone(),
            ..sent_tree
        })));
        Ok(UnpackedAttempt {
            spec,
            folder,
            workspace,
        })
    }

    /// Removes the attempt's transcripts and refs. The worktree stays, for its build caches.
    pub(super) fn vacate(&self, repository: &Repository) -> Result<()> {
        self.clear_folder()?;
        repository.delete_refs_under(&self.refs())
    }

    fn clear_folder(&self) -> Result<()> {
        files::remove(&self.attempts())
    }
}

/// A job's work, as it has been saved on the slot's branch.
pub(super) struct SavedWork {
    pub work: BranchWork,
    /// Whether the commit holds all that the job has changed.
    pub is_whole: bool,
}

/// An attempt, laid out in a slot.
#[derive(Clone)]
pub(super) struct UnpackedAttempt {
    pub spec: AttemptSpec,
    pub folder: AttemptDir,
    pub workspace: Workspace,
}

impl UnpackedAttempt {
    /// Copies the attempt's files, and then takes a snapshot of its work. In that order, a session never tells of more
    /// than the work has.
    pub(super) fn checkpoint(&self) -> Result<(AttemptDir, Option<BranchWork>)> {
        let copies = AttemptDir(self.folder.0.with_file_name("checkpoint"));
        fs::create_dir_all(&copies.0).cannot("create", &copies.0)?;
        for (file, copy) in progress(&self.folder)
            .iter()
            .zip(progress(&copies))
            .filter(|(file, _)| file.is_file() && !file.is_symlink())
        {
            fs::copy(file, copy).cannot("copy", file)?;
        }
        Ok((copies, self.workspace.snapshot()?))
    }

    /// Saves the job's work once its worker is done. Returns `None` if the job has not begun.
    pub(super) fn save_work(&self) -> Result<Option<SavedWork>> {
        if self.workspace.note()?.is_none() {
            return Ok(None);
        }
        let saved = self.workspace.save(&IgnoredFileRules::default())?;
        Ok(Some(SavedWork {
            is_whole: saved.left_out.is_empty(),
            work: BranchWork {
                base: saved.base,
                head: saved.commit,
            },
        }))
    }

    /// Moves the worktree out of the next attempt's way, for when it holds work that git does not have. Returns its new
    /// path.
    pub(super) fn set_aside(&self) -> Result<PathBuf> {
        let path = &self.workspace.folder.path;
        let kept = path.with_file_name(format!(
            "kept-{}-{}-{}",
            self.spec.batch, self.spec.job, self.spec.number
        ));
        fs::rename(path, &kept).cannot("move", path)?;
        Ok(kept)
    }

    /// Keeps work that could not be sent back, on a branch of this clone.
    pub(super) fn keep(&self, work: &str) -> Result<String> {
        let branch = format!(
            "pi-actors-kept/{}/{}-{}",
            self.spec.batch, self.spec.job, self.spec.number
        );
        self.workspace.repository().move_branch(&branch, work, None)?;
        Ok(branch)
    }
}
