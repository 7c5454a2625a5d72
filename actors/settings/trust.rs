//! Decides which of a project's settings need the user's trust, and records that trust.
//!
//! A project's settings file comes with a clone, or from whoever could write there. So a value that would loosen
//! something counts only once the user has trusted that very value.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Rule, Settings, layered, outside_paths_in_value};
use crate::{
    adapters::files,
    model::{ErrorCode, IoContext, Result, text::printable},
};

/// The variable that, set to 1, trusts every value in a project's settings.
const TRUSTS_ALL: &str = "PI_ACTORS_TRUST";

/// A value in a project's settings file that waits for the user's trust.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UntrustedSetting {
    /// The file that has it.
    pub file: PathBuf,
    /// The setting's key, such as `sandbox.enabled`.
    pub key: String,
    /// The value, as the file gives it.
    pub value: Value,
}

impl std::fmt::Display for UntrustedSetting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} = {}", self.key, printable(&self.value.to_string()))
    }
}

impl UntrustedSetting {
    /// The name of the empty file that records trust in this value. It is a hash, since the value may be a secret.
    fn record_name(&self) -> String {
        let hash = Sha256::digest(json!([self.file, self.key, self.value]).to_string());
        hash.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// What a project may put in place of the user's value of a key without being trusted.
fn rule(key: &str) -> Rule {
    match key {
        "sandbox.enabled" | "worker.sweep" => Rule::Only(true),
        "worker.trustProject" | "worker.inPlace" | "queue.allowSecrets" => Rule::Only(false),
        "sandbox.network" => Rule::NoWider,
        "sandbox.write" | "sandbox.read" | "sandbox.allow" | "workerExtensions.include" => Rule::Fewer,
        "worker.secrets" | "worker.commandSecrets" | "worker.inheritEnv" | "queue.copy" => Rule::Fewer,
        "budget.tokens" | "budget.time" | "limits.cost" | "limits.tokens" | "limits.turns" => Rule::AtMost,
        // A variable can load code into pi and into the sandbox's own start, or send pi's key elsewhere.
        "worker.env" => Rule::Empty,
        "sandbox.mechanism" | "worker.command" | "worker.wrapper" | "notify.command" | "notify.webhook" => {
            Rule::Unchanged
        }
        "serve.dailyBudget" => Rule::AtMost,
        "serve.keep" => Rule::Any,
        _ if key.starts_with("serve.") || key.starts_with("temporal.") => Rule::Unchanged,
        _ => Rule::Any,
    }
}

impl Settings {
    /// The values in the project's settings files that loosen the sandbox, pass secrets on, lift the budget or name a
    /// command that runs outside a job, and that have not been trusted. Nothing starts while there are any.
    pub fn untrusted(&self) -> &[UntrustedSetting] {
        &self.untrusted
    }

    /// Records the user's trust in each value that waits for it.
    pub(crate) fn trust(&self) -> Result<()> {
        for setting in &self.untrusted {
            self.record_trust(setting)?;
        }
        Ok(())
    }

    fn record_trust(&self, setting: &UntrustedSetting) -> Result<()> {
        let folder = self.trust_folder();
        fs::create_dir_all(&folder).cannot("create", &folder)?;
        files::create_private(&folder.join(setting.record_name()), "")
    }

    /// Records a value that the user has just typed for the file.
    pub(crate) fn trust_typed_value(&self, file: &Path, key: &str, value: &Value) -> Result<()> {
        self.record_trust(&UntrustedSetting {
            file: file.to_owned(),
            key: key.to_owned(),
            value: value.clone(),
        })
    }

    /// The user's folder for what programs keep between runs.
    pub(crate) fn state_home(&self) -> PathBuf {
        let named = self.environment.get(OsStr::new("XDG_STATE_HOME")).map(PathBuf::from);
        named
            .filter(|folder| folder.is_absolute())
            .unwrap_or_else(|| self.path("~/.local/state"))
    }

    /// The folder with a file for each value that the user has trusted.
    pub(crate) fn trust_folder(&self) -> PathBuf {
        self.state_home().join("pi-actors/trusted")
    }

    /// Fails if any value still waits for the user's trust.
    pub(crate) fn refuse_untrusted(&self) -> Result<()> {
        if self.untrusted.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = self.untrusted.iter().map(|it| it.key.as_str()).collect();
        let files: BTreeSet<_> = self.untrusted.iter().map(|it| it.file.to_string_lossy()).collect();
        Err(ErrorCode::Settings.because(format!(
            "{} sets {}, which a project may do only once you trust it; read the file, and run `pi-actors trust` (or in \
             CI, set {TRUSTS_ALL}=1)",
            Vec::from_iter(files).join(" or "),
            keys.join(", ")
        )))
    }

    /// Takes the values that need trust and lack it out of a project's layer, and notes them. `folder` is where the
    /// file's relative paths start.
    pub(crate) fn withhold_untrusted(&mut self, layer: &mut Value, file: &Path, folder: &Path) -> Result<()> {
        if self
            .environment
            .get(OsStr::new(TRUSTS_ALL))
            .is_some_and(|value| value == "1")
        {
            return Ok(());
        }
        for key in self.loosened_keys(layer, folder)? {
            let (table, name) = key.split_once('.').unwrap_or(("", &key));
            let values = if table.is_empty() {
                &mut *layer
            } else {
                &mut layer[table]
            };
            let setting = UntrustedSetting {
                file: file.to_owned(),
                key: key.clone(),
                value: values[name].clone(),
            };
            if self.trust_folder().join(setting.record_name()).exists() {
                continue;
            }
            // An untrusted `stateDir` stays in the layer, since `status` and `stop` must still find the batches.
            if key != "stateDir"
                && let Some(values) = values.as_object_mut()
            {
                values.shift_remove(name);
            }
            self.untrusted.push(setting);
        }
        Ok(())
    }

    /// The keys with which this layer would allow more than the settings so far do. `folder` is where the layer's
    /// relative paths start.
    pub(crate) fn loosened_keys(&self, layer: &Value, folder: &Path) -> Result<Vec<String>> {
        let before = json!(self.config);
        let budget = layered(self.layers.iter().chain([layer]))?.budget;
        let lifts_the_cost = budget.costs_more_than(&self.config.budget);
        let checkout = self.checkout_for(folder);
        let home = files::real(&self.path("~"));
        let resolved = |written: &str| files::real(&self.path_from(folder, written));
        let leaves_the_project = |value: &Value| !resolved(value.as_str().unwrap_or_default()).starts_with(&checkout);
        // A job may read the paths that its commands name.
        let names_the_users_files = |value: &Value| {
            let mut named = outside_paths_in_value(value).into_iter().map(|path| resolved(&path));
            named.any(|path| path.starts_with(&home) && !path.starts_with(&checkout) && path.exists())
        };
        let mut keys = Vec::new();
        for (table, values) in layer.as_object().into_iter().flatten() {
            if matches!(table.as_str(), "stateDir" | "promptsDir") && leaves_the_project(values) {
                keys.push(table.clone());
            }
            for (name, value) in values.as_object().into_iter().flatten() {
                let key = format!("{table}.{name}");
                let loosens = match (table.as_str(), name.as_str()) {
                    ("budget", "cost") => lifts_the_cost,
                    ("budget", _) if lifts_the_cost && values.get("cost").is_none() => true,
                    ("queue", "worktreeDir") => leaves_the_project(value),
                    ("queue", "prepare" | "setup" | "checks") | ("acceptanceDefaults", _) => {
                        names_the_users_files(value)
                    }
                    _ => *value != before[table][name] && !rule(&key).allows(&before[table][name], value),
                };
                if loosens {
                    keys.push(key);
                }
            }
        }
        Ok(keys)
    }
}
