//! Reads the `sandbox` table for this machine.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::json;

use super::{
    MachineSurvey,
    hidden::{self, matches},
    pi_needs::PiNeeds,
    survey,
};
use crate::{
    adapters::{
        files,
        process::Environment,
        sandbox::{Access, Policy, Sandbox, Scratch},
        socket,
    },
    model::{Config, ErrorCode, NetworkAccess, Result},
    plan::folder_for_jobs,
    proxy::{Routes, Upstreams},
    settings::{Settings, outside_paths_in_value},
    tree::View,
};

/// The `sandbox` table, as this machine reads it.
#[derive(Clone)]
pub(crate) struct SandboxRules {
    sandbox: Sandbox,
    pub(super) survey: Arc<MachineSurvey>,
    /// The entries of `sandbox.write`, with their links unresolved.
    pub(super) write: Vec<PathBuf>,
    /// The entries of `sandbox.read`, with their links unresolved.
    pub(super) read: Vec<PathBuf>,
    /// The paths to hide. The last name of one may still end in `*`.
    pub(super) hide: Vec<PathBuf>,
    /// The paths that the settings' commands and variables name.
    pub(super) named: Vec<PathBuf>,
    /// The program that runs pi, and the extensions that it loads.
    pub(super) programs: Vec<PathBuf>,
    pub(super) network: NetworkAccess,
    /// The destinations that the proxy lets jobs reach, and the user's proxies that it goes through.
    pub(super) routes: Arc<Routes>,
    pub(super) project: PathBuf,
    /// The state folder, which no setting opens for writing.
    pub(super) state_folder: PathBuf,
    /// The folder that holds the jobs' folders, which no setting opens for writing.
    pub(super) jobs_folder: PathBuf,
    /// The folder that holds every job's temporary files.
    pub(super) scratch_folder: PathBuf,
    /// The folder that holds the code which we have pi load, and which no setting opens for writing.
    pub(super) our_code_folder: PathBuf,
    /// The folders of ours that jobs may not even read: copies of the user's files, other jobs' caches, and the record
    /// of trust.
    pub(super) private: [PathBuf; 4],
    pub(super) home: PathBuf,
    pub(super) pi: PiNeeds,
    /// The environment that pi gets.
    pub(super) variables: Arc<Environment>,
}

/// Where one attempt, or one run of a queue's checks, works.
pub(crate) struct Place {
    pub view: View,
    /// The paths that commands may write, besides the scratch folder and those of `sandbox.write`.
    pub writable: Vec<PathBuf>,
    pub scratch: Scratch,
    /// The paths that the user has named for these commands, which are shown even if they lie in the home folder.
    pub named: Vec<PathBuf>,
    /// The files in the job's folder that it may not change.
    pub kept: Vec<PathBuf>,
    /// A port that the job will not use.
    pub spare_port: u16,
}

impl Place {
    /// The place for a command that has no folder to work in.
    pub(crate) fn nowhere(scratch: Scratch) -> Self {
        Self {
            view: View::default(),
            writable: Vec::new(),
            scratch,
            named: Vec::new(),
            kept: Vec::new(),
            spare_port: 3128,
        }
    }
}

impl SandboxRules {
    /// Reads the rules from the settings, or returns `None` if the sandbox is off. `variables` are pi's.
    pub(crate) fn of(
        settings: &Settings,
        survey: &Arc<MachineSurvey>,
        config: &Config,
        variables: &Environment,
    ) -> Result<Option<Self>> {
        let table = &config.sandbox;
        let refusal = |message: String| ErrorCode::Settings.because(message);
        if !table.enabled && table.network == NetworkAccess::None {
            return Err(refusal(
                "sandbox.network = false needs the sandbox, which is off; leave one of the two out".into(),
            ));
        } else if !table.enabled {
            return Ok(None);
        }
        let path = |written: &str| settings.path_with_variable(written.trim());
        let paths = |list: &[String]| -> Vec<_> { list.iter().filter_map(|written| path(written)).collect() };
        let state = settings.state_dir();
        let write = paths(&table.write);
        let state_folder = state.0.clone();
        let jobs_folder = folder_for_jobs(settings, config);
        let scratch_folder = Scratch::folder_of_all(&settings.environment);
        let our_code_folder = scratch_folder.join("extension");
        for path in write.iter().map(|path| files::real(path)) {
            if let Some(folder) = [&state_folder, &jobs_folder, &our_code_folder]
                .into_iter()
                .find(|folder| path.starts_with(folder))
            {
                let path = path.display();
                let folder = folder.display();
                return Err(refusal(format!(
                    "sandbox.write: {path} is in {folder}, where no job may write; leave it out"
                )));
            }
        }
        let mut hide = paths(&table.hide);
        for list in [hidden::CREDENTIALS, hidden::SOCKETS] {
            hide.extend(list.split_whitespace().filter_map(path));
        }
        let keys = [&config.temporal.api_key_file, &config.temporal.tls_key];
        hide.extend(keys.into_iter().flatten().map(|file| settings.path(file)));
        hide.push(socket::socket_folders_glob());

        let queue = &config.queue;
        let worker = &config.worker;
        let own_variables = worker
            .env
            .keys()
            .filter_map(|name| variables.get(std::ffi::OsStr::new(name))?.to_str());
        let commands = json!([
            queue.prepare,
            queue.setup,
            queue.checks,
            worker.command,
            Vec::from_iter(own_variables)
        ]);
        let programs = worker.command.iter().take(1).chain(&config.worker_extensions.include);
        let trust = files::real(&settings.trust_folder());
        Ok(Some(Self {
            sandbox: Sandbox::find(table.mechanism)?,
            survey: Arc::clone(survey),
            write,
            read: paths(&table.read),
            hide,
            named: outside_paths_in_value(&commands)
                .iter()
                .map(|written| settings.path(written))
                .collect(),
            programs: programs.map(|program| settings.path(program)).collect(),
            network: table.network,
            routes: Arc::new(routes(config, survey, variables)?),
            project: settings.project.clone(),
            state_folder,
            jobs_folder,
            scratch_folder,
            our_code_folder,
            private: [state.saved_checkouts(), state.layers(), state.caches(), trust],
            home: survey.home.clone(),
            pi: PiNeeds::of(settings, config, variables),
            variables: Arc::new(variables.clone()),
        }))
    }

    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Whether each job and each check has a loopback that no other shares.
    pub(crate) fn gives_a_loopback_of_its_own(&self) -> bool {
        self.sandbox.mounts() && self.network != NetworkAccess::Whole
    }

    /// Whether `sandbox.read` or `sandbox.write` has an entry for this very path. Blocks.
    pub(super) fn opens(&self, path: &Path) -> bool {
        self.read
            .iter()
            .chain(&self.write)
            .any(|entry| files::real(entry) == path)
    }

    /// The entries of `sandbox.read`, with the links in their folders followed. Blocks.
    pub(crate) fn opened_files(&self) -> Vec<PathBuf> {
        let in_its_real_folder = |path: &PathBuf| Some(files::real(path.parent()?).join(path.file_name()?));
        self.read.iter().filter_map(in_its_real_folder).collect()
    }

    /// The text of a file of settings as jobs get it: with no credentials, and with no proxy unless they have the whole
    /// network.
    pub(super) fn without_credentials(&self, settings: &str) -> String {
        survey::without_credentials(settings, self.network != NetworkAccess::Whole)
    }

    /// The paths that a tree has no copy of: those that jobs may not read, and those that they must find as they really
    /// are. Blocks.
    pub(crate) fn hidden_and_passthrough_paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let mut hidden: Vec<_> = self
            .hide
            .iter()
            .flat_map(|path| matches(path))
            .map(|path| files::real(&path))
            .collect();
        hidden.retain(|path| !self.read.iter().any(|entry| files::real(entry) == *path));
        let mut real: Vec<_> = self.write.iter().map(|path| files::real(path)).collect();
        hidden.push(self.pi.folder.clone());
        real.push(self.pi.folder.clone());
        (hidden, real)
    }
}

/// Where the proxy lets jobs go under these settings.
fn routes(config: &Config, survey: &MachineSurvey, variables: &Environment) -> Result<Routes> {
    let mut routes = Routes::default();
    if config.sandbox.network == NetworkAccess::Whole {
        return Ok(routes);
    }
    routes.allowed.clone_from(&config.sandbox.allow);
    routes.upstreams = Upstreams::of(
        variables,
        survey.proxy.as_deref(),
        survey.hosts_without_proxy.as_deref(),
    )?;
    if config.sandbox.network == NetworkAccess::Public {
        routes.reaches_public_addresses = true;
        routes.allowed.extend(survey.mirrors.iter().cloned());
        routes.allowed.extend(survey::mirrors_in_variables(variables));
    }
    Ok(routes)
}

/// Drops each rule that hides a path inside a hidden folder, since it would make the path's name show there.
pub(super) fn without_redundant_hides(rules: BTreeMap<PathBuf, Access>) -> BTreeMap<PathBuf, Access> {
    let mut kept = Policy::default();
    for (path, access) in rules {
        if access != Access::Hidden || kept.access(&path) != Access::Hidden {
            kept.rules.insert(path, access);
        }
    }
    kept.rules
}
