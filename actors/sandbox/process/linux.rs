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
    tag::{ProcessTag, TaggedProcess},
};

/// The hard `RLIMIT_LOCKS` of a process in the sandbox, which it cannot raise again. Every stamp fits under it.
const CONFINED: u64 = 1 << 63;

/// The bound of all stamps. A process has a stamp only if its hard limit is above this.
const LARGEST_STAMP: u64 = 1 << 62;

/// Gives a new child its stamp, its place in line for the out-of-memory killer, and SIGTERM at its parent's death. This
/// runs in the child before exec, so it neither allocates nor locks.
///
/// The stamp is the tag as a number. It goes into `RLIMIT_LOCKS`, which Linux has not enforced since 2.4 and which
/// every descendant inherits. Unlike a variable it survives `env -i`, and servers that overwrite their environment with
/// a title.
pub(super) fn prepare_child(stamp: u64) -> io::Result<()> {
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
        let mut buffer = [0; 8];
        let length = nix::unistd::read(&score, &mut buffer).unwrap_or(0);
        let text = str::from_utf8(&buffer[..length]).unwrap_or_default();
        let inherited = text.trim().parse::<i32>().unwrap_or(0);
        let raised: &[u8] = if inherited < 500 { b"700" } else { b"1000" };
        let _ = nix::unistd::write(score, raised);
    }
    Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)
}

/// Replaces the stamp of a running process.
pub(super) fn change_tag(pid: Pid, tag: &ProcessTag) -> io::Result<()> {
    let old = locks_limit(pid.as_raw()).filter(|limit| limit.rlim_max > LARGEST_STAMP);
    let new = libc::rlimit {
        rlim_cur: tag.stamp(),
        ..old.ok_or(io::ErrorKind::Unsupported)?
    };
    // SAFETY: with no place for the old limit, the call only reads `new`, which outlives it.
    let changed = unsafe { libc::prlimit(pid.as_raw(), libc::RLIMIT_LOCKS, &raw const new, ptr::null_mut()) };
    nix::Error::result(changed)?;
    Ok(())
}

/// Describes the limits and priorities of a process, which another process of the same user can change and which its
/// children inherit. The text serves only for comparing.
pub(super) fn limits_and_priorities(pid: Pid) -> io::Result<String> {
    let read = || {
        let process = Process::new(pid.as_raw())?;
        let mut limits = process.limits()?;
        // Two limits must not count: that on file locks holds the stamp, and Node raises that on open files by itself.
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

/// The variables that a process was started with.
pub(super) fn environment(pid: Pid) -> io::Result<Environment> {
    let variables = Process::new(pid.as_raw()).and_then(|process| process.environ());
    Ok(variables.map_err(io::Error::other)?.into_iter().collect())
}

/// Lowers this process's hard `RLIMIT_LOCKS`, by which [`is_confined`] knows it. The sandbox calls this before its
/// command.
pub fn label_as_confined() -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
    let hard = if hard > CONFINED {
        CONFINED
    } else {
        hard.saturating_sub(1)
    };
    Ok(setrlimit(Resource::RLIMIT_LOCKS, soft.min(hard), hard)?)
}

/// Whether the process is in a sandbox that we are not in. A process whose id is 0 here lives in another PID namespace,
/// and is none of our descendants.
pub fn is_confined(pid: i32) -> bool {
    if pid == 0 {
        return false;
    }
    match (locks_limit(pid), locks_limit(0)) {
        (Some(process_limit), Some(our_limit)) => process_limit.rlim_max < our_limit.rlim_max,
        _ => true,
    }
}

/// The other live processes that have this process's tag.
pub fn other_pids_with_our_tag() -> Vec<Pid> {
    let tag = std::env::var_os(ProcessTag::VARIABLE).map(|folder| ProcessTag::of(folder.as_ref()));
    tagged_processes(tag.as_slice()).map(|process| process.pid).collect()
}

/// The `RLIMIT_LOCKS` of a process, where 0 stands for this one.
fn locks_limit(pid: i32) -> Option<libc::rlimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: with no new limit given, the call only writes to `limit`, which outlives it.
    let result = unsafe { libc::prlimit(pid, libc::RLIMIT_LOCKS, ptr::null(), &raw mut limit) };
    (result == 0).then_some(limit)
}

/// The live processes that carry one of the tags.
pub(super) fn tagged_processes(tags: &[ProcessTag]) -> impl Iterator<Item = TaggedProcess> {
    let entries = crate::files::entries(Path::new("/proc"));
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    pids.filter(|pid| pid.cast_unsigned() != std::process::id() && has_one_of_the_tags(*pid, tags))
        .filter_map(live_process)
}

/// The process with its CPU time, unless it is gone or only waits to be reaped.
fn live_process(pid: i32) -> Option<TaggedProcess> {
    let stat = Process::new(pid).ok()?.stat().ok()?;
    let is_a_zombie = stat.state == 'Z';
    if is_a_zombie {
        return None;
    }
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned();
    Some(TaggedProcess {
        pid: Pid::from_raw(pid),
        cpu: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()),
    })
}

fn has_one_of_the_tags(pid: i32, tags: &[ProcessTag]) -> bool {
    if let Some(limit) = locks_limit(pid).filter(|limit| limit.rlim_max > LARGEST_STAMP) {
        return tags.iter().any(|tag| tag.stamp() == limit.rlim_cur);
    }
    // Under a lowered hard limit the stamp does not fit, and the variable is all there is.
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    for entry in environment.split(|byte| *byte == 0) {
        if let Some(rest) = entry.strip_prefix(ProcessTag::VARIABLE.as_bytes())
            && let Some(folder) = rest.strip_prefix(b"=")
        {
            return tags.iter().any(|tag| tag.folder().as_os_str().as_bytes() == folder);
        }
    }
    false
}

/// The bytes that a new process could use: what the machine has free, or its control group, if that is less.
pub fn free_memory() -> Option<u64> {
    let machine = Meminfo::current().ok()?.mem_available?;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let our_group = groups
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))
        .unwrap_or_default();

    let mut free = machine;
    for group in Path::new(our_group).ancestors() {
        if let Some(free_in_group) = free_in(&Path::new("/sys/fs/cgroup").join(group)) {
            free = free.min(free_in_group);
        }
    }
    Some(free)
}

/// The bytes that a control group may still use, if it has a limit. Its file cache counts as free.
fn free_in(group: &Path) -> Option<u64> {
    let read = |file| fs::read_to_string(group.join(file)).ok();
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let max = number(&read("memory.max")?)?;
    let used = number(&read("memory.current")?)?;
    let cache = read("memory.stat")?
        .lines()
        .find_map(|line| number(line.strip_prefix("file ")?))?;
    Some(max.saturating_sub(used.saturating_sub(cache)))
}
