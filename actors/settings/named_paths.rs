//! Finds the paths that a user's words name. A job may read those, although the rest of the home folder is closed.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

/// The search stops at about this many candidates, since each costs a look at the disk in every attempt.
const MOST_CANDIDATES: usize = 1000;
/// A path with spaces in it is found if it has at most this many words.
const MOST_WORDS: usize = 4;

/// The pieces of the text that could be a path outside the project. Each starts with `/`, `~/` or `../`. Whether one is
/// a path shows only when it is looked for.
pub(crate) fn outside_paths_in_text(text: &str) -> BTreeSet<String> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:\A|file://|[\s"'`(\[<{=:,@*“‘])((?:~|\$HOME"?|\$\{HOME\}"?|\.\.)?/)[^/\s]"#)
            .expect("a valid regex")
    });
    let mut found = BTreeSet::new();
    for captures in START.captures_iter(text) {
        let start = captures.get(1).expect("the group is not optional");
        let beginning = if start.as_str().starts_with('$') {
            "~/"
        } else {
            start.as_str()
        };
        let rest: String = text[start.end()..].chars().take(1024).collect();
        let rest = rest
            .split(|c: char| c.is_control() || "\"'`<>|;:,)]”’".contains(c))
            .next();
        let rest = rest.unwrap_or_default().replace("\\ ", " ");
        let words: Vec<_> = rest.split(' ').take(MOST_WORDS).collect();
        for count in 1..=words.len() {
            let candidate = format!("{beginning}{}", words[..count].join(" "));
            let candidate = candidate.trim_end_matches(['.', '!', '?']);
            // A pattern stands for the folder that it searches.
            let folder = candidate
                .find(['*', '{'])
                .and_then(|at| candidate[..at].rsplit_once('/'));
            found.insert(folder.map_or(candidate, |(folder, _)| folder).to_owned());
            found.insert(candidate.trim_end_matches('*').to_owned());
        }
        if found.len() >= MOST_CANDIDATES {
            break;
        }
    }
    found
}

/// The candidate paths in all the texts of a value of the settings or of a plan.
pub(crate) fn outside_paths_in_value(value: &Value) -> BTreeSet<String> {
    match value {
        Value::String(text) => outside_paths_in_text(text),
        Value::Array(list) => list.iter().flat_map(outside_paths_in_value).collect(),
        Value::Object(table) => table.values().flat_map(outside_paths_in_value).collect(),
        _ => BTreeSet::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_however_a_person_sets_it_in_a_sentence() {
        for (text, path) in [
            ("Follow ~/notes.md.", "~/notes.md"),
            ("See `/home/me/a.py:12`, and go on", "/home/me/a.py"),
            ("(as in ../sibling/README.md)", "../sibling/README.md"),
            ("Read /home/me/My Notes/plan.md first", "/home/me/My Notes/plan.md"),
            ("sh \"$HOME/bin/check.sh\" --all", "~/bin/check.sh"),
            ("pytest --data=~/data/*.csv", "~/data"),
            ("Use **~/style.md** here", "~/style.md"),
            ("PATH=/home/me/bin:/usr/bin", "/home/me/bin"),
        ] {
            assert!(outside_paths_in_text(text).contains(path), "{text}");
        }
        assert_eq!(
            outside_paths_in_text("src/a.py and/or https://example.com/x"),
            [].into()
        );
    }
}
