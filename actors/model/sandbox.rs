//! The `sandbox` table: what the kernel keeps a job from reading, writing and reaching.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::Destination;

/// The `sandbox` table: what jobs may read, write and reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SandboxConfig {
    /// Whether the kernel confines pi and every command run on a job's work.
    pub enabled: bool,
    /// The mechanism that confines jobs. `auto` takes the best that this machine has. Name another to see how jobs
    /// would fare on a machine that has only that one.
    #[serde(default)]
    pub mechanism: WantedMechanism,
    /// Paths that jobs may write to, beside their own folders.
    pub write: Vec<String>,
    /// More paths that jobs may read. By default the home folder shows only toolchains, package caches and what the
    /// plan names.
    #[serde(default)]
    pub read: Vec<String>,
    /// Paths that jobs cannot read, beside the built-in ones. A path may start with `~` or a `$VARIABLE`, and end in
    /// `*`.
    pub hide: Vec<String>,
    /// What tools and checks reach: "public" addresses and your package mirrors through a proxy, this machine's whole
    /// network (true), or nothing (false). pi always reaches its provider.
    pub network: NetworkAccess,
    /// More destinations: `host`, `*.domain` or `host:port`. `localhost:PORT` appears on the job's own loopback.
    #[serde(default)]
    pub allow: Vec<Destination>,
}

/// The sandbox mechanism to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WantedMechanism {
    #[default]
    Auto,
    Namespaces,
    Landlock,
    Seatbelt,
}
super::json_name::display_as_json!(WantedMechanism);

/// The values of `sandbox.network`, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetworkAccess {
    None,
    Public,
    Whole,
}
super::written_as!(NetworkAccess, {"enum": ["public", true, false]});

impl Serialize for NetworkAccess {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Public => to.serialize_str("public"),
            Self::None | Self::Whole => to.serialize_bool(*self == Self::Whole),
        }
    }
}

impl<'de> Deserialize<'de> for NetworkAccess {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::Bool(true) => Ok(Self::Whole),
            Value::Bool(false) => Ok(Self::None),
            value if value == "public" => Ok(Self::Public),
            value => Err(de::Error::custom(format!("{value} is not \"public\", true or false"))),
        }
    }
}

impl SandboxConfig {
    /// The default table, for a batch that was stored without one.
    pub fn built_in() -> Self {
        super::built_in::built_in("sandbox")
    }

    /// Tightens a host's own sandbox with what a batch forbids: its hidden paths, and its lack of a network.
    pub fn tightened(&self, batch: &Self) -> Self {
        let mut tightened = self.clone();
        tightened.hide.extend(batch.hide.iter().cloned());
        // `public` is the default, so it does not count as the batch's wish against a host that opens its network.
        if batch.network == NetworkAccess::None {
            tightened.network = NetworkAccess::None;
            tightened
                .allow
                .retain(|own| batch.allow.iter().any(|allowed| allowed.covers(own)));
        }
        tightened
    }
}
