//! Starts a process on Linux without copying our memory.
//!
//! The standard library forks if anything is to be done before exec. A fork copies the page tables, and we then take a
//! fault for each page that we write, so every start would cost more the larger the plan. `posix_spawn` shares the
//! memory, but can set neither a limit nor the signal for a parent's death. This module does what `posix_spawn` does, and
//! those two things as well.
//!
//! The difference is large. Starting `/bin/true` from a C program took 3.4 ms of CPU with `fork` when the parent held
//! 20 MiB, 7.1 ms at 100 MiB and 11.9 ms at 400 MiB, and under 1 ms with `vfork` at each size (means of 100 starts).
//! Every job starts git many times.

use std::{
    ffi::{CString, OsStr, c_char},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::PathBuf,
    ptr,
};

use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, clone},
    sys::signal::{SigSet, SigmaskHow},
    unistd::{Pid, setsid},
};

use super::{start::Start, system, wait::reap};

/// The size of the child's stack. Room is added for a copy of the list of words, which the C library makes there for a
/// script with no `#!`.
const STACK: usize = 64 << 10;
/// The folders that the C library searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Starts a process in a session of its own. The process gets SIGTERM when the calling *thread* ends. Blocks.
pub(super) fn spawn(start: Start) -> io::Result<Pid> {
    let Start {
        program,
        arguments,
        cwd,
        env,
        tag,
        streams: [stdin, stdout, stderr],
        in_a_terminal,
    } = start;
    let text = |text: &OsStr| CString::new(text.as_bytes());
    let candidates = candidates(
        &program,
        env.get(OsStr::new("PATH")).map_or(DEFAULT_PATH.as_ref(), |path| path),
    );
    let candidates = candidates
        .iter()
        .map(|place| text(place.as_os_str()))
        .collect::<Result<Vec<_>, _>>()?;
    let words = [&program]
        .into_iter()
        .chain(&arguments)
        .map(|word| text(word))
        .collect::<Result<Vec<_>, _>>()?;
    let variables = env
        .iter()
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let variables = variables.collect::<Result<Vec<_>, _>>()?;
    let mut stack = vec![0; STACK + size_of::<usize>() * words.len()];
    let exec = Exec {
        candidates,
        words: pointers(&words),
        variables: pointers(&variables),
        cwd: text(cwd.as_os_str())?,
        // A copy is never 0, 1 or 2, so putting one in place cannot close another.
        streams: [stdin.try_clone()?, stdout.try_clone()?, stderr.try_clone()?],
        stamp: tag.stamp(),
        in_a_terminal,
        // A handler of ours must not run in the child, where it would work on our memory.
        mask: SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?,
    };
    let mut failure = None;
    let child = Box::new(|| {
        failure = exec.run().err();
        127
    });
    // SAFETY: this thread stands still until the child has left our memory. The child has a stack of its own, and
    // makes system calls only; it neither allocates nor locks.
    let child = unsafe {
        clone(
            child,
            &mut stack,
            CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK,
            Some(libc::SIGCHLD),
        )
    };
    exec.mask
        .thread_set_mask()
        .expect("it was this thread's mask a moment ago");
    let child = child?;
    let Some(failure) = failure else { return Ok(child) };
    let _ = reap(child);
    Err(failure)
}

/// The paths at which the program may be, in order. Each has a slash, so the C library does not search our own `PATH`.
fn candidates(program: &OsStr, path: &OsStr) -> Vec<PathBuf> {
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return vec![program.into()];
    }
    let named = |folder: PathBuf| {
        if folder.as_os_str().is_empty() {
            ".".into()
        } else {
            folder
        }
    };
    std::env::split_paths(path)
        .map(|folder| named(folder).join(program))
        .collect()
}

/// The list of C strings that exec takes, which ends in a null.
fn pointers(texts: &[CString]) -> Vec<*const c_char> {
    texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect()
}

/// All that the child needs before exec. It is prepared beforehand, since the child may not allocate.
struct Exec {
    /// The paths at which the program may be, in order.
    candidates: Vec<CString>,
    words: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    cwd: CString,
    streams: [OwnedFd; 3],
    /// The child's tag as a number, by which a sweep later finds the child and its descendants.
    stamp: u64,
    in_a_terminal: bool,
    /// The signal mask that the calling thread had before it blocked all signals. The program starts with it.
    mask: SigSet,
}

impl Exec {
    /// Sets the child up and executes the program. This runs in the child, and returns only if it fails.
    fn run(&self) -> io::Result<()> {
        setsid()?;
        // SAFETY: the only pointer is to a text that outlives the call.
        unsafe {
            for (stream, number) in self.streams.iter().zip(0..) {
                Errno::result(libc::dup2(stream.as_raw_fd(), number))?;
            }
            Errno::result(libc::chdir(self.cwd.as_ptr()))?;
            if self.in_a_terminal {
                Errno::result(libc::ioctl(0, libc::TIOCSCTTY as _, 0))?;
            }
        }
        system::prepare_child(self.stamp)?;
        reset_signal_handlers();
        self.mask.thread_set_mask()?;
        let mut failure = Errno::ENOENT;
        for place in &self.candidates {
            // SAFETY: both lists end in a null, and their texts outlive the call.
            unsafe { libc::execvpe(place.as_ptr(), self.words.as_ptr(), self.variables.as_ptr()) };
            match Errno::last() {
                Errno::ENOENT | Errno::ENOTDIR | Errno::ESTALE | Errno::ENODEV | Errno::ETIMEDOUT => {}
                Errno::EACCES => failure = Errno::EACCES,
                other => return Err(other.into()),
            }
        }
        Err(failure.into())
    }
}

/// Resets each signal that has a handler. An ignored signal stays ignored, except SIGPIPE, which Rust ignores for its
/// own sake.
fn reset_signal_handlers() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the calls only use `action`, which is plain data, and the child's table of handlers is its own.
        unsafe {
            let mut action = std::mem::zeroed::<libc::sigaction>();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            if signal == libc::SIGPIPE || ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
    }
}
