//! Decides which findings go to which job. It is pure.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    findings::{Fault, PlacedFault},
    model::GroupBy,
};

/// The most findings for one job. A model mends about this many well in one session.
const MOST_PER_JOB: usize = 40;

/// The findings of one job.
#[derive(Debug)]
pub(super) struct FindingGroup {
    /// The file, the rule or the cause that they share.
    pub subject: String,
    pub faults: Vec<PlacedFault>,
    /// The earlier groups that must have ended first, by their positions.
    pub after: Vec<usize>,
}

/// Divides the findings into groups, one for each job. Tests in several files that fail for one cause form a group,
/// which the others wait for. `stopped_early` says that the command did not come to its end, so that its failed tests
/// are what stopped it.
pub(super) fn group(faults: Vec<PlacedFault>, by: GroupBy, stopped_early: bool) -> Vec<FindingGroup> {
    let mut files_by_cause = BTreeMap::<String, BTreeSet<String>>::new();
    for placed in &faults {
        if let Some(cause) = cause_of(placed) {
            files_by_cause
                .entry(cause.into())
                .or_default()
                .insert(placed.fault.file().into());
        }
    }
    let mut by_cause = BTreeMap::<String, Vec<PlacedFault>>::new();
    let mut by_subject = BTreeMap::<String, Vec<PlacedFault>>::new();
    for placed in faults {
        let is_a_test = matches!(placed.fault, Fault::Test(_));
        let shared_cause = cause_of(&placed).filter(|cause| files_by_cause[*cause].len() > 1);
        let list = if let Some(cause) = shared_cause {
            by_cause.entry(cause.into())
        } else if is_a_test && stopped_early {
            by_cause.entry("what stops the tests".into())
        } else if by == GroupBy::Rule && !is_a_test {
            by_subject.entry(placed.fault.rule())
        } else {
            by_subject.entry(placed.fault.file().into())
        };
        list.or_default().push(placed);
    }

    // One change mends all the failures of one cause, however many they are, and may mend other tests too.
    let mut groups = Vec::new();
    for (subject, faults) in by_cause {
        groups.push(FindingGroup {
            subject,
            faults,
            after: Vec::new(),
        });
    }
    let causes: Vec<_> = (0..groups.len()).collect();
    for (subject, mut faults) in by_subject {
        // A file's jobs go from its end to its start, so that none moves the lines of the next.
        faults.sort_by(|one, other| (one.fault.file(), one.line).cmp(&(other.fault.file(), other.line)));
        let mut after = causes.clone();
        for chunk in faults.rchunks(MOST_PER_JOB) {
            groups.push(FindingGroup {
                subject: subject.clone(),
                faults: chunk.to_vec(),
                after,
            });
            after = vec![groups.len() - 1];
        }
    }
    groups
}

/// The exception that a test failed with. A failed assertion says nothing about a cause.
fn cause_of(placed: &PlacedFault) -> Option<&str> {
    let (_, reason) = placed.printed_line.split_once(" - ")?;
    (reason.contains("Error: ") && !reason.starts_with("Assert")).then_some(reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(file: &str, rule: &str, line: usize) -> PlacedFault {
        PlacedFault {
            fault: Fault::Finding {
                file: file.into(),
                rule: rule.into(),
                message: "wrong".into(),
            },
            line: Some(line),
            printed_line: String::new(),
        }
    }

    fn failed_test(name: &str, reason: &str) -> PlacedFault {
        PlacedFault {
            fault: Fault::Test(name.into()),
            line: None,
            printed_line: format!("FAILED {name} - {reason}"),
        }
    }

    fn shape(groups: &[FindingGroup]) -> Vec<(&str, usize, &[usize])> {
        let of = |position: usize| &groups[position];
        (0..groups.len())
            .map(of)
            .map(|it| (it.subject.as_str(), it.faults.len(), &it.after[..]))
            .collect()
    }

    #[test]
    fn a_file_with_many_findings_has_jobs_that_follow_one_another_from_its_end() {
        let mut faults: Vec<_> = (1..=90).map(|line| finding("a.py", "F401", line)).collect();
        faults.push(finding("b.py", "F821", 1));
        let groups = group(faults, GroupBy::File, false);
        let expected: [(_, _, &[usize]); 4] = [
            ("a.py", 40, &[]),
            ("a.py", 40, &[0]),
            ("a.py", 10, &[1]),
            ("b.py", 1, &[]),
        ];
        assert_eq!(shape(&groups), expected);
        assert_eq!(groups[0].faults[0].line, Some(51));
    }

    #[test]
    fn a_rule_spans_files() {
        let faults = vec![finding("a.py", "F401", 1), finding("b.py", "F401", 1)];
        assert_eq!(shape(&group(faults, GroupBy::Rule, false)), [("F401", 2, &[][..])]);
    }

    #[test]
    fn failures_of_one_cause_make_one_job_that_goes_first() {
        let faults = vec![
            failed_test("test_a.py::one", "AssertionError: no"),
            failed_test("test_b.py::one", "AssertionError: no"),
            failed_test("test_c.py::one", "ImportError: x"),
            failed_test("test_d.py::one", "ImportError: x"),
        ];
        let expected: [(_, _, &[usize]); 3] = [
            ("ImportError: x", 2, &[]),
            ("test_a.py", 1, &[0]),
            ("test_b.py", 1, &[0]),
        ];
        assert_eq!(shape(&group(faults, GroupBy::File, false)), expected);
    }
}
