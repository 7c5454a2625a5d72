//! The user's own proxy, to which ours passes connections on.

use std::ffi::OsStr;

use base64::{Engine, prelude::BASE64_STANDARD};
use url::Url;

use crate::{
    adapters::process::Environment,
    model::{Destination, ErrorCode, Result},
};

/// The user's proxies for port 80 and for other ports, and the hosts that are reached without them.
#[derive(Clone, Default)]
pub(crate) struct Upstreams {
    for_http: Option<Url>,
    for_the_rest: Option<Url>,
    /// The entries of `NO_PROXY`.
    direct: Vec<String>,
}

impl Upstreams {
    /// Reads `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`, in lower or upper case. Where those name no
    /// proxy, `fallback` is used, which is the one that a package manager's settings name. `exempt_from_fallback` is
    /// the `NO_PROXY` list that goes with it.
    pub(crate) fn of(
        variables: &Environment,
        fallback: Option<&str>,
        exempt_from_fallback: Option<&str>,
    ) -> Result<Self> {
        let has_proxy_variables = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]
            .into_iter()
            .any(|name| variable(variables, name).is_some());
        let exempt = match variable(variables, "NO_PROXY") {
            None if !has_proxy_variables => exempt_from_fallback,
            exempt => exempt,
        };
        let direct = exempt.unwrap_or_default().split([',', ' ']);
        Ok(Self {
            for_http: find_proxy(variables, "HTTP_PROXY", fallback)?,
            for_the_rest: find_proxy(variables, "HTTPS_PROXY", fallback)?,
            direct: direct
                .filter(|entry| !entry.is_empty())
                .map(str::to_lowercase)
                .collect(),
        })
    }

    /// The user's proxy for this destination, or `None` if it is to be reached directly.
    pub(super) fn choose(&self, destination: &Destination) -> Option<&Url> {
        if self.direct.iter().any(|entry| is_exempt(destination, entry)) {
            return None;
        }
        match destination.port {
            Some(80) => self.for_http.as_ref(),
            Some(443) => self.for_the_rest.as_ref(),
            _ => self.for_the_rest.as_ref().or(self.for_http.as_ref()),
        }
    }
}

/// The value of a variable, unless it is missing or blank. Its name in lower case wins over the one in upper case.
fn variable<'a>(variables: &'a Environment, name: &str) -> Option<&'a str> {
    for spelling in [name.to_lowercase(), name.to_owned()] {
        if let Some(value) = variables.get(OsStr::new(&spelling))
            && let Some(value) = value.to_str()
            && !value.trim().is_empty()
        {
            return Some(value);
        }
    }
    None
}

/// The proxy that the `preferred` variable names, or else `ALL_PROXY`, or else the fallback.
fn find_proxy(variables: &Environment, preferred: &str, fallback: Option<&str>) -> Result<Option<Url>> {
    for name in [preferred, "ALL_PROXY"] {
        if let Some(url) = variable(variables, name) {
            return parse(name, url.trim()).map(Some);
        }
    }
    fallback
        .map(|url| parse("a package manager's settings", url.trim()))
        .transpose()
}

/// Parses the URL of a proxy. The error names `source` and not the URL, which may hold a password.
fn parse(source: &str, written: &str) -> Result<Url> {
    let url = if written.contains("://") {
        written.parse()
    } else {
        format!("http://{written}").parse()
    };
    let is_supported = |url: &Url| url.has_host() && ["http", "socks5", "socks5h"].contains(&url.scheme());
    url.ok().filter(is_supported).ok_or_else(|| {
        ErrorCode::Settings.because(format!(
            "the proxy in {source} is no http:// or socks5:// URL, so jobs' connections cannot be passed on to it; mend \
             it, or set sandbox.network = true"
        ))
    })
}

/// Whether an entry of `NO_PROXY` covers the destination. An entry is `*`, a domain with all below it, an address, or a
/// range of IPv4 addresses.
fn is_exempt(destination: &Destination, entry: &str) -> bool {
    if let Some((network, bits)) = entry.split_once('/') {
        let [network, address] = [network, &destination.host].map(|text| text.parse::<std::net::Ipv4Addr>());
        let (Ok(network), Ok(address), Ok(bits @ 1..=32)) = (network, address, bits.parse::<u32>()) else {
            return false;
        };
        return (network.to_bits() ^ address.to_bits()) >> (32 - bits) == 0;
    }
    let domain = entry.trim_start_matches(['*', '.']);
    let covers = |written: &str| {
        written
            .parse::<Destination>()
            .is_ok_and(|exempt| exempt.covers(destination))
    };
    entry == "*" || covers(domain) || covers(&format!("*.{domain}"))
}

/// The credentials for the user's proxy.
pub(super) struct Login {
    pub user: String,
    pub password: String,
}

/// The credentials that the proxy's URL has, if any.
pub(super) fn login(proxy: &Url) -> Option<Login> {
    if proxy.username().is_empty() {
        return None;
    }
    let decoded = |text: &str| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    Some(Login {
        user: decoded(proxy.username()),
        password: decoded(proxy.password().unwrap_or_default()),
    })
}

/// The header line with which to log in to the proxy, or nothing.
pub(super) fn authorization(proxy: &Url) -> String {
    let Some(Login { user, password }) = login(proxy) else {
        return String::new();
    };
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    format!("Proxy-Authorization: Basic {encoded}\r\n")
}
