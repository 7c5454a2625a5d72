//! Questions about commits, and changes that are moved from one commit to another.

use std::{collections::HashSet, path::PathBuf};

use super::{Repository, line};
use crate::model::{BatchId, Result};

impl Repository {
    /// The full name of the branch that the revision stands for, if it stands for one.
    pub fn ref_named(&self, revision: &str) -> Result<Option<String>> {
        if revision.starts_with('-') || self.commit_named(revision)?.is_none() {
            return Ok(None);
        }
        let name = self
            .git
            .line(["rev-parse", "--verify", "--symbolic-full-name", revision])?;
        Ok(name.starts_with("refs/").then_some(name))
    }

    /// Finds the first of the revisions that names a commit. Returns that name without `refs/heads/` or
    /// `refs/remotes/`, and the commit.
    pub fn first_known(&self, names: [&str; 2]) -> Result<Option<(String, String)>> {
        let short = |name: &str| {
            name.trim_start_matches("refs/heads/")
                .trim_start_matches("refs/remotes/")
                .to_owned()
        };
        for name in names {
            if let Some(commit) = self.commit_named(name)? {
                return Ok(Some((short(name), commit)));
            }
        }
        Ok(None)
    }

    /// A warning for the user, if the branch is there and lacks commits of its base. `base` has the names to try.
    pub fn behind_warning(&self, branch: &str, base: [&str; 2]) -> Result<Option<String>> {
        let Some(tip) = self.branch(branch)? else {
            return Ok(None);
        };
        let Some((name, base)) = self.first_known(base)? else {
            return Ok(None);
        };
        let count = self
            .git
            .line(["rev-list", "--count", &format!("{tip}..{base}"), "--"])?;
        if count == "0" {
            return Ok(None);
        }
        let commits = if count == "1" { "commit" } else { "commits" };
        Ok(Some(format!(
            "the branch {branch} is {count} {commits} behind {name}; `queue sync` joins that in"
        )))
    }

    pub fn merge_base(&self, one: &str, other: &str) -> Result<Option<String>> {
        self.git.merge_base(one, other)
    }

    pub fn subject(&self, commit: &str) -> Result<String> {
        self.commit_detail(commit, "%s")
    }

    pub fn message(&self, commit: &str) -> Result<String> {
        self.commit_detail(commit, "%B")
    }

    /// One of a commit's details, by a format of `git log`.
    pub(super) fn commit_detail(&self, commit: &str, format: &str) -> Result<String> {
        self.git.line([
            "rev-list",
            "-1",
            "--no-commit-header",
            &format!("--format={format}"),
            commit,
            "--",
        ])
    }

    /// Applies the change from `from` to `to` on top of `onto`. Gives the new tree, or else the files in which the
    /// change conflicts.
    pub fn replay(&self, from: &str, to: &str, onto: &str) -> Result<Result<String, Vec<PathBuf>>> {
        let (tree, conflicts) = self.merge_with_base(from, onto, to)?;
        Ok(if conflicts.is_empty() { Ok(tree) } else { Err(conflicts) })
    }

    /// The tree that has what both sides have changed since `base`, and the files that conflict in it. The history of the
    /// two plays no part, so a commit that was amended away does not come back.
    pub fn merge_with_base(&self, base: &str, ours: &str, theirs: &str) -> Result<(String, Vec<PathBuf>)> {
        if ours == base {
            return Ok((format!("{theirs}^{{tree}}"), Vec::new()));
        }
        // `merge-tree --merge-base` is newer than the oldest git that we take, so both sides get that parent.
        let side = |tree: &str| self.commit(&format!("{tree}^{{tree}}"), &[base], "One side of a join\n");
        self.join(&side(ours)?, &side(theirs)?)
    }

    /// The commits among these that the tip lacks, or that git does not have.
    pub fn commits_missing_from<'a>(
        &self,
        commits: impl Iterator<Item = &'a str>,
        tip: &str,
    ) -> Result<HashSet<String>> {
        let asked: String = commits.map(|commit| format!("{commit}\n")).collect();
        let printed = line(&self.git.run_with_stdin(
            self.git.command(["cat-file", "--batch-check=%(objectname)"]),
            asked.as_bytes(),
        )?);
        // git answers `NAME missing` for a commit that it does not have.
        let (missing, present): (Vec<_>, Vec<_>) = printed.lines().partition(|entry| entry.contains(' '));
        let range = format!("^{tip}\n{}\n", present.join("\n"));
        let beyond = line(
            &self
                .git
                .run_with_stdin(self.git.command(["rev-list", "--stdin"]), range.as_bytes())?,
        );
        Ok(missing
            .iter()
            .filter_map(|entry| entry.split(' ').next())
            .chain(beyond.lines())
            .map(str::to_owned)
            .collect())
    }

    /// The jobs of the batch that the trailers of the tip's commits name.
    pub fn jobs_on(&self, tip: &str, batch: &BatchId) -> Result<HashSet<String>> {
        let grep = format!("--grep=Batch: {batch}");
        let messages = self
            .git
            .line(["rev-list", "--fixed-strings", &grep, "--format=%B", tip, "--"])?;
        Ok(messages
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Job: "))
            .map(str::to_owned)
            .collect())
    }

    /// Lists each commit, followed by its parents.
    pub fn with_parents(&self, commits: &[&String]) -> Result<Vec<Vec<String>>> {
        let asked: String = commits.iter().map(|commit| format!("{commit}\n")).collect();
        let printed = self.git.run_with_stdin(
            self.git
                .command(["rev-list", "--no-walk=unsorted", "--parents", "--stdin"]),
            asked.as_bytes(),
        )?;
        Ok(line(&printed)
            .lines()
            .map(|entry| entry.split(' ').map(str::to_owned).collect())
            .collect())
    }

    /// The patch between two commits as `git apply` takes it, or with `stat` a line for each file.
    pub fn whole_patch(&self, from: &str, to: &str, stat: bool) -> Result<Vec<u8>> {
        let form = if stat { "--stat=100" } else { "--binary" };
        self.git.run([
            "diff-tree",
            "-r",
            "-M",
            form,
            "--no-ext-diff",
            "--no-textconv",
            "--ignore-submodules=none",
            from,
            to,
        ])
    }
}
