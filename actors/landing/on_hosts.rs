//! Has another machine run a queue's checks, so that landing does not wait for this one's cores.
//!
//! A host may lack a tool or a secret that the checks need. So its run counts only if it passes, and shows the same
//! known failures as this machine does. After any other result the checks run here, and only such a run can blame a job
//! or change what is known of the branch.

use tokio_util::sync::CancellationToken;

#[cfg(feature = "temporal")]
use super::check_hosts::PassedChecks;
use super::{
    check_hosts::CheckOrder,
    suite::{Suite, SuiteRequest},
    suite_run::SuiteRun,
};
use crate::{acceptance::CommandRun, model::Result};

impl Suite {
    /// Runs the checks as [`Suite::run`] does, but offers the queue's own to the hosts first.
    pub(super) async fn run_on_a_host_or_here(
        &self,
        commit: &str,
        request: &SuiteRequest,
        stop: &CancellationToken,
        doing: &dyn Fn(&str),
    ) -> Result<Option<SuiteRun>> {
        let Some(mut run) = self.pass_on_a_host(commit, request, stop, doing).await else {
            return self.run(commit, request, stop, doing).await;
        };
        // A job's own commands need its settings and its attempt's folder, which are here.
        if request.own.iter().any(|work| !work.commands.is_empty()) {
            let own_commands = SuiteRequest {
                skips_the_suite: true,
                ..request.clone()
            };
            let Some(own_run) = self.run(commit, &own_commands, stop, doing).await? else {
                return Ok(None);
            };
            run.failure = own_run.failure;
        }
        Ok(Some(run))
    }

    /// A host's run of the queue's checks, if there is one that counts.
    async fn pass_on_a_host(
        &self,
        commit: &str,
        request: &SuiteRequest,
        stop: &CancellationToken,
        doing: &dyn Fn(&str),
    ) -> Option<SuiteRun> {
        let hosts = self.hosts.as_ref()?;
        // Each landing towards a goal changes what is known.
        if self.config.checks.is_empty() || self.goal_command.is_some() {
            return None;
        }
        doing(&format!("on a host: {}", self.config.checks.join("; ")));
        let order = CheckOrder {
            commit: commit.to_owned(),
            setup: self.setup.clone(),
            base: request.base.clone(),
            config: self.config.clone(),
            known: request.known.clone(),
        };
        let passed = hosts.run(order, stop).await?;
        let run = SuiteRun {
            checks: passed.checks,
            failure: None,
            inputs: passed.inputs,
            had_build_output: passed.had_build_output,
        };

        let mut known_afterwards = request.known.clone();
        run.teach(&mut known_afterwards, commit);
        let has_fewer_tests =
            |check: &CommandRun| request.known.compare(&check.command, &check.reading).has_fewer_tests;
        if known_afterwards.names() != request.known.names() || run.checks.iter().any(has_fewer_tests) {
            return None;
        }
        Some(run)
    }
}

#[cfg(feature = "temporal")]
impl CheckOrder {
    /// Carries the order out on a host, in a tree of that host's. Gives `None` if a check fails, or after a stop.
    pub(crate) async fn run_in(
        self,
        tree: crate::tree::TreeFolder,
        executor: crate::worker::Executor,
        limits: &crate::model::Limits,
        stop: &CancellationToken,
        force_stop: &CancellationToken,
    ) -> Result<Option<PassedChecks>> {
        let suite = Suite::of_tree(tree, self.setup, self.config, executor, limits, force_stop).until(stop);
        let request = SuiteRequest {
            known: self.known,
            base: self.base,
            ..SuiteRequest::default()
        };
        Ok(match suite.run(&self.commit, &request, stop, &|_| ()).await? {
            Some(SuiteRun {
                checks,
                failure: None,
                inputs,
                had_build_output,
            }) => Some(PassedChecks {
                checks,
                inputs,
                had_build_output,
            }),
            _ => None,
        })
    }
}
