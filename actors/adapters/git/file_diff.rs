//! A patch between versions of files that are in no repository.

use std::{os::unix::ffi::OsStrExt, path::Path};

use super::{Git, GitContext, Repository, quoted};
use crate::model::{IoContext, Result};

/// A patch in the making. It has a repository of its own, so that none of these files enters the user's.
pub struct FileDiff {
    folder: tempfile::TempDir,
    /// The input of `git fast-import` for two commits: the files before, and the files after.
    sides: [Vec<u8>; 2],
}

impl FileDiff {
    pub fn new() -> Result<Self> {
        let start = |name| format!("commit refs/heads/{name}\ncommitter <> 0 +0000\ndata 0\n").into_bytes();
        Ok(Self {
            folder: tempfile::tempdir().cannot("write to", &std::env::temp_dir())?,
            sides: ["before", "after"].map(start),
        })
    }

    /// Adds a file's versions before and after. Each version is a mode as git writes it, and the content.
    pub fn add(&mut self, file: &Path, versions: [Option<(u32, Vec<u8>)>; 2]) {
        for (side, version) in self.sides.iter_mut().zip(versions) {
            let Some((mode, content)) = version else { continue };
            side.extend(format!("M {mode:o} inline ").as_bytes());
            side.extend(quoted(file.as_os_str().as_bytes()));
            side.extend(format!("\ndata {}\n", content.len()).as_bytes());
            side.extend(content);
            side.push(b'\n');
        }
    }

    /// The patch between the two sides, or with `stat` a line for each file.
    pub fn patch(self, stat: bool, git_context: &GitContext) -> Result<Vec<u8>> {
        let git = Git::at(self.folder.path(), git_context);
        git.run(["init", "--quiet", "--template="])?;
        git.run_with_stdin(git.command(["fast-import", "--quiet"]), &self.sides.concat())?;
        Repository::open(self.folder.path(), git_context)?.whole_patch("before", "after", stat)
    }
}
