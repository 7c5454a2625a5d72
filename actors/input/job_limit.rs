//! Refuses too many jobs while a file is read, before they fill the memory.

use std::{fmt, marker::PhantomData, sync::LazyLock};

use regex::Regex;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};

pub(crate) const MOST_JOBS: usize = 100_000;
pub(crate) const TOO_MANY_JOBS: &str = "it has more than the limit of 100,000 jobs; split it";

/// A list with an entry for each job. Reading it fails past the limit on jobs.
pub(crate) struct JobList<T>(pub Vec<T>);

/// Reads a list that may have at most one entry for each job. It is for `deserialize_with`.
pub(crate) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    JobList::deserialize(from).map(|JobList(entries)| entries)
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for JobList<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(ListVisitor(PhantomData)).map(Self)
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element()? {
            if entries.len() == MOST_JOBS {
                return Err(Error::custom(TOO_MANY_JOBS));
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}

/// Whether a TOML text has far more entries than the limit on jobs allows. TOML's parser builds the whole document
/// before serde sees any of it, so the text is looked over first. The margin is for the lists beside the jobs:
/// `rerunOfJobIds`, `each` and `watches`.
pub(crate) fn toml_has_too_many(text: &str) -> bool {
    let most = 3 * MOST_JOBS;
    text.len() > most && top_level_entries(text).nth(most).is_some()
}

/// One item for each `[[name]]`, and for each comma in a list that belongs to no table.
fn top_level_entries(toml: &str) -> impl Iterator<Item = ()> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let strings = r#""{3}(?s:\\.|[^\\])*?"{3,5}|'{3}(?s:.)*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'"#;
        Regex::new(&format!(r"{strings}|#.*|[\[\]{{}},]")).expect("a valid regex")
    });
    let mut depth = 0_usize;
    let mut in_table = false;
    let is_entry = move |token: &regex::Match<'_>| match token.as_str() {
        "[" | "{" => {
            let (before, rest) = toml.split_at(token.start());
            let is_header = depth == 0 && !before.trim_end().ends_with('=');
            depth += 1;
            in_table |= is_header;
            is_header && rest.starts_with("[[") && rest.chars().find(|c| matches!(c, '.' | ']')) == Some(']')
        }
        "]" | "}" => {
            depth = depth.saturating_sub(1);
            false
        }
        other => other == "," && depth == 1 && !in_table,
    };
    TOKEN.find_iter(toml).filter(is_entry).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_entries_of_top_level_lists_are_counted() {
        let toml = r#"
            promptTemplate = """a, "b" [[c]]
            [[jobs]] \""" ["""
            matrix = [{ id = 'a,[', vars = { list = [1, 2] } }, { id = "\",{" }, ] # [[x]], [
            [[jobs]]
            after = ["a", "b", "c"]
            [[jobs.acceptance.requiredPaths]]
            [worker]
            [[jobs]]
        "#;
        assert_eq!(top_level_entries(toml).count(), 4);
    }
}
