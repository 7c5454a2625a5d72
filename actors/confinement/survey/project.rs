//! Walks a project for its `.env` files, its repositories, and the path dependencies that its manifests and links name.

use std::{
    collections::{BTreeSet, VecDeque},
    fs,
    path::{Path, PathBuf},
};

use super::{Survey, read_settings};
use crate::{
    adapters::{
        files,
        generated::{self, Generated},
        git::{Git, git_folders, root_of, settings_of},
    },
    confinement::{shown::entries, tool_paths},
    model::{
        Config,
        secret::{Secret, is_env_file},
    },
    plan::folder_for_jobs,
    settings::outside_paths_in_text,
};

/// How many entries the walks look at in all, shallowest first. This limits only the survey: a tree gets its stand-ins
/// however deep a file lies.
const MOST_ENTRIES: usize = 200_000;
/// How many files below one entry of `queue.copy` are searched for secrets.
const MOST_COPIED_FILES: usize = 1000;
/// The endings of the files in which packages are shipped.
const ARCHIVE_EXTENSIONS: [&str; 5] = ["whl", "tgz", "gz", "jar", "zip"];

/// What one walk has found.
#[derive(Default)]
struct Found {
    env_files: Vec<PathBuf>,
    repositories: Vec<PathBuf>,
    /// The paths that manifests name.
    named: Vec<PathBuf>,
    /// The symbolic links, which may lead to dependencies elsewhere.
    links: Vec<PathBuf>,
    /// Python's virtual environments.
    environments: Vec<PathBuf>,
}

impl Survey<'_> {
    /// Walks each checkout, and then each project in the home folder that one of them depends on.
    pub(super) fn look_at_projects(&mut self, checkouts: &[PathBuf], config: &Config) {
        let skipped = [self.settings.state_dir().0, folder_for_jobs(self.settings, config)];
        let mut unwalked: VecDeque<_> = checkouts.iter().cloned().collect();
        let mut walked = BTreeSet::new();
        let mut entries_left = MOST_ENTRIES;
        while let Some(root) = unwalked.pop_front() {
            let is_a_checkout = checkouts.contains(&root);
            if self.found.home.starts_with(&root) || files::is_within(&root, &walked) && !is_a_checkout {
                continue;
            }
            let found = walk(&root, &skipped, &mut entries_left);
            walked.insert(root);
            for file in &found.env_files {
                self.look_at_an_env_file(file, is_a_checkout);
            }
            if is_a_checkout {
                for repository in &found.repositories {
                    self.look_at_a_repository(repository);
                }
            }
            if config.sandbox.enabled {
                unwalked.extend(self.show_dependencies(found, &walked));
            }
        }
        self.walked = walked;
        self.look_at_copied_files(config);
    }

    /// Hides and masks the `.env` files in the other folders of sources that jobs are shown.
    pub(super) fn look_at_shown_sources(&mut self) {
        let mut entries_left = MOST_ENTRIES;
        for folder in std::mem::take(&mut self.found.shown.source_folders) {
            for file in walk(&folder, &[], &mut entries_left).env_files {
                if !self.walked.iter().any(|root| file.starts_with(root)) {
                    self.look_at_an_env_file(&file, false);
                }
            }
        }
    }

    /// Collects the secrets of a `.env` file and notes it for hiding. A template is kept to recognize placeholders by.
    fn look_at_an_env_file(&mut self, file: &Path, is_the_projects: bool) {
        let Some(text) = read_settings(file) else { return };
        if !is_env_file(file) {
            self.templates.push(text);
            return;
        }
        let name = file.strip_prefix(&self.settings.project).unwrap_or(file);
        let secrets = Secret::in_text(&text, &name.to_string_lossy());
        // Whoever can read the repository has what a commit holds.
        if is_the_projects
            && let Some(git) = Git::around(file, &self.settings.git())
            && let Ok(tracked) = git.tracked_env_files()
            && tracked.iter().any(|path| git.root.join(path) == file)
        {
            return;
        }
        self.secrets.extend(secrets);
        self.found.env_files.insert(files::real(file));
    }

    /// Collects a repository's filters and the secrets in its settings, and shows its hooks and borrowed objects. A
    /// repository that git cannot read has no filter that would run, so a failure is left for a later step to report.
    fn look_at_a_repository(&mut self, root: &Path) {
        let Some(git) = Git::around(root, &self.settings.git()) else {
            return;
        };
        let settings = settings_of(&git).unwrap_or_default();
        self.filters.add(&settings);
        for setting in &settings {
            let key = &setting.key;
            let value = String::from_utf8_lossy(&setting.value);
            self.secrets
                .extend(Secret::in_value("git's settings", "", &format!("{key} {value}")));
            if key.ends_with(".extraheader") {
                self.secrets.extend(Secret::whole(
                    "git's settings",
                    value.rsplit(' ').next().unwrap_or_default(),
                ));
            }
            if key.starts_with("filter.") {
                for path in outside_paths_in_text(&value) {
                    self.found.shown.add_program(&self.settings.path_from(root, path));
                }
            }
        }
        if let Some(hooks) = settings.iter().rfind(|setting| setting.key == "core.hookspath") {
            let folder = files::real(&self.settings.path_from(root, &*String::from_utf8_lossy(&hooks.value)));
            self.found.shown.add(&folder);
            if let Ok(inside) = folder.strip_prefix(root)
                && let Ok(ignored) = git.ignored_among(&[inside.join("pre-commit")])
                && !ignored.is_empty()
            {
                self.found.hook_folders.push(folder);
            }
        }
        // A clone that was made with `--reference` borrows another's objects.
        for folder in git_folders(root) {
            let objects = folder.join("objects");
            for line in read_settings(&objects.join("info/alternates"))
                .unwrap_or_default()
                .lines()
            {
                self.found.shown.add(&objects.join(line));
            }
        }
    }

    /// Collects the secrets in the files of `queue.copy`. Jobs get those files as they are, so only masking keeps their
    /// secrets from the model.
    fn look_at_copied_files(&mut self, config: &Config) {
        for path in config
            .queue
            .copy
            .iter()
            .map(|written| self.settings.path(written.trim()))
        {
            let walk = walkdir::WalkDir::new(&path).into_iter();
            let not_generated = walk.filter_entry(|entry| generated::kind_of(entry.path()).is_none());
            for entry in not_generated.flatten().take(MOST_COPIED_FILES) {
                // In source code, `key = …` assigns an expression.
                let endings = ["json", "toml", "yaml", "yml", "ini", "cfg", "conf", "properties", "env"];
                let is_settings = entry
                    .path()
                    .extension()
                    .is_none_or(|extension| endings.iter().any(|ending| extension == *ending));
                if (is_settings || entry.depth() == 0)
                    && let Some(text) = read_settings(entry.path())
                {
                    let name = entry
                        .path()
                        .strip_prefix(&self.settings.project)
                        .unwrap_or(entry.path());
                    self.secrets.extend(Secret::in_text(&text, &name.to_string_lossy()));
                }
            }
        }
    }

    /// Shows the paths in the home folder that a project's manifests and links lead to. Returns the other projects
    /// among them, which may have dependencies of their own.
    fn show_dependencies(&mut self, found: Found, walked: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        for environment in &found.environments {
            self.found.shown.add_programs(&environment.join("bin"));
        }
        let home = self.found.home.clone();
        let mut projects = Vec::new();
        let named = found.named.iter().map(|path| (path, false));
        for (path, is_a_link) in named.chain(found.links.iter().map(|path| (path, true))) {
            let Ok(real) = path.canonicalize() else { continue };
            let Ok(inside) = real.strip_prefix(&home) else { continue };
            let holds_a_project = walked.iter().any(|root| root.starts_with(&real));
            // A cloned project's manifests and links are someone else's choice, so they may open no dotfile of the
            // user's.
            let is_a_dotfile = inside.as_os_str().as_encoded_bytes().starts_with(b".");
            if files::is_within(&real, walked)
                || holds_a_project
                || is_a_dotfile && !is_an_installation(&real)
                || is_env_file(path)
            {
                continue;
            }
            // A package may take its settings from the workspace that it lies in.
            let workspace =
                root_of(&real).filter(|root| !tool_paths::is_shared_tool_folder(root, &home) && has_a_manifest(root));
            let package = real
                .ancestors()
                .take(3)
                .find(|folder| **folder != home && has_a_manifest(folder));
            let package = workspace
                .or(package)
                .filter(|package| !walked.iter().any(|root| root.starts_with(package)));
            let is_an_archive = real
                .extension()
                .is_some_and(|extension| ARCHIVE_EXTENSIONS.iter().any(|known| extension == *known));
            if package.is_some() || is_a_link || is_an_archive {
                self.found.shown.add_sources(path);
            }
            projects.extend(package.and_then(|package| self.found.shown.add(package)));
        }
        projects
    }
}

fn has_a_manifest(folder: &Path) -> bool {
    entries(folder)
        .iter()
        .any(|entry| generated::is_manifest(Path::new(entry.file_name().unwrap_or_default())))
}

/// Whether the path lies among installed packages, as in pnpm's store or a virtual environment.
fn is_an_installation(path: &Path) -> bool {
    path.ancestors()
        .any(|folder| folder.ends_with("node_modules") || folder.join("pyvenv.cfg").is_file())
}

/// Whether the file is a manifest or a workspace's settings, which may name dependencies by their paths.
fn names_dependencies(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_a_lock = name.ends_with(".lock") || name.contains("-lock.");
    let is_a_workspaces = name == "go.work" || name.starts_with("tsconfig") || name.starts_with("settings.gradle");
    generated::is_manifest(Path::new(&*name)) && !is_a_lock || is_a_workspaces || file.ends_with(".cargo/config.toml")
}

/// Walks one project, shallowest entries first. It goes through the folders that people write, and looks only at the
/// top of those that hold installed dependencies.
fn walk(root: &Path, skipped: &[PathBuf], entries_left: &mut usize) -> Found {
    let mut found = Found::default();
    let mut folders = VecDeque::from([root.to_owned()]);
    while let Some(folder) = folders.pop_front() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Some(left) = entries_left.checked_sub(1) else {
                return found;
            };
            *entries_left = left;
            let Ok(kind) = entry.file_type() else { continue };
            let path = entry.path();
            if kind.is_symlink() {
                found.links.push(path.clone());
            }
            if entry.file_name() == ".git" {
                found.repositories.push(folder.clone());
            } else if kind.is_dir() || kind.is_symlink() && path.is_dir() {
                match generated::kind_of(&path) {
                    Some(Generated::Dependencies) => look_into_dependencies(&path, &mut found),
                    None if kind.is_dir()
                        && !skipped.contains(&path)
                        && !generated::is_tool_cache(Path::new(&entry.file_name())) =>
                    {
                        folders.push_back(path);
                    }
                    _ => {}
                }
            } else if entry.file_name().as_encoded_bytes().starts_with(b".env") {
                found.env_files.push(path);
            } else if names_dependencies(&path) {
                let base = if path.ends_with(".cargo/config.toml") {
                    folder.parent().unwrap_or(&folder)
                } else {
                    &folder
                };
                found.named.extend(paths_in_file(&path, base));
            }
        }
    }
    found
}

/// The paths that a file's text names, with relative ones taken from `base`.
fn paths_in_file(file: &Path, base: &Path) -> Vec<PathBuf> {
    let text = read_settings(file).unwrap_or_default();
    outside_paths_in_text(&text)
        .iter()
        .map(|path| files::normal(&base.join(path)))
        .collect()
}

/// Finds linked packages in `node_modules`, and the interpreter and the editable installs of a virtual environment.
fn look_into_dependencies(folder: &Path, found: &mut Found) {
    if folder.join("pyvenv.cfg").is_file() {
        found.environments.push(folder.to_owned());
        for packages in entries(&folder.join("lib"))
            .iter()
            .map(|python| python.join("site-packages"))
        {
            for file in entries(&packages) {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                if name.ends_with(".pth") || name.ends_with(".egg-link") || name.starts_with("__editable__") {
                    found.named.extend(paths_in_file(&file, &packages));
                }
            }
        }
        return;
    }
    let mut packages = entries(folder);
    for scope in packages.clone() {
        if scope
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"))
        {
            packages.extend(entries(&scope));
        }
    }
    // pnpm links each package from a store inside this very folder.
    let leads_away =
        |link: &PathBuf| fs::read_link(link).is_ok_and(|target| !target.iter().any(|part| part == ".pnpm"));
    found.links.extend(packages.into_iter().filter(leads_away));
}
