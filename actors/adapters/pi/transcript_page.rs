//! Reads a part of a pi session file, at a cost that does not depend on the size of the rest.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::Path,
};

use super::transcript::{TranscriptEntry, entries_of_line};

const BLOCK_SIZE: u64 = 64 * 1024;

/// The entries of some whole lines of a session file.
#[derive(Debug, PartialEq, Eq)]
pub struct TranscriptPage {
    pub entries: Vec<TranscriptEntry>,
    /// The offset of the first of those lines.
    pub start: u64,
    /// The offset just after the last of them.
    pub end: u64,
}

impl TranscriptPage {
    /// Reads the last whole lines before the offset, until they hold `wanted` entries or the file's start is reached.
    /// An offset past the file's end stands for its end.
    pub fn before(path: &Path, offset: u64, wanted: usize) -> io::Result<Self> {
        let file = File::open(path)?;
        let end = start_of_line(&file, offset.min(file.metadata()?.len()))?;
        let mut start = end;
        let mut newest_first = Vec::new();
        while start > 0 && newest_first.len() < wanted {
            let line_start = start_of_line(&file, start - 1)?;
            let mut line = vec![0; (start - line_start) as usize];
            file.read_exact_at(&mut line, line_start)?;
            newest_first.extend(entries_of_line(&line).into_iter().rev());
            start = line_start;
        }
        newest_first.reverse();
        Ok(Self {
            entries: newest_first,
            start,
            end,
        })
    }

    /// Reads whole lines from the offset on, until they hold `wanted` entries or there are no more.
    pub fn after(path: &Path, offset: u64, wanted: usize) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        file.seek(SeekFrom::Start(offset))?;
        let mut page = Self {
            entries: Vec::new(),
            start: offset,
            end: offset,
        };
        let mut line = Vec::new();
        while page.entries.len() < wanted && file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            page.entries.extend(entries_of_line(&line));
            page.end += line.len() as u64;
            line.clear();
        }
        Ok(page)
    }
}

/// The offset just after the last newline before `offset`, or 0 if there is none.
fn start_of_line(file: &File, mut offset: u64) -> io::Result<u64> {
    while offset > 0 {
        let block_start = offset.saturating_sub(BLOCK_SIZE);
        let mut block = vec![0; (offset - block_start) as usize];
        file.read_exact_at(&mut block, block_start)?;
        if let Some(newline) = memchr::memrchr(b'\n', &block) {
            return Ok(block_start + newline as u64 + 1);
        }
        offset = block_start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> String {
        format!(
            "{}\n",
            serde_json::json!({"message": {"role": "user", "content": text}})
        )
    }

    fn prompts(texts: &[&str]) -> Vec<TranscriptEntry> {
        texts
            .iter()
            .map(|text| TranscriptEntry::Prompt((*text).into()))
            .collect()
    }

    #[test]
    fn pages_join_up_in_both_directions_and_leave_a_line_that_is_still_being_written() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let long = "b".repeat(3 * BLOCK_SIZE as usize);
        let whole_lines = [line("a"), line(&long), "torn\n".into(), line("c")].concat();
        std::fs::write(&file, format!("{whole_lines}{}", &line("d")[..10])).unwrap();

        let last = TranscriptPage::before(file.path(), u64::MAX, 2).unwrap();
        assert_eq!(last.entries, prompts(&[&long, "c"]));
        let first = TranscriptPage::before(file.path(), last.start, 2).unwrap();
        assert_eq!((first.entries, first.start), (prompts(&["a"]), 0));
        assert_eq!(TranscriptPage::after(file.path(), last.end, 2).unwrap().end, last.end);

        std::fs::write(&file, [whole_lines, line("d"), line("e")].concat()).unwrap();
        let added = TranscriptPage::after(file.path(), last.end, 1).unwrap();
        assert_eq!(added.entries, prompts(&["d"]));
        let rest = TranscriptPage::after(file.path(), added.end, 5).unwrap();
        assert_eq!(rest.entries, prompts(&["e"]));
    }
}
