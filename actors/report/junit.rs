//! JUnit XML: a batch as a test suite, for a CI system to show.

use std::fmt::{self, Write};

use jiff::Timestamp;

use super::{dossier::Dossier, markup::Text};
use crate::model::{FailureKind, JobState, JobStatus, text::one_line};

pub(super) fn junit(xml: &mut String, dossier: &Dossier) -> fmt::Result {
    let batch = &dossier.status;
    let seconds = |from: Timestamp, to: Option<Timestamp>| {
        format!("{:.3}", to.unwrap_or(dossier.history.end).duration_since(from).as_secs_f64().max(0.0))
    };
    let count = |wanted| batch.jobs.iter().filter(|job| element(job) == Some(wanted)).count();
    let name = Text(one_line(&batch.batch_name, 200));
    let totals = format!(
        r#"name="{name}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{}""#,
        batch.jobs.len(),
        count("failure"),
        count("error"),
        count("skipped"),
        seconds(batch.started_at, batch.finished_at),
    );
    writeln!(xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>")?;
    writeln!(xml, r#"  <testsuite {totals} timestamp="{}">"#, batch.started_at.strftime("%Y-%m-%dT%H:%M:%S"))?;
    writeln!(xml, "    <properties>")?;
    let properties: [(&str, &dyn fmt::Display); 4] = [
        ("batchId", &batch.batch_id),
        ("status", &batch.status),
        ("tokens", &batch.usage.tokens),
        ("cost", &batch.usage.cost),
    ];
    for (name, value) in properties {
        writeln!(xml, r#"      <property name="{name}" value="{}"/>"#, Text(value))?;
    }
    writeln!(xml, "    </properties>")?;
    for job in &batch.jobs {
        let time = job.started_at.map_or_else(|| "0".into(), |start| seconds(start, job.finished_at));
        writeln!(xml, r#"    <testcase classname="{name}" name="{}" time="{time}">"#, Text(&job.id))?;
        if let Some(element) = element(job) {
            let why = job.question.as_ref().or(job.reason.as_ref()).cloned().unwrap_or_else(|| job.status.to_string());
            let message = Text(one_line(&why, 400));
            let kind =
                if job.status == JobState::Error { job.failure_kind.to_string() } else { job.status.to_string() };
            let exhibits = dossier.exhibits(&job.id).iter();
            let evidence: String = exhibits.map(|exhibit| format!("\n\n{}\n{}", exhibit.title, exhibit.text)).collect();
            match element {
                "skipped" => writeln!(xml, r#"      <skipped message="{message}"/>"#)?,
                _ => writeln!(
                    xml,
                    r#"      <{element} type="{kind}" message="{message}">{}</{element}>"#,
                    output(&(why + &evidence))
                )?,
            }
        }
        let warnings = job.warnings.iter().map(|warning| format!("warning: {warning}"));
        let said: Vec<_> = job.summary.iter().cloned().chain(warnings).collect();
        if !said.is_empty() {
            writeln!(xml, "      <system-out>{}</system-out>", output(&said.join("\n")))?;
        }
        writeln!(xml, "    </testcase>")?;
    }
    writeln!(xml, "  </testsuite>\n</testsuites>")
}

/// A failure is work that was judged and found wanting. An error is a job that got no such judgement.
fn element(job: &JobStatus) -> Option<&'static str> {
    use FailureKind::{AcceptanceFailed, Conflict, DependencyFailed, LimitExceeded, ProtocolError, WorkerIncomplete};
    match (job.status, job.failure_kind) {
        (JobState::Success, _) => None,
        (JobState::Error, AcceptanceFailed | WorkerIncomplete | LimitExceeded | ProtocolError | Conflict) => {
            Some("failure")
        }
        (JobState::Error, DependencyFailed) => Some("skipped"),
        (JobState::Error | JobState::Blocked | JobState::Quarantined, _) => Some("error"),
        (JobState::Queued | JobState::Running | JobState::Parked | JobState::Aborted, _) => Some("skipped"),
    }
}

/// Some CI systems publish the file that `[[ATTACHMENT|path]]` in a test's output names.
fn output(text: &str) -> Text<String> {
    Text(text.trim_end().replace("[[ATTACHMENT|", "[[ATTACHMENT |"))
}
