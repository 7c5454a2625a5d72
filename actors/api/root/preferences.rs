//! `.pi/jobs-settings.json`, and the `/jobs-settings` pages that edit it. Keys that are not ours are kept.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::page::{Page, choice};
use crate::{
    adapters::files,
    model::{
        ErrorCode, IoContext, Result, Size,
        text::{one_line, some_of},
    },
    settings::{Settings, merge},
};

/// The key that turns the advice to run a few jobs at once on or off.
const WAVES: &str = "waveGuidance";
/// The key that turns the advice to prefer tools that wait on or off.
const SYNC_FIRST: &str = "syncFirstGuidance";
const REPORT_POLICY: &str = "Report policy (fixed): a report is asked for, but only evidence decides. A job whose \
                             contract holds succeeds without one, and no report outweighs a failed check.";

/// The content of the settings file that is shared with pi.
pub(super) struct Preferences {
    path: PathBuf,
    /// The whole file, with the keys that other programs keep in it.
    all: Value,
}

impl Preferences {
    pub(super) fn read(settings: &Settings) -> Result<Self> {
        let path = settings.project.join(Settings::SHARED_WITH_PI);
        let text = files::read_regular_file(&path, Size(1 << 20)).and_then(|bytes| files::decode(&bytes));
        let table = text.and_then(|text| Ok(serde_json::from_str::<Map<_, _>>(&text)?));
        Ok(Self {
            all: files::if_present(table)
                .cannot("read", &path)?
                .unwrap_or_default()
                .into(),
            path,
        })
    }

    /// Whether the user's model is advised to run only a few jobs at once.
    pub(super) fn waves(&self) -> bool {
        self.all[WAVES] != false
    }

    /// Whether the user's model is advised to prefer the tools that wait for their results.
    pub(super) fn sync_first(&self) -> bool {
        self.all[SYNC_FIRST] != false
    }

    /// Makes the change that the words ask for, if any, and returns the page to show.
    pub(super) fn page(mut self, words: &[String], settings: &Settings) -> Result<Page> {
        let change = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => return Ok(self.menu()),
            ["allowlist"] => {
                let title = "Extensions that workers load, one to a line".into();
                return Ok(Page::Form {
                    title,
                    text: self.allowlist().join("\n"),
                    words: words.to_vec(),
                });
            }
            ["allowlist", text] => {
                let entries: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
                settings.trust_typed_value(&self.path, "workerExtensions.include", &json!(entries))?;
                json!({"workerExtensions": {"include": entries}})
            }
            ["waves", to @ ("on" | "off")] => json!({WAVES: to == "on"}),
            ["sync-first", to @ ("on" | "off")] => json!({SYNC_FIRST: to == "on"}),
            _ => {
                return Err(
                    ErrorCode::Usage.because("use /jobs-settings [waves on|off | sync-first on|off | allowlist]")
                );
            }
        };
        merge(&mut self.all, &change);
        files::replace_json(&self.path, &self.all)?;
        Ok(self.menu())
    }

    /// The extensions that workers load.
    fn allowlist(&self) -> Vec<&str> {
        self.all["workerExtensions"]["include"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }

    fn menu(&self) -> Page {
        let switch = |label: &str, word, is_on| {
            let (now, then) = if is_on { ("on", "off") } else { ("off", "on") };
            choice(format!("{label}: {now}"), &[word, then])
        };
        let allowed = if self.allowlist().is_empty() {
            "none".into()
        } else {
            one_line(&some_of(self.allowlist()), 100)
        };
        let choices = vec![
            switch("Wave guidance (4–6 jobs at once)", "waves", self.waves()),
            switch(
                "Sync-first guidance (prefer tools that wait)",
                "sync-first",
                self.sync_first(),
            ),
            choice(format!("Extensions that workers load: {allowed}"), &["allowlist"]),
        ];
        Page::Menu {
            title: format!("Settings in {}", Settings::SHARED_WITH_PI),
            lines: vec![REPORT_POLICY.into()],
            choices,
        }
    }
}
