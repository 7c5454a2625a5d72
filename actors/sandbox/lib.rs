//! Has the kernel confine a command: a policy in, the words that go before the command out.
//!
//! Those words start this very program again, which applies the policy before `main` and then becomes the command. So
//! there is nothing to install, a host that embeds the library needs no code for it, and the command keeps the process
//! id, the signals and the mark that we gave it.

mod blocking;
mod entry;
pub mod files;
#[cfg(target_os = "linux")]
pub mod keeper;
#[cfg(target_os = "linux")]
mod landlock;
mod mounted_tree;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod namespaces;
mod policy;
pub mod process;
mod refusals;
mod scratch;
mod seatbelt;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub use blocking::blocking;
pub use entry::{could_not_start, take_variables};
pub use mounted_tree::MountedTree;
use pi_actors_model as model;
pub use policy::{Access, Mechanism, Network, Policy, Substitute};
pub use refusals::{Denial, denials};
pub use scratch::Scratch;

use crate::model::{Error, ErrorCode, Result, WantedMechanism};

/// The best way to confine a command that this machine has.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub mechanism: Mechanism,
    /// Why it is not a better one.
    pub lacks: Option<String>,
    program: PathBuf,
}

const WITHOUT: &str = "or run without the sandbox, with --no-sandbox or sandbox.enabled = false";
const ALLOW_NAMESPACES: &str = "allow user namespaces (on Ubuntu, `sysctl \
    kernel.apparmor_restrict_unprivileged_userns=0`; in Docker, `--security-opt seccomp=unconfined --security-opt \
    apparmor=unconfined`)";

impl Sandbox {
    /// The mechanism that is wanted, if this machine has it. The best one is tried once in a process's life. Blocks.
    pub fn find(wanted: WantedMechanism) -> Result<Self> {
        static BEST: LazyLock<Result<Sandbox>> = LazyLock::new(Sandbox::probe);
        let best = BEST.clone()?;
        match (wanted, best.mechanism) {
            (WantedMechanism::Auto, _)
            | (WantedMechanism::Namespaces, Mechanism::Namespaces)
            | (WantedMechanism::Landlock, Mechanism::Landlock(_))
            | (WantedMechanism::Seatbelt, Mechanism::Seatbelt) => Ok(best),
            #[cfg(target_os = "linux")]
            (WantedMechanism::Landlock, _) => {
                static LANDLOCK: LazyLock<Result<Sandbox>> = LazyLock::new(Sandbox::probe_landlock);
                LANDLOCK.clone()
            }
            _ => {
                let why = best.lacks.map(|lacks| format!(" ({lacks})")).unwrap_or_default();
                Err(refusal(format!(
                    "sandbox.mechanism: this machine does not have {wanted}{why}; leave the key out"
                )))
            }
        }
    }

    #[cfg(target_os = "linux")]
    fn probe_landlock() -> Result<Self> {
        let sandbox = Self {
            mechanism: Mechanism::Landlock(landlock::version()),
            lacks: None,
            program: entry::program()?,
        };
        match sandbox.works() {
            Ok(()) => Ok(sandbox),
            Err(why) => Err(refusal(format!(
                "sandbox.mechanism: this machine does not have landlock ({why}); leave the key out"
            ))),
        }
    }

    #[cfg(target_os = "linux")]
    fn probe() -> Result<Self> {
        let first = Self {
            mechanism: Mechanism::Namespaces,
            lacks: None,
            program: entry::program()?,
        };
        let Err(why) = first.works() else { return Ok(first) };
        let lacks = format!("user namespaces cannot be used ({why})");
        let second = Self {
            mechanism: Mechanism::Landlock(landlock::version()),
            lacks: Some(lacks.clone()),
            ..first
        };
        second.works().map(|()| second).map_err(|why| {
            refusal(format!(
                "this machine has no sandbox: {lacks}, nor Landlock ({why}); {ALLOW_NAMESPACES}, {WITHOUT}"
            ))
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn probe() -> Result<Self> {
        let only = Self {
            mechanism: Mechanism::Seatbelt,
            lacks: None,
            program: entry::program()?,
        };
        only.works().map(|()| only).map_err(|why| {
            refusal(format!(
                "Seatbelt cannot be used ({why}); leave the sandbox that pi-actors runs in, {WITHOUT}"
            ))
        })
    }

    /// Whether a job's tree can be mounted in place of the user's checkout.
    pub fn mounts(&self) -> bool {
        self.mechanism == Mechanism::Namespaces
    }

    /// Whether a tree in this empty folder could lie over a layer. The file system decides: Docker's own, for one, cannot.
    /// Blocks.
    pub fn can_overlay_in(&self, scratch: &Path) -> bool {
        let [folder, checkout, layer, yours] = ["tree", "checkout", "layer", "yours"].map(|name| scratch.join(name));
        let are_made = [&folder, &checkout, &layer, &yours]
            .into_iter()
            .all(|made| std::fs::create_dir(made).is_ok());
        let rules = [(folder.clone(), Access::Write)].into();
        let tree = MountedTree {
            folder,
            checkout,
            aside: yours.join("checkout"),
            layer: Some(layer),
            shared: Vec::new(),
        };
        let scratch = Scratch {
            temp: scratch.join("temp/attempt"),
            caches: Some(scratch.join("caches")),
        };
        let policy = Policy {
            rules,
            tree: Some(tree),
            scratch: Some(scratch),
            ..Policy::default()
        };
        are_made && self.mounts() && self.runs(&policy).is_ok()
    }

    fn works(&self) -> Result<(), String> {
        self.runs(&Policy::default())
    }

    fn runs(&self, policy: &Policy) -> Result<(), String> {
        let words = self.words(policy).map_err(|error| error.message)?;
        let mut trial = std::process::Command::new(&words[0]);
        let tried = trial
            .args(&words[1..])
            .args(["/bin/sh", "-c", ":"])
            .current_dir("/")
            .env_clear()
            .output();
        let tried = tried.map_err(|cause| format!("cannot start {}: {cause}", self.program.display()))?;
        let said = String::from_utf8_lossy(&tried.stderr);
        let why = said.trim().rsplit(entry::CANNOT).next().filter(|why| !why.is_empty());
        if tried.status.success() {
            Ok(())
        } else {
            Err(why.map_or(tried.status.to_string(), str::to_owned))
        }
    }

    /// Whether a command that is confined already can be confined further.
    pub fn nests(&self) -> bool {
        self.mechanism != Mechanism::Seatbelt
    }

    /// What this mechanism leaves open that namespaces close, in words.
    pub fn gaps(&self) -> Vec<&'static str> {
        let mut gaps = Vec::new();
        if self.mounts() {
            return gaps;
        }
        gaps.push("jobs share this machine's loopback, so two cannot serve on one port");
        match self.mechanism {
            #[cfg(target_os = "linux")]
            Mechanism::Landlock(version) => gaps.extend(landlock::gaps(version)),
            _ => gaps.extend([
                "the model's shell has pi's rights: it can read pi's login, and reach other hosts without the proxy",
                "a server of another user, or one that starts after a command has, can be reached",
            ]),
        }
        gaps
    }

    /// What goes before a command. A policy that the mechanism cannot enforce is refused, and never weakened.
    pub fn words(&self, policy: &Policy) -> Result<Vec<String>> {
        let mechanism = self.mechanism;
        let ways_on = |first: &str| match &self.lacks {
            Some(lacks) => format!("{first}; or, since {lacks}, {ALLOW_NAMESPACES}; {WITHOUT}"),
            None => format!("{first}, {WITHOUT}"),
        };
        if matches!(policy.network, Network::Own { .. }) && mechanism != Mechanism::Namespaces {
            let ways = ways_on("Leave sandbox.network out");
            return Err(refusal(format!(
                "{mechanism} cannot give a job a loopback of its own. {ways}"
            )));
        }
        if let Some((inner, outer)) = policy
            .kept_inside_writable()
            .filter(|_| matches!(mechanism, Mechanism::Landlock(_)))
        {
            let (inner, outer) = (inner.display(), outer.display());
            let ways = ways_on("Keep sandbox.write clear of that path, and do without worker.inPlace");
            return Err(refusal(format!(
                "Landlock cannot protect {inner} inside {outer}, which jobs write to. {ways}"
            )));
        }
        let unnamable = |cause| {
            refusal(format!(
                "a path of the sandbox cannot be named ({cause}); rename it, {WITHOUT}"
            ))
        };
        let order = serde_json::to_string(&(mechanism, policy)).map_err(unnamable)?;
        Ok(vec![
            self.program.to_string_lossy().into_owned(),
            entry::FLAG.into(),
            order,
        ])
    }
}

fn refusal(message: String) -> Error {
    ErrorCode::Preflight.because(message)
}

#[cfg(all(test, target_os = "linux"))]
mod tests;

/// How the name of each folder with one of our own sockets begins.
pub const SOCKET_FOLDER_PREFIX: &str = "pi-actors-socket-";

/// Whether the folder holds one of our own sockets.
pub fn is_our_socket_folder(folder: &Path) -> bool {
    folder
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(SOCKET_FOLDER_PREFIX))
}
