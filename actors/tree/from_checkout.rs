//! Fills a folder with a copy of the user's checkout as it stands, uncommitted files included.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    TreeFolder, View,
    environment::{IgnoredFiles, folders_above},
    filling::{Filled, Filling, Keep},
};
use crate::{
    adapters::{
        files, generated,
        git::{BranchWork, Git, Listing},
        mirror::{InSource, MirrorAction},
    },
    model::Result,
};

/// What git says of the checkout, and of the repositories inside it.
struct CheckoutListing {
    /// The listing of each repository, by its folder from the checkout's root.
    repositories: BTreeMap<PathBuf, Listing>,
    /// The files and folders that any of them ignores, from the checkout's root.
    ignored: BTreeSet<PathBuf>,
}

impl TreeFolder {
    /// Makes the folder a copy of the user's checkout as it stands, and commits that as its base. The ignored files
    /// among `followed` are part of the base too.
    pub(super) fn fill_from_checkout(&self, filling: &Filling, mut followed: BTreeSet<PathBuf>) -> Result<Filled> {
        let mut kept = self.begin(filling.keep)?;
        let root = &self.place.checkout;
        let left_out = self.left_out();
        let repository = &self.work.repository;
        // A copy that was taken during a delivery would have only a part of it.
        let no_deliveries = match &self.machine.saved {
            Some(saved) => Some(saved.lock_against_deliveries(repository.git_context())?),
            None => None,
        };
        let CheckoutListing {
            repositories: listings,
            ignored: entries,
        } = self.list_checkout(&left_out)?;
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
        drop(no_deliveries);
        // The stamps are written last: with them, the next filling takes a file to be in the index already.
        let tree = self.work.stage_exactly(&sources, mirror.changed_files())?;
        mirror.into_stamps().write(&self.work.sidecar_path("stamps"))?;
        let base = repository.commit(&tree, &[], "The checkout as the job saw it\n")?;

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
        let Some(git) = git else { return Ok(Vec::new()) };
        let mut files = git.tracked_env_files()?;
        files.retain(|file| listing.changed.get(file) != Some(&None));
        Ok(files)
    }

    /// Lists each repository of the checkout under its folder, and gives all that any of them ignores.
    fn list_checkout(&self, left_out: &BTreeSet<PathBuf>) -> Result<CheckoutListing> {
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
                for submodule in git.unlisted()?.submodules {
                    if root.join(&submodule).join(".git").exists() {
                        listing.nested.insert(submodule);
                    }
                }
            }
            ignored.extend(listing.ignored.iter().map(|entry| folder.join(entry)));
            for nested in &listing.nested {
                let nested = folder.join(nested);
                if !files::is_within(&nested, left_out) {
                    unlisted.push(nested);
                }
            }
            if git.is_some() {
                listings.insert(folder, listing);
            }
        }
        Ok(CheckoutListing {
            repositories: listings,
            ignored,
        })
    }
}
