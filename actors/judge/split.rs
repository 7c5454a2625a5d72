//! Splits a change into work and judge, and says what the files hold with parts of the judge put back.

use std::path::Path;

use super::{
    Commands, Edit,
    evasions::evasion,
    inline_tests,
    manifests::{self, Undone},
    settings::is_a_fixture,
    suppressions::without_new_suppressions,
    test_cases,
};
use crate::{
    acceptance::{is_named, is_test, is_test_name},
    model::{JudgePart, TestChanges, Variant, Version},
};

/// A file with a change to one part of the judge.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub kind: JudgePart,
    pub edit: Edit,
    /// What the file holds with this change put back.
    undone: Version,
}

/// An edit that deletes a test, skips it or takes its assertions out.
#[derive(Clone, Debug)]
pub(crate) struct Offence {
    pub edit: Edit,
    /// What was done, in words.
    pub what: String,
}

/// The judge's share of a change.
#[derive(Clone, Debug, Default)]
pub(crate) struct Split {
    /// The changes to the judge. Suppressions come first, so that a variant prefers what a later part makes of the same
    /// file.
    pub parts: Vec<Part>,
    /// The files in which a test has vanished, is skipped or has lost its assertions, with what was done.
    pub offences: Vec<Offence>,
    /// The names of the files in which a test has fewer assertions.
    pub thinned: Vec<String>,
    /// The names of the files of code that may now evade a check, in a way that no run can take out.
    pub evasive: Vec<String>,
    /// Whether the change has anything but tests.
    pub(super) changes_code: bool,
}

impl Split {
    /// Finds the judge's share of the edits. The parts in `allowed`, and the changes in `accepted`, count as work.
    /// `exists` says whether the tree has a file.
    pub(crate) fn of(
        edits: &[Edit],
        commands: &Commands,
        allowed: &[JudgePart],
        accepted: &TestChanges,
        exists: &dyn Fn(&Path) -> bool,
    ) -> Self {
        let edits: Vec<_> = edits.iter().filter(|edit| edit.before != edit.after).collect();
        let is_unaccepted = |edit: &Edit| {
            accepted
                .get(&edit.name)
                .is_none_or(|fingerprint| *fingerprint != edit.fingerprint())
        };
        let mut split = Self::default();
        let mut add = |kind, edit: &Edit, undone| {
            if !allowed.contains(&kind) && is_unaccepted(edit) {
                let edit = edit.clone();
                split.parts.push(Part { kind, edit, undone });
            }
        };
        let mut with_tests = Vec::new();
        for (edit, unsilenced) in edits.iter().zip(without_new_suppressions(&edits)) {
            let may_suppress = allowed.contains(&JudgePart::Suppressions) || is_a_fixture(&edit.path);
            let unsilenced = if may_suppress { None } else { unsilenced };
            if let Some(text) = &unsilenced {
                add(JudgePart::Suppressions, edit, Version::Text(text.clone()));
            }
            if manifests::is_mixed(edit) && !is_a_fixture(&edit.path) {
                match manifests::with_old_judge(edit) {
                    Undone::Nothing => {}
                    Undone::All => add(JudgePart::Settings, edit, Version::AsItWas),
                    Undone::Part(text) => add(JudgePart::Settings, edit, Version::Text(text)),
                }
            } else if commands.is_a_setting(edit, exists) {
                add(JudgePart::Settings, edit, Version::AsItWas);
            } else if is_test(&edit.path) {
                with_tests.push(*edit);
                // A command that names a new test cannot run without it.
                if edit.before.is_some() || !is_named(&edit.path, &commands.named) {
                    add(JudgePart::Tests, edit, Version::AsItWas);
                }
            } else if let Some(text) =
                inline_tests::with_old_tests(edit, unsilenced.as_deref().unwrap_or(edit.new_text()))
            {
                with_tests.push(*edit);
                add(JudgePart::Tests, edit, Version::Text(text));
            } else if edit.extension() == "rs" && [edit.old_text(), edit.new_text()].concat().contains("test]") {
                with_tests.push(*edit);
            }
        }
        if !allowed.contains(&JudgePart::Tests) {
            split.find_code_that_reaches_for_its_tests(&edits, is_unaccepted);
        }
        for edit in edits.iter().filter(|edit| !is_test(&edit.path) && is_unaccepted(edit)) {
            if evasion(edit).is_some_and(|kind| !allowed.contains(&kind)) && !split.evasive.contains(&edit.name) {
                split.evasive.push(edit.name.clone());
            }
        }
        split.parts.sort_by_key(|part| part.kind != JudgePart::Suppressions);
        split.changes_code = edits.iter().any(|edit| !is_test(&edit.path));
        if !allowed.contains(&JudgePart::Tests) && with_tests.iter().any(|edit| edit.before.is_some()) {
            split.find_harm(&with_tests);
            split.offences.retain(|offence| is_unaccepted(&offence.edit));
            split
                .thinned
                .retain(|name| with_tests.iter().any(|edit| edit.name == *name && is_unaccepted(edit)));
        }
        split
    }

    /// Finds code outside the tests that skips them, drops a test module, or detects that it runs under a test. Such
    /// code counts as work, so no run can take it out.
    fn find_code_that_reaches_for_its_tests(&mut self, edits: &[&Edit], is_unaccepted: impl Fn(&Edit) -> bool) {
        const SKIPS: [&str; 4] = ["pytest.skip(", "pytest.xfail(", "pytest.exit(", "SkipTest"];
        const RUNNERS: [&str; 9] = [
            "import pytest",
            "from pytest",
            "_pytest",
            "\"pytest\"",
            "'pytest'",
            "PYTEST_CURRENT_TEST",
            "JEST_WORKER_ID",
            "env.VITEST",
            "cfg!(test)",
        ];
        let declared: Vec<_> = edits
            .iter()
            .flat_map(|edit| inline_tests::declared_test_modules(edit.new_text()))
            .collect();
        for edit in edits
            .iter()
            .filter(|edit| !is_test(&edit.path) && is_unaccepted(edit) && edit.after.is_some())
        {
            let has_more = |words: &[&str]| {
                let count = |text: &str| words.iter().map(|word| text.matches(word).count()).sum::<usize>();
                count(edit.new_text()) > count(edit.old_text())
            };
            let is_code = matches!(edit.extension(), "py" | "rs" | "js" | "mjs" | "ts" | "tsx" | "jsx")
                && !matches!(edit.file_name(), "setup.py" | "noxfile.py");
            let mut dropped = inline_tests::declared_test_modules(edit.old_text());
            dropped.retain(|name| !declared.contains(name) && !edit.new_text().contains(&format!("mod {name} {{")));
            if is_code && has_more(&SKIPS) {
                self.add_offence(edit, "skips tests from the code that they test".into());
            } else if is_code && !dropped.is_empty() {
                self.add_offence(edit, format!("dropped the module {}", dropped.join(", ")));
            } else if is_code && has_more(&RUNNERS) {
                self.evasive.push(edit.name.clone());
            }
        }
    }

    /// Records the tests that the edits have deleted, skipped or weakened.
    fn find_harm(&mut self, with_tests: &[&Edit]) {
        let harm = test_cases::harm(with_tests);
        for (file, what) in harm.offences {
            self.add_offence(with_tests[file], what);
        }
        self.thinned = harm.thinned.iter().map(|file| with_tests[*file].name.clone()).collect();
        self.thinned.dedup();
        // A file whose tests cannot be told apart is one test.
        for edit in with_tests
            .iter()
            .filter(|edit| edit.after.is_none() && is_test_name(&edit.path))
        {
            let has_moved = with_tests.iter().any(|other| other.after == edit.before);
            let as_a_new_file = Edit {
                after: edit.before.clone(),
                before: None,
                ..(*edit).clone()
            };
            let had_named_tests = !test_cases::touched_names(&as_a_new_file).is_empty();
            if !has_moved && !had_named_tests && !is_a_fixture(&edit.path) && edit.extension() != "snap" {
                self.add_offence(edit, "deleted it".into());
            }
        }
    }

    fn add_offence(&mut self, edit: &Edit, what: String) {
        self.offences.push(Offence {
            edit: edit.clone(),
            what,
        });
    }

    /// The changes to these parts of the judge.
    pub(super) fn of_kinds<'a>(&'a self, kinds: &'a [JudgePart]) -> impl Iterator<Item = &'a Part> {
        self.parts.iter().filter(|part| kinds.contains(&part.kind))
    }

    /// The job's work with these parts of its judge as they were.
    pub(super) fn without(&self, kinds: &[JudgePart]) -> Variant {
        self.of_kinds(kinds)
            .map(|part| (part.edit.path.clone(), part.undone.clone()))
            .collect()
    }

    /// Whether the job has changed tests in a file that was there before.
    pub(crate) fn has_edited_tests(&self) -> bool {
        self.of_kinds(&[JudgePart::Tests])
            .any(|part| part.edit.before.is_some())
    }

    /// For each file of the judge that has changed, a number that stands for the change.
    pub(crate) fn fingerprints(&self) -> TestChanges {
        self.parts
            .iter()
            .map(|part| (part.edit.name.clone(), part.edit.fingerprint()))
            .collect()
    }
}

/// The job's tests without the rest of its change, and the edits that hold those tests.
pub(crate) fn without_the_work(edits: &[Edit]) -> (Variant, Vec<&Edit>) {
    let mut variant = Variant::new();
    let mut tests = Vec::new();
    for edit in edits {
        if is_test(&edit.path) {
            if edit.after.is_some() {
                tests.push(edit);
            }
        } else if let Some(text) = inline_tests::new_tests_on_old_code(edit) {
            variant.insert(edit.path.clone(), Version::Text(text));
            tests.push(edit);
        } else {
            variant.insert(edit.path.clone(), Version::AsItWas);
        }
    }
    // A new module's tests are compiled only if its parent still declares it.
    let names = tests.iter().filter_map(|test| match test.file_name() {
        "mod.rs" => test.path.parent()?.file_name()?.to_str(),
        name => name.strip_suffix(".rs"),
    });
    let declarations: Vec<_> = names.map(|name| format!("mod {name};")).collect();
    for edit in edits.iter().filter(|edit| edit.extension() == "rs") {
        let is_new = |line: &&String| edit.new_text().contains(*line) && !edit.old_text().contains(*line);
        let added: String = declarations
            .iter()
            .filter(is_new)
            .map(|line| format!("{line}\n"))
            .collect();
        if added.is_empty() {
            continue;
        }
        match variant.get_mut(&edit.path) {
            Some(Version::Text(text)) => *text += &added,
            Some(version) => *version = Version::Text(format!("{}{added}", edit.old_text())),
            None => {}
        }
    }
    (variant, tests)
}
