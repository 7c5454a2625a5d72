//! Shows long text, which is wrapped once and scrolled by rows.

use console::{measure_text_width, truncate_str};
use pi_actors::printable;
use ratatui::{
    style::Style,
    text::{Line, Span},
};
use textwrap::{Options, WordSplitter};

use crate::render::Tone;

const LABEL_WIDTH: usize = 9;

/// Text with a label to its left.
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

    /// The passage wrapped to this width, with the label on its first row.
    pub(super) fn rows(&self, width: usize) -> Vec<Line<'static>> {
        let mut rows = Vec::new();
        for text in wrap(&self.text, width.saturating_sub(LABEL_WIDTH + 1)) {
            let label = if rows.is_empty() { self.label.as_str() } else { "" };
            let label = Span::styled(format!("{label:>LABEL_WIDTH$} "), paint(self.tone));
            rows.push(Line::from(vec![label, Span::raw(text)]));
        }
        rows
    }
}

/// The text of the open page, and how far it is scrolled.
#[derive(Default)]
pub(super) struct Pager {
    pub passages: Vec<Passage>,
    /// The first row on the screen. With none, the pager stays at the end as the text grows.
    top: Option<usize>,
    rows: Vec<Line<'static>>,
    /// The width to which `rows` are wrapped.
    width: usize,
    /// How many of the passages are in `rows`.
    wrapped_passages: usize,
    /// How many rows there was room for when the page was last drawn.
    height: usize,
}

impl Pager {
    pub(super) fn at_the_top() -> Self {
        Self {
            top: Some(0),
            ..Self::default()
        }
    }

    /// Replaces the passages from the one numbered `from` on.
    pub(super) fn splice(&mut self, from: usize, passages: Vec<Passage>) {
        if from < self.wrapped_passages {
            self.forget_rows();
        }
        self.passages.truncate(from);
        self.passages.extend(passages);
    }

    fn forget_rows(&mut self) {
        self.rows.clear();
        self.wrapped_passages = 0;
    }

    /// Scrolls by so many rows. Scrolling down to the end makes the pager follow the text again.
    pub(super) fn scroll(&mut self, by: isize) {
        let last = self.rows.len().saturating_sub(self.height);
        let top = self.top.unwrap_or(last).saturating_add_signed(by);
        self.top = (top < last || by < 0).then_some(top);
    }

    /// The rows that are on the screen, and their position in words, such as `1-20 of 95`. That is empty if all fit.
    pub(super) fn view(&mut self, width: usize, height: usize) -> (Vec<Line<'static>>, String) {
        if self.width != width {
            self.width = width;
            self.forget_rows();
        }
        for passage in &self.passages[self.wrapped_passages..] {
            self.rows.extend(passage.rows(width));
        }
        self.wrapped_passages = self.passages.len();
        self.height = height;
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

/// The text, cut short with an ellipsis if it is wider than so many columns.
pub(super) fn cut(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        text.to_owned()
    } else {
        truncate_str(text, width, "…").into_owned()
    }
}

/// The style in which the view shows a tone.
pub(super) fn paint(tone: Tone) -> Style {
    match tone {
        Tone::Good => Style::new().green(),
        Tone::Bad => Style::new().red(),
        Tone::Busy => Style::new().cyan(),
        Tone::Warning => Style::new().yellow(),
        Tone::Quiet => Style::new().dim(),
    }
}
