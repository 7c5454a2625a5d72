//! Path patterns: `a/b` is exact, `a/` a prefix, `*` stays in one segment, `**` crosses. Nothing else is special.

use std::{
    collections::HashSet,
    os::unix::{ffi::OsStrExt, fs::FileTypeExt},
    path::{Path, PathBuf},
};

use crate::adapters::files::normal;

/// A path pattern from a plan, anchored at an absolute folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PathPattern {
    /// The leading segments that have no wildcard, from the file system's root.
    fixed: PathBuf,
    /// The pattern after `fixed`.
    rest: Vec<Token>,
    /// How many segments below `fixed` a match can lie. There is no limit if the pattern has `**`.
    depth: Option<usize>,
}

/// One piece of a pattern: a literal byte or a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Token {
    Byte(u8),
    /// `*`, which matches within one segment.
    WithinSegment,
    /// `**`, which matches across segments.
    Anything,
    /// `**/`, which may also stand for no folder at all.
    Folders,
}

impl PathPattern {
    /// Parses a pattern that is relative to `cwd`. The name of `cwd` itself is never read as a pattern.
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
        Self {
            fixed: normal(&cwd.join(fixed)),
            rest,
            depth,
        }
    }

    /// Where a search for a pattern's matches starts, and how deep it has to go.
    pub(crate) fn reach(pattern: &Path, wildcards: &[char]) -> (PathBuf, Option<usize>) {
        let fixed: PathBuf = pattern
            .iter()
            .take_while(|segment| !segment.to_string_lossy().contains(wildcards))
            .collect();
        let depth = pattern.iter().count() - fixed.iter().count();
        (fixed, (!pattern.to_string_lossy().contains("**")).then_some(depth))
    }

    /// The same pattern with links in its fixed part followed, which is how changed files are named.
    pub(crate) fn resolved(&self) -> Self {
        Self {
            fixed: crate::adapters::files::real(&self.fixed),
            ..self.clone()
        }
    }

    /// The part before the first wildcard. Every match is this path, or lies below it.
    pub(crate) fn fixed_part(&self) -> &Path {
        &self.fixed
    }

    /// Whether the pattern takes in all of some folder, as `a/` and `a/**` do.
    pub(crate) fn covers_a_whole_folder(&self) -> bool {
        self.rest.last() == Some(&Token::Anything)
    }

    pub(crate) fn lies_within(&self, folder: &Path) -> bool {
        self.fixed.starts_with(folder)
    }

    pub(crate) fn matches(&self, path: &Path) -> bool {
        self.contains(&Self {
            fixed: normal(path),
            rest: Vec::new(),
            depth: None,
        })
    }

    /// Whether this pattern matches every path that the other matches. Where that is unclear, the answer is no.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        let Some(text) = other.tokens_below(&self.fixed) else {
            return false;
        };
        // `reached[n]` says that our tokens so far can stand for the other's first n. No input makes this backtrack.
        let mut reached: Vec<_> = (0..=text.len()).map(|length| length == 0).collect();
        for token in &self.rest {
            let before = reached.clone();
            let mut any_before = false;
            for end in 0..=text.len() {
                let last = end.checked_sub(1).map(|last| text[last]);
                let stays_in_segment =
                    matches!(last, Some(Token::Byte(_) | Token::WithinSegment)) && last != Some(Token::Byte(b'/'));
                reached[end] = match token {
                    Token::Byte(_) => last == Some(*token) && before[end - 1],
                    Token::WithinSegment => before[end] || stays_in_segment && reached[end - 1],
                    Token::Anything => before[end] || any_before,
                    Token::Folders => {
                        before[end] || any_before && matches!(last, Some(Token::Byte(b'/') | Token::Folders))
                    }
                };
                any_before |= before[end];
            }
        }
        reached[text.len()] && (self.rest.is_empty() || !text.is_empty())
    }

    /// Whether some path could match both patterns. Where that is unclear, the answer is yes.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let Some(other_tokens) = other.tokens_below(&self.fixed) else {
            return self.fixed.starts_with(&other.fixed) && other.overlaps(self);
        };
        if other_tokens.is_empty() || self.rest.is_empty() {
            return other_tokens.is_empty() && self.rest.is_empty();
        }
        let takes = |wildcard: Token, token: Token| {
            matches!(wildcard, Token::Anything | Token::Folders)
                || wildcard == Token::WithinSegment && token != Token::Byte(b'/')
        };
        let is_wildcard = |token: Option<Token>| !matches!(token, None | Some(Token::Byte(_)));

        // A state is a position in each pattern. The patterns overlap if both can reach their end.
        let mut seen = HashSet::new();
        let mut unvisited = vec![(0, 0)];
        while let Some((own_at, other_at)) = unvisited.pop() {
            let own_token = self.rest.get(own_at).copied();
            let other_token = other_tokens.get(other_at).copied();
            let both = own_token.zip(other_token);

            let own_can_advance = is_wildcard(own_token) || both.is_some_and(|(own, other)| takes(other, own));
            let other_can_advance = is_wildcard(other_token) || both.is_some_and(|(own, other)| takes(own, other));
            let both_can_advance = own_token.is_some() && own_token == other_token;
            let steps = [
                (own_can_advance, (own_at + 1, other_at)),
                (other_can_advance, (own_at, other_at + 1)),
                (both_can_advance, (own_at + 1, other_at + 1)),
            ];
            for (is_possible, next) in steps {
                if is_possible && seen.insert(next) {
                    unvisited.push(next);
                }
            }
        }
        seen.contains(&(self.rest.len(), other_tokens.len()))
    }

    /// The pattern's tokens from `folder` on, if it lies within that folder.
    fn tokens_below(&self, folder: &Path) -> Option<Vec<Token>> {
        let fixed = self.fixed.strip_prefix(folder).ok()?.as_os_str().as_bytes();
        let mut tokens: Vec<Token> = fixed.iter().copied().map(Token::Byte).collect();
        if !fixed.is_empty() && !self.rest.is_empty() {
            tokens.push(Token::Byte(b'/'));
        }
        tokens.extend_from_slice(&self.rest);
        Some(tokens)
    }

    /// Parses each of a list of patterns that are relative to `cwd`.
    pub(crate) fn all(written: &[String], cwd: &Path) -> Vec<Self> {
        written.iter().map(|written| Self::new(written, cwd)).collect()
    }

    /// The files and folders that match, ignored by git or not.
    pub(crate) fn find(&self) -> impl Iterator<Item = PathBuf> {
        let mut walk = ignore::WalkBuilder::new(&self.fixed);
        walk.standard_filters(false)
            .max_depth(self.depth)
            .filter_entry(|entry| entry.file_name() != ".git");
        // An overlay leaves a device in place of a file that was removed.
        let is_there = |entry: &ignore::DirEntry| !entry.file_type().is_some_and(|kind| kind.is_char_device());
        walk.build()
            .flatten()
            .filter(is_there)
            .map(ignore::DirEntry::into_path)
            .filter(|path| self.matches(path))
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

    #[test]
    fn areas_that_cannot_meet_do_not_overlap() {
        let overlap = |a, b| PathPattern::new(a, Path::new("/p")).overlaps(&PathPattern::new(b, Path::new("/p")));
        assert!(overlap("src/", "src/deep/") && overlap("**/*.md", "docs/a.md") && overlap("a", "a"));
        assert!(!overlap("src/a/", "src/ab/") && !overlap("src/*.md", "src/*.rs") && !overlap("*", "src/"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn a_pattern_agrees_with_its_regex(pattern in r"([ab?\[]|\*a|\*\*b){1,3}(/([ab]|\*a){1,2}){0,2}", path in r"[ab?\[]{1,3}(/[ab]{1,2}){0,3}") {
            let regex = regex::escape(&pattern).replace(r"\*\*", ".*").replace(r"\*", "[^/]*");
            prop_assert_eq!(matches(&pattern, &path), regex::Regex::new(&format!("^{regex}$")).unwrap().is_match(&path));
        }

        #[test]
        fn containment_and_overlap_never_contradict_a_path(
            a in r"((a|b|\*|\*\*|\*a)/){0,2}(a|b|\*|\*\*|\*a|a/)",
            b in r"((a|b|\*|\*\*|\*a)/){0,2}(a|b|\*|\*\*|\*a|a/)",
        ) {
            let [first, second] = [&a, &b].map(|written| PathPattern::new(written, Path::new("/p*")));
            let folders = ["", "a/", "b/", "ba/", "a/a/", "a/b/", "b/a/", "b/b/", "a/b/a/"];
            for path in folders.iter().flat_map(|folder| ["a", "b", "ba"].map(|name| format!("{folder}{name}"))) {
                let in_a = matches(&a, &path);
                let in_b = matches(&b, &path);
                prop_assert!(!(in_a && in_b) || first.overlaps(&second), "{path} is in both");
                prop_assert!(!(first.contains(&second) && in_b) || in_a, "{path} escapes");
            }
        }

        #[test]
        fn no_path_climbs_out_of_a_prefix(path in r"((a|b|\.\.|\.)/){0,6}x") {
            let inside = normal(&Path::new("/p*").join(&path)).starts_with("/p*/a");
            prop_assert_eq!(matches("a/", &path), inside);
        }
    }
}
