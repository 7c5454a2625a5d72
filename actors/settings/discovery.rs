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
            let mut layer = checked_layer(&read(&shared_with_pi, Format::Json)?, only_worker_extensions)?;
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
        let variables = settings.overrides_from_variables()?;
        settings.with_overrides(&variables)
    }

    /// The settings that the environment's `PI_ACTORS__…` variables give.
    fn overrides_from_variables(&self) -> Result<Overrides> {
        let mut overrides = Overrides::default();
        for (name, value) in self.environment.iter() {
            let name = name.to_string_lossy();
            let Some(key) = name.strip_prefix(VARIABLE_PREFIX) else {
                continue;
            };
            let set = overrides.set(&key_of_variable(key), &value.to_string_lossy());
            overrides = set.map_err(|error| error.code.because(format!("the variable {name}: {error}")))?;
        }
        Ok(overrides)
    }
}

/// Takes `workerExtensions.include` out of the file that is shared with pi. The file's other keys are not read.
fn only_worker_extensions(file: Value) -> Value {
    match file.pointer("/workerExtensions/include") {
        Some(list) => json!({"workerExtensions": {"include": list}}),
        None => json!({}),
    }
}

/// The setting's key for a variable's name: `RETRY__BACKOFF_MS__MAX` is `retry.backoffMs.max`. A name under
/// `WORKER__ENV__` is kept as it is.
pub(super) fn key_of_variable(name: &str) -> String {
    if let Some(variable) = name.strip_prefix("WORKER__ENV__") {
        return format!("worker.env.{variable}");
    }
    let snake_case = name.to_lowercase().replace("__", ".");
    let mut words = snake_case.split('_');
    let mut key = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        if let Some(first) = letters.next() {
            key.extend(first.to_uppercase());
            key.push_str(letters.as_str());
        }
    }
    key
}

/// How the name of each variable that gives a setting begins.
pub(super) const VARIABLE_PREFIX: &str = "PI_ACTORS__";
