//! Kills the supervisor at random instants over real batches, and counts what that costs. It must be nothing.

mod batch;
mod budget;
mod delivery;
mod leftovers;
mod model;
mod records;
mod results;
mod status;
mod strike;
mod tally;
mod trial;

use std::{process::ExitCode, time::Instant};

use clap::Parser;
use pi_actors_test_support as support;

use crate::{
    batch::{Batch, Shape},
    tally::Tally,
    trial::Trial,
};

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench chaos --")]
struct Options {
    /// How many SIGKILLs must hit a live supervisor.
    #[arg(long, default_value_t = 200)]
    kills: usize,
    /// It fixes the batches and the draws, but not the machine's timing. Left out: a fresh one.
    #[arg(long)]
    seed: Option<u64>,
    /// Leave out the queue batches.
    #[arg(long)]
    no_queues: bool,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        return ExitCode::SUCCESS;
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    eprintln!("seed {seed}");
    let start = Instant::now();
    let mut seeds = fastrand::Rng::with_seed(seed);
    let mut tally = Tally::default();
    while tally.kills < options.kills {
        let mut random = seeds.fork();
        let shape = Shape::of(tally.batches.len());
        let shape = Shape {
            queue: shape.queue && !options.no_queues,
            ..shape
        };
        tally.batches.push(shape);
        let batch = Batch::new(shape, &mut random);
        Trial::new(&batch, random, &mut tally).run(options.kills);
        eprintln!(
            "batch {}, {shape:?}: {} kills after {:.0?}",
            tally.batches.len(),
            tally.kills,
            start.elapsed()
        );
    }
    println!("Seed {seed}, {:.0?}.\n\n{tally}", start.elapsed());
    if tally.is_clean() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
