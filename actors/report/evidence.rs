//! What there is to show for a failure, and which failures have the same cause.

use std::collections::BTreeMap;

use crate::model::{Attempt, Check, FailureKind, JobId, JobStatus};

/// One piece of evidence.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Exhibit {
    pub title: String,
    /// It may be empty, where the title says it all.
    pub text: String,
}

/// `on_the_branch` are the checks that failed when a queue's job was joined with the branch.
pub(super) fn exhibits(job: &JobStatus, last: Option<&Attempt>, on_the_branch: &[Check]) -> Vec<Exhibit> {
    let failed =
        last.into_iter().flat_map(|attempt| &attempt.checks).chain(on_the_branch).filter(|check| !check.passed);
    let checks =
        failed.map(|check| Exhibit { title: format!("{}: {}", check.key, check.detail), text: check.output.clone() });
    let told = [
        ("The error in its report", last.and_then(|attempt| attempt.report.as_ref()?.error.as_ref())),
        ("What it said", job.summary.as_ref()),
        ("The end of pi's stderr", last.map(|attempt| &attempt.stderr_tail)),
    ];
    let told = told.into_iter().filter_map(|(title, text)| {
        Some(Exhibit {
            title: title.into(),
            text: text.map(|text| text.trim()).filter(|text| !text.is_empty())?.into(),
        })
    });
    checks.chain(told).collect()
}

/// The jobs that failed in one way, the commonest way first. Those that only followed a prerequisite come last.
pub(super) fn by_cause<'a>(failed: impl IntoIterator<Item = &'a JobStatus>) -> Vec<Vec<&'a JobStatus>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for job in failed {
        let reason = gist(job.reason.as_deref().unwrap_or_default(), &job.id);
        groups.entry((job.failure_kind.to_string(), reason)).or_default().push(job);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|jobs| (jobs[0].failure_kind == FailureKind::DependencyFailed, std::cmp::Reverse(jobs.len())));
    groups
}

/// A reason without what differs from job to job: its own id, paths, and long ids such as a request's.
fn gist(reason: &str, job: &JobId) -> String {
    let is_particular = |word: &str| {
        let apart = |c: Option<char>| c.is_none_or(|c| !c.is_alphanumeric());
        let names_the_job = word
            .match_indices(job.as_str())
            .any(|(at, id)| apart(word[..at].chars().next_back()) && apart(word[at + id.len()..].chars().next()));
        names_the_job || word.contains('/') || word.len() > 15 && word.contains(|c: char| c.is_ascii_digit())
    };
    reason.split_whitespace().filter(|word| !is_particular(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_that_differ_only_in_the_job_have_one_gist() {
        let gist = |reason, job: &str| gist(reason, &job.into());
        assert_eq!(gist("a.md has 0 bytes", "a"), gist("b.md has 0 bytes", "b"));
        assert_eq!(gist("docs/x.md is missing", "one"), gist("docs/y.md is missing", "two"));
        assert_eq!(gist("500 (req_0123456789abcdef)", "a"), gist("500 (req_fedcba9876543210)", "b"));
        assert_ne!(gist("the provider said 401", "a"), gist("the provider said 404", "b"));
        assert_ne!(gist("a.md is missing", "a"), gist("b.md is empty", "b"));
    }
}
