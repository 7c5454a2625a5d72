//! Confines this process with Linux's namespaces: a user namespace for the right to mount, a mount namespace for the
//! files, and a network namespace for a loopback of the job's own.
//!
//! An attempt's commands share one network namespace, which the supervisor [keeps](super::keeper). It belongs to a user
//! namespace inside pi's, since that is what lets the model's shell, which pi starts, join it.
//!
//! There is no PID namespace. Its first process would take every other with it, so nothing that `setup` starts would
//! live to see the job.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
};

use nix::{
    libc,
    sched::{CloneFlags, setns, unshare},
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, Pid, fork, getegid, geteuid, getpid},
};

use super::{
    Network, Policy, keeper, landlock,
    mounts::{self, failed_at},
};
use crate::process::other_pids_with_our_tag;

/// The number of the capability that mounting and unmounting take.
const CAP_SYS_ADMIN: libc::c_ulong = 21;

/// Applies the policy to this process.
pub(super) fn confine(policy: &mut Policy) -> io::Result<()> {
    let folder = policy.inside(&std::env::current_dir()?);
    enter(policy)?;
    unshare(CloneFlags::CLONE_NEWNS).map_err(failed_at("unshare"))?;
    mounts::arrange(policy)?;
    // The old working folder is on a mount that has been covered.
    std::env::set_current_dir(folder)?;
    // A program that root starts would have the right to undo the mounts. Anyone else's loses it at exec.
    // SAFETY: it takes no pointer.
    nix::Error::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) })?;
    if !policy.is_inner {
        landlock::keep_signals_inside()?;
    }
    Ok(())
}

/// Gives a running process of ours the files of another policy. It arranges a mount namespace as [`confine`] does, and
/// makes a copy of that the root of the process's namespace. The old root goes, with the `/tmp` and the overlays in it.
pub(super) fn move_process(pid: Pid, policy: &mut Policy) -> io::Result<()> {
    let user = foreign_namespace(pid, "user")?;
    let mount_namespace = foreign_namespace(pid, "mnt")?;
    // The tag is checked after the namespaces are opened, so that they cannot be those of a stranger with a reused id.
    if !other_pids_with_our_tag().contains(&pid) {
        return Err(io::Error::other("the process is not ours"));
    }
    setns(user, CloneFlags::CLONE_NEWUSER).map_err(failed_at("setns"))?;
    unshare(CloneFlags::CLONE_NEWNS).map_err(failed_at("unshare"))?;
    mounts::arrange(policy)?;
    let root = mounts::clone_tree(Path::new("/"), false)?;
    setns(mount_namespace, CloneFlags::CLONE_NEWNS).map_err(failed_at("setns"))?;
    mounts::replace_root(&root).map_err(failed_at("pivot_root"))
}

/// Enters the user and network namespaces. One command may use the server that an earlier one left running, so it joins
/// those that the attempt has, if it can.
fn enter(policy: &Policy) -> io::Result<()> {
    let Some(socket) = policy.keeper.as_deref() else {
        return make_namespaces(&policy.network).map(drop);
    };
    let keeper = match keeper::connect(socket) {
        Ok(keeper) => keeper,
        Err(cause) if matches!(policy.network, Network::Own { .. }) => {
            return Err(io::Error::other(format!(
                "cannot reach the supervisor's proxy at {} ({cause}); a worker.wrapper must let commands reach that \
                 folder, or else set sandbox.network = true",
                socket.display()
            )));
        }
        Err(_) => return make_namespaces(&policy.network).map(drop),
    };
    let kept = keeper::receive(keeper.as_fd())?.ok_or_else(|| io::Error::other("the supervisor's proxy is gone"))?;
    if policy.is_pi {
        if let Some(user) = kept.first()
            && let Ok(parent) = parent_of(user)
            && setns(parent, CloneFlags::CLONE_NEWUSER).is_ok()
        {
            return Ok(());
        }
        return new_user_namespace();
    }
    // This fails for the shell of a pi that was started for another job, and so is in a namespace of its own.
    if let Some((user, rest)) = kept.split_first()
        && setns(user, CloneFlags::CLONE_NEWUSER).is_ok()
    {
        for network in rest {
            setns(network, CloneFlags::CLONE_NEWNET).map_err(failed_at("setns"))?;
        }
        return Ok(());
    }
    if !policy.is_inner {
        // The outer user namespace is for the pi that may follow.
        new_user_namespace()?;
    }
    keeper::send(keeper.as_fd(), &make_namespaces(&policy.network)?)
}

/// Enters new namespaces, and returns what the supervisor is to keep: the user namespace, any network namespace, and
/// the sockets that it serves.
fn make_namespaces(network: &Network) -> io::Result<Vec<OwnedFd>> {
    new_user_namespace()?;
    let mut made = vec![File::open("/proc/self/ns/user")?.into()];
    if *network != Network::Machine {
        unshare(CloneFlags::CLONE_NEWNET).map_err(failed_at("unshare"))?;
        enable_loopback().map_err(failed_at("the loopback"))?;
        made.push(File::open("/proc/self/ns/net")?.into());
    }
    if let Network::Own { served } = network {
        for port in served {
            let bind = |address: IpAddr| TcpListener::bind((address, *port)).map(OwnedFd::from);
            made.push(bind(Ipv4Addr::LOCALHOST.into()).map_err(failed_at(format!("port {port}")))?);
            // The kernel may have no IPv6.
            if let Ok(listener) = bind(Ipv6Addr::LOCALHOST.into()) {
                made.push(listener);
            }
        }
    }
    Ok(made)
}

/// Opens the user namespace that holds this one.
fn parent_of(namespace: &OwnedFd) -> nix::Result<OwnedFd> {
    const NS_GET_PARENT: u16 = 0xb702;
    // SAFETY: the request takes no pointer, and returns a new descriptor.
    unsafe {
        let parent = nix::Error::result(libc::ioctl(namespace.as_raw_fd(), NS_GET_PARENT.into()))?;
        Ok(OwnedFd::from_raw_fd(parent))
    }
}

/// Opens a process's namespace of this kind, and fails if we are in that same namespace.
fn foreign_namespace(pid: Pid, kind: &str) -> io::Result<File> {
    let namespace = File::open(format!("/proc/{pid}/ns/{kind}"))?;
    if namespace.metadata()?.ino() == fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() {
        return Err(io::Error::other("it is ours"));
    }
    Ok(namespace)
}

/// Enters a new user namespace, in which we keep our user and group ids.
fn new_user_namespace() -> io::Result<()> {
    let user = geteuid();
    let group = getegid();
    let has_all_ids = if user.is_root() {
        unshare_with_all_ids()?
    } else {
        unshare(CloneFlags::CLONE_NEWUSER).map_err(failed_at("unshare"))?;
        false
    };
    if !has_all_ids {
        let maps = [
            ("setgroups", "deny".into()),
            ("uid_map", format!("{user} {user} 1")),
            ("gid_map", format!("{group} {group} 1")),
        ];
        for (file, text) in maps {
            fs::write(format!("/proc/self/{file}"), text).map_err(failed_at(file))?;
        }
    }
    Ok(())
}

/// Enters a new user namespace with every id mapped, and returns whether the mapping worked. Root needs that, since it
/// works on files of any owner. Only a process that stays outside may write the maps, so a child does.
fn unshare_with_all_ids() -> io::Result<bool> {
    let parent = getpid();
    // The parent writes one byte to this pipe once it is in the new namespace.
    let (reader, mut writer) = io::pipe()?;
    // SAFETY: `main` has not begun, so there is no other thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        drop(writer);
        let mapped = map_all_ids_when_told(parent, reader);
        // SAFETY: it ends the process.
        unsafe { libc::_exit(mapped.is_err().into()) }
    };
    let entered = unshare(CloneFlags::CLONE_NEWUSER)
        .map_err(failed_at("unshare"))
        .and_then(|()| writer.write_all(&[0]));
    drop(writer);

    // The child is reaped whether or not the namespace was made.
    let status = waitpid(child, None)?;
    entered?;
    Ok(status == WaitStatus::Exited(child, 0))
}

/// Waits for a byte from the pipe, and then maps each id of ours to itself in the user namespace of `pid`.
fn map_all_ids_when_told(pid: Pid, mut pipe: io::PipeReader) -> io::Result<()> {
    pipe.read_exact(&mut [0])?;
    for file in ["uid_map", "gid_map"] {
        let mut ranges = String::new();
        // Each line is the first id inside a namespace, the first id outside it, and the number of ids.
        for range in fs::read_to_string(format!("/proc/self/{file}"))?.lines() {
            let parts: Vec<_> = range.split_whitespace().collect();
            let first = parts[0];
            let count = parts[2];
            ranges += &format!("{first} {first} {count}\n");
        }
        fs::write(format!("/proc/{pid}/{file}"), ranges)?;
    }
    Ok(())
}

/// Switches on the loopback of a new network namespace.
fn enable_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: the request is plain data, which the call only reads.
    unsafe {
        let mut request = std::mem::zeroed::<libc::ifreq>();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
        nix::Error::result(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        ))?;
    }
    Ok(())
}
