//! Long text, wrapped once and scrolled by rows.

use console::{measure_text_width, truncate_str};
use pi_actors::printable;
use ratatui::{
    style::Style,
    text::{Line, Span},
};
use textwrap::{Options, WordSplitter};

use crate::render::Tone;

/// Text that hangs under a label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Passage {
    pub label: String,
    pub tone: Tone,
    pub text: String,
}

impl Passage {
    pub(super) fn new(label: impl ToString, tone: Tone, text: impl Into<String>) -> Self {
        Self {
            label: label.to_string(),
            tone,
            text: text.into(),
        }
    }

    pub(super) fn rows(&self, width: usize) -> Vec<Line<'static>> {
        let row = |(number, text): (usize, String)| {
            let label = if number == 0 { self.label.as_str() } else { "" };
            Line::from(vec![
                Span::styled(format!("{label:>LABEL$} "), paint(self.tone)),
                Span::raw(text),
            ])
        };
        wrap(&self.text, width.saturating_sub(LABEL + 1))
            .into_iter()
            .enumerate()
            .map(row)
            .collect()
    }
}

const LABEL: usize = 9;

#[derive(Default)]
pub(super) struct Pager {
    pub passages: Vec<Passage>,
    /// The first row on the screen, or none to stay at the end as it grows.
    top: Option<usize>,
    rows: Vec<Line<'static>>,
    /// The width of `rows`, and how many passages they hold.
    wrapped: (usize, usize),
    height: usize,
}

impl Pager {
    pub(super) fn at_the_top() -> Self {
        Self {
            top: Some(0),
            ..Self::default()
        }
    }

    /// Puts these in place of the passages from `from` on.
    pub(super) fn splice(&mut self, from: usize, passages: Vec<Passage>) {
        if from < self.wrapped.1 {
            self.wrapped = (0, 0);
        }
        self.passages.truncate(from);
        self.passages.extend(passages);
    }

    pub(super) fn scroll(&mut self, by: isize) {
        let last = self.rows.len().saturating_sub(self.height);
        self.top = Some(self.top.unwrap_or(last).saturating_add_signed(by)).filter(|top| *top < last || by < 0);
    }

    /// The rows that are on the screen, and where they are in the whole.
    pub(super) fn view(&mut self, width: usize, height: usize) -> (Vec<Line<'static>>, String) {
        if self.wrapped.0 != width {
            (self.rows, self.wrapped) = (Vec::new(), (width, 0));
        }
        self.rows.extend(
            self.passages[self.wrapped.1..]
                .iter()
                .flat_map(|passage| passage.rows(width)),
        );
        (self.wrapped.1, self.height) = (self.passages.len(), height);
        let last = self.rows.len().saturating_sub(height);
        let top = self.top.map_or(last, |top| top.min(last));
        let end = self.rows.len().min(top + height);
        let place = if last == 0 {
            String::new()
        } else {
            format!("{}-{end} of {}", top + 1, self.rows.len())
        };
        (self.rows[top..end].to_vec(), place)
    }
}

/// Printable rows of at most `width` columns, broken at a space where there is one.
pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    // A path or a flag is easier to read, and to copy, when it is not broken at its hyphens.
    let options = Options::new(width.max(1)).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(text.trim_end()).replace('\t', "    "), options)
        .into_iter()
        .map(String::from)
        .collect()
}

pub(super) fn cut(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        text.to_owned()
    } else {
        truncate_str(text, width, "…").into_owned()
    }
}

pub(super) fn paint(tone: Tone) -> Style {
    match tone {
        Tone::Good => Style::new().green(),
        Tone::Bad => Style::new().red(),
        Tone::Busy => Style::new().cyan(),
        Tone::Warning => Style::new().yellow(),
        Tone::Quiet => Style::new().dim(),
    }
}
