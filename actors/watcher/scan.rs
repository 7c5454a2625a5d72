//! Searches a stream of bytes for the lines that decide a watch, in bounded memory.

use std::borrow::Cow;

use memchr::{memchr2, memrchr2};
use regex::Regex;

use crate::{
    input::line_pattern,
    model::{WatchSpec, text::one_line, watch_episodes::Finding},
};

/// The longest line that is searched whole. A longer one is searched in pieces that overlap.
const LONGEST_LINE: usize = 1 << 20;
/// How many bytes two neighbouring pieces of a long line share.
const OVERLAP: usize = 4 << 10;
/// Stands where a line was cut, so that `^` and `$` do not match there.
const CUT: &[u8] = "…".as_bytes();
const BREAKS: [char; 2] = ['\n', '\r'];

/// A watch's compiled patterns for success and for failure.
#[derive(Debug)]
pub(super) struct Patterns {
    ok: Option<Pattern>,
    fail: Option<Pattern>,
}

#[derive(Debug)]
struct Pattern {
    regex: Regex,
    /// Whether a search of many lines at once finds whatever a search of each would. With `\A` or `\z` it does not.
    searches_blocks: bool,
}

impl Patterns {
    pub(super) fn of(spec: &WatchSpec) -> Self {
        Self {
            ok: spec.ok_pattern.as_deref().and_then(Pattern::compile),
            fail: spec.fail_pattern.as_deref().and_then(Pattern::compile),
        }
    }

    /// Whether the watch has any pattern.
    pub(super) fn are_declared(&self) -> bool {
        self.ok.is_some() || self.fail.is_some()
    }
}

impl Pattern {
    /// Compiles a pattern, or returns `None` if it is not valid.
    fn compile(source: &str) -> Option<Self> {
        let mut parser = regex_syntax::ParserBuilder::new().multi_line(true).crlf(true).build();
        let anchors = parser.parse(source).ok()?.properties().look_set();
        Some(Self {
            regex: line_pattern(source).ok()?,
            searches_blocks: !anchors.contains_anchor_haystack() && !anchors.contains_anchor_lf(),
        })
    }
    /// The first line in a block of lines that matches.
    fn first_line(&self, block: &str) -> Option<String> {
        // A match in the block may span lines, so it only tells where to begin.
        let near = if self.searches_blocks {
            self.regex.find(block)?.start()
        } else {
            0
        };
        let line_start = block[..near].rfind(BREAKS).map_or(0, |end| end + 1);
        block[line_start..]
            .split(BREAKS)
            .find(|line| !line.is_empty() && self.regex.is_match(line))
            .map(|line| one_line(line, 300))
    }
}

/// A search that is under way, with the first line that has matched each pattern.
pub(super) struct Scan<'a> {
    patterns: &'a Patterns,
    /// The line that has not ended yet.
    partial: Vec<u8>,
    /// Whether `partial` begins in the middle of a line that was cut.
    pub mid_line: bool,
    pub success: Option<String>,
    pub failure: Option<String>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(patterns: &'a Patterns, mid_line: bool) -> Self {
        Self {
            patterns,
            partial: Vec::new(),
            mid_line,
            success: None,
            failure: None,
        }
    }

    /// Searches the lines that these bytes complete, and keeps the rest for the next call.
    pub(super) fn feed(&mut self, bytes: &[u8]) {
        let whole = memrchr2(b'\n', b'\r', bytes).map_or(0, |last| last + 1);
        if let Some(first) = memchr2(b'\n', b'\r', bytes) {
            self.partial.extend(&bytes[..first]);
            self.end_line();
            self.search(&bytes[first..whole]);
        }
        self.partial.extend(&bytes[whole..]);
        if self.partial.len() > LONGEST_LINE {
            let overlap = self.partial[self.partial.len() - OVERLAP..].to_vec();
            self.partial.extend(CUT);
            self.end_line();
            self.partial = overlap;
            self.mid_line = true;
        }
    }

    /// How many of the last bytes belong to a line that has not ended.
    pub(super) fn unfinished(&self) -> usize {
        self.partial.len()
    }

    /// Searches the unfinished line as if it had ended.
    pub(super) fn end_line(&mut self) {
        let line = std::mem::take(&mut self.partial);
        let start = encoding_rs::Encoding::for_bom(&line).map_or(0, |(_, length)| length);
        let cut = if std::mem::take(&mut self.mid_line) { CUT } else { &[] };
        self.search(&[cut, &line[start..]].concat());
    }

    fn search(&mut self, lines: &[u8]) {
        if self.failure.is_none() && self.patterns.are_declared() {
            let text = strip_terminal_codes(lines);
            if let Some(pattern) = &self.patterns.fail {
                self.failure = pattern.first_line(&text);
            }
            if self.success.is_none()
                && let Some(pattern) = &self.patterns.ok
            {
                self.success = pattern.first_line(&text);
            }
        }
    }

    /// What the lines so far show. A failure wins over a success.
    pub(super) fn finding(&self) -> Finding {
        match (&self.failure, &self.success) {
            (Some(line), _) => Finding::Failed(format!("it failed: {line}")),
            (None, Some(line)) => Finding::Succeeded(format!("it succeeded: {line}")),
            (None, None) => Finding::Running,
        }
    }
}

/// Text without colour codes or NULs. Each line is cleaned by itself, so that a broken code hides nothing after it.
pub(crate) fn strip_terminal_codes(bytes: &[u8]) -> Cow<'_, str> {
    let text = encoding_rs::UTF_8.decode_without_bom_handling(bytes).0;
    if memchr2(0x1b, 0, bytes).is_none() {
        return text;
    }
    let mut clean = String::with_capacity(text.len());
    for line in text.split_inclusive(BREAKS) {
        let content = line.trim_end_matches(BREAKS);
        clean.extend(anstream::adapter::strip_str(content));
        clean.push_str(&line[content.len()..]);
    }
    clean.into()
}

/// The end of some output as evidence. If it was cut, its first line may be half a secret, and is left out.
pub(super) fn last_lines(bytes: &[u8], was_cut: bool) -> String {
    let text = strip_terminal_codes(bytes);
    let whole = match text.trim_end().split_once(BREAKS) {
        Some((_, after_first_line)) if was_cut => after_first_line,
        _ => &*text,
    };
    whole
        .split(BREAKS)
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn outcome(ok: &str, pieces: &[&[u8]]) -> &'static str {
        let spec = WatchSpec {
            ok_pattern: Some(ok.into()),
            fail_pattern: Some("^EXIT:[1-9]".into()),
            ..WatchSpec::default()
        };
        let patterns = Patterns::of(&spec);
        let mut scan = Scan::new(&patterns, false);
        for piece in pieces.iter() {
            scan.feed(piece);
        }
        match scan.finding() {
            Finding::Succeeded(_) => "ok",
            Finding::Failed(_) => "failed",
            _ => "running",
        }
    }

    #[test]
    fn lines_are_matched_as_a_terminal_would_show_them() {
        let cases: [(&[u8], &str); 10] = [
            (b"a\r\nEXIT:0\r\n", "ok"),
            (b"\x1b[1;32mEXIT:\x1b[0m0\x1b[K\n", "ok"),
            (b"\xef\xbb\xbfEXIT:0\n", "ok"),
            (b"caf\xe9 \xff\nEXIT:0\n", "ok"),
            (b"50%\r100%\rEXIT:0\n", "ok"),
            (b"a\n\x1b]0;never closed\nEXIT:0\n", "ok"),
            (b"\0\0\0EXIT:0\n", "ok"),
            (b"EXIT:0\nEXIT:2\nEXIT:0\n", "failed"),
            (b"done\nno EXIT:0\nEXIT:01\n", "running"),
            (b"EXIT:0", "running"),
        ];
        for (log, expected) in cases {
            assert_eq!(outcome("^EXIT:0$", &[log]), expected, "{}", log.escape_ascii());
        }
    }

    #[test]
    fn a_pattern_sees_one_line_at_a_time() {
        assert_eq!(outcome(r"all\s+passed", &[b"\nall\npassed\n"]), "running");
        assert_eq!(outcome(r"all\s+passed", &[b"\nall\npassed\nall passed\n"]), "ok");
        assert_eq!(outcome(r"\Afine\z", &[b"a\nb\nfine\nc\n"]), "ok");
    }

    #[test]
    fn an_endless_line_is_searched_and_its_cuts_are_no_line_ends() {
        let filler = vec![b'x'; LONGEST_LINE];
        assert_eq!(outcome("finished", &[&filler, b"fini", b"shed", &filler]), "ok");
        assert_eq!(outcome("^x+$", &[b"y", &filler, b"xx\n"]), "running");
        assert_eq!(outcome("y$", &[&filler, b"y", b"z\n"]), "running");
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn where_the_writes_were_cut_makes_no_difference(
            parts in prop::collection::vec(prop::sample::select(vec!["EXIT:", "0", "1", "\n", "\r\n", "\x1b[31m", "é"]), 0..14),
            size in 1..6usize,
        ) {
            let log = parts.concat().into_bytes();
            prop_assert_eq!(outcome("^EXIT:0$", &log.chunks(size).collect::<Vec<_>>()), outcome("^EXIT:0$", &[&log]));
        }
    }
}
