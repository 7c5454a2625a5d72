//! Gives an attempt its proxy, and tells its tools where that is.

use std::{io, net::TcpListener, path::PathBuf, sync::Arc};

use super::{SandboxRules, VariableChanges};
use crate::{
    adapters::{
        process::Environment,
        sandbox::{Network, Scratch},
    },
    model::{NetworkAccess, secret::value_with_stand_ins},
    proxy::{ProxyHandle, ProxyIngress},
};

/// The variables from which tools take their proxy, separated by spaces.
const PROXY_VARIABLES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy npm_config_proxy \
    npm_config_https_proxy YARN_HTTP_PROXY YARN_HTTPS_PROXY";
/// The value of `NO_PROXY`. A tool reaches the job's own servers, and the allowed ports of this machine, with no proxy.
const LOOPBACK_NAMES: &str = "localhost,127.0.0.1,::1,0.0.0.0,.localhost";

/// How an attempt's commands reach the network.
#[derive(Default)]
pub(super) struct Connections {
    pub network: Network,
    /// The socket from which commands get the attempt's namespaces, if the sandbox uses those.
    pub keeper: Option<PathBuf>,
    pub proxy: Option<ProxyHandle>,
    /// The port at which tools find the proxy, if they need one.
    pub proxy_port: Option<u16>,
}

impl SandboxRules {
    /// Starts the attempt's proxy if it needs one, and chooses its commands' network. `spare_port` is one that the job
    /// will not use. The scratch folder must exist. Blocks.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn connect(&self, scratch: &Scratch, spare_port: u16) -> io::Result<Connections> {
        let routes = Arc::clone(&self.routes);
        let mut ports = self.routes.local_ports();
        let is_open = self.network == NetworkAccess::Whole;
        #[cfg(target_os = "linux")]
        if self.sandbox().mounts() {
            let path = scratch.temp.join(format!("keeper-{:08x}", fastrand::u32(..)));
            let socket = crate::adapters::sandbox::keeper::listen(&path)?;
            let proxy_port = if is_open {
                None
            } else {
                (spare_port..).find(|port| !ports.contains(port))
            };
            ports.extend(proxy_port);
            return Ok(Connections {
                network: if is_open {
                    Network::Machine
                } else {
                    Network::Own { served: ports }
                },
                keeper: Some(path),
                proxy: Some(ProxyHandle::start(routes, ProxyIngress::Keeper { socket, proxy_port })?),
                proxy_port,
            });
        }
        if is_open {
            return Ok(Connections::default());
        }
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        ports.push(port);
        let network = match self.network {
            // Only namespaces can give a job a network of its own, so this policy is refused later with an error that
            // says so.
            NetworkAccess::None => Network::Own { served: ports },
            _ => Network::Shared {
                refused: Vec::new(),
                allowed: ports,
            },
        };
        Ok(Connections {
            network,
            keeper: None,
            proxy: Some(ProxyHandle::start(routes, ProxyIngress::Port(listener))?),
            proxy_port: Some(port),
        })
    }
}

/// Whether a variable or a setting of this name holds the URL of a proxy. Go's `GOPROXY` names a mirror.
pub(super) fn names_a_proxy(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_', '.'], "");
    name.ends_with("proxy") && !name.ends_with("noproxy") && !name.ends_with("goproxy") && !name.ends_with("envproxy")
}

/// Sets the variables that point tools to the proxy on this port. The JVM reads neither those nor `HOME`, so it gets
/// both through `JAVA_TOOL_OPTIONS`.
pub(super) fn point_tools_to_proxy(changes: &mut VariableChanges, inherited: &Environment, proxy_port: Option<u16>) {
    let mut for_java = Vec::new();
    if let Some(port) = proxy_port {
        let of_the_user = inherited
            .iter()
            .filter(|(_, value)| value.to_string_lossy().contains("://"));
        let of_the_user = of_the_user
            .filter_map(|(name, _)| name.to_str())
            .filter(|name| names_a_proxy(name));
        for name in PROXY_VARIABLES.split_whitespace().chain(of_the_user) {
            changes.set(name, format!("http://127.0.0.1:{port}"));
        }
        for name in ["NO_PROXY", "no_proxy", "npm_config_noproxy"] {
            changes.set(name, LOOPBACK_NAMES);
        }
        changes.set("NODE_USE_ENV_PROXY", "1");
        for scheme in ["http", "https"] {
            for_java.push(format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
        }
        // Maven 3.9 and Maven 4 each need one of these to heed the properties above.
        for_java.push("-Daether.connector.http.useSystemProperties=true".into());
        for_java.push("-Daether.transport.apache.useSystemProperties=true".into());
    }
    let home = match changes.get("HOME") {
        None if proxy_port.is_some() => inherited.get(std::ffi::OsStr::new("HOME")),
        moved_home => moved_home,
    };
    if let Some(home) = home {
        for_java.push(format!("\"-Duser.home={}\"", home.display()));
    }
    if !for_java.is_empty() {
        if let Some(options) = inherited.get(std::ffi::OsStr::new("JAVA_TOOL_OPTIONS")) {
            // These changes come after those that take secrets out, so they must not bring one back.
            for_java.insert(0, value_with_stand_ins("JAVA_TOOL_OPTIONS", &options.to_string_lossy()));
        }
        changes.set("JAVA_TOOL_OPTIONS", for_java.join(" "));
    }
}
