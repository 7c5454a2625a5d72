//! The floor of the wide race: a pi for each slot, started and reused as ours are, with no supervisor, sandbox, tree or
//! check.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Instant,
};

use serde_json::{Value, json};

use crate::support::{Project, cue};

const LEAN_START: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/extension/lean-start.mjs");

/// How long the jobs take on up to `width` pis. One pi for each core is starting at any time, for as long as jobs wait.
pub(crate) fn seconds(project: &Project, ids: &[String], width: usize) -> f64 {
    let start = Instant::now();
    let waiting = Mutex::new(VecDeque::from_iter(ids));
    let next_job = || waiting.lock().unwrap().pop_front();
    let slots_taken = AtomicUsize::new(0);
    let work_until_no_job_waits = |mut pi: BarePi, first_job| {
        pi.prompt(first_job);
        while let Some(id) = next_job() {
            pi.call(&json!({"type": "new_session"}), "response");
            pi.prompt(id);
        }
        pi.end();
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while slots_taken.fetch_add(1, Ordering::Relaxed) < width
                    && let Some(id) = next_job()
                {
                    let pi = BarePi::start(project);
                    scope.spawn(move || work_until_no_job_waits(pi, id));
                }
            });
        }
    });
    start.elapsed().as_secs_f64()
}

struct BarePi {
    process: Child,
    records: BufReader<ChildStdout>,
}

impl BarePi {
    /// Starts a pi, and returns once it answers.
    fn start(project: &Project) -> Self {
        let mut command = project.program("pi");
        command.args("--mode rpc --no-session --no-extensions --no-themes --no-approve".split(' '));
        command.args(["--model", "scripted/worker"]);
        command.env("NODE_OPTIONS", format!("--import \"{LEAN_START}\""));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let records = BufReader::new(process.stdout.take().unwrap());
        let mut pi = Self { process, records };
        pi.call(&json!({"type": "get_state"}), "response");
        pi
    }

    fn prompt(&mut self, id: &str) {
        self.call(&json!({"type": "prompt", "message": cue(id)}), "agent_settled");
    }

    /// Sends a command, and reads pi's records up to the first of the awaited type.
    fn call(&mut self, command: &Value, awaited_type: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
        for line in (&mut self.records).lines() {
            let record: Value = serde_json::from_str(&line.unwrap()).unwrap();
            if record["type"] == awaited_type {
                return;
            }
        }
        panic!("pi ended before its {awaited_type}");
    }

    fn end(mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
