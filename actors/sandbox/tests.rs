//! Landlock as kernels older than this one have it. `tests/e2e/sandbox.rs` tries the mechanisms as users meet them.

use std::{os::unix::net::UnixListener, process::Command};

use super::*;

#[test]
fn an_older_landlock_keeps_a_hidden_socket_out_of_reach_and_still_allows_pipes_and_ports() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().canonicalize().unwrap().join("agent");
    let _agent = UnixListener::bind(&socket).unwrap();
    let script = "child_process.execSync('true'); net.createServer().listen(0, '127.0.0.1', () =>
        net.connect(process.argv[1]).on('connect', () => process.exit(10)).on('error', () => process.exit(11)))";
    let dial = |version, rules| {
        let sandbox = Sandbox {
            mechanism: Mechanism::Landlock(version),
            lacks: None,
            program: entry::program().unwrap(),
        };
        let words = sandbox
            .words(&Policy {
                rules,
                ..Policy::default()
            })
            .unwrap();
        Command::new(&words[0])
            .args(&words[1..])
            .args(["node", "-e", script])
            .arg(&socket)
            .output()
            .unwrap()
            .status
            .code()
    };
    let hidden = || [(socket.clone(), Access::Hidden)].into();
    assert_eq!(dial(2, hidden()), Some(125));
    // A kernel with no Landlock must refuse to start the command.
    let (open, shut) = if landlock::version() >= 3 { (10, 11) } else { (125, 125) };
    assert_eq!((dial(3, [].into()), dial(3, hidden())), (Some(open), Some(shut)));
    assert_eq!(dial(landlock::version(), hidden()), Some(shut));
}
