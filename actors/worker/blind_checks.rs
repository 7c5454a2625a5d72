//! Finds a check that reads the user's checkout and not the job's tree, when the sandbox is off.
//!
//! In the sandbox no check can do that, since the checkout is covered or cannot be read. Without it, a command that has
//! passed runs once more with the checkout hidden. Commands made from one template are tried only once in a batch.

use std::path::PathBuf;

use super::{CheckInputs, Executor, Runner, Workplace};
use crate::{
    acceptance::{CommandRun, CommandToRun, Purpose},
    adapters::{
        blocking,
        git::git_folders,
        sandbox::{Access, Policy, Sandbox},
    },
    confinement::reads_another_copy,
    findings::Reading,
    model::{CommandResult, WantedMechanism},
};

impl Workplace {
    /// Fails each of the runs whose command needs the user's checkout, and says what is known of the others.
    /// `particulars` are the values that their templates were filled with. Gives `None` if it was stopped.
    pub(crate) async fn fail_checks_that_read_the_checkout(
        &self,
        executor: &Executor,
        runs: &mut [CommandRun],
        particulars: &[String],
        runner: &Runner<'_>,
    ) -> Option<CheckInputs> {
        let mut worst = CheckInputs::TheTree;
        if executor.sandbox.is_some() || !self.view.is_apart() || runs.iter().any(|run| run.reading.faults.are_unread())
        {
            return Some(worst);
        }
        for CommandRun {
            command,
            check,
            reading,
        } in runs
        {
            let shape = CommandResult::new(command, check, None, particulars).shape();
            let is_no_worse = |run: &CommandRun| run.reading.faults.beyond(&reading.faults).is_empty();
            let known = executor.check_inputs_cache.lock().get(&shape).copied();
            let check_inputs = match known {
                Some(check_inputs) => check_inputs,
                None => match self
                    .try_hiding(executor, &self.view.other_copies, command, &check.key, runner)
                    .await?
                {
                    Some(hidden) if is_no_worse(&hidden) => CheckInputs::TheTree,
                    // It may be the sandbox itself that the command minds.
                    Some(hidden)
                        if self
                            .try_hiding(executor, &[], command, &check.key, runner)
                            .await?
                            .is_some_and(|run| is_no_worse(&run)) =>
                    {
                        *check = hidden.check;
                        *reading = Reading::unread();
                        check.detail += &format!(" ({})", reads_another_copy(&self.view.checkout));
                        continue;
                    }
                    _ => CheckInputs::Unknown,
                },
            };
            executor.check_inputs_cache.lock().insert(shape, check_inputs);
            worst = worst.max(check_inputs);
        }
        Some(worst)
    }

    /// Runs the command with these folders hidden. The outer `None` is a stop, and the inner a machine with no sandbox.
    async fn try_hiding(
        &self,
        executor: &Executor,
        hidden: &[PathBuf],
        command: &str,
        key: &str,
        runner: &Runner<'_>,
    ) -> Option<Option<CommandRun>> {
        let mut policy = Policy {
            scratch: Some(self.scratch.clone()),
            ..Policy::default()
        };
        let hidden = hidden.to_vec();
        let mut writable = self.writable.clone();
        let state = executor.state.0.clone();
        let repositories: Vec<_> = self
            .view
            .repositories
            .iter()
            .chain([&self.view.checkout])
            .cloned()
            .collect();
        let words = blocking(move || {
            let sandbox = Sandbox::find(WantedMechanism::Auto)?;
            policy.rules.extend(
                hidden
                    .into_iter()
                    .filter(|path| path.exists())
                    .map(|path| (path, Access::Hidden)),
            );
            let readable = repositories.iter().flat_map(|root| git_folders(root)).chain([state]);
            policy.rules.extend(readable.map(|path| (path, Access::Read)));
            if let Some(scratch) = &policy.scratch {
                writable.push(scratch.temp.clone());
                writable.extend(scratch.caches.clone());
            }
            policy
                .rules
                .extend(writable.into_iter().map(|path| (path, Access::Write)));
            // Only mounts can hide a folder and leave all else as it is.
            if sandbox.mounts() {
                policy.rules.insert("/".into(), Access::Write);
                policy.scratch = None;
            }
            sandbox.words(&policy)
        });
        let Ok(words) = words.await else { return Some(None) };
        let roots = self.roots(&runner.launcher.cwd);
        let purpose = Purpose::Judging(&roots);
        self.run_with_sandbox_words(words, CommandToRun { key, command, purpose }, runner)
            .await
            .map(Some)
    }
}
