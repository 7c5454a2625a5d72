//! Results go to stdout, and everything else to stderr. A closed pipe or terminal is no reason to stop a batch.

use std::{
    io::{self, Write},
    sync::{Once, OnceLock},
};

use console::style;
use indicatif::ProgressBar;
use pi_actors::{Error, printable};
use serde::Serialize;
use serde_json::{json, ser::Formatter};

use crate::exit::Exit;

/// Prints a result on stdout, and returns false once no one is reading. The text must be printable already, since it
/// may hold our own colours.
pub(crate) fn result(text: &str) -> bool {
    arrived(writeln!(io::stdout(), "{}", text.trim_end_matches('\n')))
}

/// Whether a write to stdout succeeded. A closed pipe is no fault, and anything else that loses output, such as a full
/// disk, is reported once.
pub(crate) fn arrived(written: io::Result<()>) -> bool {
    static WARNED: Once = Once::new();
    if let Err(cause) = &written
        && cause.kind() != io::ErrorKind::BrokenPipe
    {
        WARNED.call_once(|| warn(&format!("cannot write to stdout: {cause}")));
    }
    written.is_ok()
}

/// The live board, once there is one. Notes go above it.
pub(crate) static BOARD: OnceLock<ProgressBar> = OnceLock::new();

/// Prints a line on stderr, above the live board if there is one.
pub(crate) fn note(text: &str) {
    match BOARD.get().filter(|board| !board.is_finished()) {
        Some(board) => board.println(text),
        None => {
            let _ = writeln!(io::stderr(), "{text}");
        }
    }
}

/// Takes `tracing`'s lines as notes.
pub(crate) struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        note(&printable(String::from_utf8_lossy(line).trim_end()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn warn(text: &str) {
    note(&format!(
        "{} {}",
        style("warning:").for_stderr().yellow().bold(),
        printable(text)
    ));
}

/// Prints a document on stdout, as one line of JSON.
pub(crate) fn json(document: &impl Serialize) {
    arrived(write_json(document));
}

fn write_json(document: &impl Serialize) -> io::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    document.serialize(&mut serde_json::Serializer::with_formatter(&mut stdout, TerminalSafe))?;
    writeln!(stdout)?;
    stdout.flush()
}

/// Prints an error, on stdout too if `as_json`, and returns the exit code for a refusal.
pub(crate) fn refuse(error: &Error, as_json: bool) -> Exit {
    note(&format!(
        "{} {}",
        style("error:").for_stderr().red().bold(),
        printable(&error.message)
    ));
    if as_json {
        json(&json!({"error": error}));
    }
    Exit::Refused
}

/// A JSON formatter that escapes every control character. JSON requires that only of the first 32, but a terminal obeys
/// others too.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, to: &mut W, text: &str) -> io::Result<()> {
        for part in text.split_inclusive(char::is_control) {
            match part.chars().next_back() {
                Some(last) if last.is_control() => {
                    let before = &part[..part.len() - last.len_utf8()];
                    write!(to, "{before}\\u{:04x}", u32::from(last))?;
                }
                _ => to.write_all(part.as_bytes())?,
            }
        }
        Ok(())
    }
}
