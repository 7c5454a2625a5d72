//! What pi itself may do beyond the job's commands, and how each of the model's shell calls loses that again.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use super::{SandboxRules, VariableChanges, hidden::matches, shown::entries};
use crate::{
    adapters::{
        files, pi,
        process::Environment,
        sandbox::{Access, Network, Policy, Scratch, Substitute},
        socket,
    },
    model::{Config, Result},
    settings::Settings,
    tree::View,
};

/// The files in pi's folder that it writes as it runs.
const PI_WRITES: [&str; 2] = ["auth.json", "models-store.json"];
/// The folders in pi's folder in which it installs programs.
const PI_INSTALLS: [&str; 2] = ["bin", "tmp"];
/// The files in pi's folder that may hold a key.
pub(super) const PI_KEYS: [&str; 4] = ["auth.json", "models.json", MCP_SERVERS, MCP_LOGINS];
/// The files of pi's MCP extension, which rewrites the second whenever it refreshes a token.
const MCP_SERVERS: &str = "mcp.json";
const MCP_LOGINS: &str = "mcp-auth.json";
/// The user's own chats, which no job needs.
pub(super) const PI_SESSIONS: &str = "sessions";
/// Where the login is for the providers that keep theirs outside pi's folder, and the variables that move it.
const LOGINS: [(&str, &str, &[&str]); 2] = [
    (
        "bedrock",
        "~/.aws",
        &[
            "AWS_CONFIG_FILE",
            "AWS_SHARED_CREDENTIALS_FILE",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
        ],
    ),
    ("vertex", "~/.config/gcloud", &["GOOGLE_APPLICATION_CREDENTIALS"]),
];

/// The files and the features that pi needs, and that the job's commands do not get.
#[derive(Clone)]
pub(super) struct PiNeeds {
    pub folder: PathBuf,
    /// pi's folder and its logins, with their links unresolved, so that the links on the way to them can be shown.
    pub paths: Vec<PathBuf>,
    /// Each path of a provider's login, with a part of that provider's name.
    logins: Vec<(&'static str, PathBuf)>,
    /// The folders in which the AWS SDK saves the tokens of `aws login` and `aws sso login` as it refreshes them.
    aws_tokens: [PathBuf; 2],
    uses_mcp: bool,
    trusts_project: bool,
    has_extensions: bool,
}

impl PiNeeds {
    pub(super) fn of(settings: &Settings, config: &Config, variables: &Environment) -> Self {
        let named = |name: &str| {
            variables
                .get(OsStr::new(name))
                .filter(|it| !it.is_empty())
                .map(|it| settings.path(it))
        };
        let folder = settings.path(pi::pi_config_folder(
            |name| variables.get(name).cloned(),
            &settings.path("~"),
        ));
        let mut logins = Vec::new();
        for (provider, usual, movers) in LOGINS {
            let paths = movers
                .iter()
                .filter_map(|name| named(name))
                .chain([settings.path(usual)]);
            logins.extend(paths.map(|path| (provider, path)));
        }
        let aws_login = named("AWS_LOGIN_CACHE_DIRECTORY").unwrap_or_else(|| settings.path("~/.aws/login/cache"));
        let mut paths: Vec<_> = logins.iter().map(|(_, path)| path.clone()).collect();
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
        let logins = self.logins.iter().map(|(_, path)| path.clone());
        let mut copies = entries(&self.folder);
        copies.retain(|file| is_a_copy_of_keys(file));
        own.chain(copies).chain(logins).chain(self.aws_tokens.clone()).collect()
    }

    /// Whether pi gets one of its keys by running a command, as it does for a value that begins with `!`.
    fn gets_a_key_from_a_command(&self) -> bool {
        let mut in_use = PI_KEYS.iter().filter(|name| self.uses_mcp || **name != MCP_SERVERS);
        in_use.any(|name| fs::read_to_string(self.folder.join(name)).is_ok_and(|text| text.contains("\"!")))
    }

    /// The ports of this machine on which pi may find a provider or the user's proxy.
    fn local_ports(&self, variables: &Environment) -> Vec<u16> {
        let mut texts: Vec<_> = variables.values().map(|it| it.to_string_lossy().into_owned()).collect();
        texts.retain(|text| text.starts_with("http"));
        texts.extend(
            PI_KEYS
                .iter()
                .filter_map(|name| fs::read_to_string(self.folder.join(name)).ok()),
        );
        let servers = texts.iter().flat_map(|text| super::survey::servers_named_in(text));
        servers
            .filter(|it| it.is_localhost())
            .filter_map(|it| it.port)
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

impl SandboxRules {
    /// Returns pi's policy, and the variables that it needs for that. With no provider, pi may be about to use any.
    /// Blocks.
    pub(super) fn policy_for_pi(
        &self,
        commands: &Policy,
        own_home: &Path,
        provider: Option<&str>,
    ) -> Result<(Policy, VariableChanges)> {
        let needs = &self.pi;
        let nests = self.sandbox().nests();
        let mut policy = Policy {
            is_pi: true,
            ..commands.clone()
        };
        match &mut policy.network {
            // The model's shell cannot be confined again, so pi must do without the user's servers too.
            Network::Shared { allowed, .. } if !nests => allowed.extend(needs.local_ports(&self.variables)),
            network => *network = Network::Machine,
        }
        let is_in_use = |name: &str| provider.is_none_or(|provider| provider.contains(name));
        let mut own: Vec<_> = PI_KEYS.iter().map(|name| needs.folder.join(name)).collect();
        own.extend(
            needs
                .logins
                .iter()
                .filter(|(name, _)| is_in_use(name))
                .map(|(_, path)| path.clone()),
        );
        let has_a_key_command = nests && needs.gets_a_key_from_a_command();
        if has_a_key_command {
            // Nothing says which of the user's credentials that command reads. The model's shell still has none.
            let hidden = self.hide.iter().filter(|path| **path != socket::socket_folders_glob());
            let is_shared = |path: &PathBuf| path.starts_with("/tmp") && !path.starts_with(&self.home);
            own.extend(hidden.filter(|path| !is_shared(path)).flat_map(|path| matches(path)));
        }
        if has_a_key_command || nests && (needs.has_extensions || needs.trusts_project) {
            self.open_the_home_folder(&mut policy);
        }
        for path in own.iter().filter(|path| path.exists()).map(|path| files::real(path)) {
            if policy.access(&path) == Access::Hidden {
                policy.rules.insert(path, Access::Read);
            }
        }
        self.let_pi_write(&mut policy, commands, is_in_use("bedrock"))?;
        let mut variables = VariableChanges::default();
        if !self.sandbox().mounts() {
            // An MCP server that pi starts with `npx` or `uvx` needs a cache.
            variables.set("XDG_CACHE_HOME", own_home.join(".cache"));
            variables.set("npm_config_cache", own_home.join(".npm"));
        }
        Ok((policy, variables))
    }

    /// Lets pi see the home folder and the user's sockets. This is for a pi that runs code of the user's, since nothing
    /// says which of their files and servers that code needs.
    fn open_the_home_folder(&self, policy: &mut Policy) {
        let found = &self.survey;
        policy.rules.retain(|path, access| {
            let is_hidden_only_from_the_model =
                *path == self.home || found.sockets.contains(path) || found.settings_files.contains_key(path);
            *access != Access::Hidden || !is_hidden_only_from_the_model
        });
        policy.substitutes.retain(|path, substitute| match substitute {
            Substitute::Overlay { .. } => true,
            Substitute::Folder(_) => path.is_dir() && (path.ends_with(".cache") || path.ends_with(".npm")),
            Substitute::File(_) => !found.settings_files.contains_key(path),
            Substitute::Link(_) => false,
        });
    }

    /// Lets pi write its logins, its lock files, its compiled extensions and the programs that it installs.
    fn let_pi_write(&self, policy: &mut Policy, commands: &Policy, may_use_bedrock: bool) -> Result<()> {
        let needs = &self.pi;
        let mut locked = vec![needs.folder.clone()];
        locked.extend(Some(self.project.join(".pi")).filter(|folder| needs.trusts_project && folder.is_dir()));
        for name in PI_WRITES.into_iter().chain(needs.uses_mcp.then_some(MCP_LOGINS)) {
            // A rule needs its file to exist, and pi would itself begin with `{}`.
            let file = needs.folder.join(name);
            if file.symlink_metadata().is_err() {
                files::create_private(&file, "{}")?;
            }
            let file = files::real(&file);
            locked.extend(file.parent().map(Path::to_owned));
            policy.rules.insert(file, Access::Write);
        }
        for folder in locked
            .into_iter()
            .filter(|folder| commands.access(folder) != Access::Write)
        {
            policy.rules.insert(folder, Access::Locks);
        }
        let mut writable = Vec::from_iter(commands.scratch.as_ref().map(Scratch::compiled));
        writable.extend(
            needs
                .aws_tokens
                .iter()
                .filter(|it| may_use_bedrock && it.is_dir())
                .cloned(),
        );
        // The user's own pi runs what is in these folders, so they are opened only if the model's shell can be kept out
        // of them.
        for folder in PI_INSTALLS.iter().map(|name| needs.folder.join(name)) {
            if self.sandbox().nests() && fs::create_dir_all(&folder).is_ok() {
                writable.push(folder);
            }
        }
        policy
            .rules
            .extend(writable.iter().map(|folder| (files::real(folder), Access::Write)));
        Ok(())
    }

    /// The policy for a shell call, which narrows pi's access to that of the commands. Its paths are those that pi
    /// sees.
    pub(super) fn policy_for_the_shell(&self, commands: &Policy, pi: &Policy, view: &View) -> Policy {
        let mut shell = Policy {
            is_inner: true,
            tree: None,
            ..commands.clone()
        };
        if !self.sandbox().mounts() {
            return shell;
        }
        // The mounts that pi has stay, so only what differs is left to do, and what lies in a folder that gets hidden.
        let all = pi.rules.keys().chain(commands.rules.keys());
        let differing: Vec<_> = all.filter(|path| pi.access(path) != commands.access(path)).collect();
        let covered: Vec<_> = differing
            .iter()
            .filter(|it| commands.access(it) == Access::Hidden)
            .collect();
        let is_covered = |path: &Path| covered.iter().any(|folder| path.starts_with(folder));
        let shared = view.mount.iter().flat_map(|mount| &mount.shared);
        shell.rules.clear();
        for path in differing.iter().copied().chain(
            commands
                .rules
                .keys()
                .filter(|it| is_covered(it) || is_covered(&commands.inside(it))),
        ) {
            shell.rules.insert(commands.inside(path), commands.access(path));
            if shared.clone().any(|shared| path.starts_with(shared)) {
                shell.rules.insert(path.clone(), commands.access(path));
            }
        }
        shell.substitutes.clear();
        for (path, substitute) in &commands.substitutes {
            let path_inside = commands.inside(path);
            match substitute {
                _ if !is_covered(path) => {}
                // pi has the overlay already.
                Substitute::Overlay { .. } => drop(shell.rules.insert(path_inside, Access::Write)),
                Substitute::File(ours) => drop(
                    shell
                        .substitutes
                        .insert(path_inside, Substitute::File(commands.inside(ours))),
                ),
                Substitute::Folder(ours) => drop(
                    shell
                        .substitutes
                        .insert(path_inside, Substitute::Folder(commands.inside(ours))),
                ),
                Substitute::Link(_) => drop(shell.substitutes.insert(path_inside, substitute.clone())),
            }
        }
        shell
    }
}
