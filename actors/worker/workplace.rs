//! Where commands run on a tree: their sandbox, their variables and their ports. An attempt has one, and so has each
//! run of a queue's checks.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{AttemptSpec, Executor, landing_limits::OffLimitsFiles};
use crate::{
    acceptance::{CommandRun, CommandToRun, Purpose, run_check},
    adapters::{
        artifacts::AttemptDir,
        blocking, files,
        git::{NO_PUSH, WorkFolder, add_setting, git_folders},
        ports::Ports,
        process::{Environment, Launcher, ProcessTag},
        sandbox::{Access, Scratch},
    },
    confinement::{ConfinedProcess, Confinement, Place, VariableChanges},
    model::{Check, JobId, Result},
    settings::{Settings, outside_paths_in_text},
    tree::View,
};

/// A tree as commands see it, with their sandbox, their variables and their ports.
pub(crate) struct Workplace {
    pub(super) confinement: Confinement,
    pub view: View,
    /// pi's variables.
    variables: Environment,
    /// How the variables of the model's shell calls differ from pi's.
    for_the_shell: VariableChanges,
    /// How the variables of the plan's commands differ from pi's.
    for_commands: VariableChanges,
    /// The secret variables that commands do not get.
    withheld: Vec<String>,
    /// The words that go before pi.
    before_pi: Vec<String>,
    pub(super) off_limits: OffLimitsFiles,
    /// The folders that its commands write to.
    pub(super) writable: Vec<PathBuf>,
    pub(super) scratch: Scratch,
    /// The ports that are set aside for its commands, for as long as this lives.
    _ports: Ports,
}

/// How commands are started, and what ends them.
pub(crate) struct Runner<'a> {
    /// The launcher with the commands' folder and process tag. The workplace adds the sandbox and the variables.
    pub launcher: Launcher,
    /// How long each command may run.
    pub limit: Duration,
    pub stop: &'a CancellationToken,
    /// Hears of each command as it starts.
    pub doing: Box<dyn Fn(&str) + 'a>,
}

impl Workplace {
    /// Makes the workplace of commands that are no job's. Their processes are tagged with `owner`. Blocks.
    pub(crate) fn for_commands(executor: &Executor, view: View, owner: &Path) -> Result<Self> {
        Self::new(executor, Self::place_for_commands(executor, view, owner), None)
    }

    /// Makes the workplace of a job's own commands in the lander's tree. They may read the paths that they name, and
    /// use the job's attempt folder. Blocks.
    pub(crate) fn for_a_jobs_commands(
        executor: &Executor,
        view: View,
        owner: &Path,
        commands: &[String],
        job: &JobId,
        attempt: &AttemptDir,
    ) -> Result<Self> {
        let named: Vec<_> = commands
            .iter()
            .flat_map(|command| outside_paths_in_text(command))
            .collect();
        let mut place = Self::place_for_commands(executor, view, owner);
        place.named = named_paths(&named, &place.view.checkout, executor);
        if attempt.0.is_dir() {
            place.writable.push(attempt.0.clone());
        }
        let mut workplace = Self::new(executor, place, None)?;
        workplace.name_attempt(job.as_str(), attempt);
        Ok(workplace)
    }

    fn place_for_commands(executor: &Executor, view: View, owner: &Path) -> Place {
        let scratch = executor.scratch(owner, Some(WorkFolder::caches(&view.folder)));
        Place {
            writable: vec![view.folder.clone()],
            view,
            ..Place::nowhere(scratch)
        }
    }

    /// Makes the workplace of an attempt. `view` is `None` for an attempt that has no tree. Blocks.
    pub(super) fn for_attempt(
        spec: &AttemptSpec,
        executor: &Executor,
        folder: &AttemptDir,
        view: Option<View>,
    ) -> Result<Self> {
        let caches = match &view {
            Some(view) if view.is_apart() => WorkFolder::caches(&view.folder),
            Some(_) => executor.state.caches().join(format!("{}/{}", spec.batch, spec.slot)),
            None => executor.scratch(&folder.0, None).temp.join("caches"),
        };
        let writable = view
            .iter()
            .map(|view| view.folder.clone())
            .chain([folder.0.clone()])
            .collect();
        let view = view.unwrap_or_default();
        let hooks = executor
            .survey
            .hook_folders
            .iter()
            .filter_map(|hook_folder| hook_folder.strip_prefix(&view.checkout).ok());
        let kept = spec.landing.kept.iter().map(PathBuf::as_path).chain(hooks);
        let kept: Vec<_> = kept.map(|path| view.folder.join(path)).collect();
        let mut place = Place {
            named: named_paths(&spec.brief.named_paths, &view.in_checkout(&spec.cwd), executor),
            writable,
            ..Place::nowhere(executor.scratch(&folder.0, Some(caches)))
        };
        // The kept files are guarded only in place. In a tree of its own a job may change them, since such work never
        // lands.
        if spec.tree.is_some() && !view.is_apart() {
            place.kept = [kept.clone(), vec![spec.cwd.join(Settings::SHARED_WITH_PI)]].concat();
        }
        place.view = view;
        let mut workplace = Self::new(executor, place, Some(&spec.settings.model.provider))?;
        workplace.before_pi = workplace
            .confinement
            .words(ConfinedProcess::Pi, &ProcessTag::of(&folder.0))?;
        workplace.off_limits = OffLimitsFiles(kept);
        let has_secrets = !executor.env.secrets.mask().is_empty();
        workplace.name_attempt(spec.job.of_job().as_str(), folder);
        workplace.variables.extend([
            ("PI_JOB_ATTEMPT_ID".into(), spec.id().as_str().into()),
            ("PI_JOB_SLOT".into(), spec.slot.to_string().into()),
            ("PI_JOB_HAS_SECRETS".into(), if has_secrets { "1" } else { "" }.into()),
            (
                "PI_JOB_LOG_SIZE".into(),
                spec.settings.limits.log_size.0.to_string().into(),
            ),
        ]);
        if !workplace.view.is_apart() {
            workplace.refuse_pushes(executor)?;
        }
        Ok(workplace)
    }

    fn new(executor: &Executor, mut place: Place, provider: Option<&str>) -> Result<Self> {
        let view = place.view.clone();
        let writable = place.writable.clone();
        let scratch = place.scratch.clone();
        let ports = Ports::take()?;
        place.spare_port = ports.spare();
        let confinement = executor.confine(place, provider)?;
        let mut variables = executor.env.variables.clone();
        view.point_variables_to_tree(&mut variables);
        variables.insert(Ports::VARIABLE.into(), ports.first.to_string().into());
        if let Some(base) = &view.base {
            variables.insert("PI_JOB_BASE".into(), base.into());
        }
        confinement.variables(ConfinedProcess::Pi).apply_to(&mut variables);
        let mut for_the_shell = executor.env.changes_for_the_shell.clone();
        let mut for_commands = executor.env.changes_for_commands.clone();
        for_the_shell.extend(&confinement.variables(ConfinedProcess::Shell));
        for_commands.extend(&confinement.variables(ConfinedProcess::Commands));
        Ok(Self {
            confinement,
            view,
            variables,
            withheld: for_commands.withheld().map(str::to_owned).collect(),
            for_the_shell,
            for_commands,
            before_pi: Vec::new(),
            off_limits: OffLimitsFiles::default(),
            writable,
            scratch,
            _ports: ports,
        })
    }

    /// Gives the commands the variables that lead to a job's attempt.
    fn name_attempt(&mut self, job: &str, folder: &AttemptDir) {
        self.variables.insert("PI_JOB_ID".into(), job.into());
        for (name, path) in [
            ("PI_JOB_ATTEMPT_DIR", folder.0.clone()),
            ("PI_JOB_REPORT_PATH", folder.report()),
            ("PI_JOB_INPUTS", folder.inputs()),
        ] {
            self.variables
                .insert(name.into(), self.view.seen(&path).into_path().into());
        }
    }

    /// Has git refuse to push from the user's repositories, for a job that works in place. A read-only git folder would
    /// not stop a push, which changes nothing there until it has reached the remote.
    fn refuse_pushes(&mut self, executor: &Executor) -> Result<()> {
        for root in &self.view.repositories {
            if let Some(git_folder) = git_folders(root).into_iter().find(|folder| folder.is_dir())
                && self.confinement.access(&git_folder) == Some(Access::Read)
            {
                files::write_if_changed(&executor.state.no_push(), NO_PUSH)?;
                // git reads the file in this repository, and in no other.
                let pattern = escape_glob(&git_folder.to_string_lossy());
                add_setting(
                    &mut self.variables,
                    &format!("includeIf.gitdir:{pattern}.path"),
                    executor.state.no_push(),
                );
            }
        }
        Ok(())
    }

    /// The launcher with pi's sandbox and variables.
    pub(super) fn for_pi(&self, launcher: &Launcher) -> Launcher {
        Launcher {
            sandbox: self.before_pi.clone(),
            env: self.variables.clone(),
            ..launcher.clone()
        }
    }

    /// Gives what goes before one of the model's shell calls, as shell words. The function may block.
    pub(super) fn before_shell(&self, tag: ProcessTag) -> impl FnOnce() -> Result<String> + Send + use<> {
        let confinement = self.confinement.clone();
        let variables = self.for_the_shell.as_words();
        move || {
            let words = [variables, confinement.words(ConfinedProcess::Shell, &tag)?].concat();
            Ok(shlex::try_join(words.iter().map(String::as_str)).expect("neither a variable nor JSON holds a NUL"))
        }
    }

    /// Runs commands that prepare the tree, until one fails. Gives `None` if they were stopped.
    pub(crate) async fn set_up(
        &self,
        key: &str,
        commands: &[String],
        runner: &Runner<'_>,
    ) -> Option<Result<(), Box<CommandRun>>> {
        for command in commands {
            let purpose = Purpose::Setup;
            let run = self.run(CommandToRun { key, command, purpose }, runner).await?;
            if !run.check.passed {
                return Some(Err(Box::new(run)));
            }
        }
        Some(Ok(()))
    }

    /// Runs a command that judges work, and reads its output. Gives `None` if it was stopped.
    pub(crate) async fn check(&self, key: &str, command: &str, runner: &Runner<'_>) -> Option<CommandRun> {
        let roots = self.roots(&runner.launcher.cwd);
        let purpose = Purpose::Judging(&roots);
        self.run(CommandToRun { key, command, purpose }, runner).await
    }

    /// Runs a command for its output, which its check has whole. Gives `None` if it was stopped.
    pub(crate) async fn report(&self, command: &str, runner: &Runner<'_>) -> Option<CommandRun> {
        let roots = self.roots(&runner.launcher.cwd);
        let to_run = CommandToRun {
            key: "queue.checks",
            command,
            purpose: Purpose::Reporting(&roots),
        };
        self.run(to_run, runner).await
    }

    /// The folders that a command's output may name files by, innermost first.
    pub(super) fn roots(&self, cwd: &Path) -> Vec<PathBuf> {
        let seen = |folder: &Path| self.view.seen(folder).into_path();
        vec![seen(cwd), seen(&self.view.folder)]
    }

    /// Runs one command in the sandbox. If it fails, its check says what the sandbox has refused or withheld.
    async fn run(&self, to_run: CommandToRun<'_>, runner: &Runner<'_>) -> Option<CommandRun> {
        let CommandToRun { key, command, .. } = to_run;
        let confinement = self.confinement.clone();
        let tag = runner.launcher.tag.clone();
        let mut run = match blocking(move || confinement.words(ConfinedProcess::Commands, &tag)).await {
            Ok(words) => self.run_with_sandbox_words(words, to_run, runner).await?,
            Err(error) => CommandRun::unread(command, Check::new(key, false, error.message)),
        };
        let refused = self.confinement.take_refused_destinations();
        if !run.check.passed {
            self.confinement
                .explain_failure(&mut run.check, &runner.launcher.cwd, &refused);
            self.name_a_missing_secret(&mut run.check, command);
        }
        Some(run)
    }

    fn name_a_missing_secret(&self, check: &mut Check, command: &str) {
        let is_named = |name: &&String| command.contains(*name) || check.output.contains(*name);
        if let Some(name) = self.withheld.iter().find(is_named) {
            check.detail += &format!(" (commands do not get {name}; to allow that, add it to worker.commandSecrets)");
        }
    }

    /// Runs one command with these words in place of the sandbox's.
    pub(super) async fn run_with_sandbox_words(
        &self,
        sandbox: Vec<String>,
        to_run: CommandToRun<'_>,
        runner: &Runner<'_>,
    ) -> Option<CommandRun> {
        let mut launcher = Launcher {
            sandbox,
            env: self.variables.clone(),
            ..runner.launcher.clone()
        };
        self.for_commands.apply_to(&mut launcher.env);
        // A wrapper runs outside the sandbox, and needs the user's own home folder.
        if !launcher.wrapper.is_empty()
            && let Some(real) = self.variables.get(OsStr::new("HOME"))
            && let Some(moved) = launcher.env.insert("HOME".into(), real.clone())
            && moved != *real
        {
            launcher
                .sandbox
                .extend(["env".to_owned(), format!("HOME={}", moved.display())]);
        }
        run_check(to_run, &launcher, runner.limit, runner.stop, &runner.doing).await
    }

    /// Removes its temporary files, once its commands have ended. Blocks.
    pub(crate) fn tidy(&self) {
        self.scratch.remove();
    }
}

/// The text as a pattern of git's that matches only itself.
fn escape_glob(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        if "*?[\\".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}

/// The paths as this machine has them. A relative one starts from `folder`, which lies in the user's checkout.
fn named_paths(written: &[String], folder: &Path, executor: &Executor) -> Vec<PathBuf> {
    let resolved = |written: &String| match written.strip_prefix("~/") {
        Some(rest) => executor.home.join(rest),
        None => files::normal(&folder.join(written)),
    };
    written.iter().map(resolved).collect()
}
