//! The `temporal` table: where a queue's attempts go when they run on other hosts.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

// A batch stores it, so it says where the API key is and never holds it.
/// The `temporal` table: where a queue's attempts go when they run on other hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TemporalConfig {
    /// The server's HOST:PORT. With it, a queue's attempts run on other hosts.
    pub address: Option<String>,
    /// The namespace on the server. It must exist.
    pub namespace: String,
    /// The task queue in which attempts wait for a host. Give each repository its own.
    pub task_queue: String,
    /// The name or URL of a git remote that every host can push to. It will hold code and transcripts.
    pub git_remote: Option<String>,
    /// A host that sends no heartbeat for this long is lost.
    pub host_timeout: Span,
    /// How often a host sends back an attempt's session and work so far.
    pub checkpoint: Span,
    /// Whether a queue's checks are offered to the hosts. Turn it off if they would test less there, and still pass.
    #[serde(default = "TemporalConfig::checks_on_hosts")]
    pub checks_on_hosts: bool,
    /// Whether to use TLS. By default it is on if an API key or any other TLS setting is given.
    pub tls: Option<bool>,
    /// A PEM file with the authority to trust, in place of the system's.
    pub tls_ca: Option<PathBuf>,
    /// A PEM file with the client's certificate.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key.
    pub tls_key: Option<PathBuf>,
    /// The name in the server's certificate, if it is not the address's.
    pub tls_server_name: Option<String>,
    /// A file that holds the API key.
    pub api_key_file: Option<PathBuf>,
    /// The name of a variable that holds the API key. Jobs do not inherit it.
    pub api_key_env: Option<String>,
}

impl TemporalConfig {
    /// The default, for a batch that was stored without the key.
    fn checks_on_hosts() -> bool {
        super::defaults::built_in("temporal.checksOnHosts")
    }

    /// The shortest `hostTimeout`. It spans a few heartbeats, so that one late heartbeat does not lose the host.
    const SHORTEST_HOST_TIMEOUT: Duration = Duration::from_secs(3);

    /// The default table, for a batch that was stored without one.
    pub fn built_in() -> Self {
        super::defaults::built_in("temporal")
    }

    /// The table's rules, each as its key, whether the value obeys it, and the rule in words. Each rule can be checked
    /// on one layer alone.
    pub fn rules(&self) -> [(&'static str, bool, &'static str); 7] {
        let is_an_address = |address: &String| {
            address.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains(['/', '@', ' ']) && port.parse::<u16>().is_ok()
            })
        };
        let has_a_login = |remote: &String| {
            let Some((scheme, rest)) = remote.split_once("://") else {
                return false;
            };
            let authority = rest.split('/').next().unwrap_or_default();
            let Some((login, _host)) = authority.rsplit_once('@') else {
                return false;
            };
            scheme.starts_with("http") || login.contains(':')
        };
        let remote = self.git_remote.as_ref();
        [
            (
                "temporal.address",
                self.address.as_ref().is_none_or(is_an_address),
                "must be HOST:PORT, such as localhost:7233",
            ),
            (
                "temporal.namespace",
                !self.namespace.trim().is_empty(),
                "must name a namespace",
            ),
            (
                "temporal.taskQueue",
                !self.task_queue.trim().is_empty(),
                "must name a task queue",
            ),
            (
                "temporal.gitRemote",
                remote.is_none_or(|remote| !remote.trim().is_empty() && !remote.starts_with('-')),
                "must be a remote's name or URL",
            ),
            (
                "temporal.gitRemote",
                !remote.is_some_and(has_a_login),
                "must not hold a login, since a batch stores its settings; name a remote that has it",
            ),
            (
                "temporal.hostTimeout",
                self.host_timeout.0 >= Self::SHORTEST_HOST_TIMEOUT,
                "must be 3s or longer",
            ),
            (
                "temporal.checkpoint",
                !self.checkpoint.0.is_zero(),
                "must be longer than 0s",
            ),
        ]
    }
}
