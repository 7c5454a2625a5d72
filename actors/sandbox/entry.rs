//! The way into the sandbox: what this program does, before `main`, when its first argument is the flag.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
};

use nix::libc;

use super::{Mechanism, Policy, seatbelt};
use crate::{
    model::{ErrorCode, Result},
    process::Environment,
};

pub(super) const FLAG: &str = "--pi-actors-sandbox";
pub(super) const CANNOT: &str = "the sandbox could not be set up: ";
const NOT_STARTED: &str = "cannot start ";

/// Why the sandbox could not start its command, if that is what it printed.
pub fn could_not_start(stderr: &str) -> Option<&str> {
    stderr.trim_end().strip_prefix("pi-actors: ")?.strip_prefix(NOT_STARTED)
}

/// Gives the variables what a command would have got from the sandbox, by what a move has printed.
pub fn take_variables(printed: &[u8], variables: &mut Environment) -> io::Result<()> {
    for (name, value) in serde_json::from_slice::<Vec<(OsString, Option<OsString>)>>(printed)? {
        match value {
            Some(value) => variables.insert(name, value),
            None => variables.remove(&name),
        };
    }
    Ok(())
}

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(not(target_os = "linux"), unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    let arguments = arguments();
    let [_, flag, order, program, rest @ ..] = &arguments[..] else {
        return;
    };
    if flag != FLAG {
        return;
    }
    let (said, code) = match confined(order, program) {
        Ok((command, Policy { moves: Some(_), .. })) => {
            let variables = serde_json::to_writer(io::stderr(), &Vec::from_iter(command.get_envs()));
            end(variables.is_err().into())
        }
        Ok((mut command, _)) => {
            let cause = command.args(rest).exec();
            (
                format!("{NOT_STARTED}{}: {cause}", program.display()),
                if cause.kind() == io::ErrorKind::NotFound {
                    127
                } else {
                    126
                },
            )
        }
        Err(cause) => (format!("{CANNOT}{cause}"), 125),
    };
    let _ = writeln!(io::stderr(), "pi-actors: {said}");
    end(code)
}

fn end(code: i32) -> ! {
    // SAFETY: it ends the process, and runs nothing of the host's on the way.
    unsafe { libc::_exit(code) }
}

/// With musl, the standard library does not know them yet.
#[cfg(target_os = "linux")]
fn arguments() -> Vec<OsString> {
    use std::os::unix::ffi::OsStringExt;
    let all = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = all.strip_suffix(b"\0").unwrap_or(&all).split(|byte| *byte == 0);
    words.map(|word| OsString::from_vec(word.to_vec())).collect()
}

#[cfg(not(target_os = "linux"))]
fn arguments() -> Vec<OsString> {
    std::env::args_os().collect()
}

/// Confines this process, or the one that the policy moves, and returns the command that is to run there.
fn confined(order: &OsString, program: &OsString) -> io::Result<(Command, Policy)> {
    let (mechanism, mut policy): (Mechanism, Policy) = serde_json::from_slice(order.as_encoded_bytes())?;
    let scratch = policy.scratch.clone().filter(|_| !policy.is_inner);
    let mut variables = Vec::new();
    if let Some(scratch) = scratch {
        let temp = scratch.create()?;
        // zsh keeps its here-documents there, whatever `TMPDIR` says.
        variables.extend([("TMPPREFIX", temp.join("zsh")), ("TMPDIR", temp)]);
    }
    if let Some(tree) = &policy.tree {
        variables.push(("PWD", tree.inside(&std::env::current_dir()?)));
    }
    let mut command = match mechanism {
        #[cfg(target_os = "linux")]
        Mechanism::Namespaces => {
            match policy.moves.map(nix::unistd::Pid::from_raw) {
                Some(pid) => super::namespaces::move_process(pid, &mut policy)?,
                None => super::namespaces::confine(&mut policy)?,
            }
            Command::new(program)
        }
        #[cfg(target_os = "linux")]
        Mechanism::Landlock(version) => {
            super::landlock::confine(&policy, version)?;
            Command::new(program)
        }
        _ => {
            policy.rules.retain(|path, _| path.exists());
            seatbelt::command(&policy, program)
        }
    };
    crate::process::mark_as_confined()?;
    // With it, tmux would look for the user's server, which starts commands outside.
    command.envs(variables).env_remove("TMUX");
    Ok((command, policy))
}

/// A program that has [`BEFORE_MAIN`]: this one, unless the library was loaded into it at run time.
pub(super) fn program() -> Result<PathBuf> {
    // SAFETY: both calls only write to `found`, which outlives them, and the pointer is never followed.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let is_loaded = unsafe {
        let base = |address: *const libc::c_void| {
            let mut found = std::mem::zeroed::<libc::Dl_info>();
            libc::dladdr(address, &raw mut found);
            found.dli_fbase
        };
        base(BEFORE_MAIN as *const _) != base(libc::getauxval(libc::AT_PHDR) as *const _)
    };
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let is_loaded = false;
    let found = if is_loaded {
        Ok("pi-actors".into())
    } else {
        std::env::current_exe()
    };
    found.map_err(|cause| ErrorCode::Preflight.because(format!("the sandbox cannot find this program's file: {cause}")))
}
