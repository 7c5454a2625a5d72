//! Refs, trees and commits. Nothing here reads or changes the user's index or files.

use std::{
    collections::BTreeSet,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Git, entries, line, path};
use crate::{
    adapters::process::Environment,
    model::{ErrorCode, IoContext, Result},
};

#[derive(Clone)]
pub(crate) struct Repository {
    pub(super) git: Git,
    /// git's folder that all worktrees share.
    pub common: PathBuf,
}

/// How one file differs between two trees.
pub(super) struct Edit {
    pub path: PathBuf,
    /// Its new mode and object, as `update-index` takes them.
    entry: String,
}

impl Repository {
    /// What git records as the committer of whatever a queue's worker does.
    pub(crate) const WORKER_EMAIL: &str = "worker@pi-actors.invalid";

    pub(crate) fn open(root: &Path, env: &Arc<Environment>) -> Result<Self> {
        let git = Git { root: root.to_owned(), env: Arc::clone(env), pointers: Vec::new() };
        let common = git.line(["rev-parse", "--path-format=absolute", "--git-common-dir"])?.into();
        Ok(Self { git, common })
    }

    /// Where our locks are, so that every checkout of the repository sees them.
    pub(crate) fn lock_path(&self, name: &str) -> Result<PathBuf> {
        let folder = self.common.join("pi-actors");
        std::fs::create_dir_all(&folder).cannot("create", &folder).map(|()| folder.join(name))
    }

    pub(crate) fn version(&self) -> Result<Vec<u32>> {
        super::version(&self.git.root, &self.git.env)
    }

    pub(crate) fn commit_named(&self, revision: &str) -> Option<String> {
        self.git.line(["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")]).ok()
    }

    pub(crate) fn branch(&self, name: &str) -> Option<String> {
        self.commit_named(&format!("refs/heads/{name}"))
    }

    /// Where the integration branch stands. Nothing keeps a worker from committing to it, but the reflog tells such a
    /// move from the user's, and it is undone here. The worker's files stay in its worktree, as its work.
    pub(crate) fn tip(&self, branch: &str) -> Result<String> {
        let tip = self.branch(branch).ok_or_else(|| {
            ErrorCode::Io.because(format!("the branch {branch} is gone from {}", self.git.root.display()))
        })?;
        let moves = self.git.line([
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--max-count=200",
            "--format=%H %ge",
            &format!("refs/heads/{branch}"),
            "--",
        ])?;
        let is_a_workers = |entry: &&str| entry.ends_with(Self::WORKER_EMAIL);
        let last_good = moves
            .lines()
            .next()
            .filter(is_a_workers)
            .and_then(|_| moves.lines().find(|entry| !is_a_workers(entry))?.split(' ').next());
        let Some(last_good) = last_good else { return Ok(tip) };
        tracing::warn!("a worker moved the branch {branch} itself, and that is undone");
        // If it has moved again meanwhile, whoever goes on to move it from here fails, and looks again.
        let _ = self.move_branch(branch, last_good, Some(&tip));
        Ok(last_good.to_owned())
    }

    pub(crate) fn is_branch_name(&self, name: &str) -> bool {
        !name.starts_with('-')
            && name != "HEAD"
            && self.git.run(["check-ref-format", &format!("refs/heads/{name}")]).is_ok()
    }

    /// With `from`, only if the branch is still there; an empty one means that it must not exist yet.
    pub(crate) fn move_branch(&self, name: &str, to: &str, from: Option<&str>) -> Result<()> {
        self.git
            .run(
                ["update-ref", "--create-reflog", "-m", "pi-actors", &format!("refs/heads/{name}"), to]
                    .into_iter()
                    .chain(from),
            )
            .map(drop)
    }

    pub(crate) fn delete_branch(&self, name: &str) -> Result<()> {
        self.git.run(["update-ref", "-d", &format!("refs/heads/{name}")]).map(drop)
    }

    pub(crate) fn is_ancestor(&self, commit: &str, of: &str) -> bool {
        self.git.run(["merge-base", "--is-ancestor", commit, of]).is_ok()
    }

    /// Each branch that is checked out, and where.
    pub(crate) fn checkouts(&self) -> Result<Vec<(String, PathBuf)>> {
        let (listed, mut folder) = (self.git.run(["worktree", "list", "--porcelain", "-z"])?, PathBuf::new());
        let checkout = |entry: &[u8]| {
            folder = entry.strip_prefix(b"worktree ").map_or(folder.clone(), path);
            Some((line(entry.strip_prefix(b"branch refs/heads/")?), folder.clone()))
        };
        Ok(entries(&listed).filter_map(checkout).collect())
    }

    /// The user's files that differ from HEAD.
    pub(crate) fn uncommitted(&self) -> Result<BTreeSet<PathBuf>> {
        Ok(self.git.status()?.1)
    }

    pub(crate) fn tracks(&self, commit: &str, path: &Path) -> Result<bool> {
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
    pub(crate) fn join(&self, ours: &str, theirs: &str) -> Result<(String, Vec<PathBuf>)> {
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
        let tree = said.next().map(line).filter(|_| matches!(output.status.code(), Some(0 | 1)));
        let tree = tree.ok_or_else(|| {
            ErrorCode::Io.because(format!("git cannot join {theirs} with {ours}: {}", line(&output.stderr)))
        })?;
        let mut conflicts: Vec<_> = said.map(path).collect();
        // Some conflicts, such as those of renamed folders, name no file.
        conflicts.extend((conflicts.is_empty() && !output.status.success()).then(|| ".".into()));
        Ok((tree, conflicts))
    }

    /// No hook runs and nothing is signed. A repository with no identity gets ours.
    pub(crate) fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let mut command = self.git.command(
            ["commit-tree", "--no-gpg-sign", tree].into_iter().chain(parents.iter().flat_map(|parent| ["-p", parent])),
        );
        for role in ["AUTHOR", "COMMITTER"]
            .into_iter()
            .filter(|role| self.git.run(["var", &format!("GIT_{role}_IDENT")]).is_err())
        {
            command
                .env(format!("GIT_{role}_NAME"), "pi-actors")
                .env(format!("GIT_{role}_EMAIL"), "pi-actors@localhost");
        }
        self.git.feed(command, message.as_bytes()).map(|output| line(&output))
    }

    pub(super) fn edits(&self, from: &str, to: &str) -> Result<Vec<Edit>> {
        let output = self.git.run(["diff-tree", "-r", "-z", "--no-renames", from, to])?;
        let fields: Vec<_> = entries(&output).collect();
        let edit = |pair: &[&[u8]]| {
            let summary = line(pair[0]);
            let parts: Vec<_> = summary.split(' ').collect();
            Some(Edit { path: path(pair[1]), entry: format!("{} {}", parts.get(1)?, parts.get(3)?) })
        };
        Ok(fields.chunks_exact(2).filter_map(edit).collect())
    }

    /// The tree with the edits made to it.
    pub(super) fn edited<'a>(&self, tree: &str, edits: impl IntoIterator<Item = &'a Edit>) -> Result<String> {
        let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        let git = Git { pointers: vec![("GIT_INDEX_FILE", scratch.path().join("index"))], ..self.git.clone() };
        let lines = edits
            .into_iter()
            .map(|edit| [edit.entry.as_bytes(), b"\t", edit.path.as_os_str().as_bytes(), b"\0"].concat());
        git.run(["read-tree", tree])?;
        git.feed(
            git.command(["update-index", "-z", "--replace", "--index-info"]),
            &lines.flatten().collect::<Vec<_>>(),
        )?;
        git.line(["write-tree"])
    }

    /// The files that differ, and the lines added and removed in them.
    pub(crate) fn difference(&self, from: &str, to: &str) -> Result<(Vec<PathBuf>, u64)> {
        let (output, mut files, mut lines) =
            (self.git.run(["diff-tree", "-r", "-z", "--no-renames", "--numstat", from, to])?, Vec::new(), 0);
        for entry in entries(&output) {
            let mut fields = entry.splitn(3, |byte| *byte == b'\t');
            lines += fields.by_ref().take(2).filter_map(|count| line(count).parse::<u64>().ok()).sum::<u64>();
            files.extend(fields.next().map(|name| PathBuf::from(&*String::from_utf8_lossy(name))));
        }
        Ok((files, lines))
    }
}
