//! Runs a queue's checks on a host, for the supervisor's lander.

use std::{rc::Rc, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{context::HostContext, slot::Slot};
use crate::{
    adapters::git,
    model::{Error, Result},
    remote::{
        messages::{Beat, CheckManifest},
        temporal::Offer,
    },
    tree::{TreeFolder, TreePlace},
};

/// Runs offered checks, and tells Temporal how that ended.
pub(super) async fn take(context: Rc<HostContext>, offer: Offer) {
    let stop = context.worker.interrupted.child_token();
    let stop_if_withdrawn = async {
        offer.withdrawn().await;
        stop.cancel();
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = run_in_a_slot(&context, &offer, &stop) => ended,
        () = offer.send_heartbeats(Beat::default) => unreachable!("they go on until the checks end"),
        () = stop_if_withdrawn => unreachable!("it never returns"),
    };
    context.finish(offer, ended);
}

/// Takes a slot, and runs the checks in its tree for checks. Returns how they ended, in words for the host's own log.
async fn run_in_a_slot(context: &HostContext, offer: &Offer, stop: &CancellationToken) -> Result<&'static str> {
    let slot = Arc::new(Slot::take(&context.worker.settings).await?);
    let ended = run(context, offer, &slot, stop).await;
    let repository = context.remote.repository.clone();
    git::call(move || slot.vacate(&repository)).await?;
    ended
}

/// Fetches the lander's request, runs its checks, and pushes the result. Returns how that ended, in words for the
/// host's own log.
async fn run(context: &HostContext, offer: &Offer, slot: &Slot, stop: &CancellationToken) -> Result<&'static str> {
    let HostContext { remote, worker, .. } = context;
    let input = &offer.input;
    let fetching = async {
        remote.fetch(&input.refs.0, &slot.refs()).await?;
        remote.fetch_large_files(format!("{}^@", input.parcel)).await
    };
    stop.run_until_cancelled(fetching).await.ok_or_else(Error::stopped)??;

    let folder = slot.checks_tree(&context.setup);
    let repository = remote.repository.clone().owned_by(&folder);
    let parcel = input.parcel.clone();
    let base_ref = slot.base_ref();
    let CheckManifest {
        order,
        limits,
        sandbox,
        variables,
    } = {
        let repository = repository.clone();
        git::call(move || {
            let manifest: CheckManifest = repository.manifest(&parcel)?;
            repository.set_ref(&base_ref, &manifest.order.commit)?;
            Ok::<_, Error>(manifest)
        })
        .await?
    };
    let (executor, _) = context.executor_for(sandbox, variables).await?;
    let place = slot.place_here(
        TreePlace::in_queue(&order.setup, folder.clone(), &[]),
        folder,
        &context.setup,
    );
    let tree = TreeFolder::new(repository.clone(), place, executor.machine_for_trees());
    let passed = order.run_in(tree, executor, &limits, stop, &worker.force_stop).await?;
    if stop.is_cancelled() {
        return Err(Error::stopped());
    }

    let outcome = if passed.is_some() {
        "the checks pass"
    } else {
        "the checks fail"
    };
    let parcel = input.parcel.clone();
    let result = git::call(move || repository.pack(&passed, &[], &[&parcel])).await?;
    remote.advance(&input.refs.attempt(), &input.parcel, &result).await?;
    Ok(outcome)
}
