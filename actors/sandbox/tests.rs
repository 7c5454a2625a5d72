//! What a user cannot bring about at will: Landlock as older kernels have it, and files that go while the mounts are
//! made. `tests/e2e/sandbox.rs` tries the mechanisms as users meet them.

use std::{fs, os::unix::net::UnixListener, process::Command};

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

#[test]
fn a_path_that_goes_while_the_mounts_are_made_stops_no_command_and_is_not_made_again() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let root = folder.path().canonicalize().unwrap();
    let sandbox = match Sandbox::find(model::WantedMechanism::Namespaces) {
        Ok(sandbox) => sandbox,
        Err(refusal) => return assert!(refusal.message.contains("does not have namespaces"), "{refusal}"),
    };

    let mut policy = Policy {
        scratch: Some(Scratch {
            temp: root.join("temp/attempt"),
            caches: Some(root.join("caches")),
        }),
        ..Policy::default()
    };
    let mut going = Vec::new();
    for (name, access_around) in [("read-only", Access::Read), ("writable", Access::Write)] {
        let around = root.join(name);
        fs::create_dir(&around).unwrap();
        policy.rules.insert(around.clone(), access_around);
        for access in [Access::Hidden, Access::Read] {
            let file = around.join(format!("{access:?}.sock"));
            let inner = around.join(format!("{access:?}"));
            fs::write(&file, "").unwrap();
            fs::create_dir(&inner).unwrap();
            policy.rules.extend([(file.clone(), access), (inner.clone(), access)]);
            going.extend([file, inner]);
        }
    }
    let secret = root.join("writable/secret");
    fs::write(&secret, "key").unwrap();
    policy.rules.insert(secret.clone(), Access::Hidden);

    // The sandbox opens each overlay's path, the last name first, after it has read the rules and before it attaches
    // anything. Opening a named pipe waits for its other end, so the sandbox stays between the two while the paths go.
    let [rules_are_read, paths_are_gone] = ["2", "1"].map(|name| root.join(name));
    for pipe in [&rules_are_read, &paths_are_gone] {
        nix::unistd::mkfifo(pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let overlay = Substitute::Overlay {
            upper: root.join("caches/upper"),
            is_a_cache: false,
        };
        policy.substitutes.insert(pipe.clone(), overlay);
    }
    let paths = going.clone();
    let remover = std::thread::spawn(move || {
        fs::write(rules_are_read, "").unwrap();
        for path in paths {
            files::remove(&path).unwrap();
        }
        fs::write(paths_are_gone, "").unwrap();
    });

    let words = sandbox.words(&policy).unwrap();
    let mut command = Command::new(&words[0]);
    let ran = command.args(&words[1..]).arg("cat").arg(&secret).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    remover.join().unwrap();
    assert_eq!(ran.stdout, b"");
    for path in going {
        assert!(!path.exists(), "{} was made again", path.display());
    }
}
