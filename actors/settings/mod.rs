//! A project's settings: layers that are checked one by one and then merged, with the environment that its work runs with.

pub(crate) mod changes;
mod discovery;
pub(crate) mod layers;
pub(crate) mod loosening;
pub(crate) mod merging;
pub(crate) mod named_paths;
pub(crate) mod overrides;
mod paths;
pub(crate) mod service;
pub(crate) mod timetable;
pub(crate) mod trust;
pub(crate) mod upward;

use std::{
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use changes::FileChanges;
pub use changes::SettingsChanges;

pub(crate) use layers::{for_job, layered};
pub(crate) use loosening::Rule;
pub(crate) use merging::merge;
pub(crate) use named_paths::{outside_paths_in_text, outside_paths_in_value};
pub use overrides::Overrides;
use serde_json::Value;
pub(crate) use timetable::Timetable;
use tokio_util::sync::CancellationToken;
pub use trust::UntrustedSetting;

use crate::{
    adapters::{artifacts::StateDir, files, git::GitContext, process::Environment},
    input::source::{Format, Source},
    model::{Config, Error, ErrorCode, Result},
    settings::layers::check,
};

/// The name of a project's own settings file.
pub(crate) const OWN_FILE: &str = "pi-actors.toml";

/// A project folder, its settings, and the environment that its work runs with. `docs/reference/settings.md` lists the keys.
#[derive(Clone)]
pub struct Settings {
    pub(crate) project: PathBuf,
    pub(crate) environment: Arc<Environment>,
    /// What each source of settings gives, earliest first. The built-in defaults lie under them all.
    pub(crate) layers: Vec<Value>,
    /// The layers, applied.
    pub(crate) config: Config,
    /// The values of the project's files that were left out of the layers.
    pub(crate) untrusted: Vec<crate::settings::UntrustedSetting>,
    /// The files that the layers came from.
    pub(crate) files: Vec<PathBuf>,
    /// The file that was read in place of `pi-actors.toml`.
    pub(crate) named_file: Option<PathBuf>,
    /// Where `notify.command` runs, if the command is that of another project.
    pub(crate) notify_folder: Option<PathBuf>,
    /// The environment of our own calls to git, once it has the settings that confine git's filters.
    pub(crate) git_environment: Option<Arc<Environment>>,
}

impl Settings {
    /// The project's settings file that pi also reads. Only its `workerExtensions.include` is taken.
    pub(crate) const SHARED_WITH_PI: &str = ".pi/jobs-settings.json";

    /// Makes settings from the built-in defaults alone, with this process's environment for workers. No file or
    /// variable changes them.
    pub fn new(project: impl AsRef<Path>) -> Result<Self, Error> {
        let project = project.as_ref();
        let found = project
            .canonicalize()
            .and_then(|project| project.read_dir().map(|_| project));
        let project = found.map_err(|cause| {
            ErrorCode::Usage.because(format!("cannot use the project folder {}: {cause}", project.display()))
        })?;
        if project.to_str().is_none() {
            return Err(
                ErrorCode::Usage.because(format!("the project folder's path {} is not UTF-8", project.display()))
            );
        }
        Ok(Self {
            project,
            environment: Arc::new(std::env::vars_os().collect()),
            layers: Vec::new(),
            config: layered([])?,
            untrusted: Vec::new(),
            files: Vec::new(),
            named_file: None,
            notify_folder: None,
            git_environment: None,
        })
    }

    /// Adds a layer, written as in `pi-actors.toml`.
    pub fn with_toml(self, text: &str) -> Result<Self, Error> {
        self.with_source(&Source::without_a_file(
            "the settings",
            text.as_bytes(),
            Format::Toml,
            ErrorCode::Settings,
        )?)
    }

    /// Adds a layer. A plan can still override it; see [`Plan::with_overrides`](crate::Plan::with_overrides).
    pub fn with_overrides(self, overrides: &Overrides) -> Result<Self, Error> {
        self.with_layer(overrides.table.clone())
    }

    /// Replaces the environment that pi and every command run with. It is held in memory and never stored.
    #[must_use]
    pub fn with_environment(
        self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        Self {
            environment: Arc::new(
                variables
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
            ),
            ..self
        }
    }

    /// The project folder, from which relative paths start.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// The folder that holds the database, the batches' files and the logs.
    pub fn state_folder(&self) -> PathBuf {
        self.state_dir().0
    }

    pub(crate) fn state_dir(&self) -> StateDir {
        StateDir(files::real(&self.path(&self.config.state_dir)))
    }

    /// Reads the prompts: the built-in ones, with those of `promptsDir` in their place.
    pub(crate) fn prompts(&self) -> Result<crate::adapters::prompts::Prompts> {
        let folder = self.config.prompts_dir.as_ref().map(|folder| self.path(folder));
        crate::adapters::prompts::Prompts::read(folder.as_deref())
    }

    /// Returns these settings with the project, the environment and the `notify.command` of a client of `serve`.
    pub(crate) fn of_client(
        &self,
        project: PathBuf,
        environment: Environment,
        notify: Option<crate::model::CommandLine>,
    ) -> Self {
        let config = Config {
            notify: crate::model::Notify {
                command: notify,
                ..self.config.notify.clone()
            },
            serve: Default::default(),
            ..self.config.clone()
        };
        Self {
            project,
            environment: Arc::new(environment),
            layers: Vec::new(),
            config,
            ..self.clone()
        }
    }

    /// The context for calls to git under a batch's limits, made for whoever owns the folder `owner`.
    pub(crate) fn git_for(&self, config: &Config, owner: &Path, force_stop: &CancellationToken) -> GitContext {
        GitContext::new(self.environment_for_git(), &config.limits, owner, force_stop)
    }

    pub(crate) fn environment_for_git(&self) -> &Arc<Environment> {
        self.git_environment.as_ref().unwrap_or(&self.environment)
    }

    /// Whether pi-actors reads settings from a file of this name, in some folder.
    pub(crate) fn is_settings_file(path: &Path) -> bool {
        path.ends_with(OWN_FILE) || path.ends_with(Self::SHARED_WITH_PI)
    }

    /// The context for calls to git that belong to no batch.
    pub(crate) fn git(&self) -> GitContext {
        self.git_for(&self.config, &self.state_dir().0, &CancellationToken::new())
    }

    /// Refuses to act if this process runs inside a worker. A nested batch would escape every limit of the batch that
    /// it runs in.
    pub(crate) fn refuse_inside_a_worker(&self) -> Result<()> {
        if self
            .environment
            .get(&OsString::from("PI_CHILD_TYPE"))
            .is_some_and(|kind| kind == "job-worker")
        {
            return Err(ErrorCode::Nested
                .because("a worker cannot start or control jobs (PI_CHILD_TYPE is job-worker); do the work yourself"));
        }
        Ok(())
    }

    fn with_source(self, source: &Source) -> Result<Self> {
        self.with_layer(checked_layer(source, |all| all)?)
    }

    fn with_layer(mut self, layer: Value) -> Result<Self> {
        self.layers.push(layer);
        self.config = layered(&self.layers)?;
        Ok(self)
    }
}

/// Reads the part of a file that `select` takes, and checks it as a layer.
fn checked_layer(source: &Source, select: impl FnOnce(Value) -> Value) -> Result<Value> {
    let mut layer = select(source.parse::<crate::input::strict::StrictValue>()?.0);
    if let Some(table) = layer.as_object_mut() {
        table.remove("$schema");
    }
    check(&layer).map_err(|fault| source.error(&fault))?;
    Ok(layer)
}

/// Leaves the environment and `worker.env` out, since they hold keys.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("project", &self.project)
            .finish_non_exhaustive()
    }
}
