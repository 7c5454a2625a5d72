//! Moves a hosted attempt's parcels through the git remote: the one that arrives, the checkpoints, and the result.

use std::{path::PathBuf, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{hosted::HostedAttempt, slot::UnpackedAttempt};
use crate::{
    adapters::{
        blocking,
        git::{self, BranchWork},
    },
    model::{ErrorCode, Result, Verdict, WarningKind},
    remote::messages::{PULSE, ReturnManifest, artifacts, progress},
    worker::{Conclusion, Outcome},
};

/// What an attempt has left in its tree.
struct FinalWork {
    /// The work to send back, if there is any.
    work: Option<BranchWork>,
    /// Where the tree has been moved to, if it holds work that git does not have.
    kept_folder: Option<PathBuf>,
}

impl FinalWork {
    /// Saves the attempt's work, unless its worker has already done so as `committed`. Blocks.
    fn collect(attempt: &UnpackedAttempt, committed: Option<BranchWork>, has_passed: bool) -> Self {
        let (work, is_whole) = match committed {
            Some(work) => (Some(work), true),
            None => match attempt.save_work() {
                Ok(Some(saved)) => (Some(saved.work), saved.is_whole),
                Ok(None) => (None, true),
                Err(_) => (None, false),
            },
        };
        // A host never hears whether the work lands, so passing here is what keeps its caches.
        if has_passed {
            let _ = attempt.workspace.keep_build_caches();
        }
        let kept_folder = if is_whole { None } else { attempt.set_aside().ok() };
        Self { work, kept_folder }
    }
}

impl HostedAttempt<'_> {
    /// Fetches the attempt's refs, and fails unless its parcel is among them.
    pub(super) async fn fetch(&self) -> Result<()> {
        self.context.remote.fetch(&self.input.refs.0, &self.slot.refs()).await?;
        let repository = self.context.remote.repository.clone();
        let parcel = self.input.parcel.clone();
        if git::call(move || repository.commit_named(&parcel)).await?.is_some() {
            return Ok(());
        }
        let remote = &self.context.server.endpoint.git_remote;
        let name = self.input.refs.attempt();
        Err(ErrorCode::NotFound.because(format!(
            "temporal.gitRemote ({remote}) does not have {name}; it must be the repository that the supervisor pushes to"
        )))
    }

    /// Sends the session and the work so far whenever the session has grown, so that a lost host costs little.
    pub(super) async fn send_checkpoints(&self, attempt: &UnpackedAttempt, over: &CancellationToken) {
        let mut sent = 0;
        let name = self.input.refs.attempt();
        while over.run_until_cancelled(sleep(self.input.checkpoint)).await.is_some() {
            let session = attempt.folder.session();
            let length = blocking(move || session.metadata().map_or(0, |session| session.len())).await;
            let sending = async {
                if length == sent {
                    // There is nothing new to send, but an attempt that no one wants any more should still stop.
                    return self.look_at_the_ref(&name).await;
                }
                let attempt = attempt.clone();
                let (copies, work) = git::call(move || attempt.checkpoint()).await?;
                let parcel = self.pack(work, None, progress(&copies)).await?;
                self.push(&parcel).await?;
                self.change_beat(|beat| beat.checkpoints += 1);
                sent = length;
                Ok(())
            };
            if let Some(Err(error)) = over.run_until_cancelled(sending).await {
                tracing::debug!(attempt = self.offer.id, %error, "a checkpoint was not sent");
            }
        }
    }

    /// Pushes the attempt's outcome, work and files. Work that cannot be pushed is kept on a branch of this clone.
    /// Returns how the attempt ended, in words for the host's own log.
    pub(super) async fn send_back(&self, attempt: UnpackedAttempt, mut outcome: Outcome) -> Result<&'static str> {
        let committed = match (outcome.base.clone(), outcome.commit.clone()) {
            (Some(base), Some(head)) => Some(BranchWork { base, head }),
            _ => None,
        };
        let has_passed = outcome.conclusion == Conclusion::Judged(Verdict::Success);
        let ended = attempt.clone();
        let FinalWork { work, kept_folder } =
            git::call(move || FinalWork::collect(&ended, committed, has_passed)).await;

        outcome
            .warnings
            .retain(|warning| warning.kind != WarningKind::FolderKept);
        if let Some(folder) = kept_folder {
            let warning = format!("its worktree is kept on {}, in {}", self.context.name, folder.display());
            outcome.warnings.push(warning.into());
        }

        self.show("sending its result back");
        let parcel = self
            .pack(work.clone(), Some(outcome), artifacts(&attempt.folder))
            .await?;
        let pushing = self.retry_transfer(attempt.spec.settings.limits.command.0, async || {
            self.push(&parcel).await
        });
        match (self.fenced.run_until_cancelled(pushing).await, work) {
            (Some(Ok(())), _) => Ok("sent back"),
            (Some(Err(error)), Some(work)) if !self.fenced.is_cancelled() => {
                let branch = git::call(move || attempt.keep(&work.head)).await?;
                Err(error
                    .code
                    .because(format!("{error}; its work is on the branch {branch} there")))
            }
            (Some(Err(error)), None) if !self.fenced.is_cancelled() => Err(error),
            _ => Err(ErrorCode::Stopped.because("it was given up, so its result is dropped")),
        }
    }

    /// Makes a parcel to send back. One with no outcome is a checkpoint.
    async fn pack(&self, work: Option<BranchWork>, outcome: Option<Outcome>, files: Vec<PathBuf>) -> Result<String> {
        let repository = self.context.remote.repository.clone();
        let before = self.newest.borrow().clone();
        let returned = ReturnManifest {
            beat: self.beat.borrow().clone(),
            work,
            outcome,
        };
        let parcel = git::call(move || {
            let mut parents = vec![before.as_str()];
            if let Some(work) = &returned.work {
                parents.push(work.head.as_str());
            }
            repository.pack(&returned, &files, &parents)
        })
        .await?;
        self.newest.borrow_mut().clone_from(&parcel);
        Ok(parcel)
    }

    /// Moves the attempt's ref on the remote to this parcel, provided that it is where we left it.
    async fn push(&self, parcel: &str) -> Result<()> {
        let name = self.input.refs.attempt();
        let from = self.lease.borrow().clone();
        self.context.remote.send_large_files(parcel).await?;
        match self.context.remote.advance(&name, &from, parcel).await {
            Ok(()) => parcel.clone_into(&mut self.lease.borrow_mut()),
            Err(error) => {
                self.look_at_the_ref(&name).await?;
                if *self.lease.borrow() != parcel {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Reads the attempt's ref on the remote. A parcel of ours there means that a push got through although it seemed
    /// not to. Anything else means that the supervisor has given the attempt up.
    async fn look_at_the_ref(&self, name: &str) -> Result<()> {
        let refs = self.context.remote.list(name).await?;
        let Some((_, commit)) = refs.into_iter().find(|(listed, _)| listed == name) else {
            self.fenced.cancel();
            return Ok(());
        };

        let repository = self.context.remote.repository.clone();
        let newest = self.newest.borrow().clone();
        let found = commit.clone();
        let was_packed_here = git::call(move || repository.leads_to(&found, &newest)).await?;
        if was_packed_here {
            *self.lease.borrow_mut() = commit;
        } else {
            self.fenced.cancel();
        }
        Ok(())
    }

    /// Tries a transfer until it works or the time is up, and meanwhile says what is wrong.
    pub(super) async fn retry_transfer(&self, limit: Duration, transfer: impl AsyncFn() -> Result<()>) -> Result<()> {
        let began = Instant::now();
        let mut pause = PULSE / 4;
        loop {
            match transfer().await {
                Err(error) if error.code != ErrorCode::NotFound && began.elapsed() < limit => {
                    self.show(&format!("{error}; trying again"));
                    sleep(pause).await;
                    pause = (2 * pause).min(5 * PULSE);
                }
                ended => return ended,
            }
        }
    }
}
