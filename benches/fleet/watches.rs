//! The watcher: its footprint with many idle watches, its delay, and its speed on a huge log.

use std::{
    fs::File,
    io::{BufWriter, Write},
    thread::sleep,
    time::{Duration, Instant},
};

use pi_actors::{Client, Settings};

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, until},
    table::Line,
};

const OK: &str = "^BUILD PASSED in [0-9]+s$";
const FAIL: &str = "^(FATAL|error\\[E[0-9]+\\]):";

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let mut lines = idle_and_delay(options);
    lines.push(scan(options));
    lines
}

fn idle_and_delay(options: &Options) -> Vec<Line> {
    let count = options.size(1000, 10);
    let seconds = options.size(20, 1);
    let markers = options.size(50, 3);
    let project = Project::new();
    let watch = |number| {
        project.write(&format!("logs/{number}.log"), "started\n");
        format!(
            "[[serve.watches]]\nid = 'w{number}'\npath = 'logs/{number}.log'\nokPattern = '^done {number}$'\nfailPattern = '{FAIL}'\n"
        )
    };
    project.write("pi-actors.toml", (0..count).map(watch).collect::<String>());
    let server = project.serve(&[]);
    let client = Client::new(Settings::new(&project.dir).unwrap());
    until("every log was read", || {
        client
            .watches(false)
            .wait()
            .unwrap()
            .iter()
            .filter(|watch| !watch.evidence.is_empty())
            .count()
            == count
    });
    sleep(Duration::from_secs(2));

    let start = Instant::now();
    let before = meter::cpu_time(&server);
    sleep(Duration::from_secs(seconds as u64));
    let cpu = 100.0 * (meter::cpu_time(&server) - before).div_duration_f64(start.elapsed());
    let peak = meter::peak_mebibytes(&server).unwrap();

    let delay = |number| {
        sleep(Duration::from_millis(100));
        let start = Instant::now();
        project.append(&format!("logs/{number}.log"), format!("done {number}\n"));
        while client
            .inspect_watch(&format!("w{number}"))
            .wait()
            .unwrap()
            .episodes
            .is_empty()
        {
            sleep(Duration::from_millis(1));
        }
        start.elapsed().as_secs_f64() * 1000.0
    };
    let delays: Vec<_> = (0..markers).map(delay).collect();
    let usual = median(&delays, |ms| *ms);
    let worst = delays.iter().copied().fold(0.0, f64::max);
    vec![
        Line {
            measure: format!("{count} idle file watches, for {seconds} s"),
            ours: format!("**{cpu:.2}%** of a core; **{peak:.1} MiB** at its peak"),
            peers: Vec::new(),
            target: "≤ 0.5%; ≤ 40 MiB",
            met: cpu <= 0.5 && peak <= 40.0,
        },
        Line {
            measure: "From a written marker to its stored episode, among those".into(),
            ours: format!("**{usual:.0} ms** (n={markers}); the slowest took {worst:.0} ms"),
            peers: Vec::new(),
            target: "≤ 100 ms",
            met: worst <= 100.0,
        },
    ]
}

fn scan(options: &Options) -> Line {
    let mebibytes = options.size(1024, 4);
    let rounds = options.rounds(3);
    let project = Project::new();
    let mut log = BufWriter::new(File::create(project.dir.join("huge.log")).unwrap());
    let mut written = 0;
    while written < mebibytes << 20 {
        let level = if written % 10 == 0 {
            "\x1b[33mWARN\x1b[0m"
        } else {
            "INFO"
        };
        let line =
            format!("2031-05-17T10:00:00Z {level} step {written}: compiled module, loss 0.{written}, no error\n");
        log.write_all(line.as_bytes()).unwrap();
        written += line.len();
    }
    log.write_all(b"BUILD PASSED in 12s\n")
        .and_then(|()| log.into_inner()?.sync_all())
        .unwrap();

    let [ours, grep] = interleave([("pi-actors", rounds), ("grep", rounds)], |who| match *who {
        "grep" => meter::seconds(project.program("grep").args(["-E", "-e", OK, "-e", FAIL, "huge.log"])),
        _ => meter::seconds(&mut project.command(&["watch", "file", "huge.log", "--ok", OK, "--fail", FAIL, "--wait"])),
    });
    let ours = median(&ours, |seconds| *seconds);
    let grep = median(&grep, |seconds| *seconds);
    Line {
        measure: format!("A {mebibytes} MiB log with its marker at the end"),
        ours: format!("{ours:.2} s (n={rounds}): **{:.2}** of the peer", ours / grep),
        peers: vec![format!("`grep -E`: {grep:.2} s (n={rounds})")],
        target: "≤ 3",
        met: ours <= 3.0 * grep,
    }
}
