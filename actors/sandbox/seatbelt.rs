//! Confines a command on macOS, through `sandbox-exec`. Of the rules that match, the last one decides.

use std::{ffi::OsStr, process::Command};

use super::{Access, Network, Policy};

/// The start of every profile.
///
/// The user's `T` folder is partly writable, because `mktemp` ignores `TMPDIR` and makes `tmp.…` there. The services
/// that are refused are the Keychain's, and those by which a command has another program act for it. `trustd` stays,
/// since TLS needs it.
const BASE: &str = r#"(version 1)
(allow default)
(deny file-write*)
(allow file-write* (regex #"^/dev/(null|zero|tty|ttys[0-9]+|ptmx|dtracehelper|fd/[0-9]+)$"))
(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/(C/|T/(tmp\.|sh-thd|xcrun_db))"))
(deny signal)
(allow signal (target same-sandbox))
(deny appleevent-send lsopen job-creation)
(deny mach-lookup (global-name "com.apple.SecurityServer" "com.apple.securityd.xpc" "com.apple.secd"
  "com.apple.security.agent" "com.apple.coreservices.appleevents"))
"#;

/// The rules that close all Unix sockets but the resolver's and the log's. Later rules open those in the folders that
/// the policy names.
const NO_SOCKETS: &str = r#"(deny network-outbound (remote unix-socket))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/syslog")))
"#;

/// The `sandbox-exec` command that runs `program` under the policy. Paths go in as parameters, so that none can be read
/// as syntax.
pub(super) fn command(policy: &Policy, program: &OsStr) -> Command {
    let mut command = Command::new("/usr/bin/sandbox-exec");
    let mut profile = BASE.to_owned() + &network_rules(&policy.network, policy.is_pi);
    for (number, (path, access)) in policy.rules.iter().enumerate() {
        command
            .arg("-D")
            .arg([format!("P{number}=").as_ref(), path.as_os_str()].join(OsStr::new("")));
        let place = format!("(subpath (param \"P{number}\"))");
        let socket = format!("network-outbound (remote unix-socket {place})");
        profile += &match access {
            Access::Write => format!("(allow file-read* file-write* {place})\n(allow {socket})\n"),
            Access::Locks => format!(
                "(allow file-read* {place})\n(deny file-write* {place})\n\
                 (allow file-write* (require-all {place} (regex #\"\\.lock$\")))\n"
            ),
            Access::Read => format!("(allow file-read* {place})\n(deny file-write* {place})\n(allow {socket})\n"),
            // A shown path below a hidden folder is reached only if the folders on the way can be looked up.
            Access::Hidden => {
                format!("(deny file-read* file-write* {place})\n(allow file-read-metadata {place})\n(deny {socket})\n")
            }
        };
    }
    command.args(["-p", &profile, "--"]).arg(program);
    command
}

/// The profile's rules for the network. pi must reach its provider wherever that is, so pi is only kept from this
/// machine's servers.
fn network_rules(network: &Network, is_pi: bool) -> String {
    let refused = match network {
        Network::Machine => return String::new(),
        Network::Own { .. } | Network::None => return "(deny network-outbound)\n".to_owned(),
        Network::Shared { refused, .. } => refused,
    };
    let mut rules = NO_SOCKETS.to_owned();
    if !is_pi {
        rules += "(deny network-outbound (remote ip \"*:*\"))\n(allow network-outbound (remote ip \"localhost:*\"))\n";
    }
    for port in refused {
        rules += &format!("(deny network-outbound (remote ip \"localhost:{port}\"))\n");
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(policy: &Policy) -> Vec<String> {
        let command = command(policy, "sh".as_ref());
        command.get_args().map(|word| word.to_str().unwrap().into()).collect()
    }

    #[test]
    fn a_deeper_rule_comes_later_and_no_path_is_in_the_profile() {
        let words = words(&Policy {
            rules: [("/p\")/.git".into(), Access::Read), ("/p\")".into(), Access::Write)].into(),
            ..Policy::default()
        });
        assert_eq!(words[..5], ["-D", "P0=/p\")", "-D", "P1=/p\")/.git", "-p"]);
        let own: Vec<_> = words[5].strip_prefix(BASE).unwrap().lines().collect();
        assert_eq!(own[0], r#"(allow file-read* file-write* (subpath (param "P0")))"#);
        assert_eq!(own[3], r#"(deny file-write* (subpath (param "P1")))"#);
    }

    #[test]
    fn a_check_reaches_only_the_loopback_and_pi_loses_only_the_users_ports() {
        let network = Network::Shared {
            refused: vec![5432],
            allowed: Vec::new(),
        };
        for is_pi in [false, true] {
            let rules = network_rules(&network, is_pi);
            assert!(rules.ends_with("(deny network-outbound (remote ip \"localhost:5432\"))\n"));
            assert_eq!(rules.contains("\"*:*\""), !is_pi);
        }
    }
}
