//! Where settings come from, and in what order.

use std::{
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use etcetera::BaseStrategy;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    layers::{check, layered},
    overrides::Overrides,
    source::{Format, Source},
    upward::{folders_above, seen_from},
};
use crate::{
    adapters::{artifacts::StateDir, files, git::GitContext, process::Environment},
    model::{Config, Error, ErrorCode, Result},
};

pub(super) const OWN_FILE: &str = "pi-actors.toml";
const VARIABLE_PREFIX: &str = "PI_ACTORS__";

/// A project folder, its settings, and the environment that its work runs with. `docs/reference/settings.md` lists the keys.
#[derive(Clone)]
pub struct Settings {
    pub(crate) project: PathBuf,
    pub(crate) environment: Arc<Environment>,
    pub(super) layers: Vec<Value>,
    /// The layers, applied.
    pub(crate) config: Config,
    /// The values of the project's files that were left out of the layers.
    pub(super) untrusted: Vec<super::UntrustedSetting>,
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

    /// What the command line uses: the defaults, the user's file, `.pi/jobs-settings.json`, the project's
    /// `pi-actors.toml` or the given file, and `PI_ACTORS__…` variables. Later wins. A subfolder with no
    /// `pi-actors.toml` gets the nearest one above it in its repository. The project's own files may need the user's
    /// [trust](Self::untrusted); the given file does not.
    pub fn discover(project: impl AsRef<Path>, file: Option<&Path>) -> Result<Self, Error> {
        let mut settings = Self::new(project)?;
        let read = |path: &Path, format| Source::read(path, format, ErrorCode::Settings);
        let user = etcetera::choose_base_strategy()
            .ok()
            .map(|folders| folders.config_dir().join("pi-actors/config.toml"));
        if let Some(path) = user.filter(|path| path.exists()) {
            settings = settings.with_source(&read(&path, Format::Toml)?)?;
            settings.files.push(path);
        }
        let project = settings.project.clone();
        let shared_with_pi = project.join(Self::SHARED_WITH_PI);
        if shared_with_pi.exists() {
            let ours = |all: Value| {
                all.pointer("/workerExtensions/include")
                    .map_or(json!({}), |list| json!({"workerExtensions": {"include": list}}))
            };
            let mut layer = checked_layer(&read(&shared_with_pi, Format::Json)?, ours)?;
            settings.withhold_untrusted(&mut layer, &shared_with_pi, &project)?;
            settings = settings.with_layer(layer)?;
        }
        let mut folders = [project.as_path()].into_iter().chain(folders_above(&project));
        if let Some(file) = file {
            let path = project.join(file);
            settings = settings.with_source(&read(&path, Format::of(&path).unwrap_or(Format::Toml))?)?;
            settings.named_file = Some(path.clone());
            settings.files.push(path);
        } else if let Some(folder) = folders.find(|folder| folder.join(OWN_FILE).exists()) {
            let path = folder.join(OWN_FILE);
            let mut layer = checked_layer(&read(&path, Format::Toml)?, |all| all)?;
            settings.withhold_untrusted(&mut layer, &path, folder)?;
            if folder != project {
                layer = seen_from(&project, folder, layer);
            }
            settings = settings.with_layer(layer)?;
            settings.files.push(path);
        }
        let mut variables = Overrides::default();
        for (name, value) in settings.environment.iter() {
            let name = name.to_string_lossy();
            let Some(key) = name.strip_prefix(VARIABLE_PREFIX) else {
                continue;
            };
            let set = variables.set(&key_of_variable(key), &value.to_string_lossy());
            variables = set.map_err(|error| error.code.because(format!("the variable {name}: {error}")))?;
        }
        settings.with_overrides(&variables)
    }

    /// Adds a layer, written as in `pi-actors.toml`.
    pub fn with_toml(self, text: &str) -> Result<Self, Error> {
        self.with_source(&Source::from_reader(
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

    pub(crate) fn prompts(&self) -> Result<crate::adapters::prompts::Prompts> {
        crate::adapters::prompts::Prompts::read(
            self.config
                .prompts_dir
                .as_ref()
                .map(|folder| self.path(folder))
                .as_deref(),
        )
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
            ..self.config.clone()
        };
        Self {
            project,
            environment: Arc::new(environment),
            layers: Vec::new(),
            config: Config {
                serve: Default::default(),
                ..config
            },
            ..self.clone()
        }
    }

    /// Makes a path from a plan or a settings file absolute. It starts from the project folder, or from the home folder
    /// with `~`.
    pub(crate) fn path(&self, written: impl AsRef<Path>) -> PathBuf {
        self.path_from(&self.project, written)
    }

    /// Makes a written path absolute as `path` does, but a relative one starts from `folder`.
    pub(crate) fn path_from(&self, folder: &Path, written: impl AsRef<Path>) -> PathBuf {
        let written = written.as_ref();
        let home = || {
            self.environment
                .get(&OsString::from("HOME"))
                .map(PathBuf::from)
                .or_else(std::env::home_dir)
        };
        let in_home = written.strip_prefix("~").ok().and_then(|rest| Some(home()?.join(rest)));
        in_home.unwrap_or_else(|| folder.join(written))
    }

    /// Makes a written path absolute as `path` does, and lets it start with a `$VARIABLE`. Returns `None` if that
    /// variable is not set.
    pub(crate) fn path_with_variable(&self, written: &str) -> Option<PathBuf> {
        let Some(named) = written.strip_prefix('$') else {
            return Some(self.path(written));
        };
        let (name, rest) = named.split_once('/').unwrap_or((named, ""));
        let start = self
            .environment
            .get(&OsString::from(name))
            .filter(|value| !value.is_empty())?;
        Some(self.path(start).join(rest).components().collect())
    }

    /// The checkout that a job in this folder belongs to: the root of its repository, since builds reach across that. A
    /// repository that holds the home folder is one of dotfiles, and does not count.
    pub(crate) fn checkout_for(&self, cwd: &Path) -> PathBuf {
        let (cwd, home) = (files::real(cwd), files::real(&self.path("~")));
        let folder = if cwd.starts_with(&self.project) {
            &self.project
        } else {
            &cwd
        };
        crate::adapters::git::root_of(folder)
            .filter(|root| !home.starts_with(root))
            .unwrap_or(folder)
            .to_owned()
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

    /// Refuses a folder that is or holds the home folder. A job works on all of its project's folder, which must
    /// therefore not hold all that the user has.
    pub(crate) fn refuse_the_home_folder(&self, folder: &Path) -> Result<()> {
        if files::real(&self.path("~")).starts_with(folder) {
            return Err(ErrorCode::Preflight.because(format!(
                "{} is or holds your home folder, so it cannot be a project; work in a project's own folder",
                folder.display()
            )));
        }
        Ok(())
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
    let mut layer = select(source.parse::<super::strict::StrictValue>()?.0);
    layer.as_object_mut().and_then(|table| table.remove("$schema"));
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

/// The setting's key for a variable's name: `RETRY__BACKOFF_MS__MAX` is `retry.backoffMs.max`. A name under
/// `WORKER__ENV__` is kept as it is.
fn key_of_variable(name: &str) -> String {
    if let Some(variable) = name.strip_prefix("WORKER__ENV__") {
        return format!("worker.env.{variable}");
    }
    let capital = |word: &str| {
        word.chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .collect::<String>()
    };
    let lower = name.to_lowercase().replace("__", ".");
    let mut words = lower.split('_');
    words
        .next()
        .map(str::to_owned)
        .into_iter()
        .chain(words.map(capital))
        .collect()
}
