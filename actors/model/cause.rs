//! Groups failures by their cause, whatever times, paths and numbers their messages have.

use std::{borrow::Cow, cmp::Reverse, collections::HashMap, sync::LazyLock};

use regex::Regex;

use super::{FailureKind, JobId, JobStatus, text::contains_as_word};

/// The cause of a job's failure, in a form that is equal for two jobs that failed in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FailureCause {
    kind: String,
    common_reason: String,
}

impl FailureCause {
    pub fn new(job: &JobId, kind: FailureKind, reason: &str) -> Self {
        Self {
            kind: kind.to_string(),
            common_reason: common_reason(reason, job),
        }
    }

    pub fn of(job: &JobStatus) -> Self {
        Self::new(&job.id, job.failure_kind, job.reason.as_deref().unwrap_or_default())
    }
}

/// Groups the failed jobs by their causes. The largest group comes first, and groups of one size keep their order. Jobs
/// that failed only because a prerequisite did come last.
pub fn group_by_cause<T>(failed: impl IntoIterator<Item = T>, cause: impl Fn(&T) -> FailureCause) -> Vec<Vec<T>> {
    struct Group<Job> {
        /// The position of the group's first job among all the failed ones.
        first_position: usize,
        jobs: Vec<Job>,
    }

    let mut groups = HashMap::<FailureCause, Group<T>>::new();
    for (position, job) in failed.into_iter().enumerate() {
        let group = groups.entry(cause(&job)).or_insert_with(|| Group {
            first_position: position,
            jobs: Vec::new(),
        });
        group.jobs.push(job);
    }

    let mut groups = Vec::from_iter(groups);
    let dependency_failed = FailureKind::DependencyFailed.to_string();
    groups.sort_by_key(|(cause, group)| {
        (
            cause.kind == dependency_failed,
            Reverse(group.jobs.len()),
            group.first_position,
        )
    });
    groups.into_iter().map(|(_, group)| group.jobs).collect()
}

/// A reason without what differs from job to job: its own id, paths, and long ids such as a request's.
fn common_reason(reason: &str, job: &JobId) -> String {
    let is_particular = |word: &str| {
        contains_as_word(word, job.as_str())
            || word.contains('/')
            || word.len() > 15 && word.contains(|c: char| c.is_ascii_digit())
    };
    reason
        .split_whitespace()
        .filter(|word| !is_particular(word))
        .collect::<Vec<_>>()
        .join(" ")
}

/// The text with each duration, time, date, address, process id, port and temporary path replaced by one mark.
pub fn without_volatile_text(text: &str) -> Cow<'_, str> {
    static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            r"[0-9]{4}-[0-9]{2}-[0-9]{2}",
            r"[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?",
            r" *(?:[0-9]+m ?)?[0-9]+(?:\.[0-9]+)? ?(?:[nuµm]?s|secs?|seconds?|milliseconds?)(?-u:\b)",
            r"duration_ms:? [0-9.]+",
            r"0x[0-9a-fA-F]{6,}",
            r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            r"(?:(?:pid|PID|[Ss]eed)[ =:]+|\(node:|' \()[0-9]+",
            r"(?:localhost|127\.0\.0\.1):[0-9]{5}",
            r"/(?:pytest-[0-9]+|\.?tmp[.\-]?[A-Za-z0-9_]{6,})",
        ];
        Regex::new(&kinds.join("|")).expect("a valid regex")
    });
    if text.bytes().any(|byte| byte.is_ascii_digit()) {
        VOLATILE.replace_all(text, "…")
    } else {
        Cow::Borrowed(text)
    }
}

#[cfg(test)]
mod tests {
    use FailureKind::{AcceptanceFailed, DependencyFailed, ProviderPermanent};

    use super::*;

    fn cause(job: &str, reason: &str) -> FailureCause {
        FailureCause::new(&job.into(), AcceptanceFailed, reason)
    }

    #[test]
    fn a_jobs_own_id_a_path_and_a_requests_id_make_no_other_cause() {
        assert_eq!(cause("a", "a.md has 0 bytes"), cause("b", "b.md has 0 bytes"));
        assert_eq!(
            cause("one", "docs/x.md is missing"),
            cause("two", "docs/y.md is missing")
        );
        assert_eq!(
            cause("a", "500 (req_0123456789abcdef)"),
            cause("b", "500 (req_fedcba9876543210)")
        );
    }

    #[test]
    fn an_id_inside_a_longer_word_is_not_the_jobs() {
        assert_eq!(cause("a", "the command failed"), cause("e", "the command failed"));
    }

    #[test]
    fn another_code_word_or_kind_is_another_cause() {
        assert_ne!(cause("a", "the provider said 401"), cause("b", "the provider said 404"));
        assert_ne!(cause("a", "a.md is missing"), cause("b", "b.md is empty"));
        assert_ne!(
            cause("a", "no"),
            FailureCause::new(&"a".into(), ProviderPermanent, "no")
        );
    }

    #[test]
    fn the_commonest_cause_is_first_and_jobs_that_only_followed_are_last() {
        let failed = [
            ("a", DependencyFailed, "x failed"),
            ("b", DependencyFailed, "x failed"),
            ("c", AcceptanceFailed, "rare"),
            ("d", AcceptanceFailed, "usual"),
            ("e", AcceptanceFailed, "odd"),
            ("f", AcceptanceFailed, "usual"),
        ];
        let groups = group_by_cause(failed, |&(job, kind, reason)| {
            FailureCause::new(&job.into(), kind, reason)
        });
        let ids: Vec<String> = groups
            .iter()
            .map(|jobs| jobs.iter().map(|job| job.0).collect())
            .collect();
        assert_eq!(ids, ["df", "c", "e", "ab"]);
    }

    #[test]
    fn two_runs_are_alike_unless_they_say_something_else() {
        let alike = |one, other| without_volatile_text(one) == without_volatile_text(other);
        assert!(alike("1 failed in 0.05s", "1 failed in 12.50s") && alike("[   0.9s]", "[  10.0s]"));
        assert!(alike("at 2026-01-02T09:10:11.5Z", "at 2026-01-03T10:00:00.25Z"));
        assert!(
            alike("<A at 0x7fe082181890>", "<A at 0x7f51eb5804d0>")
                && alike("'a' (29613) panicked", "'a' (7) panicked")
        );
        assert!(!alike("2 failed in 0.05s", "1 failed in 0.05s") && !alike("a.py:3: 5 strings", "a.py:3: 4 strings"));
    }
}
