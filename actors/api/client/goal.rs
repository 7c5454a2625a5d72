//! What `fix` asks before it starts a batch.

use tokio_util::sync::CancellationToken;

use super::{Client, Reply};
use crate::{
    batch::Admission,
    model::{BatchId, ErrorCode},
    plan::{ExpandedPlan, Plan},
};

impl Client {
    /// The batch that is to remove this command's findings on this branch, if there is one that has not ended.
    pub fn unfinished_goal(&self, branch: &str, command: &str) -> Reply<Option<BatchId>> {
        let store = self.store.clone();
        let branch = branch.to_owned();
        let command = command.trim().to_owned();
        Reply::from_thread(move |_| {
            for batch in store.batches()? {
                let batch = batch.status;
                if !batch.status.has_ended()
                    && batch.branch.as_ref() == Some(&branch)
                    && store
                        .setup(&batch.batch_id)?
                        .findings
                        .is_some_and(|goal| goal.command == command)
                {
                    return Ok(Some(batch.batch_id));
                }
            }
            Ok(None)
        })
    }

    /// The jobs that the plan would begin with. For a goal, this runs its command. Blocks.
    #[doc(hidden)]
    pub fn preview(&self, plan: Plan) -> crate::model::Result<ExpandedPlan> {
        if !plan.has_a_goal() {
            return plan.expand(&self.settings);
        }
        let stop = CancellationToken::new();
        let admission = Admission {
            settings: (*self.settings).clone(),
            store: self.store.clone(),
            proposer: None,
            stop: stop.clone(),
            force_stop: CancellationToken::new(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| ErrorCode::Io.because(format!("cannot start a runtime: {cause}")))?;
        runtime.block_on(admission.preview(plan, &stop))
    }
}
