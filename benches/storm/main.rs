//! Runs one set of jobs through a provider that limits, fails and runs out, and counts what each runner loses.

mod contender;
mod storm;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use pi_actors_test_support as support;

use crate::{contender::Contender, storm::Storm};

/// Of the time for which the provider was up and needed.
const MOST_TIME: f64 = 1.12;
/// For 200 jobs.
const MOST_REFUSED: usize = 300;

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench storm --")]
struct Options {
    /// One of them is poisoned: each of its calls gets a 500.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(2..))]
    jobs: u16,
    /// How long the provider answers every call with a 503.
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    outage: Duration,
    /// How long its quota is spent.
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    quota: Duration,
    /// It fixes which streams are cut, which job is poisoned, and after how many calls each trouble begins.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Who runs the jobs.
    #[arg(long, value_delimiter = ',', default_value = "pi-actors,xargs,parallel")]
    contenders: Vec<Contender>,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Shows where the time went: how many calls the provider took in each ten seconds from its first.
fn served_in_each_ten_seconds(calls: &[support::Call]) -> Vec<usize> {
    let mut served = Vec::new();
    for call in calls.iter().filter(|call| call.status == 200) {
        let position = (call.at - calls[0].at).as_secs() as usize / 10;
        served.resize(served.len().max(position + 1), 0);
        served[position] += 1;
    }
    served
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        return ExitCode::SUCCESS;
    }
    let jobs = usize::from(options.jobs);
    let mut is_met = true;
    println!(
        "{jobs} jobs, seed {}, an outage of {:?}, no quota for {:?}.\n",
        options.seed, options.outage, options.quota
    );
    println!("| Runner | Succeeded | Paid twice | Refused | Time | Needed | Down | Time up / needed |");
    println!("|---|---|---|---|---|---|---|---|");
    for contender in &options.contenders {
        let project = support::Project::new().with_default_sandbox();
        let storm = Storm::start(&project.provider, &options);
        let (took, succeeded) = contender.run(&project, &storm);
        let books = storm.books();
        let refused = project
            .provider
            .calls()
            .iter()
            .filter(|call| call.status != 200)
            .count();
        let [took, needed, down] = [took, books.needed, books.down].map(|time| time.as_secs_f64());
        let ratio = (took - down) / needed;
        let is_complete = succeeded == jobs - 1;
        // A runner that drops jobs is quick, so its time compares with nothing.
        let shown = if is_complete {
            format!("{ratio:.2}")
        } else {
            "jobs were lost".into()
        };
        println!(
            "| {contender} | {succeeded} | {} | {refused} | {took:.0} s | {needed:.0} s | {down:.0} s | {shown} |",
            books.paid_twice
        );
        eprintln!(
            "Calls served in each 10 s, of 40 at most: {:?}",
            served_in_each_ten_seconds(&project.provider.calls())
        );
        is_met &= *contender != Contender::PiActors
            || is_complete && books.paid_twice == 0 && ratio <= MOST_TIME && refused <= MOST_REFUSED;
    }
    println!(
        "\nThe target for pi-actors: {} succeed, none paid twice, at most {MOST_REFUSED} refused, and at most {MOST_TIME}.",
        jobs - 1
    );
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
