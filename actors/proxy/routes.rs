//! Decides whether a job may reach a destination, and by which way. Nothing here does IO.

use std::net::{IpAddr, Ipv4Addr};

use super::Upstreams;
use crate::model::Destination;

/// Where a batch's jobs may go.
#[derive(Clone, Default)]
pub(crate) struct Routes {
    pub reaches_public_addresses: bool,
    /// The entries of `sandbox.allow`, and the user's package mirrors.
    pub allowed: Vec<Destination>,
    pub upstreams: Upstreams,
}

/// How a destination is to be reached, or why it cannot be.
#[derive(Debug, PartialEq)]
pub(super) enum Route<'a> {
    /// The connection goes straight to one of these addresses, which are the allowed ones among the destination's.
    Direct(Vec<IpAddr>),
    /// The connection goes through this proxy of the user's.
    Through(&'a url::Url),
    Refused,
    UnknownHost,
}

impl Routes {
    /// The ports of this machine's loopback that jobs may reach, in order.
    pub(crate) fn local_ports(&self) -> Vec<u16> {
        let local = self.allowed.iter().filter(|entry| entry.is_localhost());
        let ports: std::collections::BTreeSet<_> = local.filter_map(|entry| entry.port).collect();
        ports.into_iter().collect()
    }

    /// Whether an entry of `allowed` covers the destination.
    fn lists(&self, destination: &Destination) -> bool {
        self.allowed.iter().any(|entry| entry.covers(destination))
    }

    /// Whether the destination could be allowed, so that its name may be resolved. A forbidden name is not looked up,
    /// since the lookup would itself carry the name off the machine.
    pub(super) fn may_allow(&self, destination: &Destination) -> bool {
        self.reaches_public_addresses || self.lists(destination)
    }

    /// Decides whether and how to reach a destination. `resolved` has its addresses, and `own` those of this machine.
    pub(super) fn judge(&self, destination: &Destination, resolved: &[IpAddr], own: &[IpAddr]) -> Route<'_> {
        let is_listed = self.lists(destination);
        let is_open = |address: &IpAddr| {
            is_listed
                || self.lists(&Destination::new(&address.to_string(), destination.port))
                || self.reaches_public_addresses && is_public(*address) && !own.contains(&address.to_canonical())
        };
        let open: Vec<_> = resolved.iter().copied().filter(is_open).collect();
        let is_on_this_machine = open.iter().any(IpAddr::is_loopback);
        let users_proxy = if is_on_this_machine {
            None
        } else {
            self.upstreams.choose(destination)
        };
        match users_proxy {
            // Behind a company's proxy, only that proxy can resolve a public name.
            Some(proxy) if resolved.is_empty() && (is_listed || self.may_be_public(destination)) => {
                Route::Through(proxy)
            }
            // The proxy resolves the name again, and could take any of its addresses.
            Some(proxy) if !open.is_empty() && open.len() == resolved.len() => Route::Through(proxy),
            None if resolved.is_empty() && self.may_allow(destination) => Route::UnknownHost,
            None if !open.is_empty() => Route::Direct(open),
            _ => Route::Refused,
        }
    }

    /// Whether a name that could not be resolved looks public, and jobs may reach public addresses.
    fn may_be_public(&self, destination: &Destination) -> bool {
        const PRIVATE_ENDINGS: [&str; 6] = ["localhost", "local", "internal", "lan", "corp", "arpa"];
        let ending = destination.host.rsplit_once('.').map(|(_, ending)| ending);
        self.reaches_public_addresses && ending.is_some_and(|ending| !PRIVATE_ENDINGS.contains(&ending))
    }
}

/// Whether an address is on the public internet. The ranges for documentation and benchmarks count as public, since
/// VPNs and transparent caches answer with them.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [first, second, third, _] = address.octets();
            let is_carrier_nat = first == 100 && (64..128).contains(&second);
            // Oracle's and Azure's machines find their cloud's own services at these.
            let is_cloud_service = [first, second, third] == [192, 0, 0] || address == Ipv4Addr::new(168, 63, 129, 16);
            let is_special = first == 0 || first >= 224 || address.is_loopback() || address.is_link_local();
            !(address.is_private() || is_carrier_nat || is_cloud_service || is_special)
        }
        IpAddr::V6(address) => {
            let embedded = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
            match address.segments() {
                // NAT64 and 6to4 lead to the IPv4 address that they hold.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => is_public(embedded(high, low)),
                [first, ..] => first & 0xe000 == 0x2000,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(is_public: bool, allowed: &[&str], variables: &[(&str, &str)]) -> Routes {
        let variables = variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Routes {
            reaches_public_addresses: is_public,
            allowed: allowed.iter().map(|entry| entry.parse().unwrap()).collect(),
            upstreams: Upstreams::of(&variables, None, None).unwrap(),
        }
    }

    fn addresses(text: &str) -> Vec<IpAddr> {
        text.split_whitespace()
            .map(|address| address.parse().unwrap())
            .collect()
    }

    fn judge<'a>(routes: &'a Routes, destination: &str, resolved: &str) -> Route<'a> {
        routes.judge(
            &destination.parse().unwrap(),
            &addresses(resolved),
            &addresses("198.51.100.9"),
        )
    }

    #[test]
    fn no_spelling_of_this_machine_or_of_a_private_address_is_public() {
        let closed = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.7 100.64.0.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 fe80::1 fd00::1 ff02::1 64:ff9b::a00:1 2002:7f00:1:: \
            198.51.100.9 ::ffff:198.51.100.9";
        let routes = routes(true, &[], &[]);
        for address in closed.split_whitespace() {
            assert_eq!(judge(&routes, "a.invalid:80", address), Route::Refused, "{address}");
        }
        for address in ["203.0.113.7", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7107"] {
            assert_eq!(
                judge(&routes, "a.invalid:80", address),
                Route::Direct(addresses(address))
            );
        }
    }

    #[test]
    fn a_name_with_both_kinds_of_address_leads_only_to_the_public_one() {
        let routes = routes(true, &[], &[]);
        let route = judge(&routes, "a.invalid:443", "10.0.0.1 203.0.113.7");
        assert_eq!(route, Route::Direct(addresses("203.0.113.7")));
    }

    #[test]
    fn with_no_network_only_what_is_listed_is_reached() {
        let routes = routes(false, &["*.corp.invalid:443"], &[]);
        assert_eq!(
            judge(&routes, "a.corp.invalid:443", "10.0.0.1"),
            Route::Direct(addresses("10.0.0.1"))
        );
        assert_eq!(judge(&routes, "a.corp.invalid:80", "10.0.0.1"), Route::Refused);
        assert_eq!(judge(&routes, "a.invalid:443", "203.0.113.7"), Route::Refused);
        assert!(!routes.may_allow(&"a.invalid:443".parse().unwrap()));
    }

    #[test]
    fn the_users_proxy_gets_what_may_be_public_and_nothing_else() {
        let variables = [("HTTPS_PROXY", "proxy.invalid:3128"), ("NO_PROXY", ".near.invalid")];
        let routes = routes(true, &["localhost:81"], &variables);
        for resolved in ["", "203.0.113.7"] {
            assert!(matches!(judge(&routes, "a.invalid:443", resolved), Route::Through(_)));
        }
        for (destination, resolved) in [("a.invalid:443", "10.0.0.1"), ("wiki:443", ""), ("db.internal:443", "")] {
            assert_eq!(judge(&routes, destination, resolved), Route::Refused, "{destination}");
        }
        assert!(matches!(
            judge(&routes, "a.near.invalid:443", "203.0.113.7"),
            Route::Direct(_)
        ));
        assert!(matches!(judge(&routes, "localhost:81", "127.0.0.1"), Route::Direct(_)));
    }
}
