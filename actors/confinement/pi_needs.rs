//! Finds the files and the features that pi itself needs: its folder, its keys and its providers' logins.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use super::shown::entries;
use crate::{
    adapters::{files, pi, process::Environment},
    model::Config,
    settings::Settings,
};

/// The files in pi's folder that it writes as it runs.
pub(super) const PI_WRITES: [&str; 2] = ["auth.json", "models-store.json"];
/// The folders in pi's folder in which it installs programs.
pub(super) const PI_INSTALLS: [&str; 2] = ["bin", "tmp"];
/// The files in pi's folder that may hold a key.
pub(super) const PI_KEYS: [&str; 4] = ["auth.json", "models.json", MCP_SERVERS, MCP_LOGINS];
/// The file that lists the servers of pi's MCP extension.
const MCP_SERVERS: &str = "mcp.json";
/// The file with the tokens of pi's MCP extension, which rewrites it whenever it refreshes one.
pub(super) const MCP_LOGINS: &str = "mcp-auth.json";
/// The user's own chats, which no job needs.
pub(super) const PI_SESSIONS: &str = "sessions";
/// A provider that keeps its login outside pi's folder.
struct OutsideLogin {
    /// A part of the provider's name.
    provider: &'static str,
    usual_path: &'static str,
    /// The variables that name other paths for the login's files.
    variables: &'static [&'static str],
}

const OUTSIDE_LOGINS: [OutsideLogin; 2] = [
    OutsideLogin {
        provider: "bedrock",
        usual_path: "~/.aws",
        variables: &[
            "AWS_CONFIG_FILE",
            "AWS_SHARED_CREDENTIALS_FILE",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
        ],
    },
    OutsideLogin {
        provider: "vertex",
        usual_path: "~/.config/gcloud",
        variables: &["GOOGLE_APPLICATION_CREDENTIALS"],
    },
];

/// One path of a provider's login on this machine.
#[derive(Clone)]
pub(super) struct LoginPath {
    /// A part of the provider's name.
    pub provider: &'static str,
    pub path: PathBuf,
}

/// The files and the features that pi needs, and that the job's commands do not get.
#[derive(Clone)]
pub(super) struct PiNeeds {
    /// pi's folder of settings, with its links resolved.
    pub folder: PathBuf,
    /// pi's folder and its logins, with their links unresolved, so that the links on the way to them can be shown.
    pub paths: Vec<PathBuf>,
    pub logins: Vec<LoginPath>,
    /// The folders in which the AWS SDK saves the tokens of `aws login` and `aws sso login` as it refreshes them.
    pub aws_tokens: [PathBuf; 2],
    pub uses_mcp: bool,
    pub trusts_project: bool,
    pub has_extensions: bool,
}

impl PiNeeds {
    pub(super) fn of(settings: &Settings, config: &Config, variables: &Environment) -> Self {
        let named = |name: &str| {
            variables
                .get(OsStr::new(name))
                .filter(|value| !value.is_empty())
                .map(|value| settings.path(value))
        };
        let folder = settings.path(pi::pi_config_folder(
            |name| variables.get(name).cloned(),
            &settings.path("~"),
        ));
        let mut logins = Vec::new();
        for login in OUTSIDE_LOGINS {
            let moved = login.variables.iter().filter_map(|name| named(name));
            for path in moved.chain([settings.path(login.usual_path)]) {
                logins.push(LoginPath {
                    provider: login.provider,
                    path,
                });
            }
        }
        let aws_login = named("AWS_LOGIN_CACHE_DIRECTORY").unwrap_or_else(|| settings.path("~/.aws/login/cache"));
        let mut paths: Vec<_> = logins.iter().map(|login| login.path.clone()).collect();
        paths.extend(PI_KEYS.iter().chain(&PI_WRITES).map(|name| folder.join(name)));
        paths.extend([folder.clone(), aws_login.clone()]);
        let extensions = &config.worker_extensions.include;
        Self {
            folder: files::real(&folder),
            paths,
            logins,
            aws_tokens: [aws_login, settings.path("~/.aws/sso/cache")],
            uses_mcp: extensions.iter().any(|extension| extension == "builtin:mcp"),
            trusts_project: config.worker.trust_project,
            has_extensions: !extensions.is_empty(),
        }
    }

    /// The paths of pi's that the model must not read.
    pub(super) fn secret_paths(&self) -> Vec<PathBuf> {
        let own = PI_KEYS.iter().chain([&PI_SESSIONS]).map(|name| self.folder.join(name));
        let logins = self.logins.iter().map(|login| login.path.clone());
        let mut copies = entries(&self.folder);
        copies.retain(|file| is_a_copy_of_keys(file));
        own.chain(copies).chain(logins).chain(self.aws_tokens.clone()).collect()
    }

    /// Whether pi gets one of its keys by running a command, as it does for a value that begins with `!`.
    pub(super) fn gets_a_key_from_a_command(&self) -> bool {
        let mut in_use = PI_KEYS.iter().filter(|name| self.uses_mcp || **name != MCP_SERVERS);
        in_use.any(|name| fs::read_to_string(self.folder.join(name)).is_ok_and(|text| text.contains("\"!")))
    }

    /// The ports of this machine on which pi may find a provider or the user's proxy.
    pub(super) fn local_ports(&self, variables: &Environment) -> Vec<u16> {
        let mut texts: Vec<_> = variables
            .values()
            .map(|value| value.to_string_lossy().into_owned())
            .collect();
        texts.retain(|text| text.starts_with("http"));
        texts.extend(
            PI_KEYS
                .iter()
                .filter_map(|name| fs::read_to_string(self.folder.join(name)).ok()),
        );
        let servers = texts.iter().flat_map(|text| super::survey::servers_named_in(text));
        servers
            .filter(|server| server.is_localhost())
            .filter_map(|server| server.port)
            .collect()
    }
}

/// Whether a file in pi's folder is named as people and editors name a copy of a file with keys, such as
/// `auth.json.bak`, `auth-work.json` or `.models.json.swp`.
pub(super) fn is_a_copy_of_keys(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_pis_own = PI_KEYS.contains(&&*name) || PI_WRITES.contains(&&*name);
    !is_pis_own && file.is_file() && ["auth", "models", "mcp"].iter().any(|stem| name.contains(stem))
}
