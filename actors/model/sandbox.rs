//! The `sandbox` table: what the kernel keeps a job from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SandboxConfig {
    /// Whether the kernel confines pi and every command run on a job's work.
    pub enabled: bool,
    /// Paths that jobs may write to, beside their own folders.
    pub write: Vec<String>,
    /// Paths that jobs cannot read. A list replaces the built-in one. A path may start with `~` or a `$VARIABLE`, and
    /// end in `*`.
    pub hide: Vec<String>,
    /// With `false`, tools and checks reach only a loopback of their own. pi still reaches its provider.
    pub network: bool,
}

impl SandboxConfig {
    /// For a batch that was stored without the table.
    pub(crate) fn built_in() -> Self {
        super::built_in::built_in("sandbox")
    }

    /// A host's own, with all that a batch forbids beyond the defaults.
    #[cfg(feature = "temporal")]
    pub(crate) fn tightened(&self, batch: &Self) -> Self {
        let usual = Self::built_in().hide;
        let hide = self.hide.iter().chain(batch.hide.iter().filter(|path| !usual.contains(path))).cloned().collect();
        Self { hide, network: self.network && batch.network, ..self.clone() }
    }
}
