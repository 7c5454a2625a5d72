//! Packs commits into one file for another clone, and reads such a file.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use super::{Repository, line};
use crate::{
    model::{IoContext, Result},
    process::Tool,
};

impl Repository {
    /// The revisions, one on each line, that stand for all that leads to the tips. What a remote has is left out, apart from
    /// its copies of branches whose names start with one of `own`, which another clone may not have fetched.
    pub fn range_to_send<'a>(&self, tips: impl Iterator<Item = &'a String>, own: &[&str]) -> Result<String> {
        let mut range: String = tips.map(|tip| format!("{tip}\n")).collect();
        for (name, commit) in self.refs_under("refs/remotes")? {
            // The name is `refs/remotes/REMOTE/BRANCH`.
            let branch = name.splitn(4, '/').last().unwrap_or_default();
            if !own.iter().any(|prefix| branch.starts_with(prefix)) {
                range += &format!("^{commit}\n");
            }
        }
        Ok(range)
    }

    /// Writes the objects of a range into the folder, and returns the file.
    pub fn write_pack(&self, range: &str, folder: &Path) -> Result<PathBuf> {
        let mut pack = self
            .git
            .command(["-c", "pack.packSizeLimit=0", "pack-objects", "--quiet", "--revs"]);
        pack.arg(folder.join("commits"));
        let hash = line(&self.git.run_with_stdin(pack, range.as_bytes())?);
        Ok(folder.join(format!("commits-{hash}.pack")))
    }

    /// Takes in a pack, and says whether git then has all that leads to the tips.
    pub fn read_pack<'a>(&self, pack: &Path, tips: impl Iterator<Item = &'a String>) -> Result<bool> {
        let input = Some(File::open(pack).cannot("read", pack)?);
        self.git.run_to_success(Tool {
            command: self.git.command(["index-pack", "--stdin"]),
            input,
        })?;
        let tips: String = tips.map(|tip| format!("{tip}\n")).collect();
        let walk = self.git.command([
            "rev-list",
            "--objects",
            "--quiet",
            "--missing=allow-promisor",
            "--stdin",
            "--not",
            "--all",
        ]);
        let walked = self.git.output(super::with_stdin(walk, tips.as_bytes())?)?;
        Ok(walked.status.success())
    }
}
