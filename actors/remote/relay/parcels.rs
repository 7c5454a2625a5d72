//! What the supervisor sends with an attempt, and what it makes of what comes back. It keeps a copy of the attempt's
//! ref, so a restart finds the result even after the remote's ref is gone.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use crate::{
    adapters::{artifacts::AttemptDir, git::Repository},
    model::{ErrorCode, Result},
    remote::messages::{Refs, ReturnManifest, StartManifest, artifacts},
    worker::{AttemptSpec, Inheritance, Order, QueueSpec},
};

#[derive(Clone)]
pub(super) struct Parcels {
    pub repository: Repository,
    pub spec: Arc<AttemptSpec>,
    pub queue: QueueSpec,
    pub folder: AttemptDir,
    pub refs: Refs,
    /// A checkpoint may still be being unpacked when the result comes.
    pub unpacking: Arc<Mutex<()>>,
}

impl Parcels {
    /// The newest parcel that we have, if the attempt has been packed.
    pub(super) fn newest(&self) -> Result<Option<String>> {
        self.repository.commit_named(&self.refs.attempt())
    }

    /// The same, if no host has sent one back.
    pub(super) fn start_parcel(&self) -> Result<Option<String>> {
        let Some(parcel) = self.newest()? else { return Ok(None) };
        Ok(self.repository.manifest::<serde_json::Value>(&parcel)?.get("spec").map(|_| parcel))
    }

    pub(super) fn pack(&self) -> Result<String> {
        let Self { repository, spec, queue, .. } = self;
        let tip = repository.tip(&queue.setup.branch)?;
        let earlier = repository.work_beyond(&queue.branch, &tip)?;
        let base = earlier.as_ref().filter(|_| spec.stays_put());
        let base = base.map_or(Ok(None), |earlier| repository.merge_base(&tip, earlier))?;
        let tip = base.unwrap_or(tip);
        let Inheritance { session, notes, settled } = Inheritance::of(spec, &self.folder);
        let files: Vec<PathBuf> = (session.map(|from| from.session()).into_iter())
            .chain(notes.map(|from| from.notes()))
            .chain(settled.into_iter().flat_map(|from| [from.settled(), from.report()]))
            .collect();
        let spec =
            AttemptSpec { queue: Some(QueueSpec { tip: Some(tip.clone()), ..queue.clone() }), ..(**spec).clone() };
        let parents: Vec<_> = [tip.as_str()].into_iter().chain(earlier.as_deref()).collect();
        let parcel = repository.pack(&StartManifest { spec, earlier: earlier.clone() }, &files, &parents)?;
        repository.set_ref(&self.refs.attempt(), &parcel).map(|()| parcel)
    }

    pub(super) fn pack_order(&self, order: &Order) -> Result<String> {
        let parcel = self.repository.pack(order, &[], &[])?;
        self.repository.set_ref(&self.refs.order(&parcel), &parcel).map(|()| parcel)
    }

    /// Puts the host's files in the attempt's folder and its work on the job's branch, if it has sent any.
    pub(super) fn unpack(&self) -> Result<Option<ReturnManifest>> {
        let (_alone, repository) = (self.unpacking.lock(), &self.repository);
        let (Some(parcel), None) = (self.newest()?, self.start_parcel()?) else { return Ok(None) };
        let returned: ReturnManifest = repository.manifest(&parcel)?;
        let to_land = returned.outcome.as_ref().and_then(|outcome| outcome.commit.as_ref());
        for commit in returned.work.iter().chain(to_land) {
            if !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) || !repository.leads_to(commit, &parcel)? {
                return Err(ErrorCode::Io.because(format!("the parcel {parcel} names a commit that it does not carry")));
            }
        }
        // The work first: a session must never tell of more than the branch has.
        returned.work.iter().try_for_each(|work| repository.move_branch(&self.queue.branch, work, None))?;
        repository.unpack(&parcel, &artifacts(&self.folder)).map(|()| Some(returned))
    }

    /// What to push once the attempt is over. While the remote has the tip, the next attempt sends only what is new.
    pub(super) fn tidying(&self) -> Result<Vec<(String, String)>> {
        let tip = self.repository.branch(&self.queue.setup.branch)?;
        let base = tip.map(|tip| (format!("{}base", Refs::of_batch(&self.spec.batch)), tip));
        let ours = self.repository.refs_under(&self.refs.0)?;
        Ok(ours.into_iter().map(|(name, _)| (name, String::new())).chain(base).collect())
    }
}
