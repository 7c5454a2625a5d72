//! Refs, trees and commits. Nothing here reads or changes the user's index or files.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tokio_util::sync::CancellationToken;

use super::{Git, GitContext, Listing, edits::Edit, entries, line, path};
use crate::model::{ErrorCode, IoContext, Result};

/// The repository that keeps a batch's work: the project's in a queue, and otherwise the batch's own.
#[derive(Clone)]
pub struct Repository {
    pub(super) git: Git,
    /// git's folder that all of the user's checkouts share.
    pub common: PathBuf,
    /// Whether this is a plain batch's own repository. That one takes files byte for byte, and nothing collects its
    /// garbage.
    pub(super) is_private: bool,
    /// The roles, of author and committer, for which git knows no name. git is asked at the first commit.
    roles_without_identity: Arc<OnceLock<Vec<&'static str>>>,
}

/// The name on commits in a repository that has no identity.
pub(super) const FALLBACK_NAME: &str = "pi-actors";
/// The address on commits in a repository that has no identity.
pub(super) const FALLBACK_EMAIL: &str = "pi-actors@localhost";

impl Repository {
    /// Opens the repository of the checkout at `root`.
    pub fn open(root: &Path, git_context: &GitContext) -> Result<Self> {
        let git = Git::at(root, git_context);
        let common = git.run(["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
        let common = path(common.strip_suffix(b"\n").unwrap_or(&common));
        Ok(Self {
            git,
            common,
            is_private: false,
            roles_without_identity: Arc::default(),
        })
    }

    /// A plain batch's own repository, which [`Repository::create_private`] has made in this folder.
    pub fn private(folder: &Path, git_context: &GitContext) -> Self {
        let git = Git::at(folder, git_context).with("GIT_DIR", folder);
        Self {
            git,
            common: folder.to_owned(),
            is_private: true,
            roles_without_identity: Arc::new(OnceLock::from(Vec::new())),
        }
    }

    pub fn git_context(&self) -> &GitContext {
        &self.git.git_context
    }

    /// Makes the calls heed a stop. See [`GitContext::until`].
    pub fn until(mut self, stop: &CancellationToken) -> Self {
        self.git.git_context = self.git.git_context.until(stop);
        self
    }

    /// Gives the calls the process tag of another owner. See [`GitContext::tag`].
    pub fn owned_by(mut self, owner: &Path) -> Self {
        self.git.git_context.tool_limits.tag = GitContext::tag(owner);
        self
    }

    /// The path of one of our lock files, in a place where every checkout of the repository sees it.
    pub fn lock_path(&self, name: &str) -> Result<PathBuf> {
        let folder = self.common.join("pi-actors");
        std::fs::create_dir_all(&folder).cannot("create", &folder)?;
        Ok(folder.join(name))
    }

    pub fn version(&self) -> Result<Vec<u32>> {
        super::version(&self.git.root, &self.git.git_context)
    }

    /// The commit that a revision stands for, if git has one.
    pub fn commit_named(&self, revision: &str) -> Result<Option<String>> {
        self.git.commit_named(revision)
    }

    /// The commit of a branch, if the branch exists.
    pub fn branch(&self, name: &str) -> Result<Option<String>> {
        let name = format!("refs/heads/{name}");
        Ok(self
            .refs_under(&name)?
            .into_iter()
            .find(|(found, _)| *found == name)
            .map(|(_, commit)| commit))
    }

    /// The commit of the integration branch. It is an error if the branch is gone.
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

    /// Whether `commit` is `of` or one of its ancestors. Both commits must exist.
    pub fn is_ancestor(&self, commit: &str, of: &str) -> Result<bool> {
        self.git.is_ancestor(commit, of)
    }

    /// Whether `commit` is `tip` or one of its ancestors. git may never have had the commit, or may have collected it.
    pub fn leads_to(&self, commit: &str, tip: &str) -> Result<bool> {
        Ok(self.commit_named(commit)?.is_some() && self.is_ancestor(commit, tip)?)
    }

    /// Lists each branch that is checked out, with its folder.
    pub fn checkouts(&self) -> Result<Vec<(String, PathBuf)>> {
        let listed = self.git.run(["worktree", "list", "--porcelain", "-z"])?;
        let mut folder = PathBuf::new();
        let mut checkouts = Vec::new();
        for entry in entries(&listed) {
            if let Some(name) = entry.strip_prefix(b"worktree ") {
                folder = path(name);
            } else if let Some(branch) = entry.strip_prefix(b"branch refs/heads/") {
                checkouts.push((line(branch), folder.clone()));
            }
        }
        Ok(checkouts)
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

    /// Whether the commit has this path.
    pub fn tracks(&self, commit: &str, path: &Path) -> Result<bool> {
        let listed = self.git.run([
            "--literal-pathspecs".as_ref(),
            "ls-tree".as_ref(),
            commit.as_ref(),
            "--".as_ref(),
            path.as_os_str(),
        ])?;
        Ok(!listed.is_empty())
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
        let mut printed = entries(&output.stdout);
        let (Some(tree), Some(0 | 1)) = (printed.next().map(line), output.status.code()) else {
            let why = line(&output.stderr);
            return Err(ErrorCode::Io.because(format!("git cannot join {theirs} with {ours}: {why}")));
        };
        let mut conflicts: Vec<_> = printed.map(path).collect();
        // Some conflicts, such as those of renamed folders, name no file.
        if conflicts.is_empty() && !output.status.success() {
            conflicts.push(".".into());
        }
        Ok((tree, conflicts))
    }

    /// Makes a commit, and moves no branch. No hook runs and nothing is signed. A repository with no identity gets
    /// ours.
    pub fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        self.commit_with(tree, parents, message, None)
    }

    /// Makes a commit as [`Repository::commit`] does, with another address for its committer if one is given.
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
        for role in self.roles_without_identity()? {
            command
                .env(format!("GIT_{role}_NAME"), FALLBACK_NAME)
                .env(format!("GIT_{role}_EMAIL"), FALLBACK_EMAIL);
        }
        if let Some(email) = committer_email {
            command.env("GIT_COMMITTER_EMAIL", email);
        }
        self.git
            .run_with_stdin(command, message.as_bytes())
            .map(|output| line(&output))
    }

    fn roles_without_identity(&self) -> Result<&[&'static str]> {
        if let Some(roles) = self.roles_without_identity.get() {
            return Ok(roles);
        }
        let mut roles = Vec::new();
        for role in ["AUTHOR", "COMMITTER"] {
            if self
                .git
                .run_on_untrusted(&["var", &format!("GIT_{role}_IDENT")])?
                .is_none()
            {
                roles.push(role);
            }
        }
        Ok(self.roles_without_identity.get_or_init(|| roles))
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

    /// The files that differ, and the sum of the lines added and removed in them.
    pub fn difference(&self, from: &str, to: &str) -> Result<(Vec<PathBuf>, u64)> {
        let output = self.git.run([
            "diff-tree",
            "-r",
            "-z",
            "--no-renames",
            "--ignore-submodules=none",
            "--numstat",
            from,
            to,
        ])?;
        let mut files = Vec::new();
        let mut lines = 0;
        for entry in entries(&output) {
            // The fields are the lines added, the lines removed and the path. A binary file has `-` for both counts.
            let mut fields = entry.splitn(3, |byte| *byte == b'\t');
            for count in fields.by_ref().take(2) {
                lines += line(count).parse::<u64>().unwrap_or(0);
            }
            if let Some(name) = fields.next() {
                files.push(PathBuf::from(&*String::from_utf8_lossy(name)));
            }
        }
        Ok((files, lines))
    }
}

impl Git {
    pub(super) fn commit_named(&self, revision: &str) -> Result<Option<String>> {
        let asked = format!("{}^{{commit}}\n", revision.replace('\n', " "));
        let printed = line(&self.run_with_stdin(
            self.command(["cat-file", "--batch-check=%(objectname)"]),
            asked.as_bytes(),
        )?);
        match printed.split_once(' ') {
            // git repeats the name, and says that it is missing or ambiguous.
            Some(_) => Ok(None),
            None if printed.is_empty() => Err(ErrorCode::Io.because(format!("git said nothing about {revision}"))),
            None => Ok(Some(printed)),
        }
    }

    pub(super) fn is_ancestor(&self, commit: &str, of: &str) -> Result<bool> {
        let beyond = self.run(["rev-list", "--max-count=1", commit, &format!("^{of}"), "--"])?;
        Ok(beyond.is_empty())
    }

    /// The newest commit that both have, or `None` if they have no history in common.
    pub(super) fn merge_base(&self, one: &str, other: &str) -> Result<Option<String>> {
        let range = self.line(["rev-parse", &format!("{one}...{other}"), "--"])?;
        Ok(range
            .lines()
            .find_map(|entry| entry.strip_prefix('^'))
            .map(str::to_owned))
    }
}
