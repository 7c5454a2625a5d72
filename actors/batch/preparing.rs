//! What a batch needs of the project before its first job: a checkout that trees can be made of, or a saved one.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use super::admit::Admission;
use crate::{
    adapters::git::OLDEST,
    checkout::SavedCheckout,
    confinement::MachineSurvey,
    model::{BatchId, BatchSetup, Error, ErrorCode, Result},
    plan::ExpandedPlan,
    worker::Executor,
};

impl Admission {
    /// Refuses a batch that this machine cannot confine as its settings ask. `folders` are those of its jobs.
    pub(super) fn check_sandbox(
        &self,
        setup: &BatchSetup,
        survey: &Arc<MachineSurvey>,
        folders: BTreeSet<PathBuf>,
    ) -> Result<()> {
        self.store.dir().create()?;
        self.refuse_the_home_folder(setup, &folders)?;
        let executor = Executor::new(&self.settings, survey, &setup.settings, [].into())?;
        let owner = self.store.dir().0.join(format!("check-{:016x}", fastrand::u64(..)));
        let in_place = setup.is_in_place().then(|| {
            let checkouts: BTreeSet<_> = folders
                .iter()
                .map(|folder| self.settings.checkout_for(folder))
                .collect();
            checkouts.into_iter().collect()
        });
        match &executor.sandbox {
            Some(rules) => rules.check(in_place, executor.scratch(&owner, None)),
            None => Ok(()),
        }
    }

    /// Refuses a batch whose jobs would work in the user's home folder, or in copies of it.
    fn refuse_the_home_folder(&self, setup: &BatchSetup, folders: &BTreeSet<PathBuf>) -> Result<()> {
        let mut roots: Vec<&PathBuf> = Vec::new();
        if let Some(queue) = &setup.queue {
            roots.push(&queue.root);
        }
        if let Some(plain) = &setup.plain {
            roots.extend(plain.other_roots.iter());
            roots.push(&plain.root);
        }
        if setup.is_in_place() {
            roots.extend(folders);
        }

        for root in roots {
            self.settings.refuse_the_home_folder(root)?;
        }
        Ok(())
    }

    /// Makes a plain batch's own repository, or saves the checkout that it works in. Returns warnings.
    pub(super) fn prepare_checkout(&self, id: &BatchId, expanded: &ExpandedPlan) -> Result<Vec<String>> {
        let checkout = SavedCheckout::of(&self.settings, id);
        let folder = self.store.dir().batch(id);
        let git = self
            .settings
            .git_for(&expanded.setup.settings, &folder.0, &self.force_stop)
            .until(&self.stop);
        if let Some(plain) = &expanded.setup.plain {
            let repository = checkout.create_repository(&plain.root, &git).map_err(without_git)?;
            if repository.version()?[..] < OLDEST[..] {
                let too_old = format!("git is older than {}.{}", OLDEST[0], OLDEST[1]);
                return Err(without_git(ErrorCode::Preflight.because(too_old)));
            }
        }
        let mut warnings = Vec::new();
        if expanded.setup.is_in_place() {
            let folders: BTreeSet<_> = expanded
                .jobs
                .iter()
                .map(|job| &job.cwd)
                .filter(|cwd| cwd.is_dir())
                .collect();
            let roots: BTreeSet<_> = folders.into_iter().map(|cwd| self.settings.checkout_for(cwd)).collect();
            for root in roots {
                let saved = checkout.save(&root, &git);
                warnings
                    .extend(saved.map_err(|error| error.code.because(format!("cannot save your checkout: {error}")))?);
            }
        }
        Ok(warnings)
    }
}

/// Words the error of a plain batch that cannot use git, with the way around it.
fn without_git(error: Error) -> Error {
    if error.code == ErrorCode::Stopped {
        return error;
    }
    ErrorCode::Preflight.because(format!(
        "jobs cannot have trees of their own: {error}; mend that, or let them share your checkout with --in-place"
    ))
}
