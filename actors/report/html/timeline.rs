//! Renders the timeline: a row for each job, with its attempts coloured by what they were doing.

use std::{collections::BTreeMap, fmt};

use maud::{Markup, html};

use super::{
    axis::{Axis, Height, WIDTH},
    rows::left_out,
    units::duration,
};
use crate::{
    model::{JobState, JobStatus, Phase},
    report::{history::Period, input::ReportInput},
};

/// A timeline with more rows than this has no room for their names. A row then shows its name when it is pointed at.
const MOST_NAMED_ROWS: usize = 60;
const NAMED_ROW_PIXELS: usize = 22;
const THIN_ROW_PIXELS: usize = 8;
/// The greatest height of a timeline whose rows have no names.
const MOST_PIXELS: usize = 1000;

/// What a job was doing during one bar of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Phase(Phase),
    Landing,
    /// An attempt that is under way, or whose end no one saw.
    Untimed,
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Phase(phase) => phase.fmt(f),
            Self::Landing => f.write_str("landing"),
            Self::Untimed => f.write_str("untimed"),
        }
    }
}

/// A stretch of time in which a job did one thing. `from` and `to` are milliseconds along the axis.
struct Bar {
    activity: Activity,
    from: i64,
    to: i64,
}

/// The bars of one job: one for each landing, and one for each lap, which is a stretch of an attempt in one phase.
fn bars(input: &ReportInput, job: &JobStatus) -> Vec<Bar> {
    let offsets = |period: Period| (input.history.offset(period.0), input.history.offset(period.1));
    let mut bars = Vec::new();
    for attempt in input.attempts(&job.id) {
        // Laps are laid back from the end: what they do not cover came before the worker had the attempt.
        let (start, mut to) = offsets(attempt.period);
        for lap in attempt.laps.iter().rev() {
            let from = to.saturating_sub_unsigned(lap.ms).max(start);
            bars.push(Bar {
                activity: Activity::Phase(lap.phase),
                from,
                to,
            });
            to = from;
        }
        let activity = if attempt.laps.is_empty() {
            Activity::Untimed
        } else {
            Activity::Phase(Phase::Starting)
        };
        bars.push(Bar {
            activity,
            from: start,
            to,
        });
    }
    for landing in input.history.landings.get(&job.id).into_iter().flatten() {
        let (from, to) = offsets(*landing);
        bars.push(Bar {
            activity: Activity::Landing,
            from,
            to,
        });
    }
    bars.retain(|bar| bar.from < bar.to);
    bars
}

/// How many milliseconds some jobs have spent on each activity.
#[derive(Default)]
pub(super) struct TimeSpent(BTreeMap<Activity, i64>);

impl TimeSpent {
    pub(super) fn of<'a>(input: &ReportInput, jobs: impl IntoIterator<Item = &'a JobStatus>) -> Self {
        let mut spent = Self::default();
        for bar in jobs.into_iter().flat_map(|job| bars(input, job)) {
            *spent.0.entry(bar.activity).or_default() += bar.to - bar.from;
        }
        spent
    }

    pub(super) fn total(&self) -> i64 {
        self.0.values().sum()
    }

    /// A bar that shows each activity's share of the time.
    pub(super) fn bar(&self) -> Markup {
        html! {
            div.shares title=(self.words()) {
                @for (activity, ms) in &self.0 { i class={ "is-" (activity) } style={ "flex:" (ms) } {} }
            }
        }
    }

    /// The time of each activity, in words.
    fn words(&self) -> String {
        self.0
            .iter()
            .map(|(activity, ms)| format!("{activity} {}", duration(*ms)))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

pub(super) fn timeline(input: &ReportInput, axis: &Axis<'_>, shown: &[&JobStatus]) -> Markup {
    let mut rows: Vec<_> = shown.iter().copied().filter(|job| job.attempts > 0).collect();
    rows.sort_by_key(|job| job.started_at);
    let still = input.history.stood_still_until(input.history.end);
    html! {
        h2 { "Timeline" }
        @if rows.is_empty() {
            p.quiet { "No job has started." }
        } @else {
            (legend(input, &rows))
            (plot(input, axis, &rows))
            @if still > 0 {
                p.quiet { "At the dashed lines the batch stood still, for " (duration(still)) " that is left out." }
            }
            (left_out(&input.status))
        }
    }
}

fn legend(input: &ReportInput, rows: &[&JobStatus]) -> Markup {
    let all = TimeSpent::of(input, &input.status.jobs);
    let any_failed = rows
        .iter()
        .flat_map(|job| input.attempts(&job.id))
        .any(|attempt| attempt.has_failed);
    html! {
        (all.bar())
        ul.legend {
            @for (activity, ms) in &all.0 {
                li { i class={ "is-" (activity) } {} (activity) " " span.quiet { (duration(*ms)) } }
            }
            @if any_failed { li { i.is-failed {} "an attempt failed" } }
        }
    }
}

fn plot(input: &ReportInput, axis: &Axis<'_>, rows: &[&JobStatus]) -> Markup {
    let is_named = rows.len() <= MOST_NAMED_ROWS;
    let (pixels, thickness) = if is_named {
        (rows.len() * NAMED_ROW_PIXELS, "0.64")
    } else {
        ((rows.len() * THIN_ROW_PIXELS).min(MOST_PIXELS), "1")
    };
    let height = Height {
        units: rows.len(),
        pixels,
    };
    let labels = html! {
        @if is_named {
            @for job in rows {
                @let class = (job.status != JobState::Success).then_some(job.status);
                a class=[class] href={ "#job-" (job.id) } title=(job.id) { (job.id) }
            }
        }
    };
    let marks = html! {
        g.rows stroke-width=(thickness) {
            @for (position, job) in rows.iter().enumerate() { (row(input, axis, job, position)) "\n" }
        }
    };
    html! {
        (axis.plot("The attempts of each job over time", height, labels, marks))
        @if !is_named { p.quiet { "A row is a job, in order of starting. Point at one for its name." } }
    }
}

/// One job's row of the drawing. `y` counts rows from the top.
fn row(input: &ReportInput, axis: &Axis<'_>, job: &JobStatus, y: usize) -> Markup {
    let stroke = |from: i64, to: i64| format!("M{from} {y}.5H{to}");
    let attempts = input.attempts(&job.id);
    let between: String = attempts
        .windows(2)
        .map(|pair| stroke(axis.x(pair[0].period.1), axis.x(pair[1].period.0)))
        .collect();
    let mut paths = BTreeMap::<_, String>::new();
    for Bar { activity, from, to } in bars(input, job) {
        let from = axis.x_of_offset(from);
        let to = axis.x_of_offset(to);
        if from < to {
            paths.entry(activity).or_default().push_str(&stroke(from, to));
        }
    }
    html! {
        a href={ "#job-" (job.id) } {
            title { (job.id) ": " (job.status) "; " (TimeSpent::of(input, [job]).words()) }
            rect y=(y) width=(WIDTH) height="1" {}
            @if !between.is_empty() { path class="line between" d=(between) {} }
            @for (activity, outline) in &paths { path class={ "is-" (activity) } d=(outline) {} }
            @for attempt in attempts.iter().filter(|attempt| attempt.has_failed) {
                path class="line is-failed" d={ "M" (axis.x(attempt.period.1)) " " (y) ".5h0" } {}
            }
        }
    }
}
