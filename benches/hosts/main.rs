//! Measures what it adds to send an attempt to another host, beside the same queue on this machine.

// The tests use the rest of these modules.
#![allow(dead_code, unused_imports)]

#[path = "../../tests/temporal/cluster.rs"]
mod cluster;
#[path = "../fleet/rounds.rs"]
mod rounds;
#[path = "../../tests/temporal/server.rs"]
mod server;

use std::time::Instant;

use cluster::*;
use pi_actors_test_support as support;
use rounds::{interleave, median};

const ROUNDS: usize = 3;

#[derive(Debug)]
enum Place {
    Here,
    Host,
}

struct Workload {
    name: &'static str,
    jobs: usize,
    turns: usize,
    /// Under a budget, each model call waits for the supervisor's go-ahead.
    budget: Value,
}

impl Workload {
    /// Seconds for each job, which run one at a time.
    fn time(&self, place: &Place) -> f64 {
        let cluster = Cluster::new();
        let settings = cluster.read("pi-actors.toml");
        let left_out = if matches!(place, Place::Here) {
            "address"
        } else {
            "checkpoint"
        };
        let settings: Vec<_> = settings.lines().filter(|line| !line.starts_with(left_out)).collect();
        cluster.commit("pi-actors.toml", &settings.join("\n"));
        let _worker = matches!(place, Place::Host).then(|| cluster.worker("one", 1));
        let job = |id: String| {
            let steps = (2..self.turns).map(|turn| bash(&format!("echo {turn}")));
            cluster.job(&id, steps.chain([appends(&id), done()]).collect::<Vec<_>>(), json!({}))
        };
        let run = |names: std::ops::Range<usize>| {
            let jobs: Vec<_> = names.map(|number| job(format!("j{number}"))).collect();
            cluster.run(
                &[
                    "run",
                    &cluster.queue(jobs, json!({"concurrency": 1, "budget": self.budget})),
                ],
                0,
            )
        };
        // One job first, so that neither side pays for its preflight or for pi's compiling the extension.
        run(0..1);
        let start = Instant::now();
        run(1..self.jobs + 1);
        start.elapsed().as_secs_f64() / self.jobs as f64
    }
}

fn main() {
    // `cargo bench` passes this, and `cargo test` does not.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let workloads = [
        Workload {
            name: "8 jobs of 2 turns",
            jobs: 8,
            turns: 2,
            budget: json!({}),
        },
        Workload {
            name: "2 jobs of 20 turns, under a budget",
            jobs: 2,
            turns: 20,
            budget: json!({"cost": 100}),
        },
    ];
    println!("| Time for each job | On this machine | On a host | Added |\n|---|---|---|---|");
    for workload in workloads {
        let samples = interleave([(Place::Here, ROUNDS), (Place::Host, ROUNDS)], |place| {
            workload.time(place)
        });
        let [here, host] = samples.map(|samples| median(&samples, |seconds| *seconds));
        println!(
            "| {} | {here:.2} s | {host:.2} s | {:.2} s |",
            workload.name,
            host - here
        );
    }
}
