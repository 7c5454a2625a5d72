//! Path patterns: `a/b` is exact, `a/` a prefix, `*` stays in one segment, `**` crosses. Nothing else is special.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::adapters::files::normal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PathPattern {
    /// The leading segments that have no wildcard, from the file system's root.
    fixed: PathBuf,
    rest: Vec<Token>,
    depth: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token {
    Byte(u8),
    /// `*`
    WithinSegment,
    /// `**`
    Anything,
    /// `**/`, which may also stand for no folder at all.
    Folders,
}

impl PathPattern {
    /// The folder's own name is never read as a pattern.
    pub(crate) fn new(written: &str, cwd: &Path) -> Self {
        let written = written.trim();
        let prefix = written.ends_with('/') || Path::new(written).file_name().is_none();
        let path = normal(&Path::new(written).join(if prefix { "**" } else { "" }));
        let (fixed, depth) = Self::reach(&path, &['*']);
        let mut text = path.strip_prefix(&fixed).unwrap_or(&path).as_os_str().as_bytes();
        let mut rest = Vec::new();
        while let Some(byte) = text.first() {
            let (token, length) = match text {
                [b'*', b'*', b'/', ..] if matches!(rest.last(), None | Some(Token::Byte(b'/') | Token::Folders)) => {
                    (Token::Folders, 3)
                }
                [b'*', b'*', ..] => (Token::Anything, 2),
                [b'*', ..] => (Token::WithinSegment, 1),
                _ => (Token::Byte(*byte), 1),
            };
            rest.push(token);
            text = &text[length..];
        }
        Self { fixed: normal(&cwd.join(fixed)), rest, depth }
    }

    /// Where a search for a pattern's matches starts, and how deep it has to go.
    pub(crate) fn reach(pattern: &Path, wildcards: &[char]) -> (PathBuf, Option<usize>) {
        let fixed: PathBuf =
            pattern.iter().take_while(|segment| !segment.to_string_lossy().contains(wildcards)).collect();
        let depth = pattern.iter().count() - fixed.iter().count();
        (fixed, (!pattern.to_string_lossy().contains("**")).then_some(depth))
    }

    /// The same pattern with links in its fixed part followed, which is how changed files are named.
    pub(crate) fn resolved(&self) -> Self {
        Self { fixed: crate::adapters::files::real(&self.fixed), ..self.clone() }
    }

    pub(crate) fn lies_within(&self, folder: &Path) -> bool {
        self.fixed.starts_with(folder)
    }

    pub(crate) fn matches(&self, path: &Path) -> bool {
        let path = normal(path);
        let Ok(rest) = path.strip_prefix(&self.fixed) else { return false };
        let text = rest.as_os_str().as_bytes();
        // `reached[n]` says that the tokens so far can stand for the first n bytes. No input makes this backtrack.
        let mut reached: Vec<_> = (0..=text.len()).map(|length| length == 0).collect();
        for token in &self.rest {
            let (before, mut any_before) = (reached.clone(), false);
            for end in 0..=text.len() {
                let last = end.checked_sub(1).map(|last| text[last]);
                reached[end] = match token {
                    Token::Byte(byte) => last == Some(*byte) && before[end - 1],
                    Token::WithinSegment => before[end] || last.is_some_and(|last| last != b'/') && reached[end - 1],
                    Token::Anything => before[end] || any_before,
                    Token::Folders => before[end] || any_before && last == Some(b'/'),
                };
                any_before |= before[end];
            }
        }
        reached[text.len()] && (self.rest.is_empty() || !text.is_empty())
    }

    /// The files and folders that match, ignored by git or not.
    pub(crate) fn find(&self) -> impl Iterator<Item = PathBuf> {
        let mut walk = ignore::WalkBuilder::new(&self.fixed);
        walk.standard_filters(false).max_depth(self.depth).filter_entry(|entry| entry.file_name() != ".git");
        walk.build().flatten().map(ignore::DirEntry::into_path).filter(|path| self.matches(path))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        PathPattern::new(pattern, Path::new("/p*")).matches(&Path::new("/p*").join(path))
    }

    #[test]
    fn each_form_means_what_the_manual_says() {
        let cases = [
            ("a/b", "a/b", true),
            ("a/b", "a/b/c", false),
            ("a/", "a/b/c", true),
            ("a/", "ab/c", false),
            ("./a/*.md", "a/b.md", true),
            ("a/*.md", "a/b/c.md", false),
            ("a/**.md", "a/b/c.md", true),
            ("**/c.md", "c.md", true),
            ("**/c.md", "abc.md", false),
            ("a/**/c", "a/x/y/c", true),
            ("*/b/", "a/b/c/d", true),
            (".", "a/b", true),
            ("../q/", "../q/a", true),
            ("docs/**", "docs/../x", false),
            ("**", "../pq/x", false),
            ("app/[id]/{a,b}?", "app/[id]/{a,b}?", true),
            ("app/[id]", "app/i", false),
        ];
        for (pattern, path, expected) in cases {
            assert_eq!(matches(pattern, path), expected, "{pattern} on {path}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn a_pattern_agrees_with_its_regex(pattern in r"([ab?\[]|\*a|\*\*b){1,3}(/([ab]|\*a){1,2}){0,2}", path in r"[ab?\[]{1,3}(/[ab]{1,2}){0,3}") {
            let regex = regex::escape(&pattern).replace(r"\*\*", ".*").replace(r"\*", "[^/]*");
            prop_assert_eq!(matches(&pattern, &path), regex::Regex::new(&format!("^{regex}$")).unwrap().is_match(&path));
        }

        #[test]
        fn no_path_climbs_out_of_a_prefix(path in r"((a|b|\.\.|\.)/){0,6}x") {
            let inside = normal(&Path::new("/p*").join(&path)).starts_with("/p*/a");
            prop_assert_eq!(matches("a/", &path), inside);
        }
    }
}
