//! Lays out the home folder that a job sees: empty, but for what is shown and for the folders that tools write to.
//!
//! A cache holds code that the user runs outside the sandbox, so a job never changes the user's. With mounts, the job's
//! own folders and overlays take their places in the real home folder. Without mounts, `HOME` leads to a folder of
//! ours, which has links to what is shown. Every function here blocks.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::{
    SandboxRules, VariableChanges,
    shown::{Shown, entries},
    tool_paths::{Kind, ToolPath},
};
use crate::{
    adapters::{
        files,
        sandbox::{Access, Policy, Substitute},
    },
    model::{IoContext, Result, text::digest},
};

/// Builds the part of a policy that concerns the home folder.
pub(super) struct HomeLayout<'a> {
    rules: &'a SandboxRules,
    policy: &'a mut Policy,
    shown: Shown,
    /// The folder that outlives the attempt. `own_home`, the job's side of the home folder, lies in it.
    caches: &'a Path,
    own_home: PathBuf,
    /// The places in `own_home` that a variable points tools to. They need links, since no mount appears there.
    named_by_variables: BTreeSet<PathBuf>,
    /// The links to make in `own_home`, each with its target.
    links: Vec<(PathBuf, PathBuf)>,
    variables: VariableChanges,
}

/// The job's side of the home folder, in the folder that outlives its attempt.
pub(crate) fn own_home(caches: &Path) -> PathBuf {
    caches.join("home")
}

impl<'a> HomeLayout<'a> {
    /// Adds the home folder's rules and substitutes to the policy. Returns the variables that commands need for it.
    pub(super) fn add_to(
        policy: &'a mut Policy,
        rules: &'a SandboxRules,
        shown: Shown,
        caches: &'a Path,
    ) -> Result<VariableChanges> {
        let mut layout = Self {
            rules,
            policy,
            shown,
            caches,
            own_home: own_home(caches),
            named_by_variables: BTreeSet::new(),
            links: Vec::new(),
            variables: VariableChanges::default(),
        };
        layout.begin()?;
        for path in layout.shown.paths.clone() {
            layout.show(&path);
        }
        for tool in &rules.survey.tool_paths {
            layout.place(tool)?;
        }
        for (file, text) in &rules.survey.settings_files {
            layout.hide_credentials(file, text)?;
        }
        layout.finish()
    }

    fn has_mounts(&self) -> bool {
        self.rules.sandbox().mounts()
    }

    /// Whether the path is hidden only because the whole home folder is, and not by a rule of its own.
    fn is_hidden_only_with_home(&self, path: &Path) -> bool {
        self.policy.rule_for(path) == Some((&self.rules.home, Access::Hidden)) && path != self.rules.home
    }

    /// Makes the path readable, unless something other than the hiding of the home folder decides its access.
    fn show(&mut self, path: &Path) {
        if self.is_hidden_only_with_home(path) {
            self.policy.rules.insert(path.to_owned(), Access::Read);
        }
    }

    /// Creates the job's side of the home folder, and removes the links that an earlier job left at its top.
    fn begin(&mut self) -> Result<()> {
        fs::create_dir_all(&self.own_home).cannot("create", &self.own_home)?;
        if self.policy.access(self.caches) == Access::Hidden {
            self.policy.rules.insert(self.caches.to_owned(), Access::Read);
        }
        if self.has_mounts() {
            // A shell call mounts the job's folders from here, if its pi sees the real ones.
            self.policy.rules.insert(self.own_home.clone(), Access::Write);
        } else {
            self.named_by_variables.insert(PathBuf::new());
            self.variables.set("HOME", &self.own_home);
        }
        // An earlier job may have been shown other paths, or have put a link in place of a folder.
        for entry in entries(&self.own_home).into_iter().filter(|entry| entry.is_symlink()) {
            files::remove(&entry)?;
        }
        Ok(())
    }

    /// Gives the job one tool's path as its kind requires: as a folder of its own, an overlay, a link, or read-only.
    fn place(&mut self, tool: &ToolPath) -> Result<()> {
        let found = self.shown.follow(&tool.users);
        let real = found.clone().unwrap_or_else(|| files::real(&tool.users));
        let is_in_the_tree = self.policy.inside(&real) != real;
        let access = self.policy.access(&real);
        if is_in_the_tree || access == Access::Hidden && !self.is_hidden_only_with_home(&real) && tool.kind != Kind::Own
        {
            return Ok(());
        }
        if access == Access::Write {
            self.link(tool, &real);
            return Ok(());
        }
        if tool.kind == Kind::Own {
            return self.give_own_folder(tool, &real);
        }
        let needs_a_link = files::is_within(&tool.place, &self.named_by_variables) || !self.has_mounts();
        if found.is_none() || needs_a_link && tool.kind == Kind::Cache {
            return Ok(());
        }
        self.show(&real);
        if needs_a_link {
            self.link(tool, &real);
        } else if matches!(tool.kind, Kind::Cache | Kind::Installed) && real.is_dir() {
            self.overlay(&real, tool.kind == Kind::Cache);
        }
        Ok(())
    }

    /// Gives the job a writable folder in place of the user's, which is at `real`.
    fn give_own_folder(&mut self, tool: &ToolPath, real: &Path) -> Result<()> {
        // A variable may name the home folder or `/tmp` itself, which nothing can be mounted over.
        let is_too_wide = self.rules.home.starts_with(real) || files::real(Path::new("/tmp")).starts_with(real);
        if self.has_mounts() && self.policy.access(real) == Access::Read && real.is_dir() && !is_too_wide {
            self.overlay(real, true);
            return Ok(());
        }
        // Without mounts, rustup must find the user's toolchains here, by a link.
        if !self.has_mounts() && tool.place.to_string_lossy().to_lowercase().contains("rustup") && real.is_dir() {
            return Ok(());
        }
        let top = self.own_home.join(tool.place.iter().next().unwrap_or_default());
        fs::create_dir_all(&top).cannot("create", &top)?;
        let own = self.own_home.join(&tool.place);
        if self.has_mounts() && self.is_hidden_only_with_home(real) {
            if own == top {
                self.policy.substitutes.insert(real.to_owned(), Substitute::Folder(own));
            }
            return Ok(());
        }
        if !self.has_mounts() {
            self.policy.rules.insert(top, Access::Write);
        }
        if let Some(variable) = tool.variable {
            self.variables.set(variable, own);
            self.named_by_variables.insert(tool.place.clone());
        }
        Ok(())
    }

    /// Covers a folder with an overlay, so that the job reads the user's files and its changes stay in `caches`.
    fn overlay(&mut self, folder: &Path, is_a_cache: bool) {
        let is_covered = |above: &Path| matches!(self.policy.substitutes.get(above), Some(Substitute::Overlay { .. }));
        // The job's tree and the other overlays' changes must not themselves lie in an overlay.
        if !folder.ancestors().any(is_covered) && !self.caches.starts_with(folder) {
            let upper = self.caches.join(format!(
                "changes/{:016x}",
                digest(folder.as_os_str().as_encoded_bytes())
            ));
            let overlay = Substitute::Overlay { upper, is_a_cache };
            self.policy.substitutes.insert(folder.to_owned(), overlay);
        }
    }

    /// Plans a link from the tool's place in `own_home` to `real`, if tools will look for it in `own_home`.
    fn link(&mut self, tool: &ToolPath, real: &Path) {
        if files::is_within(&tool.place, &self.named_by_variables) || !self.has_mounts() {
            self.links.push((tool.place.clone(), real.to_owned()));
            if let Some(variable) = tool.variable {
                self.variables.set(variable, self.own_home.join(&tool.place));
            }
        }
    }

    /// Replaces a file of settings, whose content is `text`, with a copy that has no credentials. A file that
    /// `sandbox.read` or `sandbox.write` names is left as it is.
    fn hide_credentials(&mut self, file: &Path, text: &str) -> Result<()> {
        let shown = self.rules.without_credentials(text);
        let can_be_hidden = self.has_mounts() || file.starts_with(&self.rules.home);
        if shown == text || self.policy.access(file) != Access::Read || self.rules.opens(file) || !can_be_hidden {
            return Ok(());
        }
        let copy = write_stand_in(self.caches, file, &shown)?;
        self.policy.rules.insert(file.to_owned(), Access::Hidden);
        for (_, target) in self.links.iter_mut().filter(|(_, target)| target == file) {
            target.clone_from(&copy);
        }
        if self.has_mounts() {
            self.policy.substitutes.insert(file.to_owned(), Substitute::File(copy));
        } else if let Ok(place) = file.strip_prefix(&self.rules.home) {
            self.links.push((place.to_owned(), copy));
        }
        Ok(())
    }

    /// Makes the links that lead to the shown paths, and returns the variables for the job's commands.
    fn finish(mut self) -> Result<VariableChanges> {
        let home = &self.rules.home;
        if self.has_mounts() {
            for (link, target) in &self.shown.links {
                if self.is_hidden_only_with_home(link) {
                    self.policy
                        .substitutes
                        .insert(link.clone(), Substitute::Link(target.clone()));
                }
            }
        } else {
            let open = self
                .policy
                .rules
                .iter()
                .filter(|(_, access)| **access != Access::Hidden);
            let mut paths: Vec<_> = open.map(|(path, _)| path).chain(self.shown.links.keys()).collect();
            if self.policy.access(home) != Access::Hidden {
                paths.push(home);
            }
            for path in paths {
                if !path.starts_with(self.caches)
                    && let Ok(place) = path.strip_prefix(home)
                {
                    self.links.push((place.to_owned(), path.clone()));
                }
            }
        }
        let mut made = BTreeSet::new();
        for (place, target) in &self.links {
            // The first link for a place wins, so a file's stand-in is not replaced by the file.
            if made.insert(place) {
                make_link(&self.own_home.join(place), target);
            }
        }
        Ok(self.variables)
    }
}

/// Writes the text that a job gets in place of a file, where no job can change it.
pub(super) fn write_stand_in(caches: &Path, file: &Path, text: &str) -> Result<PathBuf> {
    let copy = caches.join(format!(
        "stand-ins/{:016x}",
        digest(file.as_os_str().as_encoded_bytes())
    ));
    files::write_if_changed(&copy, text)?;
    Ok(copy)
}

/// Links `place` to `target`. Where the job has a folder of its own in that place, each entry of the target is linked
/// into it. Nothing is written through a link, since a job could have made it. A link that cannot be made only leaves a
/// path out.
fn make_link(place: &Path, target: &Path) {
    let folder = place.parent().unwrap_or(place);
    if files::real(folder) != folder || fs::create_dir_all(folder).is_err() {
        return;
    }
    if place.is_dir() && !place.is_symlink() {
        for entry in entries(target) {
            let inside = place.join(entry.file_name().unwrap_or_default());
            // The job's own folder of settings would hide the user's. Its own caches are meant to.
            if symlink(&entry, &inside).is_err() && entry.ends_with(".config") && !inside.is_symlink() {
                make_link(&inside, &entry);
            }
        }
    } else {
        let _ = fs::remove_file(place);
        let _ = symlink(target, place);
    }
}
