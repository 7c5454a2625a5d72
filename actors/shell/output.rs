//! What a shell job has written: its log, and the part that the model has not read.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use memchr::memmem;
use tokio::time::Instant;

use crate::{adapters::process::HeadTailBuffer, watcher::strip_terminal_codes};

const LONGEST_LOG: usize = 16 << 20;
/// How the last line of a log begins. The job's exit code follows it.
pub(super) const EXIT_MARK: &str = "__EXEC_EXIT__:";

/// One job's log, and its unread output.
pub(super) struct Output {
    /// The open log. It is `None` once the exit line has been written.
    log: Option<File>,
    /// How many bytes the log has.
    logged: usize,
    /// The log's last bytes.
    recent: Vec<u8>,
    unread: HeadTailBuffer<{ 8 << 10 }, { 24 << 10 }>,
    /// Whether the log has stopped taking output, because it is full or cannot be written.
    pub truncated: bool,
    /// When the job last wrote something.
    pub last_at: Instant,
}

impl Output {
    pub(super) fn create(log: &Path) -> io::Result<Self> {
        let log = Some(File::create(log)?);
        Ok(Self {
            log,
            logged: 0,
            recent: Vec::new(),
            unread: HeadTailBuffer::default(),
            truncated: false,
            last_at: Instant::now(),
        })
    }

    /// Adds output to the unread part, and to the log unless that has been cut.
    pub(super) fn add(&mut self, chunk: &[u8]) {
        let Some(log) = &mut self.log else { return };
        self.unread.add(chunk);
        self.last_at = Instant::now();
        if self.truncated {
            return;
        }
        // Only we write the exit line. One in the job's own output gets a space before its colon.
        let known = self.recent.len();
        let mut all = [&self.recent, chunk].concat();
        let colons: Vec<_> = memmem::find_iter(&all, EXIT_MARK)
            .map(|start| start + EXIT_MARK.len() - 1)
            .collect();
        for colon in colons.into_iter().rev() {
            all.insert(colon, b' ');
        }
        let end = all.len().min(known + LONGEST_LOG - self.logged);
        self.truncated = log.write_all(&all[known..end]).is_err() || end < all.len();
        self.logged += end - known;
        self.recent = all[end.saturating_sub(EXIT_MARK.len())..end].to_vec();
    }

    /// Writes the exit line, and closes the log.
    pub(super) fn end(&mut self, code: i32) {
        let line_break = if self.recent.last().is_some_and(|last| *last != b'\n') {
            "\n"
        } else {
            ""
        };
        let cut = if self.truncated {
            "[The log was cut here.]\n"
        } else {
            ""
        };
        let ending = format!("{line_break}{cut}{EXIT_MARK}{code}\n");
        if let Some(mut log) = self.log.take()
            && let Err(error) = log.write_all(ending.as_bytes())
        {
            tracing::warn!(%error, "a shell job's log has no exit line");
        }
    }

    /// The unread output as text, which stays unread.
    pub(super) fn peek(&self) -> String {
        text(&self.unread.bytes())
    }

    /// Takes the unread output as text.
    pub(super) fn take(&mut self) -> String {
        let mut bytes = std::mem::take(&mut self.unread).bytes();
        // Half a character waits for its other half.
        let broken = bytes.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        if self.log.is_some() {
            self.unread.add(&bytes.split_off(bytes.len() - broken));
        }
        text(&bytes)
    }
}

/// Output as the model gets it: with no colour codes, and with plain line breaks.
fn text(bytes: &[u8]) -> String {
    strip_terminal_codes(bytes).replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(chunks: &[&[u8]]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut output = Output::create(file.path()).unwrap();
        for chunk in chunks.iter() {
            output.add(chunk);
        }
        output.end(3);
        output.add(b"late");
        std::fs::read_to_string(file).unwrap()
    }

    #[test]
    fn only_the_real_exit_line_is_in_the_log() {
        assert_eq!(
            log_of(&[b"__EXEC_EX", b"IT__", b":0\nno break"]),
            "__EXEC_EXIT__ :0\nno break\n__EXEC_EXIT__:3\n"
        );
    }

    #[test]
    fn a_log_that_was_cut_still_ends_with_the_exit_line() {
        let log = log_of(&[&vec![b'x'; LONGEST_LOG - 1], b"yyy", b"zzz"]);
        assert_eq!(
            &log[LONGEST_LOG - 2..],
            "xy\n[The log was cut here.]\n__EXEC_EXIT__:3\n"
        );
    }

    #[test]
    fn a_character_that_comes_in_halves_is_read_whole() {
        let mut output = Output::create("/dev/null".as_ref()).unwrap();
        output.add(b"caf\xc3");
        assert_eq!(output.take(), "caf");
        output.add(b"\xa9\r\n");
        assert_eq!(output.take(), "é\n");
    }
}
