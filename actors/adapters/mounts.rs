//! Tells a network file system, where SQLite's write-ahead log is unsafe, from a local one.

use std::path::Path;

/// The kinds of network file system, separated by spaces.
const ON_A_NETWORK: &str =
    "nfs nfs4 cifs smb3 smbfs afpfs afs webdav ceph lustre gpfs beegfs glusterfs sshfs s3fs gcsfuse rclone";

/// The kind of network file system that the path is on, if it is on one.
pub fn network_file_system(path: &Path) -> Option<String> {
    file_system(path).filter(|kind| is_on_a_network(kind))
}

fn is_on_a_network(kind: &str) -> bool {
    ON_A_NETWORK
        .split(' ')
        .any(|known| known == kind.trim_start_matches("fuse."))
}

#[cfg(target_os = "linux")]
fn file_system(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?;
    let around = mounts.into_iter().filter(|mount| path.starts_with(&mount.mount_point));
    around
        .max_by_key(|mount| mount.mount_point.as_os_str().len())
        .map(|mount| mount.fs_type)
}

#[cfg(not(target_os = "linux"))]
fn file_system(path: &Path) -> Option<String> {
    Some(nix::sys::statfs::statfs(path).ok()?.filesystem_type_name().to_owned())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_counts_and_only_known_kinds_are_on_a_network() {
        assert_eq!(file_system("/proc/self".as_ref()).unwrap(), "proc");
        assert_eq!(
            ["nfs4", "fuse.sshfs", "ext4", "fuse.portal"].map(is_on_a_network),
            [true, true, false, false]
        );
    }
}
