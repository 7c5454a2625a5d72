//! The dialogs that a worker's extensions have open. They nest: the newest is the one that a person sees.

use std::time::Duration;

use crate::{
    adapters::pi::{Command, Dialog, DialogAnswer, DialogKind},
    model::{Moment, Question, text::head},
};

/// The open dialogs, oldest first.
#[derive(Debug, Default)]
pub(super) struct Dialogs(Vec<OpenDialog>);

#[derive(Debug)]
struct OpenDialog {
    dialog: Dialog,
    give_up_at: Moment,
}

impl Dialogs {
    /// Adds a dialog, which stays open for `limit`, or for its own timeout if that is shorter.
    pub(super) fn open(&mut self, dialog: Dialog, limit: Duration, now: Moment) {
        let give_up_at = now + dialog.timeout.map_or(limit, |timeout| timeout.min(limit));
        self.0.push(OpenDialog { dialog, give_up_at });
    }

    /// The newest dialog, as a question for a person.
    pub(super) fn question(&self) -> Option<Question> {
        let dialog = &self.0.last()?.dialog;
        let choices = match dialog.kind {
            DialogKind::Confirm => vec!["yes".into(), "no".into()],
            DialogKind::Select => dialog.options.clone(),
            DialogKind::Text => Vec::new(),
        };
        Some(Question::new(head(&dialog.text, 4000), choices))
    }

    /// Closes the newest dialog, and gives the command that answers it. Gives `None` if the text is no answer to it.
    pub(super) fn answer(&mut self, text: &str) -> Option<Command> {
        let choices = self.question()?.choices;
        let answer = match self.0.last()?.dialog.kind {
            DialogKind::Confirm => DialogAnswer::Confirmed(Question::choice(&choices, text)? == "yes"),
            DialogKind::Select => DialogAnswer::Value(Question::choice(&choices, text)?.clone()),
            DialogKind::Text => DialogAnswer::Value(text.to_owned()),
        };
        Some(Command::Answer(self.0.pop()?.dialog.id, answer))
    }

    /// Removes and returns the dialogs whose time is up.
    pub(super) fn take_overdue(&mut self, now: Moment) -> Vec<Dialog> {
        let overdue = self.0.extract_if(.., |open| open.give_up_at <= now);
        overdue.map(|open| open.dialog).collect()
    }

    pub(super) fn take_all(&mut self) -> Vec<Dialog> {
        self.0.drain(..).map(|open| open.dialog).collect()
    }

    /// When the next dialog's time is up.
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.0.iter().map(|open| open.give_up_at).min()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
