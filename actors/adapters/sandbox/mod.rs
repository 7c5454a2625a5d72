//! Has the kernel confine a command: a policy in, the words that go before the command out.
//!
//! Those words start this very program again, which applies the policy before `main` and then becomes the command. So
//! there is nothing to install, a host that embeds the library needs no code for it, and the command keeps the process
//! id, the signals and the mark that we gave it.

mod caches;
mod entry;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod namespaces;
mod policy;
mod refusals;
mod scratch;
mod seatbelt;

use std::{path::PathBuf, sync::LazyLock};

pub(crate) use entry::{could_not_start, take_variables};
pub(crate) use policy::{Access, Mechanism, Policy};
pub(crate) use refusals::denials;
pub(crate) use scratch::Scratch;

use crate::model::{Error, ErrorCode, Result};

/// The best way to confine a command that this machine has.
#[derive(Clone, Debug)]
pub(crate) struct Sandbox {
    pub mechanism: Mechanism,
    /// Why it is not a better one.
    pub lacks: Option<String>,
    program: PathBuf,
}

const WITHOUT: &str = "or run without the sandbox, with --no-sandbox or sandbox.enabled = false";
pub(crate) const ALLOW_NAMESPACES: &str = "allow user namespaces (on Ubuntu, `sysctl \
    kernel.apparmor_restrict_unprivileged_userns=0`; in Docker, `--security-opt seccomp=unconfined --security-opt \
    apparmor=unconfined`)";

impl Sandbox {
    /// It is tried once in a process's life. Blocks.
    pub(crate) fn find() -> Result<Self> {
        static FOUND: LazyLock<Result<Sandbox>> = LazyLock::new(Sandbox::probe);
        FOUND.clone()
    }

    #[cfg(target_os = "linux")]
    fn probe() -> Result<Self> {
        let first = Self { mechanism: Mechanism::Namespaces, lacks: None, program: entry::program()? };
        let Err(why) = first.works() else { return Ok(first) };
        let lacks = format!("user namespaces cannot be used ({why})");
        let second = Self { mechanism: Mechanism::Landlock(landlock::version()), lacks: Some(lacks.clone()), ..first };
        second.works().map(|()| second).map_err(|why| {
            refusal(format!(
                "this machine has no sandbox: {lacks}, nor Landlock ({why}); {ALLOW_NAMESPACES}, {WITHOUT}"
            ))
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn probe() -> Result<Self> {
        let only = Self { mechanism: Mechanism::Seatbelt, lacks: None, program: entry::program()? };
        only.works().map(|()| only).map_err(|why| {
            refusal(format!("Seatbelt cannot be used ({why}); leave the sandbox that pi-actors runs in, {WITHOUT}"))
        })
    }

    fn works(&self) -> Result<(), String> {
        let words = self.words(&Policy::default()).map_err(|error| error.message)?;
        let mut trial = std::process::Command::new(&words[0]);
        let tried = trial.args(&words[1..]).args(["/bin/sh", "-c", ":"]).current_dir("/").env_clear().output();
        let tried = tried.map_err(|cause| format!("cannot start {}: {cause}", self.program.display()))?;
        let said = String::from_utf8_lossy(&tried.stderr);
        let why = said.trim().rsplit(entry::CANNOT).next().filter(|why| !why.is_empty());
        if tried.status.success() { Ok(()) } else { Err(why.map_or(tried.status.to_string(), str::to_owned)) }
    }

    /// Whether a command that is confined already can be confined further.
    pub(crate) fn nests(&self) -> bool {
        self.mechanism != Mechanism::Seatbelt
    }

    /// What goes before a command. A policy that the mechanism cannot enforce is refused, and never weakened.
    pub(crate) fn words(&self, policy: &Policy) -> Result<Vec<String>> {
        let mechanism = self.mechanism;
        let ways_on = |first: &str| match &self.lacks {
            Some(lacks) => format!("{first}; or, since {lacks}, {ALLOW_NAMESPACES}; {WITHOUT}"),
            None => format!("{first}, {WITHOUT}"),
        };
        if !policy.network && mechanism != Mechanism::Namespaces {
            let ways = ways_on("Leave sandbox.network out");
            return Err(refusal(format!("{mechanism} cannot give a job a loopback of its own. {ways}")));
        }
        if let Some((inner, outer)) =
            policy.kept_inside_writable().filter(|_| matches!(mechanism, Mechanism::Landlock(_)))
        {
            let (inner, outer) = (inner.display(), outer.display());
            let ways = ways_on("Run a queue, with --branch NAME, and keep sandbox.write clear of that path");
            return Err(refusal(format!(
                "Landlock cannot protect {inner} inside {outer}, which jobs write to. {ways}"
            )));
        }
        let unnamable =
            |cause| refusal(format!("a path of the sandbox cannot be named ({cause}); rename it, {WITHOUT}"));
        let order = serde_json::to_string(&(mechanism, policy)).map_err(unnamable)?;
        Ok(vec![self.program.to_string_lossy().into_owned(), entry::FLAG.into(), order])
    }
}

fn refusal(message: String) -> Error {
    ErrorCode::Preflight.because(message)
}

#[cfg(all(test, target_os = "linux"))]
mod tests;
