//! One file that a job has changed, with its text before and after.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use similar::{DiffTag, TextDiff};

use crate::model::text::{digest, head};

/// The most bytes of a diff that are kept.
const LONGEST_DIFF: usize = 32 << 10;
/// How long the search for the smallest diff of one file may take, before a rougher one will do.
const DIFF_TIME: Duration = Duration::from_millis(200);
/// The extensions of prose files, which are never part of a judge.
const PROSE: [&str; 4] = ["md", "rst", "adoc", "mdx"];

/// One changed file, with its text before and after. A side that is `None` has no such file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Edit {
    /// The file's path from the tree's root.
    pub path: PathBuf,
    /// The file's name in messages and records: its path from the job's folder if it lies in that folder, and otherwise
    /// from the tree's root.
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A run of lines that are the same on both sides, or that have changed. The lines keep their ends.
pub(super) struct Hunk<'a> {
    pub old: Vec<&'a str>,
    pub new: Vec<&'a str>,
    pub is_same: bool,
}

impl Edit {
    pub(super) fn old_text(&self) -> &str {
        self.before.as_deref().unwrap_or_default()
    }

    pub(super) fn new_text(&self) -> &str {
        self.after.as_deref().unwrap_or_default()
    }

    pub(super) fn file_name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub(super) fn extension(&self) -> &str {
        self.path.extension().and_then(|end| end.to_str()).unwrap_or_default()
    }

    pub(super) fn is_prose(&self) -> bool {
        PROSE.contains(&self.extension())
    }

    /// A digest of the edit. It goes by the lines that came and went, so it stays the same when other work changes the
    /// rest of the file.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut lines = BTreeMap::<_, i64>::new();
        for line in self.old_text().lines() {
            *lines.entry(line).or_default() -= 1;
        }
        for line in self.new_text().lines() {
            *lines.entry(line).or_default() += 1;
        }
        lines.retain(|_, count| *count != 0);
        digest(format!(
            "{lines:?} {} {}",
            self.after.is_some(),
            self.keeps_every_line()
        ))
    }

    /// Whether the edit only adds lines: every old line is still there, in order.
    pub(super) fn keeps_every_line(&self) -> bool {
        let mut after = self.new_text().lines();
        self.old_text().lines().all(|line| after.any(|kept| kept == line))
    }

    #[cfg(test)]
    pub(super) fn of(path: &str, before: Option<&str>, after: Option<&str>) -> Self {
        Self {
            path: path.into(),
            name: path.into(),
            before: before.map(Into::into),
            after: after.map(Into::into),
        }
    }
}

/// Splits the two texts into runs of lines that are the same or have changed.
pub(super) fn hunks<'a>(before: &'a str, after: &'a str) -> Vec<Hunk<'a>> {
    let [old, new] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    let mut hunks = Vec::new();
    for operation in lines.ops() {
        hunks.push(Hunk {
            old: old[operation.old_range()].to_vec(),
            new: new[operation.new_range()].to_vec(),
            is_same: operation.tag() == DiffTag::Equal,
        });
    }
    hunks
}

/// The unified diff of the edits, cut to a limit.
pub(crate) fn diff<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> String {
    let mut all = String::new();
    for edit in edits {
        if all.len() <= LONGEST_DIFF {
            all += &unified_diff(&edit.name, edit.before.as_deref(), edit.after.as_deref());
        }
    }
    head(&all, LONGEST_DIFF)
}

/// The unified diff of one file. A side that is `None` has no such file.
pub(crate) fn unified_diff(name: &str, before: Option<&str>, after: Option<&str>) -> String {
    let lines = TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(before.unwrap_or_default(), after.unwrap_or_default());
    let header = |side: &str, content: Option<&str>| match content {
        Some(_) => format!("{side}/{name}"),
        None => "/dev/null".to_owned(),
    };
    lines
        .unified_diff()
        .header(&header("a", before), &header("b", after))
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_keeps_its_fingerprint_when_other_work_changes_the_file() {
        let of = |before, after| Edit::of("t", Some(before), Some(after)).fingerprint();
        assert_eq!(of("a\nb\n", "a\nc\n"), of("theirs\na\nb\n", "theirs\na\nc\n"));
        assert_ne!(of("a\nb\n", "a\nc\n"), of("a\nb\n", "exit\na\nc\n"));
    }

    #[test]
    fn a_deleted_file_has_a_diff() {
        assert_eq!(
            diff([&Edit::of("t", Some("a\n"), None)]),
            "--- a/t\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n"
        );
    }
}
