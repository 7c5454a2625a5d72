//! How this machine starts pi and a job's commands.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use super::{check_inputs::CheckInputsCache, idle_pis::IdlePis};
use crate::{
    adapters::{
        artifacts::StateDir,
        files,
        pi::{Invocation, LeanStart, lean_start_preload, script_of_pi_itself, worker_extension},
        process::{Environment, Grace, Launcher, ProcessTag},
        sandbox::Scratch,
    },
    checkout::SavedCheckout,
    confinement::{ConfinedProcess, Confinement, JobEnvironment, MachineSurvey, Place, SandboxRules},
    model::{Config, IoContext, Limits, Result},
    settings::Settings,
    tree::{Machine, TreeSpec},
};

/// What belongs to the machine that runs an attempt.
#[derive(Clone)]
pub(crate) struct Executor {
    /// The words that start pi, from `worker.command`.
    pub command: Vec<String>,
    /// How pi is started with less memory. It is `Some` only if pi runs no code of the user's, such as an extension or
    /// a wrapper.
    pub lean_start: Option<LeanStart>,
    /// The words of `worker.wrapper`, which go before pi and before each command.
    pub wrapper: Vec<String>,
    pub env: JobEnvironment,
    /// The whole environment of whoever asked, for our own calls to git.
    pub own_env: Arc<Environment>,
    /// The sandbox's rules, or `None` if it is off.
    pub sandbox: Option<SandboxRules>,
    pub state: StateDir,
    pub survey: Arc<MachineSurvey>,
    /// The user's home folder, which `~` stands for.
    pub home: PathBuf,
    /// The user's saved checkout, in a plain batch.
    pub checkout: Option<SavedCheckout>,
    /// The batch's idle pis, for a job that runs on this machine.
    pub idle_pis: Option<IdlePis>,
    /// What the batch has found out about its checks, if the sandbox is off.
    pub check_inputs_cache: CheckInputsCache,
    /// The extensions that pi loads, with ours last.
    pub extensions: Vec<OsString>,
    /// `worker.trustProject`: whether pi may load the project's own extensions and settings.
    pub trust_project: bool,
    /// Whether the processes that an attempt leaves running are ended.
    pub sweep: bool,
    /// The user's folder of prompts that replace ours.
    pub prompts_dir: Option<PathBuf>,
}

/// The command with its program's path made absolute. A child starts in its job's folder, but a relative path starts
/// from the project's.
fn resolve_program(words: &[String], settings: &Settings) -> Vec<String> {
    let mut words = words.to_vec();
    if let Some(program) = words.first_mut()
        && program.contains('/')
    {
        *program = settings.path(&*program).to_string_lossy().into_owned();
    }
    words
}

/// An extension as pi is given it: a source such as `npm:name` as it is, and a path made absolute.
fn resolve_extension(entry: &str, settings: &Settings) -> OsString {
    let has_a_scheme = entry
        .split_once(':')
        .is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_lowercase()));
    if has_a_scheme {
        entry.into()
    } else {
        settings.path(entry).into_os_string()
    }
}

impl Executor {
    pub(crate) fn new(
        settings: &Settings,
        survey: &Arc<MachineSurvey>,
        config: &Config,
        variables: BTreeMap<String, String>,
    ) -> Result<Self> {
        let worker = &config.worker;
        let state = settings.state_dir();
        let env = JobEnvironment::new(settings, survey, config, variables);
        // pi takes about a second to compile an extension, and caches that by its path. So ours lies in one place for
        // all projects, unless pi may run in a container, which sees only the project.
        let pis_script = if worker.wrapper.is_empty() {
            script_of_pi_itself(&worker.command, &env.variables)
        } else {
            None
        };
        let mut folder_for_our_code = state.0.clone();
        if pis_script.is_some() {
            folder_for_our_code = Scratch::folder_of_all(&settings.environment);
            files::create_private_folder(&folder_for_our_code).cannot("create", &folder_for_our_code)?;
        }
        let mut lean_start = None;
        if let Some(script) = pis_script
            && config.worker_extensions.include.is_empty()
            && !worker.trust_project
        {
            let preload = lean_start_preload(&folder_for_our_code)?;
            lean_start = Some(LeanStart::new(script, preload, &env.variables));
        }
        // Ours goes last, so that it sees a tool's arguments after every other extension has had its say.
        let included = config.worker_extensions.include.iter();
        let mut extensions: Vec<_> = included.map(|entry| resolve_extension(entry, settings)).collect();
        extensions.push(worker_extension(&folder_for_our_code)?.into_os_string());
        Ok(Self {
            command: resolve_program(&worker.command, settings),
            lean_start,
            wrapper: resolve_program(&worker.wrapper, settings),
            sandbox: SandboxRules::of(settings, survey, config, &env.variables)?,
            env,
            own_env: Arc::clone(survey.confining_git(settings).environment_for_git()),
            survey: Arc::clone(survey),
            home: settings.path("~"),
            state,
            checkout: None,
            idle_pis: None,
            check_inputs_cache: CheckInputsCache::default(),
            extensions,
            trust_project: worker.trust_project,
            sweep: worker.sweep,
            prompts_dir: config.prompts_dir.as_ref().map(|folder| settings.path(folder)),
        })
    }

    /// Makes a launcher whose processes are tagged with `folder`. It confines nothing until it is given the words of a
    /// [`Confinement`].
    pub(crate) fn launcher(
        &self,
        cwd: &Path,
        folder: &Path,
        limits: &Limits,
        force_stop: &CancellationToken,
    ) -> Launcher {
        let grace = Grace {
            period: limits.grace.0,
            force_stop: force_stop.clone(),
        };
        Launcher {
            wrapper: self.wrapper.clone(),
            mask: self.env.secrets.mask().clone(),
            ..Launcher::plain(
                cwd.to_owned(),
                self.env.variables.clone(),
                ProcessTag::of(folder),
                grace,
            )
        }
    }

    /// The folders, the sandbox and the saved checkout that are needed to open a job's tree on this machine. Blocks.
    pub(crate) fn machine_for_trees(&self) -> Machine {
        let temp = Scratch::folder_of_all(&self.own_env);
        let (hidden, mut real) = self
            .sandbox
            .as_ref()
            .map(SandboxRules::hidden_and_passthrough_paths)
            .unwrap_or_default();
        real.push(temp.clone());
        let sandbox = self.sandbox.as_ref().map(|rules| rules.sandbox().clone());
        Machine {
            state: self.state.clone(),
            sandbox,
            hidden,
            opened: self
                .sandbox
                .as_ref()
                .map(SandboxRules::opened_files)
                .unwrap_or_default(),
            real,
            temp,
            saved: self.checkout.clone(),
        }
    }

    /// Where a job that works in this tree finds the state folder.
    pub(crate) fn state_seen_from(&self, tree: &TreeSpec) -> PathBuf {
        let sandbox = self.sandbox.as_ref().map(SandboxRules::sandbox);
        tree.seen_state(&self.state.0, &Scratch::folder_of_all(&self.own_env), sandbox)
    }

    /// The temporary folders of the processes that are tagged with `owner`.
    pub(crate) fn scratch(&self, owner: &Path, caches: Option<PathBuf>) -> Scratch {
        Scratch::of(owner, &self.own_env, caches)
    }

    /// Makes the sandbox for a place, or an empty confinement if the sandbox is off. Blocks.
    pub(super) fn confine(&self, place: Place, provider: Option<&str>) -> Result<Confinement> {
        match &self.sandbox {
            Some(rules) => rules.confine(place, provider),
            None => Ok(Confinement::default()),
        }
    }

    /// Makes the launcher of a pi that is only asked about itself, and so writes nowhere. The caller tidies the
    /// confinement.
    pub(crate) fn preflight_launcher(
        &self,
        cwd: &Path,
        owner: &Path,
        limits: &Limits,
        force_stop: &CancellationToken,
    ) -> Result<(Launcher, Confinement)> {
        let scratch = self.scratch(owner, Some(self.scratch(owner, None).temp.join("caches")));
        let confinement = self.confine(Place::nowhere(scratch), None)?;
        let mut launcher = self.launcher(cwd, owner, limits, force_stop);
        launcher.sandbox = confinement.words(ConfinedProcess::Pi, &launcher.tag)?;
        launcher.mask = Default::default();
        confinement.variables(ConfinedProcess::Pi).apply_to(&mut launcher.env);
        Ok((launcher, confinement))
    }

    pub(crate) fn invocation(&self) -> Invocation {
        Invocation {
            command: self.command.clone(),
            lean_start: self.lean_start.clone(),
            extensions: self.extensions.clone(),
            trust_project: self.trust_project,
            ..Invocation::default()
        }
    }
}
