//! Puts the extension's source where pi can load it.

use std::{env, path::PathBuf};

use etcetera::BaseStrategy;
use serde_json::json;

use crate::{
    adapters::{files, pi},
    model::{Error, ErrorCode, Result, text::digest},
};

macro_rules! sources {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../../../extension/root/", $name)))),+] };
}

/// The extension's files, each as its name and its text.
const SOURCES: &[(&str, &str)] = sources![
    "index.ts",
    "batches.ts",
    "chat.ts",
    "jobs.ts",
    "link.ts",
    "program.ts",
    "queue.ts",
    "served.ts",
    "shell.ts",
    "wakes.ts",
    "watcher.ts"
];
/// The one file that `install` puts in the user's pi.
const LOADER: &str = include_str!("../../../extension/loader.ts");
/// The text in the sources that names the binary.
const PROGRAM: &str = r#"PROGRAM = "pi-actors""#;

/// The extension that gives a user's own pi the tools and commands of pi-actors.
#[derive(Clone, Debug)]
pub struct Extension {
    program: PathBuf,
}

impl Extension {
    /// Makes an extension that calls the `pi-actors` binary at this path.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
        }
    }

    /// Unpacks the extension into the user's cache folder, and returns the file to give to `pi -e`.
    pub fn unpack(&self) -> Result<PathBuf, Error> {
        let sources: Vec<_> = SOURCES
            .iter()
            .map(|(name, source)| (name, self.with_program_path(source)))
            .collect();
        let folder = home()?.cache_dir().join(format!(
            "pi-actors/extension-{:016x}",
            digest(json!(sources).to_string())
        ));
        for (name, source) in &sources {
            files::write_if_changed(&folder.join(name), source)?;
        }
        Ok(folder.join("index.ts"))
    }

    /// Adds the extension to the user's pi, and returns the file that was written.
    ///
    /// The file loads whatever the binary then holds, so an upgrade needs no second install.
    pub fn install(&self) -> Result<PathBuf, Error> {
        let home = home()?.home_dir().to_owned();
        let path = pi::pi_config_folder(|name| env::var_os(name), &home).join("extensions/pi-actors/index.ts");
        let first_line = LOADER.lines().next().unwrap_or_default();
        if std::fs::read(&path).is_ok_and(|there| !there.starts_with(first_line.as_bytes())) {
            return Err(ErrorCode::Usage.because(format!("{} is another extension; move it first", path.display())));
        }
        files::write_if_changed(&path, &self.with_program_path(LOADER))?;
        Ok(path)
    }

    /// The source, with this binary's path in it.
    fn with_program_path(&self, source: &str) -> String {
        source.replace(PROGRAM, &format!("PROGRAM = {}", json!(self.program.to_string_lossy())))
    }
}

/// Finds the user's home and cache folders.
fn home() -> Result<impl BaseStrategy> {
    etcetera::choose_base_strategy().map_err(|cause| ErrorCode::Io.because(cause.to_string()))
}
