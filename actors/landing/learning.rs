//! How a round keeps what is known of the branch up to date.

use super::{chain::Chain, messages::LanderUpdate, round::Round, suite::SuiteRequest, suite_run::SuiteRun};
use crate::{adapters::git, model::Result};

impl Round {
    /// Makes sure that what the tip fails is known, and has this round's runs judged against that. The checks run only
    /// if someone else has moved the branch, or if they are new. `waiting` has the jobs that wait for such a run.
    pub(super) async fn read_the_tip(&mut self, tip: &str, waiting: &Chain) -> Result<()> {
        let suite = self.suite.clone();
        let knowledge = self.knowledge.clone();
        let known = &knowledge.known_failures;
        let suite_checks = suite.config.checks.clone();
        let has_checks = !suite_checks.is_empty();
        if has_checks && known.borrow().commit.is_empty() && !known.borrow().is_outdated {
            known.replace(git::call(move || suite.stored_knowledge()).await);
        }
        // A reading that a failure has cut short lacks some commands, and so does one from before an amendment.
        let has_read_all = suite_checks.iter().all(|command| known.borrow().has_read(command));
        if has_checks && (known.borrow().commit != tip || !has_read_all) {
            known.borrow_mut().forget_readings();
            let learning = SuiteRequest {
                learns: true,
                known: known.borrow().clone(),
                ..SuiteRequest::default()
            };
            let run = self.run_until_sure(tip, &learning, None, waiting).await?;
            self.learn(&run, tip).await?;
        }
        self.known_on_its_tip = known.borrow().clone();
        Ok(())
    }

    /// Takes the run's readings as those of the commit that the branch now has.
    pub(super) async fn learn(&self, run: &SuiteRun, commit: &str) -> Result<()> {
        if self.knowledge.is_replaced.get() {
            return Ok(());
        }
        run.teach(&mut self.knowledge.known_failures.borrow_mut(), commit);
        self.tell_what_is_known();
        let suite = self.suite.clone();
        let known = self.knowledge.known_failures.borrow().clone();
        git::call(move || suite.store_knowledge(&known)).await
    }

    /// Tells the batch the tip's known failures, the flaky tests and the goal's count.
    pub(super) fn tell_what_is_known(&self) {
        let known = self.knowledge.known_failures.borrow();
        self.batch.do_send(LanderUpdate::KnownFailures(known.names()));
        self.batch.do_send(LanderUpdate::Flaky(known.flaky.clone()));
        self.tell_finding_count();
    }
}
