//! `export`: writes a batch as one file, for another clone to go on with.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Client, Reply,
    transfer::{LARGE_FILES, MANIFEST, Manifest, PACK, PATCH, Scratch, refusal},
};
use crate::{
    adapters::{
        archive,
        artifacts::StateDir,
        files,
        git::{BranchWork, GitContext, Repository},
        store::Store,
    },
    checkout::SavedCheckout,
    confinement::MachineSurvey,
    landing::BatchFolders,
    model::{BatchId, IoContext, JobRecord, QueueSetup, Result},
    report::results::family,
};

impl Client {
    /// Writes one file with the batch's records, pi sessions and commits. No supervisor may be running the batch.
    ///
    /// It replaces only an earlier export or an empty file.
    pub fn export(&self, batch: &BatchId, file: impl Into<PathBuf>) -> Reply<()> {
        let file = file.into();
        self.on(batch, move |client, id| client.export_now(id, &file))
    }

    /// Puts the archive's parts together in the scratch folder, and writes them to the file.
    fn export_now(&self, id: &BatchId, file: &Path) -> Result<()> {
        refuse_to_replace_another_file(file)?;
        let Self { store, settings, .. } = self;
        let _owner = self.take_over(id)?;
        let survey = MachineSurvey::of_batch(settings, &store.setup(id)?)?;
        let mut large_files = Vec::new();
        let scratch = Scratch::take(store)?;
        let git = survey.confining_git(settings).git();

        let copy = Store::at(StateDir(scratch.path().join("records")));
        let mut manifest = Manifest {
            batches: family(store, id)?,
            branches: Vec::new(),
            bases: Vec::new(),
        };
        for id in &manifest.batches {
            copy.copy_batch_from(store, id)?;
        }
        let database = StateDir(PathBuf::new()).database();
        copy.write_copy(&scratch.path().join(&database))?;

        let (batch, jobs) = store.batch_and_jobs(id)?;
        let setup = store.setup(id)?;
        if let Some(leftovers) = BatchFolders::of(settings, &setup, &git, &batch, &jobs)? {
            leftovers.save_folders()?;
            let repository = leftovers.repository();
            let job_branch_prefix = QueueSetup::job_branches(id);
            match &setup.queue {
                Some(queue) => manifest.add_branches(repository, queue, &job_branch_prefix)?,
                None => manifest.add_undelivered_work(&SavedCheckout::of(settings, id), &jobs, &git)?,
            }
            let tips = manifest.branches.iter().map(|(_, commit)| commit);
            let mut own_branches = Vec::new();
            if let Some(queue) = &setup.queue {
                own_branches.push(queue.branch.as_str());
            }
            own_branches.push(job_branch_prefix.as_str());
            let range = repository.range_to_send(tips, &own_branches)?;
            large_files = repository.large_files_in(&range)?;
            let pack = repository.write_pack(&range, scratch.path())?;
            fs::rename(&pack, scratch.path().join(PACK)).cannot("move", &pack)?;
        }

        if setup.queue.is_none() {
            // What the batch had changed before an earlier export is not in the checkout that was saved here.
            let earlier = store.dir().batch(id).0.join(PATCH);
            let saved = SavedCheckout::of(settings, id);
            let mut patch = files::if_present(fs::read(&earlier))
                .cannot("read", &earlier)?
                .unwrap_or_default();
            if saved.exists() {
                patch.extend(saved.patch_since_import(&settings.checkout_for(&settings.project), &git)?);
                // A checkout in which the batch has not gone on may never have been given the patch.
                if !batch.has_moved {
                    saved.note_export(&patch)?;
                }
            }
            files::replace(&scratch.path().join(PATCH), |out| out.write_all(&patch))?;
        }
        files::replace_json(&scratch.path().join(MANIFEST), &manifest)?;

        // An attempt that was killed has not had its files masked, and a secret may be known only by now.
        for id in &manifest.batches {
            let attempts = files::below(&store.dir().batch(id).0.join("attempts"));
            for file in attempts.filter(|file| !file.is_symlink() && file.is_file()) {
                files::mask(&file, survey.secrets.mask())?;
            }
        }

        // Each entry is a name in the archive, and the path of the file that goes there.
        let of_batches = manifest
            .batches
            .iter()
            .flat_map(|id| files::below(&store.dir().batch(id).0));
        let of_batches = of_batches.filter(|path| path.as_path() != file && !path.ends_with("stdout.jsonl"));
        let of_batches = of_batches.filter_map(|path| Some((path.strip_prefix(&store.dir().0).ok()?.to_owned(), path)));
        let from_scratch = [database, PACK.into(), PATCH.into(), MANIFEST.into()]
            .map(|name| (name.clone(), scratch.path().join(name)));
        let large_files = large_files
            .into_iter()
            .filter_map(|path| Some((Path::new(LARGE_FILES).join(path.file_name()?), path)));
        archive::write(file, of_batches.chain(large_files).chain(from_scratch))
    }
}

impl Manifest {
    /// Adds a queue's branch, and its jobs' branches, whose names start with `prefix`.
    fn add_branches(&mut self, repository: &Repository, queue: &QueueSetup, prefix: &str) -> Result<()> {
        for (name, commit) in repository.refs_under(&format!("refs/heads/{prefix}"))? {
            self.branches.push((name.replacen("refs/heads/", "", 1), commit));
        }
        self.branches
            .push((queue.branch.clone(), repository.tip(&queue.branch)?));
        self.bases = repository.bases_under(prefix)?;
        Ok(())
    }

    /// Adds the changes of a plain batch's jobs that are not in the checkout. No other file of the user's goes with
    /// them.
    fn add_undelivered_work(&mut self, saved: &SavedCheckout, jobs: &[JobRecord], git: &GitContext) -> Result<()> {
        for job in jobs {
            let Some(work) = saved.undelivered_work(job, git)? else {
                continue;
            };
            let Some(branch) = job.latest().branch.clone() else {
                continue;
            };
            if !self.branches.iter().any(|(known, _)| *known == branch) {
                let BranchWork { base, head } = saved.repository(git).without_history(&work)?;
                self.bases.push((branch.clone(), base));
                self.branches.push((branch, head));
            }
        }
        Ok(())
    }
}

/// Refuses to export over anything but an empty file or an earlier export, since a model may choose the path and no one
/// is asked.
fn refuse_to_replace_another_file(file: &Path) -> Result<()> {
    let Ok(there) = file.symlink_metadata() else {
        return Ok(());
    };
    let database = StateDir(PathBuf::new()).database();
    if there.is_file() && (there.len() == 0 || archive::holds(file, &[database.as_path(), Path::new(MANIFEST)])) {
        return Ok(());
    }
    Err(refusal(&format!(
        "{} exists, and is not an earlier export; remove it, or name another file",
        file.display()
    )))
}
