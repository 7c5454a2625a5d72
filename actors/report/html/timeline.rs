//! A row for each job, with its attempts coloured by what they were doing.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use super::{
    axis::{Axis, WIDTH},
    duration, left_out,
};
use crate::{
    model::{JobState, JobStatus, Phase},
    report::{dossier::Dossier, history::Period, markup::Text},
};

/// With more, rows are too thin for a name, and show it when pointed at.
const MOST_NAMED_ROWS: usize = 60;
const NAMED_ROW: usize = 22;
const TALLEST: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Doing {
    Phase(Phase),
    Landing,
    /// An attempt that is under way, or whose end no one saw.
    Untimed,
}

impl fmt::Display for Doing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Phase(phase) => phase.fmt(f),
            Self::Landing => f.write_str("landing"),
            Self::Untimed => f.write_str("untimed"),
        }
    }
}

/// What a job was doing, from when to when on the axis, in milliseconds.
struct Bar(Doing, i64, i64);

fn bars(dossier: &Dossier, job: &JobStatus) -> Vec<Bar> {
    let offsets = |(from, to): Period| (dossier.history.offset(from), dossier.history.offset(to));
    let mut bars = Vec::new();
    for run in dossier.runs(&job.id) {
        // Laps are laid back from the end: what they do not cover came before the worker had the attempt.
        let (start, mut end) = offsets(run.period);
        for lap in run.laps.iter().rev() {
            let from = end.saturating_sub_unsigned(lap.ms).max(start);
            bars.push(Bar(Doing::Phase(lap.phase), from, std::mem::replace(&mut end, from)));
        }
        bars.push(Bar(if run.laps.is_empty() { Doing::Untimed } else { Doing::Phase(Phase::Starting) }, start, end));
    }
    let landings = dossier.history.landings.get(&job.id).into_iter().flatten().map(|period| offsets(*period));
    bars.extend(landings.map(|(from, to)| Bar(Doing::Landing, from, to)));
    bars.retain(|Bar(_, from, to)| from < to);
    bars
}

/// Milliseconds for each thing that was done.
#[derive(Default)]
pub(super) struct Shares(BTreeMap<Doing, i64>);

impl Shares {
    pub(super) fn of<'a>(dossier: &Dossier, jobs: impl IntoIterator<Item = &'a JobStatus>) -> Self {
        let mut shares = Self::default();
        for Bar(doing, from, to) in jobs.into_iter().flat_map(|job| bars(dossier, job)) {
            *shares.0.entry(doing).or_default() += to - from;
        }
        shares
    }

    pub(super) fn total(&self) -> i64 {
        self.0.values().sum()
    }

    pub(super) fn bar(&self) -> String {
        let parts: String =
            self.0.iter().map(|(doing, ms)| format!(r#"<i class="is-{doing}" style="flex:{ms}"></i>"#)).collect();
        format!(r#"<div class="shares" title="{}">{parts}</div>"#, self.words())
    }

    fn words(&self) -> String {
        self.0.iter().map(|(doing, ms)| format!("{doing} {}", duration(*ms))).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn timeline(page: &mut String, dossier: &Dossier, axis: &Axis<'_>, shown: &[&JobStatus]) -> fmt::Result {
    writeln!(page, "<h2>Timeline</h2>")?;
    let mut rows: Vec<_> = shown.iter().filter(|job| job.attempts > 0).collect();
    if rows.is_empty() {
        return writeln!(page, r#"<p class="quiet">No job has started.</p>"#);
    }
    rows.sort_by_key(|job| job.started_at);
    let all = Shares::of(dossier, &dossier.status.jobs);
    write!(page, r#"{}<ul class="legend">"#, all.bar())?;
    for (doing, ms) in &all.0 {
        write!(page, r#"<li><i class="is-{doing}"></i>{doing} <span class="quiet">{}</span></li>"#, duration(*ms))?;
    }
    if rows.iter().flat_map(|job| dossier.runs(&job.id)).any(|run| run.has_failed) {
        write!(page, r#"<li><i class="is-failed"></i>an attempt failed</li>"#)?;
    }
    writeln!(page, "</ul>")?;
    let is_named = rows.len() <= MOST_NAMED_ROWS;
    let (mut labels, mut marks) = (String::new(), String::new());
    for (row, job) in rows.iter().enumerate() {
        let id = Text(&job.id);
        if is_named {
            let class = if job.status == JobState::Success { String::new() } else { job.status.to_string() };
            write!(labels, r##"<a class="{class}" href="#job-{id}" title="{id}">{id}</a>"##)?;
        }
        let words = Shares::of(dossier, [**job]).words();
        write!(marks, r##"<a href="#job-{id}"><title>{id}: {}; {words}</title>"##, job.status)?;
        write!(marks, r#"<rect y="{row}" width="{WIDTH}" height="1"/>"#)?;
        draw(&mut marks, dossier, axis, job, row)?;
        writeln!(marks, "</a>")?;
    }
    let pixels = if is_named { rows.len() * NAMED_ROW } else { (rows.len() * 8).min(TALLEST) };
    let marks = format!(r#"<g class="rows" stroke-width="{}">{marks}</g>"#, if is_named { 0.64 } else { 1.0 });
    axis.plot(page, "The attempts of each job over time", (rows.len(), pixels), &labels, &marks)?;
    if !is_named {
        writeln!(page, r#"<p class="quiet">A row is a job, in order of starting. Point at one for its name.</p>"#)?;
    }
    if !dossier.history.breaks.is_empty() {
        let still = dossier.history.breaks.iter().map(|(from, to)| to.as_millisecond() - from.as_millisecond());
        let still = duration(still.sum());
        writeln!(
            page,
            r#"<p class="quiet">At the dashed lines the batch stood still, for {still} that is left out.</p>"#
        )?;
    }
    left_out(page, &dossier.status)
}

fn draw(marks: &mut String, dossier: &Dossier, axis: &Axis<'_>, job: &JobStatus, row: usize) -> fmt::Result {
    let stroke = |from: i64, to: i64| format!("M{from} {row}.5H{to}");
    let runs = dossier.runs(&job.id);
    let between: String =
        runs.windows(2).map(|pair| stroke(axis.x(pair[0].period.1), axis.x(pair[1].period.0))).collect();
    if !between.is_empty() {
        write!(marks, r#"<path class="line between" d="{between}"/>"#)?;
    }
    let mut paths = BTreeMap::<_, String>::new();
    for Bar(doing, from, to) in bars(dossier, job) {
        let (from, to) = (axis.place(from), axis.place(to));
        if from < to {
            paths.entry(doing).or_default().push_str(&stroke(from, to));
        }
    }
    paths.iter().try_for_each(|(doing, path)| write!(marks, r#"<path class="is-{doing}" d="{path}"/>"#))?;
    let mut failed = runs.iter().filter(|run| run.has_failed).map(|run| axis.x(run.period.1));
    failed.try_for_each(|x| write!(marks, r#"<path class="line is-failed" d="M{x} {row}.5h0"/>"#))
}
