//! Confines a command on macOS, through `sandbox-exec`. Of the rules that match, the last one decides.

use std::{ffi::OsStr, process::Command};

use super::{Access, Policy};

const BASE: &str = r#"(version 1)
(allow default)
(deny file-write*)
(allow file-write* (regex #"^/dev/(null|zero|tty|ttys[0-9]+|ptmx|dtracehelper|fd/[0-9]+)$"))
(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/C/"))
(deny signal)
(allow signal (target same-sandbox))
"#;

/// Paths go in as parameters, so none can be syntax.
pub(super) fn command(policy: &Policy, program: &OsStr) -> Command {
    let (mut command, mut profile) = (Command::new("/usr/bin/sandbox-exec"), BASE.to_owned());
    for (number, (path, access)) in policy.rules.iter().enumerate() {
        command
            .arg("-D")
            .arg([format!("P{number}=").as_ref(), path.as_os_str()].join(OsStr::new("")));
        let place = format!("(subpath (param \"P{number}\"))");
        profile += &match access {
            Access::Write => format!("(allow file-read* file-write* {place})\n"),
            Access::Locks => {
                format!("(deny file-write* {place})\n(allow file-write* (require-all {place} (regex #\"\\.lock$\")))\n")
            }
            Access::Read => format!("(allow file-read* {place})\n(deny file-write* {place})\n"),
            Access::Hidden => {
                format!("(deny file-read* file-write* {place})\n(deny network-outbound (remote unix-socket {place}))\n")
            }
        };
    }
    command.args(["-p", &profile, "--"]).arg(program);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deeper_rule_comes_later_and_no_path_is_in_the_profile() {
        let rules = [("/p\")/.git".into(), Access::Read), ("/p\")".into(), Access::Write)].into();
        let command = command(
            &Policy {
                rules,
                ..Policy::default()
            },
            "sh".as_ref(),
        );
        let words: Vec<_> = command.get_args().map(|word| word.to_str().unwrap()).collect();
        assert_eq!(words[..5], ["-D", "P0=/p\")", "-D", "P1=/p\")/.git", "-p"]);
        let own: Vec<_> = words[5].strip_prefix(BASE).unwrap().lines().collect();
        assert_eq!(own[0], r#"(allow file-read* file-write* (subpath (param "P0")))"#);
        assert_eq!(own[2], r#"(deny file-write* (subpath (param "P1")))"#);
    }
}
