//! Passes namespaces and listening sockets between a starting command and the supervisor, which keeps them for all the
//! commands of one attempt.
//!
//! The supervisor speaks first, and sends the namespaces that it has, if any. A command that cannot join those makes new
//! ones, and sends them back, followed by the sockets that it has bound on the new loopback. The supervisor then accepts
//! connections on those sockets itself, so no process has to live in the namespace to relay them.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// The most descriptors that Linux passes in one message.
const MOST_DESCRIPTORS: usize = 253;

/// Opens a socket through a descriptor of its folder, since a socket's path may have only about 100 bytes.
fn open_by_short_path<T>(socket: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(socket.parent().unwrap_or(socket))?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    open(short.join(socket.file_name().unwrap_or_default()))
}

/// Binds the supervisor's end of the socket.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    open_by_short_path(socket, UnixListener::bind)
}

/// Connects a starting command to the supervisor's socket.
pub(super) fn connect(socket: &Path) -> io::Result<UnixStream> {
    open_by_short_path(socket, UnixStream::connect)
}

/// Sends one message with these descriptors, of which there may be none.
pub fn send(socket: BorrowedFd<'_>, descriptors: &[OwnedFd]) -> io::Result<()> {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let mut rights = Vec::new();
    if !numbers.is_empty() {
        rights.push(ControlMessage::ScmRights(&numbers));
    }
    sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(&[0])],
        &rights,
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    Ok(())
}

/// Receives one message's descriptors, or `None` if the other side has hung up.
pub fn receive(socket: BorrowedFd<'_>) -> io::Result<Option<Vec<OwnedFd>>> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!([RawFd; MOST_DESCRIPTORS]);
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut buffers,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    let mut descriptors = Vec::new();
    for part in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(numbers) = part {
            for number in numbers {
                // SAFETY: the kernel has just opened the descriptor for us, and nothing else has its number.
                descriptors.push(unsafe { OwnedFd::from_raw_fd(number) });
            }
        }
    }
    Ok((message.bytes > 0).then_some(descriptors))
}
