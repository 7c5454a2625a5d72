//! The counterpart of `linux.rs`. Here the variable is the only mark, and pi learns of our death from its stdin.

use std::{ffi::OsString, io, time::Duration};

use nix::unistd::Pid;
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::sweep::{Mark, Marked};

pub(super) fn adopt(_stamp: u64) -> io::Result<()> {
    Ok(())
}

/// Seatbelt itself keeps our sockets out of reach, so a confined process needs no mark.
pub(crate) fn mark_as_confined() -> io::Result<()> {
    Ok(())
}

pub(crate) fn is_confined(_pid: i32) -> bool {
    false
}

/// The live processes that carry one of the marks.
pub(super) fn marked(marks: &[Mark]) -> impl Iterator<Item = Marked> {
    let entry = |mark: &Mark| OsString::from(format!("{}={}", Mark::VARIABLE, mark.folder().display()));
    let entries: Vec<_> = marks.iter().map(entry).collect();
    let mut system = System::new();
    let details = ProcessRefreshKind::nothing().with_cpu().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let found = system
        .processes()
        .values()
        .filter(|process| process.status() != ProcessStatus::Zombie && process.pid().as_u32() != std::process::id())
        .filter(|process| process.environ().iter().any(|entry| entries.contains(entry)))
        .map(|process| Marked {
            pid: Pid::from_raw(process.pid().as_u32().cast_signed()),
            cpu: Duration::from_millis(process.accumulated_cpu_time()),
        });
    found.collect::<Vec<_>>().into_iter()
}

/// The bytes that a new process could use.
pub(crate) fn free_memory() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    Some(system.available_memory())
}
