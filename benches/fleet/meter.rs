//! Takes a process's time, memory and CPU use.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use nix::{time::ClockId, unistd::Pid};

use crate::support::{Project, Running};

const POLL: Duration = Duration::from_millis(10);
/// No run comes near this unless it hangs.
const PATIENCE: Duration = Duration::from_secs(1800);

pub(crate) struct Run {
    pub seconds: f64,
    /// As last read, at most one poll before it exited.
    pub peak_mebibytes: f64,
    /// The supervisor's own CPU time, as last read.
    pub cpu_seconds: f64,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a plan to its end, with progress going to a file.
pub(crate) fn run_plan(project: &Project, plan: &str) -> Run {
    let start = Instant::now();
    let mut running = project.start(&["run", plan, "--json"]);
    let mut peak = 0.0;
    let mut cpu_seconds = 0.0;
    let exit = loop {
        peak = peak_mebibytes(&running).unwrap_or(peak);
        cpu_seconds = cpu_time(&running).as_secs_f64().max(cpu_seconds);
        if let Some(exit) = running.child.try_wait().unwrap() {
            break exit;
        }
        assert!(start.elapsed() < PATIENCE, "the batch hangs");
        std::thread::sleep(POLL);
    };
    let seconds = start.elapsed().as_secs_f64();
    let (stdout, stderr) = running.output();
    assert!(
        matches!(exit.code(), Some(0 | 1 | 3)),
        "the batch did not run ({exit}):\n{stdout}\n{stderr}"
    );
    Run {
        seconds,
        peak_mebibytes: peak,
        cpu_seconds,
        code: exit.code(),
        stdout,
        stderr,
    }
}

/// How long a command that must succeed takes, with its output read.
pub(crate) fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    start.elapsed().as_secs_f64()
}

/// Of the process itself, without its children. There is none once it has exited.
pub(crate) fn peak_mebibytes(running: &Running) -> Option<f64> {
    mebibytes(&format!("/proc/{}/status", running.child.id()), "VmHWM")
}

/// Of all its threads, without its children.
pub(crate) fn cpu_time(running: &Running) -> Duration {
    ClockId::pid_cpu_clock_id(Pid::from_raw(running.child.id().cast_signed()))
        .and_then(ClockId::now)
        .unwrap()
        .into()
}

pub(crate) fn mebibytes(file: &str, name: &str) -> Option<f64> {
    Some(field(file, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

/// From a file of `name: value` lines.
pub(crate) fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}
