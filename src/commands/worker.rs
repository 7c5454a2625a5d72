//! `worker`: takes attempts from Temporal, and runs them in this clone.

use std::{
    io,
    os::unix::process::{CommandExt, parent_id},
    process::{Child, Command, Stdio},
    time::Duration,
};

use pi_actors::{Error, ErrorCode, Worker, one_line};
use serde_json::json;
use signal_hook::consts::SIGINT;

use crate::{
    args::{self, Global},
    exit::{Exit, Outcome},
    output, signals,
};

pub(super) fn worker(global: &Global, args: &args::Worker) -> Outcome {
    let settings = global.settings()?;
    if let Some(worker) = args.sweep_after {
        // This process is the sweeper, and waits for the worker to die. The worker's pipe closes a moment before its
        // locks are free, and it stops being our parent a moment after.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        while parent_id() == worker {
            std::thread::sleep(Duration::from_millis(10));
        }
        return Worker::sweep(&settings).map(|_| Exit::Success);
    }
    let slots = args
        .slots
        .or(std::thread::available_parallelism().ok())
        .unwrap_or(std::num::NonZeroUsize::MIN);
    let mut worker = Worker::new(settings, slots).with_notes(|note| output::note(&one_line(note, 1000)));
    if let Some(name) = &args.name {
        worker = worker.named(name);
    }
    super::supervise::allow_many_open_files();
    stop_on_signals(worker.clone())?;
    let mut sweeper = start_sweeper()?;
    let ended = worker.run();
    if sweeper.kill().is_ok() {
        let _ = sweeper.wait();
    }
    ended?;

    if global.json {
        output::json(&json!({"schemaVersion": 1, "stopped": true}));
    }
    Ok(Exit::Success)
}

/// Stops the worker a step further with each signal: drain, interrupt, kill. Ctrl-C skips the first step.
fn stop_on_signals(worker: Worker) -> Result<(), Error> {
    let mut signals = signals::stop_signals()?;
    std::thread::spawn(move || {
        let mut step = 0;
        for number in &mut signals {
            step += if step == 0 && number == SIGINT { 2 } else { 1 };
            let note = match step {
                1 => {
                    worker.drain();
                    "Draining: running attempts finish. Another signal hands them back."
                }
                2 => {
                    worker.interrupt();
                    "Handing the running attempts back. Another signal kills them."
                }
                _ => {
                    worker.kill();
                    "Killing the running attempts."
                }
            };
            // The note is printed on a thread of its own, since stderr may be a pipe that no one reads.
            std::thread::spawn(move || output::note(note));
        }
    });
    Ok(())
}

/// Starts a second process that waits for this one to die, and then ends what it left. pi ends with us, but what its
/// tools put in the background does not, and a killed worker may never be started again.
fn start_sweeper() -> Result<Child, Error> {
    let start = || {
        let mut sweeper = Command::new(std::env::current_exe()?);
        sweeper
            .args(std::env::args_os().skip(1))
            .args(["--sweep-after", &std::process::id().to_string()]);
        sweeper
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
    };
    start().map_err(|cause| Error::new(ErrorCode::Io, format!("cannot start the worker's sweeper: {cause}")))
}
