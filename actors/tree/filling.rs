//! The steps of filling a folder with a tree, which `from_commit.rs` and `from_checkout.rs` share.
//!
//! Folders are reused, so a filling writes only what differs, and removes all that the last user left there.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{NamedFiles, Prepared, TreeFolder, environment::IgnoredFiles, neighbours};
use crate::{
    adapters::{
        files, generated,
        git::{ProvidedFiles, WorkFolder},
        mirror::{Mirror, MirrorAction, Stamps},
    },
    model::Result,
};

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
    /// The ignored files that the job's contract names, which are copied like sources.
    pub named: NamedFiles,
    /// Whether the tree gets the build output among the ignored files.
    pub has_build_output: bool,
    /// Whether large ignored folders may lie in a shared layer, and not be copied.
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
    /// The ignored files that the folder was given, and where they came from.
    pub provided: ProvidedFiles,
    /// The commit whose files the folder has.
    pub(super) base: String,
    /// The commit that the folder's own repository stands at, if it has one.
    pub(super) start: Option<String>,
    /// Whether any of the folder's ignored files may have come from a build.
    pub has_build_output: bool,
}

impl TreeFolder {
    /// Prepares the folder for filling. Returns the ignored files and folders that are to stay as they are.
    pub(super) fn begin(&self, keep: Keep) -> Result<BTreeSet<PathBuf>> {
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
    pub(super) fn settle_ignored(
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
    pub(super) fn mirror<'a>(&'a self, source: &'a Path, keep: Keep) -> Result<Mirror<'a>> {
        let before = Stamps::read(&self.work.sidecar_path("stamps"))?.unwrap_or_default();
        let mut mirror = Mirror::new(source, &self.work.path, before, self.work.repository.git_context());
        mirror.keep_real_values_in(self.place.files_with_real_values(&self.machine));
        if keep == Keep::AllIgnored {
            mirror.keep_old_stamps();
        }
        Ok(mirror)
    }

    /// Decides what happens to a path that is not a source file. A build cache that stays is added to `kept`.
    pub(super) fn treat_untracked(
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

    /// Whether the folder's own copy of this path is a build cache.
    fn holds_a_build_cache(&self, path: &Path, ignored: &IgnoredFiles) -> bool {
        let own = self.work.path.join(path);
        // Over a layer, the folder has only what was built since, and its tag is in the layer.
        let is_over_one = ignored.layered.contains(path) && generated::is_build_cache(&ignored.source.join(path));
        own.symlink_metadata().is_ok_and(|folder| folder.is_dir()) && (is_over_one || generated::is_build_cache(&own))
    }

    /// Makes the links that lie beside the tree, and describes what the folder now holds.
    pub(super) fn finish(
        &self,
        ignored: IgnoredFiles,
        kept: BTreeSet<PathBuf>,
        left_out: BTreeSet<PathBuf>,
        base: &str,
    ) -> Result<Filled> {
        // An overlay marks a folder that a job removed and made again, and would hide what the layer has in it.
        #[cfg(target_os = "linux")]
        for folder in super::environment::folders_above(&ignored.layered) {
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
}
