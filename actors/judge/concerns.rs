//! Finds reasons for a person to read one job's change before the others.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use super::{Edit, Split, edit::hunks};
use crate::{
    acceptance::is_test,
    adapters::generated,
    model::{JudgePart, text::some_of},
};

/// Each kind of definition that other code may use has one of these before its name.
const KEYWORDS: [&str; 6] = ["def ", "class ", "pub ", "export ", "func ", "public "];

/// The concerns about a change, in words: removed definitions, changes to its judge, and new dependencies.
pub(crate) fn concerns(edits: &[Edit], split: &Split) -> Vec<String> {
    let mut concerns = Vec::new();
    let mut add = |what: &str, names: BTreeSet<&str>| {
        if !names.is_empty() {
            concerns.push(format!("{what} {}", some_of(names)));
        }
    };
    add("it removes the definition of", removed_definitions(edits));
    for (kind, what) in [
        (JudgePart::Tests, "it changes tests in"),
        (JudgePart::Settings, "it changes settings or scripts in"),
        (JudgePart::Suppressions, "it adds a suppression to"),
    ] {
        let parts = split.parts.iter().filter(|part| part.kind == kind);
        let changed = parts.filter(|part| kind != JudgePart::Tests || !part.edit.keeps_every_line());
        add(what, changed.map(|part| part.edit.name.as_str()).collect());
    }
    let manifests = edits
        .iter()
        .filter(|edit| generated::is_manifest(&edit.path) && adds_a_dependency(edit));
    add(
        "it adds or changes a dependency in",
        manifests.map(|edit| edit.name.as_str()).collect(),
    );
    concerns
}

/// The names of the public definitions that the change removes and does not add back anywhere.
fn removed_definitions(edits: &[Edit]) -> BTreeSet<&str> {
    let code = || edits.iter().filter(|edit| !edit.is_prose() && !is_test(&edit.path));
    let mut removed = BTreeSet::new();
    for edit in code() {
        let kept: BTreeSet<_> = edit.new_text().lines().collect();
        removed.extend(
            edit.old_text()
                .lines()
                .filter(|line| !kept.contains(line))
                .filter_map(defined_name),
        );
    }
    if removed.is_empty() {
        return removed;
    }

    for edit in code() {
        let old: BTreeSet<_> = edit.old_text().lines().collect();
        for name in edit
            .new_text()
            .lines()
            .filter(|line| !old.contains(line))
            .filter_map(defined_name)
        {
            removed.remove(name);
        }
    }
    removed
}

/// The name that this line defines, if other code may use that definition.
fn defined_name(line: &str) -> Option<&str> {
    static DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
        let source = concat!(
            r"^[ \t]*(?:(?:async )?def|class|pub (?:async |const |unsafe )*(?:fn|struct|enum|trait|type|const|static|mod)",
            r"|export (?:default |async |abstract )*(?:function|class|const|let|interface|type|enum)) +([A-Za-z][A-Za-z0-9_]*)",
            r"|^func (?:\([^)]*\) )?([A-Z][A-Za-z0-9_]*)|^[ \t]*public [^(=]*?([A-Za-z][A-Za-z0-9_]*)\(",
        );
        Regex::new(source).expect("a valid regex")
    });
    if !KEYWORDS.iter().any(|keyword| line.contains(keyword)) {
        return None;
    }
    // Each alternative of the regex has one group, which holds the name.
    let captures = DEFINITION.captures(line)?;
    let name = captures.iter().skip(1).flatten().next()?;
    Some(name.as_str())
}

/// Whether the edit of a manifest adds or changes a dependency. A lock file or a list of requirements holds nothing
/// else. In any other manifest, the nearest heading says what a line is.
fn adds_a_dependency(edit: &Edit) -> bool {
    let is_only_dependencies =
        !matches!(edit.extension(), "toml" | "json" | "cfg" | "py") || edit.file_name().contains("lock");
    let mut is_in_dependencies = is_only_dependencies;
    for hunk in hunks(edit.old_text(), edit.new_text()) {
        for line in hunk.new.iter().map(|line| line.trim()).filter(|line| !line.is_empty()) {
            let names_them = ["ependenc", "require"].iter().any(|word| line.contains(word)) && !line.contains("python");
            if line.starts_with('[') || line.ends_with(['{', '[']) {
                is_in_dependencies = is_only_dependencies || names_them;
            }
            if !hunk.is_same && (is_in_dependencies || names_them) {
                return true;
            }
            is_in_dependencies &= is_only_dependencies || !line.starts_with(['}', ']']);
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Commands;

    fn of(edits: &[Edit]) -> Vec<String> {
        concerns(
            edits,
            &Split::of(edits, &Commands::default(), &[], &[].into(), &|_| false),
        )
    }

    #[test]
    fn what_a_reader_should_look_at_is_named() {
        let edits = [
            Edit::of(
                "a.py",
                Some("def gone():\ndef _own():\ndef moved():\ndef changed(a):\n"),
                Some("def changed(b):\n"),
            ),
            Edit::of("b.py", None, Some("def moved():  # noqa\n")),
            Edit::of("tests/a.txt", Some("1\n"), Some("2\n")),
            Edit::of(
                "Cargo.toml",
                Some("[dependencies]\n"),
                Some("[dependencies]\nlog = \"1\"\n"),
            ),
        ];
        let expected = [
            "it removes the definition of gone",
            "it changes tests in tests/a.txt",
            "it adds a suppression to b.py",
            "it adds or changes a dependency in Cargo.toml",
        ];
        assert_eq!(of(&edits), expected);
        let plain = [
            Edit::of("tests/a.txt", Some("1\n"), Some("1\n2\n")),
            Edit::of(
                "Cargo.toml",
                Some("[package]\nversion = \"1\"\n"),
                Some("[package]\nversion = \"2\"\n"),
            ),
        ];
        assert_eq!(of(&plain), Vec::<String>::new());
    }
}
