//! What only Linux can do or say about processes.

use std::{fs, io, os::unix::ffi::OsStrExt, path::Path, ptr, time::Duration};

use nix::{
    libc,
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::Signal,
    },
    unistd::Pid,
};
use procfs::{Current, Meminfo, process::Process};

use super::sweep::{Mark, Marked};

/// Runs in the child, before exec.
///
/// The stamp goes into `RLIMIT_LOCKS`, which Linux has not enforced since 2.4 and which every descendant inherits.
/// Unlike a variable it survives `env -i`, and servers that overwrite their environment with a title.
pub(super) fn adopt(stamp: u64) -> io::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
    if stamp <= hard {
        setrlimit(Resource::RLIMIT_LOCKS, stamp, hard)?;
    }
    Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)
}

/// The live processes that carry one of the marks.
pub(super) fn marked(marks: &[Mark]) -> impl Iterator<Item = Marked> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    pids.filter(|pid| pid.cast_unsigned() != std::process::id() && is_marked(*pid, marks)).filter_map(|pid| {
        let stat = Process::new(pid).and_then(|process| process.stat()).ok().filter(|stat| stat.state != 'Z')?;
        let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned();
        Some(Marked { pid: Pid::from_raw(pid), cpu: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()) })
    })
}

fn is_marked(pid: i32, marks: &[Mark]) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: with no new limit given, the call only writes to `limit`, which outlives it.
    let readable = unsafe { libc::prlimit(pid, libc::RLIMIT_LOCKS, ptr::null(), &raw mut limit) } == 0;
    if readable && limit.rlim_max == libc::RLIM_INFINITY {
        return marks.iter().any(|mark| mark.stamp() == limit.rlim_cur);
    }
    // Under a lowered hard limit the stamp does not fit, and the variable is all there is.
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let value = |entry: &'_ [u8]| Some(entry.strip_prefix(Mark::VARIABLE.as_bytes())?.strip_prefix(b"=")?.to_vec());
    let folder = environment.split(|byte| *byte == 0).find_map(value);
    folder.is_some_and(|folder| marks.iter().any(|mark| mark.folder().as_os_str().as_bytes() == folder))
}

/// The bytes that a new process could use: what the machine has free, or its control group, if that is less.
pub(crate) fn free_memory() -> Option<u64> {
    let machine = Meminfo::current().ok()?.mem_available?;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    Some(
        group.ancestors().filter_map(|group| free_in(&Path::new("/sys/fs/cgroup").join(group))).fold(machine, u64::min),
    )
}

fn free_in(group: &Path) -> Option<u64> {
    let read = |file| fs::read_to_string(group.join(file)).ok();
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let (max, used) = (number(&read("memory.max")?)?, number(&read("memory.current")?)?);
    let cache = read("memory.stat")?.lines().find_map(|line| number(line.strip_prefix("file ")?))?;
    Some(max.saturating_sub(used.saturating_sub(cache)))
}
