//! Where commands run on a tree: their sandbox, their variables and their ports. An attempt has one, and so has each run
//! of a queue's checks.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{
    AttemptSpec, Host,
    confinement::{Confinement, Place},
    environment::include_for,
};
use crate::{
    acceptance::{OnFailure, run_checks},
    adapters::{
        artifacts::AttemptDir,
        files,
        git::{NO_PUSH, WorkFolder, git_folders},
        ports::Ports,
        process::{Environment, Launcher},
        sandbox::{Access, Scratch},
    },
    model::{Check, Result},
    tree::View,
};

pub(crate) struct Workplace {
    pub(super) confinement: Confinement,
    pub view: View,
    /// What goes before each of the model's shell calls, as shell words. It may be empty.
    pub(super) before_shell: String,
    pub variables: Environment,
    /// The folders that its commands write to.
    pub(super) writable: Vec<PathBuf>,
    pub(super) scratch: Scratch,
    _ports: Ports,
}

/// How commands are started, and what ends them.
pub(crate) struct Runner<'a> {
    /// It has their folder and their mark. The workplace adds the sandbox and the variables.
    pub launcher: Launcher,
    pub limit: Duration,
    pub stop: &'a CancellationToken,
    /// Hears of each command as it starts.
    pub doing: Box<dyn Fn(&str) + 'a>,
}

impl Workplace {
    /// For commands that are no job's. Their processes have the mark of `owner`. Blocks.
    pub(crate) fn for_commands(host: &Host, view: View, owner: &Path) -> Result<Self> {
        let scratch = host.scratch(owner, Some(WorkFolder::caches(&view.folder)));
        Self::new(
            host,
            Place {
                writable: vec![view.folder.clone()],
                view,
                scratch,
            },
            None,
        )
    }

    /// `view` is `None` for an attempt that has no tree. Blocks.
    pub(super) fn for_attempt(
        spec: &AttemptSpec,
        host: &Host,
        folder: &AttemptDir,
        view: Option<View>,
    ) -> Result<Self> {
        let caches = match &view {
            Some(view) if view.is_apart() => WorkFolder::caches(&view.folder),
            Some(_) => host.state.caches().join(format!("{}/{}", spec.batch, spec.slot)),
            None => host.scratch(&folder.0, None).temp.join("caches"),
        };
        let writable = view
            .iter()
            .map(|view| view.folder.clone())
            .chain([folder.0.clone()])
            .collect();
        let place = Place {
            view: view.unwrap_or_default(),
            writable,
            scratch: host.scratch(&folder.0, Some(caches)),
        };
        let mut workplace = Self::new(host, place, Some(&spec.model.provider))?;
        workplace.name_attempt(spec.job.of_job().as_str(), folder);
        workplace.variables.extend([
            ("PI_JOB_ATTEMPT_ID".into(), spec.id().as_str().into()),
            ("PI_JOB_SLOT".into(), spec.slot.to_string().into()),
            ("PI_JOB_MASKED".into(), host.env.masked.join("=").into()),
        ]);
        if !workplace.view.is_apart() {
            workplace.refuse_pushes(host)?;
        }
        Ok(workplace)
    }

    fn new(host: &Host, place: Place, provider: Option<&str>) -> Result<Self> {
        let (view, writable, scratch) = (place.view.clone(), place.writable.clone(), place.scratch.clone());
        let (confinement, ports) = (host.confine(place, provider)?, Ports::take()?);
        let mut variables = host.env.variables.clone();
        view.lead_variables(&mut variables);
        variables.insert(Ports::VARIABLE.into(), ports.first.to_string().into());
        let unset = host.env.withheld.iter().flat_map(|name| ["-u", name]);
        let unset = (!host.env.withheld.is_empty())
            .then_some("env")
            .into_iter()
            .chain(unset);
        let before_shell = shlex::try_join(unset.chain(confinement.for_shell.iter().map(String::as_str)));
        let before_shell = before_shell.expect("neither a variable's name nor JSON holds a NUL");
        Ok(Self {
            confinement,
            view,
            before_shell,
            variables,
            writable,
            scratch,
            _ports: ports,
        })
    }

    /// Gives the commands the variables that lead to a job's attempt.
    pub(crate) fn name_attempt(&mut self, job: &str, folder: &AttemptDir) {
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

    /// In place, a push would change nothing in the user's git folder until it had reached the remote.
    fn refuse_pushes(&mut self, host: &Host) -> Result<()> {
        for root in &self.view.repositories {
            if let Some(git_folder) = git_folders(root).into_iter().find(|folder| folder.is_dir())
                && self.confinement.access(&git_folder) == Some(Access::Read)
            {
                files::keep(&host.state.no_push(), NO_PUSH)?;
                include_for(&mut self.variables, &git_folder, &host.state.no_push());
            }
        }
        Ok(())
    }

    pub(super) fn for_pi(&self, launcher: &Launcher) -> Launcher {
        Launcher {
            sandbox: self.confinement.for_pi.clone(),
            env: self.variables.clone(),
            ..launcher.clone()
        }
    }

    /// Runs shell commands as checks under this key. Gives `None` if they were stopped.
    pub(crate) async fn run(
        &self,
        key: &str,
        on_failure: OnFailure,
        commands: &[String],
        runner: &Runner<'_>,
    ) -> Option<Vec<Check>> {
        let mut checks = self
            .run_behind(self.confinement.for_commands.clone(), key, on_failure, commands, runner)
            .await?;
        self.confinement.explain_failures(&mut checks, &runner.launcher.cwd);
        Some(checks)
    }

    /// The same, with these words in place of the sandbox's.
    pub(super) async fn run_behind(
        &self,
        sandbox: Vec<String>,
        key: &str,
        on_failure: OnFailure,
        commands: &[String],
        runner: &Runner<'_>,
    ) -> Option<Vec<Check>> {
        let launcher = Launcher {
            sandbox,
            env: self.variables.clone(),
            ..runner.launcher.clone()
        };
        run_checks(
            key,
            on_failure,
            commands,
            &launcher,
            (runner.limit, runner.stop),
            &runner.doing,
        )
        .await
    }

    /// Removes its temporary files, once its commands have ended. Blocks.
    pub(crate) fn tidy(&self) {
        self.scratch.remove();
    }
}
