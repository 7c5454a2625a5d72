//! The variables that pi, the model's shell and a job's commands get, and which of them are secret.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use super::{MachineSurvey, network::names_a_proxy};
use crate::{
    adapters::{git::REDIRECTIONS, process::Environment},
    model::{
        Config, InheritEnv,
        secret::{Secret, Secrets, is_secret_name, value_with_stand_ins},
    },
    settings::Settings,
};

/// The variables that are passed on whatever `inheritEnv` says, since pi cannot find itself or its settings without
/// them.
const ESSENTIAL: [&str; 5] = ["PATH", "HOME", "TMPDIR", "PI_CODING_AGENT_DIR", "PI_OFFLINE"];

/// The variables that say how to reach the network: the proxy, and the certificates to trust. They too always pass.
const NETWORK: [&str; 17] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "NODE_USE_ENV_PROXY",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_SYSTEM_CA",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
];

/// The variables that make a tool return at once where it would wait for a person. They override inherited values. An
/// empty `GIT_ASKPASS` also keeps git from `core.askPass` and `SSH_ASKPASS`.
const UNATTENDED: [(&str, &str); 14] = [
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("BROWSER", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("GCM_INTERACTIVE", "never"),
    ("GH_PROMPT_DISABLED", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];

/// Variables to set, and variables to take away.
#[derive(Clone, Default)]
pub(crate) struct VariableChanges(BTreeMap<String, Option<OsString>>);

impl VariableChanges {
    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.to_owned(), Some(value.into()));
    }

    pub(super) fn get(&self, name: &str) -> Option<&OsString> {
        self.0.get(name)?.as_ref()
    }

    /// Adds later changes, which win.
    pub(crate) fn extend(&mut self, later: &Self) {
        self.0.extend(later.0.clone());
    }

    /// The variables that are taken away.
    pub(crate) fn withheld(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(_, value)| value.is_none())
            .map(|(name, _)| name.as_str())
    }

    pub(crate) fn apply_to(&self, variables: &mut Environment) {
        for (name, value) in &self.0 {
            match value {
                Some(value) => variables.insert(name.into(), value.clone()),
                None => variables.remove(OsStr::new(name)),
            };
        }
    }

    /// The `env …` prefix that makes these changes for a command. It is empty if nothing changes.
    pub(crate) fn as_words(&self) -> Vec<String> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let mut words = vec!["env".to_owned()];
        for name in self.withheld() {
            words.extend(["-u".to_owned(), name.to_owned()]);
        }
        for (name, value) in &self.0 {
            if let Some(value) = value {
                words.push(format!("{name}={}", value.display()));
            }
        }
        words
    }
}

/// The environment variables of one job, and the secrets to mask in its output.
#[derive(Clone)]
pub(crate) struct JobEnvironment {
    /// The variables that pi gets, which include the keys that it needs.
    pub variables: Environment,
    /// The changes to `variables` that take out the secrets which the model's shell was not given.
    pub changes_for_the_shell: VariableChanges,
    /// The changes to `variables` that take out the secrets which the plan's commands were not given.
    pub changes_for_commands: VariableChanges,
    /// The batch's secrets, and those of `worker.env`.
    pub secrets: Secrets,
}

impl JobEnvironment {
    /// Builds a job's environment from the supervisor's. `own` has the values of `worker.env`.
    pub(crate) fn new(
        settings: &Settings,
        survey: &MachineSurvey,
        config: &Config,
        own: BTreeMap<String, String>,
    ) -> Self {
        let worker = &config.worker;
        let is_listed = |name: &str| {
            worker
                .secrets
                .iter()
                .chain(&worker.command_secrets)
                .any(|listed| listed == name)
        };
        let inherited = |name: &str| match &worker.inherit_env {
            _ if REDIRECTIONS.contains(&name) || name.starts_with("PI_JOB_") => false,
            _ if config.temporal.api_key_env.as_deref() == Some(name) => false,
            _ if is_listed(name) => true,
            InheritEnv::All(true) => true,
            InheritEnv::Only(names) if names.iter().any(|listed| listed == name) => true,
            _ => ESSENTIAL.contains(&name) || NETWORK.contains(&name),
        };
        let mut variables = (*settings.environment).clone();
        variables.retain(|name, _| inherited(&name.to_string_lossy()));
        let mut for_the_shell = VariableChanges::default();
        let mut for_commands = VariableChanges::default();
        let mut secrets = Vec::new();
        for (name, value) in &variables {
            let name = name.to_string_lossy().into_owned();
            let value = value.to_string_lossy();
            if is_listed(&name) {
                secrets.extend(Secret::whole(&name, &value));
            }
            let change = match secret_removal(&name, &value, is_listed(&name)) {
                SecretRemoval::NotNeeded => continue,
                SecretRemoval::Unset => None,
                SecretRemoval::Replace(with_stand_ins) => Some(with_stand_ins),
            };
            if worker.secrets.contains(&name) || own.contains_key(&name) {
                continue;
            }
            if !worker.command_secrets.contains(&name) {
                for_commands.0.insert(name.clone(), change.clone());
            }
            for_the_shell.0.insert(name, change);
        }
        for (name, value) in &own {
            secrets.extend(if is_listed(name) {
                Secret::whole(name, value)
            } else {
                Secret::in_value(name, name, value)
            });
        }
        secrets.retain(|secret| !is_part_of_a_path(&secret.value, settings));
        variables.extend(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        variables.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
        variables.extend([
            ("PI_CHILD_TYPE".into(), "job-worker".into()),
            ("PI_JOB_PROJECT_DIR".into(), settings.project.clone().into()),
        ]);
        Self {
            variables,
            changes_for_the_shell: for_the_shell,
            changes_for_commands: for_commands,
            secrets: survey.secrets.and(secrets),
        }
    }

    /// The environment of the programs that our own calls to git start. They inherit every variable of the user's.
    pub(super) fn for_git(settings: &Settings, survey: &MachineSurvey, config: &Config) -> Self {
        let mut config = config.clone();
        config.worker.inherit_env = InheritEnv::All(true);
        config.temporal.api_key_env = None;
        Self::new(settings, survey, &config, BTreeMap::new())
    }
}

/// How a variable must change to lose its secret.
enum SecretRemoval {
    NotNeeded,
    Unset,
    /// The variable gets this value, which has stand-ins for its secret parts.
    Replace(OsString),
}

/// Decides how a variable loses its secret. `is_listed` says whether the settings name it as one.
fn secret_removal(name: &str, value: &str, is_listed: bool) -> SecretRemoval {
    if is_listed || is_secret_name(name) {
        return SecretRemoval::Unset;
    }
    let with_stand_ins = value_with_stand_ins(name, value);
    // With the whole network, tools must log in to the user's proxy themselves. Otherwise ours takes its place.
    if with_stand_ins == value || names_a_proxy(name) {
        SecretRemoval::NotNeeded
    } else {
        SecretRemoval::Replace(with_stand_ins.into())
    }
}

/// Whether the value is part of the project's or the state folder's path, or names a file in the project. Masking such
/// a value would send the model to files that are not there. Blocks.
pub(super) fn is_part_of_a_path(value: &str, settings: &Settings) -> bool {
    let folders = [&settings.project, &settings.state_dir().0];
    folders.iter().any(|path| path.to_string_lossy().contains(value)) || settings.project.join(value).exists()
}
