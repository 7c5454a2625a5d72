//! Reads a repository that a worker could write. All of it is input: its refs are read as files, its index and
//! objects by a git that runs under the project's settings, and whatever is broken counts as absent.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use super::{Git, edits::SUBMODULE_MODE, entries, line, path};
use crate::{
    files,
    model::{Result, Size},
};

/// The repository inside a job's folder.
pub(super) struct JobRepository {
    folder: PathBuf,
    /// A git that sees the repository's index and objects.
    pub git: Git,
}

/// What an index has at one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    File,
    /// A file that a sparse checkout has left out of the folder.
    Skipped,
    /// A submodule, with the commit that it points to.
    Submodule(String),
}

/// The entries of an index, by their paths from the root.
pub(super) type Index = HashMap<PathBuf, Entry>;

/// Lists a checkout's git folders. The first is its `.git`. If that is a file, the folder that it names follows, and
/// then the folder that all worktrees share.
pub fn git_folders(root: &Path) -> Vec<PathBuf> {
    let dot_git = root.join(".git");
    if !dot_git.exists() {
        return Vec::new();
    }
    let Some(linked) = folder_named_in(&dot_git, b"gitdir: ") else {
        return vec![dot_git];
    };
    match folder_named_in(&linked.join("commondir"), b"") {
        Some(common) => vec![dot_git, linked, common],
        None => vec![dot_git, linked],
    }
}

/// The folder whose path a file of git's holds after `label`. A relative path starts beside the file.
fn folder_named_in(file: &Path, label: &[u8]) -> Option<PathBuf> {
    let text = files::read_regular_file(file, Size(8 << 10)).ok()?;
    let named = path(text.strip_prefix(label)?.trim_ascii_end());
    Some(files::real(&file.parent()?.join(named)))
}

impl JobRepository {
    /// The repository of the checkout that `git` works in.
    pub(super) fn of(git: &Git) -> Option<Self> {
        let folder = git_folders(&git.root).into_iter().find(|folder| folder.is_dir())?;
        let git = git
            .with("GIT_INDEX_FILE", folder.join("index"))
            .with_alternate_objects(&folder.join("objects"));
        Some(Self { folder, git })
    }

    /// Reads the index, if there is one that git can read.
    pub(super) fn index(&self) -> Result<Option<Index>> {
        if !self
            .folder
            .join("index")
            .symlink_metadata()
            .is_ok_and(|index| index.is_file())
        {
            return Ok(None);
        }
        Ok(self
            .git
            .run_on_untrusted(&LIST_INDEX)?
            .map(|listed| read_index(&listed)))
    }

    /// The commit that the job has checked out, if git can read it.
    pub(super) fn head(&self) -> Result<Option<String>> {
        let head = self.text("HEAD").unwrap_or_default();
        let packed = |name: &str| {
            let all = self.text("packed-refs")?;
            all.lines()
                .find_map(|entry| Some(entry.strip_suffix(name)?.strip_suffix(' ')?.to_owned()))
        };
        let id = match head.strip_prefix("ref: ") {
            Some(name) => self.text(name).or_else(|| packed(name)),
            None => Some(head),
        };
        match id {
            Some(id) if is_id(&id) => self.git.commit_named(&id),
            _ => Ok(None),
        }
    }

    /// The commits of the branches that the job has made or moved.
    pub(super) fn branch_heads(&self) -> BTreeSet<String> {
        let refs = files::below(&self.folder.join("refs/heads"));
        refs.filter_map(|file| self.text(file)).filter(|id| is_id(id)).collect()
    }

    /// The commits of the job's stashes. The latest is a ref, and the others are only in that ref's log.
    pub(super) fn stashes(&self) -> BTreeSet<String> {
        let log = self.text("logs/refs/stash").unwrap_or_default();
        let logged = log
            .lines()
            .filter_map(|entry| entry.split(' ').nth(1).map(str::to_owned));
        logged.chain(self.text("refs/stash")).filter(|id| is_id(id)).collect()
    }

    /// The job's own list of files to ignore.
    pub(super) fn excludes(&self) -> Option<PathBuf> {
        let file = self.folder.join("info/exclude");
        let is_a_file = file.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
        is_a_file.then_some(file)
    }

    /// The lock files in the repository, which a git of the worker's leaves when it is killed.
    pub(super) fn locks(&self) -> Vec<PathBuf> {
        let own = files::entries(&self.folder).map(|entry| entry.path());
        let all = own.chain(files::below(&self.folder.join("refs")));
        all.filter(|file| file.extension().is_some_and(|extension| extension == "lock"))
            .collect()
    }

    /// The text of a file in the git folder, if it can be read.
    fn text(&self, name: impl AsRef<Path>) -> Option<String> {
        files::read_regular_file(&self.folder.join(name), Size(256 << 20))
            .ok()
            .map(|text| line(&text))
    }
}

/// Whether the text is a whole object id, of SHA-1 or SHA-256.
fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The arguments that make git list an index for [`read_index`].
const LIST_INDEX: [&str; 4] = ["ls-files", "-z", "-t", "--stage"];

/// Parses the output of [`LIST_INDEX`]. Each entry is `TAG MODE ID STAGE`, a tab and the path.
fn read_index(listed: &[u8]) -> Index {
    let entry = |entry: &[u8]| {
        let (summary, name) = entry.split_at(memchr::memchr(b'\t', entry)?);
        let mut parts = str::from_utf8(summary).ok()?.split(' ');
        let kind = match (parts.next()?, parts.next()?, parts.next()?) {
            ("S", ..) => Entry::Skipped,
            (_, SUBMODULE_MODE, id) => Entry::Submodule(id.to_owned()),
            _ => Entry::File,
        };
        Some((path(&name[1..]), kind))
    };
    entries(listed).filter_map(entry).collect()
}

impl Git {
    pub(super) fn index(&self) -> Result<Index> {
        self.run(LIST_INDEX).map(|listed| read_index(&listed))
    }
}
