//! Holds an attempt's Linux namespaces, and hands them to one command at a time, so that its commands share a network.
//! This is the supervisor's side of [`keeper`].

use std::{
    io,
    net::TcpListener,
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use actix::Recipient;
use tokio::{
    io::Interest,
    net::{UnixListener, UnixStream},
};

use super::{ACCEPT_PAUSE, Serve, Service};
use crate::adapters::sandbox::keeper;

/// How long a command may take to make its namespaces, while the attempt's other commands wait.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Hands the attempt's namespaces to each command that connects to `socket`. If a command makes new ones, this keeps
/// those, and has the proxy serve the listeners that came with them. With no `proxy_port`, the commands have the
/// machine's network, and bring only a user namespace.
pub(super) async fn keep_namespaces(
    socket: std::os::unix::net::UnixListener,
    proxy_port: Option<u16>,
    proxy: Recipient<Serve>,
) {
    let Ok(socket) = socket
        .set_nonblocking(true)
        .and_then(|()| UnixListener::from_std(socket))
    else {
        return;
    };
    let namespace_count = if proxy_port.is_some() { 2 } else { 1 };
    let mut kept = Vec::new();
    loop {
        let Ok((command, _)) = socket.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(Ok(Some(mut brought))) = tokio::time::timeout(EXCHANGE_TIMEOUT, exchange(&command, &kept)).await else {
            continue;
        };
        let mut sockets = Vec::new();
        for listener in brought.split_off(namespace_count.min(brought.len())) {
            let listener = TcpListener::from(listener);
            match listener.local_addr().map(|address| address.port()) {
                Ok(port) if Some(port) == proxy_port => sockets.push((listener, Service::Proxy)),
                Ok(port) => sockets.push((listener, Service::Forward(port))),
                Err(_) => {}
            }
        }
        kept = brought;
        proxy.do_send(Serve(sockets));
    }
}

/// Sends a command the namespaces that are kept, and receives the descriptors of any new ones that it makes. Returns
/// `None` if the command has joined the namespaces that it was sent.
async fn exchange(command: &UnixStream, kept: &[OwnedFd]) -> io::Result<Option<Vec<OwnedFd>>> {
    command
        .async_io(Interest::WRITABLE, || keeper::send(command.as_fd(), kept))
        .await?;
    command
        .async_io(Interest::READABLE, || keeper::receive(command.as_fd()))
        .await
}
