//! Takes one look at a folder: copies what is new in it, and records what has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    journal::{Authors, Change, Entry, Journal, Kind, Stamp, Start},
    version::{RawPath, Version, digest_of},
};
use crate::{
    adapters::{
        files::{self, changed_at},
        git::{Git, GitContext, Listing, Unlisted},
    },
    model::{ErrorCode, IoContext, Result, Size, text::some_of},
};

/// The largest file that is copied.
const LARGEST: Size = Size(100 << 20);
/// The largest file that is copied if git ignores it.
const LARGEST_IGNORED: Size = Size(1 << 20);
/// How many bytes one look copies. The smallest files go first.
const MOST_BYTES: Size = Size(1 << 30);
/// The most files that an ignored folder may have and be saved. One with more is a build's, or a package manager's.
const MOST_IN_IGNORED_FOLDER: usize = 100;
/// How deep in an ignored folder repositories are looked for, as in `vendor/owner/name`.
const DEEPEST_IN_IGNORED_FOLDER: usize = 2;
/// The most files that a folder outside git may have and be saved. There, only its size can mark it as a build's.
const MOST_IN_FOLDER: usize = 5000;
/// The resolution of file times. A file that changed this recently may change again and keep its time.
const TICK_MS: i64 = 20;

impl Journal {
    /// Records what has changed in the folder, each change with the authors that `by` gives for its path. Returns
    /// warnings about what a first look could not save.
    pub(super) fn look(
        &mut self,
        root: &Path,
        by: &dyn Fn(&Path) -> Authors,
        git_context: &GitContext,
    ) -> Result<Vec<String>> {
        let at = jiff::Timestamp::now().as_millisecond();
        fs::create_dir_all(&self.copies.0).cannot("create", &self.copies.0)?;
        let mut warnings = Vec::new();
        match self.roots.get(root).map(|saved| saved.start.clone()) {
            Some(Some(start)) => self.follow(root, &start, at, by, git_context)?,
            Some(None) => self.follow_delivered(root, by)?,
            None => warnings = self.save(root, at, git_context)?,
        }
        for nested in self.roots[root]
            .start
            .clone()
            .into_iter()
            .flat_map(|start| start.nested)
        {
            warnings.extend(self.look(&root.join(nested.path()), by, git_context)?);
        }
        Ok(warnings)
    }

    /// Looks at the files that work has been delivered to, and at no others.
    fn follow_delivered(&mut self, root: &Path, by: &dyn Fn(&Path) -> Authors) -> Result<()> {
        let mut changes = Vec::new();
        for (file, followed) in &self.roots[root].files {
            let before = followed.latest().clone();
            let after = self.copies.take_whole(&root.join(file))?;
            if before != after {
                changes.push((
                    file.as_path().into(),
                    Change {
                        before,
                        after,
                        is_clean: false,
                        by: by(&root.join(file)),
                    },
                ));
            }
        }
        self.record(Entry::Looked {
            root: root.into(),
            changes,
        })
    }

    /// Takes the first look at a folder, and copies the files that git could not bring back. Returns warnings about
    /// what was too large.
    fn save(&mut self, root: &Path, at: i64, git_context: &GitContext) -> Result<Vec<String>> {
        let git = Git::around(root, git_context).filter(|git| git.root == root);
        let (listed, mut passed_over) = match git.map(|git| Ok((git.listing(None)?, git.unlisted()?))).transpose() {
            Err(
                stopped @ crate::model::Error {
                    code: ErrorCode::Stopped,
                    ..
                },
            ) => return Err(stopped),
            // Where git does not work, the files are saved as those of any folder.
            listed => (listed.ok().flatten(), Vec::new()),
        };
        let is_in_git = listed.is_some();
        if !is_in_git {
            let folders = root
                .read_dir()
                .cannot("read", root)?
                .flatten()
                .map(|entry| entry.path());
            let is_large = |folder: &PathBuf| self.walk(folder, &[]).changed.len() > MOST_IN_FOLDER;
            passed_over = folders
                .filter(is_large)
                .map(|folder| from_root(root, &folder))
                .collect();
        }
        let too_many = passed_over
            .iter()
            .map(|folder| format!("{}/", folder.display()))
            .collect::<Vec<_>>();
        let (
            Listing {
                head,
                changed,
                ignored,
                mut nested,
                ..
            },
            Unlisted { submodules, unwatched },
        ) = listed.unwrap_or_else(|| (self.walk(root, &passed_over), Default::default()));
        nested.extend(
            submodules
                .into_iter()
                .filter(|folder| root.join(folder).join(".git").exists()),
        );
        let kind = |committed: Option<_>| (committed.map_or(Kind::Untracked, |_| Kind::Edited), LARGEST);
        let mut wanted: BTreeMap<_, _> = unwatched
            .into_iter()
            .map(|file| (file, (Kind::Other, LARGEST_IGNORED)))
            .collect();
        wanted.extend(changed.into_iter().map(|(file, committed)| (file, kind(committed))));
        for entry in ignored
            .into_iter()
            .filter(|entry| !root.join(entry).starts_with(&self.state))
        {
            let own = self.repositories_with_work(&root.join(&entry), git_context);
            nested.extend(own.iter().map(|folder| from_root(root, folder)));
            let is_elsewhere = |file: &PathBuf| own.iter().chain([&self.state]).any(|folder| file.starts_with(folder));
            let found = files::below(&root.join(&entry)).filter(|file| !is_elsewhere(file));
            let found: Vec<_> = found
                .take(MOST_IN_IGNORED_FOLDER + 1)
                .map(|file| from_root(root, &file))
                .collect();
            if found.len() > MOST_IN_IGNORED_FOLDER {
                passed_over.push(entry);
                continue;
            }
            let kind = if found == [entry] { Kind::Untracked } else { Kind::Other };
            wanted.extend(found.into_iter().map(|file| (file, (kind, LARGEST_IGNORED))));
        }
        let limits = wanted.iter().map(|(file, (_, largest))| (file.clone(), *largest));
        let taken = self.take(root, limits.collect(), at)?;
        let is_lost =
            |file: &&Taken| matches!(file.version, Version::NotCopied { .. }) && wanted[&file.path].1 == LARGEST;
        let lost: Vec<_> = taken
            .iter()
            .filter(is_lost)
            .map(|file| file.path.display().to_string())
            .chain(too_many)
            .collect();
        let raw = |paths: &mut dyn Iterator<Item = &PathBuf>| paths.map(|path| path.as_path().into()).collect();
        let start = Start {
            is_in_git,
            head,
            passed_over: raw(&mut passed_over.iter()),
            nested: raw(&mut nested.iter()),
        };
        let files = taken
            .iter()
            .map(|file| (file.path.as_path().into(), file.version.clone(), wanted[&file.path].0));
        self.record(Entry::Saved {
            root: root.into(),
            start,
            files: files.collect(),
        })?;
        self.stamp(root, taken);
        let warning = format!(
            "too large to save, so `undo` cannot bring them back: {}, in {}",
            some_of(&lost),
            root.display()
        );
        Ok((!lost.is_empty()).then_some(warning).into_iter().collect())
    }

    /// The repositories in an ignored folder that have work of their own. A clean clone there is a package manager's,
    /// which must be free to replace it.
    fn repositories_with_work(&self, folder: &Path, git_context: &GitContext) -> Vec<PathBuf> {
        let walk = walkdir::WalkDir::new(folder)
            .follow_root_links(false)
            .max_depth(DEEPEST_IN_IGNORED_FOLDER);
        let mut walk = walk
            .into_iter()
            .filter_entry(|entry| entry.file_type().is_dir() && entry.path() != self.state);
        let mut found = Vec::new();
        while let Some(entry) = walk.next() {
            let Some(entry) = entry.ok().filter(|entry| entry.path().join(".git").exists()) else {
                continue;
            };
            walk.skip_current_dir();
            let git = Git::around(entry.path(), git_context).filter(|git| git.root == entry.path());
            found.extend(
                git.filter(|git| git.has_work_of_its_own() != Ok(false))
                    .map(|git| git.root),
            );
        }
        found
    }

    /// Takes a later look at a saved folder, and records the files that differ from their latest known versions.
    fn follow(
        &mut self,
        root: &Path,
        start: &Start,
        at: i64,
        by: &dyn Fn(&Path) -> Authors,
        git_context: &GitContext,
    ) -> Result<()> {
        let passed_over: Vec<_> = start
            .passed_over
            .iter()
            .chain(&start.nested)
            .map(RawPath::path)
            .collect();
        let git = Git::around(root, git_context).filter(|git| start.is_in_git && git.root == root);
        let Listing {
            mut changed,
            ignored,
            mut nested,
            ..
        } = match &git {
            Some(git) => git.listing(start.head.as_deref())?,
            None => self.walk(root, &passed_over),
        };
        let saved = &self.roots[root];
        let is_blind = start.is_in_git && git.is_none();
        // Without its repository, nothing says what a file that we do not follow was before.
        changed.retain(|file, committed| {
            !is_blind && (committed.is_some() || !passed_over.iter().any(|folder| file.starts_with(folder)))
        });
        let is_unchanged = |file: &PathBuf| {
            let stamp = saved.files.get(file).and_then(|followed| followed.stamp);
            stamp.is_some() && stamp == root.join(file).symlink_metadata().ok().as_ref().map(stamp_of)
        };
        let suspects: BTreeSet<_> = changed.keys().chain(&ignored).chain(saved.files.keys()).collect();
        let largest = |file: &PathBuf| {
            if file.ancestors().any(|path| ignored.contains(path)) {
                LARGEST_IGNORED
            } else {
                LARGEST
            }
        };
        let suspects = suspects
            .into_iter()
            .filter(|file| !is_unchanged(file))
            .map(|file| (file.clone(), largest(file)));
        let taken = self.take(root, suspects.collect(), at)?;
        let mut changes = Vec::new();
        for Taken { path, version, .. } in &taken {
            let committed = || {
                changed
                    .get(path)
                    .cloned()
                    .flatten()
                    .map_or(Version::Absent, Version::Committed)
            };
            let before = saved
                .files
                .get(path)
                .map_or_else(committed, |followed| followed.latest().clone());
            let is_clean = git.is_some() && !changed.contains_key(path) && *version != Version::Absent;
            // Staging or committing a file, or putting it back, changes what git lists and not the file.
            let is_untouched = match (&before, version, &git) {
                (Version::Committed(_), ..) if is_clean => true,
                (Version::Committed(blob), Version::Copied { digest, mode }, Some(git))
                    if (blob.mode ^ mode) & 0o100 == 0 =>
                {
                    !blob.is_a_link() && digest_of(&git.content(blob, path)?) == *digest
                }
                _ => before == *version,
            };
            if !is_untouched {
                let change = Change {
                    before,
                    after: version.clone(),
                    is_clean,
                    by: by(&root.join(path)),
                };
                changes.push((path.as_path().into(), change));
            }
        }
        if !changes.is_empty() {
            self.record(Entry::Looked {
                root: root.into(),
                changes,
            })?;
        }
        nested.retain(|folder| !passed_over.contains(folder));
        self.roots
            .entry(root.to_owned())
            .and_modify(|saved| saved.new_repositories = nested);
        self.stamp(root, taken);
        Ok(())
    }

    /// Lists a folder outside git as git would list untracked files.
    fn walk(&self, root: &Path, passed_over: &[PathBuf]) -> Listing {
        let mut listing = Listing::default();
        let mut walk = walkdir::WalkDir::new(root)
            .follow_root_links(false)
            .min_depth(1)
            .into_iter();
        while let Some(entry) = walk.next() {
            let Ok(entry) = entry else { continue };
            let file = from_root(root, entry.path());
            if !entry.file_type().is_dir() {
                listing.changed.insert(file, None);
            } else if entry.path() == self.state || file.ends_with(".git") || passed_over.contains(&file) {
                walk.skip_current_dir();
            } else if entry.path().join(".git").exists() {
                listing.nested.insert(file);
                walk.skip_current_dir();
            }
        }
        listing
    }

    /// Reads the present version of each file. Each comes with the size up to which it is copied, and `at` is when the
    /// look began, in milliseconds.
    fn take(&self, root: &Path, wanted: Vec<(PathBuf, Size)>, at: i64) -> Result<Vec<Taken>> {
        let mut is_real = BTreeMap::new();
        let mut look_at = |file: &Path| {
            let path = root.join(file);
            let folder = path.parent()?.to_owned();
            // What lies behind a link is not in the checkout.
            let is_here = *is_real
                .entry(folder)
                .or_insert_with_key(|folder| files::real(folder) == *folder);
            path.symlink_metadata().ok().filter(|_| is_here)
        };
        let wanted = wanted
            .into_iter()
            .filter(|(file, _)| !root.join(file).starts_with(&self.state));
        let mut wanted: Vec<_> = wanted.map(|(path, largest)| (look_at(&path), path, largest)).collect();
        wanted.sort_by_key(|(file, ..)| file.as_ref().map(Metadata::len));
        let mut room = MOST_BYTES.0;
        let take = |(file, path, largest): (Option<Metadata>, PathBuf, Size)| {
            let size = file.as_ref().map_or(0, Metadata::len);
            let fits = size <= largest.0.min(room);
            room -= if fits { size } else { 0 };
            let version = self.copies.take(&root.join(&path), file.as_ref(), fits)?;
            let stamp = file
                .as_ref()
                .filter(|file| changed_at(file) < at - TICK_MS)
                .map(stamp_of);
            Ok(Taken { path, version, stamp })
        };
        wanted.into_iter().map(take).collect()
    }

    /// Remembers the stamps of the files that were read, so that the next look can skip those that have not changed.
    fn stamp(&mut self, root: &Path, taken: Vec<Taken>) {
        let Some(saved) = self.roots.get_mut(root) else { return };
        for Taken { path, stamp, .. } in taken {
            saved.files.entry(path).and_modify(|followed| followed.stamp = stamp);
        }
    }
}

/// One file as a look has read it.
struct Taken {
    path: PathBuf,
    version: Version,
    stamp: Option<Stamp>,
}

fn stamp_of(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn from_root(root: &Path, path: &Path) -> PathBuf {
    path.strip_prefix(root).unwrap_or(path).to_owned()
}
