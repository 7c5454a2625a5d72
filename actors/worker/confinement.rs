//! Decides what pi, its shell and the plan's commands may each write and read.
//!
//! pi needs more than the model should have: its login, which it refreshes, and the network. So where the mechanism
//! allows it, each of the model's shell calls is confined a second time, as the plan's commands are.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    adapters::{
        files,
        git::{git_folders, root_of},
        pi,
        process::Environment,
        sandbox::{Access, Mechanism, Policy, Sandbox, Scratch, denials},
        socket,
    },
    model::{Check, Config, ErrorCode, IoContext, Result},
    plan::{Settings, folder_for_jobs},
    tree::View,
};

/// In pi's folder: what it writes as it runs, and what may hold a key.
const PI_WRITES: [&str; 2] = ["auth.json", "models-store.json"];
const PI_INSTALLS: [&str; 2] = ["bin", "tmp"];
const PI_KEYS: [&str; 4] = ["auth.json", "models.json", MCP_SERVERS, MCP_LOGINS];
/// The files of pi's MCP extension, which rewrites the second whenever it refreshes a token.
const MCP_SERVERS: &str = "mcp.json";
const MCP_LOGINS: &str = "mcp-auth.json";
/// Where the login is for the providers that keep theirs outside pi's folder.
const LOGINS: [(&str, &str); 2] = [("bedrock", ".aws"), ("vertex", ".config/gcloud")];

/// The `sandbox` table, as this machine reads it.
#[derive(Clone)]
pub(crate) struct SandboxRules {
    sandbox: Sandbox,
    write: Vec<PathBuf>,
    /// A last name may still end in `*`.
    hide: Vec<PathBuf>,
    network: bool,
    project: PathBuf,
    /// The state folder and the jobs' folders, which no setting opens.
    ours: [PathBuf; 2],
    /// What of the state folder is not even read: copies of the user's files, and other jobs' caches.
    private: [PathBuf; 3],
    home: PathBuf,
    pi_folder: PathBuf,
    /// The folders in which the AWS SDK saves the tokens of `aws login` and `aws sso login` as it refreshes them.
    aws_tokens: [PathBuf; 2],
    uses_mcp: bool,
    trusts_project: bool,
}

/// Where one attempt, or one run of a queue's checks, works.
pub(super) struct Place {
    pub view: View,
    pub writable: Vec<PathBuf>,
    pub scratch: Scratch,
}

/// The words that go before each kind of command. The default one confines nothing.
#[derive(Clone, Default)]
pub(crate) struct Confinement {
    pub for_pi: Vec<String>,
    pub for_shell: Vec<String>,
    pub for_commands: Vec<String>,
    decided: Option<Decided>,
}

#[derive(Clone)]
struct Decided {
    rules: SandboxRules,
    pi: Policy,
    commands: Policy,
    /// The copies of the project's sources that commands cannot read.
    other_copies: Vec<PathBuf>,
}

impl SandboxRules {
    /// Nothing, if the sandbox is off.
    pub(super) fn of(settings: &Settings, config: &Config, variables: &Environment) -> Result<Option<Self>> {
        let (table, refusal) = (&config.sandbox, |message: String| ErrorCode::Settings.because(message));
        if !table.enabled {
            let needs_it = "sandbox.network = false needs the sandbox, which is off; leave one of the two out";
            return if table.network {
                Ok(None)
            } else {
                Err(refusal(needs_it.into()))
            };
        }
        let path = |written: &String| settings.path_with_variable(written.trim());
        let write: Vec<_> = table
            .write
            .iter()
            .filter_map(path)
            .map(|path| files::real(&path))
            .collect();
        let (state, temporal) = (settings.state_dir(), &config.temporal);
        let ours = [state.0.clone(), folder_for_jobs(settings, config)];
        if let Some((path, ours)) = write
            .iter()
            .find_map(|path| Some((path, ours.iter().find(|ours| path.starts_with(ours))?)))
        {
            let (path, ours) = (path.display(), ours.display());
            return Err(refusal(format!(
                "sandbox.write: {path} is in {ours}, where no job may write; leave it out"
            )));
        }
        let keys = [&temporal.api_key_file, &temporal.tls_key]
            .into_iter()
            .flatten()
            .map(|file| settings.path(file));
        let pi_folder = pi::own_folder(|name| variables.get(name).cloned(), &settings.path("~"));
        let aws_login = variables
            .get(OsStr::new("AWS_LOGIN_CACHE_DIRECTORY"))
            .filter(|folder| !folder.is_empty());
        let aws_login = aws_login.map_or_else(|| PathBuf::from("~/.aws/login/cache"), PathBuf::from);
        Ok(Some(Self {
            sandbox: Sandbox::find(table.mechanism)?,
            write,
            hide: table
                .hide
                .iter()
                .filter_map(path)
                .chain(keys)
                .chain([socket::every_folder()])
                .collect(),
            network: table.network,
            project: settings.project.clone(),
            ours,
            private: [state.saved_checkouts(), state.layers(), state.caches()],
            home: files::real(&settings.path("~")),
            pi_folder: files::real(&settings.path(pi_folder)),
            aws_tokens: [settings.path(aws_login), settings.path("~/.aws/sso/cache")],
            uses_mcp: config
                .worker_extensions
                .include
                .iter()
                .any(|extension| extension == "builtin:mcp"),
            trusts_project: config.worker.trust_project,
        }))
    }

    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The paths that a tree has no copy of: those that jobs may not read, and those that they must find as they really are.
    /// Blocks.
    pub(super) fn hidden_and_real(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let hidden = self
            .hide
            .iter()
            .flat_map(|path| matches(path))
            .chain([self.pi_folder.clone()]);
        let real = self.write.iter().cloned().chain([self.pi_folder.clone()]);
        (hidden.map(|path| files::real(&path)).collect(), real.collect())
    }

    /// Refuses what cannot work for jobs with trees of their own, or with `in_place`, for jobs in those checkouts. Blocks.
    pub(crate) fn check(&self, in_place: Option<Vec<PathBuf>>, scratch: Scratch) -> Result<()> {
        let git = git_folders(root_of(&self.project).unwrap_or(&self.project));
        let opens_git = |path: &&PathBuf| in_place.is_none() && git.iter().any(|folder| path.starts_with(folder));
        if let Some(path) = self.write.iter().find(opens_git) {
            return Err(ErrorCode::Settings.because(format!(
                "sandbox.write: {} is the project's git folder, and a queue's jobs have their own; leave it out",
                path.display()
            )));
        }
        let writable = in_place.unwrap_or_default();
        let view = View {
            repositories: writable.clone(),
            ..View::default()
        };
        self.confine(
            Place {
                view,
                writable,
                scratch,
            },
            None,
        )
        .map(drop)
    }

    /// With no provider, pi may be about to use any. Blocks.
    pub(super) fn confine(&self, place: Place, provider: Option<&str>) -> Result<Confinement> {
        let view = place.view.clone();
        let mut commands = self.policy_for_commands(place)?;
        // pi itself may need the checkout, where the user's own extensions can lie.
        let pi = self.policy_for_pi(&commands, provider)?;
        for copy in view.other_copies.iter().filter(|copy| copy.exists()) {
            commands.rules.insert(files::real(copy), Access::Hidden);
        }
        let mut shell = Policy {
            is_inner: true,
            tree: None,
            ..commands.clone()
        };
        if self.sandbox.mechanism == Mechanism::Namespaces {
            // The mounts that pi has stay, so only what differs is left to do, and what lies in a folder that gets hidden.
            let differing: Vec<_> = pi
                .rules
                .keys()
                .chain(commands.rules.keys())
                .filter(|path| pi.access(path) != commands.access(path))
                .collect();
            let is_covered = |path: &&PathBuf| view.other_copies.iter().any(|copy| path.starts_with(copy));
            shell.rules.clear();
            for path in differing.into_iter().chain(commands.rules.keys().filter(is_covered)) {
                shell.rules.insert(commands.inside(path), commands.access(path));
                if view
                    .mount
                    .iter()
                    .flat_map(|mount| &mount.shared)
                    .any(|shared| path.starts_with(shared))
                {
                    shell.rules.insert(path.clone(), commands.access(path));
                }
            }
        }
        let mut for_shell = if self.sandbox.nests() {
            self.sandbox.words(&shell)?
        } else {
            Vec::new()
        };
        // This program may itself be installed in the project.
        if let Some(program) = for_shell.first_mut() {
            *program = view.seen(Path::new(program)).to_string();
        }
        Ok(Confinement {
            for_commands: self.sandbox.words(&commands)?,
            for_pi: self.sandbox.words(&pi)?,
            for_shell,
            decided: Some(Decided {
                rules: self.clone(),
                pi,
                commands,
                other_copies: view.other_copies,
            }),
        })
    }

    /// A later rule for the same path wins.
    fn policy_for_commands(
        &self,
        Place {
            view,
            writable,
            scratch,
        }: Place,
    ) -> Result<Policy> {
        let folders = self.private.iter().chain([&self.pi_folder]).chain(&self.write);
        for missing in folders.filter(|path| !path.exists()) {
            fs::create_dir_all(missing).cannot("create", missing)?;
        }
        let checkout = root_of(&self.project).unwrap_or(&self.project).to_owned();
        let git = view
            .repositories
            .iter()
            .chain([&checkout])
            .flat_map(|checkout| git_folders(checkout));
        let git: Vec<_> = git.map(|folder| files::real(&folder)).collect();
        // Whoever opens a checkout's `.git` means the folders that it stands for.
        let is_opened = self.write.iter().any(|path| git.contains(path));
        let keys = PI_KEYS
            .iter()
            .map(|name| self.pi_folder.join(name))
            .chain(self.aws_tokens.clone());
        let hidden = self
            .hide
            .iter()
            .flat_map(|path| matches(path))
            .chain(keys)
            .chain(self.private.clone());
        let mut rules = BTreeMap::new();
        let mut add = |access, paths: Vec<PathBuf>| {
            let paths = paths
                .into_iter()
                .filter(|path| access == Access::Write || path.exists());
            rules.extend(paths.map(|path| (files::real(&path), access)));
        };
        add(Access::Read, vec![checkout, view.checkout, self.pi_folder.clone()]);
        add(
            Access::Write,
            writable
                .into_iter()
                .chain([scratch.temp.clone()])
                .chain(scratch.caches.clone())
                .collect(),
        );
        add(if is_opened { Access::Write } else { Access::Read }, git);
        add(Access::Hidden, hidden.collect());
        add(Access::Write, self.write.clone());
        add(Access::Read, self.ours.to_vec());
        let mut policy = Policy {
            rules,
            network: self.network,
            scratch: Some(scratch),
            tree: view.mount,
            ..Policy::default()
        };
        // A rule inside a hidden folder would make its name show there.
        let is_in_hiding = |path: &Path| {
            path.parent()
                .is_some_and(|above| policy.access(above) == Access::Hidden)
        };
        let needless = policy
            .rules
            .iter()
            .filter(|(path, access)| **access == Access::Hidden && is_in_hiding(path));
        let needless: Vec<_> = needless.map(|(path, _)| path.clone()).collect();
        policy.rules.retain(|path, _| !needless.contains(path));
        Ok(policy)
    }

    fn policy_for_pi(&self, commands: &Policy, provider: Option<&str>) -> Result<Policy> {
        let mut policy = Policy {
            network: true,
            ..commands.clone()
        };
        let logins = LOGINS
            .iter()
            .filter(|(name, _)| provider.is_none_or(|provider| provider.contains(name)));
        let logins = logins.map(|(_, folder)| self.home.join(folder));
        let mut own: Vec<_> = PI_KEYS
            .iter()
            .map(|name| self.pi_folder.join(name))
            .chain(logins)
            .collect();
        if self.sandbox.nests() && self.gets_a_key_from_a_command() {
            // Nothing says which of the user's credentials that command reads. The model's shell still has none.
            let hidden = self.hide.iter().filter(|path| **path != socket::every_folder());
            let is_shared = |path: &PathBuf| path.starts_with("/tmp") && !path.starts_with(&self.home);
            own.extend(hidden.filter(|path| !is_shared(path)).flat_map(|path| matches(path)));
        }
        let own: Vec<_> = own.iter().map(|path| files::real(path)).collect();
        policy
            .rules
            .retain(|path, access| *access != Access::Hidden || !own.contains(path));
        let mut locked = vec![self.pi_folder.clone()];
        locked.extend(Some(self.project.join(".pi")).filter(|folder| self.trusts_project && folder.is_dir()));
        for name in PI_WRITES.into_iter().chain(self.uses_mcp.then_some(MCP_LOGINS)) {
            // A rule needs its file, and pi would begin with the same.
            let file = self.pi_folder.join(name);
            if file.symlink_metadata().is_err() {
                files::create_private(&file, "{}")?;
            }
            let file = files::real(&file);
            locked.extend(file.parent().map(Path::to_owned));
            policy.rules.insert(file, Access::Write);
        }
        if provider.is_none_or(|provider| provider.contains("bedrock")) {
            for folder in self.aws_tokens.iter().filter(|folder| folder.is_dir()) {
                policy.rules.insert(files::real(folder), Access::Write);
            }
        }
        for folder in locked
            .into_iter()
            .filter(|folder| commands.access(folder) != Access::Write)
        {
            policy.rules.insert(folder, Access::Locks);
        }
        // The user's own pi runs what is in these, so the model's shell must not have them too.
        let installs = PI_INSTALLS
            .iter()
            .map(|name| self.pi_folder.join(name))
            .filter(|_| self.sandbox.nests());
        let installs = installs.filter(|folder| fs::create_dir_all(folder).is_ok());
        let compiled = commands.scratch.iter().map(Scratch::compiled);
        policy.rules.extend(
            installs
                .chain(compiled)
                .map(|folder| (files::real(&folder), Access::Write)),
        );
        Ok(policy)
    }

    /// pi runs a value that begins with `!`.
    fn gets_a_key_from_a_command(&self) -> bool {
        let mut in_use = PI_KEYS.iter().filter(|name| self.uses_mcp || **name != MCP_SERVERS);
        in_use.any(|name| fs::read_to_string(self.pi_folder.join(name)).is_ok_and(|text| text.contains("\"!")))
    }
}

/// What to tell the user about a check that reads this copy of the project.
pub(super) fn reads_another_copy(copy: &Path) -> String {
    format!(
        "it reads {}, and not the job's tree, so it would pass whatever the job had done; name the project's files by \
         relative paths",
        copy.display()
    )
}

/// The path, or if its last name ends in `*`, each that begins so.
fn matches(path: &Path) -> Vec<PathBuf> {
    let start = path.file_name().and_then(|name| name.to_str()?.strip_suffix('*'));
    let Some((start, folder)) = start.zip(path.parent()) else {
        return vec![path.to_owned()];
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
        .collect()
}

impl Confinement {
    /// What the model may do with the path. Nothing, if it is not confined.
    pub(crate) fn access(&self, path: &Path) -> Option<Access> {
        self.decided.as_ref().map(|decided| decided.commands.access(path))
    }

    /// Whether a running pi can be given another one.
    pub(super) fn can_be_changed(&self) -> bool {
        self.decided
            .as_ref()
            .is_none_or(|decided| decided.rules.sandbox.mechanism == Mechanism::Namespaces)
    }

    /// The words that move a running pi into this one. There are none if it confines nothing.
    pub(super) fn to_move_in(&self, pid: i32) -> Result<Vec<String>> {
        self.words(|Decided { pi, .. }| Policy {
            moves: Some(pid),
            ..pi.clone()
        })
    }

    /// The words that move it out again, to where it can write nothing.
    pub(super) fn to_move_out(&self, pid: i32) -> Result<Vec<String>> {
        self.words(|Decided { commands, .. }| {
            let hidden = commands
                .rules
                .clone()
                .into_iter()
                .filter(|(_, access)| *access == Access::Hidden);
            Policy {
                rules: hidden.collect(),
                moves: Some(pid),
                ..Policy::default()
            }
        })
    }

    fn words(&self, policy: impl FnOnce(&Decided) -> Policy) -> Result<Vec<String>> {
        self.decided
            .as_ref()
            .map_or(Ok(Vec::new()), |decided| decided.rules.sandbox.words(&policy(decided)))
    }

    /// pi's own write and edit tools run in pi, so the kernel would let them do what only pi may.
    pub(super) fn is_only_pis_to_write(&self, path: &Path) -> bool {
        self.decided
            .as_ref()
            .is_some_and(|Decided { pi, commands, .. }| match commands.access(path) {
                Access::Write => false,
                Access::Hidden => true,
                _ => pi.access(path) != Access::Read,
            })
    }

    /// The same for its readers. A search reads all that lies below its path.
    pub(super) fn is_only_pis_to_read(&self, path: &Path, is_a_search: bool) -> bool {
        self.decided.as_ref().is_some_and(|Decided { pi, commands, .. }| {
            let is_pis = |path: &Path| commands.access(path) == Access::Hidden && pi.access(path) != Access::Hidden;
            is_pis(path)
                || is_a_search
                    && commands
                        .rules
                        .keys()
                        .any(|below| below.starts_with(path) && is_pis(below))
        })
    }

    /// Adds to each failed check what the sandbox refused it.
    pub(crate) fn explain_failures(&self, checks: &mut [Check], cwd: &Path) {
        for check in checks {
            let denials = denials(&check.output);
            let refusal = denials
                .iter()
                .find_map(|denial| self.explain(denial, cwd))
                .or_else(|| self.explain_read(&check.output));
            check.detail.extend(refusal.map(|refusal| format!(" ({refusal})")));
        }
    }

    /// Says so, if a command that failed has named a copy of the project that it cannot read.
    fn explain_read(&self, output: &str) -> Option<String> {
        let Decided {
            rules, other_copies, ..
        } = self.decided.as_ref()?;
        let without_ours = output.replace(&*rules.ours[0].to_string_lossy(), "");
        let named = other_copies
            .iter()
            .find(|copy| without_ours.contains(&format!("{}/", copy.display())))?;
        Some(reads_another_copy(named))
    }

    /// What to tell the user about one of [`denials`], if it was the sandbox's.
    pub(super) fn explain(&self, denial: &str, cwd: &Path) -> Option<String> {
        let Decided { rules, commands, .. } = self.decided.as_ref()?;
        self.explain_write(&commands.refused(denial, rules.sandbox.mechanism, cwd)?)
    }

    pub(super) fn explain_write(&self, path: &Path) -> Option<String> {
        let rules = &self.decided.as_ref()?.rules;
        let refused = format!("the sandbox refused a write to {}", path.display());
        if rules.ours.iter().any(|ours| path.starts_with(ours)) {
            return Some(format!("{refused}, which belongs to pi-actors or to another job"));
        }
        let git = path.ancestors().find(|folder| folder.ends_with(".git"));
        let is_too_wide = |folder: &&Path| rules.home.starts_with(folder) || rules.project.starts_with(folder);
        let entry = git
            .or(path.parent().filter(|folder| !is_too_wide(folder)))
            .unwrap_or(path);
        // A missing entry would be made as a folder.
        let first = if entry == path && !path.exists() {
            "create it, and "
        } else {
            ""
        };
        let entry = match (entry.strip_prefix(&rules.project), entry.strip_prefix(&rules.home)) {
            (Ok(inside), _) => inside.to_owned(),
            (_, Ok(inside)) => Path::new("~").join(inside),
            _ => entry.to_owned(),
        };
        Some(format!(
            "{refused}; to allow that, {first}add \"{}\" to sandbox.write",
            entry.display()
        ))
    }

    /// Once its commands have ended. Blocks.
    pub(crate) fn tidy(&self) {
        self.decided
            .iter()
            .flat_map(|decided| &decided.commands.scratch)
            .for_each(Scratch::remove);
    }
}
