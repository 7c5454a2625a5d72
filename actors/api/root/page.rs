//! The menus and forms that the extension can show.

use serde::Serialize;

/// What a command shows next.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Page {
    /// A menu. Each choice is a label, and the words of the page that it leads to.
    Menu {
        title: String,
        lines: Vec<String>,
        choices: Vec<(String, Vec<String>)>,
    },
    /// A text to edit. The edited text is added to `words`, which then name the next page.
    Form {
        title: String,
        text: String,
        words: Vec<String>,
    },
    /// A text to put in the user's editor.
    Draft { text: String },
    /// A text that is only shown.
    Notice { text: String },
}

/// A choice of a menu: its label, and the words of the page that it leads to.
pub(super) fn choice(label: impl Into<String>, words: &[&str]) -> (String, Vec<String>) {
    (label.into(), words.iter().map(|word| (*word).to_owned()).collect())
}
