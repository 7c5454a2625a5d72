//! `report.html`: one file with no script, which loads nothing.

mod axis;
mod charts;
mod failures;
mod tables;
mod timeline;

use std::{
    fmt::{self, Write},
    time::Duration,
};

use super::{dossier::Dossier, markup::Text};
use crate::model::{BatchStatus, FailureKind, JobState, JobStatus, Span, text::one_line};
use axis::Axis;

const STYLE: &str = include_str!("style.css");
/// Whatever got past the escaping could still neither run nor fetch.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// A browser lays out a page with this many rows in about a second.
const MOST_JOBS: usize = 2000;

pub(super) fn html(page: &mut String, dossier: &Dossier) -> fmt::Result {
    let (batch, axis) = (&dossier.status, Axis::new(&dossier.history));
    let (name, state, shown) = (Text(one_line(&batch.batch_name, 200)), batch.status, shown(batch));
    writeln!(
        page,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: {state}</title>
<style>
{STYLE}</style>
</head>
<body>
<h1>{name} <span class="badge {state}">{state}</span></h1>"#
    )?;
    overview(page, dossier, &axis)?;
    failures::questions(page, batch)?;
    failures::failures(page, dossier)?;
    timeline::timeline(page, dossier, &axis, &shown)?;
    charts::load(page, dossier, &axis)?;
    charts::spend(page, dossier, &axis)?;
    tables::decisions(page, dossier)?;
    tables::landed(page, dossier, &shown)?;
    tables::jobs(page, dossier, &shown)?;
    writeln!(page, "</body>\n</html>")
}

fn overview(page: &mut String, dossier: &Dossier, axis: &Axis<'_>) -> fmt::Result {
    let Dossier { status: batch, budget, history, .. } = dossier;
    let [start, end] = [history.start, history.end].map(|at| at.strftime("%Y-%m-%d %H:%M:%S"));
    writeln!(page, r#"<p class="quiet">Batch {}, from {start} to {end} UTC</p>"#, Text(&batch.batch_id))?;
    let limit = |limit: Option<String>| limit.map_or_else(String::new, |limit| format!(" of {limit}"));
    let attempts: u32 = batch.jobs.iter().map(|job| job.attempts).sum();
    let states = batch.counts.iter().map(|(state, count)| (state.to_string(), count.to_string(), state.to_string()));
    let totals = [
        (attempts.to_string(), "attempts".to_owned()),
        (duration(axis.length), format!("time{}", limit(budget.time.map(|time| Span(time).to_string())))),
        (dollars(batch.usage.cost), format!("spent{}", limit(budget.cost.map(dollars)))),
        (batch.usage.tokens.to_string(), format!("tokens{}", limit(budget.tokens.map(|tokens| tokens.to_string())))),
    ];
    write!(page, r#"<ul class="figures">"#)?;
    for (class, figure, label) in states.chain(totals.map(|(figure, label)| (String::new(), figure, label))) {
        write!(page, r#"<li><b class="{class}">{figure}</b> {label}</li>"#)?;
    }
    writeln!(page, "</ul>")?;
    let removed = batch.removed_work_note();
    let mut notes = batch.message.iter().chain(&removed).chain(&batch.warnings);
    notes.try_for_each(|note| writeln!(page, r#"<p class="note">{}</p>"#, Text(note)))
}

/// The jobs that get a row, in plan order. Of too many, those that need a look, and then those that took longest.
fn shown(batch: &BatchStatus) -> Vec<&JobStatus> {
    let mut jobs: Vec<_> = batch.jobs.iter().enumerate().collect();
    jobs.sort_by_key(|(_, job)| {
        let is_quiet = matches!(job.status, JobState::Success | JobState::Queued)
            || job.failure_kind == FailureKind::DependencyFailed;
        let time = job.started_at.zip(job.finished_at).map(|(start, end)| end.duration_since(start));
        (is_quiet, std::cmp::Reverse((job.attempts, time)))
    });
    jobs.truncate(MOST_JOBS);
    jobs.sort_by_key(|(position, _)| *position);
    jobs.into_iter().map(|(_, job)| job).collect()
}

/// Says so if the batch has more jobs than have a row.
fn left_out(page: &mut String, batch: &BatchStatus) -> fmt::Result {
    if batch.jobs.len() <= MOST_JOBS {
        return Ok(());
    }
    writeln!(
        page,
        r#"<p class="quiet">Rows are for {MOST_JOBS} of the {} jobs: those that need a look, and the slowest. <code>summary.md</code> has them all.</p>"#,
        batch.jobs.len()
    )
}

fn duration(ms: i64) -> String {
    let rounded = |unit: u64| Span(Duration::from_secs(ms.unsigned_abs() / 1000 / unit * unit)).to_string();
    match ms {
        ..=0 => "0s".into(),
        1..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{}s", (ms / 100) as f64 / 10.0),
        60_000..3_600_000 => rounded(1),
        _ => rounded(60),
    }
}

fn dollars(cost: f64) -> String {
    if cost >= 1.0 { format!("${cost:.2}") } else { format!("${cost:.3}") }
}
