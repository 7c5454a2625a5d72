//! Measures pi-actors beside its peers, on the real pi and a scripted provider, and prints a Markdown table.

mod bare_pis;
mod cost;
mod dry_run;
mod findings;
mod growth;
mod idle;
mod isolation;
mod landing;
mod limited;
mod machine;
mod meter;
mod models;
mod overhead;
mod page;
mod pueue;
mod rounds;
mod scale;
mod side_by_side;
mod table;
mod tables;
mod trees;
mod watches;
mod wide;
mod workload;

use std::{process::ExitCode, time::Instant};

use clap::{Parser, ValueEnum};
use pi_actors_test_support as support;

use crate::{machine::Peer, table::Line};

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench fleet --")]
struct Options {
    /// The rows to measure. With none: all that come before `landing` in this list, and `models`, `cost` and `tables`.
    rows: Vec<Row>,
    /// Rounds for every contender, in place of each row's own choice.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Another build of pi-actors, as the peer of `trees`.
    #[arg(long, value_name = "BINARY")]
    against: Option<std::path::PathBuf>,
    /// Tiny sizes and one round, to try the benchmark itself. The figures mean nothing.
    #[arg(long)]
    smoke: bool,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn rounds(&self, usual: usize) -> usize {
        self.rounds.map_or(self.size(usual, 1), usize::from)
    }

    fn size(&self, full: usize, smoke: usize) -> usize {
        if self.smoke { smoke } else { full }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Row {
    /// Five turns a job, under a provider's limit.
    Limited,
    /// Twenty turns a job, under the same limit.
    Long,
    /// Short jobs with no limit.
    Overhead,
    /// Memory and CPU with workers that wait.
    Idle,
    /// `--dry-run` on the largest plan.
    DryRun,
    /// Time per job, memory and `status`, with thousands of jobs.
    Scale,
    /// Idle watches, the delay to an episode, and a huge log.
    Watches,
    /// A queue's landings, checked together against one by one.
    Landing,
    /// A queue's landings, with several runs of its checks at once.
    SideBySide,
    /// `fix` on thousands of findings.
    Findings,
    /// Many agents at once, beside pi-subagents, which npm installs.
    Wide,
    /// The sandbox around an attempt.
    Isolation,
    /// A job's tree in a large project.
    Trees,
    /// Time per job with two stages, and with write audits.
    Growth,
    /// Time per job as the jobs fill the checkout with uncommitted files.
    NewFiles,
    /// Memory with thousands of large reports.
    Reports,
    /// Jobs passed and the bill, with escalation and with several tries.
    Models,
    /// The bill with a prompt cache, and time under a limit on tokens.
    Cost,
    /// `--rows` and `results` at a large size.
    Tables,
    /// The web page on a large batch. It needs Chromium, and `npm --prefix tests/browser ci`.
    Page,
}

impl Row {
    fn peers(self) -> &'static [Peer] {
        match self {
            Self::Limited => &[machine::XARGS, machine::PARALLEL],
            Self::Long | Self::Overhead | Self::Cost => &[machine::XARGS],
            Self::Scale => &[machine::PUEUE, machine::PUEUED],
            Self::Idle
            | Self::DryRun
            | Self::Watches
            | Self::Landing
            | Self::SideBySide
            | Self::Findings
            | Self::Wide
            | Self::Isolation
            | Self::Trees
            | Self::Growth
            | Self::NewFiles
            | Self::Models
            | Self::Tables
            | Self::Page
            | Self::Reports => &[],
        }
    }

    fn measure(self, options: &Options) -> Vec<Line> {
        match self {
            Self::Limited => limited::short(options),
            Self::Long => limited::long(options),
            Self::Overhead => overhead::measure(options),
            Self::Scale => scale::measure(options),
            Self::Idle => idle::measure(options),
            Self::DryRun => dry_run::measure(options),
            Self::Watches => watches::measure(options),
            Self::Landing => landing::measure(options),
            Self::SideBySide => side_by_side::measure(options),
            Self::Findings => findings::measure(options),
            Self::Wide => wide::measure(options),
            Self::Isolation => isolation::measure(options),
            Self::Trees => trees::measure(options),
            Self::Growth => growth::time(options),
            Self::NewFiles => growth::time_with_new_files(options),
            Self::Models => models::measure(options),
            Self::Cost => cost::measure(options),
            Self::Tables => tables::measure(options),
            Self::Page => page::measure(options),
            Self::Reports => growth::memory(options),
        }
    }
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if !options.bench {
        return ExitCode::SUCCESS;
    }
    if options.rows.is_empty() {
        options.rows.extend(Row::value_variants().iter().filter(|row| {
            ![
                Row::Landing,
                Row::SideBySide,
                Row::Findings,
                Row::Wide,
                Row::Isolation,
                Row::Trees,
                Row::Growth,
                Row::NewFiles,
                Row::Reports,
                Row::Page,
            ]
            .contains(row)
        }));
    }
    match machine::describe(options.rows.iter().flat_map(|row| row.peers())) {
        Ok(description) => println!("{description}\n"),
        Err(missing) => {
            eprintln!("{missing}");
            return ExitCode::from(2);
        }
    }
    workload::warm_up();
    let mut lines = Vec::new();
    for row in &options.rows {
        let start = Instant::now();
        lines.extend(row.measure(&options));
        eprintln!("{row:?} took {:.0?}", start.elapsed());
    }
    table::print(&lines);
    if options.smoke {
        println!("\nThis was a smoke run: its figures mean nothing.");
    }
    ExitCode::SUCCESS
}
