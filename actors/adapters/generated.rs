//! Tells the files that tools generate from those that people write: caches, dependencies and build output.

use std::{ffi::OsStr, path::Path};

/// The names of the files and folders in which tools keep their caches.
const CACHE_NAMES: [&str; 7] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".eslintcache",
    ".coverage",
];
const BYTECODE_EXTENSIONS: [&str; 2] = ["pyc", "pyo"];

/// The names of folders that hold dependencies wherever they are, and so count as ignored in a project outside git.
pub const DEPENDENCY_NAMES: [&str; 6] = ["node_modules", ".venv", "venv", ".tox", ".nox", ".pnpm-store"];
/// The names of folders that hold dependencies only if git ignores them.
const IGNORED_DEPENDENCY_NAMES: [&str; 8] = [
    "vendor",
    "deps",
    "Pods",
    "bower_components",
    ".bundle",
    ".yarn",
    ".gradle",
    ".terraform",
];
/// The entries that show a folder to be a Python or conda environment, whatever its name.
const DEPENDENCY_MARKERS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

/// The names of folders that hold build output, if git ignores them.
const BUILD_NAMES: [&str; 12] = [
    "target",
    "build",
    "dist",
    "_build",
    ".build",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".cache",
    "coverage",
    "htmlcov",
];
/// The names of folders that builds write to, and people too.
const AMBIGUOUS_BUILD_NAMES: [&str; 6] = ["out", "bin", "obj", "lib", "gen", "generated"];
/// The endings of the files that compilers write.
const OBJECT_EXTENSIONS: [&str; 8] = ["o", "a", "so", "dylib", "class", "beam", "map", "tsbuildinfo"];

/// The files that say which dependencies a project has. So do `requirements*.txt` and every `*.lock`.
const MANIFEST_NAMES: [&str; 22] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Pipfile",
    "environment.yml",
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "pnpm-workspace.yaml",
    "bun.lockb",
    "Cargo.toml",
    "go.mod",
    "go.sum",
    "Gemfile",
    "composer.json",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "mix.exs",
    "Package.swift",
    "packages.lock.json",
];

/// What an ignored folder holds, if a tool has made all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generated {
    Dependencies,
    BuildOutput,
}

fn is_one_of(name: Option<&OsStr>, names: &[&str]) -> bool {
    name.is_some_and(|name| names.iter().any(|known| name == *known))
}

/// Whether the path is bytecode, or lies in a tool's cache. Such a file is never a job's work, ignored or not.
pub fn is_tool_cache(path: &Path) -> bool {
    is_one_of(path.extension(), &BYTECODE_EXTENSIONS) || path.iter().any(|name| is_one_of(Some(name), &CACHE_NAMES))
}

/// Whether the file is a manifest or a lock file, from which a package manager installs dependencies.
pub fn is_manifest(file: &Path) -> bool {
    let is_in_requirements = file
        .iter()
        .any(|name| name.to_string_lossy().starts_with("requirements"));
    is_one_of(file.file_name(), &MANIFEST_NAMES)
        || is_one_of(file.extension(), &["lock"])
        || is_in_requirements && is_one_of(file.extension(), &["txt", "in"])
}

/// What the folder's name alone says that it holds, provided that git ignores it.
pub fn kind_by_name(folder: &Path) -> Option<Generated> {
    let name = folder.file_name();
    if is_one_of(name, &DEPENDENCY_NAMES)
        || is_one_of(name, &IGNORED_DEPENDENCY_NAMES)
        || is_one_of(folder.extension(), &["egg-info"])
    {
        Some(Generated::Dependencies)
    } else if is_one_of(name, &BUILD_NAMES) {
        Some(Generated::BuildOutput)
    } else {
        None
    }
}

/// What an ignored folder holds, by its name or by the files that tools leave in it. Blocks.
pub fn kind_of(folder: &Path) -> Option<Generated> {
    if !folder.is_dir() {
        return None;
    }
    if DEPENDENCY_MARKERS.iter().any(|marker| folder.join(marker).exists()) {
        return Some(Generated::Dependencies);
    }
    kind_by_name(folder).or_else(|| has_cache_tag(folder).then_some(Generated::BuildOutput))
}

/// Whether the folder has a `CACHEDIR.TAG`, by which a tool marks it as a cache.
fn has_cache_tag(folder: &Path) -> bool {
    folder.join("CACHEDIR.TAG").is_file()
}

/// Whether the folder is build output that its tool has tagged as a cache, as Cargo does. The tool checks such output
/// against the sources before it uses it, so it is safe to keep from one job to the next. Blocks.
pub fn is_build_cache(folder: &Path) -> bool {
    has_cache_tag(folder) && kind_of(folder) == Some(Generated::BuildOutput)
}

/// Whether an ignored file or folder may have come from a build. In doubt it has. Blocks.
pub fn may_be_build_output(path: &Path) -> bool {
    match kind_of(path) {
        Some(kind) => kind == Generated::BuildOutput,
        None => is_one_of(path.file_name(), &AMBIGUOUS_BUILD_NAMES) || is_one_of(path.extension(), &OBJECT_EXTENSIONS),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_marker_says_what_a_folder_holds_whatever_its_name() {
        let root = tempfile::tempdir().unwrap();
        for file in [
            "env/pyvenv.cfg",
            "env/CACHEDIR.TAG",
            "artifacts/CACHEDIR.TAG",
            "dist/a.js",
            "out/a",
            "reports/a",
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let folders = ["env", "artifacts", "dist", "out", "reports"].map(|name| root.path().join(name));
        let build = Some(Generated::BuildOutput);
        assert_eq!(
            folders.each_ref().map(|it| kind_of(it)),
            [Some(Generated::Dependencies), build, build, None, None]
        );
        assert_eq!(
            folders.each_ref().map(|it| is_build_cache(it)),
            [false, true, false, false, false]
        );
        assert_eq!(
            folders.each_ref().map(|it| may_be_build_output(it)),
            [false, true, true, true, false]
        );
    }
}
