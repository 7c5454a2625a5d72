//! How this machine starts pi and a job's commands.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use tokio_util::sync::CancellationToken;

use super::Host;
use crate::{
    adapters::{
        git::REDIRECTIONS,
        pi::{Invocation, worker_extension},
        process::{Environment, Grace, Launcher, Mark},
    },
    model::{Config, InheritEnv, Limits, Result},
    plan::Settings,
};

/// Passed on whatever `inheritEnv` says, since pi cannot find itself or its settings without them.
const ESSENTIAL: [&str; 5] = ["PATH", "HOME", "TMPDIR", "PI_CODING_AGENT_DIR", "PI_OFFLINE"];

impl Host {
    pub(crate) fn new(settings: &Settings, config: &Config, variables: BTreeMap<String, String>) -> Result<Self> {
        let worker = &config.worker;
        let inherited = |name: &OsString| match &worker.inherit_env {
            _ if REDIRECTIONS.iter().any(|redirection| name == redirection) => false,
            _ if config.temporal.api_key_env.as_ref().is_some_and(|key| name == key.as_str()) => false,
            InheritEnv::All(true) => true,
            InheritEnv::Only(names) if names.iter().any(|listed| name == listed.as_str()) => true,
            _ => ESSENTIAL.iter().any(|essential| name == essential),
        };
        let mut env: Environment = settings
            .environment
            .iter()
            .filter(|(name, _)| inherited(name))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        env.extend([
            ("PI_CHILD_TYPE".into(), "job-worker".into()),
            ("PI_JOB_PROJECT_DIR".into(), settings.project.clone().into()),
        ]);
        // A child starts in its job's folder, but a relative path starts from the project's.
        let program = |words: &[String]| {
            let mut words = words.to_vec();
            if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
                *program = settings.path(&*program).to_string_lossy().into_owned();
            }
            words
        };
        let is_a_source = |entry: &str| {
            entry.split_once(':').is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_lowercase()))
        };
        let extension =
            |entry: &String| if is_a_source(entry) { entry.into() } else { settings.path(entry).into_os_string() };
        // Ours goes last, so that it sees a tool's arguments after every other extension has had its say.
        let ours = worker_extension(&settings.state_dir().0)?.into_os_string();
        Ok(Self {
            command: program(&worker.command),
            wrapper: program(&worker.wrapper),
            env,
            own_env: settings.environment.clone(),
            extensions: config.worker_extensions.include.iter().map(extension).chain([ours]).collect(),
            trust_project: worker.trust_project,
            sweep: worker.sweep,
            prompts_dir: config.prompts_dir.as_ref().map(|folder| settings.path(folder)),
        })
    }

    pub(crate) fn launcher(&self, cwd: &Path, folder: &Path, limits: &Limits, hurry: &CancellationToken) -> Launcher {
        let grace = Grace { period: limits.grace.0, hurry: hurry.clone() };
        Launcher {
            wrapper: self.wrapper.clone(),
            cwd: cwd.to_owned(),
            env: self.env.clone(),
            mark: Mark::of(folder),
            grace,
        }
    }

    pub(crate) fn invocation(&self) -> Invocation {
        Invocation {
            command: self.command.clone(),
            extensions: self.extensions.clone(),
            trust_project: self.trust_project,
            ..Invocation::default()
        }
    }
}
