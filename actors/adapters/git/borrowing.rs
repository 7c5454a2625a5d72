//! Gives a folder a repository of its own, which borrows the project's objects and starts with copies of its refs,
//! settings and hooks. The files are written as `gitrepository-layout(5)` describes them.

use std::{
    ffi::{OsStr, OsString},
    fs,
    path::{Component, Path, PathBuf},
};

use super::{
    Git, Listing, WorkFolder, entries,
    folder::copy_index,
    git_folders,
    job_config::{FOR_COPIED_FILES, Setting, config_entry, config_file, settings_of},
    path, quoted,
};
use crate::{
    files,
    model::{IoContext, Result},
};

/// The folders of refs that a job's repository gets copies of.
const COPIED_REFS: [&str; 5] = ["refs/heads", "refs/remotes", "refs/tags", "refs/notes", "refs/replace"];

/// The entries of a git folder that are git's own, even if a filter's command names them.
const GITS_OWN_ENTRIES: [&str; 5] = ["index", "lfs", "logs", "modules", "worktrees"];

/// A submodule that the user has checked out.
struct Submodule {
    /// The name of its git folder under `.git/modules`.
    name: PathBuf,
    /// The submodule's folder, from the root.
    folder: PathBuf,
}

impl WorkFolder {
    /// Gives the folder a repository that stands at the commit, which our index holds. `aside` is where a job finds the user's
    /// checkout, if the folder is mounted in its place.
    pub fn init_job_repository(&self, commit: &str, branch: Option<&str>, aside: Option<&Path>) -> Result<()> {
        let git_folder = self.path.join(".git");
        self.init_borrowing_git_folder(&git_folder, &self.checkout, aside)?;
        self.copy_index(&git_folder.join("index"))?;
        self.set_head(commit, branch)
    }

    /// Gives the copy of one of the user's repositories, at `folder` from the root, a git folder that stands as theirs does:
    /// on their branch, and with what they have staged.
    pub fn mirror_users_repository(&self, folder: &Path, listing: &Listing, aside: Option<&Path>) -> Result<()> {
        let git_folder = self.path.join(folder).join(".git");
        let root = self.checkout.join(folder);
        self.init_borrowing_git_folder(&git_folder, &root, aside)?;
        let Some(users_git_folder) = git_folders(&root).into_iter().find(|folder| folder.is_dir()) else {
            return Ok(());
        };
        for entry in users_git_folder.read_dir().cannot("read", &users_git_folder)?.flatten() {
            let name = entry.file_name();
            if name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex.") {
                copy_index(&entry.path(), &git_folder.join(name))?;
            }
        }
        match (&listing.branch, &listing.head) {
            (Some(branch), _) => write(&git_folder.join("HEAD"), format!("ref: refs/heads/{branch}\n")),
            (None, Some(commit)) => write(&git_folder.join("HEAD"), format!("{commit}\n")),
            (None, None) => Ok(()),
        }
    }

    /// Moves the job's branch and index to a commit, and leaves its files alone.
    pub(super) fn move_head(&self, commit: &str, branch: &str) -> Result<()> {
        let scratch = tempfile::tempdir_in(self.path.parent().unwrap_or(&self.path)).cannot("write in", &self.path)?;
        let index = scratch.path().join("index");
        self.copy_index(&index)?;
        self.git()
            .with("GIT_INDEX_FILE", &index)
            .run(["read-tree", "--reset", commit])?;
        if self.encloses(&Path::new(".git/refs/heads").join(branch)) && self.path.join(".git").is_dir() {
            fs::rename(&index, self.path.join(".git/index")).cannot("write in", &self.path.join(".git"))?;
            self.set_head(commit, Some(branch))?;
        }
        Ok(())
    }

    /// Points the `HEAD` of the job's repository at a commit, through a branch if one is given.
    pub(super) fn set_head(&self, commit: &str, branch: Option<&str>) -> Result<()> {
        let git_folder = self.path.join(".git");
        let Some(branch) = branch else {
            return write(&git_folder.join("HEAD"), format!("{commit}\n"));
        };
        write(&git_folder.join("refs/heads").join(branch), format!("{commit}\n"))?;
        write(&git_folder.join("HEAD"), format!("ref: refs/heads/{branch}\n"))
    }

    /// Makes a git folder that borrows from the user's checkout at `root`, and so for each of its submodules.
    /// `git submodule update` then finds those, and needs no network.
    fn init_borrowing_git_folder(&self, git_folder: &Path, root: &Path, aside: Option<&Path>) -> Result<()> {
        let git = Git::at(root, &self.repository.git.git_context);
        let common = files::real(&git_folders(root).pop().unwrap_or_default());
        let common_for_the_job = match (aside, common.strip_prefix(&self.checkout)) {
            (Some(aside), Ok(inside)) => aside.join(inside),
            _ => common.clone(),
        };
        let settings = settings_of(&git)?;
        for name in ["objects/pack", "refs/heads", "refs/tags", "hooks", "info"] {
            let folder = git_folder.join(name);
            fs::create_dir_all(&folder).cannot("create", &folder)?;
        }
        write_alternates(git_folder, &common_for_the_job.join("objects"))?;
        write(&git_folder.join("HEAD"), "ref: refs/heads/main\n")?;
        let mut config = config_file(&settings, root);
        if hooks_in(&common, &settings).is_some() {
            // The checkout's path stands for this folder wherever that is mounted.
            let top = if aside.is_some() { &self.checkout } else { &self.path };
            let hooks = top
                .join(git_folder.strip_prefix(&self.path).unwrap_or(git_folder))
                .join("hooks");
            config.extend(config_entry("core.hookspath", hooks.as_os_str().as_encoded_bytes()));
        }
        if self.repository.is_private {
            for (key, value) in FOR_COPIED_FILES {
                config.extend(config_entry(key, value.as_bytes()));
            }
        }
        write(&git_folder.join("config"), config)?;
        copy_refs(&git, git_folder)?;
        self.copy_git_files(git_folder, &common, &settings)?;
        // In a plain batch the submodules are there already, each with a git folder of its own.
        if !self.repository.is_private {
            for Submodule { name, folder } in submodules(&git)? {
                self.init_borrowing_git_folder(&git_folder.join("modules").join(name), &root.join(folder), aside)?;
            }
        }
        Ok(())
    }

    /// Copies the user's hooks, ignore rules, attributes and filters' files into `git_folder`.
    fn copy_git_files(&self, git_folder: &Path, common: &Path, settings: &[Setting]) -> Result<()> {
        for name in ["shallow", "info/exclude", "info/attributes"] {
            let from = common.join(name);
            files::if_present(fs::copy(&from, git_folder.join(name))).cannot("copy", &from)?;
        }

        let hooks = hooks_in(common, settings).unwrap_or_else(|| common.join("hooks"));
        for name in names(&hooks).filter(|name| !name.to_string_lossy().ends_with(".sample")) {
            self.copy(&hooks.join(&name), &git_folder.join("hooks").join(&name))?;
        }
        // What a filter keeps in the git folder, such as git-crypt's keys, is copied too.
        for name in names(common) {
            if belongs_to_a_filter(&name, settings) && !git_folder.join(&name).exists() {
                self.copy(&common.join(&name), &git_folder.join(&name))?;
            }
        }
        Ok(())
    }
}

/// Whether an entry of the user's git folder is one that a filter's settings name, and is not git's own.
fn belongs_to_a_filter(name: &OsStr, settings: &[Setting]) -> bool {
    if GITS_OWN_ENTRIES.iter().any(|entry| name == *entry) {
        return false;
    }
    let is_a_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte);
    settings
        .iter()
        .filter(|setting| setting.key.starts_with("filter."))
        .flat_map(|setting| setting.value.split(is_a_separator))
        .any(|word| word == name.as_encoded_bytes())
}

/// The names of a folder's entries.
fn names(folder: &Path) -> impl Iterator<Item = OsString> + use<> {
    files::entries(folder).map(|entry| entry.file_name())
}

/// Has a git folder borrow the objects in the folder `objects`.
fn write_alternates(git_folder: &Path, objects: &Path) -> Result<()> {
    let with_quotes = quoted(objects.as_os_str().as_encoded_bytes());
    let without_quotes = &with_quotes[1..with_quotes.len() - 1];
    // git-lfs reads this file too, for the project's LFS objects, and takes a path as it stands.
    let needs_quotes = without_quotes.contains(&b'\\');
    let entry = if needs_quotes { &with_quotes[..] } else { without_quotes };
    write(&git_folder.join("objects/info/alternates"), [entry, b"\n"].concat())
}

fn write(file: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    files::replace(file, |file| file.write_all(content.as_ref()))
}

/// The value of `core.hooksPath`, if that is a place in the git folder.
fn hooks_in(common: &Path, settings: &[Setting]) -> Option<PathBuf> {
    let hooks = path(&settings.iter().rfind(|setting| setting.key == "core.hookspath")?.value);
    hooks.starts_with(common).then_some(hooks)
}

/// Copies the user's refs into one `packed-refs` file, so that the only refs with files of their own are those that the
/// job has moved or made.
fn copy_refs(git: &Git, git_folder: &Path) -> Result<()> {
    let listed = git.run(
        ["for-each-ref", "--format=%(symref) %(objectname) %(refname)"]
            .iter()
            .chain(&COPIED_REFS),
    )?;
    let mut packed = Vec::new();
    for entry in listed.split_inclusive(|byte| *byte == b'\n') {
        let fields: Vec<_> = entry.trim_ascii_end().splitn(3, |byte| *byte == b' ').collect();
        match fields[..] {
            // A ref that is not symbolic has no target, and the rest of its line is in the form of `packed-refs`.
            [b"", ..] => packed.extend(&entry[1..]),
            [target, _, name] => write(&git_folder.join(path(name)), [b"ref: ", target, b"\n"].concat())?,
            _ => {}
        }
    }
    write(&git_folder.join("packed-refs"), packed)
}

/// Lists the submodules that the user has checked out.
fn submodules(git: &Git) -> Result<Vec<Submodule>> {
    if !git.root.join(".gitmodules").is_file() {
        return Ok(Vec::new());
    }
    let listed = git
        .run_on_untrusted(&["config", "--file", ".gitmodules", "--list", "-z"])?
        .unwrap_or_default();
    let mut submodules = Vec::new();
    for entry in entries(&listed) {
        if let Some(submodule) = Submodule::parse(entry)
            && leads_downwards(&submodule.name)
            && leads_downwards(&submodule.folder)
            && let Some(common) = git_folders(&git.root.join(&submodule.folder)).pop()
            && common.join("objects").is_dir()
        {
            submodules.push(submodule);
        }
    }
    Ok(submodules)
}

impl Submodule {
    /// Reads one setting of `.gitmodules`, if that is `submodule.NAME.path` with the folder on the next line.
    fn parse(entry: &[u8]) -> Option<Self> {
        let line_break = memchr::memchr(b'\n', entry)?;
        let key = &entry[..line_break];
        Some(Self {
            name: path(key.strip_prefix(b"submodule.")?.strip_suffix(b".path")?),
            folder: path(&entry[line_break + 1..]),
        })
    }
}

/// Whether a path names something inside the folder that it is joined to.
fn leads_downwards(path: &Path) -> bool {
    path.iter().next().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}
