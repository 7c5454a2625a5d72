//! What a subfolder takes from the folders above it, up to the repository's root.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{adapters::git::root_of, model::Error, settings::Settings};

/// The folders above this one, up to its repository's root, nearest first.
pub(crate) fn folders_above(folder: &Path) -> impl Iterator<Item = &Path> {
    let root = root_of(folder).unwrap_or(folder);
    folder
        .ancestors()
        .skip(1)
        .take_while(move |above| above.starts_with(root))
}

impl Settings {
    /// Finds the settings for a command about a batch. These are kept if their folder has a database. Otherwise they
    /// are those of the nearest folder above that has one, if any does.
    #[doc(hidden)]
    pub fn or_where_the_batches_are(self) -> Result<Self, Error> {
        let has_state = |settings: &Self| settings.state_dir().database().exists();
        if has_state(&self) {
            return Ok(self);
        }

        for folder in folders_above(&self.project) {
            let settings = Self::discover(folder, None)?;
            if has_state(&settings) {
                return Ok(settings);
            }
        }
        Ok(self)
    }
}

/// Rewrites the settings of the folder `above`, so that their paths and commands mean the same in its subfolder
/// `project`.
pub(crate) fn rebase_layer(project: &Path, above: &Path, mut layer: Value) -> Value {
    let up = "../".repeat(project.iter().count() - above.iter().count());
    let absolute = |path: &str| {
        if path.trim_start().starts_with(['~', '$']) {
            path.to_owned()
        } else {
            above.join(path).to_string_lossy().into_owned()
        }
    };
    let program = |word: &str| {
        if word.contains('/') {
            absolute(word)
        } else {
            word.to_owned()
        }
    };
    let extension = |entry: &str| {
        if entry.contains(':') {
            entry.to_owned()
        } else {
            absolute(entry)
        }
    };
    let relative = |path: &str| PathBuf::from(&up).join(path).to_string_lossy().into_owned();
    let command = |script: &str| format!("cd {up}; {script}");
    let notify = if layer["notify"]["command"].is_array() {
        ""
    } else {
        "/notify/command"
    };
    type Rewrite<'a> = &'a dyn Fn(&str) -> String;
    let rules: [(&str, Rewrite<'_>); 5] = [
        (
            "/stateDir /promptsDir /sandbox/write /sandbox/read /sandbox/hide /queue/worktreeDir /serve/plans /serve/inbox /serve/projects \
             /temporal/tlsCa /temporal/tlsCert /temporal/tlsKey /temporal/apiKeyFile",
            &absolute,
        ),
        ("/worker/command/0 /worker/wrapper/0 /notify/command/0", &program),
        ("/workerExtensions/include", &extension),
        ("/queue/copy /queue/allowedPaths", &relative),
        (&format!("/queue/prepare /queue/setup /queue/checks {notify}"), &command),
    ];
    for (pointers, change) in rules {
        for pointer in pointers.split_whitespace() {
            change_texts(layer.pointer_mut(pointer), change);
        }
    }
    for watch in entries_at(&mut layer, "/serve/watches") {
        change_texts(watch.get_mut("path"), &absolute);
        change_texts(watch.get_mut("cmd"), &command);
    }
    for list in ["/serve/schedules", "/serve/trackers"] {
        for entry in entries_at(&mut layer, list) {
            change_texts(entry.get_mut("plan"), &absolute);
            for key in ["command", "report"] {
                match entry.get_mut(key) {
                    Some(Value::Array(words)) => change_texts(words.first_mut(), &program),
                    script => change_texts(script, &command),
                }
            }
        }
    }
    layer
}

/// The entries of the list at this JSON pointer. There are none if the layer has no list there.
fn entries_at<'a>(layer: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    match layer.pointer_mut(pointer) {
        Some(Value::Array(entries)) => entries.as_mut_slice(),
        _ => &mut [],
    }
}

/// Applies `change` to a text, or to each text of a list. Blank texts are left alone.
fn change_texts(value: Option<&mut Value>, change: &dyn Fn(&str) -> String) {
    match value {
        Some(Value::String(text)) if !text.trim().is_empty() => *text = change(text),
        Some(Value::Array(list)) => {
            for entry in list {
                change_texts(Some(entry), change);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_and_checks_start_from_the_settings_own_folder() {
        let written = json!({
            "promptsDir": "prompts",
            "sandbox": {"write": ["out", "~/x", "/y"]},
            "worker": {"command": ["bin/pi", "a/b"], "wrapper": ["nice"]},
            "queue": {"copy": [".env"], "checks": ["make"]},
        });
        let meant = json!({
            "promptsDir": "/p/prompts",
            "sandbox": {"write": ["/p/out", "~/x", "/y"]},
            "worker": {"command": ["/p/bin/pi", "a/b"], "wrapper": ["nice"]},
            "queue": {"copy": ["../../.env"], "checks": ["cd ../../; make"]},
        });
        assert_eq!(rebase_layer("/p/a/b".as_ref(), "/p".as_ref(), written), meant);
    }
}
