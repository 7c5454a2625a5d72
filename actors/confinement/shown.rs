//! Collects the paths in the home folder that a job is to see, with the links that lead to them. Every function here
//! blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component, Path, PathBuf},
};

use super::tool_paths;
use crate::{adapters::files, model::secret::is_env_file};

/// How many links are followed in one path. Linux has the same limit.
const MOST_LINKS: usize = 40;
/// A folder of programs belongs to a toolchain if one of these lies beside it.
const TOOLCHAIN_MARKERS: [&str; 7] = [
    "lib",
    "libexec",
    "pkg",
    "versions",
    "installs",
    "tools/image",
    "pyvenv.cfg",
];
/// How many entries of a folder of programs are looked at. `/usr/bin` has about this many.
const MOST_PROGRAMS: usize = 5000;

/// The paths in the home folder that a job may read.
#[derive(Clone, Default)]
pub(super) struct Shown {
    home: PathBuf,
    /// The shown paths. They lie in the home folder, and have no link in them.
    pub paths: BTreeSet<PathBuf>,
    /// Each link in the home folder that is on the way to a shown path, with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The `.env` files in the shown folders, which stay hidden.
    pub env_files: BTreeSet<PathBuf>,
    /// The shown folders that people write, and not an installer, so that they may have `.env` files at any depth.
    pub source_folders: BTreeSet<PathBuf>,
    /// The folders of programs whose links have been followed already.
    searched: BTreeSet<PathBuf>,
}

/// The paths of a folder's entries. There are none if it cannot be read.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

impl Shown {
    /// Makes an empty set. `home` must have no link in it.
    pub(super) fn new(home: &Path) -> Self {
        Self {
            home: home.to_owned(),
            ..Self::default()
        }
    }

    /// Records the links on the way to a path, and returns its real path if it exists.
    pub(super) fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        let mut rest = path.to_owned();
        let mut links = 0;
        while rest != real && links < MOST_LINKS {
            let mut walked = PathBuf::new();
            let mut parts = rest.components();
            let mut target = None;
            for part in parts.by_ref() {
                if part == Component::ParentDir {
                    walked.pop();
                    continue;
                }
                walked.push(part);
                target = fs::read_link(&walked).ok();
                if target.is_some() {
                    break;
                }
            }
            let Some(target) = target else { break };
            rest = walked.parent()?.join(&target).join(parts.as_path());
            links += 1;
            if walked.starts_with(&self.home) {
                self.links.insert(walked, target);
            }
        }
        Some(real)
    }

    /// Shows a file or a whole folder, unless it is the home folder itself. Gives its real path, if it exists.
    pub(super) fn add(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.follow(path)?;
        if real.starts_with(&self.home) && real != self.home && self.paths.insert(real.clone()) {
            let env_files = entries(&real)
                .into_iter()
                .filter(|entry| is_env_file(entry) && entry.is_file());
            self.env_files.extend(env_files.map(|file| files::real(&file)));
        }
        Some(real)
    }

    /// Shows a folder of programs, the toolchain that it belongs to, and those that its links lead to.
    pub(super) fn add_programs(&mut self, folder: &Path) {
        let Some(real) = self.add_toolchain_of(folder) else {
            return;
        };
        if !self.searched.insert(real.clone()) {
            return;
        }
        for entry in real.read_dir().into_iter().flatten().flatten().take(MOST_PROGRAMS) {
            if !entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                continue;
            }
            let target = files::normal(&real.join(fs::read_link(entry.path()).unwrap_or_default()));
            if real.starts_with(&self.home) || target.starts_with(&self.home) {
                self.add_program(&entry.path());
            }
        }
    }

    /// Shows a folder of programs, and the toolchain around it if there is one. Returns the folder's real path.
    fn add_toolchain_of(&mut self, programs: &Path) -> Option<PathBuf> {
        let real = self.add(programs)?;
        let root = real.parent()?;
        let is_for_programs = ["bin", "sbin", "shims", "condabin", ".bin"]
            .iter()
            .any(|name| real.ends_with(name));
        let is_a_toolchain =
            root.ends_with("node_modules") || TOOLCHAIN_MARKERS.iter().any(|marker| root.join(marker).exists());
        // A project of the user's may have `bin` and `lib` too. A version manager that is a clone has `libexec`.
        let is_a_project =
            root.join(".git").exists() && !root.join("libexec").exists() && !root.join("bin/cache").exists();
        if is_for_programs && is_a_toolchain && !tool_paths::is_shared_tool_folder(root, &self.home) {
            self.add(&if is_a_project {
                root.join("lib")
            } else {
                root.to_owned()
            });
        }
        Some(real)
    }

    /// Shows a program with what it needs: its toolchain, or the Node packages that it lies among.
    pub(super) fn add_program(&mut self, program: &Path) {
        let Some(real) = self.add(program).filter(|real| real.starts_with(&self.home)) else {
            return;
        };
        let folders = || real.ancestors().skip(1).take_while(|folder| *folder != self.home);
        let packages = folders().filter(|folder| folder.ends_with("node_modules")).last();
        // `npm link` leaves a program in a workspace, whose packages lie at its top.
        let workspace = || folders().filter(|folder| folder.join("package.json").is_file()).last();
        if let Some(packages) = packages {
            self.add(packages);
        } else if let Some(workspace) = workspace() {
            self.add_sources(workspace);
        } else if let Some(folder) = real.parent().filter(|folder| folder.ends_with("bin")) {
            self.add_programs(folder);
        }
    }

    /// Shows a path that people write to, and notes it to be searched for `.env` files if it is a folder.
    pub(super) fn add_sources(&mut self, path: &Path) {
        if let Some(real) = self.add(path)
            && self.paths.contains(&real)
            && real.is_dir()
        {
            self.source_folders.insert(real);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_program_brings_its_toolchain_and_the_links_to_it_and_no_other_project() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for file in [
            ".local/lib/x",
            ".local/bin/own",
            "tools/ruff/bin/ruff",
            "tools/ruff/pyvenv.cfg",
            "pythons/3.12.1/bin/python",
            "pythons/3.12.1/lib/os.py",
            "work/app/bin/run",
            "work/app/lib/app.rb",
            "work/app/.git/config",
        ] {
            fs::create_dir_all(home.join(file).parent().unwrap()).unwrap();
            fs::write(home.join(file), "").unwrap();
        }
        symlink("../../tools/ruff/bin/ruff", home.join(".local/bin/ruff")).unwrap();
        symlink("3.12.1", home.join("pythons/3.12")).unwrap();
        symlink(home.join("pythons/3.12/bin/python"), home.join("tools/ruff/bin/python")).unwrap();
        let mut shown = Shown::new(&home);
        shown.add_programs(&home.join(".local/bin"));
        shown.add_programs(&home.join("work/app/bin"));
        let is_shown = |path: &str| files::is_within(&home.join(path), &shown.paths);
        for path in [
            ".local/bin/own",
            "tools/ruff/pyvenv.cfg",
            "pythons/3.12.1/lib",
            "work/app/lib",
        ] {
            assert!(is_shown(path), "{path}");
        }
        assert!(!is_shown(".local") && !is_shown("work/app/.git"));
        assert_eq!(shown.links[&home.join("pythons/3.12")], Path::new("3.12.1"));
    }
}
