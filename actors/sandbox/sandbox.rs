//! Finds the mechanism that this machine has, and turns a policy into the words that go before a command.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

#[cfg(target_os = "linux")]
use crate::landlock;
use crate::{
    Access, Mechanism, MountedTree, Network, Policy, Scratch, entry,
    model::{Error, ErrorCode, Result, WantedMechanism},
};

/// A way to confine commands that is known to work on this machine.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub mechanism: Mechanism,
    /// The reason why a stronger mechanism cannot be used, if there is one.
    pub lacks: Option<String>,
    /// The executable that applies a policy, which is usually this very program.
    pub(crate) program: PathBuf,
}

/// The advice that ends every error about a sandbox that cannot be had.
const RUN_WITHOUT_ADVICE: &str = "or run without the sandbox, with --no-sandbox or sandbox.enabled = false";
/// The advice on how to get the strongest mechanism on Linux.
const ALLOW_NAMESPACES: &str = "allow user namespaces (on Ubuntu, `sysctl \
    kernel.apparmor_restrict_unprivileged_userns=0`; in Docker, `--security-opt seccomp=unconfined --security-opt \
    apparmor=unconfined`)";

impl Sandbox {
    /// Finds the wanted mechanism, or says why this machine lacks it. Each mechanism is tried only once in a process's
    /// life. Blocks.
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

    /// Tries namespaces and then Landlock, and gives the first that works.
    #[cfg(target_os = "linux")]
    fn probe() -> Result<Self> {
        let with_namespaces = Self {
            mechanism: Mechanism::Namespaces,
            lacks: None,
            program: entry::program()?,
        };
        let Err(why) = with_namespaces.works() else {
            return Ok(with_namespaces);
        };

        let lacks = format!("user namespaces cannot be used ({why})");
        let with_landlock = Self {
            mechanism: Mechanism::Landlock(landlock::version()),
            lacks: Some(lacks.clone()),
            ..with_namespaces
        };
        match with_landlock.works() {
            Ok(()) => Ok(with_landlock),
            Err(why) => Err(refusal(format!(
                "this machine has no sandbox: {lacks}, nor Landlock ({why}); {ALLOW_NAMESPACES}, {RUN_WITHOUT_ADVICE}"
            ))),
        }
    }

    /// Tries Seatbelt, the one mechanism of macOS.
    #[cfg(not(target_os = "linux"))]
    fn probe() -> Result<Self> {
        let sandbox = Self {
            mechanism: Mechanism::Seatbelt,
            lacks: None,
            program: entry::program()?,
        };
        match sandbox.works() {
            Ok(()) => Ok(sandbox),
            Err(why) => Err(refusal(format!(
                "Seatbelt cannot be used ({why}); leave the sandbox that pi-actors runs in, {RUN_WITHOUT_ADVICE}"
            ))),
        }
    }

    /// Whether a job's tree can be mounted in place of the user's checkout.
    pub fn mounts(&self) -> bool {
        self.mechanism == Mechanism::Namespaces
    }

    /// Whether a job's tree on this disk can be an overlay on a layer of shared files. The file system decides, and
    /// Docker's own, for one, allows none. `scratch` is an empty folder to try it in. Blocks.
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
        are_made && self.mounts() && self.try_policy(&policy).is_ok()
    }

    /// Tries the mechanism with an empty policy. The error says why it does not work.
    fn works(&self) -> Result<(), String> {
        self.try_policy(&Policy::default())
    }

    /// Runs an empty command under the policy. The error says why that failed.
    fn try_policy(&self, policy: &Policy) -> Result<(), String> {
        let words = self.words(policy).map_err(|error| error.message)?;
        let mut trial = std::process::Command::new(&words[0]);
        let tried = trial
            .args(&words[1..])
            .args(["/bin/sh", "-c", ":"])
            .current_dir("/")
            .env_clear()
            .output();
        let tried = tried.map_err(|cause| format!("cannot start {}: {cause}", self.program.display()))?;
        if tried.status.success() {
            return Ok(());
        }
        // The reason is only passed on to the user, without the words that every such failure begins with.
        match String::from_utf8_lossy(&tried.stderr)
            .trim()
            .rsplit(entry::SETUP_FAILED)
            .next()
        {
            Some(why) if !why.is_empty() => Err(why.to_owned()),
            _ => Err(tried.status.to_string()),
        }
    }

    /// Whether a command that is confined already can be confined further.
    pub fn nests(&self) -> bool {
        self.mechanism != Mechanism::Seatbelt
    }

    /// Describes for the user what this mechanism leaves open and namespaces would close.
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

    /// The words that go before a command to confine it. A policy that the mechanism cannot enforce is refused, and
    /// never weakened.
    pub fn words(&self, policy: &Policy) -> Result<Vec<String>> {
        let mechanism = self.mechanism;
        let advice_with = |first: &str| match &self.lacks {
            Some(lacks) => format!("{first}; or, since {lacks}, {ALLOW_NAMESPACES}; {RUN_WITHOUT_ADVICE}"),
            None => format!("{first}, {RUN_WITHOUT_ADVICE}"),
        };
        if matches!(policy.network, Network::Own { .. }) && mechanism != Mechanism::Namespaces {
            let ways = advice_with("Leave sandbox.network out");
            return Err(refusal(format!(
                "{mechanism} cannot give a job a loopback of its own. {ways}"
            )));
        }
        if matches!(mechanism, Mechanism::Landlock(_))
            && let Some((inner, outer)) = policy.protected_inside_writable()
        {
            let inner = inner.display();
            let outer = outer.display();
            let ways = advice_with("Keep sandbox.write clear of that path, and do without worker.inPlace");
            return Err(refusal(format!(
                "Landlock cannot protect {inner} inside {outer}, which jobs write to. {ways}"
            )));
        }
        let unnamable = |cause| {
            refusal(format!(
                "a path of the sandbox cannot be named ({cause}); rename it, {RUN_WITHOUT_ADVICE}"
            ))
        };
        let policy_json = serde_json::to_string(&(mechanism, policy)).map_err(unnamable)?;
        Ok(vec![
            self.program.to_string_lossy().into_owned(),
            entry::FLAG.into(),
            policy_json,
        ])
    }
}

fn refusal(message: String) -> Error {
    ErrorCode::Preflight.because(message)
}
