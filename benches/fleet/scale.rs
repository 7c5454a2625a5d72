//! Thousands of jobs on a child that ends at once, so that all of the cost is the runner's.

use serde_json::json;

use crate::{
    Options, meter, pueue,
    rounds::{interleave, median},
    support::{Project, STAND_IN},
    table::Line,
};

const SLOTS: usize = 32;
const STATUS_ROUNDS: usize = 5;

#[derive(Debug)]
enum Contender {
    Ours(usize),
    Pueue(usize),
}

/// Of pueue, only the time is taken.
#[derive(Debug, Default)]
struct Sample {
    ms_per_job: f64,
    peak_mebibytes: f64,
    status_seconds: f64,
    json_status_seconds: f64,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let few = options.size(1000, 40);
    let many = options.size(10_000, 400);
    let theirs = options.size(500, 40);
    let contenders = [
        (Contender::Ours(few), options.rounds(3)),
        (Contender::Ours(many), options.rounds(1)),
        (Contender::Pueue(theirs), options.rounds(1)),
    ];
    // Deleting a round's files slows the file system for a while, so they all stay until the last round is over.
    let mut projects = Vec::new();
    let samples = interleave(contenders, |contender| match *contender {
        Contender::Ours(jobs) => run(projects.push_mut(Project::new().with_default_sandbox()), jobs),
        Contender::Pueue(jobs) => Sample {
            ms_per_job: 1e3 * pueue::run(jobs, SLOTS) / jobs as f64,
            ..Sample::default()
        },
    });
    let [at_few, at_many, peer] = samples
        .each_ref()
        .map(|rounds| median(rounds, |round| round.ms_per_job));
    let [n_few, n_many, n_peer] = samples.each_ref().map(Vec::len);
    let growth = at_many / at_few - 1.0;
    let peak = median(&samples[1], |round| round.peak_mebibytes);
    let status = median(&samples[1], |round| round.status_seconds);
    let json_status = median(&samples[1], |round| round.json_status_seconds);
    vec![
        Line {
            measure: format!("Time per job on an instant child, {SLOTS} at once"),
            ours: format!(
                "**{:+.0}%**: {at_few:.1} ms at {few} jobs (n={n_few}), {at_many:.1} ms at {many} (n={n_many})",
                100.0 * growth
            ),
            peers: vec![format!(
                "pueue: {peer:.1} ms at {theirs} jobs, not counting `pueue add` (n={n_peer})"
            )],
            target: "Flat within 20%, and ahead of pueue",
            met: growth.abs() <= 0.2 && at_few.max(at_many) < peer,
        },
        Line {
            measure: format!("The supervisor's peak memory, {many} jobs"),
            ours: format!("**{peak:.1} MiB** (n={n_many})"),
            peers: Vec::new(),
            target: "≤ 100 MiB",
            met: peak <= 100.0,
        },
        Line {
            measure: format!("`status` on {many} jobs"),
            ours: format!(
                "**{status:.3} s**, {json_status:.3} s with `--json` (n={})",
                STATUS_ROUNDS * n_many
            ),
            peers: Vec::new(),
            target: "≤ 0.2 s",
            met: status.max(json_status) <= 0.2,
        },
    ]
}

fn run(project: &Project, jobs: usize) -> Sample {
    let plan = project.plan(
        Vec::from_iter((0..jobs).map(|number| json!({"id": format!("j{number}"), "prompt": "Finish."}))),
        json!({"concurrency": SLOTS, "worker": {"command": [STAND_IN]}}),
    );
    let run = meter::run_plan(project, &plan);
    assert_eq!(run.code, Some(0), "not every job succeeded:\n{}", run.stderr);
    let time = |arguments| {
        median(&[(); STATUS_ROUNDS], |()| {
            meter::seconds(&mut project.command(arguments))
        })
    };
    Sample {
        ms_per_job: 1e3 * run.seconds / jobs as f64,
        peak_mebibytes: run.peak_mebibytes,
        status_seconds: time(&["status"]),
        json_status_seconds: time(&["status", "--json"]),
    }
}
