//! What the view is showing, and how each input changes that. Nothing here touches the terminal or the store.

use pi_actors::{Error, JobId, JobStatus, TranscriptEntry};
use ratatui::crossterm::event::{Event, KeyEventKind};

use super::{
    lines,
    messages::{Action, Effect, Input, ReadRequest},
    pager::{Pager, Passage},
    snapshot::{OtherWork, Snapshot},
};
use crate::render::{Tone, entry_parts};

/// What covers the list of jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Page {
    Transcript(JobId),
    Diff(JobId),
    Manager,
    Watches,
    Help,
}

/// What the last line is asking for. An action has its job from the start, so a list that moves cannot change it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Prompt {
    Filter,
    Action(Action),
}

/// The whole state of the live view.
pub(super) struct App {
    pub snapshot: Snapshot,
    /// The project's batches and its open watches.
    pub others: OtherWork,
    /// The text that the list of jobs is filtered by.
    pub filter: String,
    /// The positions of the jobs that pass the filter.
    pub rows: Vec<usize>,
    /// The cursor's place in `rows`.
    pub cursor: usize,
    /// The job that the cursor follows. Until one is chosen, the cursor stays on the first row, where trouble appears.
    pub chosen: Option<JobId>,
    /// The first row on the screen. Drawing sets it.
    pub first_visible_row: usize,
    /// How many rows there is room for. Drawing sets it.
    pub visible_rows: usize,
    /// The page that is open, with its text.
    pub page: Option<(Page, Pager)>,
    pub prompt: Option<Prompt>,
    /// A message for the last line, which stays until the next key.
    pub notice: Option<(Tone, String)>,
    /// Why the screen is out of date.
    pub fault: Option<String>,
    /// Text that was refused, to be offered again for the same job.
    pub unsent: Option<(JobId, String)>,
}

impl App {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self {
            rows: (0..snapshot.batch.jobs.len()).collect(),
            snapshot,
            others: OtherWork::default(),
            filter: String::new(),
            cursor: 0,
            chosen: None,
            first_visible_row: 0,
            visible_rows: 1,
            page: None,
            prompt: None,
            notice: None,
            fault: None,
            unsent: None,
        }
    }

    pub(super) fn job_at(&self, row: usize) -> Option<&JobStatus> {
        self.rows.get(row).map(|position| &self.snapshot.batch.jobs[*position])
    }

    /// The job that keys act on: the prompt's, or else the page's, or else the one under the cursor.
    pub(super) fn job(&self) -> Option<&JobStatus> {
        let find = |id: &JobId| self.snapshot.batch.jobs.iter().find(|job| job.id == *id);
        if let Some(Prompt::Action(action)) = &self.prompt
            && let Some(id) = action.job()
        {
            return find(id);
        }
        match &self.page {
            Some((Page::Transcript(id) | Page::Diff(id), _)) => find(id),
            Some(_) => None,
            None => self.job_at(self.cursor),
        }
    }

    /// Applies one input, and returns what is to be done about it.
    #[must_use]
    pub(super) fn take(&mut self, input: Input) -> Option<Effect> {
        match input {
            Input::Terminal(Event::Key(key)) if key.kind != KeyEventKind::Release => return self.press(key),
            // Pasted text is never keys.
            Input::Terminal(Event::Paste(text)) => {
                self.edit(|typed| typed.push_str(&text.replace("\r\n", "\n").replace('\r', "\n")));
            }
            Input::Snapshot(snapshot) => self.show(*snapshot),
            Input::Transcript { job, from, entries } => self.extend_transcript(job, from, &entries),
            Input::Diff(job, text) => {
                if let Some(pager) = self.pager_of(&Page::Diff(job)) {
                    pager.splice(0, lines::diff(&text));
                }
            }
            Input::Looked(Ok(others)) => {
                self.others = others;
                self.fault = None;
                self.fill_page();
            }
            Input::Looked(Err(fault)) => self.fault = Some(fault.message),
            Input::Acted(_, Ok(message)) => {
                self.notice = Some((Tone::Good, message));
                return Some(Effect::Read(ReadRequest::Refresh));
            }
            Input::Acted(action, Err(refusal)) => self.note_refusal(action, refusal),
            Input::Terminal(_) | Input::Signal(_) | Input::TerminalLost(_) => {}
        }
        None
    }

    fn show(&mut self, snapshot: Snapshot) {
        if snapshot.batch.batch_id != self.snapshot.batch.batch_id {
            self.chosen = None;
            self.page = None;
            self.prompt = None;
            self.unsent = None;
        }
        self.snapshot = snapshot;
        self.apply_filter();
    }

    fn extend_transcript(&mut self, job: JobId, from: usize, entries: &[TranscriptEntry]) {
        let passage = |entry| {
            let (label, tone, text) = entry_parts(entry);
            Passage::new(label, tone, text)
        };
        // Entries that were read for an earlier opening of the page would leave a gap.
        if let Some(pager) = self.pager_of(&Page::Transcript(job))
            && from <= pager.passages.len()
        {
            pager.splice(from, entries.iter().map(passage).collect());
        }
    }

    fn note_refusal(&mut self, action: Action, refusal: Error) {
        self.notice = Some((Tone::Bad, refusal.message));
        if let Action::Answer(job, text) | Action::Steer(job, text) | Action::Revise(job, text) = action {
            self.unsent = Some((job, text));
        }
    }

    /// The pager of this page, if it is the one that is open.
    fn pager_of(&mut self, wanted: &Page) -> Option<&mut Pager> {
        match &mut self.page {
            Some((page, pager)) if page == wanted => Some(pager),
            _ => None,
        }
    }

    /// Opens a page, and returns what the reader has to read for it.
    pub(super) fn open(&mut self, page: Page) -> Effect {
        let (pager, request) = match &page {
            Page::Transcript(job) => (Pager::default(), ReadRequest::Transcript(Some(job.clone()))),
            Page::Diff(job) => (Pager::at_the_top(), ReadRequest::Diff(job.clone())),
            Page::Manager | Page::Watches | Page::Help => (Pager::at_the_top(), ReadRequest::Transcript(None)),
        };
        self.page = Some((page, pager));
        self.fill_page();
        Effect::Read(request)
    }

    pub(super) fn close_page(&mut self) -> Effect {
        self.page = None;
        Effect::Read(ReadRequest::Transcript(None))
    }

    /// Writes the open page afresh, if it is one that needs nothing from the reader.
    fn fill_page(&mut self) {
        match &mut self.page {
            Some((Page::Manager, pager)) => pager.splice(0, lines::decisions(&self.snapshot.batch)),
            Some((Page::Watches, pager)) => pager.splice(0, lines::watches(&self.others)),
            Some((Page::Help, pager)) => pager.splice(0, lines::help()),
            Some((Page::Transcript(_) | Page::Diff(_), _)) | None => {}
        }
    }

    /// Changes the text that is being typed, if any is.
    pub(super) fn edit(&mut self, change: impl FnOnce(&mut String)) {
        match &mut self.prompt {
            Some(Prompt::Action(action)) => {
                if let Some(text) = action.text_mut() {
                    change(text);
                }
            }
            Some(Prompt::Filter) => {
                change(&mut self.filter);
                self.chosen = None;
                self.apply_filter();
            }
            None => {}
        }
    }

    /// Finds the rows that pass the filter, and the chosen job's row among them. A filter that names a state of some
    /// job means that state. Any other is a text to look for.
    pub(super) fn apply_filter(&mut self) {
        let batch = &self.snapshot.batch;
        let wanted = self.filter.trim().to_lowercase();
        let wanted_state = batch.counts.keys().find(|state| state.to_string() == wanted);
        let passes = |job: &JobStatus| {
            if let Some(state) = wanted_state {
                return job.status == *state;
            }
            let texts = [job.id.as_str(), &job.name, job.reason.as_deref().unwrap_or_default()];
            wanted.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&wanted))
        };
        self.rows = (0..batch.jobs.len())
            .filter(|position| passes(&batch.jobs[*position]))
            .collect();
        let row_of = |id: &JobId| self.rows.iter().position(|position| batch.jobs[*position].id == *id);
        self.cursor = self.chosen.as_ref().and_then(row_of).unwrap_or(0);
    }
}
