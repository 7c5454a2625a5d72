//! The `sandbox` table: what the kernel keeps a job from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SandboxConfig {
    /// Whether the kernel confines pi and every command run on a job's work.
    pub enabled: bool,
    /// How it confines them. `auto` takes the best that this machine has, and another rehearses a machine with only that.
    #[serde(default)]
    pub mechanism: WantedMechanism,
    /// Paths that jobs may write to, beside their own folders.
    pub write: Vec<String>,
    /// Paths that jobs cannot read. A list replaces the built-in one. A path may start with `~` or a `$VARIABLE`, and
    /// end in `*`.
    pub hide: Vec<String>,
    /// With `false`, tools and checks reach only a loopback of their own. pi still reaches its provider.
    pub network: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WantedMechanism {
    #[default]
    Auto,
    Namespaces,
    Landlock,
    Seatbelt,
}
super::json_name::display_as_json!(WantedMechanism);

impl SandboxConfig {
    /// For a batch that was stored without the table.
    pub(crate) fn built_in() -> Self {
        super::built_in::built_in("sandbox")
    }

    /// A host's own, with all that a batch forbids beyond the defaults.
    #[cfg(feature = "temporal")]
    pub(crate) fn tightened(&self, batch: &Self) -> Self {
        let usual = Self::built_in().hide;
        let hide = self
            .hide
            .iter()
            .chain(batch.hide.iter().filter(|path| !usual.contains(path)))
            .cloned()
            .collect();
        Self {
            hide,
            network: self.network && batch.network,
            ..self.clone()
        }
    }
}
