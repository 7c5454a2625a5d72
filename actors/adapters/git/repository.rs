//! Refs, trees and commits. Nothing here reads or changes the user's index or files.

use std::{
    collections::BTreeSet,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tokio_util::sync::CancellationToken;

use super::{Git, GitContext, Listing, entries, line, path};
use crate::model::{ErrorCode, IoContext, Result};

#[derive(Clone)]
pub struct Repository {
    pub(super) git: Git,
    /// git's folder that all of the user's checkouts share.
    pub common: PathBuf,
    /// Whether this is a plain batch's own repository. That one takes files byte for byte, and nothing collects its
    /// garbage.
    pub(super) is_private: bool,
    /// The roles, of author and committer, for which git knows no name. It is asked at the first commit.
    nameless_roles: Arc<OnceLock<Vec<&'static str>>>,
}

/// How one file differs between two trees.
#[derive(Clone, PartialEq)]
pub(super) struct Edit {
    pub path: PathBuf,
    /// Its new mode and object. Both are zeros if it is gone.
    pub mode: String,
    pub id: String,
}

impl Edit {
    pub(super) fn is_a_removal(&self) -> bool {
        self.mode == "000000"
    }
}

/// The mode of an entry that points to a submodule's commit.
pub(super) const POINTER: &str = "160000";

/// Who commits in a repository that has no identity.
pub(super) const NAME: &str = "pi-actors";
pub(super) const EMAIL: &str = "pi-actors@localhost";

impl Repository {
    pub fn open(root: &Path, git_context: &GitContext) -> Result<Self> {
        let git = Git::at(root, git_context);
        let common = git.run(["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
        let common = path(common.strip_suffix(b"\n").unwrap_or(&common));
        Ok(Self {
            git,
            common,
            is_private: false,
            nameless_roles: Arc::default(),
        })
    }

    /// A plain batch's own repository, which [`Repository::create_private`] has made in this folder.
    pub fn private(folder: &Path, git_context: &GitContext) -> Self {
        let git = Git::at(folder, git_context).with("GIT_DIR", folder);
        Self {
            git,
            common: folder.to_owned(),
            is_private: true,
            nameless_roles: Arc::new(OnceLock::from(Vec::new())),
        }
    }

    pub fn git_context(&self) -> &GitContext {
        &self.git.git_context
    }

    /// See [`GitContext::until`].
    pub fn until(mut self, stop: &CancellationToken) -> Self {
        self.git.git_context = self.git.git_context.until(stop);
        self
    }

    /// Where our locks are, so that every checkout of the repository sees them.
    pub fn lock_path(&self, name: &str) -> Result<PathBuf> {
        let folder = self.common.join("pi-actors");
        std::fs::create_dir_all(&folder)
            .cannot("create", &folder)
            .map(|()| folder.join(name))
    }

    pub fn version(&self) -> Result<Vec<u32>> {
        super::version(&self.git.root, &self.git.git_context)
    }

    pub fn commit_named(&self, revision: &str) -> Result<Option<String>> {
        self.git.commit_named(revision)
    }

    pub fn branch(&self, name: &str) -> Result<Option<String>> {
        let name = format!("refs/heads/{name}");
        Ok(self
            .refs_under(&name)?
            .into_iter()
            .find(|(found, _)| *found == name)
            .map(|(_, commit)| commit))
    }

    /// Where the integration branch stands.
    pub fn tip(&self, branch: &str) -> Result<String> {
        self.branch(branch)?.ok_or_else(|| {
            ErrorCode::Io.because(format!("the branch {branch} is gone from {}", self.git.root.display()))
        })
    }

    pub fn is_branch_name(&self, name: &str) -> Result<bool> {
        let checked = self
            .git
            .output(self.git.command(["check-ref-format", &format!("refs/heads/{name}")]))?;
        Ok(!name.starts_with('-') && name != "HEAD" && checked.status.success())
    }

    /// Both commits must exist.
    pub fn is_ancestor(&self, commit: &str, of: &str) -> Result<bool> {
        self.git.is_ancestor(commit, of)
    }

    /// The same, for a commit that git may never have had, or may have collected.
    pub fn leads_to(&self, commit: &str, tip: &str) -> Result<bool> {
        Ok(self.commit_named(commit)?.is_some() && self.is_ancestor(commit, tip)?)
    }

    /// Each branch that is checked out, and where.
    pub fn checkouts(&self) -> Result<Vec<(String, PathBuf)>> {
        let (listed, mut folder) = (self.git.run(["worktree", "list", "--porcelain", "-z"])?, PathBuf::new());
        let checkout = |entry: &[u8]| {
            folder = entry.strip_prefix(b"worktree ").map_or(folder.clone(), path);
            Some((line(entry.strip_prefix(b"branch refs/heads/")?), folder.clone()))
        };
        Ok(entries(&listed).filter_map(checkout).collect())
    }

    /// How the user's checkout differs from the commit, and what git ignores in it.
    pub fn listing(&self, commit: &str) -> Result<Listing> {
        self.git.listing(Some(commit))
    }

    /// The user's files that differ from HEAD.
    pub fn uncommitted(&self) -> Result<BTreeSet<PathBuf>> {
        let listing = self.git.listing(None)?;
        Ok(listing.changed.into_keys().chain(listing.nested).collect())
    }

    pub fn tracks(&self, commit: &str, path: &Path) -> Result<bool> {
        Ok(!self
            .git
            .run([
                "--literal-pathspecs".as_ref(),
                "ls-tree".as_ref(),
                commit.as_ref(),
                "--".as_ref(),
                path.as_os_str(),
            ])?
            .is_empty())
    }

    /// The tree that joining the two gives, and the files that conflict in it.
    pub fn join(&self, ours: &str, theirs: &str) -> Result<(String, Vec<PathBuf>)> {
        let output = self.git.output(self.git.command([
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            "-z",
            ours,
            theirs,
        ]))?;
        let mut said = entries(&output.stdout);
        let tree = said
            .next()
            .map(line)
            .filter(|_| matches!(output.status.code(), Some(0 | 1)));
        let tree = tree.ok_or_else(|| {
            ErrorCode::Io.because(format!(
                "git cannot join {theirs} with {ours}: {}",
                line(&output.stderr)
            ))
        })?;
        let mut conflicts: Vec<_> = said.map(path).collect();
        // Some conflicts, such as those of renamed folders, name no file.
        conflicts.extend((conflicts.is_empty() && !output.status.success()).then(|| ".".into()));
        Ok((tree, conflicts))
    }

    /// No hook runs and nothing is signed. A repository with no identity gets ours.
    pub fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        self.commit_with(tree, parents, message, None)
    }

    pub(super) fn commit_with(
        &self,
        tree: &str,
        parents: &[&str],
        message: &str,
        committer_email: Option<&str>,
    ) -> Result<String> {
        let mut command = self.git.command(
            ["commit-tree", "--no-gpg-sign", tree]
                .into_iter()
                .chain(parents.iter().flat_map(|parent| ["-p", parent])),
        );
        for role in self.nameless_roles()? {
            command
                .env(format!("GIT_{role}_NAME"), NAME)
                .env(format!("GIT_{role}_EMAIL"), EMAIL);
        }
        if let Some(email) = committer_email {
            command.env("GIT_COMMITTER_EMAIL", email);
        }
        self.git.feed(command, message.as_bytes()).map(|output| line(&output))
    }

    fn nameless_roles(&self) -> Result<&[&'static str]> {
        if let Some(roles) = self.nameless_roles.get() {
            return Ok(roles);
        }
        let mut roles = Vec::new();
        for role in ["AUTHOR", "COMMITTER"] {
            if self.git.run_on_input(&["var", &format!("GIT_{role}_IDENT")])?.is_none() {
                roles.push(role);
            }
        }
        Ok(self.nameless_roles.get_or_init(|| roles))
    }

    pub(super) fn edits(&self, from: &str, to: &str) -> Result<Vec<Edit>> {
        self.git.edits(from, to)
    }

    /// The tree with the edits made to it.
    pub(super) fn edited<'a>(&self, tree: &str, edits: impl IntoIterator<Item = &'a Edit>) -> Result<String> {
        let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        let git = self.git.with("GIT_INDEX_FILE", scratch.path().join("index"));
        git.run(["read-tree", tree])?;
        git.edit_index(edits)?;
        git.line(["write-tree"])
    }

    /// The files that differ, and the lines added and removed in them.
    pub fn difference(&self, from: &str, to: &str) -> Result<(Vec<PathBuf>, u64)> {
        let (output, mut files, mut lines) = (
            self.git.run([
                "diff-tree",
                "-r",
                "-z",
                "--no-renames",
                "--ignore-submodules=none",
                "--numstat",
                from,
                to,
            ])?,
            Vec::new(),
            0,
        );
        for entry in entries(&output) {
            let mut fields = entry.splitn(3, |byte| *byte == b'\t');
            lines += fields
                .by_ref()
                .take(2)
                .filter_map(|count| line(count).parse::<u64>().ok())
                .sum::<u64>();
            files.extend(fields.next().map(|name| PathBuf::from(&*String::from_utf8_lossy(name))));
        }
        Ok((files, lines))
    }
}

impl Git {
    pub(super) fn commit_named(&self, revision: &str) -> Result<Option<String>> {
        let asked = format!("{}^{{commit}}\n", revision.replace('\n', " "));
        let said = line(&self.feed(
            self.command(["cat-file", "--batch-check=%(objectname)"]),
            asked.as_bytes(),
        )?);
        match said.split_once(' ') {
            // It repeats the name, and says that it is missing or ambiguous.
            Some(_) => Ok(None),
            None if said.is_empty() => Err(ErrorCode::Io.because(format!("git said nothing about {revision}"))),
            None => Ok(Some(said)),
        }
    }

    pub(super) fn is_ancestor(&self, commit: &str, of: &str) -> Result<bool> {
        Ok(self
            .run(["rev-list", "--max-count=1", commit, &format!("^{of}"), "--"])?
            .is_empty())
    }

    /// Nothing, if they have no history in common.
    pub(super) fn merge_base(&self, one: &str, other: &str) -> Result<Option<String>> {
        let range = self.line(["rev-parse", &format!("{one}...{other}"), "--"])?;
        Ok(range
            .lines()
            .find_map(|entry| entry.strip_prefix('^'))
            .map(str::to_owned))
    }

    pub(super) fn edits(&self, from: &str, to: &str) -> Result<Vec<Edit>> {
        Ok(self
            .edits_both_ways(from, to)?
            .into_iter()
            .map(|(_, forward)| forward)
            .collect())
    }

    /// For each file that differs, the edit that leads back to `from` and the one that leads to `to`.
    pub(super) fn edits_both_ways(&self, from: &str, to: &str) -> Result<Vec<(Edit, Edit)>> {
        let output = self.run([
            "diff-tree",
            "-r",
            "-z",
            "--no-renames",
            "--ignore-submodules=none",
            from,
            to,
        ])?;
        let fields: Vec<_> = entries(&output).collect();
        let mut edits = Vec::new();
        for pair in fields.chunks_exact(2) {
            let summary = line(&pair[0][1..]);
            if let [old_mode, new_mode, old_id, new_id, _] = summary.split(' ').collect::<Vec<_>>()[..] {
                let edit = |mode: &str, id: &str| Edit {
                    path: path(pair[1]),
                    mode: mode.into(),
                    id: id.into(),
                };
                edits.push((edit(old_mode, old_id), edit(new_mode, new_id)));
            }
        }
        Ok(edits)
    }

    pub(super) fn edit_index<'a>(&self, edits: impl IntoIterator<Item = &'a Edit>) -> Result<()> {
        let entry = |Edit { path, mode, id }: &Edit| {
            [format!("{mode} {id}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
        };
        let entries: Vec<_> = edits.into_iter().flat_map(entry).collect();
        if entries.is_empty() {
            return Ok(());
        }
        self.feed(
            self.command(["update-index", "-z", "--replace", "--index-info"]),
            &entries,
        )
        .map(drop)
    }
}
