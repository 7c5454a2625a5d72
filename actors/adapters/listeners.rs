//! Asks the system which servers are listening on this machine. All of it blocks.

use std::{collections::BTreeSet, path::PathBuf};

use super::process::{ProcessTag, pids_with_tags};

/// The TCP ports on which some process listens, other than a process with one of these tags.
#[cfg(target_os = "linux")]
pub fn ports(except: &[ProcessTag]) -> BTreeSet<u16> {
    use procfs::{
        net::{TcpState, tcp, tcp6},
        process::{FDTarget, Process},
    };
    let mut listening: Vec<_> = [tcp(), tcp6()].into_iter().flatten().flatten().collect();
    listening.retain(|socket| socket.state == TcpState::Listen);
    for pid in pids_with_tags(except) {
        let files = Process::new(pid.as_raw()).and_then(|process| process.fd());
        for file in files.into_iter().flatten().flatten() {
            listening.retain(|socket| file.target != FDTarget::Socket(socket.inode));
        }
    }
    listening.iter().map(|socket| socket.local_address.port()).collect()
}

/// The TCP ports on which some process of this user listens, other than a process with one of these tags.
#[cfg(not(target_os = "linux"))]
pub fn ports(except: &[ProcessTag]) -> BTreeSet<u16> {
    let own: Vec<_> = pids_with_tags(except).iter().map(|pid| format!("p{pid}")).collect();
    let mut lsof = std::process::Command::new("/usr/sbin/lsof");
    let listed = lsof.args(["-nP", "-iTCP", "-sTCP:LISTEN", "-Fpn"]).output();
    let mut ports = BTreeSet::new();
    let mut is_own = false;
    // A line with a process's id comes before the lines with its addresses.
    for line in String::from_utf8_lossy(&listed.map(|output| output.stdout).unwrap_or_default()).lines() {
        if line.starts_with('p') {
            is_own = own.iter().any(|own| own == line);
        } else if !is_own && let Some((_, port)) = line.rsplit_once(':') {
            ports.extend(port.parse::<u16>().ok());
        }
    }
    ports
}

/// The paths of the Unix sockets that some process has bound.
#[cfg(target_os = "linux")]
pub fn unix_sockets() -> BTreeSet<PathBuf> {
    let sockets = procfs::net::unix().unwrap_or_default();
    let paths = sockets.into_iter().filter_map(|socket| socket.path);
    paths.filter(|path| path.is_absolute()).collect()
}

/// An empty list. Seatbelt's profile closes all Unix sockets, so it needs none of their paths.
#[cfg(not(target_os = "linux"))]
pub fn unix_sockets() -> BTreeSet<PathBuf> {
    BTreeSet::new()
}

/// The addresses of this machine's own interfaces.
pub fn own_addresses() -> std::io::Result<Vec<std::net::IpAddr>> {
    let mut own = Vec::new();
    for address in nix::ifaddrs::getifaddrs()?.filter_map(|interface| interface.address) {
        if let Some(address) = address.as_sockaddr_in() {
            own.push(std::net::IpAddr::V4(address.ip()));
        }
        if let Some(address) = address.as_sockaddr_in6() {
            own.push(std::net::IpAddr::V6(address.ip()));
        }
    }
    Ok(own)
}
