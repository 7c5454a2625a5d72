//! Finds the files and the variables that settings come from, and puts them in order.

use std::path::Path;

use etcetera::BaseStrategy;
use serde_json::{Value, json};

use super::{
    OWN_FILE, Settings, checked_layer,
    overrides::Overrides,
    upward::{folders_above, rebase_layer},
};
use crate::{
    input::source::{Format, Source},
    model::{Error, ErrorCode, Result},
};

impl Settings {
    /// What the command line uses: the defaults, the user's file, `.pi/jobs-settings.json`, the project's
    /// `pi-actors.toml` or the given file, and `PI_ACTORS__…` variables. Later wins. A subfolder with no
    /// `pi-actors.toml` gets the nearest one above it in its repository. The project's own files may need the user's
    /// [trust](Self::untrusted); the given file does not.
    pub fn discover(project: impl AsRef<Path>, file: Option<&Path>) -> Result<Self, Error> {
        let mut settings = Self::new(project)?;
        let read = |path: &Path, format| Source::read(path, format, ErrorCode::Settings);
        let user = etcetera::choose_base_strategy()
            .ok()
            .map(|folders| folders.config_dir().join("pi-actors/config.toml"));
        if let Some(path) = user.filter(|path| path.exists()) {
            settings = settings.with_source(&read(&path, Format::Toml)?)?;
            settings.files.push(path);
        }
        let project = settings.project.clone();
        let shared_with_pi = project.join(Self::SHARED_WITH_PI);
        if shared_with_pi.exists() {
            let ours = |all: Value| {
                all.pointer("/workerExtensions/include")
                    .map_or(json!({}), |list| json!({"workerExtensions": {"include": list}}))
            };
            let mut layer = checked_layer(&read(&shared_with_pi, Format::Json)?, ours)?;
            settings.withhold_untrusted(&mut layer, &shared_with_pi, &project)?;
            settings = settings.with_layer(layer)?;
        }
        let mut folders = [project.as_path()].into_iter().chain(folders_above(&project));
        if let Some(file) = file {
            let path = project.join(file);
            settings = settings.with_source(&read(&path, Format::of(&path).unwrap_or(Format::Toml))?)?;
            settings.named_file = Some(path.clone());
            settings.files.push(path);
        } else if let Some(folder) = folders.find(|folder| folder.join(OWN_FILE).exists()) {
            let path = folder.join(OWN_FILE);
            let mut layer = checked_layer(&read(&path, Format::Toml)?, |all| all)?;
            settings.withhold_untrusted(&mut layer, &path, folder)?;
            if folder != project {
                layer = rebase_layer(&project, folder, layer);
            }
            settings = settings.with_layer(layer)?;
            settings.files.push(path);
        }
        let mut variables = Overrides::default();
        for (name, value) in settings.environment.iter() {
            let name = name.to_string_lossy();
            let Some(key) = name.strip_prefix(VARIABLE_PREFIX) else {
                continue;
            };
            let set = variables.set(&key_of_variable(key), &value.to_string_lossy());
            variables = set.map_err(|error| error.code.because(format!("the variable {name}: {error}")))?;
        }
        settings.with_overrides(&variables)
    }
}

/// The setting's key for a variable's name: `RETRY__BACKOFF_MS__MAX` is `retry.backoffMs.max`. A name under
/// `WORKER__ENV__` is kept as it is.
pub(super) fn key_of_variable(name: &str) -> String {
    if let Some(variable) = name.strip_prefix("WORKER__ENV__") {
        return format!("worker.env.{variable}");
    }
    let capital = |word: &str| {
        word.chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .collect::<String>()
    };
    let lower = name.to_lowercase().replace("__", ".");
    let mut words = lower.split('_');
    words
        .next()
        .map(str::to_owned)
        .into_iter()
        .chain(words.map(capital))
        .collect()
}

pub(super) const VARIABLE_PREFIX: &str = "PI_ACTORS__";
