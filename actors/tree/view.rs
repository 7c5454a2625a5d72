//! The two kinds of path: where a file is stored, and where a job sees it.
//!
//! With namespaces a job sees its tree at the path of the user's checkout, so whatever names the project by its
//! absolute path works on the job's files. Elsewhere the tree has a path of its own, and the checkout cannot be read.

use std::{
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use crate::adapters::{files, mirror::relinked_text, process::Environment, sandbox::MountedTree};

/// The variables by which tools find a project's environment and code.
const PROJECT_VARIABLES: [&str; 13] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "UV_PROJECT_ENVIRONMENT",
    "PYTHONPATH",
    "NODE_PATH",
    "CARGO_TARGET_DIR",
    "CLASSPATH",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "PERL5LIB",
    "RUBYLIB",
    "GEM_HOME",
    "BUNDLE_GEMFILE",
];

/// A path as a job sees it. A plain `Path` is always one of this machine, outside any sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JobPath(PathBuf);

impl JobPath {
    /// A path that pi or a model has given.
    pub(crate) fn given(path: PathBuf) -> Self {
        Self(path)
    }

    /// The path to hand to pi or to a command.
    pub(crate) fn into_path(self) -> PathBuf {
        self.0
    }
}

impl std::fmt::Display for JobPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}

/// How a job sees the machine's files. The default one is for an attempt with no tree, which sees them as they are.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    /// The user's checkout.
    pub checkout: PathBuf,
    /// The folder with the job's files. For a job that works in place, it is the checkout.
    pub folder: PathBuf,
    /// How the folder is mounted over the checkout, if it is.
    pub mount: Option<MountedTree>,
    /// The commit that the tree began from, if it has a repository.
    pub base: Option<String>,
    /// Other copies of the project's sources. A check that read one would pass whatever the job had done.
    pub other_copies: Vec<PathBuf>,
    /// The user's repositories in the checkout. A job reads their git folders, and never writes them.
    pub repositories: Vec<PathBuf>,
}

impl View {
    /// The path at which the job sees a stored file.
    pub(crate) fn seen(&self, stored: &Path) -> JobPath {
        match &self.mount {
            Some(mount) => JobPath(mount.inside(stored)),
            None => JobPath(stored.to_owned()),
        }
    }

    /// Where the file is stored that the job sees at this path.
    pub(crate) fn stored(&self, seen: JobPath) -> PathBuf {
        match &self.mount {
            Some(mount) => mount.outside(&seen.0),
            None => seen.0,
        }
    }

    /// Whether the job has a folder of its own.
    pub(crate) fn is_apart(&self) -> bool {
        self.folder != self.checkout
    }

    /// The place in the user's checkout that a path of the tree stands for.
    pub(crate) fn in_checkout(&self, stored: &Path) -> PathBuf {
        match stored.strip_prefix(&self.folder) {
            Ok(inside) => self.checkout.join(inside).components().collect(),
            Err(_) => stored.to_owned(),
        }
    }

    /// Rewrites a path or pattern that the user wrote for a job in `cwd`, so that it means the same from the tree's
    /// folder. One that leaves the tree, or that names the checkout by its absolute path, would otherwise mean another
    /// file.
    pub(crate) fn anchored(&self, written: &str, cwd: &Path) -> String {
        let path = Path::new(written.trim());
        if !self.is_apart() || path.is_relative() && files::normal(&cwd.join(path)).starts_with(&self.folder) {
            return written.to_owned();
        }
        let meant = files::normal(&self.in_checkout(cwd).join(path));
        let anchored = match meant.strip_prefix(&self.checkout) {
            Ok(inside) => {
                let depth = cwd.strip_prefix(&self.folder).map_or(0, |cwd| cwd.iter().count());
                Path::new(&"../".repeat(depth)).join(inside)
            }
            Err(_) => meant,
        };
        let is_a_prefix = written.trim().ends_with('/') || path.file_name().is_none();
        format!(
            "{}{}",
            Path::new(".").join(anchored).display(),
            if is_a_prefix { "/" } else { "" }
        )
    }

    /// Rewrites the variables that name the checkout to name the tree, if the tree has a path of its own. Blocks.
    pub(crate) fn point_variables_to_tree(&self, variables: &mut Environment) {
        if self.mount.is_some() || !self.is_apart() {
            return;
        }
        let relinked =
            |value: &OsStr| relinked_text(value.as_bytes(), &self.checkout, &self.folder).map(OsString::from_vec);
        let editable = self.editable_folders(variables);
        for name in PROJECT_VARIABLES.map(OsStr::new) {
            if let Some(value) = variables.get(name).and_then(|value| relinked(value)) {
                variables.insert(name.into(), value);
            }
        }
        // A folder of the checkout stays on `PATH` too, since pi itself may be installed there.
        let folders = variables
            .get(OsStr::new("PATH"))
            .into_iter()
            .flat_map(std::env::split_paths);
        let folders = folders.flat_map(|folder| relinked(folder.as_os_str()).into_iter().chain([folder.into()]));
        if let Ok(path) = std::env::join_paths(folders)
            && !path.is_empty()
        {
            variables.insert("PATH".into(), path);
        }
        let known = variables
            .get(OsStr::new("PYTHONPATH"))
            .into_iter()
            .flat_map(std::env::split_paths);
        if !editable.is_empty()
            && let Ok(path) = std::env::join_paths(editable.into_iter().chain(known))
        {
            variables.insert("PYTHONPATH".into(), path);
        }
    }

    /// The tree's folders that an active Python environment outside the project, such as Poetry's, has installed
    /// editably.
    fn editable_folders(&self, variables: &Environment) -> Vec<PathBuf> {
        let entries = |folder: PathBuf| {
            folder
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(|name| variables.get(OsStr::new(name)));
        let mut found = Vec::new();
        for prefix in prefixes
            .map(Path::new)
            .filter(|prefix| !prefix.starts_with(&self.checkout))
        {
            let packages = entries(prefix.join("lib")).flat_map(|python| entries(python.join("site-packages")));
            for pointer in packages.filter(|file| file.extension().is_some_and(|extension| extension == "pth")) {
                for line in fs::read_to_string(pointer).unwrap_or_default().lines() {
                    if let Ok(inside) = Path::new(line).strip_prefix(&self.checkout) {
                        found.push(self.folder.join(inside));
                    }
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_path_means_the_same_from_the_tree_as_from_the_checkout() {
        let view = View {
            checkout: "/work/app".into(),
            folder: "/trees/1".into(),
            ..View::default()
        };
        let anchored = |written| view.anchored(written, Path::new("/trees/1/web"));
        assert_eq!(["a/*.md", "../README"].map(anchored), ["a/*.md", "../README"]);
        assert_eq!(
            ["/work/app/docs/", "../../app/x"].map(anchored),
            ["./../docs/", "./../x"]
        );
        assert_eq!(
            ["../../sibling/**", "/data/out"].map(anchored),
            ["/work/sibling/**", "/data/out"]
        );
    }
}
