//! Groups failed jobs by the cause of their failure.

use std::{cmp::Reverse, collections::HashMap};

use super::{FailureKind, JobId, JobStatus, text::has_apart};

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
    let mut groups = HashMap::new();
    for (position, job) in failed.into_iter().enumerate() {
        groups
            .entry(cause(&job))
            .or_insert_with(|| (position, Vec::new()))
            .1
            .push(job);
    }
    let (mut groups, followed) = (Vec::from_iter(groups), FailureKind::DependencyFailed.to_string());
    groups.sort_by_key(|(cause, (first, jobs))| (cause.kind == followed, Reverse(jobs.len()), *first));
    groups.into_iter().map(|(_, (_, jobs))| jobs).collect()
}

/// A reason without what differs from job to job: its own id, paths, and long ids such as a request's.
fn common_reason(reason: &str, job: &JobId) -> String {
    let is_particular = |word: &str| {
        has_apart(word, job.as_str())
            || word.contains('/')
            || word.len() > 15 && word.contains(|c: char| c.is_ascii_digit())
    };
    reason
        .split_whitespace()
        .filter(|word| !is_particular(word))
        .collect::<Vec<_>>()
        .join(" ")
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
}
