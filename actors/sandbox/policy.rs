//! What a confined command may do.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{MountedTree, Scratch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Write,
    /// A folder in which pi makes its locks, which are folders. What is in it already stays as it is.
    Locks,
    Read,
    Hidden,
}

/// What a mount namespace shows at a path in place of what is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Substitute {
    /// A link with this target. It matters only in a folder that is hidden.
    Link(PathBuf),
    /// This file, read-only.
    File(PathBuf),
    /// This folder, writable.
    Folder(PathBuf),
    /// The real folder, with every change to it kept in `upper`. Where the file system allows no overlay, a cache starts
    /// cold and anything else is read-only.
    Overlay { upper: PathBuf, is_a_cache: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    Machine,
    /// A loopback of the job's own. The supervisor listens on these ports of it.
    Own {
        served: Vec<u16>,
    },
    /// The machine's network, less the `refused` ports and whatever else the mechanism can close without closing the
    /// `allowed` ports or the job's own servers.
    Shared {
        refused: Vec<u16>,
        allowed: Vec<u16>,
    },
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// For paths with no link in them. The deepest rule above a file decides, and with none it can be read.
    pub rules: BTreeMap<PathBuf, Access>,
    /// Only namespaces have these. One wins over a rule for the same path.
    pub substitutes: BTreeMap<PathBuf, Substitute>,
    pub network: Network,
    /// The socket at which the supervisor keeps the namespaces that an attempt's commands share.
    pub keeper: Option<PathBuf>,
    /// Whether the command is pi, which keeps its way to its provider.
    pub is_pi: bool,
    pub scratch: Option<Scratch>,
    /// The rules name files as they are outside, and each follows its file to where this puts it.
    pub tree: Option<MountedTree>,
    /// The command is confined already, by a policy that allows more.
    pub is_inner: bool,
    /// No command is started. This running process, which has our mark and is in a sandbox of namespaces, gets this
    /// policy's files in place of those that it has.
    pub moves: Option<i32>,
}

impl Policy {
    /// The rule that decides about the path, and where it stands.
    pub fn rule_for<'a>(&self, path: &'a Path) -> Option<(&'a Path, Access)> {
        path.ancestors()
            .find_map(|folder| Some((folder, *self.rules.get(folder)?)))
    }

    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Read, |(_, access)| access)
    }

    /// Where a command under this policy finds a file of this machine.
    pub fn inside(&self, path: &Path) -> PathBuf {
        self.tree
            .as_ref()
            .map_or_else(|| path.to_owned(), |tree| tree.inside(path))
    }

    /// The first path that is protected although it lies in a writable folder, and that folder.
    pub(super) fn kept_inside_writable(&self) -> Option<(&Path, &Path)> {
        let kept = self.rules.iter().filter(|(_, access)| **access != Access::Write);
        kept.map(|(path, _)| path.as_path()).find_map(|path| {
            let (outer, _) = self
                .rule_for(path.parent()?)
                .filter(|(_, access)| *access == Access::Write)?;
            Some((path, outer))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    Namespaces,
    /// With the version of its interface.
    Landlock(i32),
    Seatbelt,
}

impl std::fmt::Display for Mechanism {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "namespaces",
            Self::Landlock(_) => "Landlock",
            Self::Seatbelt => "Seatbelt",
        })
    }
}
