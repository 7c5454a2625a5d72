//! What pi itself may do beyond the job's commands, and how each of the model's shell calls loses that again.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{
    SandboxRules, VariableChanges,
    hidden::matches,
    pi_needs::{MCP_LOGINS, PI_INSTALLS, PI_KEYS, PI_WRITES},
};
use crate::{
    adapters::{
        files,
        sandbox::{Access, Network, Policy, Scratch, Substitute},
        socket,
    },
    model::Result,
    tree::View,
};

impl SandboxRules {
    /// Returns pi's policy, and the variables that it needs for that. With no provider, pi may be about to use any.
    /// Blocks.
    pub(super) fn policy_for_pi(
        &self,
        commands: &Policy,
        sockets: &BTreeSet<PathBuf>,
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
                .filter(|login| is_in_use(login.provider))
                .map(|login| login.path.clone()),
        );
        let has_a_key_command = nests && needs.gets_a_key_from_a_command();
        if has_a_key_command {
            // Nothing says which of the user's credentials that command reads. The model's shell still has none.
            let hidden = self.hide.iter().filter(|path| **path != socket::socket_folders_glob());
            let is_shared = |path: &PathBuf| path.starts_with("/tmp") && !path.starts_with(&self.home);
            own.extend(hidden.filter(|path| !is_shared(path)).flat_map(|path| matches(path)));
        }
        if has_a_key_command || nests && (needs.has_extensions || needs.trusts_project) {
            self.open_the_home_folder(&mut policy, sockets);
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
    fn open_the_home_folder(&self, policy: &mut Policy, sockets: &BTreeSet<PathBuf>) {
        let found = &self.survey;
        policy.rules.retain(|path, access| {
            let is_hidden_only_from_the_model =
                *path == self.home || sockets.contains(path) || found.settings_files.contains_key(path);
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
        let projects_folder = self.project.join(".pi");
        if needs.trusts_project && projects_folder.is_dir() {
            locked.push(projects_folder);
        }
        let mut written = PI_WRITES.to_vec();
        if needs.uses_mcp {
            written.push(MCP_LOGINS);
        }
        for name in written {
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
        if may_use_bedrock {
            writable.extend(needs.aws_tokens.iter().filter(|folder| folder.is_dir()).cloned());
        }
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
            .filter(|path| commands.access(path) == Access::Hidden)
            .collect();
        let is_covered = |path: &Path| covered.iter().any(|folder| path.starts_with(folder));
        let shared = view.mount.iter().flat_map(|mount| &mount.shared);
        shell.rules.clear();
        let in_covered_folders = commands
            .rules
            .keys()
            .filter(|path| is_covered(path) || is_covered(&commands.inside(path)));
        for path in differing.iter().copied().chain(in_covered_folders) {
            shell.rules.insert(commands.inside(path), commands.access(path));
            if shared.clone().any(|shared| path.starts_with(shared)) {
                shell.rules.insert(path.clone(), commands.access(path));
            }
        }
        shell.substitutes.clear();
        for (path, substitute) in &commands.substitutes {
            if !is_covered(path) {
                continue;
            }
            let substitute_inside = match substitute {
                Substitute::Overlay { .. } => {
                    // pi has the overlay already.
                    shell.rules.insert(commands.inside(path), Access::Write);
                    continue;
                }
                Substitute::File(file) => Substitute::File(commands.inside(file)),
                Substitute::Folder(folder) => Substitute::Folder(commands.inside(folder)),
                Substitute::Link(_) => substitute.clone(),
            };
            shell.substitutes.insert(commands.inside(path), substitute_inside);
        }
        shell
    }
}
