//! Charts of values that change over a batch's time: the jobs that are left, the throttle and the cost.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    axis::{Axis, Height, WIDTH},
    units::dollars,
};
use crate::{
    model::{BatchStatus, BudgetStatus},
    report::input::ReportInput,
};

pub(super) const HEIGHT: Height = Height {
    units: 1000,
    pixels: 132,
};
/// Changes that are closer than this, in the drawing's units, cannot be told apart on a screen.
const RESOLUTION: i64 = 10;
/// The class of a series that is filled down to the axis.
pub(super) const AREA: &str = "area";

/// A value that holds from each time to the next.
pub(super) struct Series {
    /// The series' text in the legend.
    pub name: String,
    /// The CSS class that it is drawn with.
    pub class: String,
    pub steps: Vec<(Timestamp, f64)>,
}

/// A chart of how many jobs had yet to end at each time, with an estimate for those that are left.
pub(super) fn jobs_left(batch: &BatchStatus, axis: &Axis<'_>) -> Markup {
    let ended = batch.jobs.iter().filter(|job| job.status.has_ended());
    let mut ends: Vec<_> = ended.filter_map(|job| job.finished_at).collect();
    ends.sort_unstable();
    let mut left = batch.jobs.len() as f64;
    let mut steps = vec![(batch.started_at, left)];
    for end in ends {
        left -= 1.0;
        steps.push((end, left));
    }
    let name = match batch.estimate_note() {
        Some(estimate) => format!("{left} left, for {estimate}"),
        None => format!("{left} left"),
    };
    let series = Series {
        name,
        class: AREA.into(),
        steps,
    };
    html! {
        h2 { "Jobs left" }
        (chart(axis, "Jobs left over time", &[series], |count| count.to_string()))
    }
}

/// The attempts that were under way at each time, beside the throttle's limit for each model.
pub(super) fn load(input: &ReportInput, axis: &Axis<'_>) -> Markup {
    let mut all = vec![attempts_under_way(input)];
    for (number, (model, windows)) in input.history.windows.iter().enumerate() {
        all.push(Series {
            name: format!("calls allowed at once to {model}"),
            class: format!("series-{}", number % 3),
            steps: windows.iter().map(|(at, window)| (*at, *window as f64)).collect(),
        });
    }
    html! {
        h2 { "Throttle" }
        (chart(axis, "Attempts and the throttle over time", &all, |count| count.to_string()))
        @if input.status.throttle.is_empty() {
            p.quiet {
                @if input.is_throttled { "The throttle was on, and had no cause to act." }
                @else { "The throttle was off." }
            }
        }
        @for (model, last) in &input.status.throttle {
            p.quiet { "Its last decision for " (model) ": " (last.window) " at once; " (last.reason) }
        }
    }
}

fn attempts_under_way(input: &ReportInput) -> Series {
    let mut changes = Vec::new();
    for job in &input.status.jobs {
        for attempt in input.attempts(&job.id) {
            let (start, end) = attempt.period;
            changes.extend([(start, 1), (end, -1)]);
        }
    }
    changes.sort_unstable();
    let mut running = 0;
    let mut steps = Vec::new();
    for (at, change) in changes {
        running += change;
        steps.push((at, f64::from(running)));
    }
    Series {
        name: "attempts under way".into(),
        class: AREA.into(),
        steps,
    }
}

/// What had been spent by each time. The chart is in dollars, or in tokens for a model that has no price.
pub(super) fn spend(batch: &BatchStatus, budget: &BudgetStatus, axis: &Axis<'_>) -> Markup {
    let is_priced = batch.usage.cost > 0.0;
    let in_words: fn(f64) -> String = if is_priced {
        dollars
    } else {
        |tokens| format!("{tokens} tokens")
    };
    let limit = if is_priced {
        budget.cost
    } else {
        budget.tokens.map(|tokens| tokens as f64)
    };
    let mut steps = Vec::new();
    for (at, spent) in &axis.history.spend {
        steps.push((*at, if is_priced { spent.cost } else { spent.tokens as f64 }));
    }
    let spent = steps.last().map_or(0.0, |(_, spent)| *spent);
    let mut all = vec![Series {
        name: "spent".into(),
        class: AREA.into(),
        steps,
    }];
    // A budget far above the curve would flatten it.
    if let Some(limit) = limit
        && limit <= spent * 4.0
    {
        all.push(Series {
            name: format!("the budget, {}", in_words(limit)),
            class: "limit".into(),
            steps: vec![(axis.history.start, limit)],
        });
    }
    html! {
        h2 { "Cost" }
        (chart(axis, "Spending over time", &all, in_words))
    }
}

/// The series in one drawing, scaled to their highest value, with a legend.
pub(super) fn chart(axis: &Axis<'_>, title: &str, all: &[Series], in_words: fn(f64) -> String) -> Markup {
    let values = all.iter().flat_map(|series| &series.steps).map(|(_, value)| *value);
    let highest = values.clone().fold(0.0, f64::max);
    // Only a score can be below zero.
    let lowest = values.fold(0.0, f64::min);
    let labels = html! { span { (in_words(highest)) } span { @if lowest < 0.0 { (in_words(lowest)) } @else { "0" } } };
    let marks = html! {
        @for series in all {
            @if let Some(outline) = outline(series, axis, lowest, highest) {
                path class={ "line " (series.class) } d=(outline) {}
            }
        }
    };
    html! {
        ul.legend { @for series in all { li { i class=(series.class) {} (series.name) } } }
        (axis.plot(title, HEIGHT, labels, marks))
    }
}

struct Point {
    x: i64,
    y: usize,
}

/// The SVG path of a series, if the series has any value.
fn outline(series: &Series, axis: &Axis<'_>, lowest: f64, highest: f64) -> Option<String> {
    let bottom = HEIGHT.units;
    let points = visible_points(series.steps.iter().map(|(at, value)| {
        let share = if highest > lowest {
            (value - lowest) / (highest - lowest)
        } else {
            0.0
        };
        Point {
            x: axis.x(*at),
            y: (bottom as f64 * (1.0 - share)).round() as usize,
        }
    }));
    let first = points.first()?;
    let steps: String = points.iter().map(|point| format!("H{}V{}", point.x, point.y)).collect();
    Some(if series.class == AREA {
        format!("M{} {bottom}{steps}H{WIDTH}V{bottom}", first.x)
    } else {
        format!("M{} {}{steps}H{WIDTH}", first.x, first.y)
    })
}

/// The points that make a difference on a screen. Of several that are too close to tell apart, the last value counts.
fn visible_points(points: impl Iterator<Item = Point>) -> Vec<Point> {
    let mut kept: Vec<Point> = Vec::new();
    for point in points {
        match kept.last_mut() {
            Some(last) if last.x / RESOLUTION == point.x / RESOLUTION => last.y = point.y,
            Some(last) if last.y == point.y => {}
            _ => kept.push(point),
        }
    }
    kept
}
