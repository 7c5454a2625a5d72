//! The time axis that the timeline and the charts share.

use jiff::Timestamp;
use maud::{Markup, html};

use super::units::duration;
use crate::report::history::History;

/// Of every drawing, in its own units. The browser stretches it to the page.
pub(super) const WIDTH: i64 = 10_000;

pub(super) struct Axis<'a> {
    history: &'a History,
    /// In milliseconds.
    pub length: i64,
}

impl<'a> Axis<'a> {
    pub(super) fn new(history: &'a History) -> Self {
        Self {
            history,
            length: history.offset(history.end).max(1),
        }
    }

    pub(super) fn x(&self, at: Timestamp) -> i64 {
        self.place(self.history.offset(at))
    }

    pub(super) fn place(&self, offset: i64) -> i64 {
        offset * WIDTH / self.length
    }

    /// A drawing that is `units` high in its own terms and `pixels` high on the page, with labels to its left.
    pub(super) fn plot(&self, title: &str, (units, pixels): (usize, usize), labels: Markup, marks: Markup) -> Markup {
        let upright = |x: i64| format!("M{x} 0V{units}");
        let grid: String = self.ticks().map(|tick| upright(self.place(tick))).collect();
        let breaks: String = self
            .history
            .breaks
            .iter()
            .map(|(from, _)| upright(self.x(*from)))
            .collect();
        html! {
            div.plot {
                div.labels { (labels) }
                svg role="img" aria-label=(title) height=(pixels) viewBox={ "0 0 " (WIDTH) " " (units) }
                    preserveAspectRatio="none" {
                    path class="line grid" d=(grid) {}
                    (marks)
                    path class="line break" d=(breaks) {}
                }
                div.ticks {
                    @for tick in self.ticks() {
                        span style={ "left:" (self.place(tick) as f64 / 100.0) "%" } { (duration(tick)) }
                    }
                }
            }
        }
    }

    /// Up to eight round times.
    fn ticks(&self) -> impl Iterator<Item = i64> {
        let short = [1, 10, 50, 100, 200, 500];
        let seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map(|seconds| seconds * 1000);
        let mut steps = short
            .into_iter()
            .chain(seconds)
            .chain((0..40).map(|doublings| 3_600_000 << doublings));
        let step = steps.find(|step| self.length / step < 8).unwrap_or(self.length);
        (0..=self.length / step).map(move |tick| tick * step)
    }
}
