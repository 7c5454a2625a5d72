//! A week of `serve`, with each day cut to the time that its work takes: issues and nightly runs over three projects, with
//! kills, relabelling, and a tracker and a chat that fail. It needs `gh` on `PATH`. `--smoke` runs a small week.
//!
//! No real day passes, so the daily budget is raised each morning by somewhat less than the day's work costs.

// The tests and the other benchmarks use the rest of these modules.
#![allow(dead_code)]

#[path = "../../tests/e2e/github_server.rs"]
mod github_server;
#[path = "../fleet/meter.rs"]
mod meter;
#[path = "../../tests/e2e/web_server.rs"]
mod web_server;
mod world;

use std::{
    process::ExitCode,
    thread::sleep,
    time::{Duration, Instant},
};

use pi_actors_test_support as support;
use world::{MAX_WORKERS, World};

const DAYS: usize = 7;
/// `serve` is killed on each day up to this one. Its memory is compared over the days after it.
const LAST_DAY_OF_KILLS: usize = 3;

struct Row {
    measure: &'static str,
    found: String,
    is_met: bool,
}

fn main() -> ExitCode {
    let is_smoke = std::env::args().any(|word| word == "--smoke");
    let (issues, idle_seconds) = if is_smoke { (21, 10) } else { (500, 120) };
    let began = Instant::now();
    let mut world = World::new();
    let mut server = world.serve();
    let mut most_past_the_cap: f64 = 0.0;
    let mut footprints = Vec::new();
    for day in 1..=DAYS {
        let cap = (issues * day / DAYS + day - 2) as f64;
        world.configure(Some(cap), "1s");
        world.order_the_nightly_run(day);
        support::until("the nightly run had begun", || world.tally().nightly_runs >= day);
        world.open_issues_up_to(issues * day / DAYS);
        if day <= LAST_DAY_OF_KILLS {
            world.set_outage(true);
            sleep(Duration::from_secs(2));
            world.set_outage(false);
            world.until_spent(cap - 1.0);
            drop(server);
            server = world.serve();
        }
        world.until_spent(cap);
        world.relabel();
        most_past_the_cap = most_past_the_cap.max(world.day_spend() - cap);
        footprints.push((resident_mebibytes(&server), world.state_mebibytes()));
    }
    world.configure(None, "1s");
    world.until_all_is_done(issues);
    let tally = world.tally();
    let disk = world.state_mebibytes();

    world.configure(None, "30s");
    // The reload has each plan checked and each tracker asked once more.
    sleep(Duration::from_secs(10));
    let idle_since = Instant::now();
    let cpu_before = meter::cpu_time(&server);
    sleep(Duration::from_secs(idle_seconds));
    let idle = 100.0 * (meter::cpu_time(&server) - cpu_before).div_duration_f64(idle_since.elapsed());

    let (memory_before, disk_before) = footprints[LAST_DAY_OF_KILLS];
    let memory = resident_mebibytes(&server);
    let none = |measure, count: usize| Row {
        measure,
        found: count.to_string(),
        is_met: count == 0,
    };
    let rows = [
        none("Issues with more than one batch", tally.run_twice),
        none("Issues with no comment, or several", tally.wrong_comments),
        none("Issues with no pull request, or several", tally.wrong_requests),
        none("Batches whose end the chat never heard of", tally.untold),
        Row {
            measure: "Nightly runs",
            found: tally.nightly_runs.to_string(),
            is_met: tally.nightly_runs == DAYS,
        },
        Row {
            measure: "The most calls past the cap",
            found: format!("{most_past_the_cap}, with up to {MAX_WORKERS} in flight"),
            is_met: most_past_the_cap <= MAX_WORKERS as f64,
        },
        Row {
            measure: "Memory, on the fourth day and at the end",
            found: format!("{memory_before:.1} and {memory:.1} MiB"),
            is_met: memory <= memory_before * 1.25,
        },
        Row {
            measure: "The state folders, on the fourth day and at the end",
            found: format!("{disk_before:.1} and {disk:.1} MiB"),
            // SQLite's write-ahead log grows to 4 MiB in each of the three before it is reused.
            is_met: disk <= disk_before + 12.0,
        },
        Row {
            measure: "Idle",
            found: format!("{idle:.3}% of a core"),
            is_met: idle < 0.5,
        },
    ];
    println!(
        "{issues} issues in {:.0} s.\n\n| Measure | Found | Met |\n|---|---|---|",
        began.elapsed().as_secs_f64()
    );
    for row in &rows {
        println!(
            "| {} | {} | {} |",
            row.measure,
            row.found,
            if row.is_met { "yes" } else { "no" }
        );
    }
    ExitCode::from(u8::from(!rows.iter().all(|row| row.is_met)))
}

fn resident_mebibytes(server: &support::Running) -> f64 {
    meter::mebibytes(&format!("/proc/{}/status", server.child.id()), "VmRSS").unwrap()
}
