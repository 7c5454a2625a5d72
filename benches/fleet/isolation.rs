//! What the sandbox around an attempt costs, and what its proxy costs a download.

use std::{
    io::{Read, Write},
    net::TcpListener,
};

use serde_json::{Value, json};

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, STAND_IN, bash, done},
    table::Line,
};

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let project = Project::new().with_default_sandbox();
    let rounds = options.rounds(10);
    // What a developer's home folder has, since each of these costs a mount.
    for folder in [
        ".ssh",
        ".cache/pip",
        ".cache/uv",
        ".npm",
        ".cargo/registry",
        ".cargo/bin",
        ".rustup",
        ".m2/repository",
    ] {
        project.file(&format!("{folder}/file"), "");
    }
    project.provider.by_turn("", vec![bash("true"), done()]);
    let line = |(child, command, mechanism, jobs): (&str, &str, &str, usize)| {
        let job = |number| json!({"id": format!("j{number}"), "prompt": "Finish.", "kind": "check", "acceptance": {"commands": ["true"]}});
        let samples = interleave([(true, rounds), (false, rounds)], |enabled| {
            let keys = json!({"concurrency": 1, "worker": {"command": [command]}, "sandbox": {"enabled": enabled, "mechanism": mechanism}});
            let run = meter::run_plan(&project, &project.plan(Vec::from_iter((0..jobs).map(job)), keys));
            assert_eq!(run.code, Some(0), "{}", run.stderr);
            let status: Value = serde_json::from_str(&run.stdout).unwrap();
            let ms = |number| {
                let time = |key: &str| {
                    status["jobs"][number][key]
                        .as_str()
                        .unwrap()
                        .parse::<jiff::Timestamp>()
                        .unwrap()
                };
                time("finishedAt").duration_since(time("startedAt")).as_secs_f64() * 1e3
            };
            (0..jobs).map(ms).collect::<Vec<_>>()
        });
        let [confined, free] = samples.map(|rounds| median(&rounds.concat(), |ms| *ms));
        Line {
            measure: format!("What the sandbox adds to an attempt of {child}, under {mechanism}"),
            ours: format!("**{:.0} ms**: {confined:.0} ms (n={})", confined - free, rounds * jobs),
            peers: vec![format!("`--no-sandbox`: {free:.0} ms")],
            target: "≤ 60 ms",
            met: confined - free <= 60.0,
        }
    };
    let children = [
        ("an instant child, with a check", STAND_IN, "namespaces", 20),
        ("pi, with a shell call and a check", "pi", "namespaces", 8),
        ("an instant child, with a check", STAND_IN, "landlock", 20),
    ];
    children.map(line).into_iter().chain([download(options)]).collect()
}

/// curl fetches zeros from this process, in a check: through a tunnel of the proxy, and with the machine's network.
fn download(options: &Options) -> Line {
    let project = Project::new().with_default_sandbox();
    let rounds = options.rounds(5);
    let mebibytes = options.size(2048, 8);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let zeros = vec![0; 1 << 20];
            assert!(client.read(&mut [0; 4096]).unwrap() > 0);
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", mebibytes << 20).unwrap();
            for _ in 0..mebibytes {
                client.write_all(&zeros).unwrap();
            }
        }
    });
    let samples = interleave([(true, rounds), (false, rounds)], |is_proxied| {
        let (flags, network) = if *is_proxied {
            ("--noproxy '' -p", json!("public"))
        } else {
            ("", json!(true))
        };
        let curl = format!("curl -fs {flags} -o /dev/null -w '%{{speed_download}}' http://{address}/ > ~/notes/speed");
        let job = json!({"prompt": "Finish.", "kind": "check", "acceptance": {"commands": [curl]}});
        let sandbox = json!({"network": network, "allow": [address.to_string()], "write": ["~/notes"]});
        let run = meter::run_plan(
            &project,
            &project.plan([job], json!({"worker": {"command": [STAND_IN]}, "sandbox": sandbox})),
        );
        assert_eq!(run.code, Some(0), "{}", run.stderr);
        project.read(project.notes.join("speed")).parse::<f64>().unwrap() / 1e6
    });
    let [proxied, direct] = samples.map(|rounds| median(&rounds, |speed| *speed));
    Line {
        measure: format!("A download of {mebibytes} MiB through the proxy"),
        ours: format!(
            "**{:.2}** of the peer: {proxied:.0} MB/s (n={rounds})",
            proxied / direct
        ),
        peers: vec![format!("Direct, over the loopback: {direct:.0} MB/s")],
        target: "≥ 0.5",
        met: proxied / direct >= 0.5,
    }
}
