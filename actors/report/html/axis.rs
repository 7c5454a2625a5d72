//! The time axis that the timeline and the charts share.

use jiff::Timestamp;
use maud::{Markup, html};

use super::units::duration;
use crate::report::history::History;

/// The width of every drawing, in the drawing's own units. The browser stretches it to the page.
pub(super) const WIDTH: i64 = 10_000;
const MOST_TICKS: i64 = 8;

/// Maps a batch's time, without its breaks, to positions in a drawing.
pub(super) struct Axis<'a> {
    pub history: &'a History,
    /// The time that the axis covers, in milliseconds.
    pub length: i64,
}

/// The height of a drawing.
#[derive(Clone, Copy)]
pub(super) struct Height {
    /// The height in the drawing's own units.
    pub units: usize,
    /// The height on the page.
    pub pixels: usize,
}

impl<'a> Axis<'a> {
    pub(super) fn new(history: &'a History) -> Self {
        Self {
            history,
            length: history.offset(history.end).max(1),
        }
    }

    /// Where a moment lies in a drawing.
    pub(super) fn x(&self, at: Timestamp) -> i64 {
        self.x_of_offset(self.history.offset(at))
    }

    /// Where the moment lies that is so many milliseconds along the axis.
    pub(super) fn x_of_offset(&self, offset: i64) -> i64 {
        offset * WIDTH / self.length
    }

    /// A drawing of the marks over a grid, with the labels to its left and the times below it.
    pub(super) fn plot(&self, title: &str, height: Height, labels: Markup, marks: Markup) -> Markup {
        let vertical_line = |x: i64| format!("M{x} 0V{}", height.units);
        let grid: String = self.ticks().map(|tick| vertical_line(self.x_of_offset(tick))).collect();
        let mut breaks = String::new();
        for (from, _) in &self.history.breaks {
            breaks += &vertical_line(self.x(*from));
        }
        html! {
            div.plot {
                div.labels { (labels) }
                svg role="img" aria-label=(title) height=(height.pixels) viewBox={ "0 0 " (WIDTH) " " (height.units) }
                    preserveAspectRatio="none" {
                    path class="line grid" d=(grid) {}
                    (marks)
                    path class="line break" d=(breaks) {}
                }
                // The times are placed as SVG text, because the web page's policy allows no `style` attribute.
                svg.ticks {
                    @for tick in self.ticks() {
                        @let percent = (self.x_of_offset(tick) * 100) as f64 / WIDTH as f64;
                        text x={ (percent) "%" } y="15" { (duration(tick)) }
                    }
                }
            }
        }
    }

    /// The offsets of a few round times, in milliseconds.
    fn ticks(&self) -> impl Iterator<Item = i64> {
        let mut steps = vec![1, 10, 50, 100, 200, 500];
        steps.extend([1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map(|seconds| seconds * 1000));
        steps.extend((0..40).map(|doublings| 3_600_000_i64 << doublings));
        let shortest_that_fits = steps.into_iter().find(|step| self.length / step < MOST_TICKS);
        let step = shortest_that_fits.unwrap_or(self.length);
        (0..=self.length / step).map(move |tick| tick * step)
    }
}
