//! Tells whether a job has changed a file that its contract names and that its tree does not track: one outside the
//! project, or an ignored one if the job works in place. Such a change shows that the job did something. All of it
//! blocks.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    acceptance::{paths_in_command, required_files},
    adapters::{artifacts::AttemptDir, files},
    model::{Contract, Result, Size, text::digest},
};

const MOST_FILES: usize = 1000;
/// The largest file whose content is compared. A larger one is compared by its size.
const LARGEST_READ: Size = Size(1 << 20);

/// Each named file that exists, from the job's folder, with a digest of its content. A required folder has 0.
type Digests = BTreeMap<String, u64>;

fn digests(contract: &Contract, cwd: &Path) -> Digests {
    let named = contract.commands.iter().flat_map(|command| paths_in_command(command));
    let named = named
        .map(|path| files::normal(&cwd.join(path)))
        .filter(|path| path.is_file());
    let folders = contract
        .required_paths
        .iter()
        .map(|entry| files::normal(&cwd.join(entry.path.trim())));
    let required = required_files(contract, None, cwd).into_iter().flatten();
    let paths: Vec<PathBuf> = named.chain(folders).chain(required).take(MOST_FILES).collect();
    let mut digests = Digests::new();
    for path in paths {
        let Ok(file) = path.metadata() else { continue };
        let content = if file.is_dir() {
            0
        } else {
            files::read_regular_file(&path, LARGEST_READ).map_or(file.len(), digest)
        };
        digests.insert(
            path.strip_prefix(cwd).unwrap_or(&path).to_string_lossy().into_owned(),
            content,
        );
    }
    digests
}

fn recorded(folder: &AttemptDir) -> Option<Digests> {
    serde_json::from_slice(&fs::read(folder.named_files()).ok()?).ok()
}

/// Notes how the files stood before the job began. `earlier` are the attempts that this one goes on from.
pub(super) fn record(contract: &Contract, cwd: &Path, folder: &AttemptDir, earlier: &[u32]) -> Result<()> {
    if !contract.checks_files() {
        return Ok(());
    }
    let before = earlier.iter().find_map(|number| recorded(&folder.sibling(*number)));
    files::replace_json(&folder.named_files(), &before.unwrap_or_else(|| digests(contract, cwd)))
}

/// Whether a named file that `is_unseen` takes is new or different.
pub(super) fn have_changed(
    contract: &Contract,
    cwd: &Path,
    folder: &AttemptDir,
    is_unseen: impl Fn(&Path) -> bool,
) -> bool {
    let before = recorded(folder).unwrap_or_default();
    digests(contract, cwd)
        .iter()
        .any(|(file, now)| is_unseen(&cwd.join(file)) && before.get(file) != Some(now))
}
