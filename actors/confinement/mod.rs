//! Decides what pi, the model's shell and the plan's commands may each read, write and reach.
//!
//! A batch [surveys](MachineSurvey) the machine and the project once. [`SandboxRules`] joins that with the settings,
//! and makes a [`Confinement`] for each attempt and each run of a queue's checks.
//!
//! pi needs more than the model should have: its login, which it refreshes, and the network. So where the mechanism
//! allows it, each of the model's shell calls is confined a second time, as the plan's commands are.

mod command_policy;
mod environment;
mod explain;
mod filters;
mod hidden;
mod home;
mod network;
mod pi_needs;
mod pi_policy;
mod rules;
mod shown;
mod survey;
mod tool_paths;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use environment::{JobEnvironment, VariableChanges};
pub(crate) use explain::{Refusal, reads_another_copy};
pub(crate) use home::own_home;
pub(crate) use rules::{Place, SandboxRules};
pub(crate) use survey::MachineSurvey;

use crate::{
    adapters::{
        listeners,
        process::ProcessTag,
        sandbox::{Access, Mechanism, Network, Policy, Scratch},
    },
    model::Result,
    proxy::ProxyHandle,
};

/// The sandbox of one attempt, or of one run of a queue's checks. The default one confines nothing. It is cheap to
/// clone, and its proxy ends with the last copy.
#[derive(Clone, Default)]
pub(crate) struct Confinement(Option<Arc<Decided>>);

/// The policies, the variables and the proxy of a confinement whose sandbox is on.
struct Decided {
    rules: SandboxRules,
    pi: Policy,
    shell: Policy,
    commands: Policy,
    /// The variables that point pi to the job's caches.
    pi_variables: VariableChanges,
    /// The variables that point the shell and the commands to the job's home folder and to its proxy.
    variables: VariableChanges,
    /// The job's side of the home folder, as it lies on disk.
    own_home: PathBuf,
    /// The copies of the project's sources that commands cannot read.
    other_copies: Vec<PathBuf>,
    proxy: Option<ProxyHandle>,
}

/// Who is to be confined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConfinedProcess {
    Pi,
    /// A shell call of the model's, which starts inside pi's sandbox.
    Shell,
    /// The plan's commands, such as its checks.
    Commands,
}

impl Confinement {
    /// The prefix that runs a command in the sandbox, which is empty if there is nothing to confine. Blocks if
    /// [`Confinement::needs_port_scan`].
    pub(crate) fn words(&self, who: ConfinedProcess, tag: &ProcessTag) -> Result<Vec<String>> {
        let Some(decided) = &self.0 else { return Ok(Vec::new()) };
        let sandbox = decided.rules.sandbox();
        let mut policy = match who {
            ConfinedProcess::Pi => decided.pi.clone(),
            ConfinedProcess::Shell if !sandbox.nests() => return Ok(Vec::new()),
            ConfinedProcess::Shell => decided.shell.clone(),
            ConfinedProcess::Commands => decided.commands.clone(),
        };
        if let Network::Shared { refused, allowed } = &mut policy.network {
            // Whatever listens now and is not the job's own is the user's, or another job's.
            let listening = listeners::ports(std::slice::from_ref(tag));
            *refused = listening.into_iter().filter(|port| !allowed.contains(port)).collect();
        }
        let mut words = sandbox.words(&policy)?;
        // This program may itself be installed in the project.
        if who == ConfinedProcess::Shell {
            words[0] = decided
                .commands
                .inside(Path::new(&words[0]))
                .to_string_lossy()
                .into_owned();
        }
        Ok(words)
    }

    /// Whether jobs share the machine's loopback, so that each command needs a fresh list of the ports to close.
    pub(crate) fn needs_port_scan(&self) -> bool {
        let decided = self.0.as_ref();
        decided.is_some_and(|decided| matches!(decided.commands.network, Network::Shared { .. }))
    }

    /// The changes that the sandbox needs to the environment of `who`.
    pub(crate) fn variables(&self, who: ConfinedProcess) -> VariableChanges {
        match &self.0 {
            Some(decided) if who == ConfinedProcess::Pi => decided.pi_variables.clone(),
            Some(decided) => decided.variables.clone(),
            None => VariableChanges::default(),
        }
    }

    /// What the model may do with the path, or `None` if it is not confined.
    pub(crate) fn access(&self, path: &Path) -> Option<Access> {
        self.0.as_ref().map(|decided| decided.commands.access(path))
    }

    /// Whether a running pi can be moved from this confinement to another.
    pub(crate) fn can_move_running_pi(&self) -> bool {
        let decided = self.0.as_ref();
        decided.is_none_or(|decided| decided.rules.sandbox().mechanism == Mechanism::Namespaces)
    }

    /// The command that moves a running pi into this confinement. It is empty if the sandbox is off.
    pub(crate) fn move_in_command(&self, pid: i32) -> Result<Vec<String>> {
        let Some(decided) = &self.0 else { return Ok(Vec::new()) };
        decided.rules.sandbox().words(&Policy {
            moves: Some(pid),
            ..decided.pi.clone()
        })
    }

    /// The command that moves a running pi out of this confinement, to where it can write nothing.
    pub(crate) fn move_out_command(&self, pid: i32) -> Result<Vec<String>> {
        let Some(decided) = &self.0 else { return Ok(Vec::new()) };
        let mut rules = decided.commands.rules.clone();
        rules.retain(|_, access| *access == Access::Hidden);
        decided.rules.sandbox().words(&Policy {
            rules: rules::without_redundant_hides(rules),
            moves: Some(pid),
            ..Policy::default()
        })
    }

    /// Whether the model must be refused a write to the path that the kernel may allow. pi's write and edit tools run
    /// inside pi, so they have pi's access, which is wider than the model's.
    pub(crate) fn refuses_model_write(&self, path: &Path) -> bool {
        let Some(Decided { pi, commands, .. }) = self.0.as_deref() else {
            return false;
        };
        match commands.access(path) {
            Access::Write => false,
            Access::Hidden => true,
            _ => pi.access(path) != Access::Read || pi.substitutes.keys().any(|above| path.starts_with(above)),
        }
    }

    /// Whether the path is one that pi may read and the model may not, so that pi's reading tools must refuse it. A
    /// search reads all that lies below its path.
    pub(crate) fn refuses_model_read(&self, path: &Path, is_a_search: bool) -> bool {
        let Some(Decided { pi, commands, .. }) = self.0.as_deref() else {
            return false;
        };
        let is_only_for_pi = |path: &Path| commands.access(path) == Access::Hidden && pi.access(path) != Access::Hidden;
        let mut below = commands
            .rules
            .keys()
            .chain(pi.rules.keys())
            .filter(|below| below.starts_with(path));
        is_only_for_pi(path) || is_a_search && below.any(|below| is_only_for_pi(below))
    }

    /// Removes the confinement's temporary files. Call it once its commands have ended. Blocks.
    pub(crate) fn tidy(&self) {
        if let Some(scratch) = self.0.as_ref().and_then(|decided| decided.commands.scratch.as_ref()) {
            Scratch::remove(scratch);
        }
    }
}
