//! Hands out ranges of ports, so that jobs and checks which start servers do not meet.

use std::{
    io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
};

use crate::model::{ErrorCode, Result};

/// The number of ports in a range.
const COUNT: u16 = 10;
/// The distance from the start of one range to the start of the next.
const STRIDE: u16 = 16;
/// The first port that is handed out. The ranges lie above the ports that services have by habit, and below those that
/// systems give to outgoing connections.
const FIRST: u16 = 10_240;
const RANGES: u16 = (32_768 - FIRST) / STRIDE;

/// A range of ports. It is ours while we hold the UDP port just past it. Every supervisor on the machine sees that, and
/// the system frees it however we end.
pub struct Ports {
    pub first: u16,
    _claim: Option<UdpSocket>,
}

impl Ports {
    pub const VARIABLE: &str = "PI_JOB_PORT";

    /// A port that no job was given. The proxy has it on a job's own loopback.
    pub fn spare(&self) -> u16 {
        self.first + COUNT
    }

    /// Claims a free range.
    pub fn take() -> Result<Self> {
        let start = fastrand::u16(..RANGES);
        let is_taken = |cause: &io::Error| cause.kind() == io::ErrorKind::AddrInUse;
        let free = |first: u16| {
            // On a machine with no loopback there is nothing to share.
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, first + COUNT));
            let is_served = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_err_and(|cause| is_taken(&cause));
            let is_free = !claim.as_ref().is_err_and(is_taken) && !(first..first + COUNT).any(is_served);
            is_free.then(|| Self {
                first,
                _claim: claim.ok(),
            })
        };
        let found = (0..RANGES).find_map(|step| free(FIRST + (start + step) % RANGES * STRIDE));
        found.ok_or_else(|| {
            ErrorCode::Io.because(format!(
                "all {RANGES} ranges of ports are in use; run fewer jobs at once"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_are_held_never_overlap() {
        let held: Vec<_> = (0..200).map(|_| Ports::take().unwrap()).collect();
        let ports: std::collections::HashSet<_> =
            held.iter().flat_map(|range| range.first..range.first + COUNT).collect();
        assert_eq!(ports.len(), 2000);
    }
}
