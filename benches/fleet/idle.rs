//! The supervisor's footprint while real workers wait for a slow model.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, done, until},
    table::Line,
};

/// For the last worker's start to be written down.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Sample {
    peak_mebibytes: f64,
    percent_of_a_core: f64,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let workers = options.size(32, 3);
    let seconds = options.size(20, 2);
    let rounds = options.rounds(1);
    let [samples] = interleave([("waiting", rounds)], |_| {
        run(workers, Duration::from_secs(seconds as u64))
    });
    let peak = median(&samples, |round| round.peak_mebibytes);
    let cpu = median(&samples, |round| round.percent_of_a_core);
    vec![
        Line {
            measure: format!("The supervisor's peak memory, {workers} live workers"),
            ours: format!("**{peak:.1} MiB** (n={rounds})"),
            peers: Vec::new(),
            target: "≤ 20 MiB",
            met: peak <= 20.0,
        },
        Line {
            measure: format!("Idle for {seconds} s, {workers} waiting workers"),
            ours: format!("**{cpu:.3}%** of a core (n={rounds})"),
            peers: Vec::new(),
            target: "≤ 0.5% of a core",
            met: cpu <= 0.5,
        },
    ]
}

fn run(workers: usize, window: Duration) -> Sample {
    let project = Project::new().with_default_sandbox();
    let jobs = (0..workers).map(|number| project.job(&format!("j{number}"), [done().after(600.0)], json!({})));
    let running = project.start(&["run", &project.plan(Vec::from_iter(jobs), json!({}))]);
    until("every worker waited for the model", || {
        project.provider.peak() == workers
    });
    sleep(SETTLING);

    let start = Instant::now();
    let before = meter::cpu_time(&running);
    sleep(window);
    let sample = Sample {
        percent_of_a_core: 100.0 * (meter::cpu_time(&running) - before).div_duration_f64(start.elapsed()),
        peak_mebibytes: meter::peak_mebibytes(&running).unwrap(),
    };
    assert_eq!(project.provider.calls().len(), workers, "a worker did not keep waiting");
    running.signal(Signal::SIGTERM);
    running.ends_with(128 + Signal::SIGTERM as i32);
    sample
}
