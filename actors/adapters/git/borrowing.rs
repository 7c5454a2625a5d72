//! Gives a folder a repository of its own, which borrows the project's objects and starts with copies of its refs,
//! settings and hooks. The files are written as `gitrepository-layout(5)` describes them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Git, Listing, WorkFolder, entries,
    folder::copy_index,
    git_folders, path, quoted,
    repository::{EMAIL, NAME},
};
use crate::{
    files,
    model::{IoContext, Result, secret::without_credentials_in_urls},
};

/// The address that every push goes to. git has no such transport, and says its name.
const NO_PUSH_URL: &str = "pi-actors-jobs-do-not-push://";
/// Settings that refuse each push. The first misses a remote with a push address of its own. The second is a value that
/// only `git push` reads, and that it stops at and prints.
pub const NO_PUSH: &str = "[url \"pi-actors-jobs-do-not-push://\"]\n\tpushInsteadOf = \"\"\n\
    [push]\n\trecurseSubmodules = pi-actors-jobs-do-not-push\n";

/// The settings that a job's repository does not get, since they describe the user's git folder and not the work. A
/// name that ends in a dot stands for a section.
const NOT_COPIED_SETTINGS: [&str; 12] = [
    "core.bare",
    "core.worktree",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.sharedrepository",
    "extensions.",
    "include.",
    "includeif.",
    "index.sparse",
    "lfs.storage",
    "maintenance.",
];

/// The settings that override the user's in a job's repository. A job's commits are folded into ours, so they need no
/// signature and no key.
const OWN_SETTINGS: [(&str, &str); 10] = [
    ("core.repositoryformatversion", "1"),
    ("core.bare", "false"),
    ("core.fsmonitor", "false"),
    ("core.splitindex", "false"),
    ("core.sparsecheckout", "false"),
    ("commit.gpgsign", "false"),
    ("tag.gpgsign", "false"),
    ("tag.forcesignannotated", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

/// The settings for a repository that has a copy of the user's index. Its files are copies too, and only their sizes
/// and times still match.
const FOR_COPIED_FILES: [(&str, &str); 2] = [("core.checkstat", "minimal"), ("core.trustctime", "false")];

/// The folders of refs that a job's repository gets copies of.
const COPIED_REFS: [&str; 5] = ["refs/heads", "refs/remotes", "refs/tags", "refs/notes", "refs/replace"];

/// One entry of git's configuration.
pub struct Setting {
    pub key: String,
    pub value: Vec<u8>,
    /// Whether the setting comes from the repository's own files, and not the user's or the system's.
    is_local: bool,
}

impl WorkFolder {
    /// Gives the folder a repository that stands at the commit, which our index holds. `aside` is where a job finds the user's
    /// checkout, if the folder is mounted in its place.
    pub fn init_job_repository(&self, commit: &str, branch: Option<&str>, aside: Option<&Path>) -> Result<()> {
        let own = self.path.join(".git");
        self.init_borrowing_git_folder(&own, &self.checkout, aside)?;
        self.copy_index(&own.join("index"))?;
        self.set_head(commit, branch)
    }

    /// Gives the copy of one of the user's repositories, at `folder` from the root, a git folder that stands as theirs does:
    /// on their branch, and with what they have staged.
    pub fn mirror_users_repository(&self, folder: &Path, listing: &Listing, aside: Option<&Path>) -> Result<()> {
        let own = self.path.join(folder).join(".git");
        let root = self.checkout.join(folder);
        self.init_borrowing_git_folder(&own, &root, aside)?;
        let Some(users) = git_folders(&root).into_iter().find(|folder| folder.is_dir()) else {
            return Ok(());
        };
        for entry in users.read_dir().cannot("read", &users)?.flatten() {
            let name = entry.file_name();
            if name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex.") {
                copy_index(&entry.path(), &own.join(name))?;
            }
        }
        match (&listing.branch, &listing.head) {
            (Some(branch), _) => write(&own.join("HEAD"), format!("ref: refs/heads/{branch}\n")),
            (None, Some(commit)) => write(&own.join("HEAD"), format!("{commit}\n")),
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
        let own = self.path.join(".git");
        let Some(branch) = branch else {
            return write(&own.join("HEAD"), format!("{commit}\n"));
        };
        write(&own.join("refs/heads").join(branch), format!("{commit}\n"))?;
        write(&own.join("HEAD"), format!("ref: refs/heads/{branch}\n"))
    }

    /// Makes `own` a git folder that borrows from the user's checkout at `root`, and so for each of its submodules.
    /// `git submodule update` then finds those, and needs no network.
    fn init_borrowing_git_folder(&self, own: &Path, root: &Path, aside: Option<&Path>) -> Result<()> {
        let git = Git::at(root, &self.repository.git.git_context);
        let common = files::real(&git_folders(root).pop().unwrap_or_default());
        let common_for_the_job = match (aside, common.strip_prefix(&self.checkout)) {
            (Some(aside), Ok(inside)) => aside.join(inside),
            _ => common.clone(),
        };
        let settings = settings_of(&git)?;
        for folder in ["objects/pack", "refs/heads", "refs/tags", "hooks", "info"].map(|folder| own.join(folder)) {
            fs::create_dir_all(&folder).cannot("create", &folder)?;
        }
        let objects = quoted(common_for_the_job.join("objects").as_os_str().as_encoded_bytes());
        // git-lfs reads this file too, for the project's LFS objects, and takes a path as it stands.
        let is_plain = !objects[1..objects.len() - 1].contains(&b'\\');
        let objects = if is_plain {
            &objects[1..objects.len() - 1]
        } else {
            &objects[..]
        };
        write(&own.join("objects/info/alternates"), [objects, b"\n"].concat())?;
        write(&own.join("HEAD"), "ref: refs/heads/main\n")?;
        let mut config = config(&settings, root);
        if hooks_in(&common, &settings).is_some() {
            // The checkout's path stands for this folder wherever that is mounted.
            let top = if aside.is_some() { &self.checkout } else { &self.path };
            let hooks = top.join(own.strip_prefix(&self.path).unwrap_or(own)).join("hooks");
            config.extend(entry("core.hookspath", hooks.as_os_str().as_encoded_bytes()));
        }
        if self.repository.is_private {
            for (key, value) in FOR_COPIED_FILES {
                config.extend(entry(key, value.as_bytes()));
            }
        }
        write(&own.join("config"), config)?;
        copy_refs(&git, own)?;
        self.copy_git_files(own, &common, &settings)?;
        // In a plain batch the submodules are there already, each with a git folder of its own.
        if !self.repository.is_private {
            for (name, folder) in submodules(&git)? {
                self.init_borrowing_git_folder(&own.join("modules").join(name), &root.join(folder), aside)?;
            }
        }
        Ok(())
    }

    /// Copies the user's hooks, ignore rules, attributes and filters' files into the git folder `own`.
    fn copy_git_files(&self, own: &Path, common: &Path, settings: &[Setting]) -> Result<()> {
        for name in ["shallow", "info/exclude", "info/attributes"] {
            let from = common.join(name);
            files::if_present(fs::copy(&from, own.join(name))).cannot("copy", &from)?;
        }
        let names = |folder: &Path| files::entries(folder).map(|entry| entry.file_name());
        let hooks = hooks_in(common, settings).unwrap_or_else(|| common.join("hooks"));
        for name in names(&hooks).filter(|name| !name.to_string_lossy().ends_with(".sample")) {
            self.copy(&hooks.join(&name), &own.join("hooks").join(&name))?;
        }
        // What a filter keeps in the git folder, such as git-crypt's keys, is copied too. git's own folders are never a filter's.
        let filters: Vec<_> = settings
            .iter()
            .filter(|setting| setting.key.starts_with("filter."))
            .collect();
        let is_a_filters = |name: &std::ffi::OsString| {
            let is_named = |setting: &&Setting| {
                let mut words = setting
                    .value
                    .split(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte));
                words.any(|word| word == name.as_encoded_bytes())
            };
            let is_gits = ["index", "lfs", "logs", "modules", "worktrees"]
                .iter()
                .any(|gits| name == gits);
            filters.iter().any(is_named) && !is_gits && !own.join(name).exists()
        };
        for name in names(common).filter(is_a_filters) {
            self.copy(&common.join(&name), &own.join(&name))?;
        }
        Ok(())
    }
}

fn write(file: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    files::replace(file, |file| file.write_all(content.as_ref()))
}

/// Every setting that holds in the repository, apart from those of our own command line.
pub fn settings_of(git: &Git) -> Result<Vec<Setting>> {
    let listed = git.run(["config", "--list", "-z", "--show-scope"])?;
    let fields: Vec<_> = entries(&listed).collect();
    let mut settings = Vec::new();
    // Each setting is its scope, and then its key with any value on the next line.
    for [scope, setting] in fields.as_chunks::<2>().0 {
        if *scope == b"command" {
            continue;
        }
        let mut parts = setting.splitn(2, |byte| *byte == b'\n');
        settings.push(Setting {
            key: String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned(),
            value: parts.next().unwrap_or(b"true").to_vec(),
            is_local: matches!(*scope, b"local" | b"worktree"),
        });
    }
    Ok(settings)
}

/// The value of `core.hooksPath`, if that is a place in the git folder.
fn hooks_in(common: &Path, settings: &[Setting]) -> Option<PathBuf> {
    let hooks = path(&settings.iter().rfind(|setting| setting.key == "core.hookspath")?.value);
    hooks.starts_with(common).then_some(hooks)
}

/// The config file of a job's repository: the user's settings without their credentials, and then our own.
fn config(settings: &[Setting], root: &Path) -> Vec<u8> {
    let has = |key: &str| settings.iter().any(|setting| setting.key == key);
    // What the user's files give only to repositories in certain places, git would not give to this one.
    let takes_all = settings.iter().any(|setting| setting.key.starts_with("includeif."));
    let is_lent = |Setting { key, is_local, .. }: &&Setting| {
        let is_listed = NOT_COPIED_SETTINGS
            .iter()
            .any(|name| key == name || name.ends_with('.') && key.starts_with(name));
        let is_needed = ["extensions.objectformat", "extensions.partialclone"].contains(&key.as_str());
        let is_a_credential = key.ends_with(".extraheader") || without_credentials_in_urls(key) != *key;
        (*is_local || takes_all) && (is_needed || !is_listed) && !key.ends_with(".pushurl") && !is_a_credential
    };
    let mut text = NO_PUSH.as_bytes().to_vec();
    let mut add = |key: &str, value: &[u8]| text.extend(entry(key, value));
    for (key, fallback) in [("user.name", NAME), ("user.email", EMAIL)] {
        if !has(key) {
            add(key, fallback.as_bytes());
        }
    }
    for Setting { key, value, .. } in settings.iter().filter(is_lent) {
        match key.strip_prefix("remote.").and_then(|key| key.strip_suffix(".url")) {
            Some(remote) => {
                let local = root.join(path(value));
                let url = without_credentials_in_urls(&String::from_utf8_lossy(value));
                add(
                    key,
                    if local.exists() {
                        local.as_os_str().as_encoded_bytes()
                    } else {
                        url.as_bytes()
                    },
                );
                add(&format!("remote.{remote}.pushurl"), NO_PUSH_URL.as_bytes());
            }
            None => add(key, value),
        }
    }
    for (key, value) in OWN_SETTINGS {
        add(key, value.as_bytes());
    }
    text
}

/// Writes one setting, in a section of its own.
fn entry(key: &str, value: &[u8]) -> Vec<u8> {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let section = match section.split_once('.') {
        Some((section, subsection)) => [section.as_bytes(), b" ", &quoted(subsection.as_bytes())].concat(),
        None => section.into(),
    };
    [
        b"[",
        &section[..],
        b"]\n\t",
        name.as_bytes(),
        b" = ",
        &quoted(value),
        b"\n",
    ]
    .concat()
}

/// Copies the user's refs into one `packed-refs` file, so that the only refs with files of their own are those that the
/// job has moved or made.
fn copy_refs(git: &Git, own: &Path) -> Result<()> {
    let listed = git.run(
        ["for-each-ref", "--format=%(symref) %(objectname) %(refname)"]
            .iter()
            .chain(&COPIED_REFS),
    )?;
    let mut packed = Vec::new();
    for entry in listed.split_inclusive(|byte| *byte == b'\n') {
        match entry
            .trim_ascii_end()
            .splitn(3, |byte| *byte == b' ')
            .collect::<Vec<_>>()[..]
        {
            [b"", ..] => packed.extend(&entry[1..]),
            [target, _, name] => write(&own.join(path(name)), [b"ref: ", target, b"\n"].concat())?,
            _ => {}
        }
    }
    write(&own.join("packed-refs"), packed)
}

/// The name and the folder of each submodule that the user has checked out.
fn submodules(git: &Git) -> Result<Vec<(PathBuf, PathBuf)>> {
    if !git.root.join(".gitmodules").is_file() {
        return Ok(Vec::new());
    }
    let listed = git
        .run_on_untrusted(&["config", "--file", ".gitmodules", "--list", "-z"])?
        .unwrap_or_default();
    let is_below = |path: &Path| {
        path.iter().next().is_some()
            && path
                .components()
                .all(|part| matches!(part, std::path::Component::Normal(_)))
    };
    let submodule = |entry: &[u8]| {
        let (key, folder) = entry.split_at(memchr::memchr(b'\n', entry)?);
        let name = path(key.strip_prefix(b"submodule.")?.strip_suffix(b".path")?);
        let folder = path(&folder[1..]);
        let is_there = git_folders(&git.root.join(&folder))
            .last()
            .is_some_and(|common| common.join("objects").is_dir());
        (is_below(&name) && is_below(&folder) && is_there).then_some((name, folder))
    };
    Ok(entries(&listed).filter_map(submodule).collect())
}
