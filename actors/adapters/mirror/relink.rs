//! Rewrites the paths in a copy of installed dependencies, so that they name the copy. Editable installs, the scripts
//! of a virtual environment and the links of a workspace all name the original folder by its absolute path.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// The size of the largest file that is searched for the folder's path. A file that records where a package lies is
/// never larger.
pub(super) const LARGEST_POINTER: u64 = 256 << 10;

/// Whether package managers write absolute paths into a file of this name and place.
pub(super) fn may_name_the_project(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let folder = file.parent().and_then(Path::file_name).unwrap_or_default();
    let is_a_python_pointer = [".pth", ".egg-link", "pyvenv.cfg"]
        .iter()
        .any(|end| name.ends_with(end))
        || folder == "site-packages" && name.contains("_editable");
    is_a_python_pointer || ["bin", ".bin", "node_modules"].iter().any(|known| folder == *known)
}

/// The path in `to` that matches one in `from`. Any other path stays as it is.
pub(super) fn relinked_path(path: PathBuf, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(inside) => to.join(inside),
        Err(_) => path,
    }
}

/// The text with `to` wherever it names the folder `from`, or `None` if it never does.
pub fn relinked_text(text: &[u8], from: &Path, to: &Path) -> Option<Vec<u8>> {
    let is_part_of_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-".contains(byte);
    let from = from.as_os_str().as_bytes();
    let mut relinked = Vec::new();
    let mut done = 0;
    for start in memchr::memmem::find_iter(text, from) {
        let end = start + from.len();
        if !text[..start].last().is_some_and(is_part_of_a_name) && !text.get(end).is_some_and(is_part_of_a_name) {
            relinked.extend(&text[done..start]);
            relinked.extend(to.as_os_str().as_bytes());
            done = end;
        }
    }
    if done == 0 {
        return None;
    }
    relinked.extend(&text[done..]);
    Some(relinked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folder_itself_is_replaced() {
        let relinked = |text: &str| {
            relinked_text(text.as_bytes(), "/app".as_ref(), "/t/1".as_ref()).map(|it| String::from_utf8(it).unwrap())
        };
        assert_eq!(
            relinked("#!/app/.venv/bin/python\n'/app':/app").unwrap(),
            "#!/t/1/.venv/bin/python\n'/t/1':/t/1"
        );
        assert_eq!(relinked("/app/src/app/x").unwrap(), "/t/1/src/app/x");
        assert_eq!(relinked("/apple /app-2 /srv/app/x"), None);
    }
}
