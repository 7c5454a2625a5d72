//! Arranges a new mount namespace by a policy. First each tree that is to be shown is cloned, then all is made
//! read-only, and then the clones are attached from the root down.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    ffi::{CStr, CString},
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use nix::libc;
use rustix::{
    fs::CWD,
    mount::{
        MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_change,
        move_mount, open_tree, unmount,
    },
};

use super::{Access, MountedTree, Policy, Substitute, scratch::OVERLAY_WORK_FOLDER};
use crate::files::{self, entries};

/// The most entries of the machine's `/tmp` that a command is shown, beyond those that it needs. Each costs a folder on
/// disk and a mount, and some machines have thousands.
const MOST_SHOWN_OF_TMP: usize = 16;

/// What is to be attached at one path.
enum Mount {
    /// A detached copy of a file or folder, with the mounts below it.
    Tree(OwnedFd),
    /// A detached copy of a folder of the command's own, which takes the place of the machine's.
    OwnFolder(OwnedFd),
    /// An empty folder, which hides what is there.
    EmptyFolder,
    /// A `/dev/shm` of the command's own.
    SharedMemory,
    /// A symbolic link with this target.
    Link(PathBuf),
}

impl Mount {
    /// Whether the mount shows none of the machine's files, so that a mount below it needs its mount point made.
    fn is_of_our_making(&self) -> bool {
        matches!(self, Self::OwnFolder(_) | Self::EmptyFolder | Self::SharedMemory)
    }
}

/// Makes this process's mount namespace show the files as the policy says.
pub(super) fn arrange(policy: &mut Policy) -> io::Result<()> {
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC).map_err(failed_at("mount"))?;
    if !policy.is_inner {
        add_system_rules(policy);
    }
    let mounts = prepare_mounts(policy)?;

    if !policy.is_inner && policy.access(Path::new("/")) != Access::Write {
        make_read_only(CWD, c"/", libc::AT_RECURSIVE).map_err(failed_at("mount_setattr"))?;
    }
    attach_all(&mounts, policy)
}

/// Prepares every mount that the policy needs, by the path at which it is to be attached.
fn prepare_mounts(policy: &Policy) -> io::Result<BTreeMap<PathBuf, Mount>> {
    let mut mounts = BTreeMap::new();
    if !policy.is_inner {
        mounts.extend(private_tmp(policy)?);
        let is_in_use = policy.rules.keys().any(|path| path.starts_with("/dev/shm"));
        if !is_in_use && Path::new("/dev/shm").is_dir() {
            mounts.insert("/dev/shm".into(), Mount::SharedMemory);
        }
    }
    let tmp = files::real(Path::new("/tmp"));
    let replaced_tmp = mounts.contains_key(&tmp).then_some(tmp.as_path());
    for (path, access) in with_implied_rules(policy) {
        // A path that has just gone needs no rule.
        if needs_a_mount(policy, &path, access, replaced_tmp)
            && let Some(mount) = files::if_present(access_mount(&path, access)).map_err(failed_at(path.display()))?
        {
            mounts.insert(policy.inside(&path), mount);
        }
    }
    if let Some(tree) = &policy.tree {
        mounts.insert(
            tree.aside.parent().unwrap_or(&tree.aside).to_owned(),
            Mount::EmptyFolder,
        );
        if let Some(layer) = &tree.layer {
            mount_overlay(layer, &tree.folder, policy, &tree.folder).map_err(failed_at("the tree's overlay"))?;
            mounts.insert(tree.checkout.clone(), Mount::Tree(clone_tree(&tree.folder, false)?));
        }
    }
    // A folder comes after those that lie in it, so that each overlay is laid over the user's own files.
    for (path, substitute) in policy.substitutes.iter().rev() {
        if let Some(mount) =
            files::if_present(substitute_mount(substitute, path, policy)).map_err(failed_at(path.display()))?
        {
            mounts.insert(policy.inside(path), mount);
        }
    }
    Ok(mounts)
}

/// Whether a rule takes a mount of its own. `replaced_tmp` is the path of `/tmp`, if the command gets a private one.
fn needs_a_mount(policy: &Policy, path: &Path, access: Access, replaced_tmp: Option<&Path>) -> bool {
    // Nothing can be mounted over the root, and where `/tmp` is replaced, a rule to read it is met already.
    if policy.substitutes.contains_key(path) || path.parent().is_none() || Some(path) == replaced_tmp {
        return false;
    }
    // A private `/tmp` leaves out a hidden entry anyway, and each supervisor on the machine has one there. Such an
    // entry needs a mount only as the place for deeper rules.
    if access == Access::Hidden && path.parent() == replaced_tmp {
        return policy
            .rules
            .keys()
            .any(|other| other != path && other.starts_with(path));
    }
    true
}

/// Attaches the mounts from the root down, and then makes those that hide a folder read-only.
///
/// Other programs change the machine's files meanwhile. A mount point is therefore made only in a folder of our own
/// making. Anywhere else, a path that is missing has just gone, and needs no mount.
fn attach_all(mounts: &BTreeMap<PathBuf, Mount>, policy: &Policy) -> io::Result<()> {
    let mut attached: BTreeMap<&Path, &Mount> = BTreeMap::new();
    for (path, what) in mounts {
        let mount_above = path.ancestors().find_map(|folder| attached.get(folder));
        if mount_above.is_some_and(|above| above.is_of_our_making()) {
            make_mount_point(what, path).map_err(failed_at(path.display()))?;
        }
        let was_there = files::if_present(attach(what, path)).map_err(failed_at(path.display()))?;
        if was_there.is_some() {
            attached.insert(path, what);
        }
    }
    if let Some(tree) = &policy.tree {
        for path in &tree.shared {
            files::if_present(show_shared_path(tree, path)).map_err(failed_at(path.display()))?;
        }
    }
    for (path, what) in attached {
        if matches!(what, Mount::EmptyFolder) {
            let name = CString::new(path.as_os_str().as_encoded_bytes())?;
            files::if_present(make_read_only(CWD, &name, 0)).map_err(failed_at(path.display()))?;
        }
    }
    Ok(())
}

/// Prepares the mount that shows a substitute at `path`.
fn substitute_mount(substitute: &Substitute, path: &Path, policy: &Policy) -> io::Result<Mount> {
    match substitute {
        Substitute::Link(target) => Ok(Mount::Link(target.clone())),
        Substitute::File(file) => clone_tree(file, true).map(Mount::Tree),
        Substitute::Folder(folder) => clone_tree(folder, false).map(Mount::OwnFolder),
        Substitute::Overlay { upper, is_a_cache } => match mount_overlay(path, upper, policy, path) {
            Ok(()) => clone_tree(path, false).map(Mount::Tree),
            Err(_) if *is_a_cache => clone_tree(upper, false).map(Mount::OwnFolder),
            Err(_) => clone_tree(path, true).map(Mount::Tree),
        },
    }
}

/// Shows a shared path of the user's checkout inside the job's tree. By now the checkout is at `aside`, with all the
/// rules that hold in it, so the path is mounted from there.
fn show_shared_path(tree: &MountedTree, path: &Path) -> io::Result<()> {
    let real = tree.inside(path);
    // A file that had to be made as a mount point would count as the job's work.
    if real.is_dir() || real.is_file() && path.is_file() {
        let mount = Mount::Tree(clone_tree(&real, false)?);
        make_mount_point(&mount, path)?;
        attach(&mount, path)?;
    }
    Ok(())
}

/// Adds the rules for `/proc` and the disks. Nested namespaces need to write in `/proc`, and root must be kept from the
/// kernel's settings and from the disks.
fn add_system_rules(policy: &mut Policy) {
    policy.rules.insert("/proc".into(), Access::Write);
    if nix::unistd::geteuid().is_root() {
        policy.rules.insert("/proc/sys".into(), Access::Read);
        policy.rules.insert("/proc/sysrq-trigger".into(), Access::Read);
        for device in entries(Path::new("/dev")) {
            if device.file_type().is_ok_and(|kind| kind.is_block_device()) {
                policy.rules.insert(device.path(), Access::Hidden);
            }
        }
    }
}

/// The policy's rules, and the further ones that it takes to enforce them with mounts.
fn with_implied_rules(policy: &Policy) -> BTreeMap<PathBuf, Access> {
    let mut rules = policy.rules.clone();
    for (path, access) in &policy.rules {
        if *access == Access::Locks {
            for entry in entries(path).map(|entry| entry.path()) {
                let is_a_lock = entry.extension().is_some_and(|extension| extension == "lock");
                if !is_a_lock && !entry.is_symlink() {
                    rules.entry(entry).or_insert(Access::Read);
                }
            }
        }
        // A mount point cannot be renamed, but the folder that it lies in can, unless that is one too.
        let between = path
            .ancestors()
            .skip(1)
            .take_while(|folder| !policy.rules.contains_key(*folder));
        for folder in between {
            if *access != Access::Write && policy.access(folder) == Access::Write {
                rules.insert(folder.to_owned(), Access::Write);
            }
        }
    }
    rules
}

/// Prepares the mount that gives `path` this access.
fn access_mount(path: &Path, access: Access) -> io::Result<Mount> {
    match access {
        Access::Write | Access::Locks => clone_tree(path, false).map(Mount::Tree),
        Access::Read => clone_tree(path, true).map(Mount::Tree),
        Access::Hidden if path.metadata()?.is_dir() => Ok(Mount::EmptyFolder),
        Access::Hidden => clone_tree(Path::new("/dev/null"), true).map(Mount::Tree),
    }
}

/// Prepares a folder of the attempt's own as `/tmp`. The machine's entries show in it, read-only: those that the
/// command needs, and the newest of the rest.
fn private_tmp(policy: &Policy) -> io::Result<Vec<(PathBuf, Mount)>> {
    let tmp = files::real(Path::new("/tmp"));
    let Some(scratch) = &policy.scratch else {
        return Ok(Vec::new());
    };
    if policy.access(&tmp) != Access::Read {
        return Ok(Vec::new());
    }
    let own = scratch.slash_tmp();
    fs::create_dir_all(&own)?;
    if own.is_symlink() {
        return Err(io::Error::other(format!("{} has become a link", own.display())));
    }
    let mut named = named_paths(policy);
    named.retain(|path| path.starts_with(&tmp));
    let command_line = fs::read("/proc/self/cmdline")?;
    let is_needed = |path: &Path| {
        named.iter().any(|named| named.starts_with(path))
            || memchr::memmem::find(&command_line, path.as_os_str().as_encoded_bytes()).is_some()
    };
    let visible = entries(&tmp).filter(|entry| policy.access(&entry.path()) != Access::Hidden);
    let mut shown: Vec<_> = visible
        .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
        .collect();
    shown.sort_by_cached_key(|(path, file)| (!is_needed(path), Reverse(file.ctime())));
    let mut mounts = vec![(tmp.clone(), Mount::OwnFolder(clone_tree(&own, false)?))];
    for (position, (path, file)) in shown.into_iter().enumerate() {
        let place = own.join(path.file_name().unwrap_or_default());
        // What an earlier command wrote there under the same name comes first.
        let is_taken = is_written_by_a_command(&place, &file);
        if position >= MOST_SHOWN_OF_TMP && !is_needed(&path) {
            break;
        } else if file.is_symlink() {
            let _ = fs::read_link(&path).and_then(|target| std::os::unix::fs::symlink(target, place));
        } else if !is_taken && let Ok(tree) = clone_tree(&path, true) {
            mounts.push((path, Mount::Tree(tree)));
        }
    }
    Ok(mounts)
}

/// The paths that a command is told of: in its variables, as its working folder, or by a rule that shows them.
fn named_paths(policy: &Policy) -> Vec<PathBuf> {
    let mut named = Vec::new();
    for (_, value) in std::env::vars_os() {
        named.extend(std::env::split_paths(&value));
    }
    if let Ok(cwd) = std::env::current_dir() {
        named.extend(std::env::split_paths(&cwd));
    }
    for (path, access) in &policy.rules {
        if *access != Access::Hidden {
            named.push(path.clone());
        }
    }
    named
}

/// Whether `place` in a private `/tmp` holds more than an empty mount point for the machine's entry of that name.
fn is_written_by_a_command(place: &Path, machines_entry: &fs::Metadata) -> bool {
    let Ok(there) = place.symlink_metadata() else {
        return false;
    };
    let is_of_another_kind = there.is_dir() != machines_entry.is_dir();
    let has_content = there.is_file() && there.len() > 0;
    is_of_another_kind || has_content || entries(place).next().is_some()
}

/// Shows `upper` over `lower` at `target`. Every change goes to `upper`, which lies on the disk of the policy's caches.
fn mount_overlay(lower: &Path, upper: &Path, policy: &Policy, target: &Path) -> io::Result<()> {
    let caches = policy.scratch.as_ref().and_then(|scratch| scratch.caches.as_ref());
    let workings = caches
        .ok_or_else(|| io::Error::other("an overlay needs a working folder"))?
        .join(OVERLAY_WORK_FOLDER);
    let lower = File::open(lower)?;
    // A `volatile` mount, which does not flush the whole disk as it ends, cannot use its working folder twice.
    let working = workings.join(format!("{:016x}", fastrand::u64(..)));
    let create_and_open = |folder: &Path| {
        fs::create_dir_all(folder)?;
        File::open(folder)
    };
    let upper = create_and_open(upper)?;
    let working = create_and_open(&working)?;
    // By descriptor, since a comma or a colon in a path would be syntax.
    let [lower, upper, working] =
        [&lower, &upper, &working].map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let options = CString::new(format!(
        "lowerdir={lower},upperdir={upper},workdir={working},userxattr,volatile"
    ))?;
    Ok(mount("overlay", target, "overlay", MountFlags::empty(), &*options)?)
}

/// Makes `tree` the root for every process of this mount namespace. Each keeps its working folder, wherever that is.
pub(super) fn replace_root(tree: &OwnedFd) -> io::Result<()> {
    move_mount(tree, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    nix::unistd::fchdir(tree)?;
    // With one folder as both, the old root ends up on top of the new one, from where it can be taken off.
    nix::unistd::pivot_root(".", ".")?;
    Ok(unmount(".", UnmountFlags::DETACH)?)
}

/// Makes a detached copy of the mounts at and below a path.
pub(super) fn clone_tree(path: &Path, read_only: bool) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(CWD, path, flags)?;
    if read_only {
        make_read_only(tree.as_fd(), c"", libc::AT_EMPTY_PATH | libc::AT_RECURSIVE)?;
    }
    Ok(tree)
}

/// Makes the folder or the empty file on which a mount is to be attached, or the link that `what` stands for. Another
/// command of the same attempt may have made it already, or may be doing so.
fn make_mount_point(what: &Mount, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let made = match what {
        Mount::Link(target) => std::os::unix::fs::symlink(target, path),
        Mount::Tree(tree) if !File::from(tree.try_clone()?).metadata()?.is_dir() => File::create_new(path).map(drop),
        _ => fs::create_dir(path),
    };
    match made {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Attaches a mount at a path that is there.
fn attach(what: &Mount, path: &Path) -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    match what {
        Mount::Tree(tree) | Mount::OwnFolder(tree) => {
            move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        }
        Mount::EmptyFolder => mount("hidden", path, "tmpfs", flags, c"mode=0700")?,
        Mount::SharedMemory => mount("shm", path, "tmpfs", flags, c"mode=1777")?,
        Mount::Link(_) => {}
    }
    Ok(())
}

/// Makes the mount at `path`, which starts at the descriptor `from`, read-only. `flags` are those of
/// `mount_setattr(2)`.
fn make_read_only(from: BorrowedFd<'_>, path: &CStr, flags: libc::c_int) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the call only reads the path and `change`, which outlive it.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            from.as_raw_fd(),
            path.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    nix::Error::result(result)?;
    Ok(())
}

/// Gives a function that puts the name of a step in front of that step's error.
pub(super) fn failed_at<E: Into<io::Error>>(what: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |cause| io::Error::other(format!("{what}: {}", cause.into()))
}
