//! Turns signals into an orderly stop.

use std::sync::{Arc, OnceLock};

use nix::sys::signal::{SigHandler, Signal, signal};
use pi_actors::{Error, ErrorCode, Handle};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use crate::output;

/// The signals that ask us to stop.
pub(crate) fn stop_signals() -> Result<Signals, Error> {
    // SAFETY: ignoring a signal runs no code.
    let hangups = unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) };
    // `nohup` asks for a hang-up to be ignored.
    let mut wanted = vec![SIGINT, SIGTERM];
    if !matches!(hangups, Ok(SigHandler::SigIgn)) {
        wanted.push(SIGHUP);
    }
    listen(wanted)
}

/// Has the first signal shut the runtime down, and a later SIGINT kill its workers. Returns the cell in which the first
/// signal's number is noted.
pub(crate) fn stop_on_signals(handle: Handle) -> Result<Arc<OnceLock<i32>>, Error> {
    let mut signals = stop_signals()?;
    let first = Arc::new(OnceLock::new());
    let noted = Arc::clone(&first);
    std::thread::spawn(move || {
        for number in &mut signals {
            if noted.set(number).is_ok() {
                drop(handle.shutdown());
                // The note is printed on a thread of its own, since stderr may be a pipe that no one reads.
                std::thread::spawn(|| output::note("Stopping. Press Ctrl-C again to kill the workers at once."));
            } else if number == SIGINT {
                drop(handle.kill());
            }
        }
    });
    Ok(first)
}

/// Handles signals for `serve`: as `stop_on_signals` does, except that a hang-up calls `reload`.
pub(crate) fn serve_signals(handle: Handle, reload: impl Fn() + Send + 'static) -> Result<(), Error> {
    let mut signals = listen([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        let mut is_stopping = false;
        for number in &mut signals {
            match number {
                SIGHUP => reload(),
                // The replies are dropped, since this thread must stay free for the next signal.
                SIGINT if is_stopping => {
                    drop(handle.kill());
                }
                _ => {
                    is_stopping = true;
                    drop(handle.shutdown());
                }
            }
        }
    });
    Ok(())
}

fn listen(wanted: impl IntoIterator<Item = i32>) -> Result<Signals, Error> {
    // SAFETY: ignoring a signal runs no code. Past a file size limit a write then fails, as on a full disk.
    let _ = unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) };
    Signals::new(wanted).map_err(|cause| Error::new(ErrorCode::Io, format!("cannot listen for signals: {cause}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_size_limit_does_not_kill_whoever_listens_for_signals() {
        listen(std::iter::empty()).unwrap();
        // SAFETY: ignoring a signal runs no code.
        let before = unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) };
        assert!(matches!(before, Ok(SigHandler::SigIgn)));
    }
}
