//! Fills a folder with the files of a commit, and with the user's ignored files.
//!
//! Cargo and make go by file times. So a source that is the same as the user's gets their file's time, and their build
//! output counts as fresh for it. Any other source is new, and is built again.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    time::SystemTime,
};

use super::{
    Prepared, TreeFolder,
    environment::{IgnoredFiles, folders_above},
    filling::{Filled, Filling},
};
use crate::{
    adapters::{files, git::TrackedFile, mirror::MirrorAction, threads},
    model::{ErrorCode, IoContext, Result},
};

/// The mode that git has for a submodule.
const SUBMODULE: u32 = 0o160_000;

impl TreeFolder {
    /// Makes the folder hold the commit and the user's ignored files, with a fresh repository on `branch`.
    pub(crate) fn fill_from_commit(&self, commit: &str, branch: Option<&str>, filling: &Filling) -> Result<Filled> {
        let mut kept = self.begin(filling.keep)?;
        let left_out = self.left_out();
        let (source, tracked) = threads::both(
            || self.read_the_source(commit, filling, &left_out),
            || self.work.check_out(commit),
        );
        let (mut ignored, differing) = source?;
        let tracked = tracked?;
        self.settle_ignored(&mut ignored, filling, &left_out)?;

        // A path's text is a much cheaper key than the path, which is compared part by part.
        let modes: HashMap<_, _> = tracked.iter().map(|file| (file.path.as_os_str(), file.mode)).collect();
        let tracked_paths = tracked.iter().map(|file| &file.path);
        let folders = folders_above(tracked_paths.chain(&ignored.entries).chain(&kept));
        let mut mirror = self.mirror(&ignored.source, filling.keep)?;
        mirror.run(&mut |path, _| match modes.get(path.as_os_str()) {
            Some(&SUBMODULE) => MirrorAction::Enter,
            Some(_) => MirrorAction::Leave,
            None if folders.contains(path) && !kept.contains(path) => MirrorAction::Enter,
            None => self.treat_untracked(path, &ignored, &left_out, filling.keep, &mut kept),
        })?;
        for file in filling.named.among(&ignored.layered, &ignored.source, &self.work.path) {
            if !modes.contains_key(file.as_os_str())
                && !files::is_within(&file, &kept)
                && !files::is_within(&file, &left_out)
            {
                mirror.add_file(&file)?;
            }
        }
        mirror.into_stamps().write(&self.work.sidecar_path("stamps"))?;
        // A file of `queue.copy` must lie in the tree itself.
        if let Some(file) = self.place.copied.iter().find(|file| !self.work.encloses(file)) {
            let path = self.work.path.join(file);
            return Err(ErrorCode::Io.because(format!("queue.copy: a link is on the way to {}", path.display())));
        }
        let has_changed = threads::in_parts(&tracked, |part| {
            self.restore_modes_and_times(part, &ignored, &differing, !kept.is_empty())
        })?;
        if has_changed.contains(&true) {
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

    /// Lists the ignored files of the folder that they come from, and the files in which it differs from the commit.
    fn read_the_source(
        &self,
        commit: &str,
        filling: &Filling,
        left_out: &BTreeSet<PathBuf>,
    ) -> Result<(IgnoredFiles, BTreeSet<PathBuf>)> {
        if let Some(Prepared { folder, receipt, .. }) = &filling.prepared {
            let entries = receipt.entries.iter().map(PathBuf::from).collect();
            let differing = self.work.repository.paths_changed(&receipt.commit, commit)?;
            return Ok((IgnoredFiles::of(folder, entries, left_out), differing));
        }
        let mut listing = self.work.repository.listing(commit)?;
        listing.ignored.extend(self.place.copied.iter().cloned());
        let ignored = IgnoredFiles::of(&self.place.checkout, listing.ignored, left_out);
        Ok((ignored, listing.changed.into_keys().collect()))
    }

    /// Puts right the mode and the time of each of these files. Returns whether any has changed.
    fn restore_modes_and_times(
        &self,
        tracked: &[TrackedFile],
        ignored: &IgnoredFiles,
        differing: &BTreeSet<PathBuf>,
        has_kept_output: bool,
    ) -> Result<bool> {
        let around = self.work.path.parent().unwrap_or(&self.work.path);
        let usual_mode = around.metadata().cannot("read", around)?.mode();
        let now = SystemTime::now();
        let mut has_changed = false;
        for TrackedFile { path: file, mode } in tracked {
            let path = self.work.path.join(file);
            let Some(own) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
                continue;
            };
            let is_executable = mode & 0o100 != 0;
            let widest_mode = if is_executable { 0o777 } else { 0o666 };
            let mode = usual_mode & widest_mode;
            if own.mode() & 0o7777 != mode {
                fs::set_permissions(&path, Permissions::from_mode(mode)).cannot("write", &path)?;
                has_changed = true;
            }
            if ignored.entries.is_empty() {
                continue;
            }
            let users = ignored.source.join(file).symlink_metadata().ok();
            let same = users.filter(|users| users.len() == own.len() && !differing.contains(file));
            let own_time = own.modified().cannot("read", &path)?;
            let time = match same.and_then(|users| users.modified().ok()) {
                // Output that the folder has kept may be of another version, so then no time goes back.
                Some(users) if has_kept_output => users.max(own_time),
                Some(users) => users,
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
}
