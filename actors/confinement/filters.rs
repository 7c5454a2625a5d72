//! Puts git's filters in the sandbox. Our own calls to git run them on a job's files, and a filter that names a script
//! of the project runs the job's version of that script.

use std::collections::BTreeMap;

use super::{JobEnvironment, Place, SandboxRules, rules::without_redundant_hides};
use crate::{
    adapters::{
        git::{Setting, add_setting},
        process::Environment,
        sandbox::{Access, Network, Scratch, Substitute},
    },
    model::Result,
};

/// The commands of each filter, by the filter's name and then by `clean`, `smudge` or `process`.
#[derive(Default)]
pub(super) struct Filters(BTreeMap<String, BTreeMap<String, String>>);

impl Filters {
    /// Adds the filters that one repository's settings define. A name that an earlier repository has defined keeps that
    /// meaning.
    pub(super) fn add(&mut self, settings: &[Setting]) {
        let mut own = Self::default();
        for Setting { key, value, .. } in settings {
            let parts = key.strip_prefix("filter.").and_then(|key| key.rsplit_once('.'));
            if let Some((name, kind @ ("clean" | "smudge" | "process"))) = parts {
                let command = String::from_utf8_lossy(value).into_owned();
                own.0
                    .entry(name.to_owned())
                    .or_default()
                    .insert(kind.to_owned(), command);
            }
        }
        for (name, mut commands) in own.0 {
            commands.retain(|_, command| !command.trim().is_empty());
            if !commands.values().all(|command| is_lfs_or_annex(command)) {
                self.0.entry(name).or_insert(commands);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds git settings to `variables` that run each filter with `words`, the sandbox's command prefix, before it.
    pub(super) fn confine(&self, words: &[String], variables: &mut Environment) {
        let words = shlex::try_join(words.iter().map(String::as_str)).expect("neither a variable nor JSON holds a NUL");
        for (name, commands) in &self.0 {
            for (kind, command) in commands {
                add_setting(
                    variables,
                    &format!("filter.{name}.{kind}"),
                    with_prefix(&words, kind, command),
                );
            }
            // The filter is made required, since git would otherwise take the file unfiltered when the sandbox makes
            // the filter fail, and it may be one that encrypts. A required filter needs both of its directions.
            add_setting(variables, &format!("filter.{name}.required"), "true");
            for kind in ["clean", "smudge"] {
                if !commands.contains_key(kind) && !commands.contains_key("process") {
                    add_setting(variables, &format!("filter.{name}.{kind}"), "cat");
                }
            }
        }
    }
}

/// Whether the command is that of LFS or git-annex, which are left unconfined. They write to the git folder and fetch
/// with the user's login, and they run no file of the project.
fn is_lfs_or_annex(command: &str) -> bool {
    let is_plain = command.chars().all(|c| c.is_ascii_alphanumeric() || " -%".contains(c));
    is_plain
        && ["git-lfs ", "git lfs ", "git-annex "]
            .iter()
            .any(|program| command.starts_with(program))
}

/// A filter's command with `words` before it. In `clean` and `smudge`, git puts the file's quoted name in place of
/// `%f`, and `%` in place of `%%`, so both must survive the quoting.
fn with_prefix(words: &str, kind: &str, command: &str) -> String {
    let quoted = |script: &str| format!("'{}'", script.replace('\'', r"'\''"));
    if kind == "process" {
        return format!("{words} sh -c {}", quoted(command));
    }
    let parts: Vec<_> = command.split("%%").map(|part| part.replace("%f", "\"$1\"")).collect();
    format!("{words} sh -c {} sh", quoted(&parts.join("%"))).replace('%', "%%") + " %f"
}

impl SandboxRules {
    /// The command prefix that confines a filter. The filter reads what a job reads, has no network and no secrets, and
    /// writes only to the paths of `sandbox.write` and to a temporary folder. Blocks.
    pub(super) fn filter_command_prefix(
        &self,
        environment: &JobEnvironment,
        checkouts: &[std::path::PathBuf],
    ) -> Result<Vec<String>> {
        let folder = self.state_folder.join("filters");
        let place = Place {
            named: checkouts.to_vec(),
            ..Place::nowhere(Scratch {
                temp: folder.join("temp"),
                caches: Some(folder.join("caches")),
            })
        };
        let (mut policy, mut variables) = self.policy_for_commands(&place, &self.sockets_to_hide())?;
        // The batch's folder of trees may not exist yet.
        policy.rules.entry(self.jobs_folder.clone()).or_insert(Access::Read);
        policy.rules = without_redundant_hides(policy.rules);
        policy.network = Network::None;
        // Each overlay would leave a working folder behind, for every file.
        policy
            .substitutes
            .retain(|_, substitute| !matches!(substitute, Substitute::Overlay { .. }));
        variables.extend(&environment.changes_for_the_shell);
        Ok([self.sandbox().words(&policy)?, variables.as_words()].concat())
    }
}
