//! Runs a job's commands on its work, and again on other versions of its files: with its judge as it was, and for
//! `failsBefore` with its tests alone.

use std::{cell::RefCell, collections::BTreeSet, path::Path, sync::Arc};

use super::{CheckInputs, context::AttemptContext, held_out};
use crate::{
    acceptance::CommandRun,
    adapters::{files, git},
    findings::{FailedRuns, Faults, Reading},
    judge::{
        Commands, Edit, JudgeChangeInquiry, NextStep, Ruling, Split, Variant, concerns, has_a_judge, proves_the_change,
        without_the_work,
    },
    model::{Check, Error, Result, Size},
    tree::{Changes, JobTree, TreeSpec},
};

/// The largest script that is read to find what a command runs.
const LARGEST_SCRIPT: Size = Size(1 << 20);

/// A job's change, as text.
#[derive(Default)]
pub(super) struct ChangeAsText {
    pub edits: Vec<Edit>,
    /// Which parts of the edits change the job's judge, and are not its work.
    pub split: Split,
    /// Reasons for a person to read the change, even if it passes.
    pub concerns: Vec<String>,
}

impl ChangeAsText {
    /// Reads the job's change, and splits it into work and judge. This comes before the commands run, since they may
    /// write to tests themselves.
    pub(super) async fn of(context: &AttemptContext, changes: &Arc<Changes>) -> Result<Self> {
        let tree = match context.tree.get() {
            Some(tree) if !changes.files.is_empty() => tree.clone(),
            _ => return Ok(Self::default()),
        };
        let spec = Arc::clone(&context.spec);
        let changes = Arc::clone(changes);
        git::call(move || {
            let edits = tree.edits(&changes, &spec.cwd)?;
            let root = &tree.view().folder;
            let read = |file: &Path| {
                let text = |folder: &Path| files::read_regular_file(&folder.join(file), LARGEST_SCRIPT).ok();
                Some(String::from_utf8_lossy(&text(&spec.cwd).or_else(|| text(root))?).into_owned())
            };
            let commands = Commands::of(&Vec::from_iter(spec.commands().map(String::as_str)), &read);
            let allowed = spec.contract.allowed_parts();
            let accepted = &spec.judging.accepted_tests;
            let split = Split::of(&edits, &commands, &allowed, accepted, &|file| root.join(file).exists());
            Ok(Self {
                concerns: concerns(&edits, &split),
                edits,
                split,
            })
        })
        .await
    }
}

/// What a job's commands have shown.
pub(super) struct CommandResults {
    /// One run for each of the contract's commands, on the work as it is.
    pub runs: Vec<CommandRun>,
    pub check_inputs: CheckInputs,
    /// The ruling on the job's changes to its judge. It is `None` if the work has failed anyway, or has nothing to be
    /// judged by.
    pub ruling: Option<Ruling>,
    /// The check of the contract's `failsBefore`, if that was tried.
    pub fails_before: Option<Check>,
    /// The tests that have both failed and passed on the same files.
    pub flaky: BTreeSet<String>,
}

/// Runs commands in a job's tree.
pub(super) struct Examiner<'a> {
    context: &'a AttemptContext,
    tree: &'a JobTree,
    changes: &'a Changes,
    /// The files in which the tree now differs from the job's work. It is empty while the tree holds the work as it is.
    shown: RefCell<Variant>,
    flaky: RefCell<BTreeSet<String>>,
}

/// One of the commands that judge the job.
#[derive(Clone, Copy)]
struct JudgeCommand<'a> {
    text: &'a str,
    /// Whether it is one of the queue's checks, which run in the project's folder and not in the job's.
    is_the_queues: bool,
}

impl<'a> Examiner<'a> {
    /// Runs the job's commands, and rules on its changes to its judge. Whatever the commands write is taken back
    /// afterwards.
    pub(super) async fn examine(
        context: &'a AttemptContext,
        tree: &'a JobTree,
        changes: &'a Changes,
        change: &ChangeAsText,
    ) -> Result<CommandResults> {
        let examiner = Self {
            context,
            tree,
            changes,
            shown: RefCell::default(),
            flaky: RefCell::default(),
        };
        let spec = &context.spec;
        let has_a_second_look = !change.split.parts.is_empty() || spec.contract.fails_before == Some(true);
        if spec.contract.commands.is_empty() && (spec.landing.checks.is_empty() || !has_a_second_look) {
            return examiner.run_all(change).await;
        }
        let beginning = tree.clone();
        let ending = tree.clone();
        let changes_to_check = changes.clone();
        git::call(move || beginning.begin_checks(&changes_to_check)).await?;
        let command_results = examiner.run_all(change).await;
        context.sweep().await;
        let put_back = if examiner.shown.borrow().is_empty() {
            Ok(())
        } else {
            examiner.show(Variant::new()).await
        };
        let ended = git::call(move || ending.end_checks()).await;
        if let Err(error) = put_back.and(ended) {
            tracing::warn!(attempt = %spec.id(), %error, "the next save takes back what its checks wrote");
        }
        command_results
    }

    /// Runs the contract's commands on the work. If they pass, it rules on the job's changes to its judge and checks
    /// `failsBefore`.
    async fn run_all(&self, change: &ChangeAsText) -> Result<CommandResults> {
        let spec = &self.context.spec;
        self.lay_held_out_files().await?;
        let mut runs = Vec::new();
        for text in &spec.contract.commands {
            let command = JudgeCommand {
                text,
                is_the_queues: false,
            };
            runs.push(self.run_until_sure(command).await?);
        }
        let mut command_results = CommandResults {
            check_inputs: self.fail_checks_that_read_the_checkout(&mut runs).await?,
            runs,
            ruling: None,
            fails_before: None,
            flaky: BTreeSet::new(),
        };
        if command_results.runs.iter().all(|run| run.check.passed) && spec.is_judged() {
            let doubtful = [&change.split.evasive[..], &change.split.thinned].concat();
            command_results.ruling = Some(match self.rule(&change.split, &command_results.runs).await? {
                Ruling::Sound if !doubtful.is_empty() => Ruling::Claimed(crate::model::text::some_of(doubtful)),
                ruling => ruling,
            });
            if spec.contract.fails_before == Some(true) {
                command_results.fails_before = Some(self.fails_before(&change.edits).await?);
            }
        }
        command_results.flaky = self.flaky.take();
        Ok(command_results)
    }

    async fn fail_checks_that_read_the_checkout(&self, runs: &mut [CommandRun]) -> Result<CheckInputs> {
        // A tree that the job has not changed has the same files as its start, whichever a check reads.
        if self.changes.files.is_empty() {
            return Ok(CheckInputs::TheTree);
        }
        let context = self.context;
        let particulars = self.context.spec.particulars();
        let runner = context.runner("checking");
        let check_inputs = context
            .workplace()
            .fail_checks_that_read_the_checkout(&context.executor, runs, &particulars, &runner)
            .await;
        check_inputs.ok_or_else(Error::stopped)
    }

    /// The job's own commands, and then the queue's checks that are not among them.
    fn judge_commands(&self) -> Vec<JudgeCommand<'a>> {
        let spec = &self.context.spec;
        let own = spec.contract.commands.iter().map(|text| JudgeCommand {
            text,
            is_the_queues: false,
        });
        let is_its_own_too = |text: &String| spec.contract.commands.contains(text) && self.queues_folder() == spec.cwd;
        let of_the_queue = spec.landing.checks.iter().filter(|text| !is_its_own_too(text));
        own.chain(of_the_queue.map(|text| JudgeCommand {
            text,
            is_the_queues: true,
        }))
        .collect()
    }

    /// Rules on the job's changes to its judge. If their text does not settle it, the commands run on versions of the
    /// tree without those changes.
    async fn rule(&self, split: &Split, own_runs: &[CommandRun]) -> Result<Ruling> {
        let before_fixes = self.context.spec.judging.tests_before_fixes.as_ref();
        if let Some(ruling) = JudgeChangeInquiry::ruling_from_text(split) {
            return Ok(ruling);
        }
        if self.context.spec.contract.score.is_some()
            && let Some(ruling) = JudgeChangeInquiry::of_scored_work(split)
        {
            return Ok(ruling);
        }
        let mut commands = self.judge_commands();
        if self.tree.workspace().is_none() || commands.is_empty() {
            return Ok(JudgeChangeInquiry::new(split, before_fixes, Vec::new()).ruling_without_runs());
        }
        commands.retain(|command| has_a_judge(command.text));
        if split.parts.is_empty() || commands.is_empty() {
            return Ok(Ruling::Sound);
        }
        let mut as_it_is = Vec::new();
        for command in &commands {
            let own_run = own_runs
                .iter()
                .find(|run| run.command == command.text && !command.is_the_queues);
            let reading = match own_run {
                Some(run) => run.reading.clone(),
                None => self.run(*command, "checking").await?.reading,
            };
            as_it_is.push(reading);
        }
        // A flaky test must not hold work up. Old tests that fail beside edited ones are no surprise, and get no second
        // run.
        let expects_failures = split.has_edited_tests();
        let mut inquiry = JudgeChangeInquiry::new(split, before_fixes, as_it_is.clone());
        loop {
            match inquiry.next_step() {
                NextStep::Rule(ruling) => return Ok(ruling),
                NextStep::Run(variant) => self.show(variant).await?,
            }
            let mut readings = Vec::new();
            for (command, now) in commands.iter().zip(&as_it_is) {
                let run = if expects_failures {
                    self.run(*command, "checking with its judge as it was").await?
                } else {
                    self.retry(*command, "checking with its judge as it was", &now.faults)
                        .await?
                };
                readings.push(run.reading);
            }
            inquiry.take(readings);
        }
    }

    /// Checks `failsBefore`: some test that the job has added must fail without the rest of its change.
    async fn fails_before(&self, edits: &[Edit]) -> Result<Check> {
        let check = |passed, detail: &str| Ok(Check::new("failsBefore", passed, detail.to_owned()));
        let (variant, tests) = without_the_work(edits);
        if tests.is_empty() {
            return check(
                false,
                "it has added no test, and must add one that fails without the rest of its change",
            );
        }
        for command in self
            .judge_commands()
            .into_iter()
            .filter(|command| has_a_judge(command.text))
        {
            let mut with_the_work = Reading::default();
            if command.is_the_queues {
                self.show(Variant::new()).await?;
                with_the_work = self.run(command, "checking").await?.reading;
            }
            self.show(variant.clone()).await?;
            let without = self
                .run(command, "checking its tests without its change")
                .await?
                .reading;
            if proves_the_change(&without.faults.beyond(&with_the_work.faults), &tests) {
                return check(true, "its test fails without the rest of its change");
            }
        }
        check(
            false,
            "none of its tests fails without the rest of its change, so they do not show that it is needed",
        )
    }

    /// Runs the command, and again while its failed tests may be flaky ones.
    async fn run_until_sure(&self, command: JudgeCommand<'_>) -> Result<CommandRun> {
        self.retry(command, "checking", &Faults::default()).await
    }

    /// Runs the command again for as long as its failed tests, beyond the `known` faults, may be flaky ones.
    async fn retry(&self, command: JudgeCommand<'_>, doing: &'static str, known: &Faults) -> Result<CommandRun> {
        let mut run = self.run(command, doing).await?;
        let faults = run.reading.faults.beyond(known);
        if !faults.have_a_test() {
            return Ok(run);
        }
        let mut failed_runs = FailedRuns::after(command.text, &faults);
        while failed_runs.is_worth_another_run(&self.context.spec.judging.flaky, 1) {
            // A test may pass on what its failed run has written, such as a snapshot.
            let variant = self.shown.borrow().clone();
            self.show(variant).await?;
            run = self.run(command, "checking again").await?;
            let faults = run.reading.faults.beyond(known);
            if faults.is_empty() {
                self.flaky.borrow_mut().extend(failed_runs.names());
                return Ok(run);
            }
            failed_runs.failed_again(&faults);
        }
        self.flaky.borrow_mut().extend(failed_runs.names_that_came_and_went());
        Ok(run)
    }

    async fn run(&self, command: JudgeCommand<'_>, doing: &'static str) -> Result<CommandRun> {
        let mut runner = self.context.runner(doing);
        if command.is_the_queues {
            runner.launcher.cwd = self.queues_folder();
        }
        let run = self.context.workplace().check("commands", command.text, &runner).await;
        let run = run.ok_or_else(Error::stopped)?;
        Ok(if self.context.spec.contract.held_out.is_some() {
            held_out::without_their_text(run)
        } else {
            run
        })
    }

    /// The folder in which the queue's checks run.
    fn queues_folder(&self) -> std::path::PathBuf {
        match self.context.spec.tree.as_ref().and_then(TreeSpec::own) {
            Some(own) => own.place.folder.join(&own.place.project),
            None => self.context.spec.cwd.clone(),
        }
    }

    /// Takes back what the commands have written, and makes the tree hold the variant.
    async fn show(&self, variant: Variant) -> Result<()> {
        let (Some(workspace), Some(saved)) = (self.tree.workspace().cloned(), self.changes.saved.clone()) else {
            return Ok(());
        };
        // A server that the last run left would still have the other version's code.
        self.context.sweep().await;
        let shown = self.shown.replace(variant.clone());
        git::call(move || {
            workspace.end_checks()?;
            workspace.begin_checks(&saved)?;
            workspace.show(&saved, &variant, &shown)
        })
        .await?;
        self.lay_held_out_files().await
    }

    /// Copies the contract's held-out tests into the tree, if it has any.
    async fn lay_held_out_files(&self) -> Result<()> {
        if let Some(workspace) = self.tree.workspace().cloned()
            && let Some(folder) = self.context.spec.contract.held_out.clone()
        {
            git::call(move || workspace.folder.copy_in_held_out_files(folder.as_ref())).await?;
        }
        Ok(())
    }
}
