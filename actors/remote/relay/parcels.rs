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
    tree::{OwnTreeSpec, Start, TreeSpec},
    worker::{AttemptSpec, Inheritance, Order},
};

/// Packs and unpacks the parcels of one attempt. A parcel is a commit that holds a manifest and some files.
#[derive(Clone)]
pub(super) struct Parcels {
    pub repository: Repository,
    pub spec: Arc<AttemptSpec>,
    pub tree: OwnTreeSpec,
    pub folder: AttemptDir,
    pub refs: Refs,
    /// A lock for unpacking, since a checkpoint may still be being unpacked when the result comes.
    pub unpacking: Arc<Mutex<()>>,
}

impl Parcels {
    /// The newest parcel that we have, if the attempt has been packed.
    pub(super) fn newest(&self) -> Result<Option<String>> {
        self.repository.commit_named(&self.refs.attempt())
    }

    /// The parcel that was packed to go out, unless a host has sent a newer one back.
    pub(super) fn start_parcel(&self) -> Result<Option<String>> {
        let Some(parcel) = self.newest()? else { return Ok(None) };
        let manifest: serde_json::Value = self.repository.manifest(&parcel)?;
        // Only a `StartManifest` has a spec.
        if manifest.get("spec").is_some() {
            Ok(Some(parcel))
        } else {
            Ok(None)
        }
    }

    fn branch_of_the_queue(&self) -> &str {
        match &self.tree.start {
            Start::Tip(branch) => branch,
            Start::Checkout | Start::Commit(_) => unreachable!("only a queue runs on hosts"),
        }
    }

    /// Makes the parcel that goes out: the spec, the job's earlier work, and the files that the attempt inherits.
    pub(super) fn pack(&self) -> Result<String> {
        let Self {
            repository, spec, tree, ..
        } = self;
        let tip = repository.tip(self.branch_of_the_queue())?;
        let earlier = repository.work_beyond(&tree.branch, &tip)?;
        let start = match &earlier {
            Some(earlier) if tree.stays_put => earlier.base.clone(),
            _ => tip,
        };
        let Inheritance {
            session,
            notes,
            settled,
        } = Inheritance::of(spec, &self.folder);
        let mut files: Vec<PathBuf> = Vec::new();
        if let Some(from) = session {
            files.push(from.session());
        }
        if let Some(from) = notes {
            files.push(from.notes());
        }
        if let Some(from) = settled {
            files.extend([from.settled(), from.report()]);
        }
        let tree = OwnTreeSpec {
            start: Start::Commit(start.clone()),
            ..tree.clone()
        };
        let spec = AttemptSpec {
            tree: Some(TreeSpec::Own(Box::new(tree))),
            ..(**spec).clone()
        };
        let mut parents = vec![start.as_str()];
        if let Some(work) = &earlier {
            parents.push(work.head.as_str());
        }
        let parcel = repository.pack(
            &StartManifest {
                spec,
                earlier: earlier.clone(),
            },
            &files,
            &parents,
        )?;
        repository.set_ref(&self.refs.attempt(), &parcel)?;
        Ok(parcel)
    }

    pub(super) fn pack_order(&self, order: &Order) -> Result<String> {
        let parcel = self.repository.pack(order, &[], &[])?;
        self.repository.set_ref(&self.refs.order(&parcel), &parcel)?;
        Ok(parcel)
    }

    /// Puts the host's files in the attempt's folder and its work on the job's branch, if it has sent any.
    pub(super) fn unpack(&self) -> Result<Option<ReturnManifest>> {
        let _alone = self.unpacking.lock();
        let repository = &self.repository;
        let (Some(parcel), None) = (self.newest()?, self.start_parcel()?) else {
            return Ok(None);
        };
        let returned: ReturnManifest = repository.manifest(&parcel)?;
        let to_land = returned.outcome.as_ref().and_then(|outcome| outcome.commit.as_ref());
        for commit in returned
            .work
            .iter()
            .flat_map(|work| [&work.base, &work.head])
            .chain(to_land)
        {
            if !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) || !repository.leads_to(commit, &parcel)? {
                return Err(ErrorCode::Io.because(format!("the parcel {parcel} names a commit that it does not carry")));
            }
        }
        // The work goes first, since a session must never tell of more than the branch has.
        if let Some(work) = &returned.work {
            repository.move_job_branch(&self.tree.branch, &work.base, &work.head)?;
        }
        repository.unpack(&parcel, &artifacts(&self.folder))?;
        Ok(Some(returned))
    }

    /// The refs to push once the attempt is over: deletions of its own, and the queue's tip. While the remote has the
    /// tip, the next attempt sends only what is new.
    pub(super) fn final_refs(&self) -> Result<Vec<(String, String)>> {
        let tip = self.repository.branch(self.branch_of_the_queue())?;
        let mut refs = Vec::new();
        for (name, _) in self.repository.refs_under(&self.refs.0)? {
            refs.push((name, String::new()));
        }
        if let Some(tip) = tip {
            refs.push((format!("{}base", Refs::of_batch(&self.spec.batch)), tip));
        }
        Ok(refs)
    }
}
