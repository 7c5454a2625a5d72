//! The way into the sandbox. When this program's first argument is [`FLAG`], it applies a policy before `main` and
//! becomes the command.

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

/// The first argument that makes this program confine a command. The mechanism and the policy follow as JSON, and then
/// the command.
pub(super) const FLAG: &str = "--pi-actors-sandbox";
/// The start of the message about a policy that could not be applied.
pub(super) const SETUP_FAILED: &str = "the sandbox could not be set up: ";
/// The start of the message about a command that could not be started.
const NOT_STARTED: &str = "cannot start ";
/// The exit code when the policy cannot be applied. This code and the next two are those that `env` uses.
const EXIT_NOT_SET_UP: i32 = 125;
/// The exit code when the command's program is there, and cannot be run.
const EXIT_NOT_RUNNABLE: i32 = 126;
/// The exit code when the command's program is missing.
pub const EXIT_NOT_FOUND: i32 = 127;

/// The sandbox's own words on why it could not start its command, if that is what `stderr` holds. They are only for
/// quoting to the user: the exit code says which kind of failure it was.
pub fn could_not_start(stderr: &str) -> Option<&str> {
    stderr.trim_end().strip_prefix("pi-actors: ")?.strip_prefix(NOT_STARTED)
}

/// Sets in `variables` what a new command would have got from the sandbox. `printed` is the output of a run with
/// [`Policy::moves`], which lists those variables as JSON.
pub fn apply_printed_variables(printed: &[u8], variables: &mut Environment) -> io::Result<()> {
    for (name, value) in serde_json::from_slice::<Vec<(OsString, Option<OsString>)>>(printed)? {
        match value {
            Some(value) => variables.insert(name, value),
            None => variables.remove(&name),
        };
    }
    Ok(())
}

/// Has the loader call [`before_main`] in every program that links this crate.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(not(target_os = "linux"), unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

/// Confines and runs the command if the first argument is [`FLAG`], and then never returns. Otherwise it does nothing.
extern "C" fn before_main() {
    let arguments = arguments();
    let [_, flag, policy_json, program, rest @ ..] = &arguments[..] else {
        return;
    };
    if flag != FLAG {
        return;
    }
    let (mut command, policy) = match confine(policy_json, program) {
        Ok(confined) => confined,
        Err(cause) => fail(&format!("{SETUP_FAILED}{cause}"), EXIT_NOT_SET_UP),
    };
    if policy.moves.is_some() {
        let printed = serde_json::to_writer(io::stderr(), &Vec::from_iter(command.get_envs()));
        exit_now(printed.is_err().into());
    }
    let cause = command.args(rest).exec();
    let code = if cause.kind() == io::ErrorKind::NotFound {
        EXIT_NOT_FOUND
    } else {
        EXIT_NOT_RUNNABLE
    };
    fail(&format!("{NOT_STARTED}{}: {cause}", program.display()), code)
}

fn fail(message: &str, code: i32) -> ! {
    let _ = writeln!(io::stderr(), "pi-actors: {message}");
    exit_now(code)
}

/// Exits at once, without running the exit handlers of the program that links this crate.
fn exit_now(code: i32) -> ! {
    // SAFETY: it ends the process, and runs none of the program's code on the way.
    unsafe { libc::_exit(code) }
}

/// This process's arguments, read from `/proc` because with musl the standard library does not know them before `main`.
#[cfg(target_os = "linux")]
fn arguments() -> Vec<OsString> {
    use std::os::unix::ffi::OsStringExt;
    let all = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = all.strip_suffix(b"\0").unwrap_or(&all).split(|byte| *byte == 0);
    words.map(|word| OsString::from_vec(word.to_vec())).collect()
}

/// This process's arguments.
#[cfg(not(target_os = "linux"))]
fn arguments() -> Vec<OsString> {
    std::env::args_os().collect()
}

/// Confines this process, or the one that the policy moves, and returns the command that is to run there.
fn confine(policy_json: &OsString, program: &OsString) -> io::Result<(Command, Policy)> {
    let (mechanism, mut policy): (Mechanism, Policy) = serde_json::from_slice(policy_json.as_encoded_bytes())?;
    let mut variables = Vec::new();
    if !policy.is_inner
        && let Some(scratch) = &policy.scratch
    {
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
    crate::process::label_as_confined()?;
    // With it, tmux would look for the user's server, which starts commands outside.
    command.envs(variables).env_remove("TMUX");
    Ok((command, policy))
}

/// The path of a program that has [`BEFORE_MAIN`]. That is this program, unless the library was loaded into it at run
/// time, and then it is `pi-actors` on `PATH`.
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
