//! Measures jobs on other hosts: what sending an attempt there adds, how short jobs compare with `xargs`, and how well
//! two hosts keep to one limit.

// The tests use the rest of these modules.
#![allow(dead_code, unused_imports)]

#[path = "../../tests/temporal/cluster.rs"]
mod cluster;
#[path = "../fleet/rounds.rs"]
mod rounds;
#[path = "../../tests/temporal/server.rs"]
mod server;

use std::time::Instant;

use clap::{Parser, ValueEnum};
use cluster::*;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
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

/// Jobs that each write a file in their last turn but one. Every turn before that runs a tool for a second.
fn jobs(cluster: &Cluster, count: usize, turns: usize, call_seconds: f64) -> Vec<Value> {
    let mut jobs = Vec::new();
    for number in 0..count {
        let id = format!("j{number}");
        let mut replies: Vec<_> = (2..turns).map(|turn| bash(&format!("sleep 1; echo {turn}"))).collect();
        replies.extend([write(&format!("{id}.txt"), &id), done()]);
        let replies: Vec<_> = replies.into_iter().map(|reply| reply.after(call_seconds)).collect();
        jobs.push(cluster.job(&id, replies, json!({})));
    }
    jobs
}

/// A cluster that sends checkpoints as seldom as a user's does.
fn cluster_with_default_checkpoints() -> Cluster {
    let cluster = Cluster::new();
    let settings = cluster.read("pi-actors.toml");
    cluster.commit("pi-actors.toml", &settings.replace("checkpoint = '500ms'", ""));
    cluster
}

/// Which cores the jobs may use. The supervisor, the provider and Temporal's server may always use all.
#[derive(Clone, Copy, Debug)]
enum Cores {
    All,
    /// A real host does not share its cores with the supervisor and the server, and this is the nearest to that.
    One,
}

impl Cores {
    /// The processes that `start` starts run on these cores.
    fn apply<T>(self, start: impl FnOnce() -> T) -> T {
        let this_thread = Pid::from_raw(0);
        let all = sched_getaffinity(this_thread).unwrap();
        if matches!(self, Self::One) {
            let first = (0..CpuSet::count()).find(|core| all.is_set(*core).unwrap()).unwrap();
            let mut one = CpuSet::new();
            one.set(first).unwrap();
            sched_setaffinity(this_thread, &one).unwrap();
        }
        let started = start();
        sched_setaffinity(this_thread, &all).unwrap();
        started
    }
}

/// The seconds that 24 jobs of two instant turns take, four at once, on a host or else under `xargs`.
fn time_short_jobs(place: &Place, cores: Cores) -> f64 {
    let cluster = cluster_with_default_checkpoints();
    let jobs = jobs(&cluster, 24, 2, 0.0);
    let prompts: Vec<_> = jobs.iter().map(|job| job["prompt"].as_str().unwrap()).collect();
    let prompts = cluster.file("prompts.txt", prompts.join("\n"));
    let _worker = matches!(place, Place::Host).then(|| cores.apply(|| cluster.worker("one", 4)));
    let start = Instant::now();
    if matches!(place, Place::Host) {
        cluster.run(&["run", &cluster.queue(jobs, json!({"concurrency": 4}))], 0);
    } else {
        let words = [
            "-a",
            &prompts,
            "-n1",
            "-P4",
            "pi",
            "--print",
            "--no-approve",
            "--model",
            "scripted/worker",
        ];
        let ran = cores.apply(|| cluster.program("xargs").args(words).output());
        assert!(ran.unwrap().status.success());
    }
    assert_eq!(cluster.provider.calls().len(), 48);
    start.elapsed().as_secs_f64()
}

/// Prints how two hosts do with a provider that takes 8 calls at once, of a second each, and does not say so.
fn measure_one_limit() {
    let cluster = cluster_with_default_checkpoints();
    cluster.provider.set_capacity(Some(8));
    let jobs = jobs(&cluster, 32, 20, 1.0);
    let _workers = [cluster.worker("one", 16), cluster.worker("two", 16)];
    let start = Instant::now();
    let plan = cluster.queue(jobs, json!({"throttle": {"enabled": true, "shared": false}}));
    let mut run = cluster.start(&["run", &plan]);
    assert!(run.child.wait().unwrap().success(), "{:?}", run.output());
    let calls = cluster.provider.calls();
    let refused = calls.iter().filter(|call| call.status != 200).count();
    println!(
        "\nTwo hosts, 32 jobs of 20 turns, 8 calls at once: {:.1} s, where the provider needs 80; {:.1}% refused.",
        start.elapsed().as_secs_f64(),
        100.0 * refused as f64 / calls.len() as f64
    );
}

/// Prints what sending an attempt to a host adds to its time.
fn measure_added_time() {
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

fn measure_short_jobs() {
    println!("\n| Cores for 24 short jobs, 4 at once | On a host | Under `xargs` |\n|---|---|---|");
    for cores in [Cores::All, Cores::One] {
        let samples = interleave([(Place::Here, ROUNDS), (Place::Host, ROUNDS)], |place| {
            time_short_jobs(place, cores)
        });
        let [xargs, host] = samples.map(|samples| median(&samples, |seconds| *seconds));
        println!("| {cores:?} | {host:.1} s | {xargs:.1} s |");
    }
}

#[derive(Parser)]
#[command(bin_name = "cargo bench --features temporal --bench hosts --")]
struct Options {
    /// The parts to measure.
    #[arg(default_values = ["added-time", "short-jobs", "one-limit"])]
    parts: Vec<Part>,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    AddedTime,
    ShortJobs,
    OneLimit,
}

fn main() {
    let options = Options::parse();
    if !options.bench {
        return;
    }
    for part in options.parts {
        match part {
            Part::AddedTime => measure_added_time(),
            Part::ShortJobs => measure_short_jobs(),
            Part::OneLimit => measure_one_limit(),
        }
    }
}
