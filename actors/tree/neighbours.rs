//! The links that lie beside a tree, and lead from it to the user's files.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use super::{Machine, TreePlace};
use crate::{
    adapters::files,
    model::{IoContext, Result, text::digest},
};

/// How many entries of the folder around the project get links. A folder such as `/tmp` may have more.
const MOST_NEIGHBOURS: usize = 2000;

/// Makes the link by which a job finds the user's checkout while its tree is mounted over that, and returns its path.
pub(super) fn link_to_checkout(place: &TreePlace, machine: &Machine) -> Result<PathBuf> {
    let link = place.aside(&machine.temp);
    let folder = link.parent().unwrap_or(&link);
    if place.worktree_dir.starts_with(&place.checkout) {
        files::create_private_folder(&machine.temp).cannot("create", &machine.temp)?;
    }
    fs::create_dir_all(folder).cannot("create", folder)?;
    match symlink(&place.checkout, &link) {
        Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => Err(cause).cannot("write", &link),
        _ => Ok(link),
    }
}

impl TreePlace {
    /// Where a job finds the user's checkout while its tree is mounted over that. It is the same for every batch, so
    /// pi's compiled extension stays cached.
    pub(crate) fn aside(&self, temp: &Path) -> PathBuf {
        let outside = if self.worktree_dir.starts_with(&self.checkout) {
            temp
        } else {
            &self.worktree_dir
        };
        outside.join(format!(
            "yours-{:08x}/checkout",
            digest(self.checkout.as_os_str().as_bytes()) >> 32
        ))
    }
}

/// Gives a tree that has a path of its own the same `../sibling` as the checkout has.
pub(super) fn link_to_siblings(place: &TreePlace) {
    let (Some(around_the_checkout), Some(around_the_tree)) = (place.checkout.parent(), place.folder.parent()) else {
        return;
    };
    let done = around_the_tree.join(format!(
        ".neighbours-{:08x}",
        digest(around_the_checkout.as_os_str().as_bytes()) >> 32
    ));
    if done.is_symlink() {
        return;
    }
    for entry in around_the_checkout
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .take(MOST_NEIGHBOURS)
    {
        let sibling = entry.path();
        if sibling.is_dir()
            && !place.worktree_dir.starts_with(&sibling)
            && is_free(&entry.file_name().to_string_lossy())
        {
            // `../project` gets no link: it could lead back to the tree only if that tree were alone in its folder.
            if sibling != place.checkout {
                let _ = symlink(&sibling, around_the_tree.join(entry.file_name()));
            }
        }
    }
    let _ = symlink("done", done);
}

/// Whether a link may have this name, because no tree and no file of ours beside one can have it.
fn is_free(name: &str) -> bool {
    let stem = Path::new(name).file_prefix().unwrap_or_default().to_string_lossy();
    !name.starts_with('.') && stem != "tree" && stem.parse::<u32>().is_err()
}
