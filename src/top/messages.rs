//! What the view is told, and what it asks to have done.

use pi_actors::{BatchId, Error, JobId, TranscriptEntry};
use ratatui::crossterm::event::Event;

use super::snapshot::{OtherWork, Snapshot};

/// Something that has happened, which the view must take in.
pub(super) enum Input {
    Terminal(Event),
    Snapshot(Box<Snapshot>),
    /// A job's entries, from the one numbered `from` on.
    Transcript {
        job: JobId,
        from: usize,
        entries: Vec<TranscriptEntry>,
    },
    /// A job's patch, or the words that say why there is none.
    Diff(JobId, String),
    /// The reader has finished a look at the store.
    Looked(Result<OtherWork, Error>),
    /// An action has been carried out or refused. The text tells the user whether it was applied or only stored.
    Acted(Action, Result<String, Error>),
    Signal(i32),
    /// Keys can no longer be read.
    TerminalLost(std::io::Error),
}

/// Something that the view wants done.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Quit,
    Suspend,
    Read(ReadRequest),
    Act(Action),
}

/// What the view wants from the reader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ReadRequest {
    /// Another batch, in place of the one that is shown.
    Batch(BatchId),
    /// This job's transcript, from its start and as it grows. With no job, the reader stops following one.
    Transcript(Option<JobId>),
    Diff(JobId),
    /// A look at the store now, without the usual pause.
    Refresh,
}

/// A control for the batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Answer(JobId, String),
    Steer(JobId, String),
    Accept(JobId),
    Cancel(JobId),
    Retry(JobId),
    Revise(JobId, String),
    Reject(JobId),
    Sync,
    Pause,
    Start,
}

impl Action {
    /// The job that the action is about, unless it is about the whole batch.
    pub(super) fn job(&self) -> Option<&JobId> {
        match self {
            Self::Answer(job, _) | Self::Steer(job, _) | Self::Revise(job, _) => Some(job),
            Self::Accept(job) | Self::Cancel(job) | Self::Retry(job) | Self::Reject(job) => Some(job),
            Self::Sync | Self::Pause | Self::Start => None,
        }
    }

    /// The words that the action sends, if it is one that has any.
    pub(super) fn text_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Answer(_, text) | Self::Steer(_, text) | Self::Revise(_, text) => Some(text),
            _ => None,
        }
    }
}
