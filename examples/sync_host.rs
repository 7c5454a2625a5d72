//! Runs a plan from a program with no async code, which selects over its events and a timer with crossbeam-channel.
//!
//! In the project's folder: `cargo run --example sync_host -- plan.toml`

use std::{env, path::Path, process::ExitCode, thread, time::Duration};

use crossbeam_channel::{bounded, select, tick};
use pi_actors::{BatchState, BatchStatus, Error, Plan, Runtime, Settings};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let plan = env::args_os().nth(1).ok_or("usage: sync_host PLAN")?;
    let status = run(Settings::discover(".", None)?, plan.as_ref(), |line| println!("{line}"))?;
    Ok(if status.status == BatchState::Success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

pub(crate) fn run(settings: Settings, plan: &Path, mut print: impl FnMut(String)) -> Result<BatchStatus, Error> {
    // On an early return, dropping the runtime ends the workers and leaves the batch resumable.
    let runtime = Runtime::start(settings)?;
    let handle = runtime.handle();
    let batch = handle.submit(Plan::from_file(plan)?).wait()?;

    // The feed is a blocking iterator that reads from the store, so a full channel holds no job up.
    let mut feed = handle.events(&batch, 1);
    let (sender, events) = bounded(16);
    thread::spawn(move || feed.try_for_each(|event| sender.send(event).ok()));

    let timer = tick(Duration::from_secs(10));
    loop {
        select! {
            recv(events) -> event => match event.ok().transpose()? {
                Some(event) => print(format!("{:3} {}: {}", event.seq, event.kind, event.message)),
                None => return handle.wait(&batch).wait(),
            },
            recv(timer) -> _ => print(format!("spent so far: {}", handle.status(&batch).wait()?.usage)),
        }
    }
}
