//! What only Linux can do or say about processes.

use std::{fs, io, os::unix::ffi::OsStrExt, path::Path, ptr, time::Duration};

use nix::{
    fcntl::{OFlag, open},
    libc,
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::Signal,
        stat::Mode,
    },
    unistd::Pid,
};
use procfs::{
    Current, Meminfo,
    process::{LimitValue, Process},
};

use super::{
    Environment,
    sweep::{Marked, ProcessTag},
};

/// The hard limit of a process in the sandbox, which it cannot raise again. Every stamp fits under it.
const CONFINED: u64 = 1 << 63;

/// A process has a stamp only if its hard limit is above this.
const LARGEST_STAMP: u64 = 1 << 62;

/// Runs in the child, before exec, so it neither allocates nor locks.
///
/// The stamp goes into `RLIMIT_LOCKS`, which Linux has not enforced since 2.4 and which every descendant inherits.
/// Unlike a variable it survives `env -i`, and servers that overwrite their environment with a title.
pub(super) fn adopt(stamp: u64) -> io::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
    if stamp <= hard {
        setrlimit(Resource::RLIMIT_LOCKS, stamp, hard)?;
    }
    // When memory runs out, the kernel should end a child, whose job is tried again, and not the supervisor.
    if let Ok(score) = open(
        c"/proc/self/oom_score_adj",
        OFlag::O_RDWR | OFlag::O_CLOEXEC,
        Mode::empty(),
    ) {
        let mut ours = [0; 8];
        let length = nix::unistd::read(&score, &mut ours).unwrap_or(0);
        let ours = str::from_utf8(&ours[..length])
            .ok()
            .and_then(|ours| ours.trim().parse::<i32>().ok());
        let _ = nix::unistd::write(score, if ours < Some(500) { &b"700"[..] } else { b"1000" });
    }
    Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)
}

pub(super) fn change_mark(pid: Pid, mark: &ProcessTag) -> io::Result<()> {
    let old = locks_limit(pid.as_raw()).filter(|limit| limit.rlim_max > LARGEST_STAMP);
    let new = libc::rlimit {
        rlim_cur: mark.stamp(),
        ..old.ok_or(io::ErrorKind::Unsupported)?
    };
    // SAFETY: with no place for the old limit, the call only reads `new`, which outlives it.
    let changed = unsafe { libc::prlimit(pid.as_raw(), libc::RLIMIT_LOCKS, &raw const new, ptr::null_mut()) };
    Ok(nix::Error::result(changed).map(drop)?)
}

/// What another process of the same user can change about it, and its children inherit. Two such texts are only compared.
pub(super) fn conditions(pid: Pid) -> io::Result<String> {
    let read = || {
        let process = Process::new(pid.as_raw())?;
        let mut limits = process.limits()?;
        // One holds the stamp, and Node raises the other by itself.
        limits.max_file_locks = limits.max_cpu_time;
        if let LimitValue::Value(files) = &mut limits.max_open_files.soft_limit {
            *files = (*files).min(1024);
        }
        let scheduling = (
            process.stat().map(|stat| (stat.nice, stat.policy))?,
            process.status()?.cpus_allowed,
        );
        procfs::ProcResult::Ok(format!("{limits:?} {scheduling:?} {}", process.oom_score_adj()?))
    };
    read().map_err(io::Error::other)
}

pub(super) fn environment(pid: Pid) -> io::Result<Environment> {
    let variables = Process::new(pid.as_raw()).and_then(|process| process.environ());
    Ok(variables.map_err(io::Error::other)?.into_iter().collect())
}

/// Runs in the sandbox, before its command.
pub fn mark_as_confined() -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
    let hard = if hard > CONFINED {
        CONFINED
    } else {
        hard.saturating_sub(1)
    };
    Ok(setrlimit(Resource::RLIMIT_LOCKS, soft.min(hard), hard)?)
}

/// Whether the process is in a sandbox that we are not in. One that has no id here is none of our descendants.
pub fn is_confined(pid: i32) -> bool {
    pid != 0
        && locks_limit(pid)
            .zip(locks_limit(0))
            .is_none_or(|(theirs, ours)| theirs.rlim_max < ours.rlim_max)
}

/// The other live processes that have this one's mark.
pub fn other_pids_with_our_tag() -> Vec<Pid> {
    let mark = std::env::var_os(ProcessTag::VARIABLE).map(|folder| ProcessTag::of(folder.as_ref()));
    marked(mark.as_slice()).map(|process| process.pid).collect()
}

fn locks_limit(pid: i32) -> Option<libc::rlimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: with no new limit given, the call only writes to `limit`, which outlives it.
    (unsafe { libc::prlimit(pid, libc::RLIMIT_LOCKS, ptr::null(), &raw mut limit) } == 0).then_some(limit)
}

/// The live processes that carry one of the marks.
pub(super) fn marked(marks: &[ProcessTag]) -> impl Iterator<Item = Marked> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    pids.filter(|pid| pid.cast_unsigned() != std::process::id() && is_marked(*pid, marks))
        .filter_map(|pid| {
            let stat = Process::new(pid)
                .and_then(|process| process.stat())
                .ok()
                .filter(|stat| stat.state != 'Z')?;
            let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned();
            Some(Marked {
                pid: Pid::from_raw(pid),
                cpu: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()),
            })
        })
}

fn is_marked(pid: i32, marks: &[ProcessTag]) -> bool {
    if let Some(limit) = locks_limit(pid).filter(|limit| limit.rlim_max > LARGEST_STAMP) {
        return marks.iter().any(|mark| mark.stamp() == limit.rlim_cur);
    }
    // Under a lowered hard limit the stamp does not fit, and the variable is all there is.
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let value = |entry: &'_ [u8]| {
        Some(
            entry
                .strip_prefix(ProcessTag::VARIABLE.as_bytes())?
                .strip_prefix(b"=")?
                .to_vec(),
        )
    };
    let folder = environment.split(|byte| *byte == 0).find_map(value);
    folder.is_some_and(|folder| marks.iter().any(|mark| mark.folder().as_os_str().as_bytes() == folder))
}

/// The bytes that a new process could use: what the machine has free, or its control group, if that is less.
pub fn free_memory() -> Option<u64> {
    let machine = Meminfo::current().ok()?.mem_available?;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = Path::new(
        groups
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .unwrap_or_default(),
    );
    Some(
        group
            .ancestors()
            .filter_map(|group| free_in(&Path::new("/sys/fs/cgroup").join(group)))
            .fold(machine, u64::min),
    )
}

fn free_in(group: &Path) -> Option<u64> {
    let read = |file| fs::read_to_string(group.join(file)).ok();
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let (max, used) = (number(&read("memory.max")?)?, number(&read("memory.current")?)?);
    let cache = read("memory.stat")?
        .lines()
        .find_map(|line| number(line.strip_prefix("file ")?))?;
    Some(max.saturating_sub(used.saturating_sub(cache)))
}
