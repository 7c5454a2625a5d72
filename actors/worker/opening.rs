//! Opens an attempt's tree and its workplace, and runs the commands that a fresh tree needs.

use std::sync::Arc;

use super::{PrepareOutcome, Workplace, context::AttemptContext, prepare::anchored_contract, prepare_once};
use crate::{
    adapters::git::{self, RebasedWork},
    model::{Check, Error, ErrorCode, Result},
    tree::{EmptyTree, NamedFiles, Opening, TreeSpec, View},
};

/// Sets the context's tree and workplace. Returns the job's earlier work, if that was put on a new base.
pub(super) async fn open(context: &AttemptContext) -> Result<Option<RebasedWork>> {
    let spec = Arc::clone(&context.spec);
    let executor = Arc::clone(&context.executor);
    let folder = context.folder.clone();
    let git_context = context.git.clone();
    let begin = move || {
        folder.create()?;
        spec.tree
            .as_ref()
            .map(|tree| Opening::begin(tree, &spec.job, &executor.machine_for_trees(), &git_context))
            .transpose()
    };
    let view = match git::call(begin).await? {
        None => None,
        Some(Opening::AsItIs(tree)) => Some(context.tree.get_or_init(|| tree).view().clone()),
        Some(Opening::Fresh(empty)) => return fill(context, *empty).await,
    };
    set_workplace(context, view).await?;
    Ok(None)
}

/// Fills a fresh tree, running `queue.prepare` before and `queue.setup` after. Returns what `open` does.
async fn fill(context: &AttemptContext, empty: EmptyTree) -> Result<Option<RebasedWork>> {
    let own = context
        .spec
        .tree
        .as_ref()
        .and_then(TreeSpec::own)
        .expect("only a tree of its own is filled");
    let commit = empty.commit.as_deref().unwrap_or_default();
    let prepared = match prepare_once(
        &context.executor,
        &empty.folder,
        &own.prepare,
        commit,
        context.runner("preparing"),
    )
    .await?
    {
        PrepareOutcome::Ready(prepared) => prepared,
        PrepareOutcome::Failed(run) => return Err(failure(&run.check)),
    };
    let view = View {
        checkout: own.place.checkout.clone(),
        folder: own.place.folder.clone(),
        ..View::default()
    };
    let cwd = context.spec.cwd.clone();
    let named = NamedFiles::of(&anchored_contract(&context.spec, &view), &cwd);
    let filled = git::call(move || empty.fill(&cwd, named, prepared)).await?;
    set_workplace(context, Some(filled.view.clone())).await?;

    let mut runner = context.runner("setting up");
    runner.launcher.cwd = own.place.folder.join(&own.place.project);
    let set_up = context.workplace().set_up("queue.setup", &own.setup, &runner).await;
    if let Err(failed) = set_up.ok_or_else(Error::stopped)? {
        return Err(failure(&failed.check));
    }
    let (tree, carried) = git::call(move || filled.finish()).await?;
    context.tree.get_or_init(|| tree);
    Ok(carried)
}

async fn set_workplace(context: &AttemptContext, view: Option<View>) -> Result<()> {
    let spec = Arc::clone(&context.spec);
    let executor = Arc::clone(&context.executor);
    let folder = context.folder.clone();
    let workplace = git::call(move || Workplace::for_attempt(&spec, &executor, &folder, view)).await?;
    context.workplace.get_or_init(|| workplace);
    Ok(())
}

fn failure(check: &Check) -> Error {
    ErrorCode::Io.because(format!("{} failed: {}\n{}", check.key, check.detail, check.output))
}
