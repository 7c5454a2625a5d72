//! What a confined command may do.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{MountedTree, Scratch};

/// What a command may do with a path and all below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Write,
    /// Access to a folder in which pi makes its locks, which are folders. Locks can be made and removed, and all else
    /// in it is read-only.
    Locks,
    Read,
    Hidden,
}

/// What a mount namespace shows at a path in place of what is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Substitute {
    /// A link with this target. It matters only in a folder that is hidden.
    Link(PathBuf),
    /// A file to show read-only.
    File(PathBuf),
    /// A folder to show writable.
    Folder(PathBuf),
    /// The real folder, with every change to it kept in `upper`. Where the file system allows no overlay, a cache starts
    /// cold and anything else is read-only.
    Overlay { upper: PathBuf, is_a_cache: bool },
}

/// What a command can reach on the network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Network {
    /// The machine's whole network.
    #[default]
    Machine,
    /// A loopback of the job's own. The supervisor listens on the `served` ports of it.
    Own { served: Vec<u16> },
    /// The machine's network, less the `refused` ports and whatever else the mechanism can close without closing the
    /// `allowed` ports or the job's own servers.
    Shared { refused: Vec<u16>, allowed: Vec<u16> },
    /// No network at all, as far as the mechanism can close it.
    None,
}

/// All that one confined command may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The access to each path, which must have no link in it. The deepest rule above a file decides, and a file with
    /// no rule can be read.
    pub rules: BTreeMap<PathBuf, Access>,
    /// What is shown at a path in place of what is there. A substitute wins over a rule for the same path. Only
    /// namespaces can show one.
    pub substitutes: BTreeMap<PathBuf, Substitute>,
    pub network: Network,
    /// The socket at which the supervisor keeps the namespaces that an attempt's commands share.
    pub keeper: Option<PathBuf>,
    /// Whether the command is pi, which keeps its way to its provider.
    pub is_pi: bool,
    /// The command's temporary folders.
    pub scratch: Option<Scratch>,
    /// The job's tree, if it is mounted in place of the checkout. The rules name files as they are outside, and each
    /// rule follows its file to where the tree puts it.
    pub tree: Option<MountedTree>,
    /// Whether the command is confined already, by a policy that allows more.
    pub is_inner: bool,
    /// The id of a running process to apply this policy's files to, in place of starting a command. The process must
    /// have our tag, and be in a sandbox of namespaces.
    pub moves: Option<i32>,
}

impl Policy {
    /// The rule that decides about a path, with the folder that the rule is for.
    pub fn rule_for<'a>(&self, path: &'a Path) -> Option<(&'a Path, Access)> {
        path.ancestors()
            .find_map(|folder| Some((folder, *self.rules.get(folder)?)))
    }

    /// What a command may do with a path.
    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Read, |(_, access)| access)
    }

    /// The path at which a command under this policy finds a file of this machine.
    pub fn inside(&self, path: &Path) -> PathBuf {
        match &self.tree {
            Some(tree) => tree.inside(path),
            None => path.to_owned(),
        }
    }

    /// The first path that is protected although it lies in a writable folder, and that folder.
    pub(super) fn protected_inside_writable(&self) -> Option<(&Path, &Path)> {
        for (path, access) in &self.rules {
            if *access != Access::Write
                && let Some(parent) = path.parent()
                && let Some((outer, Access::Write)) = self.rule_for(parent)
            {
                return Some((path, outer));
            }
        }
        None
    }
}

/// The feature of the kernel that enforces a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    Namespaces,
    /// Linux's Landlock, with the version of its interface.
    Landlock(i32),
    /// The sandbox of macOS.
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
