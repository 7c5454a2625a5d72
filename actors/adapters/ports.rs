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
    /// The environment variable that tells a job the first port of its range.
    pub const VARIABLE: &str = "PI_JOB_PORT";

    /// The port just past the range, which no job was given. The proxy has it on a job's own loopback.
    pub fn spare(&self) -> u16 {
        self.first + COUNT
    }

    /// Claims a free range.
    pub fn take() -> Result<Self> {
        let start = fastrand::u16(..RANGES);
        for step in 0..RANGES {
            let range = (start + step) % RANGES;
            if let Some(ports) = Self::claim(FIRST + range * STRIDE) {
                return Ok(ports);
            }
        }
        Err(ErrorCode::Io.because(format!(
            "all {RANGES} ranges of ports are in use; run fewer jobs at once"
        )))
    }

    /// Claims the range that begins at `first`, unless another supervisor has it or a server listens in it.
    fn claim(first: u16) -> Option<Self> {
        // On a machine with no loopback there is nothing to share, so only a port that is in use counts as a failure.
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, first + COUNT));
        let has_a_server = |port: u16| is_in_use(&TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
        if is_in_use(&claim) || (first..first + COUNT).any(has_a_server) {
            return None;
        }
        Some(Self {
            first,
            _claim: claim.ok(),
        })
    }
}

/// Whether a try to bind a port failed because someone else has the port.
fn is_in_use<T>(bound: &io::Result<T>) -> bool {
    bound
        .as_ref()
        .is_err_and(|cause| cause.kind() == io::ErrorKind::AddrInUse)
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
