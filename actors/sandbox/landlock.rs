//! Confines this process with Landlock, which needs no namespace. Its rules only ever allow, so a path is hidden by
//! allowing each of its neighbours, and nothing can be protected inside a writable folder.

use std::{
    collections::BTreeMap,
    fs::FileType,
    io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, NetPort, RestrictionStatus, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, path_beneath_rules,
};
use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Access, Network, Policy};

/// The oldest version of Landlock that we use. It came with Linux 6.2, and before it any file could be truncated.
const OLDEST: i32 = 3;
/// The first version of Landlock that can refuse TCP connections.
const GUARDS_PORTS: i32 = 4;
/// The lowest port that a job's own servers use. The web, ssh and the clouds' metadata services lie below it.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// The first version of Landlock that can keep signals inside the sandbox.
const SCOPES_SIGNALS: i32 = 6;
/// The first version of Landlock that can hide a single Unix socket.
const GUARDS_SOCKETS: i32 = 9;

/// The kernel's version of Landlock, or 0 or less if it has none.
pub(super) fn version() -> i32 {
    const ASK_FOR_THE_VERSION: libc::c_uint = 1;
    // SAFETY: with that flag, the call reads no attributes.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0,
            ASK_FOR_THE_VERSION,
        )
    };
    version.try_into().unwrap_or(0)
}

/// Applies the policy to this process, as far as this version of Landlock allows.
pub(super) fn confine(policy: &Policy, version: i32) -> io::Result<()> {
    if version < OLDEST {
        return Err(io::Error::other(
            "it needs Linux 6.2 or later, with Landlock switched on",
        ));
    }
    let hidden = paths_with(policy, Access::Hidden);
    if restrict(policy, version, &hidden).map_err(io::Error::other)?.ruleset == RulesetStatus::NotEnforced {
        return Err(io::Error::other("the kernel does not enforce it"));
    }
    if version < GUARDS_SOCKETS && hidden.iter().any(|path| has_a_foreign_socket(path)) {
        refuse_local_sockets().map_err(io::Error::other)?;
    }
    Ok(())
}

/// Some rights, and the paths at and below which a command has them.
struct Grant {
    paths: Vec<PathBuf>,
    rights: BitFlags<AccessFs>,
}

/// Builds the policy's rules for files, signals and ports, and puts this process under them.
fn restrict(policy: &Policy, version: i32, hidden: &[PathBuf]) -> Result<RestrictionStatus, RulesetError> {
    let abi = ABI::from(version.min(GUARDS_SOCKETS));
    // Names can be listed anywhere, or the folders above a hidden one could not be.
    let all_rights = AccessFs::from_all(abi) & !(AccessFs::ReadDir | AccessFs::IoctlDev);
    let grants = file_grants(policy, all_rights, hidden);
    let open_ports = if version >= GUARDS_PORTS {
        open_ports(&policy.network)
    } else {
        None
    };

    let mut rules = Ruleset::default().handle_access(all_rights)?;
    if version >= SCOPES_SIGNALS && !policy.is_inner {
        rules = rules.scope(Scope::from_all(abi))?;
    }
    if open_ports.is_some() {
        rules = rules.handle_access(AccessNet::ConnectTcp)?;
    }

    let file_rules = grants
        .iter()
        .flat_map(|grant| path_beneath_rules(&grant.paths, grant.rights));
    let mut created = rules.create()?.add_rules(file_rules)?;
    for port in open_ports.unwrap_or_default() {
        created = created.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }
    created.restrict_self()
}

/// What the policy allows with files: to read, to write, to make locks, and to write to devices.
fn file_grants(policy: &Policy, all_rights: BitFlags<AccessFs>, hidden: &[PathBuf]) -> [Grant; 4] {
    let lock_folders = paths_with(policy, Access::Locks);

    let mut readable = paths_with(policy, Access::Read);
    readable.extend_from_slice(&lock_folders);
    readable.push("/".into());

    let mut writable = paths_with(policy, Access::Write);
    writable.push("/dev/shm".into());

    let devices = entries(Path::new("/dev"))
        .filter(|(path, kind)| kind.is_char_device() || path.ends_with("pts") || path.ends_with("dri"));

    [
        Grant {
            paths: readable
                .into_iter()
                .flat_map(|folder| paths_except(folder, hidden))
                .collect(),
            rights: all_rights & (AccessFs::ReadFile | AccessFs::Execute | AccessFs::ResolveUnix),
        },
        Grant {
            paths: writable,
            rights: all_rights,
        },
        Grant {
            paths: lock_folders,
            rights: AccessFs::MakeDir | AccessFs::RemoveDir,
        },
        Grant {
            paths: devices.map(|(path, _)| path).collect(),
            rights: AccessFs::WriteFile | AccessFs::Truncate,
        },
    ]
}

/// The paths for which the policy has a rule with this access.
fn paths_with(policy: &Policy, wanted: Access) -> Vec<PathBuf> {
    let rules = policy.rules.iter().filter(|(_, access)| **access == wanted);
    rules.map(|(path, _)| path.clone()).collect()
}

/// Whether the path is another program's socket, or a folder with one. Our own sockets turn a confined caller away by
/// themselves.
fn has_a_foreign_socket(path: &Path) -> bool {
    if crate::is_among_our_sockets(path) {
        return false;
    }
    path.metadata().is_ok_and(|file| file.file_type().is_socket()) || entries(path).any(|(_, kind)| kind.is_socket())
}

/// The ports that a command may connect to, or `None` if it may connect to all. Landlock knows no addresses, and its
/// rules can only allow.
fn open_ports(network: &Network) -> Option<Vec<u16>> {
    match network {
        Network::Machine => None,
        Network::Own { .. } | Network::None => Some(Vec::new()),
        Network::Shared { refused, allowed } => {
            let free = (FIRST_UNPRIVILEGED_PORT..=u16::MAX).filter(|port| refused.binary_search(port).is_err());
            Some(free.chain(allowed.iter().copied()).collect())
        }
    }
}

/// Describes for the user what this version of Landlock leaves open.
pub(super) fn gaps(version: i32) -> Vec<&'static str> {
    let mut gaps = vec!["the names of files in your home folder can be listed"];
    if version < GUARDS_PORTS {
        gaps.push("before Linux 6.7 no port can be closed, so a tool that ignores the proxy reaches your servers");
    } else {
        gaps.push("a tool that ignores the proxy reaches UDP, other hosts' ports from 1024 on, and a server that starts after it");
    }
    if version < SCOPES_SIGNALS {
        gaps.push("before Linux 6.12 a job can signal your processes");
    }
    gaps
}

/// Keeps this process's signals inside its sandbox, where the kernel can. `pkill node` then ends nothing of another
/// job's, the user's or ours.
pub(super) fn keep_signals_inside() -> io::Result<()> {
    if version() < SCOPES_SIGNALS {
        return Ok(());
    }
    let restrict = || {
        Ruleset::default()
            .scope(Scope::from_all(ABI::V6))?
            .create()?
            .restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}

fn entries(folder: &Path) -> impl Iterator<Item = (PathBuf, FileType)> + use<> {
    crate::files::entries(folder).filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}

/// The fewest paths that cover all in the folder except what is hidden. A link is covered where it leads.
fn paths_except(folder: PathBuf, hidden: &[PathBuf]) -> Vec<PathBuf> {
    if hidden.contains(&folder) {
        Vec::new()
    } else if hidden.iter().any(|hidden| hidden.starts_with(&folder)) {
        entries(&folder)
            .filter(|(_, kind)| !kind.is_symlink())
            .flat_map(|(path, _)| paths_except(path, hidden))
            .collect()
    } else {
        vec![folder]
    }
}

/// Forbids making any Unix socket, since an older Landlock cannot hide a single one. Pairs of sockets, which serve as
/// pipes, still work.
fn refuse_local_sockets() -> Result<(), seccompiler::Error> {
    let is_local = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_UNIX as u64)?;
    let calls = BTreeMap::from([
        (libc::SYS_socket, vec![SeccompRule::new(vec![is_local])?]),
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    let refusal = SeccompAction::Errno(libc::EACCES.cast_unsigned());
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
