//! Shows a job's checks other versions of its files, and finds out whether they could see more than its work.
//!
//! All of it happens between `begin_checks` and `end_checks`, so after a crash the next save puts the files back.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{Saved, WorkFolder, Workspace, edits::Edit, given::GivenFiles, line};
use crate::{
    files,
    generated::{self, Generated},
    model::{ErrorCode, IoContext, Result, Variant, Version},
};

impl Workspace {
    /// Makes the folder hold the saved work, except that the files of `variant` get the versions that it names. `shown`
    /// is the variant that the folder holds now.
    pub fn show(&self, saved: &Saved, variant: &Variant, shown: &Variant) -> Result<()> {
        let repository = self.repository();
        let git = self.folder.git();
        let mut edits = Vec::new();
        if !variant.is_empty() {
            edits = repository.edits(&saved.whole, &self.existing_note()?.given)?;
            edits.retain(|edit| variant.get(&edit.path) == Some(&Version::AsItWas));
        }
        for (path, version) in variant {
            if let Version::Text(text) = version {
                let id = git.run_with_stdin(git.command(["hash-object", "-w", "--stdin"]), text.as_bytes())?;
                let is_a_program = self
                    .folder
                    .path
                    .join(path)
                    .metadata()
                    .is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0);
                edits.push(Edit {
                    path: path.clone(),
                    mode: if is_a_program { "100755" } else { "100644" }.into(),
                    id: line(&id),
                });
            }
        }
        self.folder.reset_files_to(&repository.edited(&saved.whole, &edits)?)?;
        for file in variant.keys().chain(shown.keys()) {
            self.folder.forget_bytecode(file)?;
        }
        Ok(())
    }

    /// Whether the job has left something beside its work that its checks could depend on: an ignored file that does not
    /// land, a changed package, or a tool's settings in its home folder.
    pub fn has_changed_its_environment(&self, saved: &Saved, own_home: &Path) -> Result<bool> {
        let note = self.existing_note()?;
        let root = &self.folder.path;
        let has_settings = files::below(&own_home.join(".config")).any(|file| !file.is_symlink());
        if has_settings || !saved.ignored_kept.is_empty() || !saved.ignored_dropped.is_empty() {
            return Ok(true);
        }
        let given = GivenFiles::of(&self.folder, &note.provided)?;

        for entry in note.provided.paths.iter().map(Path::new) {
            let kind =
                generated::kind_of(&root.join(entry)).or_else(|| generated::kind_of(&self.folder.checkout.join(entry)));
            if kind == Some(Generated::BuildOutput) || generated::is_tool_cache(entry) {
                continue;
            }
            for file in self.folder.files_below(entry) {
                let is_passed_over =
                    generated::is_tool_cache(&file) || file.strip_prefix(entry).is_ok_and(is_bookkeeping);
                if !is_passed_over && !given.is_untouched(&file) && !saved.files.contains(&file) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// Whether a path inside a folder of packages is only a tool's bookkeeping. Tools keep caches and locks there, and note
/// when they last installed the project.
fn is_bookkeeping(inside: &Path) -> bool {
    let names = || inside.iter().map(|name| name.to_string_lossy());
    let is_hidden = names().any(|name| name.starts_with('.') && name != ".bin" && name != ".pnpm");
    let is_package_metadata = names().any(|name| name.ends_with(".dist-info"));
    is_hidden || (is_package_metadata && !inside.ends_with("entry_points.txt"))
}

impl WorkFolder {
    /// Removes the bytecode beside a Python file. Python goes by a file's size and by whole seconds, so it could take
    /// the bytecode of another version for fresh.
    fn forget_bytecode(&self, file: &Path) -> Result<()> {
        let bytecode = file.with_file_name("__pycache__");
        if file.extension() == Some("py".as_ref()) && self.encloses(&bytecode) {
            files::remove(&self.path.join(bytecode))?;
        }
        Ok(())
    }

    /// Copies the files of a held-out folder over this folder's. They are listed first, so that none is ever taken for
    /// work.
    pub fn copy_in_held_out_files(&self, held_out: &Path) -> Result<()> {
        if !held_out.is_dir() {
            return Err(ErrorCode::NotFound.because(format!("heldOut: the folder {} is gone", held_out.display())));
        }
        let inside = files::below(held_out).filter_map(|file| Some(file.strip_prefix(held_out).ok()?.to_owned()));
        let laid: Vec<_> = inside
            .filter(|file| !generated::is_tool_cache(file) && !file.starts_with(".git"))
            .collect();
        files::replace_json(&self.sidecar_path("laid"), &laid)?;
        files::write_if_changed(&self.sidecar_path("held-out"), "")?;
        for file in &laid {
            // A job may have put a link or a file where a folder is needed.
            let folders: Vec<_> = file.ancestors().skip(1).collect();
            for folder in folders.into_iter().rev().map(|folder| self.path.join(folder)) {
                if !folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                    files::remove(&folder)?;
                    fs::create_dir(&folder).cannot("create", &folder)?;
                }
            }
            let from = held_out.join(file);
            let to = self.path.join(file);
            files::remove(&to)?;
            fs::copy(&from, &to).cannot("copy", &from)?;
            self.forget_bytecode(file)?;
        }
        Ok(())
    }

    /// Removes the held-out files, if it has any. The caller puts back the tracked files that they replaced.
    pub(super) fn remove_held_out_files(&self) -> Result<()> {
        let list = self.sidecar_path("laid");
        let Some(text) = files::if_present(fs::read(&list)).cannot("read", &list)? else {
            return Ok(());
        };
        for file in serde_json::from_slice::<Vec<PathBuf>>(&text).unwrap_or_default() {
            if self.encloses(&file) {
                files::remove(&self.path.join(&file))?;
                self.forget_bytecode(&file)?;
            }
        }
        files::remove(&list)
    }
}
