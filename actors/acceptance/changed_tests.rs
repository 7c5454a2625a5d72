//! Decides whether work has changed its own judge.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{
    TestChanges,
    text::{digest, head},
};

const LONGEST_DIFF: usize = 32 << 10;
const DIFF_TIME: Duration = Duration::from_millis(200);

/// A test that was there at the job's start, and is not as it was.
#[derive(Clone, Debug, Default)]
pub(crate) struct EditedTest {
    pub name: String,
    pub before: String,
    /// None, if it is gone.
    pub after: Option<String>,
    pub is_named_by_a_command: bool,
    /// If not, a job beside it may have made the change.
    pub is_ours: bool,
}

impl EditedTest {
    /// By the lines that came and went, so it stays the same when other work changes the rest of the file.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut lines = BTreeMap::<_, i64>::new();
        self.before
            .lines()
            .for_each(|line| *lines.entry(line).or_default() -= 1);
        self.after
            .iter()
            .flat_map(|after| after.lines())
            .for_each(|line| *lines.entry(line).or_default() += 1);
        lines.retain(|_, count| *count != 0);
        digest(format!(
            "{lines:?} {} {}",
            self.after.is_some(),
            self.keeps_every_line()
        ))
    }

    fn keeps_every_line(&self) -> bool {
        let mut after = self.after.iter().flat_map(|after| after.lines());
        self.before.lines().all(|line| after.any(|kept| kept == line))
    }

    /// What makes it a change to the judge, if anything does. `before_fixes` has the changes as they were when the job
    /// first failed its checks.
    pub(crate) fn offence(&self, before_fixes: Option<&TestChanges>, accepted: &TestChanges) -> Option<&'static str> {
        let fingerprint = Some(self.fingerprint());
        match &self.after {
            _ if accepted.get(&self.name).copied() == fingerprint => None,
            None => Some("deleted"),
            _ if before_fixes.is_some_and(|it| it.get(&self.name).copied() != fingerprint) => {
                Some("changed after its checks had failed")
            }
            _ if self.is_named_by_a_command && !self.keeps_every_line() => Some("rewritten, and a command names it"),
            _ => None,
        }
    }
}

pub(crate) fn diff<'a>(tests: impl IntoIterator<Item = &'a EditedTest>) -> String {
    let mut all = String::new();
    for EditedTest {
        name, before, after, ..
    } in tests
    {
        if all.len() <= LONGEST_DIFF {
            all += &unified_diff(name, Some(before), after.as_deref());
        }
    }
    head(&all, LONGEST_DIFF)
}

/// A side that is `None` has no such file.
pub(crate) fn unified_diff(name: &str, before: Option<&str>, after: Option<&str>) -> String {
    let lines = similar::TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(before.unwrap_or_default(), after.unwrap_or_default());
    let header = |side, content: Option<_>| content.map_or_else(|| "/dev/null".into(), |_| format!("{side}/{name}"));
    lines
        .unified_diff()
        .header(&header("a", before), &header("b", after))
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(before: &str, after: Option<&str>, is_named_by_a_command: bool) -> EditedTest {
        let (name, before, after) = ("t".into(), before.into(), after.map(Into::into));
        EditedTest {
            name,
            before,
            after,
            is_named_by_a_command,
            is_ours: true,
        }
    }

    fn changes(test: &EditedTest) -> TestChanges {
        [(test.name.clone(), test.fingerprint())].into()
    }

    #[test]
    fn a_first_attempt_may_update_a_test_and_add_to_one_that_a_command_names() {
        let is_held = |after, is_named| edit("a\nb", after, is_named).offence(None, &[].into()).is_some();
        assert!(!is_held(Some("a\nc\n"), false) && !is_held(Some("a\r\nnew\r\nb\r\nmore\r\n"), true));
        assert!(is_held(Some("a\nc\n"), true) && is_held(Some("b\na\n"), true) && is_held(None, false));
    }

    #[test]
    fn a_fix_round_answers_only_for_what_it_changed_itself() {
        let first = changes(&edit("a\nb\n", Some("a\nc\n"), false));
        let is_held = |before, after| {
            edit(before, Some(after), false)
                .offence(Some(&first), &[].into())
                .is_some()
        };
        assert!(!is_held("a\nb\n", "a\nc\n") && !is_held("theirs\na\nb\n", "theirs\na\nc\n"));
        assert!(is_held("a\nb\n", "exit\na\nc\n"));
    }

    #[test]
    fn a_change_that_was_accepted_is_not_held_again() {
        let deleted = edit("a\n", None, true);
        assert_eq!(deleted.offence(None, &changes(&deleted)), None);
        assert_eq!(diff([&deleted]), "--- a/t\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n");
    }
}
