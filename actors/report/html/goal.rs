//! Charts of a goal's count of findings, or of a score, against time and against what has been spent.

use maud::{Markup, html};

use super::{
    axis::{Axis, WIDTH},
    charts::{AREA, HEIGHT, Series, chart},
    units::dollars,
};
use crate::{model::BatchStatus, report::history::GoalStep};

/// The section with the charts of a batch's findings or score. It is empty for a batch that has neither.
pub(super) fn progress(batch: &BatchStatus, axis: &Axis<'_>) -> Markup {
    let (title, before, now) = match (&batch.findings, &batch.score) {
        (Some(count), _) => ("Findings", count.before as f64, count.to_string()),
        (None, Some(score)) => ("Score", score.before, score.to_string()),
        (None, None) => return html! {},
    };
    let mut steps = vec![GoalStep {
        at: axis.history.start,
        value: before,
        spent: Default::default(),
    }];
    steps.extend_from_slice(&axis.history.goal_steps);
    let series = Series {
        name: now,
        class: AREA.into(),
        steps: steps.iter().map(|step| (step.at, step.value)).collect(),
    };
    html! {
        h2 { (title) }
        (chart(axis, &format!("{title} over time"), &[series], rounded))
        (against_spending(title, &steps, batch))
    }
}

/// The value to six significant digits.
fn rounded(value: f64) -> String {
    format!("{value:.5e}").parse::<f64>().unwrap_or(value).to_string()
}

/// The value against dollars, or against tokens for a model that has no price.
fn against_spending(title: &str, steps: &[GoalStep], batch: &BatchStatus) -> Markup {
    let is_priced = batch.usage.cost > 0.0;
    let amount = |spent: crate::model::Usage| if is_priced { spent.cost } else { spent.tokens as f64 };
    let in_words = |amount: f64| {
        if is_priced {
            dollars(amount)
        } else {
            format!("{amount:.0} tokens")
        }
    };
    let total = amount(batch.usage);
    if total <= 0.0 {
        return html! {};
    }
    let highest = steps.iter().map(|step| step.value).fold(0.0, f64::max);
    let lowest = steps.iter().map(|step| step.value).fold(0.0, f64::min);
    let mut outline = format!("M0 {}", HEIGHT.units);
    for step in steps {
        let x = (amount(step.spent) / total).min(1.0) * WIDTH as f64;
        let share = (step.value - lowest) / (highest - lowest).max(f64::MIN_POSITIVE);
        outline += &format!("H{x:.0}V{:.0}", HEIGHT.units as f64 * (1.0 - share));
    }
    outline += &format!("H{WIDTH}V{}", HEIGHT.units);
    let label = format!("{title} against spending");
    html! {
        ul.legend { li { i class=(AREA) {} (label) } }
        div.plot {
            div.labels { span { (rounded(highest)) } span { (rounded(lowest)) } }
            svg role="img" aria-label=(label) height=(HEIGHT.pixels)
                viewBox={ "0 0 " (WIDTH) " " (HEIGHT.units) } preserveAspectRatio="none" {
                path class={ "line " (AREA) } d=(outline) {}
            }
            svg.ticks {
                @for percent in [0, 25, 50, 75] {
                    text x={ (percent) "%" } y="15" { (in_words(total * f64::from(percent) / 100.0)) }
                }
            }
        }
    }
}
