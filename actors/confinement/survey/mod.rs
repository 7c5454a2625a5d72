//! Looks once, as a batch starts, at what surrounds its jobs: secrets, toolchains, mirrors, servers and git's filters.
//! Every function here blocks.

mod project;
mod tool_settings;
mod toolchains;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

pub(super) use tool_settings::{mirrors_in_variables, servers_named_in, without_credentials};

use super::{
    JobEnvironment, SandboxRules,
    filters::Filters,
    shown::Shown,
    tool_paths::{self, ToolPath},
};
use crate::{
    adapters::{files, listeners, process::Environment},
    model::{
        BatchSetup, Config, Destination, Result, Size,
        secret::{Secret, Secrets},
    },
    settings::Settings,
};

/// The largest file of settings that is searched. A larger file is taken to be data.
const LARGEST_SETTINGS: Size = Size(1 << 20);

/// What was found on the machine and in the project as a batch started.
pub(crate) struct MachineSurvey {
    pub secrets: Secrets,
    /// The folders in a checkout from which the user's git takes hooks, and which no commit shows.
    pub hook_folders: Vec<PathBuf>,
    /// The environment for our own calls to git, if it has filters to confine.
    git_environment: Option<Arc<Environment>>,
    pub(super) home: PathBuf,
    pub(super) shown: Shown,
    pub(super) tool_paths: Vec<ToolPath>,
    /// The text of each of git's and the package managers' files of settings, by its real path.
    pub(super) settings_files: BTreeMap<PathBuf, String>,
    /// The real paths of the projects' `.env` files that no commit has.
    pub(super) env_files: BTreeSet<PathBuf>,
    /// The servers that the package managers' files of settings name.
    pub(super) mirrors: BTreeSet<Destination>,
    /// The proxy that a package manager's settings name.
    pub(super) proxy: Option<String>,
    /// The hosts that such settings exempt from it, written as in `NO_PROXY`.
    pub(super) hosts_without_proxy: Option<String>,
    /// The TCP ports of the servers on this machine.
    pub(super) ports: BTreeSet<u16>,
}

/// A survey that is under way.
struct Survey<'a> {
    settings: &'a Settings,
    found: MachineSurvey,
    secrets: Vec<Secret>,
    /// The texts of templates such as `.env.example`. A value that they have too is a placeholder.
    templates: Vec<String>,
    filters: Filters,
    /// The projects that have been searched for `.env` files.
    walked: BTreeSet<PathBuf>,
}

impl MachineSurvey {
    /// Surveys the checkouts of a batch, under the batch's own settings.
    pub(crate) fn of_batch(settings: &Settings, setup: &BatchSetup) -> Result<Arc<Self>> {
        let other_roots = setup.plain.iter().flat_map(|plain| plain.other_roots.clone());
        Self::survey(settings, &setup.settings, other_roots.collect())
    }

    /// Surveys the project's checkout, and the other checkouts that its jobs work in.
    pub(crate) fn survey(settings: &Settings, config: &Config, mut checkouts: Vec<PathBuf>) -> Result<Arc<Self>> {
        let home = files::real(&settings.path("~"));
        checkouts.insert(0, settings.checkout_for(&settings.project));
        let mut survey = Survey {
            settings,
            found: Self {
                secrets: Secrets::default(),
                hook_folders: Vec::new(),
                git_environment: None,
                shown: Shown::new(&home),
                tool_paths: tool_paths::all(&home, &settings.environment),
                home,
                settings_files: BTreeMap::new(),
                env_files: BTreeSet::new(),
                mirrors: BTreeSet::new(),
                proxy: None,
                hosts_without_proxy: None,
                ports: BTreeSet::new(),
            },
            secrets: Vec::new(),
            templates: Vec::new(),
            filters: Filters::default(),
            walked: BTreeSet::new(),
        };
        survey.look_at_variables(config);
        survey.look_at_tool_settings();
        survey.look_at_projects(&checkouts, config);
        if config.sandbox.enabled {
            survey.look_at_toolchains(config);
            survey.look_at_shown_sources();
            survey.found.ports = listeners::ports(&[]);
        }
        survey.finish(config, &checkouts)
    }

    /// The package mirrors that the user's package managers are set to use.
    pub(crate) fn package_mirrors(settings: &Settings) -> Result<Vec<Destination>> {
        let mut mirrors = Self::survey(settings, &settings.config, Vec::new())?.mirrors.clone();
        mirrors.extend(mirrors_in_variables(&settings.environment));
        Ok(mirrors.into_iter().collect())
    }

    /// A copy of the settings whose calls to git run the project's filters in the sandbox.
    pub(crate) fn confining_git(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        settings.git_environment.clone_from(&self.git_environment);
        settings
    }
}

impl Survey<'_> {
    /// Collects the secrets in the supervisor's environment variables.
    fn look_at_variables(&mut self, config: &Config) {
        let worker = &config.worker;
        for (name, value) in self.settings.environment.iter() {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            self.secrets.extend(Secret::in_value(&name, &name, &value));
            if worker
                .secrets
                .iter()
                .chain(&worker.command_secrets)
                .any(|listed| *listed == name)
            {
                self.secrets.extend(Secret::whole(&name, &value));
            }
        }
    }

    /// Drops the secrets that are placeholders or parts of paths, and confines git's filters if there are any.
    fn finish(mut self, config: &Config, checkouts: &[PathBuf]) -> Result<Arc<MachineSurvey>> {
        let settings = self.settings;
        self.secrets.retain(|secret| {
            let is_a_placeholder = self.templates.iter().any(|text| text.contains(&secret.value));
            !is_a_placeholder && !super::environment::is_part_of_a_path(&secret.value, settings)
        });
        self.found.secrets = Secrets::default().and(self.secrets);
        let mut found = Arc::new(self.found);
        if self.filters.is_empty() || !config.sandbox.enabled {
            return Ok(found);
        }
        settings.state_dir().create()?;
        let environment = JobEnvironment::for_git(settings, &found, config);
        let mut variables = (*settings.environment).clone();
        if let Some(rules) = SandboxRules::of(settings, &found, config, &environment.variables)? {
            self.filters
                .confine(&rules.filter_command_prefix(&environment, checkouts)?, &mut variables);
        }
        Arc::get_mut(&mut found).expect("the rules are gone").git_environment = Some(Arc::new(variables));
        Ok(found)
    }
}

/// The text of a small file. Bytes that are not UTF-8 are replaced, so that the rest can still be searched.
fn read_settings(path: &Path) -> Option<String> {
    let bytes = files::read_regular_file(path, LARGEST_SETTINGS).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
