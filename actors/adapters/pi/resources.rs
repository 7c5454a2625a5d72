//! The files that pi loads: its own folder, and the extensions and system prompts that we write for it.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use crate::{
    files,
    model::{Result, text::digest},
};

const WORKER_EXTENSION: &str = include_str!("../../../extension/worker.ts");

/// The modules that the worker extension imports, by name.
const WORKER_MODULES: [(&str, &str); 3] = [
    ("spill", include_str!("../../../extension/spill.ts")),
    ("cache", include_str!("../../../extension/cache.ts")),
    ("paths", include_str!("../../../extension/paths.ts")),
];

/// The folder in which pi keeps its settings and its login. `variable` reads pi's variables. The path may be relative.
pub fn pi_config_folder(variable: impl FnOnce(&OsStr) -> Option<OsString>, home: &Path) -> PathBuf {
    let named = variable(OsStr::new("PI_CODING_AGENT_DIR")).filter(|folder| !folder.is_empty());
    let folder = named.map_or_else(|| PathBuf::from("~/.pi/agent"), PathBuf::from);
    if let Ok(rest) = folder.strip_prefix("~") {
        return home.join(rest);
    }
    folder
}

/// Writes the file that Node runs before a worker's pi below this folder, and returns its path.
pub fn lean_start_preload(folder: &Path) -> Result<PathBuf> {
    const SOURCE: &str = include_str!("../../../extension/lean-start.mjs");
    let path = folder.join(format!("extension/lean-start-{:016x}.mjs", digest(SOURCE)));
    files::write_if_changed(&path, SOURCE)?;
    Ok(path)
}

/// Writes the worker extension below this folder, and returns its path. The path depends on the content, so that two
/// versions of pi-actors can share the folder.
pub fn worker_extension(folder: &Path) -> Result<PathBuf> {
    let mut worker = WORKER_EXTENSION.to_owned();
    for (name, source) in WORKER_MODULES {
        let module = unpack_extension(folder, name, source)?;
        let file_name = module.file_name().unwrap_or_default().to_string_lossy();
        worker = worker.replace(&format!("./{name}.ts"), &format!("./{file_name}"));
    }
    unpack_extension(folder, "worker", &worker)
}

/// Writes an extension below this folder, under a name that depends on its content, and returns its path.
pub fn unpack_extension(folder: &Path, name: &str, source: &str) -> Result<PathBuf> {
    let path = folder.join(format!("extension/{name}-{:016x}.ts", digest(source)));
    files::write_if_changed(&path, source)?;
    Ok(path)
}

/// Writes a system prompt to a file, and returns its path. pi reads the file again for each session, so it lies where
/// no job can write, and outlives the attempt.
pub fn system_prompt_file(state_dir: &Path, text: &str) -> Result<PathBuf> {
    let path = state_dir.join(format!("extension/system-{:016x}.md", digest(text)));
    files::write_if_changed(&path, text)?;
    Ok(path)
}
