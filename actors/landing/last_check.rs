//! The last check of a queue, which finds work that passes only on stale build output.

use super::{chain::Chain, messages::LandingResult, round::Round, suite::SuiteRequest};
use crate::model::{Error, Result};

impl Round {
    /// Runs the checks on the tip, in a tree with no build output. A failure is the work's fault only if the commit
    /// that the batch began with does not fail in the same way.
    pub(super) async fn last_check(&mut self) -> Result<LandingResult> {
        let tip = self.tip().await?;
        if self.knowledge.passed_unbuilt.borrow().as_ref() == Some(&tip) {
            return Ok(LandingResult::Landed(tip));
        }
        let no_work = Chain::on(tip.clone());
        self.read_the_tip(&tip, &no_work).await?;
        let unbuilt = SuiteRequest {
            is_unbuilt: true,
            ..self.plain_request()
        };
        let failure = self.run_until_sure(&tip, &unbuilt, None, &no_work).await?.failure;
        let (Some(failure), Some(first_tip)) = (failure, &self.suite.setup.first_tip) else {
            return Ok(LandingResult::Landed(tip));
        };
        let learning = SuiteRequest {
            is_unbuilt: true,
            learns: true,
            ..SuiteRequest::default()
        };
        let at_first = self.suite.run(first_tip, &learning, &self.stop, &|_| ()).await?;
        let at_first = at_first.ok_or_else(Error::stopped)?;
        let same_command = at_first.checks.iter().find(|run| run.command == failure.run.command);
        let is_new = same_command.is_none_or(|run| !failure.new_faults.beyond(&run.reading.faults).is_empty());
        if at_first.failure.is_none() && is_new {
            return Ok(LandingResult::ChecksFailed(vec![failure.check()]));
        }
        Ok(LandingResult::Landed(tip))
    }
}
