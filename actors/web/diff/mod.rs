//! A patch, read into files and numbered lines.

mod highlight;
mod parse;

use std::{ops::Range, sync::LazyLock};

pub(super) use highlight::highlighted;
use regex::Regex;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::Patch;

/// Lines that are longer than this are not compared word by word, since that takes quadratic time.
const LONGEST_COMPARED_LINE: usize = 1000;

/// A patch, with an index of its files and lines.
#[derive(Default)]
pub(super) struct Diff {
    patch: String,
    pub files: Vec<FileSummary>,
    pub lines: Vec<Line>,
    /// What the patch leaves out, or may have too much of.
    pub warnings: Vec<String>,
}

/// What a patch does to one file.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct FileSummary {
    pub path: String,
    /// What git says of the file beside its lines, such as `new file mode 100644`.
    pub notes: Vec<String>,
    pub is_binary: bool,
    pub added: usize,
    pub removed: usize,
}

/// One line of a patch that is shown.
pub(super) struct Line {
    pub kind: LineKind,
    /// The position of the line's file in [`Diff::files`].
    pub file: usize,
    /// The line's number in the new file, or in the old one if the line is removed.
    pub number: usize,
    /// Where the line's text is in the patch.
    text: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LineKind {
    /// The start of a file.
    File,
    /// The start of a hunk, or git's remark that a file has no newline at its end.
    Remark,
    Context,
    Removed,
    Added,
}

/// A run of removed lines, and the added lines that follow it. Either may be empty. Both are positions in [`Diff::lines`].
pub(super) struct Replacement {
    pub removed: Range<usize>,
    pub added: Range<usize>,
}

/// The bytes of an old line that gave way to these bytes of a new line.
pub(super) struct WordEdit {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

impl FileSummary {
    pub(super) fn has_lines(&self) -> bool {
        self.added + self.removed > 0
    }
}

impl Replacement {
    /// Each removed line with the line that took its place, if there are equally many of both.
    pub(super) fn line_pairs(&self) -> Option<impl Iterator<Item = (usize, usize)>> {
        (self.removed.len() == self.added.len()).then(|| self.removed.clone().zip(self.added.clone()))
    }
}

impl Diff {
    pub(super) fn of(patch: Patch) -> Self {
        Self {
            warnings: patch.warnings,
            ..Self::parse(String::from_utf8_lossy(&patch.bytes).into_owned())
        }
    }

    /// The text of a line, without its `+` or `-`.
    pub(super) fn text(&self, line: usize) -> &str {
        &self.patch[self.lines[line].text.clone()]
    }

    /// The replacements among these lines.
    pub(super) fn replacements(&self, lines: Range<usize>) -> Vec<Replacement> {
        let end_of_run = |start: usize, kind: LineKind| {
            let other = (start..lines.end).find(|line| self.lines[*line].kind != kind);
            other.unwrap_or(lines.end)
        };
        let mut replacements = Vec::new();
        let mut next = lines.start;
        while next < lines.end {
            let removed = next..end_of_run(next, LineKind::Removed);
            let added = removed.end..end_of_run(removed.end, LineKind::Added);
            if added.end == next {
                next += 1;
            } else {
                next = added.end;
                replacements.push(Replacement { removed, added });
            }
        }
        replacements
    }

    /// Where two lines differ, word by word.
    pub(super) fn word_edits(&self, removed: usize, added: usize) -> Vec<WordEdit> {
        let old = self.text(removed);
        let new = self.text(added);
        if old.len().max(new.len()) > LONGEST_COMPARED_LINE {
            return vec![WordEdit {
                old: 0..old.len(),
                new: 0..new.len(),
            }];
        }
        let old: Vec<_> = words(old).collect();
        let new: Vec<_> = words(new).collect();
        let mut edits = Vec::new();
        for operation in capture_diff_slices(Algorithm::Myers, &old, &new) {
            if operation.tag() != DiffTag::Equal {
                edits.push(WordEdit {
                    old: byte_range(&old, operation.old_range()),
                    new: byte_range(&new, operation.new_range()),
                });
            }
        }
        edits
    }
}

/// Splits a text into names, runs of white space and single other characters. Together they are the whole text.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|\s+|.").expect("a valid regex"));
    WORD.find_iter(text).map(|word| word.as_str())
}

/// Where some of a line's words are in the line.
fn byte_range(words: &[&str], some: Range<usize>) -> Range<usize> {
    let length_of_first = |count: usize| words[..count].iter().map(|word| word.len()).sum();
    length_of_first(some.start)..length_of_first(some.end)
}
