//! The paths that stay hidden even where the folder around them is shown.

use std::path::{Path, PathBuf};

/// The files and folders that hold credentials, written as entries of `sandbox.hide` are.
pub(super) const CREDENTIALS: &str = "~/.ssh ~/.gnupg ~/.netrc ~/.git-credentials ~/.config/git/credentials ~/.config/gh \
    ~/.config/hub ~/.config/glab-cli ~/.aws ~/.azure ~/.config/gcloud ~/.kube ~/.docker ~/.config/containers/auth.json \
    ~/.pypirc ~/.cargo/credentials* $CARGO_HOME/credentials* ~/.gem/credentials ~/.local/share/gem/credentials ~/.pgpass \
    ~/.vault-token ~/.terraform.d/credentials.tfrc.json ~/.cache/huggingface/token ~/.cache/huggingface/stored_tokens \
    $XDG_CACHE_HOME/huggingface/token $HF_HOME/token ~/.password-store ~/.local/share/keyrings \
    ~/.local/share/uv/credentials ~/.m2/settings-security.xml ~/.claude/.credentials.json ~/.codex/auth.json \
    ~/.config/pi-actors ~/Library/Keychains /run/secrets";

/// Sockets that sign, or that start commands outside the sandbox.
pub(super) const SOCKETS: &str = "$SSH_AUTH_SOCK /tmp/ssh-* /tmp/tmux-* /run/screen /var/run/docker.sock /run/containerd \
    /run/podman /run/systemd/private /run/dbus/system_bus_socket $XDG_RUNTIME_DIR/bus $XDG_RUNTIME_DIR/systemd \
    $XDG_RUNTIME_DIR/gnupg $XDG_RUNTIME_DIR/keyring $XDG_RUNTIME_DIR/gcr $XDG_RUNTIME_DIR/docker.sock \
    $XDG_RUNTIME_DIR/podman $XDG_RUNTIME_DIR/containers";

/// Whether the C library itself uses the socket, to look up names and users or to log.
pub(super) fn is_system_socket(socket: &Path) -> bool {
    let folders = [
        "/run/nscd",
        "/run/systemd",
        "/var/lib/sss",
        "/run/nslcd",
        "/dev",
        "/nix/var/nix",
    ];
    folders.iter().any(|folder| socket.starts_with(folder))
}

/// Expands a path whose last name ends in `*` to the entries that begin with that name. Any other path is returned as
/// it is. Blocks.
pub(super) fn matches(path: &Path) -> Vec<PathBuf> {
    let start = path.file_name().and_then(|name| name.to_str()?.strip_suffix('*'));
    let Some((start, folder)) = start.zip(path.parent()) else {
        return vec![path.to_owned()];
    };
    let mut found = super::shown::entries(folder);
    found.retain(|entry| {
        entry
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(start))
    });
    found
}
