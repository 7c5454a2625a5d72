//! The name of the folders that hold the sockets of supervisors and of `serve`.

use std::path::Path;

/// The start of the name of each folder that holds one of our own sockets.
pub const SOCKET_FOLDER_PREFIX: &str = "pi-actors-socket-";

/// Whether the folder holds one of our own sockets.
pub fn is_our_socket_folder(folder: &Path) -> bool {
    folder
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(SOCKET_FOLDER_PREFIX))
}
