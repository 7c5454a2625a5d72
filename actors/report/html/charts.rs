//! The throttle and the cost, over time.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    axis::{Axis, WIDTH},
    units::dollars,
};
use crate::report::input::ReportInput;

const UNITS: usize = 1000;
const PIXELS: usize = 132;
/// Changes that are closer than this cannot be told apart on a screen.
const GRAIN: i64 = 10;

/// A value that holds from each time to the next.
struct Series {
    name: String,
    class: String,
    steps: Vec<(Timestamp, f64)>,
}

pub(super) fn load(input: &ReportInput, axis: &Axis<'_>) -> Markup {
    let attempts = input.status.jobs.iter().flat_map(|job| input.attempts(&job.id));
    let mut changes: Vec<_> = attempts.flat_map(|it| [(it.period.0, 1), (it.period.1, -1)]).collect();
    changes.sort_unstable();
    let count = |running: &mut i32, (at, change)| {
        *running += change;
        Some((at, f64::from(*running)))
    };
    let steps = changes.into_iter().scan(0, count).collect();
    let mut all = vec![Series {
        name: "attempts under way".into(),
        class: "area".into(),
        steps,
    }];
    all.extend(
        input
            .history
            .windows
            .iter()
            .zip(0..)
            .map(|((model, steps), number)| Series {
                name: format!("calls allowed at once to {model}"),
                class: format!("series-{}", number % 3),
                steps: steps.iter().map(|(at, window)| (*at, *window as f64)).collect(),
            }),
    );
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

/// In tokens, for a model that has no price.
pub(super) fn spend(input: &ReportInput, axis: &Axis<'_>) -> Markup {
    let is_priced = input.status.usage.cost > 0.0;
    let (limit, words): (_, fn(f64) -> String) = match is_priced {
        true => (input.budget.cost, dollars),
        false => (input.budget.tokens.map(|tokens| tokens as f64), |tokens| {
            format!("{tokens} tokens")
        }),
    };
    let steps = input.history.spend.iter();
    let steps: Vec<_> = steps
        .map(|(at, spent)| (*at, if is_priced { spent.cost } else { spent.tokens as f64 }))
        .collect();
    // A budget far above the curve would flatten it.
    let limit = limit.filter(|limit| steps.last().is_some_and(|(_, spent)| *limit <= spent * 4.0));
    let mut all = vec![Series {
        name: "spent".into(),
        class: "area".into(),
        steps,
    }];
    all.extend(limit.map(|limit| Series {
        name: format!("the budget, {}", words(limit)),
        class: "limit".into(),
        steps: vec![(input.history.start, limit)],
    }));
    html! {
        h2 { "Cost" }
        (chart(axis, "Spending over time", &all, words))
    }
}

fn chart(axis: &Axis<'_>, title: &str, all: &[Series], words: fn(f64) -> String) -> Markup {
    let top = all
        .iter()
        .flat_map(|series| &series.steps)
        .map(|(_, value)| *value)
        .fold(0.0, f64::max);
    let y = |value: f64| {
        if top > 0.0 {
            (UNITS as f64 * (1.0 - value / top)).round() as usize
        } else {
            UNITS
        }
    };
    let outline = |Series { class, steps, .. }: &Series| {
        let points = thinned(steps.iter().map(|(at, value)| (axis.x(*at), y(*value))));
        let (first_x, first_y) = points.first()?;
        let path: String = points.iter().map(|(x, y)| format!("H{x}V{y}")).collect();
        let (from, close) = if class == "area" {
            (UNITS, format!("V{UNITS}"))
        } else {
            (*first_y, String::new())
        };
        Some(format!("M{first_x} {from}{path}H{WIDTH}{close}"))
    };
    let labels = html! { span { (words(top)) } span { "0" } };
    let marks = html! {
        @for series in all {
            @if let Some(outline) = outline(series) { path class={ "line " (series.class) } d=(outline) {} }
        }
    };
    html! {
        ul.legend { @for series in all { li { i class=(series.class) {} (series.name) } } }
        (axis.plot(title, (UNITS, PIXELS), labels, marks))
    }
}

/// Of the points within each grain, the last.
fn thinned(points: impl Iterator<Item = (i64, usize)>) -> Vec<(i64, usize)> {
    let mut kept: Vec<(i64, usize)> = Vec::new();
    for (x, y) in points {
        match kept.last_mut() {
            Some(last) if last.0 / GRAIN == x / GRAIN => last.1 = y,
            Some(last) if last.1 == y => {}
            _ => kept.push((x, y)),
        }
    }
    kept
}
