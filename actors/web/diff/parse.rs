//! Reads the patches that git writes.

use std::ops::Range;

use super::{Diff, FileSummary, Line, LineKind};

/// The lines of a file's header that are worth showing start like this.
const NOTES: [&str; 5] = [
    "new file mode",
    "deleted file mode",
    "old mode",
    "new mode",
    "rename from",
];

/// The files and lines that have been read so far, and the position in the current hunk.
#[derive(Default)]
struct Parser {
    files: Vec<FileSummary>,
    lines: Vec<Line>,
    is_in_a_hunk: bool,
    old_number: usize,
    new_number: usize,
}

impl Diff {
    pub(in crate::web) fn parse(patch: String) -> Self {
        let mut parser = Parser::default();
        let mut start = 0;
        for line in patch.split_terminator('\n') {
            parser.take(line, start..start + line.len());
            start += line.len() + 1;
        }
        Self {
            patch,
            files: parser.files,
            lines: parser.lines,
            warnings: Vec::new(),
        }
    }
}

impl Parser {
    /// Takes one line of the patch, which lies at `place` in it.
    fn take(&mut self, line: &str, place: Range<usize>) {
        if let Some(names) = line.strip_prefix("diff --git ") {
            self.is_in_a_hunk = false;
            self.files.push(FileSummary {
                path: path_in(names),
                ..FileSummary::default()
            });
            return self.push(LineKind::File, 0, place);
        }
        let Some(file) = self.files.last_mut() else { return };
        if let Some((old_number, new_number)) = hunk_start(line) {
            self.is_in_a_hunk = true;
            self.old_number = old_number;
            self.new_number = new_number;
            return self.push(LineKind::Remark, 0, place);
        }
        if !self.is_in_a_hunk {
            return take_header(file, line);
        }
        let after_the_mark = place.start + 1..place.end;
        match line.as_bytes().first() {
            Some(b'-') => {
                file.removed += 1;
                self.push(LineKind::Removed, self.old_number, after_the_mark);
                self.old_number += 1;
            }
            Some(b'+') => {
                file.added += 1;
                self.push(LineKind::Added, self.new_number, after_the_mark);
                self.new_number += 1;
            }
            Some(b' ') => {
                self.push(LineKind::Context, self.new_number, after_the_mark);
                self.old_number += 1;
                self.new_number += 1;
            }
            _ => self.push(LineKind::Remark, 0, place),
        }
    }

    fn push(&mut self, kind: LineKind, number: usize, text: Range<usize>) {
        self.lines.push(Line {
            kind,
            file: self.files.len() - 1,
            number,
            text,
        });
    }
}

/// Notes what a line before a file's first hunk says of the file.
fn take_header(file: &mut FileSummary, line: &str) {
    if line == "GIT binary patch" || line.starts_with("Binary files ") {
        file.is_binary = true;
    } else if let Some(path) = line.strip_prefix("rename to ") {
        file.path = unquoted(path);
    } else if NOTES.iter().any(|note| line.starts_with(note)) {
        file.notes.push(line.to_owned());
    }
}

/// The first old and new line numbers in a line such as `@@ -3,7 +3,8 @@`.
fn hunk_start(line: &str) -> Option<(usize, usize)> {
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" +")?;
    let first_number = |range: &str| range.split([',', ' ']).next()?.parse().ok();
    first_number(old).zip(first_number(new))
}

/// The path in `a/PATH b/PATH`. A path can hold spaces, so the line is split in the middle. For a renamed file that is
/// wrong, and a later line of the header has the path.
fn path_in(names: &str) -> String {
    let second = unquoted(names[names.ceil_char_boundary(names.len() / 2)..].trim_start());
    second.strip_prefix("b/").unwrap_or(&second).to_owned()
}

/// Undoes the quoting that git gives a path with unusual bytes, as in `"caf\303\251"`.
fn unquoted(path: &str) -> String {
    let Some(quoted) = path.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return path.to_owned();
    };
    let mut bytes = Vec::new();
    let mut rest = quoted.as_bytes();
    loop {
        let (byte, after) = match rest {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                after @ ..,
            ] => ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), after),
            [b'\\', byte @ (b'"' | b'\\'), after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::{LineKind::*, *};

    #[test]
    fn lines_get_their_numbers_even_where_they_look_like_headers() {
        let patch = "diff --git a/a.sql b/a.sql\nindex 1..2 100644\n--- a/a.sql\n+++ b/a.sql\n@@ -7,2 +9,3 @@ fn\n same\n\
                     --- a comment\n+++ b\n+diff --git x\n\\ No newline at end of file\n";
        let diff = Diff::parse(patch.into());
        let lines = diff.lines.iter().enumerate().skip(2);
        let lines: Vec<_> = lines
            .map(|(at, line)| (line.kind, line.number, diff.text(at)))
            .collect();
        let expected = [
            (Context, 9, "same"),
            (Removed, 8, "-- a comment"),
            (Added, 10, "++ b"),
            (Added, 11, "diff --git x"),
            (Remark, 0, "\\ No newline at end of file"),
        ];
        assert_eq!(lines, expected);
        assert_eq!(
            (diff.files.len(), diff.files[0].added, diff.files[0].removed),
            (1, 2, 1)
        );
    }

    #[test]
    fn a_path_is_read_with_its_spaces_its_quoting_or_its_new_name() {
        let patch = r#"diff --git a/my b/notes.md b/my b/notes.md
diff --git "a/caf\303\251 \"x\"" "b/caf\303\251 \"x\""
GIT binary patch
diff --git a/old b/a/longer/name
rename from old
rename to a/longer/name
"#;
        let files = Diff::parse(patch.into()).files;
        let paths: Vec<_> = files.iter().map(|file| file.path.as_str()).collect();
        assert_eq!(paths, ["my b/notes.md", "café \"x\"", "a/longer/name"]);
        assert!(files[1].is_binary);
        assert_eq!(files[2].notes, ["rename from old"]);
    }
}
