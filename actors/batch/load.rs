//! Rebuilds a batch from the store, after ending whatever its last owner left running.

use std::{path::PathBuf, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{
    admit::{Ownership, suite},
    core::{Core, JobFacts},
    dispatch::Dispatcher,
    inputs::InputFiles,
};
use crate::{
    adapters::{
        blocking,
        git::{self, GitContext},
        process::{self, Grace, ProcessTag, sweep},
        sandbox::Scratch,
        socket,
        store::Store,
    },
    checkout::SavedCheckout,
    landing::{CheckoutTarget, Target, checks_worktrees},
    model::{BatchId, BatchRecord, JobRecord, Result},
    remote::Hosts,
    report,
    settings::{Settings, for_job},
    worker::{CheckInputsCache, IdlePis},
};

/// A batch that has been read from the store, ready for its actor.
pub(crate) struct Loaded {
    pub(super) core: Core,
    pub(super) dispatcher: Dispatcher,
    /// Where the batch's work lands. A batch that works in place has none, nor has a queue that is only being looked
    /// at.
    pub(super) target: Option<Target>,
    pub(super) hosts: Option<Hosts>,
}

impl Ownership {
    /// Ends what the last owner left running, and builds the batch's core and dispatcher from the store.
    pub(crate) fn load(
        &self,
        store: Store,
        settings: Arc<Settings>,
        socket: PathBuf,
        force_stop: CancellationToken,
    ) -> impl Future<Output = Result<Loaded>> + use<> {
        let id = self.id.clone();
        let worker_variables = Arc::clone(&self.worker_variables);
        let has_branch = self.branch.is_some();
        let survey = Arc::clone(&self.survey);
        let settings = Arc::new(survey.confining_git(&settings));
        async move {
            sweep_leftovers(store.clone(), id.clone(), Arc::clone(&settings), force_stop.clone()).await?;
            git::call(move || {
                store.take_over(&id, Some(&socket))?;
                let setup = store.setup(&id)?;
                let (batch, jobs) = store.batch_and_jobs(&id)?;
                let facts = store.map_specs(&id, |job| JobFacts::of(&job, &setup))?;
                if let Err(error) = rewrite_files(&store, &id, &batch, &jobs) {
                    tracing::warn!("the batch's files are behind: {error}");
                }
                // Reading a large plan has taken several times what the batch needs from here on.
                process::release_freed_memory();
                let check_inputs_cache = CheckInputsCache::default();
                let suite = if has_branch {
                    suite(
                        &settings,
                        &survey,
                        &setup,
                        &worker_variables,
                        check_inputs_cache.clone(),
                        &force_stop,
                    )?
                } else {
                    None
                };

                let git = settings.git_for(&setup.settings, &store.dir().batch(&id).0, &force_stop);
                let hosts = if has_branch {
                    Hosts::of(&settings, &setup, &git)?
                } else {
                    None
                };
                let checkout = SavedCheckout::of(&settings, &id);
                if setup.queue.is_none() {
                    checkout.take_over(&store, &id, &setup, &git)?;
                }
                let target = match suite {
                    Some(suite) => {
                        let check_hosts = match &hosts {
                            Some(hosts) if setup.settings.temporal.checks_on_hosts => {
                                Some(hosts.for_checks(&id, &setup.settings))
                            }
                            _ => None,
                        };
                        Some(Target::Branch(Box::new(suite.with_hosts(check_hosts))))
                    }
                    None if setup.plain.is_some() => Some(Target::Checkout(CheckoutTarget {
                        saved: checkout.clone(),
                        git,
                    })),
                    None => None,
                };
                let setup = Arc::new(setup);
                let input_files = InputFiles::default();
                let idle_pis = IdlePis::default();
                let core = Core::new(batch, jobs, facts, Arc::clone(&setup), fastrand::Rng::new());
                let dispatcher = Dispatcher {
                    batch: id,
                    store,
                    settings,
                    setup,
                    survey,
                    worker_variables,
                    checkout,
                    input_files,
                    idle_pis,
                    check_inputs_cache,
                    daily_budget: None,
                };
                Ok(Loaded {
                    core,
                    dispatcher,
                    target,
                    hosts,
                })
            })
            .await
        }
    }
}

/// Writes the batch's events and status afresh, since its last owner may have died between a commit and its files.
fn rewrite_files(store: &Store, id: &BatchId, batch: &BatchRecord, jobs: &[JobRecord]) -> Result<()> {
    report::rewrite_events(store, id)?;
    report::write_status(store, batch, jobs)
}

/// A folder whose path tags processes that the batch's last owner may have left running.
struct LeftoverOwner {
    folder: PathBuf,
    /// Whether the commands that ran for it are ended. Our own git always is.
    sweeps_commands: bool,
}

/// Ends the processes of the attempts that the batch's last owner never saw the end of, and says how many there
/// were. Folders that an old version left are then converted. Every new owner of a batch calls this first.
pub(crate) async fn sweep_leftovers(
    store: Store,
    id: BatchId,
    settings: Arc<Settings>,
    force_stop: CancellationToken,
) -> Result<usize> {
    let look_up = {
        let store = store.clone();
        let id = id.clone();
        move || -> Result<_> {
            if let Some(path) = store.socket(&id)? {
                socket::remove_if_dead(&path);
            }
            let owners = owners_of_leftovers(&store, &id)?;
            let grace_period = store.setup(&id)?.settings.limits.grace.0;
            Ok((owners, grace_period))
        }
    };
    let (owners, period) = blocking(look_up).await?;
    let grace = Grace { period, force_stop };
    let ended = sweep(tags_of(&owners), &grace).await;
    git::call(move || {
        for owner in &owners {
            Scratch::of(&owner.folder, &settings.environment, None).remove();
        }
        convert_linked_worktrees(&store, &id, &settings, &grace.force_stop)
    })
    .await?;
    Ok(ended)
}

/// Converts the linked worktrees in which store formats 1 and 2 ran a queue's jobs and checks.
fn convert_linked_worktrees(
    store: &Store,
    id: &BatchId,
    settings: &Settings,
    force_stop: &CancellationToken,
) -> Result<()> {
    let setup = store.setup(id)?;
    let Some(queue) = &setup.queue else {
        return Ok(());
    };
    let mut folders = vec![queue.worktree_dir.join(id.as_str())];
    let mut branch = None;
    // The branch and the folder for its checks belong to a batch only until it ends.
    if !store.batch(id)?.status.status.has_ended() {
        folders.extend(checks_worktrees(queue));
        branch = Some(queue.branch.as_str());
    }
    let git = settings.git_for(&setup.settings, &store.dir().batch(id).0, force_stop);
    git::convert_linked_worktrees(&queue.root, &folders, branch, &git)
}

/// The process tags of whatever the batch's last owner may have left running.
pub(crate) fn leftover_tags(store: &Store, id: &BatchId) -> Result<Vec<ProcessTag>> {
    owners_of_leftovers(store, id).map(|owners| tags_of(&owners))
}

/// The process tags to sweep for these folders.
fn tags_of(owners: &[LeftoverOwner]) -> Vec<ProcessTag> {
    let commands = owners
        .iter()
        .filter(|owner| owner.sweeps_commands)
        .map(|owner| ProcessTag::of(&owner.folder));
    let git_commands = owners.iter().map(|owner| GitContext::tag(&owner.folder));
    commands.chain(git_commands).collect()
}

/// The folders that leftover processes are tagged with.
fn owners_of_leftovers(store: &Store, id: &BatchId) -> Result<Vec<LeftoverOwner>> {
    let setup = store.setup(id)?;
    let batch_dir = store.dir().batch(id);
    let mut owners = Vec::new();
    let mut add = |folder: PathBuf, sweeps_commands: bool| {
        owners.push(LeftoverOwner {
            folder,
            sweeps_commands,
        })
    };

    add(batch_dir.0.clone(), false);
    for job in store.attempting(id)? {
        let config = for_job(&setup.settings, &store.spec(id, &job.id)?, &setup.flags)?;
        add(batch_dir.attempt(&job.id, job.attempts).0, config.worker.sweep);
    }

    let batch = store.batch(id)?.status;
    if !batch.status.has_ended() {
        for tree in setup.queue.iter().flat_map(checks_worktrees) {
            add(tree, setup.settings.worker.sweep);
        }
        if setup.plain.is_some()
            && let Some(lander_tree) = setup.worktree(id, 0)
        {
            add(lander_tree, setup.settings.worker.sweep);
        }
        add(batch_dir.probe().0, true);
        add(batch_dir.idle_pis(), true);
        if batch.recovery.reviews > 0 {
            add(batch_dir.review(batch.recovery.reviews).0, true);
        }
    }
    Ok(owners)
}
