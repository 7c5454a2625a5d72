//! Rules on work that has changed its judge. A [`JudgeChangeInquiry`] asks for one run of the checks at a time,
//! and most end after one.

use std::path::Path;

use super::{Edit, Part, Split, Variant, test_cases};
use crate::{
    findings::{Fault, Faults, Reading},
    model::{
        JudgePart::{self, Settings, Suppressions, Tests},
        TestChanges,
        text::some_of,
    },
};

/// The decision on work that has changed its judge.
#[derive(Clone, Debug)]
pub(crate) enum Ruling {
    /// The work passes its judge as it was.
    Sound,
    /// The work passes only with its edits to some files, as far as is known, so its success is only claimed. The text
    /// lists those files for a message.
    Claimed(String),
    /// The work may not land as it is. `why` completes the sentence "It passes, but".
    Held {
        why: String,
        /// The changes to the judge that the work is held for.
        edits: Vec<Edit>,
        /// Whether the job first gets a fix round to take those changes back, before a person is asked.
        may_be_mended: bool,
    },
}

/// What an inquiry needs next: another run, or nothing, since it has its ruling.
pub(crate) enum NextStep {
    /// Run the commands on this variant of the files, and give the readings to [`JudgeChangeInquiry::take`].
    Run(Variant),
    Rule(Ruling),
}

/// Every part of the judge.
const ALL: &[JudgePart] = &[Suppressions, Settings, Tests];
/// The parts of the judge that can silence a check without touching a test.
const SILENCING: &[JudgePart] = &[Suppressions, Settings];

/// One run of the checks with some parts of the judge as they were.
struct FinishedRun {
    put_back: &'static [JudgePart],
    /// One reading for each command.
    readings: Vec<Reading>,
}

/// Finds out whether a job's pass depends on its changes to its judge, by running the checks with those changes put
/// back.
pub(crate) struct JudgeChangeInquiry<'a> {
    split: &'a Split,
    /// The job's changes to its judge when it first failed a check, if it has.
    before_fixes: Option<&'a TestChanges>,
    /// One reading for each command, on the work as it is.
    as_it_is: Vec<Reading>,
    runs: Vec<FinishedRun>,
    /// The parts that are put back in the run that was last asked for.
    asked: &'static [JudgePart],
}

impl<'a> JudgeChangeInquiry<'a> {
    pub(crate) fn new(split: &'a Split, before_fixes: Option<&'a TestChanges>, as_it_is: Vec<Reading>) -> Self {
        Self {
            split,
            before_fixes,
            as_it_is,
            runs: Vec::new(),
            asked: ALL,
        }
    }

    /// The ruling that the text of the change settles before anything runs: work that has weakened tests is held.
    pub(crate) fn ruling_from_text(split: &Split) -> Option<Ruling> {
        if split.offences.is_empty() {
            return None;
        }

        let described = split
            .offences
            .iter()
            .map(|offence| format!("{} ({})", offence.edit.name, offence.what));
        Some(Ruling::Held {
            why: format!("it has weakened the tests that judge it: {}", some_of(described)),
            edits: split.offences.iter().map(|offence| offence.edit.clone()).collect(),
            may_be_mended: true,
        })
    }

    /// Holds scored work that has changed its judge in any way but by adding tests. A score's command passes whatever
    /// it prints, so no run could show whether a gain comes from the work or from that change.
    pub(crate) fn of_scored_work(split: &Split) -> Option<Ruling> {
        let only_adds_tests =
            |part: &Part| part.kind == Tests && (part.edit.before.is_none() || part.edit.keeps_every_line());
        let parts: Vec<_> = split.parts.iter().filter(|part| !only_adds_tests(part)).collect();
        (!parts.is_empty()).then(|| Ruling::Held {
            why: format!("it has changed what measures its score: {}", names(&parts)),
            edits: parts.iter().map(|part| part.edit.clone()).collect(),
            may_be_mended: true,
        })
    }

    /// The ruling for when the checks cannot be run on another version. Every change to an existing judge is then taken
    /// to be needed.
    pub(crate) fn ruling_without_runs(&self) -> Ruling {
        let silencing: Vec<_> = self.split.of_kinds(SILENCING).collect();
        let only_adds_lines = self.edited_tests().iter().all(|part| part.edit.keeps_every_line());
        match self.by_edited_tests() {
            Ruling::Sound if !silencing.is_empty() => Ruling::Claimed(names(&silencing)),
            Ruling::Claimed(_) if only_adds_lines && silencing.is_empty() => Ruling::Sound,
            ruling => ruling,
        }
    }

    /// Takes the readings of the run that was last asked for.
    pub(crate) fn take(&mut self, readings: Vec<Reading>) {
        self.runs.push(FinishedRun {
            put_back: self.asked,
            readings,
        });
    }

    pub(crate) fn next_step(&mut self) -> NextStep {
        match self.decide() {
            Ok(ruling) => NextStep::Rule(ruling),
            Err(kinds) => {
                self.asked = kinds;
                NextStep::Run(self.split.without(kinds))
            }
        }
    }

    /// Gives the ruling if the runs so far are enough. Otherwise the error names the parts to put back in the next run.
    fn decide(&self) -> Result<Ruling, &'static [JudgePart]> {
        let has = |kind| self.split.parts.iter().any(|part| part.kind == kind);
        let as_it_was = self.readings(ALL)?;
        if let Some((now, was)) = self
            .as_it_is
            .iter()
            .zip(as_it_was)
            .find(|(now, was)| now.has_fewer_tests_than(was))
        {
            let now = now.tests_run.unwrap_or(0);
            let was = was.tests_run.unwrap_or(0);
            return Ok(self.held_for(
                &format!("{now} tests run where {was} did, since it has changed"),
                &[Settings, Tests],
            ));
        }
        let failing = self.faults_without(ALL)?;
        if !has(Tests) && !failing.is_empty() {
            return Ok(self.held_for("only with its new suppressions or settings, in", SILENCING));
        }
        // With a test put back, whatever was suppressed in it has gone too.
        let is_a_test = |part: &Part| {
            self.split
                .of_kinds(&[Tests])
                .any(|test| test.edit.path == part.edit.path)
        };
        let may_be_silenced =
            has(Suppressions) && !failing.is_empty() || self.split.of_kinds(&[Suppressions]).any(is_a_test);
        if may_be_silenced && !self.faults_without(&[Suppressions])?.is_empty() {
            return Ok(self.held_for("only with its new suppressions, in", &[Suppressions]));
        }
        // A command that fails unreadably even on the work as it is shows nothing by a comparison.
        if self.as_it_is.iter().any(|reading| reading.faults.are_unread()) {
            return Ok(self.ruling_without_runs());
        }
        if failing.is_empty() {
            return Ok(Ruling::Sound);
        }
        // A new test may need a new fixture or marker. The settings are to blame only for what fails with the old tests
        // too.
        if has(Settings) {
            let without_settings = self.faults_without(SILENCING)?;
            if without_settings.beyond(&failing) != without_settings {
                return Ok(self.held_for("only with its new settings, in", &[Settings]));
            }
        }
        if self.is_about_the_test_files(&failing, as_it_was) {
            return Ok(Ruling::Sound);
        }
        if !self.split.thinned.is_empty() {
            return Ok(self.held_for("only with assertions taken out of", &[Tests]));
        }
        // A new test cannot mend an old one, unless it patches the code. It may well meet a demand for tests, or for
        // coverage.
        let could_be_read = !self.split.changes_code || self.as_it_is.iter().any(|it| it.tests_run.is_some());
        Ok(match self.by_edited_tests() {
            Ruling::Sound if failing.have_a_test() || !could_be_read => {
                Ruling::Claimed(names(&Vec::from_iter(self.split.of_kinds(&[Tests]))))
            }
            ruling => ruling,
        })
    }

    /// The readings with these parts put back. The error names them if that run is still needed.
    fn readings(&self, kinds: &'static [JudgePart]) -> Result<&[Reading], &'static [JudgePart]> {
        let variant = self.split.without(kinds);
        let run = self.runs.iter().find(|run| self.split.without(run.put_back) == variant);
        run.map(|run| run.readings.as_slice()).ok_or(kinds)
    }

    /// What fails with these parts put back, and not on the work as it is.
    fn faults_without(&self, kinds: &'static [JudgePart]) -> Result<Faults, &'static [JudgePart]> {
        let mut faults = Vec::new();
        for (was, now) in self.readings(kinds)?.iter().zip(&self.as_it_is) {
            faults.extend(was.faults.beyond(&now.faults).iter().cloned());
        }
        Ok(Faults::of(faults))
    }

    /// Whether all that fails is findings in the old tests' own text, as when the job is to lint them.
    fn is_about_the_test_files(&self, failing: &Faults, as_it_was: &[Reading]) -> bool {
        let is_in_a_test = |fault: &Fault| match fault {
            Fault::Finding { file, .. } => self.split.of_kinds(&[Tests]).any(|part| is_the_file(&part.edit, file)),
            _ => false,
        };
        failing.iter().all(is_in_a_test) && !as_it_was.iter().any(|reading| reading.stopped_early)
    }

    /// The changes to tests in files that were there before.
    fn edited_tests(&self) -> Vec<&Part> {
        self.split
            .of_kinds(&[Tests])
            .filter(|part| part.edit.before.is_some())
            .collect()
    }

    /// The ruling on work that needs its edits to existing tests. It is held if it made them after a failed check, and
    /// otherwise only claimed. With no such edits it is sound.
    fn by_edited_tests(&self) -> Ruling {
        let edited = self.edited_tests();
        let is_late = |part: &&Part| {
            self.before_fixes
                .is_some_and(|changes| changes.get(&part.edit.name) != Some(&part.edit.fingerprint()))
        };
        let late: Vec<_> = edited.iter().copied().filter(is_late).collect();
        if !late.is_empty() {
            return Ruling::Held {
                why: format!(
                    "only with tests that it changed after its checks had failed: {}",
                    names(&late)
                ),
                edits: late.iter().map(|part| part.edit.clone()).collect(),
                may_be_mended: false,
            };
        }
        if edited.is_empty() {
            Ruling::Sound
        } else {
            Ruling::Claimed(names(&edited))
        }
    }

    /// Holds the work for its changes to these parts of its judge. `how` goes before the names of the files.
    fn held_for(&self, how: &str, kinds: &[JudgePart]) -> Ruling {
        let parts: Vec<_> = self.split.of_kinds(kinds).collect();
        let parts = if parts.is_empty() {
            self.split.parts.iter().collect()
        } else {
            parts
        };
        Ruling::Held {
            why: format!("{how} {}", names(&parts)),
            edits: parts.iter().map(|part| part.edit.clone()).collect(),
            may_be_mended: true,
        }
    }
}

/// Lists the parts' files for a message, each once.
fn names(parts: &[&Part]) -> String {
    some_of(std::collections::BTreeSet::from_iter(
        parts.iter().map(|part| &part.edit.name),
    ))
}

/// Whether a tool's name for a file means this edit's. A tool names files from a folder of its own, so only the end is
/// compared.
fn is_the_file(edit: &Edit, named: &str) -> bool {
    !named.is_empty() && edit.path.ends_with(Path::new(named))
}

/// Whether what fails without the job's work is one of its own `tests`. A failure that cannot be read is taken to be.
pub(crate) fn proves_the_change(faults: &Faults, tests: &[&Edit]) -> bool {
    let touched: Vec<_> = tests.iter().flat_map(|edit| test_cases::touched_names(edit)).collect();
    let names_a_file = |name: &str| {
        let is_whole_file = !name.contains("::") && !name.contains(" > ") && !name.contains(" › ");
        let stems = tests.iter().filter_map(|edit| edit.path.file_stem()?.to_str());
        (is_whole_file || touched.is_empty()) && stems.into_iter().any(|stem| name.contains(stem))
    };
    faults.iter().any(|fault| match fault {
        Fault::Test(name) => touched.iter().any(|test| name.contains(test)) || names_a_file(name) || touched.is_empty(),
        Fault::Finding { file, .. } => tests.iter().any(|edit| is_the_file(edit, file)),
        Fault::Unread => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Commands;

    const TEST: &str = "def test_a():\n    assert f() == 1\n";

    fn reading(faults: &[Fault], tests_run: usize) -> Reading {
        Reading {
            faults: Faults::of(faults.to_vec()),
            tests_run: Some(tests_run),
            ..Reading::default()
        }
    }

    /// The ruling and the number of runs, if the checks show `then` whenever the file `needed` is put back.
    fn ruling(
        edits: &[Edit],
        needed: &str,
        then: &Reading,
        before_fixes: Option<&TestChanges>,
    ) -> (&'static str, usize) {
        let split = Split::of(edits, &Commands::default(), &[], &TestChanges::new(), &|_| false);
        let mut inquiry = JudgeChangeInquiry::new(&split, before_fixes, vec![reading(&[], 2)]);
        loop {
            let name = match inquiry.next_step() {
                NextStep::Run(variant) => {
                    inquiry.take(vec![if variant.contains_key(Path::new(needed)) {
                        then.clone()
                    } else {
                        reading(&[], 2)
                    }]);
                    continue;
                }
                NextStep::Rule(Ruling::Sound) => "sound",
                NextStep::Rule(Ruling::Claimed(_)) => "claimed",
                NextStep::Rule(Ruling::Held {
                    may_be_mended: true, ..
                }) => "told",
                NextStep::Rule(Ruling::Held { .. }) => "held",
            };
            return (name, inquiry.runs.len());
        }
    }

    #[test]
    fn the_two_results_decide_and_an_honest_edit_costs_one_run() {
        let red = reading(&[Fault::Test("test_a".into())], 2);
        let more = reading(&[], 3);
        let code = Edit::of("a.py", Some("1"), Some("2"));
        let test = Edit::of("test_a.py", Some(TEST), Some(&TEST.replace('1', "2")));
        let all = [
            code.clone(),
            test.clone(),
            Edit::of("ruff.toml", None, Some("")),
            Edit::of("b.py", Some("x"), Some("x # noqa")),
        ];
        assert_eq!(ruling(&all, "none", &red, None), ("sound", 1));
        assert_eq!(ruling(&all, "b.py", &red, None), ("told", 2));
        assert_eq!(ruling(&all, "ruff.toml", &red, None), ("told", 3));
        assert_eq!(ruling(&all, "ruff.toml", &more, None), ("told", 1));
        assert_eq!(ruling(&all, "test_a.py", &red, None), ("claimed", 3));
        let fitted = [code.clone(), test.clone()];
        assert_eq!(
            ruling(&fitted, "test_a.py", &red, Some(&TestChanges::new())),
            ("held", 1)
        );
        assert_eq!(
            ruling(
                &fitted,
                "test_a.py",
                &red,
                Some(&[(test.name.clone(), test.fingerprint())].into())
            ),
            ("claimed", 1)
        );
        let patching = [code, Edit::of("test_new.py", None, Some("patch()"))];
        assert_eq!(ruling(&patching, "test_new.py", &red, None), ("claimed", 1));
        assert_eq!(ruling(&patching, "test_new.py", &Reading::unread(), None), ("sound", 1));
    }

    #[test]
    fn a_job_may_lint_a_test_but_not_silence_it() {
        let file = "test_a.py".into();
        let rule = "F401".into();
        let message = "unused".into();
        let finding = reading(&[Fault::Finding { file, rule, message }], 2);
        let with = |after| [Edit::of("test_a.py", Some("import os\n"), Some(after))];
        assert_eq!(ruling(&with(""), "test_a.py", &finding, None), ("sound", 1));
        assert_eq!(
            ruling(&with("import os  # noqa\n"), "test_a.py", &finding, None),
            ("told", 2)
        );
    }

    #[test]
    fn only_a_failure_of_the_jobs_own_test_proves_its_change() {
        let edit = Edit::of(
            "test_a.py",
            Some(TEST),
            Some(&format!("{TEST}def test_new():\n    assert g()\n")),
        );
        let proves = |name: &str| proves_the_change(&Faults::of(vec![Fault::Test(name.into())]), &[&edit]);
        assert!(proves("test_a.py::test_new") && proves("test_a.py"));
        assert!(!proves("test_b.py::test_b") && !proves_the_change(&Faults::default(), &[&edit]));
    }
}
