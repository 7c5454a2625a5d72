//! Reads the files of commits and changes, as git has them.

use std::{collections::BTreeSet, path::PathBuf};

use super::{Repository, edits::Edit, entries, line, path};
use crate::model::{ErrorCode, Result};

/// A plain file that differs between two commits, with its blob in each.
#[derive(Clone, Debug)]
pub struct ChangedFile {
    /// The file's path from the root.
    pub path: PathBuf,
    /// The id of the earlier blob, unless the file is new.
    pub before: Option<String>,
    /// The id of the later blob, unless the file was removed.
    pub after: Option<String>,
}

impl Repository {
    /// The plain files that differ between two commits. A link or a submodule counts as no file.
    pub fn changed_files(&self, from: &str, to: &str) -> Result<Vec<ChangedFile>> {
        // The mode of a plain file is 100644 or 100755.
        let blob = |version: Edit| version.mode.starts_with("100").then_some(version.id);
        let mut changed = Vec::new();
        for (before, after) in self.git.edits_both_ways(from, to)? {
            changed.push(ChangedFile {
                path: after.path.clone(),
                before: blob(before),
                after: blob(after),
            });
        }
        Ok(changed)
    }

    /// The patch between two commits, as text for reading.
    pub fn patch(&self, from: &str, to: &str) -> Result<String> {
        let patch = self.git.run([
            "diff-tree",
            "-r",
            "-p",
            "-M",
            "--no-ext-diff",
            "--no-textconv",
            from,
            to,
        ])?;
        Ok(String::from_utf8_lossy(&patch).into_owned())
    }

    /// The paths of all files in a commit.
    pub fn files_in(&self, commit: &str) -> Result<BTreeSet<PathBuf>> {
        self.git.paths(&["ls-tree", "-r", "-z", "--name-only", commit])
    }

    /// Lists each file of the commit with its mode and object, as `git ls-tree` words them.
    pub fn objects_in(&self, commit: &str) -> Result<Vec<(PathBuf, String)>> {
        let mut objects = Vec::new();
        for entry in entries(&self.git.run(["ls-tree", "-r", "-z", commit])?) {
            if let Some(tab) = memchr::memchr(b'\t', entry) {
                objects.push((path(&entry[tab + 1..]), line(&entry[..tab])));
            }
        }
        Ok(objects)
    }

    /// The paths, of any kind of file, that differ between two commits.
    pub fn paths_changed(&self, from: &str, to: &str) -> Result<BTreeSet<PathBuf>> {
        Ok(self.edits(from, to)?.into_iter().map(|edit| edit.path).collect())
    }

    /// The size of each blob, in bytes.
    pub fn sizes(&self, blobs: &[&str]) -> Result<Vec<u64>> {
        let printed = self.cat_file(blobs, "--batch-check=%(objectsize)")?;
        let sizes: Option<Vec<_>> = line(&printed).lines().map(|size| size.parse().ok()).collect();
        match sizes {
            Some(sizes) if sizes.len() == blobs.len() => Ok(sizes),
            _ => Err(ErrorCode::Io.because("git lacks a saved file")),
        }
    }

    /// The text of each blob. A blob of more than `largest` bytes is given as its size and id.
    pub fn texts(&self, blobs: &[&str], largest: u64) -> Result<Vec<String>> {
        let sizes = self.sizes(blobs)?;
        let small: Vec<_> = blobs
            .iter()
            .zip(&sizes)
            .filter(|(_, size)| **size <= largest)
            .map(|(id, _)| *id)
            .collect();
        let printed = self.cat_file(&small, "--batch=%(objectsize)")?;
        let mut rest = &printed[..];
        let mut texts = Vec::new();
        for (id, size) in blobs.iter().zip(sizes) {
            if size > largest {
                texts.push(format!("{size} bytes, {id}\n"));
                continue;
            }
            let (content, after) = next_blob(rest).ok_or_else(|| ErrorCode::Io.because("git cut a file short"))?;
            rest = after;
            texts.push(String::from_utf8_lossy(content).into_owned());
        }
        Ok(texts)
    }

    /// Whether any file of the commit has the text. Of a text with several lines, only the longest is looked for.
    pub fn has_text(&self, commit: &str, text: &str) -> Result<bool> {
        let longest = text.lines().max_by_key(|line| line.len()).unwrap_or_default();
        // The text goes through git's input, since any user of the machine can read a command line.
        let search = self.git.command([
            "grep",
            "--quiet",
            "--fixed-strings",
            "--no-textconv",
            "-f",
            "-",
            commit,
            "--",
        ]);
        let output = self.git.output(super::with_stdin(search, longest.as_bytes())?)?;
        match output.status.code() {
            Some(0) => Ok(true),
            Some(1) => Ok(false),
            _ => Err(self.git.failure("git grep", &output)),
        }
    }

    /// Runs `git cat-file` on the blobs, with the option `how`.
    fn cat_file(&self, blobs: &[&str], how: &str) -> Result<Vec<u8>> {
        if blobs.is_empty() {
            return Ok(Vec::new());
        }
        self.git.run_with_stdin(
            self.git.command(["cat-file", how]),
            format!("{}\n", blobs.join("\n")).as_bytes(),
        )
    }
}

/// Splits the first blob off the output of `cat-file --batch=%(objectsize)`, and returns its content and the rest. Each
/// blob comes as its size, a line break, its content and a line break.
pub(super) fn next_blob(output: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = output.split_at(memchr::memchr(b'\n', output)? + 1);
    let (content, rest) = rest.split_at_checked(line(size).parse().ok()?)?;
    Some((content, rest.get(1..)?))
}
