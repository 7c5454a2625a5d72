//! A job's tree that takes the place of the user's checkout, and the paths on either side of that.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A job's tree, mounted in place of the user's checkout. Inside the sandbox, `folder` is at the path `checkout`, and
/// the checkout itself is at `aside`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MountedTree {
    /// The job's tree, as the supervisor sees it.
    pub folder: PathBuf,
    /// The user's checkout, as the supervisor sees it.
    pub checkout: PathBuf,
    /// The path at which a command finds the user's checkout. Outside the sandbox it is a link to the checkout, alone
    /// in its folder, so a path through it works on both sides.
    pub aside: PathBuf,
    /// The folder whose files show in the tree wherever `folder` has none. An overlay puts each change to them in
    /// `folder`.
    pub layer: Option<PathBuf>,
    /// Paths in the checkout that keep their place, so that the real ones show in the tree.
    pub shared: Vec<PathBuf>,
}

impl MountedTree {
    /// The path at which a confined command finds a file of this machine.
    pub fn inside(&self, path: &Path) -> PathBuf {
        moved(path, &self.folder, &self.checkout)
            .or_else(|| moved(path, &self.checkout, &self.aside))
            .unwrap_or_else(|| path.to_owned())
    }

    /// The file of this machine that a confined command means by a path.
    pub fn outside(&self, path: &Path) -> PathBuf {
        if self.shared.iter().any(|shared| path.starts_with(shared)) {
            return path.to_owned();
        }
        moved(path, &self.aside, &self.checkout)
            .or_else(|| moved(path, &self.checkout, &self.folder))
            .unwrap_or_else(|| path.to_owned())
    }
}

/// The path with its prefix `from` replaced by `to`, if it has that prefix.
fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.join(path.strip_prefix(from).ok()?).components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_takes_the_checkouts_place_and_a_shared_path_keeps_its_own() {
        let folder = "/trees/1".into();
        let checkout = "/app".into();
        let aside = "/trees/yours/checkout".into();
        let tree = MountedTree {
            folder,
            checkout,
            aside,
            layer: None,
            shared: vec!["/app/data".into()],
        };
        for (outside, inside) in [
            ("/trees/1", "/app"),
            ("/trees/1/a", "/app/a"),
            ("/app/.git", "/trees/yours/checkout/.git"),
            ("/x", "/x"),
        ] {
            assert_eq!(
                (tree.inside(outside.as_ref()), tree.outside(inside.as_ref())),
                (inside.into(), outside.into())
            );
        }
        assert_eq!(tree.outside("/app/data/rows".as_ref()), Path::new("/app/data/rows"));
    }
}
