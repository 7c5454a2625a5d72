//! Lists how two trees differ, and applies such differences to an index.

use std::{os::unix::ffi::OsStrExt, path::PathBuf};

use super::{Git, entries, line, path};
use crate::model::Result;

/// How one file differs between two trees.
#[derive(Clone, PartialEq)]
pub(super) struct Edit {
    pub path: PathBuf,
    /// The file's new mode. The mode and the id are zeros if the file is gone.
    pub mode: String,
    /// The id of the file's new object.
    pub id: String,
}

impl Edit {
    pub(super) fn is_a_removal(&self) -> bool {
        self.mode == "000000"
    }
}

/// The mode of an entry that points to a submodule's commit.
pub(super) const SUBMODULE_MODE: &str = "160000";

impl Git {
    /// Lists two edits for each file that differs: the one that leads back to `from`, and the one that leads to `to`.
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
        // Each file has two fields: `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, and its path.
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

    /// Applies the edits to the index, and leaves the files alone.
    pub(super) fn edit_index<'a>(&self, edits: impl IntoIterator<Item = &'a Edit>) -> Result<()> {
        let mut entries: Vec<u8> = Vec::new();
        for Edit { path, mode, id } in edits {
            entries.extend_from_slice(format!("{mode} {id}\t").as_bytes());
            entries.extend_from_slice(path.as_os_str().as_bytes());
            entries.push(0);
        }
        if entries.is_empty() {
            return Ok(());
        }
        self.run_with_stdin(
            self.command(["update-index", "-z", "--replace", "--index-info"]),
            &entries,
        )
        .map(drop)
    }

    /// The edits that turn `from` into `to`.
    pub(super) fn edits(&self, from: &str, to: &str) -> Result<Vec<Edit>> {
        let both_ways = self.edits_both_ways(from, to)?;
        Ok(both_ways.into_iter().map(|(_, forward)| forward).collect())
    }
}
