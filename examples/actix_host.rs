//! Runs a plan from an actix program, and has its events delivered to an actor of the program's own.
//!
//! In the project's folder: `cargo run --example actix_host -- plan.toml`

use std::{env, error::Error, path::Path, process::ExitCode};

use actix::{Actor, Context, Handler, Recipient};
use pi_actors::{BatchState, BatchStatus, Event, Plan, Runtime, Settings};

/// Prints each event that it is sent.
struct Printer;

impl Actor for Printer {
    type Context = Context<Self>;
}

impl Handler<Event> for Printer {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        println!("{:3} {}: {}", event.seq, event.kind, event.message);
    }
}

#[actix::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let plan = env::args_os().nth(1).ok_or("usage: actix_host PLAN")?;
    let status = run(
        Settings::discover(".", None)?,
        plan.as_ref(),
        Printer.start().recipient(),
    )
    .await?;
    Ok(if status.status == BatchState::Success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

pub(crate) async fn run(settings: Settings, plan: &Path, to: Recipient<Event>) -> Result<BatchStatus, Box<dyn Error>> {
    // Its actors have a system and a thread of their own, so the host's can neither starve nor stop them.
    let runtime = Runtime::start(settings)?;
    let handle = runtime.handle();
    let batch = handle.submit(Plan::from_file(plan)?).await?;

    // Awaiting each delivery keeps a slow actor's mailbox small. The events wait in the store meanwhile.
    let mut events = handle.events(&batch, 1);
    while let Some(event) = events.recv().await.transpose()? {
        to.send(event).await?;
    }

    let status = handle.wait(&batch).await?;
    handle.shutdown().await?;
    Ok(status)
}
