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
        let Some(start) = self.roots[root].start.clone() else {
            return Ok(warnings);
        };
        for nested in start.nested {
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
        let from_git = list_with_git(root, git_context)?;
        let is_in_git = from_git.is_some();
        let large_folders = if is_in_git {
            Vec::new()
        } else {
            self.folders_with_too_many_files(root)?
        };
        let (listing, unlisted) = match from_git {
            Some(listed) => listed,
            None => (self.walk(root, &large_folders), Unlisted::default()),
        };

        let mut plan = SavePlan {
            files: BTreeMap::new(),
            passed_over: large_folders.clone(),
            nested: listing.nested,
        };
        for folder in unlisted.submodules {
            if root.join(&folder).join(".git").exists() {
                plan.nested.insert(folder);
            }
        }
        for file in unlisted.unwatched {
            plan.add_file(file, Kind::Other, LARGEST_IGNORED);
        }
        for (file, committed) in listing.changed {
            let kind = if committed.is_some() {
                Kind::Edited
            } else {
                Kind::Untracked
            };
            plan.add_file(file, kind, LARGEST);
        }
        for entry in listing.ignored {
            if !root.join(&entry).starts_with(&self.state) {
                self.plan_ignored_entry(&mut plan, root, entry, git_context);
            }
        }

        let limits = plan.files.iter().map(|(file, wanted)| (file.clone(), wanted.largest));
        let taken = self.take(root, limits.collect(), at)?;
        let mut files = Vec::new();
        let mut too_large = Vec::new();
        for Taken { path, version, .. } in &taken {
            let wanted = &plan.files[path];
            files.push((RawPath::from(path.as_path()), version.clone(), wanted.kind));
            if matches!(version, Version::NotCopied { .. }) && wanted.largest == LARGEST {
                too_large.push(path.display().to_string());
            }
        }
        too_large.extend(large_folders.iter().map(|folder| format!("{}/", folder.display())));

        let start = Start {
            is_in_git,
            head: listing.head,
            passed_over: plan.passed_over.iter().map(|path| path.as_path().into()).collect(),
            nested: plan.nested.iter().map(|path| path.as_path().into()).collect(),
        };
        self.record(Entry::Saved {
            root: root.into(),
            start,
            files,
        })?;
        self.stamp(root, taken);

        if too_large.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![format!(
            "too large to save, so `undo` cannot bring them back: {}, in {}",
            some_of(&too_large),
            root.display()
        )])
    }

    /// The folders at the top of a root outside git that have too many files to be saved.
    fn folders_with_too_many_files(&self, root: &Path) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for entry in root.read_dir().cannot("read", root)?.flatten() {
            if self.walk(&entry.path(), &[]).changed.len() > MOST_IN_FOLDER {
                folders.push(from_root(root, &entry.path()));
            }
        }
        Ok(folders)
    }

    /// Adds a file or a folder that git ignores to the plan. A folder with too many files is passed over.
    fn plan_ignored_entry(&self, plan: &mut SavePlan, root: &Path, entry: PathBuf, git_context: &GitContext) {
        let path = root.join(&entry);
        let repositories = self.repositories_with_work(&path, git_context);
        plan.nested
            .extend(repositories.iter().map(|folder| from_root(root, folder)));

        let is_elsewhere = |file: &PathBuf| {
            file.starts_with(&self.state) || repositories.iter().any(|folder| file.starts_with(folder))
        };
        let found: Vec<_> = files::below(&path)
            .filter(|file| !is_elsewhere(file))
            .take(MOST_IN_IGNORED_FOLDER + 1)
            .map(|file| from_root(root, &file))
            .collect();
        if found.len() > MOST_IN_IGNORED_FOLDER {
            plan.passed_over.push(entry);
            return;
        }

        let is_a_single_file = found == [entry];
        let kind = if is_a_single_file { Kind::Untracked } else { Kind::Other };
        for file in found {
            plan.add_file(file, kind, LARGEST_IGNORED);
        }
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
            if let Some(git) = Git::around(entry.path(), git_context)
                && git.root == entry.path()
                && git.has_work_of_its_own() != Ok(false)
            {
                found.push(git.root);
            }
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
        let has_lost_its_repository = start.is_in_git && git.is_none();
        // Without its repository, nothing says what a file that we do not follow was before.
        changed.retain(|file, committed| {
            !has_lost_its_repository
                && (committed.is_some() || !passed_over.iter().any(|folder| file.starts_with(folder)))
        });
        let is_unchanged = |file: &PathBuf| {
            let stamp = saved.files.get(file).and_then(|followed| followed.stamp);
            stamp.is_some() && stamp == root.join(file).symlink_metadata().ok().as_ref().map(stamp_of)
        };
        let to_read: BTreeSet<_> = changed.keys().chain(&ignored).chain(saved.files.keys()).collect();
        let largest = |file: &PathBuf| {
            if file.ancestors().any(|path| ignored.contains(path)) {
                LARGEST_IGNORED
            } else {
                LARGEST
            }
        };
        let to_read = to_read
            .into_iter()
            .filter(|file| !is_unchanged(file))
            .map(|file| (file.clone(), largest(file)));
        let taken = self.take(root, to_read.collect(), at)?;
        let mut changes = Vec::new();
        for Taken { path, version, .. } in &taken {
            let before = match (saved.files.get(path), changed.get(path)) {
                (Some(followed), _) => followed.latest().clone(),
                (None, Some(Some(blob))) => Version::Committed(blob.clone()),
                (None, _) => Version::Absent,
            };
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
        if let Some(saved) = self.roots.get_mut(root) {
            saved.new_repositories = nested;
        }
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
        let mut is_real_folder = BTreeMap::<PathBuf, bool>::new();
        let mut found = Vec::new();
        for (path, largest) in wanted {
            let full_path = root.join(&path);
            if full_path.starts_with(&self.state) {
                continue;
            }
            // What lies behind a link is not in the checkout.
            let is_in_the_checkout = match full_path.parent() {
                Some(folder) => *is_real_folder
                    .entry(folder.to_owned())
                    .or_insert_with(|| files::real(folder) == folder),
                None => false,
            };
            let metadata = if is_in_the_checkout {
                full_path.symlink_metadata().ok()
            } else {
                None
            };
            found.push((path, largest, metadata));
        }
        found.sort_by_key(|(.., metadata)| metadata.as_ref().map(Metadata::len));

        let mut room = MOST_BYTES.0;
        let mut taken = Vec::new();
        for (path, largest, metadata) in found {
            let size = metadata.as_ref().map_or(0, Metadata::len);
            let fits = size <= largest.0.min(room);
            if fits {
                room -= size;
            }
            let version = self.copies.take(&root.join(&path), metadata.as_ref(), fits)?;
            let stamp = match &metadata {
                Some(metadata) if changed_at(metadata) < at - TICK_MS => Some(stamp_of(metadata)),
                _ => None,
            };
            taken.push(Taken { path, version, stamp });
        }
        Ok(taken)
    }

    /// Remembers the stamps of the files that were read, so that the next look can skip those that have not changed.
    fn stamp(&mut self, root: &Path, taken: Vec<Taken>) {
        let Some(saved) = self.roots.get_mut(root) else { return };
        for Taken { path, stamp, .. } in taken {
            saved.files.entry(path).and_modify(|followed| followed.stamp = stamp);
        }
    }
}

/// Asks git how a folder differs from its commit. Returns `None` if the folder is not the root of a repository, or if
/// git does not work there, so that its files are saved as those of any folder.
fn list_with_git(root: &Path, git_context: &GitContext) -> Result<Option<(Listing, Unlisted)>> {
    let Some(git) = Git::around(root, git_context).filter(|git| git.root == root) else {
        return Ok(None);
    };
    match git.listing(None).and_then(|listing| Ok((listing, git.unlisted()?))) {
        Err(error) if error.code == ErrorCode::Stopped => Err(error),
        listed => Ok(listed.ok()),
    }
}

/// What the first look at a folder is to save. Paths start from that folder.
struct SavePlan {
    files: BTreeMap<PathBuf, FileToSave>,
    /// The folders that are too large to follow.
    passed_over: Vec<PathBuf>,
    /// The repositories inside the folder, each of which gets a look of its own.
    nested: BTreeSet<PathBuf>,
}

struct FileToSave {
    kind: Kind,
    /// The size up to which the file is copied.
    largest: Size,
}

impl SavePlan {
    fn add_file(&mut self, file: PathBuf, kind: Kind, largest: Size) {
        self.files.insert(file, FileToSave { kind, largest });
    }
}

/// One file as a look has read it.
struct Taken {
    path: PathBuf,
    version: Version,
    /// The file's stamp, unless the file is missing or changed too recently for its stamp to be trusted.
    stamp: Option<Stamp>,
}

fn stamp_of(file: &Metadata) -> Stamp {
    Stamp {
        inode: file.ino(),
        size: file.len(),
        ctime: file.ctime(),
        ctime_nsec: file.ctime_nsec(),
    }
}

fn from_root(root: &Path, path: &Path) -> PathBuf {
    path.strip_prefix(root).unwrap_or(path).to_owned()
}
