//! The throttle and the cost, over time.

use std::fmt::{self, Write};

use jiff::Timestamp;

use super::{
    axis::{Axis, WIDTH},
    dollars,
};
use crate::report::{dossier::Dossier, markup::Text};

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

pub(super) fn load(page: &mut String, dossier: &Dossier, axis: &Axis<'_>) -> fmt::Result {
    let runs = dossier.status.jobs.iter().flat_map(|job| dossier.runs(&job.id));
    let mut changes: Vec<_> = runs.flat_map(|run| [(run.period.0, 1), (run.period.1, -1)]).collect();
    changes.sort_unstable();
    let count = |running: &mut i32, (at, change)| {
        *running += change;
        Some((at, f64::from(*running)))
    };
    let steps = changes.into_iter().scan(0, count).collect();
    let mut all = vec![Series { name: "attempts under way".into(), class: "area".into(), steps }];
    all.extend(dossier.history.windows.iter().zip(0..).map(|((model, steps), number)| Series {
        name: format!("calls allowed at once to {model}"),
        class: format!("series-{}", number % 3),
        steps: steps.iter().map(|(at, window)| (*at, *window as f64)).collect(),
    }));
    writeln!(page, "<h2>Throttle</h2>")?;
    chart(page, axis, "Attempts and the throttle over time", &all, |count| count.to_string())?;
    let mut latest = dossier.status.throttle.iter();
    match (dossier.is_throttled, latest.len()) {
        (false, 0) => writeln!(page, r#"<p class="quiet">The throttle was off.</p>"#),
        (true, 0) => writeln!(page, r#"<p class="quiet">The throttle was on, and had no cause to act.</p>"#),
        _ => latest.try_for_each(|(model, last)| {
            let (model, reason) = (Text(model), Text(&last.reason));
            writeln!(page, r#"<p class="quiet">Its last decision for {model}: {} at once; {reason}</p>"#, last.window)
        }),
    }
}

/// In tokens, for a model that has no price.
pub(super) fn spend(page: &mut String, dossier: &Dossier, axis: &Axis<'_>) -> fmt::Result {
    let is_priced = dossier.status.usage.cost > 0.0;
    let (limit, words): (_, fn(f64) -> String) = match is_priced {
        true => (dossier.budget.cost, dollars),
        false => (dossier.budget.tokens.map(|tokens| tokens as f64), |tokens| format!("{tokens} tokens")),
    };
    let steps = dossier.history.spend.iter();
    let steps: Vec<_> =
        steps.map(|(at, spent)| (*at, if is_priced { spent.cost } else { spent.tokens as f64 })).collect();
    // A budget far above the curve would flatten it.
    let limit = limit.filter(|limit| steps.last().is_some_and(|(_, spent)| *limit <= spent * 4.0));
    let mut all = vec![Series { name: "spent".into(), class: "area".into(), steps }];
    all.extend(limit.map(|limit| Series {
        name: format!("the budget, {}", words(limit)),
        class: "limit".into(),
        steps: vec![(dossier.history.start, limit)],
    }));
    writeln!(page, "<h2>Cost</h2>")?;
    chart(page, axis, "Spending over time", &all, words)
}

fn chart(page: &mut String, axis: &Axis<'_>, title: &str, all: &[Series], words: fn(f64) -> String) -> fmt::Result {
    let top = all.iter().flat_map(|series| &series.steps).map(|(_, value)| *value).fold(0.0, f64::max);
    let y = |value: f64| if top > 0.0 { (UNITS as f64 * (1.0 - value / top)).round() as usize } else { UNITS };
    let mut marks = String::new();
    write!(page, r#"<ul class="legend">"#)?;
    for Series { name, class, steps } in all {
        write!(page, r#"<li><i class="{class}"></i>{}</li>"#, Text(name))?;
        let points = thinned(steps.iter().map(|(at, value)| (axis.x(*at), y(*value))));
        let Some((first_x, first_y)) = points.first() else { continue };
        let path: String = points.iter().map(|(x, y)| format!("H{x}V{y}")).collect();
        let (from, close) = if class == "area" { (UNITS, format!("V{UNITS}")) } else { (*first_y, String::new()) };
        writeln!(marks, r#"<path class="line {class}" d="M{first_x} {from}{path}H{WIDTH}{close}"/>"#)?;
    }
    writeln!(page, "</ul>")?;
    axis.plot(page, title, (UNITS, PIXELS), &format!("<span>{}</span><span>0</span>", words(top)), &marks)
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
