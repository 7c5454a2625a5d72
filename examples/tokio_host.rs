//! Runs a plan from a tokio program, and prints its events as they happen.
//!
//! In the project's folder: `cargo run --example tokio_host -- plan.toml`

use std::{env, path::Path, process::ExitCode};

use pi_actors::{BatchState, BatchStatus, Error, Plan, Runtime, Settings};

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let plan = env::args_os().nth(1).ok_or("usage: tokio_host PLAN")?;
    let status = run(Settings::discover(".", None)?, plan.as_ref(), |line| println!("{line}")).await?;
    Ok(if status.status == BatchState::Success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

pub(crate) async fn run(settings: Settings, plan: &Path, mut print: impl FnMut(String)) -> Result<BatchStatus, Error> {
    let runtime = Runtime::start(settings)?;
    let handle = runtime.handle();
    let batch = handle.submit(Plan::from_file(plan)?).await?;

    // The feed ends when the batch does, or when it needs a person.
    let mut events = handle.events(&batch, 1);
    while let Some(event) = events.recv().await.transpose()? {
        print(format!("{:3} {}: {}", event.seq, event.kind, event.message));
    }

    let status = handle.wait(&batch).await?;
    // Dropping the runtime would do the same, but would block this thread meanwhile.
    handle.shutdown().await?;
    Ok(status)
}
