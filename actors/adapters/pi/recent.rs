//! Remembers a preflight that passed, so that batches in quick succession do not each wait for one more pi to start.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;

use super::{Invocation, pi_config_folder};
use crate::{
    files,
    model::{PinnedModel, text::digest},
    process::Launcher,
};

/// How long a remembered result counts.
const FRESH_FOR: Duration = Duration::from_secs(600);

/// The place where the result of one kind of preflight is remembered.
pub struct RecentPreflight {
    path: PathBuf,
    /// The digest of all that pi's answer depends on.
    digest: u64,
}

impl RecentPreflight {
    /// The place for this preflight, if its result may be remembered. That needs a pi that is run as it is: a wrapper,
    /// an extension or a project's settings could depend on anything.
    pub fn of(state_dir: &Path, launcher: &Launcher, invocation: &Invocation) -> Option<Self> {
        if invocation.command != ["pi"]
            || !launcher.wrapper.is_empty()
            || invocation.extensions.len() > 1
            || invocation.trust_project
        {
            return None;
        }
        let variable = |name: &str| launcher.env.get(OsStr::new(name)).map(PathBuf::from);
        let program = |name: &str| {
            let mut found = which::which_in_global(name, variable("PATH")).ok()?;
            let path = found.next()?.canonicalize().ok()?;
            let modified_at = path.metadata().ok()?.modified().ok()?;
            Some((modified_at, path))
        };
        let folder = pi_config_folder(
            |name| launcher.env.get(name).cloned(),
            &variable("HOME").unwrap_or_default(),
        );
        if folder.is_relative() {
            return None;
        }
        let settings = ["auth.json", "models.json", "models-store.json", "settings.json"]
            .map(|file| fs::read(folder.join(file)).ok().map(digest));
        let inputs = format!(
            "{:?}",
            (invocation, &launcher.env, program("pi")?, program("node"), settings)
        );
        Some(Self {
            path: state_dir.join(format!(
                "preflight/{:016x}.json",
                digest(format!("{:?}", invocation.model))
            )),
            digest: digest(inputs),
        })
    }

    /// The remembered model, if it is recent and nothing that it depends on has changed.
    pub fn recall(&self) -> Option<PinnedModel> {
        let age = self.path.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        let (digest, model): (u64, PinnedModel) = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        (digest == self.digest && age < FRESH_FOR).then_some(model)
    }

    pub fn remember(&self, model: &PinnedModel) {
        let _ = files::replace_json(&self.path, &json!((self.digest, model)));
    }
}
