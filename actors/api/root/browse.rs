//! The pages of `/jobs-ui`. Each is named by the words that a user would type to reach it.

use serde_json::json;

use super::{
    brief,
    page::{Page, choice},
    texts::Texts,
};
use crate::{
    api::client::{Client, JobDetail},
    model::{
        BatchStatus, ErrorCode, JobStatus, Result,
        text::{one_line, printable},
    },
    plan::Rerun,
};

const USAGE: &str = "use /jobs-ui [BATCH [job ID | attempt ID N|latest]], or /jobs-ui rerun FILTER BATCH [ID…], where FILTER is \
                     failed, acceptance-failed, provider-transient or selected";
/// The kinds of rerun that choose their own jobs, each with the word that names it.
const FILTERS: [(&str, Rerun); 3] = [
    ("failed", Rerun::Failed),
    ("acceptance-failed", Rerun::AcceptanceFailed),
    ("provider-transient", Rerun::ProviderTransient),
];
/// The length to which a page's lines are cut.
const WIDTH: usize = 150;

/// The page that these words name.
pub(super) fn browse(client: &Client, words: &[String], texts: &Texts) -> Result<Page> {
    let status = |name| client.status(&client.find(name).wait()?).wait();
    let detail = |batch, job| client.job(&client.find(batch).wait()?, job).wait();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => Ok(batches(&client.list().wait()?)),
        ["help" | "--help" | "-h"] => Ok(help()),
        ["rerun", "selected", batch, ref ids @ ..] if !ids.is_empty() => {
            let ids = ids
                .iter()
                .map(|id| Ok(detail(batch, id)?.job.id))
                .collect::<Result<_>>()?;
            rerun(&status(batch)?, &Rerun::Selected(ids), texts)
        }
        ["rerun", filter, batch] => match FILTERS.iter().find(|(name, _)| *name == filter) {
            Some((_, which)) => rerun(&status(batch)?, which, texts),
            None => Err(ErrorCode::Usage.because(USAGE)),
        },
        ["rerun", ..] => Err(ErrorCode::Usage.because(USAGE)),
        [name] => Ok(batch(&status(name)?)),
        [batch, "job", id] => Ok(job(&detail(batch, id)?)),
        [batch, "attempt", id, number] => attempt(&detail(batch, id)?, number),
        _ => Err(ErrorCode::Usage.because(USAGE)),
    }
}

fn help() -> Page {
    let lines = [
        "/jobs-ui: the batches, newest first",
        "/jobs-ui BATCH: its jobs, failures first",
        "/jobs-ui BATCH job ID: a job and its attempts",
        "/jobs-ui BATCH attempt ID N|latest: one attempt",
        "/jobs-ui rerun failed|acceptance-failed|provider-transient BATCH: prepare a rerun",
        "/jobs-ui rerun selected BATCH ID…: prepare a rerun of these jobs",
    ];
    Page::Notice { text: lines.join("\n") }
}

/// The page that lists the batches.
fn batches(all: &[BatchStatus]) -> Page {
    let choices = all
        .iter()
        .map(|batch| choice(brief::headline(batch), &[batch.batch_id.as_str()]))
        .collect();
    let title = if all.is_empty() {
        "There is no batch in this project yet."
    } else {
        "Batches, newest first"
    };
    Page::Menu {
        title: title.into(),
        lines: Vec::new(),
        choices,
    }
}

/// The page of one batch: its jobs, and the reruns that it allows.
fn batch(batch: &BatchStatus) -> Page {
    let id = batch.batch_id.as_str();
    let reruns = FILTERS.iter().filter_map(|(name, which)| {
        let count = batch.jobs.iter().filter(|job| which.takes(job)).count();
        (count > 0).then(|| choice(format!("Prepare a rerun: {name} ({count})"), &["rerun", name, id]))
    });
    let jobs = brief::by_urgency(batch)
        .into_iter()
        .map(|job| choice(brief::row(job, 60), &[id, "job", job.id.as_str()]));
    let lines = batch
        .message
        .iter()
        .cloned()
        .chain([batch.batch_dir.display().to_string()]);
    Page::Menu {
        title: brief::headline(batch),
        lines: cut_to_width(lines),
        choices: jobs.chain(reruns).collect(),
    }
}

/// The page of one job, from which its attempts are reached.
fn job(detail: &JobDetail) -> Page {
    let JobDetail {
        batch_id,
        job,
        prompt,
        attempts,
        ..
    } = detail;
    let batch = batch_id.as_str();
    let id = job.id.as_str();
    let lines = [format!("Prompt: {prompt}"), format!("{}; {}", job.model, job.usage)];
    let attempts = attempts.iter().rev().map(|attempt| {
        let status = match (attempt.status, attempt.finished_at) {
            (Some(status), _) => status.to_string(),
            (None, Some(_)) => "cut short".into(),
            (None, None) => "running".into(),
        };
        let label = format!("Attempt {} ({}): {status}", attempt.number, attempt.cause);
        choice(label, &[batch, "attempt", id, &attempt.number.to_string()])
    });
    let rerun = job
        .status
        .has_ended()
        .then(|| choice("Prepare a rerun", &["rerun", "selected", batch, id]));
    let lines = cut_to_width(lines.into_iter().chain(job.warnings.iter().take(3).cloned()));
    Page::Menu {
        title: brief::row(job, 400),
        lines,
        choices: attempts.chain(rerun).collect(),
    }
}

/// The page of one attempt. `number` may be `latest`.
fn attempt(JobDetail { job, attempts, .. }: &JobDetail, number: &str) -> Result<Page> {
    let attempt = attempts
        .iter()
        .rfind(|attempt| number == "latest" || attempt.number.to_string() == number)
        .ok_or_else(|| {
            ErrorCode::NotFound.because(format!(
                "job {} has no attempt {number}; it has had {}",
                job.id,
                attempts.len()
            ))
        })?;
    let (failed, passed): (Vec<_>, Vec<_>) = attempt.checks.iter().partition(|check| !check.passed);

    let mut lines = Vec::new();
    if let Some(reason) = &attempt.reason {
        lines.push(reason.clone());
    }
    for check in failed.iter().take(5) {
        lines.push(format!("Failed {}: {} {}", check.key, check.detail, check.output));
    }
    if let Some(report) = &attempt.report {
        lines.push(format!("Report ({}): {}", report.status, report.summary));
    }
    lines.push(format!(
        "{} checks passed; {} files changed; {}",
        passed.len(),
        attempt.changed_paths.len(),
        attempt.usage
    ));
    let mut lines = cut_to_width(lines);
    lines.push(printable(&attempt.attempt_dir.to_string_lossy()));
    Ok(Page::Menu {
        title: format!("{}, attempt {} ({})", job.id, attempt.number, attempt.cause),
        lines,
        choices: Vec::new(),
    })
}

/// A draft of the message that asks the model to rerun these jobs.
fn rerun(batch: &BatchStatus, which: &Rerun, texts: &Texts) -> Result<Page> {
    let jobs: Vec<&JobStatus> = batch.jobs.iter().filter(|job| which.takes(job)).collect();
    if jobs.is_empty() {
        return Err(ErrorCode::Usage.because(format!("no job of batch {} is of that kind", batch.batch_id)));
    }
    let ids: Vec<_> = jobs.iter().map(|job| &job.id).collect();
    Ok(Page::Draft {
        text: format!(
            "{}\n{}",
            texts.rerun,
            json!({"parentBatchId": batch.batch_id, "rerunOfJobIds": ids})
        ),
    })
}

fn cut_to_width(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    lines.into_iter().map(|line| one_line(&line, WIDTH)).collect()
}
