//! The name of the folders that hold the sockets of supervisors and of `serve`.

use std::path::Path;

/// The start of the name of each folder that holds a user's sockets.
pub const SOCKET_FOLDER_PREFIX: &str = "pi-actors-socket-";

/// Whether the path is a folder of our own sockets, or lies in one.
pub fn is_among_our_sockets(path: &Path) -> bool {
    path.iter()
        .any(|name| name.to_string_lossy().starts_with(SOCKET_FOLDER_PREFIX))
}
