//! Confines this process with Linux's namespaces: a user namespace for the right to mount, a mount namespace for the
//! files, and a network namespace if there is to be no network.
//!
//! There is no PID namespace. Its first process would take every other with it, so nothing that `setup` starts would
//! live to see the job.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::Path,
};

use nix::{
    libc,
    sched::{CloneFlags, setns, unshare},
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, Pid, fork, getegid, geteuid, getpid},
};

use super::{
    Policy,
    caches::Cache,
    landlock,
    mounts::{self, doing},
};
use crate::adapters::process::kin;

const CAP_SYS_ADMIN: libc::c_ulong = 21;

/// Returns the caches that have no overlay.
pub(super) fn confine(policy: &mut Policy, caches: Vec<Cache>) -> io::Result<Vec<Cache>> {
    let folder = policy.inside(&std::env::current_dir()?);
    enter(policy)?;
    unshare(CloneFlags::CLONE_NEWNS).map_err(doing("unshare"))?;
    let bare = mounts::arrange(policy, caches)?;
    // The old one is on a mount that has been covered.
    std::env::set_current_dir(folder)?;
    // A program that root starts would have the right to undo the mounts. Anyone else's loses it at exec.
    // SAFETY: it takes no pointer.
    nix::Error::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) })?;
    if !policy.is_inner {
        landlock::keep_signals_inside()?;
    }
    Ok(bare)
}

/// Arranges a mount namespace as [`confine`] does, and makes a copy of it the root of that process's namespace. The
/// old root goes, with the `/tmp` and the overlays in it. Returns the caches that have no overlay.
pub(super) fn move_process(pid: Pid, policy: &mut Policy, caches: Vec<Cache>) -> io::Result<Vec<Cache>> {
    let (user, theirs) = (namespace_apart(pid, "user")?, namespace_apart(pid, "mnt")?);
    // Only now, so that the two cannot be those of a stranger who has been given its id.
    if !kin().contains(&pid) {
        return Err(io::Error::other("the process is not ours"));
    }
    setns(user, CloneFlags::CLONE_NEWUSER).map_err(doing("setns"))?;
    unshare(CloneFlags::CLONE_NEWNS).map_err(doing("unshare"))?;
    let bare = mounts::arrange(policy, caches)?;
    let root = mounts::clone(Path::new("/"), false)?;
    setns(theirs, CloneFlags::CLONE_NEWNS).map_err(doing("setns"))?;
    mounts::replace_root(&root).map_err(doing("pivot_root"))?;
    Ok(bare)
}

/// One command may use the server that an earlier one left running, so it joins that one's namespaces.
fn enter(policy: &Policy) -> io::Result<()> {
    let turn = policy.scratch.as_ref().filter(|_| policy.is_inner || !policy.network);
    let turn = turn.map(|scratch| File::open(&scratch.temp)).transpose()?;
    if let Some(turn) = &turn {
        turn.lock()?;
        if kin().into_iter().any(|pid| join(pid, policy.network).is_ok()) {
            return Ok(());
        }
    }
    new_user_namespace()?;
    if !policy.network {
        unshare(CloneFlags::CLONE_NEWNET).map_err(doing("unshare"))?;
        raise_loopback().map_err(doing("the loopback"))?;
    }
    Ok(())
}

/// That process's namespace of this kind, unless we are in it.
fn namespace_apart(pid: Pid, kind: &str) -> io::Result<File> {
    let theirs = File::open(format!("/proc/{pid}/ns/{kind}"))?;
    let is_ours = theirs.metadata()?.ino() == fs::metadata(format!("/proc/self/ns/{kind}"))?.ino();
    if is_ours {
        Err(io::Error::other("it is ours"))
    } else {
        Ok(theirs)
    }
}

fn join(pid: Pid, network: bool) -> io::Result<()> {
    let (user, net) = (
        namespace_apart(pid, "user")?,
        (!network).then(|| namespace_apart(pid, "net")).transpose()?,
    );
    // One that a tool made for itself may know us by another id, and one that is new may have no ids yet.
    let (ids, me) = (
        fs::read_to_string(format!("/proc/{pid}/uid_map"))?,
        geteuid().to_string(),
    );
    if !ids.lines().any(|range| range.split_whitespace().take(2).eq([&me, &me])) {
        return Err(io::Error::other("it has other ids"));
    }
    setns(user, CloneFlags::CLONE_NEWUSER)?;
    Ok(net.map_or(Ok(()), |net| setns(net, CloneFlags::CLONE_NEWNET))?)
}

/// In which we have the ids that we had.
fn new_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    let has_all_ids = if user.is_root() {
        unshare_with_all_ids()?
    } else {
        unshare(CloneFlags::CLONE_NEWUSER)
            .map(|()| false)
            .map_err(doing("unshare"))?
    };
    if !has_all_ids {
        let maps = [
            ("setgroups", "deny".into()),
            ("uid_map", format!("{user} {user} 1")),
            ("gid_map", format!("{group} {group} 1")),
        ];
        for (file, text) in maps {
            fs::write(format!("/proc/self/{file}"), text).map_err(doing(file))?;
        }
    }
    Ok(())
}

/// Root works on files of any owner, so it needs every id. Only a process that stays outside may give it those.
fn unshare_with_all_ids() -> io::Result<bool> {
    let (us, (mut is_unshared, mut unshared)) = (getpid(), io::pipe()?);
    // SAFETY: `main` has not begun, so there is no other thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        drop(unshared);
        let map = |file: &str| {
            let same = |range: &str| {
                let parts: Vec<_> = range.split_whitespace().collect();
                format!("{0} {0} {1}\n", parts[0], parts[2])
            };
            let ranges: String = fs::read_to_string(format!("/proc/self/{file}"))?
                .lines()
                .map(same)
                .collect();
            fs::write(format!("/proc/{us}/{file}"), ranges)
        };
        let mapped = is_unshared
            .read_exact(&mut [0])
            .and_then(|()| map("uid_map"))
            .and_then(|()| map("gid_map"));
        // SAFETY: it ends the process.
        unsafe { libc::_exit(mapped.is_err().into()) }
    };
    let entered = unshare(CloneFlags::CLONE_NEWUSER)
        .map_err(doing("unshare"))
        .and_then(|()| unshared.write_all(&[0]));
    drop(unshared);
    let mapped = waitpid(child, None)?;
    entered.map(|()| mapped == WaitStatus::Exited(child, 0))
}

fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: the request is plain data, which the call only reads.
    unsafe {
        let mut request = std::mem::zeroed::<libc::ifreq>();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
        Ok(nix::Error::result(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        ))
        .map(drop)?)
    }
}
