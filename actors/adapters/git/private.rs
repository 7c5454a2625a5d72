//! A plain batch's own repository, in the state folder. It holds how each job's tree began and what the job made of it,
//! so nothing of the batch enters the user's repository, and a project outside git needs none.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    BranchWork, Git, GitContext, Listing, Repository,
    edits::Edit,
    git_folders, quoted,
    repository::{FALLBACK_EMAIL, FALLBACK_NAME},
};
use crate::{
    files,
    generated::DEPENDENCY_NAMES,
    model::{ErrorCode, IoContext, Result},
};

/// The attributes that override the project's own, so that a file comes out with the very bytes that went in.
const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding\n";
/// The start of what is added to the repository's config file. It overrides the user's own settings.
const SETTINGS: &str = "[core]\n\tautocrlf = false\n\tprotectNTFS = false\n\ttrustctime = true\n\tcheckStat = default\n\
    \tcompression = 1\n\tfsyncMethod = batch\n\tlogAllRefUpdates = false\n";

/// The ignore rules for a project that is outside git: its dependencies, and Cargo's build output.
fn excludes_outside_git(root: &Path) -> String {
    let mut excludes = String::new();
    for name in DEPENDENCY_NAMES {
        excludes += &format!("{name}/\n");
    }
    if root.join("Cargo.toml").exists() {
        excludes += "/target/\n";
    }
    excludes
}

/// One file of a job's change, with both its versions on disk.
pub struct ExtractedFile {
    /// The file's path from the root.
    pub path: PathBuf,
    /// The path of the earlier version. Nothing is there if the file is new.
    pub before: PathBuf,
    /// The path of the later version. Nothing is there if the file was removed.
    pub after: PathBuf,
    /// The id of the later version's object.
    pub object: String,
}

impl Repository {
    /// Makes the repository unless it is there, and has it follow the checkout at `root`: it borrows that one's objects,
    /// and ignores what that one does.
    pub fn create_private(folder: &Path, root: &Path, git_context: &GitContext) -> Result<Self> {
        let users_git_folder = git_folders(root).pop();
        let repository = Self::private(folder, git_context);
        // The attributes are written last, so a repository that has them is whole.
        if !folder.join("info/attributes").exists() {
            repository.init_private(root, users_git_folder.is_some())?;
        }
        let excludes = match &users_git_folder {
            Some(users_git_folder) => {
                let objects = quoted(users_git_folder.join("objects").as_os_str().as_bytes());
                files::replace(&folder.join("objects/info/alternates"), |file| file.write_all(&objects))?;
                fs::read(users_git_folder.join("info/exclude")).unwrap_or_default()
            }
            None => excludes_outside_git(root).into_bytes(),
        };
        files::replace(&folder.join("info/exclude"), |file| file.write_all(&excludes))?;
        Ok(repository)
    }

    /// Makes this private repository anew, with the object format of the checkout at `root` if that is in git.
    fn init_private(&self, root: &Path, is_in_git: bool) -> Result<()> {
        let folder = &self.common;
        files::remove(folder)?;
        fs::create_dir_all(folder).cannot("create", folder)?;

        let format = if is_in_git {
            Git::at(root, self.git_context()).line(["rev-parse", "--show-object-format"])?
        } else {
            "sha1".into()
        };
        let mut init = self.git.command(["init", "--quiet", "--bare", "--template="]);
        init.arg(format!("--object-format={format}"))
            .env("GIT_DEFAULT_REF_FORMAT", "files");
        self.git.run_to_success(init)?;

        let config = folder.join("config");
        let written = fs::read_to_string(&config).cannot("read", &config)?;
        files::write_if_changed(
            &config,
            &format!("{written}{SETTINGS}[user]\n\tname = {FALLBACK_NAME}\n\temail = {FALLBACK_EMAIL}\n"),
        )?;
        files::write_if_changed(&folder.join("info/attributes"), ATTRIBUTES)
    }

    /// Lists a folder that is outside git, by the ignore files that it has and by this repository's.
    pub fn listing_of(&self, root: &Path) -> Result<Listing> {
        let git = Git {
            root: root.to_owned(),
            ..self.git.clone()
        };
        git.with("GIT_WORK_TREE", root)
            .with("GIT_INDEX_FILE", self.common.join("no-index"))
            .listing(None)
    }

    /// Writes both versions of each file that the work changes into the empty folder `scratch`.
    pub fn extract(&self, work: &BranchWork, scratch: &Path) -> Result<Vec<ExtractedFile>> {
        let mut extracted = Vec::new();
        let mut versions = Vec::new();
        let changes = self.git.edits_both_ways(&work.base, &work.head)?;
        for (number, (before, after)) in changes.into_iter().enumerate() {
            let names = ["before", "after"].map(|side| PathBuf::from(format!("{number}.{side}")));
            extracted.push(ExtractedFile {
                path: after.path.clone(),
                before: scratch.join(&names[0]),
                after: scratch.join(&names[1]),
                object: after.id.clone(),
            });
            for (version, path) in [before, after].into_iter().zip(names) {
                if !version.is_a_removal() {
                    versions.push(Edit { path, ..version });
                }
            }
        }
        let git = Git {
            root: scratch.to_owned(),
            ..self.git.clone()
        };
        let git = git
            .with("GIT_WORK_TREE", scratch)
            .with("GIT_INDEX_FILE", scratch.join("index"));
        git.edit_index(&versions)?;
        git.run(["checkout-index", "--all"])?;
        Ok(extracted)
    }

    /// Adds to the file `ours` what differs between `base` and `theirs`. Returns false if the two changes conflict, or
    /// if the files are not text.
    pub fn merge_file(&self, ours: &Path, base: &Path, theirs: &Path) -> Result<bool> {
        let mut words = vec![OsString::from("merge-file"), "--quiet".into()];
        words.extend([ours, base, theirs].map(OsString::from));
        let output = self.git.output(self.git.command(words))?;
        // Up to 127 the exit code counts conflicts. Files that are not text give 255.
        match output.status.code() {
            Some(0) => Ok(true),
            Some(1..=127 | 255) => Ok(false),
            _ => Err(self.git.failure("git merge-file", &output)),
        }
    }

    /// Copies a change into two commits that hold only the files which it touches, and have no history.
    pub fn without_history(&self, work: &BranchWork) -> Result<BranchWork> {
        let (before, after): (Vec<_>, Vec<_>) = self.git.edits_both_ways(&work.base, &work.head)?.into_iter().unzip();
        let empty = self.empty_object("tree")?;
        let base = self.commit(&self.edited(&empty, &before)?, &[], "The files that the job changed\n")?;
        let head = self.commit(&self.edited(&empty, &after)?, &[&base], "The job's change\n")?;
        Ok(BranchWork { base, head })
    }

    /// The id of the empty `tree` or `blob`.
    pub(super) fn empty_object(&self, kind: &str) -> Result<String> {
        let id = self
            .git
            .run_with_stdin(self.git.command(["hash-object", "-w", "-t", kind, "--stdin"]), b"")?;
        String::from_utf8(id)
            .map(|id| id.trim().to_owned())
            .map_err(|_| ErrorCode::Io.because("git gave no id"))
    }
}
