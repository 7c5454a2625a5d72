//! A patch between versions of files that are in no repository.

use std::{os::unix::ffi::OsStrExt, path::Path};

use super::{Git, Repository, Supervision, quoted};
use crate::model::{IoContext, Result};

/// Both sides of the patch. It has a repository of its own, so that nothing of the user's enters theirs.
pub(crate) struct FileDiff {
    folder: tempfile::TempDir,
    /// For `git fast-import`: the files before, and after.
    sides: [Vec<u8>; 2],
}

impl FileDiff {
    pub(crate) fn new() -> Result<Self> {
        let start = |name| format!("commit refs/heads/{name}\ncommitter <> 0 +0000\ndata 0\n").into_bytes();
        Ok(Self {
            folder: tempfile::tempdir().cannot("write to", &std::env::temp_dir())?,
            sides: ["before", "after"].map(start),
        })
    }

    /// Each version is a mode as git writes it, and the content.
    pub(crate) fn add(&mut self, file: &Path, versions: [Option<(u32, Vec<u8>)>; 2]) {
        for (side, (mode, content)) in self
            .sides
            .iter_mut()
            .zip(versions)
            .filter_map(|(side, it)| Some((side, it?)))
        {
            side.extend(format!("M {mode:o} inline ").as_bytes());
            side.extend(quoted(file.as_os_str().as_bytes()));
            side.extend(format!("\ndata {}\n", content.len()).as_bytes());
            side.extend(content);
            side.push(b'\n');
        }
    }

    pub(crate) fn patch(self, stat: bool, supervision: &Supervision) -> Result<Vec<u8>> {
        let git = Git::at(self.folder.path(), supervision);
        git.run(["init", "--quiet", "--template="])?;
        git.feed(git.command(["fast-import", "--quiet"]), &self.sides.concat())?;
        Repository::open(self.folder.path(), supervision)?.whole_patch(("before", "after"), stat)
    }
}
