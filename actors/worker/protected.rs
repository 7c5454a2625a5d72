//! Lists the files that `protectedPaths` covers: those that match, and were there when the job began.

use std::{collections::BTreeSet, fs, path::PathBuf};

use super::AttemptSpec;
use crate::{
    acceptance::PathPattern,
    adapters::{artifacts::AttemptDir, files, git::Workspace},
    model::{IoContext, Result},
};

/// In a queue they are those of its base. In a plain batch the first attempt lists them for the rest. Blocks.
pub(super) fn protected_files(
    spec: &AttemptSpec,
    folder: &AttemptDir,
    workspace: Option<&Workspace>,
) -> Result<BTreeSet<PathBuf>> {
    let written = spec.contract.protected_paths.as_deref().unwrap_or_default();
    // A folder's name means all in it, since the folder itself is no file to protect.
    let within = written.iter().flat_map(|path| [path.clone(), format!("{}/", path.trim().trim_end_matches('/'))]);
    let patterns: Vec<_> = within.map(|path| PathPattern::new(&path, &spec.cwd).resolved()).collect();
    if patterns.is_empty() {
        return Ok(BTreeSet::new());
    }
    if let Some(workspace) = workspace {
        let base = workspace.note()?.map(|note| workspace.repository().files_in(&note.base)).transpose()?;
        let base = base.into_iter().flatten().map(|file| workspace.folder.path.join(file));
        return Ok(base.filter(|file| patterns.iter().any(|pattern| pattern.matches(file))).collect());
    }
    let listed = |number| {
        let (those, files): (Vec<String>, _) =
            serde_json::from_slice(&fs::read(folder.sibling(number).protected()).ok()?).ok()?;
        (those == written).then_some(files)
    };
    if let Some(files) = (1..spec.number).rev().find_map(listed) {
        return Ok(files);
    }
    let found = patterns.iter().flat_map(PathPattern::find).filter(|path| !path.is_dir() || path.is_symlink());
    let found: BTreeSet<_> = found.map(|path| PathBuf::from(&*path.to_string_lossy())).collect();
    let list =
        serde_json::to_vec(&(written, &found)).map_err(std::io::Error::other).cannot("write", &folder.protected())?;
    files::replace(&folder.protected(), |file| file.write_all(&list)).map(|()| found)
}
