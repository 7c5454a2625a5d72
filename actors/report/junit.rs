//! Renders a batch as a JUnit XML test suite, for a CI system to show.

use std::time::Duration;

use jiff::Timestamp;
use quick_junit::{NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestSuite};

use super::{input::ReportInput, markup::representable};
use crate::model::{BatchState, FailureKind, JobState, JobStatus, text::one_line};

pub(super) fn junit(input: &ReportInput) -> Result<String, SerializeError> {
    let batch = &input.status;
    let elapsed = |from: Timestamp, to: Option<Timestamp>| {
        Duration::try_from(to.unwrap_or(input.history.end).duration_since(from)).unwrap_or_default()
    };
    let name = representable(&one_line(&batch.batch_name, 200));
    let time = elapsed(batch.started_at, batch.finished_at);
    let mut suite = TestSuite::new(&name);
    suite.set_time(time).add_properties([
        ("batchId", batch.batch_id.as_str()),
        ("status", &batch.status.to_string()),
        ("tokens", &batch.usage.tokens.to_string()),
        ("cost", &batch.usage.cost.to_string()),
    ]);
    suite.add_properties(
        batch
            .proofs
            .iter()
            .map(|(proof, count)| (proof.to_string(), count.to_string())),
    );
    if batch.usage.estimated {
        suite.add_properties([("estimated", "true")]);
    }
    // `set_timestamp` would add a fraction and a zone, which JUnit's schema does not allow.
    suite.extra.insert(
        "timestamp".into(),
        batch.started_at.strftime("%Y-%m-%dT%H:%M:%S").to_string().into(),
    );
    for job in &batch.jobs {
        let mut case = TestCase::new(job.id.as_str(), outcome(input, job));
        case.set_classname(&name)
            .set_time(job.started_at.map_or(Duration::ZERO, |at| elapsed(at, job.finished_at)));
        let warnings = job.warnings.iter().map(|warning| format!("warning: {warning}"));
        case.add_properties(job.proof.map(|proof| ("proof".to_owned(), proof.to_string())));
        let claimed = job.claimed_because.iter().map(|why| format!("claimed: {why}"));
        let lines: Vec<_> = job.summary.iter().cloned().chain(claimed).chain(warnings).collect();
        if !lines.is_empty() {
            case.set_system_out(output(&lines.join("\n")));
        }
        suite.add_test_case(case);
    }
    // A batch that has halted gets a failing case of its own. Its unfinished jobs are only skipped, which CI shows as
    // green.
    if !batch.status.has_ended() && batch.status != BatchState::Running {
        let reason = batch
            .reason
            .map_or_else(|| batch.status.to_string(), |reason| reason.to_string());
        let why = format!(
            "the batch is {} ({reason}): {}",
            batch.status,
            batch.message.as_deref().unwrap_or("`resume` goes on")
        );
        let mut halt = TestCaseStatus::non_success(NonSuccessKind::Error);
        halt.set_type(reason).set_message(representable(&one_line(&why, 400)));
        let mut case = TestCase::new("(the batch)", halt);
        case.set_classname(&name).set_time(Duration::ZERO);
        suite.add_test_case(case);
    }
    Report::new(name).set_time(time).add_test_suite(suite).to_string()
}

/// The JUnit status of a job. A failure is work that was judged and found wanting. An error is a job that got no such
/// judgement.
fn outcome(input: &ReportInput, job: &JobStatus) -> TestCaseStatus {
    use FailureKind::{AcceptanceFailed, Conflict, DependencyFailed, LimitExceeded, ProtocolError, WorkerIncomplete};
    let why = job
        .question
        .as_ref()
        .or(job.reason.as_ref())
        .cloned()
        .unwrap_or_else(|| job.status.to_string());
    let non_success_with_details = |kind| {
        let details = input.failure_details(&job.id).iter();
        let details: String = details
            .map(|detail| format!("\n\n{}\n{}", detail.title, detail.text))
            .collect();
        let mut outcome = TestCaseStatus::non_success(kind);
        outcome
            .set_type(if job.status == JobState::Error {
                job.failure_kind.to_string()
            } else {
                job.status.to_string()
            })
            .set_description(output(&format!("{why}{details}")));
        outcome
    };
    let mut outcome = match (job.status, job.failure_kind) {
        (JobState::Success, _) => return TestCaseStatus::success(),
        (JobState::Error, AcceptanceFailed | WorkerIncomplete | LimitExceeded | ProtocolError | Conflict) => {
            non_success_with_details(NonSuccessKind::Failure)
        }
        (JobState::Error, DependencyFailed) => TestCaseStatus::skipped(),
        (JobState::Error | JobState::Blocked | JobState::Quarantined, _) => {
            non_success_with_details(NonSuccessKind::Error)
        }
        _ => TestCaseStatus::skipped(),
    };
    outcome.set_message(representable(&one_line(&why, 400)));
    outcome
}

/// Makes a text safe as a test's output. It breaks up `[[ATTACHMENT|path]]`, since some CI systems publish the file
/// that it names. It turns tabs into spaces, since quick-junit drops them, which would run columns together.
fn output(text: &str) -> String {
    representable(text.trim_end())
        .replace("[[ATTACHMENT|", "[[ATTACHMENT |")
        .replace('\t', "    ")
}
