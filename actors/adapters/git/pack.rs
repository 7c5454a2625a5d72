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
        let is_own = |name: &str| {
            name.splitn(4, '/')
                .last()
                .is_some_and(|it| own.iter().any(|own| it.starts_with(own)))
        };
        let known = self
            .refs_under("refs/remotes")?
            .into_iter()
            .filter(|(name, _)| !is_own(name));
        let range: String = tips
            .map(|tip| format!("{tip}\n"))
            .chain(known.map(|(_, commit)| format!("^{commit}\n")))
            .collect();
        Ok(range)
    }

    /// Writes the objects of a range into the folder, and returns the file.
    pub fn write_pack(&self, range: &str, folder: &Path) -> Result<PathBuf> {
        let mut pack = self
            .git
            .command(["-c", "pack.packSizeLimit=0", "pack-objects", "--quiet", "--revs"]);
        pack.arg(folder.join("commits"));
        Ok(folder.join(format!(
            "commits-{}.pack",
            line(&self.git.run_with_stdin(pack, range.as_bytes())?)
        )))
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
        Ok(self
            .git
            .output(super::with_stdin(walk, tips.as_bytes())?)?
            .status
            .success())
    }
}
