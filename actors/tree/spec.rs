//! Says which tree an attempt works in, and what this machine can give it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    adapters::{
        artifacts::StateDir,
        git::{Note, SaveState},
        sandbox::Sandbox,
    },
    checkout::SavedCheckout,
    model::{BatchId, BatchSetup, QueueSetup, secret::is_env_file, text::digest},
};

/// Which tree an attempt works in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum TreeSpec {
    Own(Box<OwnTreeSpec>),
    /// The job shares this checkout with the user and with the batch's other jobs.
    InPlace {
        checkout: PathBuf,
    },
}

/// Describes the tree of a job that has one to itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OwnTreeSpec {
    pub place: TreePlace,
    /// The branch that keeps the job's work.
    pub branch: String,
    pub start: Start,
    /// The commands of `queue.prepare`.
    pub prepare: Vec<String>,
    /// The commands of `queue.setup`.
    pub setup: Vec<String>,
    /// Whether the job has never had a tree, and so has no earlier work.
    pub is_first: bool,
    /// Whether the attempt picks up where another broke off, and so finds its files as they were. Any other attempt
    /// moves to the newest start.
    pub stays_put: bool,
    /// Whether the attempt is a reviewer's. It may go on in a folder that has had held-out tests in it.
    #[serde(default)]
    pub is_for_a_reviewer: bool,
    /// Whether an earlier attempt may have left work that is only in the folder.
    pub needs_its_folder: bool,
}

/// What a fresh tree holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Start {
    /// The user's checkout as it stands, uncommitted files included.
    Checkout,
    /// The newest commit of this branch.
    Tip(String),
    /// This commit, on a host that does not have the branch.
    Commit(String),
}

/// Where a tree lies, and what it stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TreePlace {
    /// The root of the user's checkout, of which the tree is a copy.
    pub checkout: PathBuf,
    /// The project folder, from the checkout's root.
    pub project: PathBuf,
    /// The folder that holds the tree's files.
    pub folder: PathBuf,
    /// The folder that holds every tree of the project.
    pub worktree_dir: PathBuf,
    /// The name of the folder there that has what this tree shares with others: layers, and what `prepare` made.
    pub shared: String,
    /// The files that `queue.copy` names, from the root.
    pub copied: Vec<PathBuf>,
    /// The checkouts that the batch had before its project was copied.
    pub former_checkouts: Vec<PathBuf>,
}

impl TreePlace {
    /// A tree of a queue. What it shares is named for the branch, so that the branch's next owner finds it after a
    /// kill.
    pub(crate) fn in_queue(queue: &QueueSetup, folder: PathBuf, former_checkouts: &[PathBuf]) -> Self {
        Self {
            checkout: queue.root.clone(),
            project: queue.project.clone(),
            folder,
            worktree_dir: queue.worktree_dir.clone(),
            shared: format!("shared-{:08x}", digest(&queue.branch) >> 32),
            copied: queue.copied.clone(),
            former_checkouts: former_checkouts.to_vec(),
        }
    }

    /// The `.env` files that the user has given jobs as they are, from the root.
    pub(super) fn files_with_real_values(&self, machine: &Machine) -> Vec<PathBuf> {
        let opened = machine.opened.iter().filter(|path| is_env_file(path));
        let opened = opened.filter_map(|path| Some(path.strip_prefix(&self.checkout).ok()?.to_owned()));
        opened.chain(self.copied.iter().cloned()).collect()
    }

    /// The batch's tree with this number, for a job in `cwd`. A batch that works in place has none.
    pub(crate) fn of(setup: &BatchSetup, batch: &BatchId, number: u32, cwd: &Path) -> Option<Self> {
        let folder = setup.worktree(batch, number)?;
        if let Some(queue) = &setup.queue {
            return Some(Self::in_queue(queue, folder, &setup.former_checkouts));
        }
        Some(Self {
            checkout: setup.checkout_for(cwd)?.to_owned(),
            project: PathBuf::new(),
            folder,
            worktree_dir: setup.worktree_dir()?.clone(),
            shared: format!("shared-{batch}"),
            copied: Vec::new(),
            former_checkouts: setup.former_checkouts.clone(),
        })
    }
}

impl TreeSpec {
    pub(crate) fn own(&self) -> Option<&OwnTreeSpec> {
        if let Self::Own(own) = self { Some(own) } else { None }
    }

    /// Where a job in this tree finds the state folder. A mounted tree covers one that lies in the checkout.
    pub(crate) fn seen_state(&self, state: &Path, temp: &Path, sandbox: Option<&Sandbox>) -> PathBuf {
        if sandbox.is_some_and(Sandbox::mounts)
            && let Some(own) = self.own()
            && let Ok(inside) = state.strip_prefix(&own.place.checkout)
        {
            return own.place.aside(temp).join(inside);
        }
        state.to_owned()
    }

    /// Whether the job has a folder of its own that holds nothing which its branch lacks. Blocks.
    pub(crate) fn is_saved(&self) -> bool {
        let Some(own) = self.own() else { return false };
        Note::of(&own.place.folder, &own.branch)
            .is_ok_and(|note| note.is_none_or(|note| note.saving == SaveState::Done))
    }
}

/// What the machine that runs an attempt has for its tree.
#[derive(Clone)]
pub(crate) struct Machine {
    pub state: StateDir,
    /// The sandbox, or `None` if it is off.
    pub sandbox: Option<Sandbox>,
    /// The paths that jobs may not read. A tree never has a copy of one.
    pub hidden: Vec<PathBuf>,
    /// The entries of `sandbox.read`. A `.env` file among them keeps its real values.
    pub opened: Vec<PathBuf>,
    /// The paths that a job must find as they really are, even inside the checkout, such as those of `sandbox.write`.
    pub real: Vec<PathBuf>,
    /// This user's private folder in the machine's temporary one.
    pub temp: PathBuf,
    /// In a plain batch, what the batch has done to the checkout.
    pub saved: Option<SavedCheckout>,
}
