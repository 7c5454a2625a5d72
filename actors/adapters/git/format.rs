//! The forms in which git prints and reads lists, paths and text.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

/// The entries of `-z` output.
pub(super) fn entries(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|entry| !entry.is_empty())
}

/// Writes paths as `-z --stdin` takes them.
pub(super) fn nul_separated<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths
        .into_iter()
        .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"])
        .flatten()
        .copied()
        .collect()
}

/// Quotes text as git reads a value in a config file, or a path in a list of alternates.
pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    let escaped = text.iter().flat_map(|byte| match byte {
        b'"' => b"\\\"",
        b'\\' => b"\\\\",
        b'\n' => b"\\n",
        other => std::slice::from_ref(other),
    });
    b"\"".iter().chain(escaped).chain(b"\"").copied().collect()
}

pub(super) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Output as text, without white space at its end.
pub(super) fn line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().to_owned()
}
