//! Fills a folder with a tree. Folders are reused, so this writes only what differs, and removes all that the last user
//! left there.
//!
//! Cargo and make go by file times. So a source that is the same as the user's gets their file's time, and their build
//! output counts as fresh for it. Any other source is new, and is built again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    Machine, NamedFiles, Prepared, TreePlace, View,
    environment::{IgnoredFiles, folders_above},
    neighbours,
};
use crate::{
    adapters::{
        files, generated,
        git::{BranchWork, Git, Listing, ProvidedFiles, Repository, WorkFolder},
        mirror::{InSource, Mirror, MirrorAction, Stamps},
        sandbox::MountedTree,
    },
    model::{ErrorCode, IoContext, Result},
};

/// The text that the canary puts in a file, which no parser accepts.
const SPOILED: &str = ")]} spoiled by the canary of pi-actors {[(\n\t@: \"'\n";
/// The mode that git has for a submodule.
const SUBMODULE: u32 = 0o160_000;

/// Which of a reused folder's ignored files stay when it is filled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    Nothing,
    /// Only the build output that its tool checks for staleness. This is used if the last job in the folder has passed.
    BuildCaches,
    /// Every ignored file. This is used when the same job moves to a newer start.
    AllIgnored,
}

/// How a folder is to be filled.
pub(crate) struct Filling {
    pub keep: Keep,
    /// The source of ignored files, if that is not the user's checkout.
    pub prepared: Option<Prepared>,
    pub named: NamedFiles,
    pub has_build_output: bool,
    pub may_use_a_layer: bool,
}

impl Filling {
    /// The usual filling: with the user's ignored files and build output, in a layer where that is possible.
    pub(crate) fn keeping(keep: Keep) -> Self {
        Self {
            keep,
            prepared: None,
            named: NamedFiles::default(),
            has_build_output: true,
            may_use_a_layer: true,
        }
    }
}

/// What a folder holds after it has been filled.
pub(crate) struct Filled {
    pub provided: ProvidedFiles,
    /// The commit whose files the folder has.
    pub(super) base: String,
    /// The commit that the folder's own repository stands at, if it has one.
    pub(super) start: Option<String>,
    /// Whether any of the folder's ignored files may have come from a build.
    pub has_build_output: bool,
}

/// A folder that holds a tree, with what is needed to fill it.
#[derive(Clone)]
pub(crate) struct TreeFolder {
    pub work: WorkFolder,
    pub place: TreePlace,
    pub machine: Machine,
}

impl TreeFolder {
    pub(crate) fn new(repository: Repository, place: TreePlace, machine: Machine) -> Self {
        let checkout = place.checkout.clone();
        let path = place.folder.clone();
        let copied = place.copied.clone();
        Self {
            work: WorkFolder {
                repository,
                checkout,
                path,
                copied,
            },
            place,
            machine,
        }
    }

    /// Whether jobs see this tree mounted over the checkout.
    pub(super) fn is_mounted(&self) -> bool {
        self.machine.sandbox.as_ref().is_some_and(|sandbox| sandbox.mounts())
    }

    /// The paths in the checkout that a mounted tree shows as they really are.
    fn real_paths(&self) -> Vec<PathBuf> {
        let is_inside = |path: &&PathBuf| path.starts_with(&self.place.checkout) && **path != self.place.checkout;
        self.machine.real.iter().filter(is_inside).cloned().collect()
    }

    /// How a job sees the machine's files while it works in this folder.
    pub(crate) fn view(&self, provided: &ProvidedFiles) -> View {
        let TreePlace {
            checkout,
            folder,
            former_checkouts,
            ..
        } = self.place.clone();
        let mount = provided.aside.clone().map(|aside| MountedTree {
            folder: folder.clone(),
            checkout: checkout.clone(),
            aside,
            layer: provided.layer.clone(),
            shared: self.real_paths(),
        });
        let mut other_copies = former_checkouts;
        other_copies.retain(|former| !checkout.starts_with(former) && !former.starts_with(&checkout));
        other_copies.extend(provided.prepared.clone());
        if mount.is_none() {
            other_copies.push(checkout.clone());
        }
        let repositories = provided
            .repositories
            .iter()
            .map(|folder| checkout.join(folder))
            .collect();
        View {
            checkout,
            folder,
            mount,
            base: None,
            other_copies,
            repositories,
        }
    }

    /// The paths of the checkout that no tree has a copy of, from its root.
    fn left_out(&self) -> BTreeSet<PathBuf> {
        let ours = [
            self.machine.state.0.clone(),
            self.place.worktree_dir.clone(),
            self.machine.temp.clone(),
        ];
        let real = if self.is_mounted() {
            self.real_paths()
        } else {
            Vec::new()
        };
        let mut left_out = BTreeSet::new();
        for path in ours.iter().chain(&self.machine.hidden).chain(&real) {
            if let Ok(inside) = path.strip_prefix(&self.place.checkout)
                && !inside.as_os_str().is_empty()
                && !self.place.copied.iter().any(|copied| copied == inside)
            {
                left_out.insert(inside.to_owned());
            }
        }
        left_out
    }

    /// Makes the folder hold the commit and the user's ignored files, with a fresh repository on `branch`.
    pub(crate) fn fill_from_commit(&self, commit: &str, branch: Option<&str>, filling: &Filling) -> Result<Filled> {
        let mut kept = self.begin(filling.keep)?;
        let left_out = self.left_out();
        let (mut ignored, differing) = match &filling.prepared {
            Some(Prepared { folder, receipt, .. }) => {
                let entries = receipt.entries.iter().map(PathBuf::from).collect();
                (
                    IgnoredFiles::of(folder, entries, &left_out),
                    self.work.repository.paths_changed(&receipt.commit, commit)?,
                )
            }
            None => {
                let mut listing = self.work.repository.listing(commit)?;
                listing.ignored.extend(self.place.copied.iter().cloned());
                (
                    IgnoredFiles::of(&self.place.checkout, listing.ignored, &left_out),
                    listing.changed.into_keys().collect(),
                )
            }
        };
        let modes = self.work.check_out(commit)?;
        self.settle_ignored(&mut ignored, filling, &left_out)?;

        let mut folders = folders_above(modes.keys().chain(&ignored.entries).chain(&kept));
        folders.extend(
            modes
                .iter()
                .filter(|(_, mode)| **mode == SUBMODULE)
                .map(|(folder, _)| folder.clone()),
        );
        let mut mirror = self.mirror(&ignored.source, filling.keep)?;
        mirror.run(&mut |path, _| match modes.get(path) {
            Some(&SUBMODULE) => MirrorAction::Enter,
            Some(_) => MirrorAction::Leave,
            None if folders.contains(path) && !kept.contains(path) => MirrorAction::Enter,
            None => self.treat_untracked(path, &ignored, &left_out, filling.keep, &mut kept),
        })?;
        for file in filling.named.among(&ignored.layered, &ignored.source, &self.work.path) {
            if !modes.contains_key(&file) && !files::is_within(&file, &kept) && !files::is_within(&file, &left_out) {
                mirror.add_file(&file)?;
            }
        }
        mirror.into_stamps().write(&self.work.beside("stamps"))?;
        if let Some(file) = self.place.copied.iter().find(|file| !self.work.encloses(file)) {
            let path = self.work.path.join(file);
            return Err(ErrorCode::Io.because(format!("queue.copy: a link is on the way to {}", path.display())));
        }
        if self.restore_modes_and_times(&modes, &ignored, &differing, !kept.is_empty())? {
            self.work.refresh_index()?;
        }
        let mut filled = self.finish(ignored, kept, left_out, commit)?;
        filled.provided.prepared = filling.prepared.as_ref().map(|prepared| prepared.folder.clone());
        self.work
            .init_job_repository(commit, branch, filled.provided.aside.as_deref())?;
        Ok(Filled {
            start: Some(commit.to_owned()),
            ..filled
        })
    }

    /// Makes the folder a copy of the user's checkout as it stands, and commits that as its base. The ignored files
    /// among `followed` are part of the base too.
    pub(super) fn fill_from_checkout(&self, filling: &Filling, mut followed: BTreeSet<PathBuf>) -> Result<Filled> {
        let mut kept = self.begin(filling.keep)?;
        let root = &self.place.checkout;
        let left_out = self.left_out();
        let repository = &self.work.repository;
        let still = self
            .machine
            .saved
            .as_ref()
            .map(|saved| saved.lock_against_deliveries(repository.git_context()))
            .transpose()?;
        let (listings, entries) = self.list_checkout(&left_out)?;
        let mut ignored = IgnoredFiles::of(root, entries.clone(), &left_out);
        self.settle_ignored(&mut ignored, filling, &left_out)?;

        let above_kept = folders_above(&kept);
        let mut sources = Vec::new();
        let mut mirror = self.mirror(root, filling.keep)?;
        for (folder, listing) in &listings {
            let committed = self.committed_env_files(folder, listing)?;
            mirror.keep_real_values_in(committed.iter().map(|file| folder.join(file)));
        }
        mirror.run(&mut |path, in_source| {
            let is_a_source = !files::is_within(path, &entries)
                && !left_out.contains(path)
                && !path.ends_with(".git")
                && !generated::is_tool_cache(path)
                && in_source != InSource::Nothing;
            if !is_a_source {
                let is_on_the_way = above_kept.contains(path) && !files::is_within(path, &ignored.entries);
                return if is_on_the_way {
                    MirrorAction::Enter
                } else {
                    self.treat_untracked(path, &ignored, &left_out, filling.keep, &mut kept)
                };
            }
            if in_source == InSource::File {
                sources.push(path.to_owned());
            }
            // Output that the folder has kept was built from other versions, so a source that comes back must look new.
            if filling.keep == Keep::Nothing {
                MirrorAction::Copy
            } else {
                MirrorAction::CopyAsNew
            }
        })?;
        followed.extend(filling.named.among(&ignored.entries, root, &self.work.path));
        for file in followed {
            let is_ignored = files::is_within(&file, &ignored.entries) && !files::is_within(&file, &left_out);
            if is_ignored && !generated::is_tool_cache(&file) && mirror.add_file(&file)? {
                sources.push(file);
            }
        }
        drop(still);
        mirror.into_stamps().write(&self.work.beside("stamps"))?;

        let base = repository.commit(
            &self.work.stage_exactly(&sources)?,
            &[],
            "The checkout as the job saw it\n",
        )?;
        let mut filled = self.finish(ignored, kept, left_out, &base)?;
        for (folder, listing) in &listings {
            self.work
                .mirror_users_repository(folder, listing, filled.provided.aside.as_deref())?;
            filled.provided.repositories.push(folder.clone());
        }
        Ok(Filled {
            start: listings.get(Path::new("")).and_then(|listing| listing.head.clone()),
            ..filled
        })
    }

    /// Makes the folder a copy of the checkout that these works can be joined onto. Returns the commit of that copy.
    pub(crate) fn fill_for_joining<'a>(&self, works: impl Iterator<Item = &'a BranchWork>) -> Result<(View, String)> {
        let mut followed = BTreeSet::new();
        for work in works {
            followed.extend(self.work.repository.paths_changed(&work.base, &work.head)?);
        }
        let filled = self.fill_from_checkout(&Filling::keeping(Keep::BuildCaches), followed)?;
        let view = View {
            base: filled.start,
            ..self.view(&filled.provided)
        };
        Ok((view, filled.base))
    }

    /// The `.env` files that a commit has, relative to the repository's folder. They are sources like any other.
    fn committed_env_files(&self, folder: &Path, listing: &Listing) -> Result<Vec<PathBuf>> {
        let git = Git::around(&self.place.checkout.join(folder), self.work.repository.git_context());
        let mut files = git.map(|git| git.tracked_env_files()).transpose()?.unwrap_or_default();
        files.retain(|file| listing.changed.get(file) != Some(&None));
        Ok(files)
    }

    /// Lists each repository of the checkout under its folder, and gives all that any of them ignores.
    fn list_checkout(&self, left_out: &BTreeSet<PathBuf>) -> Result<(BTreeMap<PathBuf, Listing>, BTreeSet<PathBuf>)> {
        let mut listings = BTreeMap::new();
        let mut ignored = BTreeSet::new();
        let mut unlisted = vec![PathBuf::new()];
        while let Some(folder) = unlisted.pop() {
            let root: PathBuf = self.place.checkout.join(&folder).components().collect();
            let git = Git::around(&root, self.work.repository.git_context()).filter(|git| git.root == root);
            let mut listing = match &git {
                Some(git) => git.listing(None)?,
                None => self.work.repository.listing_of(&root)?,
            };
            if let Some(git) = &git
                && root.join(".gitmodules").is_file()
            {
                listing.nested.extend(
                    git.unlisted()?
                        .submodules
                        .into_iter()
                        .filter(|it| root.join(it).join(".git").exists()),
                );
            }
            ignored.extend(listing.ignored.iter().map(|entry| folder.join(entry)));
            unlisted.extend(
                listing
                    .nested
                    .iter()
                    .map(|it| folder.join(it))
                    .filter(|it| !files::is_within(it, left_out)),
            );
            if git.is_some() {
                listings.insert(folder, listing);
            }
        }
        Ok((listings, ignored))
    }

    /// Prepares the folder for filling. Returns the ignored files and folders that are to stay as they are.
    fn begin(&self, keep: Keep) -> Result<BTreeSet<PathBuf>> {
        self.work.begin_again()?;
        if keep == Keep::Nothing {
            files::remove(&WorkFolder::caches(&self.work.path))?;
        }
        let mut kept = if keep == Keep::AllIgnored {
            self.work.ignored()?
        } else {
            BTreeSet::new()
        };
        kept.retain(|entry| !generated::is_tool_cache(entry));
        Ok(kept)
    }

    /// Drops build output from `ignored` if the filling wants none, and moves the large entries into a layer if it may.
    fn settle_ignored(
        &self,
        ignored: &mut IgnoredFiles,
        filling: &Filling,
        left_out: &BTreeSet<PathBuf>,
    ) -> Result<()> {
        if !filling.has_build_output {
            ignored.drop_build_output();
        }
        if filling.may_use_a_layer && self.is_mounted() {
            let purpose = if filling.has_build_output { "all" } else { "unbuilt" };
            let git = self.work.repository.git_context();
            ignored.put_large_ones_in_a_layer(purpose, &self.place, &self.machine, left_out, git)?;
        }
        Ok(())
    }

    /// The mirror from `source` into this folder, with the stamps of the last filling.
    fn mirror<'a>(&'a self, source: &'a Path, keep: Keep) -> Result<Mirror<'a>> {
        let before = Stamps::read(&self.work.beside("stamps"))?.unwrap_or_default();
        let mut mirror = Mirror::new(source, &self.work.path, before, self.work.repository.git_context());
        mirror.keep_real_values_in(self.place.files_with_real_values(&self.machine));
        if keep == Keep::AllIgnored {
            mirror.keep_old_stamps();
        }
        Ok(mirror)
    }

    /// Decides what happens to a path that is not a source file. A build cache that stays is added to `kept`.
    fn treat_untracked(
        &self,
        path: &Path,
        ignored: &IgnoredFiles,
        left_out: &BTreeSet<PathBuf>,
        keep: Keep,
        kept: &mut BTreeSet<PathBuf>,
    ) -> MirrorAction {
        let is_inside_an_entry = path
            .parent()
            .is_some_and(|folder| files::is_within(folder, &ignored.entries));
        if keep == Keep::BuildCaches && !is_inside_an_entry && self.holds_a_build_cache(path, ignored) {
            kept.insert(path.to_owned());
        }
        let is_given = is_inside_an_entry || ignored.entries.contains(path);
        if kept.contains(path) {
            MirrorAction::Leave
        } else if !is_given || left_out.contains(path) || files::is_within(path, &ignored.layered) {
            MirrorAction::Remove
        } else if self.is_mounted() {
            MirrorAction::Copy
        } else {
            MirrorAction::CopyAndRelink
        }
    }

    fn holds_a_build_cache(&self, path: &Path, ignored: &IgnoredFiles) -> bool {
        let own = self.work.path.join(path);
        // Over a layer, the folder has only what was built since, and its tag is in the layer.
        let is_over_one = ignored.layered.contains(path) && generated::is_build_cache(&ignored.source.join(path));
        own.symlink_metadata().is_ok_and(|folder| folder.is_dir()) && (is_over_one || generated::is_build_cache(&own))
    }

    /// Puts right the mode and the time of each tracked file. Returns whether any has changed.
    fn restore_modes_and_times(
        &self,
        modes: &HashMap<PathBuf, u32>,
        ignored: &IgnoredFiles,
        differing: &BTreeSet<PathBuf>,
        has_kept_output: bool,
    ) -> Result<bool> {
        let around = self.work.path.parent().unwrap_or(&self.work.path);
        let usual_mode = around.metadata().cannot("read", around)?.mode();
        let now = SystemTime::now();
        let mut has_changed = false;
        for (file, mode) in modes {
            let path = self.work.path.join(file);
            let Some(own) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
                continue;
            };
            let mode = usual_mode & if mode & 0o100 == 0 { 0o666 } else { 0o777 };
            if own.mode() & 0o7777 != mode {
                fs::set_permissions(&path, Permissions::from_mode(mode)).cannot("write", &path)?;
                has_changed = true;
            }
            if ignored.entries.is_empty() {
                continue;
            }
            let theirs = ignored.source.join(file).symlink_metadata().ok();
            let same = theirs.filter(|theirs| theirs.len() == own.len() && !differing.contains(file));
            let own_time = own.modified().cannot("read", &path)?;
            let time = match same.and_then(|theirs| theirs.modified().ok()) {
                // Output that the folder has kept may be of another version, so then no time goes back.
                Some(theirs) if has_kept_output => theirs.max(own_time),
                Some(theirs) => theirs,
                None => now,
            };
            if time != own_time {
                fs::File::open(&path)
                    .and_then(|file| file.set_modified(time))
                    .cannot("write", &path)?;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// Makes the links that lie beside the tree, and describes what the folder now holds.
    fn finish(
        &self,
        ignored: IgnoredFiles,
        kept: BTreeSet<PathBuf>,
        left_out: BTreeSet<PathBuf>,
        base: &str,
    ) -> Result<Filled> {
        // An overlay marks a folder that a job removed and made again, and would hide what the layer has in it.
        #[cfg(target_os = "linux")]
        for folder in folders_above(&ignored.layered) {
            let _ = rustix::fs::lremovexattr(self.work.path.join(folder), "user.overlay.opaque");
        }
        let aside = if self.is_mounted() {
            Some(neighbours::link_to_checkout(&self.place, &self.machine)?)
        } else {
            neighbours::link_to_siblings(&self.place);
            None
        };
        let has_build_output = !kept.is_empty() || ignored.has_build_output();
        let paths = ignored
            .entries
            .iter()
            .chain(&kept)
            .map(|entry| entry.to_string_lossy().into_owned())
            .collect();
        let provided = ProvidedFiles {
            paths,
            left_out,
            layer: ignored.layer,
            aside,
            ..ProvidedFiles::default()
        };
        Ok(Filled {
            provided,
            base: base.to_owned(),
            start: None,
            has_build_output,
        })
    }

    /// Overwrites a file, named from the root, with text that no parser accepts. The next filling restores it.
    pub(crate) fn spoil(&self, file: &Path) -> Result<()> {
        let path = self.work.path.join(file);
        if !self.work.encloses(file) || path.symlink_metadata().is_ok_and(|there| !there.is_file()) {
            return Ok(());
        }
        let write = || fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, SPOILED));
        write().cannot("write", &path)
    }
}
