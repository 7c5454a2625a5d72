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

/// The most that Linux passes in one message.
const MOST_DESCRIPTORS: usize = 253;

/// A socket's path may have only about 100 bytes, so it is reached through a descriptor of its folder.
fn by_a_short_path<T>(socket: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(socket.parent().unwrap_or(socket))?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    open(short.join(socket.file_name().unwrap_or_default()))
}

pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    by_a_short_path(socket, UnixListener::bind)
}

pub(super) fn connect(socket: &Path) -> io::Result<UnixStream> {
    by_a_short_path(socket, UnixStream::connect)
}

pub fn send(socket: BorrowedFd<'_>, descriptors: &[OwnedFd]) -> io::Result<()> {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = Vec::from_iter((!numbers.is_empty()).then_some(ControlMessage::ScmRights(&numbers)));
    sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(&[0])],
        &rights,
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    Ok(())
}

/// Gives `None` if the other side has hung up.
pub fn receive(socket: BorrowedFd<'_>) -> io::Result<Option<Vec<OwnedFd>>> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; MOST_DESCRIPTORS]));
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
            // SAFETY: the kernel has just opened each of them for us, and nothing else has the numbers.
            descriptors.extend(
                numbers
                    .into_iter()
                    .map(|number| unsafe { OwnedFd::from_raw_fd(number) }),
            );
        }
    }
    Ok((message.bytes > 0).then_some(descriptors))
}
