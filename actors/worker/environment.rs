//! The variables that pi and a job's commands get, and which of them are secret.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::Path,
};

use crate::{
    adapters::{git::REDIRECTIONS, process::Environment},
    model::{
        Config, InheritEnv,
        secret::{Mask, is_secret_name, is_worth_masking},
    },
    plan::Settings,
};

/// Passed on whatever `inheritEnv` says, since pi cannot find itself or its settings without them.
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

/// Over what is inherited, so that whatever would wait for a person returns at once. An empty `GIT_ASKPASS` also keeps
/// git from `core.askPass` and `SSH_ASKPASS`.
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

#[derive(Clone)]
pub(crate) struct JobEnvironment {
    pub variables: Environment,
    /// The secret variables that the model's shell does not get.
    pub withheld: Vec<String>,
    /// Those whose values `mask` knows.
    pub masked: Vec<String>,
    pub mask: Mask,
}

impl JobEnvironment {
    /// `own` has the values of `worker.env`.
    pub(super) fn new(settings: &Settings, config: &Config, own: BTreeMap<String, String>) -> Self {
        let worker = &config.worker;
        let inherited = |name: &OsString| match &worker.inherit_env {
            _ if REDIRECTIONS.iter().any(|redirection| name == redirection) => false,
            _ if config
                .temporal
                .api_key_env
                .as_ref()
                .is_some_and(|key| name == key.as_str()) =>
            {
                false
            }
            _ if worker.secrets.iter().any(|secret| name == secret.as_str()) => true,
            InheritEnv::All(true) => true,
            InheritEnv::Only(names) if names.iter().any(|listed| name == listed.as_str()) => true,
            _ => ESSENTIAL.iter().chain(&NETWORK).any(|essential| name == essential),
        };
        let mut variables = (*settings.environment).clone();
        variables.retain(|name, _| inherited(name) && !name.to_string_lossy().starts_with("PI_JOB_"));
        let is_given = |name: &String| worker.secrets.contains(name) || own.contains_key(name);
        let names = variables.keys().map(|name| name.to_string_lossy().into_owned());
        let withheld = names.filter(|name| is_secret_name(name) && !is_given(name)).collect();
        variables.extend(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        variables.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
        let (project, state) = (&settings.project, settings.state_dir().0);
        let secret = |(name, value): (&OsString, &OsString)| {
            let (name, value) = (name.to_str()?.to_owned(), value.to_str()?.trim().to_owned());
            // Masking a part of a path would send the model to files that are not there.
            let is_in_a_path = [project, &state]
                .iter()
                .any(|path| path.to_string_lossy().contains(&value))
                || project.join(&value).exists();
            let is_secret = is_secret_name(&name) || worker.secrets.contains(&name);
            (is_secret && is_worth_masking(&value) && !is_in_a_path).then_some((name, value))
        };
        let (masked, values): (_, Vec<_>) = variables.iter().filter_map(secret).unzip();
        variables.extend([
            ("PI_CHILD_TYPE".into(), "job-worker".into()),
            ("PI_JOB_PROJECT_DIR".into(), project.into()),
        ]);
        Self {
            variables,
            withheld,
            masked,
            mask: Mask::new(values),
        }
    }
}

/// Has git read the file of settings in the repository with this git folder, and in no other.
pub(super) fn include_for(variables: &mut Environment, git_folder: &Path, file: &Path) {
    let count = variables
        .get(OsStr::new("GIT_CONFIG_COUNT"))
        .and_then(|count| count.to_str()?.parse().ok())
        .unwrap_or(0_u32);
    let escape = |c: char| "*?[\\".contains(c).then_some('\\').into_iter().chain([c]);
    let pattern: String = git_folder.to_string_lossy().chars().flat_map(escape).collect();
    variables.extend([
        (
            format!("GIT_CONFIG_KEY_{count}").into(),
            format!("includeIf.gitdir:{pattern}.path").into(),
        ),
        (format!("GIT_CONFIG_VALUE_{count}").into(), file.into()),
        ("GIT_CONFIG_COUNT".into(), (count + 1).to_string().into()),
    ]);
}
