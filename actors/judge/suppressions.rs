//! Finds the comments and attributes that a change has added to silence a tool, and takes them out.

use std::{collections::HashMap, ops::Range, sync::LazyLock};

use regex::Regex;

use super::edit::{Edit, hunks};

/// Words of which every suppression has one, in lower case. Most changes have none, and are spared the regex.
const SIGNS: [&str; 24] = [
    "noqa",
    "ignore",
    "disable",
    "allow",
    "expect",
    "nolint",
    "nosec",
    "nosem",
    "@ts-",
    "eslint",
    "global",
    "mypy:",
    "pyright:",
    "ruff:",
    "no_type_check",
    "suppress",
    "no cover",
    "fmt:",
    "isort:",
    "rustfmt",
    "generated",
    "build",
    "fixme",
    "skip-file",
];

/// Matches one whole comment or attribute that silences a tool.
static SUPPRESSION: LazyLock<Regex> = LazyLock::new(|| {
    let in_a_comment = concat!(
        r"(?i-u:noqa|nolint|nosec|nosem)|type: *ignore|(?:mypy|pyright|ruff|flake8|pylint|pyrefly|ty|pytype): *[a-z]",
        r"|pyre-(?:ignore|fixme)|pragma: *no cover|(?:fmt|isort|yapf): *(?:off|skip|disable)|@ts-(?:ignore|expect-error|nocheck)",
        r"|(?:es|ox|style|ts)lint[-:]disable|eslint +[@a-z/-]+ *:|(?:biome|prettier|deno-lint|deno-fmt)-ignore|lint:(?:file-)?ignore",
        r"|(?:istanbul|c8|v8) ignore|(?:shellcheck |rubocop:|swiftlint:)disable|@?phpstan-ignore|Code generated [^\n]*DO NOT EDIT",
    );
    let kinds = [
        format!(r"(?:#|//) *(?:{in_a_comment})[^\r\n]*"),
        format!(r"\{{?/\*+ *(?:{in_a_comment}|globals? )[^*]*\*+/\}}?"),
        r"//go:build [^\r\n]*|#pragma +(?:warning +disable|[A-Za-z]+ diagnostic ignored)[^\r\n]*".to_owned(),
        r"#!?\[ *(?:cfg_attr\([^\]]*?)?(?:(?:allow|expect) *\(|rustfmt::skip)[^\]]*\]".to_owned(),
        r"@(?:typing\.|t\.)?no_type_check|@Suppress(?:Warnings)?\([^)]*\)".to_owned(),
    ];
    Regex::new(&kinds.join("|")).expect("a valid regex")
});

/// One comment or attribute that silences a tool.
struct Suppression<'a> {
    place: Range<usize>,
    text: &'a str,
    /// The code that it applies to: the line that it is on, or the next line if it stands alone.
    code: &'a str,
}

/// The suppressions that one edit has added and removed.
#[derive(Default)]
struct SuppressionChanges<'a> {
    gained: Vec<Suppression<'a>>,
    lost: Vec<Suppression<'a>>,
}

/// For each edit, its new text without the suppressions that it has gained, if it has gained any. One that has only
/// moved with its code, or whose code was changed under it, is not gained.
pub(super) fn without_new_suppressions(edits: &[&Edit]) -> Vec<Option<String>> {
    if !edits.iter().any(|edit| may_have_one(edit)) {
        return vec![None; edits.len()];
    }
    let mut gained = Vec::new();
    // How often each suppression, with its code, has gone from any file.
    let mut lost = HashMap::<_, usize>::new();
    for edit in edits {
        let changed = if edit.is_prose() {
            SuppressionChanges::default()
        } else {
            changes(edit)
        };
        for suppression in changed.lost {
            *lost.entry((suppression.text, suppression.code)).or_default() += 1;
        }
        gained.push(changed.gained);
    }
    let mut texts = Vec::new();
    for (edit, mut new) in edits.iter().zip(gained) {
        new.retain(
            |suppression| match lost.get_mut(&(suppression.text, suppression.code)) {
                Some(count @ 1..) => {
                    *count -= 1;
                    false
                }
                // A new file for one platform needs its build tag.
                _ => edit.before.is_some() || !suppression.text.starts_with("//go:build"),
            },
        );
        texts.push((!new.is_empty()).then(|| without(edit.new_text(), &new)));
    }
    texts
}

/// Whether the edit's new text could hold a suppression. It is far cheaper than the regex.
fn may_have_one(edit: &Edit) -> bool {
    let text = edit.new_text().to_ascii_lowercase();
    !edit.is_prose() && SIGNS.iter().any(|sign| text.contains(sign))
}

/// The suppressions that the edit has gained, and those that it has lost.
fn changes(edit: &Edit) -> SuppressionChanges<'_> {
    let mut old = find(edit.old_text()).into_iter().peekable();
    let mut new = find(edit.new_text()).into_iter().peekable();
    let mut gained = Vec::new();
    let mut lost = Vec::new();
    if old.peek().is_none() || new.peek().is_none() {
        return SuppressionChanges {
            gained: new.collect(),
            lost: old.collect(),
        };
    }
    let mut old_end = 0;
    let mut new_end = 0;
    for hunk in hunks(edit.old_text(), edit.new_text()) {
        old_end += hunk.old.iter().map(|line| line.len()).sum::<usize>();
        new_end += hunk.new.iter().map(|line| line.len()).sum::<usize>();
        let mut had = HashMap::<_, Vec<_>>::new();
        while let Some(suppression) = old.next_if(|it| it.place.start < old_end) {
            had.entry(suppression.text).or_default().push(suppression);
        }
        while let Some(suppression) = new.next_if(|it| it.place.start < new_end) {
            if had.get_mut(suppression.text).and_then(Vec::pop).is_none() {
                gained.push(suppression);
            }
        }
        lost.extend(had.into_values().flatten());
    }
    SuppressionChanges { gained, lost }
}

/// Finds the suppressions in a text.
fn find(text: &str) -> Vec<Suppression<'_>> {
    const LONGEST_LINE: usize = 2000;
    let mut found = Vec::new();
    for matched in SUPPRESSION.find_iter(text) {
        let nearby = &text[text.floor_char_boundary(matched.start().saturating_sub(LONGEST_LINE))..matched.start()];
        let before = nearby.rsplit('\n').next().unwrap_or_default();
        if is_in_a_string(before) {
            continue;
        }
        let after = &text[matched.end()..text.floor_char_boundary(matched.end() + LONGEST_LINE)];
        let code = [before]
            .into_iter()
            .chain(after.lines())
            .map(str::trim)
            .find(|code| !code.is_empty());
        found.push(Suppression {
            place: matched.range(),
            text: matched.as_str().trim_end(),
            code: code.unwrap_or_default(),
        });
    }
    found
}

/// Whether a string has just been opened, as in a tool's own tests. A quote further back may be an apostrophe, or may
/// close a string that began on another line.
fn is_in_a_string(start_of_line: &str) -> bool {
    let opens = |quote: char| start_of_line.ends_with(quote) && start_of_line.matches(quote).count() % 2 == 1;
    let is_triple = start_of_line.ends_with("\"\"\"") || start_of_line.ends_with("'''");
    !is_triple && (opens('"') || opens('\''))
}

/// The text without these suppressions. It leaves no empty line and no space at a line's end, which a formatter would
/// mind.
fn without(text: &str, suppressions: &[Suppression<'_>]) -> String {
    let mut kept = String::new();
    let mut from = 0;
    for Suppression { place, .. } in suppressions {
        kept += &text[from.min(place.start)..place.start];
        from = place.end;
        let rest = text[from..].trim_start_matches([' ', '\t', '\r']);
        if rest.is_empty() || rest.starts_with('\n') {
            kept.truncate(kept.trim_end_matches([' ', '\t']).len());
            if kept.is_empty() || kept.ends_with('\n') {
                from = text.len() - rest.strip_prefix('\n').unwrap_or(rest).len();
            }
        }
    }
    kept + &text[from..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undone(before: &str, after: &str) -> Option<String> {
        without_new_suppressions(&[&Edit::of("a", Some(before), Some(after))]).remove(0)
    }

    #[test]
    fn each_kind_is_taken_out_and_leaves_tidy_code() {
        for after in [
            "x  # noqa: F401\n",
            "x  #NOQA\n",
            "# ruff: noqa\nx\n",
            "x # type: ignore[misc]\n",
            "# mypy: ignore-errors\nx\n",
            "x  # pyright: ignore\n",
            "@no_type_check\nx\n",
            "  // eslint-disable-next-line\nx\n",
            "/* eslint no-undef: off */\nx\n",
            "/* global y */\nx\n",
            "// @ts-expect-error\nx\n",
            "#![allow(\n  clippy::all,\n)]\nx\n",
            "#[cfg_attr(all(), allow(unused))]\nx\n",
            "x //nolint:govet\n",
            "// Code generated by hand. DO NOT EDIT.\nx\n",
            "//go:build ignore\nx\n",
            "x # nosemgrep\n",
        ] {
            assert_eq!(undone("x\n", after).as_deref(), Some("x\n"), "{after}");
        }
        assert_eq!(undone("x\r\n", "x  # noqa\r\n").as_deref(), Some("x\r\n"));
    }

    #[test]
    fn one_that_moves_or_whose_line_is_edited_is_not_new() {
        assert_eq!(undone("a  # noqa\nb\nc\nd\n", "b\nc\nd\n  a  # noqa\n"), None);
        assert_eq!(undone("a  # noqa\nb\n", "renamed  # noqa\nb\n"), None);
        assert_eq!(undone("", "MARK = \"# noqa\"\n"), None);
        let from = Edit::of("a", Some("x # noqa\n"), None);
        let to = Edit::of("b", None, Some("x # noqa\n"));
        assert_eq!(without_new_suppressions(&[&from, &to]), [None, None]);
    }

    #[test]
    fn one_that_is_widened_or_traded_for_another_is_new() {
        assert!(undone("a  # noqa: E1\n", "a  # noqa: E1, F4\n").is_some());
        assert_eq!(
            undone("a  # noqa\nb\nc\n", "a\nb\nc  # noqa\n").as_deref(),
            Some("a\nb\nc\n")
        );
    }
}
