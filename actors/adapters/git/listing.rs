//! Lists all in a checkout that its commit does not hold, and reads back what it does.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Git, edits::SUBMODULE_MODE, entries, line, nul_separated, path, with_stdin};
use crate::{files, model::Result};

/// A file as a commit has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub id: String,
    /// The mode as git writes it: that of a link, a program or a plain file.
    pub mode: u32,
}

impl Blob {
    pub fn is_a_link(&self) -> bool {
        self.mode == 0o120_000
    }
}

/// All in a checkout that its commit does not hold. Paths start from the root.
#[derive(Default)]
pub struct Listing {
    pub head: Option<String>,
    /// The branch that is checked out, unless `HEAD` is detached.
    pub branch: Option<String>,
    /// The files that may differ from the commit that was asked about, each with what that commit has.
    pub changed: BTreeMap<PathBuf, Option<Blob>>,
    /// The files, and the whole folders, that git ignores.
    pub ignored: BTreeSet<PathBuf>,
    /// Untracked folders that are repositories of their own.
    pub nested: BTreeSet<PathBuf>,
}

/// What a [`Listing`] does not show. Paths start from the root.
#[derive(Default)]
pub struct Unlisted {
    pub submodules: Vec<PathBuf>,
    /// The files that git was told not to look at, as by `git update-index --assume-unchanged`.
    pub unwatched: Vec<PathBuf>,
}

impl Listing {
    /// Adds one entry of `git status --porcelain=v2`, whose first byte says what kind it is.
    fn add_status_entry(&mut self, entry: &[u8]) {
        // The path is the last field, and may have spaces. An unmerged file has two more fields before it.
        let field_count = if entry[0] == b'u' { 11 } else { 9 };
        let fields: Vec<_> = entry.splitn(field_count, |byte| *byte == b' ').collect();
        match (entry[0], &fields[..]) {
            (b'#', [_, b"branch.oid", head]) if *head != b"(initial)" => self.head = Some(line(head)),
            (b'#', [_, b"branch.head", name]) if *name != b"(detached)" => self.branch = Some(line(name)),
            // A changed file or an unmerged one, with the mode and the id that `HEAD` has.
            (b'1', [_, _, _, mode, _, _, id, _, name]) | (b'u', [_, _, _, _, mode, _, _, _, id, _, name]) => {
                self.changed.insert(path(name), blob(mode, id));
            }
            // With `--untracked-files=all`, only a repository is listed as a whole folder.
            (b'?', _) if entry.ends_with(b"/") => {
                self.nested.insert(path_without_final_slash(&entry[2..]));
            }
            (b'?', _) => {
                self.changed.entry(path(&entry[2..])).or_default();
            }
            (b'!', _) => {
                self.ignored.insert(path_without_final_slash(&entry[2..]));
            }
            _ => {}
        }
    }
}

fn path_without_final_slash(name: &[u8]) -> PathBuf {
    path(name).components().collect()
}

/// The blob with this octal mode and this id. A mode of zeros means that there is no file.
fn blob(mode: &[u8], id: &[u8]) -> Option<Blob> {
    let mode = u32::from_str_radix(&line(mode), 8).ok().filter(|mode| *mode != 0)?;
    Some(Blob { id: line(id), mode })
}

impl Git {
    /// Lists how the checkout differs from `since`, or from `HEAD` if that is `None`. Submodules are left out.
    pub fn listing(&self, since: Option<&str>) -> Result<Listing> {
        let status = [
            "status",
            "--porcelain=v2",
            "-z",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
        ];
        let more = ["--untracked-files=all", "--ignored=matching", "--ignore-submodules=all"];
        let mut listing = Listing::default();
        for entry in entries(&self.run(status.iter().chain(&more))?) {
            listing.add_status_entry(entry);
        }
        if let Some(since) = since
            && let Some(head) = &listing.head
            && since != head
        {
            for edit in self
                .edits(head, since)?
                .into_iter()
                .filter(|edit| edit.mode != SUBMODULE_MODE)
            {
                listing
                    .changed
                    .insert(edit.path, blob(edit.mode.as_bytes(), edit.id.as_bytes()));
            }
        }
        Ok(listing)
    }

    /// The id that the file `content` would get at `path`, after the project's filters and line endings.
    pub fn blob_id_at(&self, path: &Path, content: &Path) -> Result<String> {
        self.line([
            "hash-object".as_ref(),
            "--path".as_ref(),
            path.as_os_str(),
            content.as_os_str(),
        ])
    }

    /// The paths among these, from the root, that git ignores. They need not exist.
    pub fn ignored_among(&self, files: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
        if files.is_empty() {
            return Ok(BTreeSet::new());
        }
        // The leading `./` keeps a name that starts with a colon from being read as a pathspec.
        let asked: Vec<_> = files.iter().map(|file| Path::new(".").join(file)).collect();
        let command = self.command(["check-ignore", "-z", "--stdin"]);
        let output = self.output(with_stdin(command, &nul_separated(&asked))?)?;
        match output.status.code() {
            Some(0 | 1) => Ok(entries(&output.stdout).map(|file| files::normal(&path(file))).collect()),
            _ => Err(self.failure("git check-ignore", &output)),
        }
    }

    /// The files in the index whose names begin with `.env`, from the root.
    pub fn tracked_env_files(&self) -> Result<Vec<PathBuf>> {
        self.paths(&["ls-files", "-z", "--", ":(glob)**/.env*"])
    }

    /// Whether the checkout has edits, a stash, or commits that no remote has.
    pub fn has_work_of_its_own(&self) -> Result<bool> {
        if !self.listing(None)?.changed.is_empty() {
            return Ok(true);
        }
        let unpushed = self.line(["rev-list", "-1", "--all", "--not", "--remotes", "--tags"])?;
        Ok(!unpushed.is_empty())
    }

    /// Finds what no listing shows.
    pub fn unlisted(&self) -> Result<Unlisted> {
        let mut submodules = Vec::new();
        let mut unwatched = Vec::new();
        for entry in entries(&self.run(["ls-files", "-z", "-v", "--stage"])?) {
            // Each entry is `TAG MODE ID STAGE`, a tab and the path. The tag is `S` for `--skip-worktree`, and in lower
            // case for `--assume-unchanged`.
            let Some(tab) = memchr::memchr(b'\t', entry) else {
                continue;
            };
            let name = path(&entry[tab + 1..]);
            let is_unwatched = entry[0] == b'S' || entry[0].is_ascii_lowercase();
            if entry[2..].starts_with(SUBMODULE_MODE.as_bytes()) {
                submodules.push(name);
            } else if is_unwatched && self.root.join(&name).symlink_metadata().is_ok() {
                unwatched.push(name);
            }
        }
        Ok(Unlisted { submodules, unwatched })
    }

    /// The bytes that a checkout would write for the blob at this path, or a link's target.
    pub fn content(&self, blob: &Blob, file: &Path) -> Result<Vec<u8>> {
        if blob.is_a_link() {
            return self.run(["cat-file", "blob", &blob.id]);
        }
        let mut at = OsString::from("--path=");
        at.push(file);
        self.run(["cat-file".into(), "--filters".into(), at, OsString::from(&blob.id)])
    }
}
