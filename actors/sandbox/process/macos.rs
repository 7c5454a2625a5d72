//! The counterpart of `linux.rs` for macOS. Here a process carries its tag only in an environment variable, and pi
//! learns of our death from its stdin.

use std::{ffi::OsString, io, os::unix::process::CommandExt, process::Command, time::Duration};

use nix::{
    errno::Errno,
    libc,
    unistd::{Pid, setsid},
};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{
    Environment,
    start::Start,
    tag::{ProcessTag, TaggedProcess},
};

/// Starts a process in a session of its own. Blocks.
pub(super) fn spawn(start: Start) -> io::Result<Pid> {
    let Start {
        program,
        arguments,
        cwd,
        env,
        streams: [stdin, stdout, stderr],
        in_a_terminal,
        ..
    } = start;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(cwd)
        .env_clear()
        .envs(env)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    // SAFETY: between fork and exec the closure makes system calls only; it neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            setsid()?;
            if in_a_terminal {
                Errno::result(libc::ioctl(0, libc::TIOCSCTTY as _, 0))?;
            }
            Ok(())
        });
    }
    Ok(Pid::from_raw(command.spawn()?.id().cast_signed()))
}

/// Always fails, since no one can change another process's variables.
pub(super) fn change_tag(_: Pid, _: &ProcessTag) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn limits_and_priorities(_: Pid) -> io::Result<String> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn environment(_: Pid) -> io::Result<Environment> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Does nothing. Seatbelt itself keeps our sockets out of reach, so nothing needs to recognise a confined process.
pub fn label_as_confined() -> io::Result<()> {
    Ok(())
}

pub fn is_confined(_pid: i32) -> bool {
    false
}

/// The live processes that carry one of the tags.
pub(super) fn tagged_processes(tags: &[ProcessTag]) -> impl Iterator<Item = TaggedProcess> {
    let entry = |tag: &ProcessTag| OsString::from(format!("{}={}", ProcessTag::VARIABLE, tag.folder().display()));
    let entries: Vec<_> = tags.iter().map(entry).collect();
    let Ok(mut system) = System::new() else {
        return Vec::new().into_iter();
    };
    let details = ProcessRefreshKind::nothing()
        .with_cpu()
        .with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let found = system
        .processes()
        .values()
        .filter(|process| process.status() != ProcessStatus::Zombie && process.pid().as_u32() != std::process::id())
        .filter(|process| process.environ().iter().any(|entry| entries.contains(entry)))
        .map(|process| TaggedProcess {
            pid: Pid::from_raw(process.pid().as_u32().cast_signed()),
            cpu: Duration::from_millis(process.accumulated_cpu_time()),
        });
    found.collect::<Vec<_>>().into_iter()
}

/// The bytes that a new process could use.
pub fn free_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    Some(system.available_memory())
}
