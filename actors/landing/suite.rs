//! Runs a queue's `prepare`, `setup` and `checks` on a commit, in a tree kept for that.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{
    check_hosts::CheckHosts,
    goal_failures::{failure_of_the_goal, failure_to_mend},
    messages::{Change, JobWork},
    own_checks::{OwnChecks, OwnResult},
    suite_run::{Failed, SuiteRun},
};
use crate::{
    acceptance::CommandRun,
    adapters::{
        blocking, files,
        git::{self, GitContext, Repository},
        process::{Launcher, ProcessTag, sweep},
    },
    findings::KnownFailures,
    model::{BatchSetup, Check, Error, ErrorCode, Limits, QueueConfig, QueueSetup, Result, text::digest},
    settings::Settings,
    tree::{Filling, Keep, TreeFolder, TreePlace, View, full_disk},
    worker::{Executor, PrepareOutcome, Runner, Workplace, prepare_once},
};

/// A queue's commands, with the tree that they run in and the means to start them.
#[derive(Clone)]
pub(crate) struct Suite {
    pub(super) setup: QueueSetup,
    pub(super) config: QueueConfig,
    pub(super) tree: TreeFolder,
    pub(super) executor: Executor,
    /// The check whose findings the queue is to remove, if it has a goal.
    pub(super) goal_command: Option<String>,
    /// The file that keeps what the checks fail on the tip. It lies beside the first tree, and goes with it.
    pub(super) known_failures_file: PathBuf,
    /// The other machines that can run the queue's checks, if the batch has some.
    pub(super) hosts: Option<Arc<dyn CheckHosts>>,
    launcher: Launcher,
    /// The time limit for each command.
    limit: Duration,
}

/// What one run is to do.
#[derive(Clone, Default)]
pub(super) struct SuiteRequest {
    /// The failures that the branch has already, which do not fail this run.
    pub known: KnownFailures,
    /// Whether the run is to find out the known failures. A command that has never been read may then fail in any way
    /// that can be read.
    pub learns: bool,
    /// The jobs whose own commands run after the queue's.
    pub own: Vec<JobWork>,
    /// The commit that the commands are told the work began from.
    pub base: Option<String>,
    /// Whether the queue's checks are left out, so that only the jobs' own commands run.
    pub skips_the_suite: bool,
    /// The files, from the root, that a canary fills with nonsense to see whether the checks read them.
    pub spoiled: Vec<PathBuf>,
    /// Whether the tree is to have none of the user's build output, and none from earlier runs.
    pub is_unbuilt: bool,
    /// For each job of a goal, the digests of its findings, of which some must be gone.
    pub must_mend: Vec<Vec<u64>>,
    /// Whether the goal's command may report more than before, as it does once a job's work is taken back.
    pub may_add_findings: bool,
    /// Whether the goal's command may run fewer tests than before, since the user has allowed that.
    pub may_run_fewer_tests: bool,
    /// A command to run in place of the checks.
    pub alone: Option<LoneCommand>,
}

/// A command that is run for its output.
#[derive(Clone)]
pub(super) struct LoneCommand {
    command: String,
    /// The folder that the command runs in, from the root.
    folder: PathBuf,
}

impl SuiteRequest {
    /// Adds what a goal asks of this change. Of a change that is no job's work it asks nothing.
    pub(super) fn add_the_goal_of(&mut self, change: &Change) {
        match change {
            Change::Work(work) if !work.findings.is_empty() => {
                self.must_mend.push(work.findings.clone());
                self.may_run_fewer_tests |= work.may_remove_tests;
            }
            Change::Revert { .. } | Change::Sync => self.may_add_findings = true,
            _ => {}
        }
    }
}

/// The folder of the tree for checks that has this number. The name depends on the branch and not the batch, so that
/// the next owner of the branch finds what a killed one left.
fn checks_worktree(setup: &QueueSetup, number: usize) -> PathBuf {
    let suffix = if number == 0 {
        String::new()
    } else {
        format!("-{number}")
    };
    setup
        .worktree_dir
        .join(format!("checks-{:08x}{suffix}/tree", digest(&setup.branch) >> 32))
}

/// The first tree for checks, and every further one that there is. Blocks.
pub(crate) fn checks_worktrees(setup: &QueueSetup) -> Vec<PathBuf> {
    let mut trees = vec![checks_worktree(setup, 0)];
    let start = format!("checks-{:08x}-", digest(&setup.branch) >> 32);
    for entry in setup.worktree_dir.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&start) {
            trees.push(entry.path().join("tree"));
        }
    }
    trees
}

/// How many runs of a queue's checks one machine has under way at once. Runs that share the machine's loopback could
/// clash on a port, so by default they take turns.
pub(crate) fn checks_at_once(config: &QueueConfig, executor: &Executor) -> usize {
    if let Some(chosen) = config.check_parallel {
        return chosen.get();
    }
    let sandbox = executor.sandbox.as_ref();
    if !sandbox.is_some_and(|rules| rules.gives_a_loopback_of_its_own()) {
        return 1;
    }
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1))
}

impl Suite {
    /// Makes the suite of a queue, in its first tree for checks. Blocks.
    pub(crate) fn new(
        settings: &Settings,
        batch: &BatchSetup,
        setup: &QueueSetup,
        executor: Executor,
        force_stop: &CancellationToken,
    ) -> Result<Self> {
        let path = checks_worktree(setup, 0);
        let config = &batch.settings;
        let repository = Repository::open(&setup.root, &settings.git_for(config, &path, force_stop))?;
        let place = TreePlace::in_queue(setup, path.clone(), &batch.former_checkouts);
        let tree = TreeFolder::new(repository, place, executor.machine_for_trees());
        let mut suite = Self::of_tree(
            tree,
            setup.clone(),
            config.queue.clone(),
            executor,
            &config.limits,
            force_stop,
        );
        suite.goal_command = batch.findings.as_ref().map(|goal| goal.command.clone());
        Ok(suite)
    }

    /// Makes a suite that runs in this tree, and has no goal and no hosts.
    pub(super) fn of_tree(
        tree: TreeFolder,
        setup: QueueSetup,
        config: QueueConfig,
        executor: Executor,
        limits: &Limits,
        force_stop: &CancellationToken,
    ) -> Self {
        let path = &tree.work.path;
        Self {
            launcher: executor.launcher(&path.join(&setup.project), path, limits, force_stop),
            known_failures_file: tree.work.sidecar_path("known"),
            goal_command: None,
            hosts: None,
            limit: limits.command.0,
            setup,
            config,
            tree,
            executor,
        }
    }

    pub(crate) fn with_hosts(self, hosts: Option<Arc<dyn CheckHosts>>) -> Self {
        Self { hosts, ..self }
    }

    /// Returns this suite in the tree that has this number. Its commands and its git have process tags of their own, so
    /// that tidying up after one run ends nothing of another's.
    pub(super) fn in_tree(&self, number: usize) -> Self {
        let mut suite = self.clone();
        let path = checks_worktree(&self.setup, number);
        suite.launcher.cwd = path.join(&self.setup.project);
        suite.launcher.tag = ProcessTag::of(&path);
        let repository = self.repository().clone().owned_by(&path);
        let place = TreePlace {
            folder: path,
            ..self.tree.place.clone()
        };
        suite.tree = TreeFolder::new(repository, place, self.tree.machine.clone());
        suite
    }

    /// How many runs may be under way at once.
    pub(super) fn runs_at_once(&self) -> usize {
        checks_at_once(&self.config, &self.executor)
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.tree.work.repository
    }

    /// Returns a copy of this suite whose calls to git are cut short by `stop`.
    pub(super) fn until(&self, stop: &CancellationToken) -> Self {
        let mut suite = self.clone();
        suite.tree.work.repository = self.repository().clone().until(stop);
        suite
    }

    /// How often a check runs before a failure that cannot be read is believed.
    pub(super) fn runs_if_unread(&self) -> u32 {
        u32::from(self.config.check_retries.max(1)) + 1
    }

    /// Reads what an earlier owner knew of the tip. A file that is gone or damaged only costs a run. Blocks.
    pub(super) fn stored_knowledge(&self) -> KnownFailures {
        let text = std::fs::read(&self.known_failures_file).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    /// Writes what is known of the tip to its file, for the next owner. Blocks.
    pub(super) fn store_knowledge(&self, known: &KnownFailures) -> Result<()> {
        if self.config.checks.is_empty() {
            return Ok(());
        }
        files::replace_json(&self.known_failures_file, known)
    }

    /// Fills the tree with the commit, and runs the commands that the request asks for. `doing` is called with each
    /// command as it starts. Gives `None` if it was stopped. A failure on a full disk is an error, since it says
    /// nothing about the commit.
    pub(super) async fn run(
        &self,
        commit: &str,
        request: &SuiteRequest,
        stop: &CancellationToken,
        doing: &dyn Fn(&str),
    ) -> Result<Option<SuiteRun>> {
        let runner = self.runner(stop, doing);
        let run = match prepare_once(&self.executor, &self.tree, &self.config.prepare, commit, runner).await? {
            PrepareOutcome::Failed(run) => Some(SuiteRun::unprepared(*run)),
            PrepareOutcome::Ready(prepared) => {
                let keep = if request.is_unbuilt {
                    Keep::Nothing
                } else {
                    Keep::BuildCaches
                };
                let filling = Filling {
                    prepared,
                    has_build_output: !request.is_unbuilt,
                    ..Filling::keeping(keep)
                };
                self.fill_and_run(commit, filling, request, stop, doing).await?
            }
        };

        if let Some(run) = &run
            && let Some(failure) = &run.failure
            && let Some(message) = full_disk(&self.tree.work.path, &failure.run.check.output)
        {
            return Err(ErrorCode::Io.because(message));
        }
        if stop.is_cancelled() {
            return Ok(None);
        }
        Ok(run)
    }

    fn runner<'a>(&self, stop: &'a CancellationToken, doing: &'a dyn Fn(&str)) -> Runner<'a> {
        Runner {
            launcher: self.launcher.clone(),
            limit: self.limit,
            stop,
            doing: Box::new(doing),
        }
    }

    /// Fills the tree, and runs the queue's commands and then the jobs' own. Gives `None` if it was stopped.
    async fn fill_and_run(
        &self,
        commit: &str,
        filling: Filling,
        request: &SuiteRequest,
        stop: &CancellationToken,
        doing: &dyn Fn(&str),
    ) -> Result<Option<SuiteRun>> {
        let suite = self.clone();
        let commit = commit.to_owned();
        let request_to_fill = request.clone();
        let (workplace, had_build_output, _filling) = git::call(move || {
            let (workplace, had_build_output) = suite.fill(&commit, &filling, &request_to_fill)?;
            Ok((workplace, had_build_output, filling))
        })
        .await?;

        let ran = self.run_commands(&workplace, request, &self.runner(stop, doing)).await;
        self.sweep().await;
        let view = workplace.view.clone();
        blocking(move || workplace.tidy()).await;
        let Some(mut run) = ran? else { return Ok(None) };
        run.had_build_output = had_build_output;
        if run.failure.is_some() {
            return Ok(Some(run));
        }

        let passed = run
            .checks
            .iter()
            .filter(|run| run.check.passed)
            .map(|run| (run.command.clone(), self.setup.project.clone()))
            .collect();
        let own = OwnChecks {
            tree: &self.tree,
            view,
            stop,
            doing,
        };
        match own.run(&request.own, passed).await? {
            OwnResult::Passed => {}
            OwnResult::Failed(failure) => run.failure = Some(*failure),
            OwnResult::Stopped => return Ok(None),
        }
        Ok(Some(run))
    }

    /// Runs one command on the commit, and returns its check, which has all its output. If the tree cannot be
    /// prepared, the check is that of the failed preparation.
    pub(super) async fn run_alone(
        &self,
        commit: &str,
        command: &str,
        folder: &Path,
        stop: &CancellationToken,
    ) -> Result<Check> {
        let request = SuiteRequest {
            alone: Some(LoneCommand {
                command: command.to_owned(),
                folder: folder.to_owned(),
            }),
            ..SuiteRequest::default()
        };
        let mut run = self
            .run(commit, &request, stop, &|_| ())
            .await?
            .ok_or_else(Error::stopped)?;
        let ran = run.failure.map(|failure| failure.run).or(run.checks.pop());
        ran.map(|ran| ran.check).ok_or_else(Error::stopped)
    }

    /// Fills the tree with the commit, and spoils the request's files. Returns where the commands run, and whether the
    /// tree has build output. Blocks.
    fn fill(&self, commit: &str, filling: &Filling, request: &SuiteRequest) -> Result<(Workplace, bool)> {
        let filled = self.tree.fill_from_commit(commit, None, filling)?;
        for file in &request.spoiled {
            self.tree.spoil(file)?;
        }
        let base = match (&request.base, request.own.first()) {
            (None, Some(work)) => {
                self.repository()
                    .base_of(&work.branch, &work.commit, &self.repository().tip(&self.setup.branch)?)?
            }
            (base, _) => base.as_deref().unwrap_or(commit).to_owned(),
        };
        let view = View {
            base: Some(base),
            ..self.tree.view(&filled.provided)
        };
        let workplace = Workplace::for_commands(&self.executor, view, &self.tree.work.path)?;
        Ok((workplace, filled.has_build_output))
    }

    /// Runs `setup`, and then the checks. They build on one another and take minutes, so the first new failure ends the
    /// run. Gives `None` if it was stopped.
    async fn run_commands(
        &self,
        workplace: &Workplace,
        request: &SuiteRequest,
        runner: &Runner<'_>,
    ) -> Result<Option<SuiteRun>> {
        match workplace.set_up("queue.setup", &self.config.setup, runner).await {
            None => return Ok(None),
            Some(Err(failed)) => return Ok(Some(SuiteRun::unprepared(*failed))),
            Some(Ok(_)) => {}
        }
        let mut suite = SuiteRun::empty();
        if let Some(LoneCommand { command, folder }) = &request.alone {
            let mut launcher = runner.launcher.clone();
            launcher.cwd = self.tree.work.path.join(folder);
            let runner = Runner {
                launcher,
                doing: Box::new(|_| ()),
                ..*runner
            };
            let Some(run) = workplace.report(command, &runner).await else {
                return Ok(None);
            };
            suite.checks.push(run);
            return Ok(Some(suite));
        }
        if request.skips_the_suite {
            return Ok(Some(suite));
        }
        for command in &self.config.checks {
            let files_before = self.tracked_files_before(command, request).await?;
            let Some(mut run) = workplace.check("queue.checks", command, runner).await else {
                return Ok(None);
            };
            suite.failure = self.failure_of_changing_files(files_before, &run).await?;
            if suite.failure.is_some() {
                break;
            }
            if request.spoiled.is_empty() {
                let runs = std::slice::from_mut(&mut run);
                let looking = workplace.fail_checks_that_read_the_checkout(&self.executor, runs, &[], runner);
                let Some(inputs) = looking.await else { return Ok(None) };
                suite.inputs = suite.inputs.max(inputs);
            }
            suite.failure = self.failure_in(&run, request);
            if suite.failure.is_some() {
                break;
            }
            suite.checks.push(run);
        }
        Ok(Some(suite))
    }

    /// Judges one run of one of the queue's checks by what the request allows and asks.
    pub(super) fn failure_in(&self, run: &CommandRun, request: &SuiteRequest) -> Option<Failed> {
        let comparison = request.known.compare(&run.command, &run.reading);
        let new_faults = comparison.new_faults;
        let is_the_goal = self.goal_command.as_ref() == Some(&run.command);
        let may_have_new_faults =
            request.learns && !request.known.has_read(&run.command) || is_the_goal && request.may_add_findings;
        let is_learnt = may_have_new_faults && !new_faults.are_unread();
        if !new_faults.is_empty() && !is_learnt {
            return Some(Failed {
                run: run.clone(),
                new_faults,
                owner: None,
            });
        }
        if is_the_goal && comparison.has_fewer_tests && !request.must_mend.is_empty() && !request.may_run_fewer_tests {
            let detail = "the goal's command runs fewer tests than before, and a test that is gone is not mended";
            return Some(failure_of_the_goal(run, "", detail.into()));
        }
        if is_the_goal {
            return failure_to_mend(run, &request.known, &request.must_mend);
        }
        None
    }

    /// Ends the processes that are left of this tree's commands and of its calls to git.
    pub(super) async fn sweep(&self) {
        let path = &self.tree.work.path;
        let mut tags = Vec::new();
        if self.executor.sweep {
            tags.push(ProcessTag::of(path));
        }
        tags.push(GitContext::tag(path));
        sweep(tags, &self.launcher.grace).await;
    }
}
