//! The `sandbox` table, and the destinations on the network that it names.

use std::{fmt, net::IpAddr, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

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
super::written::display_as_json!(WantedMechanism);

/// The values of `sandbox.network`, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetworkAccess {
    /// `false`: only the destinations of `sandbox.allow`.
    None,
    /// `"public"`: public addresses and the user's package mirrors too, through the proxy.
    Public,
    /// `true`: this machine's whole network, with no proxy of ours.
    Whole,
}
super::impl_json_schema!(NetworkAccess, {"enum": ["public", true, false]});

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
        super::defaults::built_in("sandbox")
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

/// A host or a domain that jobs may reach, on one port or on any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Destination {
    /// A name in lower case, an address, or `*.` and a domain.
    pub host: String,
    pub port: Option<u16>,
}
super::impl_json_schema!(Destination, {"type": "string", "examples": ["example.com", "*.example.com", "localhost:5432"]});

impl Destination {
    /// Makes a destination whose host is spelt in one standard way, however a URL or a person wrote it.
    pub fn new(host: &str, port: Option<u16>) -> Self {
        let name = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let host = match name.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().to_string(),
            Err(_) => name,
        };
        Self { host, port }
    }

    /// The server that a URL names.
    pub fn of_url(url: &url::Url) -> Option<Self> {
        Some(Self::new(url.host_str()?, url.port_or_known_default()))
    }

    pub fn is_localhost(&self) -> bool {
        ["localhost", "127.0.0.1", "::1"].contains(&self.host.as_str())
    }

    /// Whether this entry allows the other destination.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_the_host = match self.host.strip_prefix('*') {
            Some(domain) => other.host.ends_with(domain),
            None => self.host == other.host || self.is_localhost() && other.is_localhost(),
        };
        covers_the_host && (self.port.is_none() || self.port == other.port)
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let refusal = || format!("`{written}` is not a host, *.domain or host:port");
        let text = written.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or_else(refusal)?))
            }
            _ => (text, None),
        };
        let destination = Self::new(host, port);
        let name = destination.host.strip_prefix("*.").unwrap_or(&destination.host);
        let is_a_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_a_name && destination.host.parse::<IpAddr>().is_err() {
            return Err(refusal());
        }
        if destination.is_localhost() && port.is_none() {
            return Err(format!("`{written}` needs a port, as in localhost:5432"));
        }
        Ok(destination)
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        written.parse()
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> Self {
        destination.to_string()
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => f.write_str(&self.host),
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_host_or_its_domain_on_its_port() {
        for (entry, asked, expected) in [
            ("Example.com", "example.com.:443", true),
            ("example.com", "a.example.com:443", false),
            ("*.example.com", "a.b.example.com:80", true),
            ("*.example.com", "badexample.com:80", false),
            ("example.com:8443", "example.com:443", false),
            ("localhost:5432", "[::1]:5432", true),
            ("10.0.0.7", "[::ffff:10.0.0.7]:1", true),
            ("fd00::1", "[fd00:0::1]:80", true),
        ] {
            let [entry, asked] = [entry, asked].map(|text| text.parse::<Destination>().unwrap());
            assert_eq!(entry.covers(&asked), expected, "{entry} and {asked}");
        }
    }

    #[test]
    fn what_is_no_destination_is_refused() {
        for written in [
            "",
            "*",
            "https://example.com",
            "example.com/x",
            "a:0",
            "a:99999",
            "localhost",
            "a*.com",
        ] {
            assert!(written.parse::<Destination>().is_err(), "{written}");
        }
    }
}
