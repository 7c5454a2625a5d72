//! The dialogs that a worker's extensions have open. They nest: the newest is the one that a person sees.

use std::time::Duration;

use crate::{
    adapters::pi::{Command, Dialog, DialogAnswer, DialogKind},
    model::{Moment, Question, text::head},
};

/// The open dialogs, oldest first, each with the moment at which it is given up.
#[derive(Debug, Default)]
pub(super) struct Dialogs(Vec<(Dialog, Moment)>);

impl Dialogs {
    pub(super) fn open(&mut self, dialog: Dialog, limit: Duration, now: Moment) {
        let until = now + dialog.timeout.map_or(limit, |own| own.min(limit));
        self.0.push((dialog, until));
    }

    pub(super) fn question(&self) -> Option<Question> {
        let (dialog, _) = self.0.last()?;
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
        let answer = match self.0.last()?.0.kind {
            DialogKind::Confirm => DialogAnswer::Confirmed(Question::choice(&choices, text)? == "yes"),
            DialogKind::Select => DialogAnswer::Value(Question::choice(&choices, text)?.clone()),
            DialogKind::Text => DialogAnswer::Value(text.to_owned()),
        };
        Some(Command::Answer(self.0.pop()?.0.id, answer))
    }

    /// Removes and returns the dialogs whose time is up, or all of them if `now` is `None`.
    pub(super) fn take_overdue(&mut self, now: Option<Moment>) -> Vec<Dialog> {
        self.0
            .extract_if(.., |(_, until)| now.is_none_or(|now| *until <= now))
            .map(|(dialog, _)| dialog)
            .collect()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.0.iter().map(|(_, until)| *until).min()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
