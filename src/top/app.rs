//! What the view is showing, and what each key does. It touches neither the terminal nor the store.

use pi_actors::{BatchId, Error, JobId, JobState, JobStatus, PauseReason, TranscriptEntry, WaitingFor};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{
    lines,
    pager::{Pager, Passage},
    snapshot::{OtherWork, Snapshot},
};
use crate::render::{Tone, entry_parts};

pub(super) enum Input {
    Terminal(Event),
    Snapshot(Box<Snapshot>),
    /// The entries from the one numbered `from` on.
    Transcript {
        job: JobId,
        from: usize,
        entries: Vec<TranscriptEntry>,
    },
    Diff(JobId, String),
    Looked(Result<OtherWork, Error>),
    Acted(Action, Result<String, Error>),
    Signal(i32),
    /// Keys can no longer be read.
    Lost(std::io::Error),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Quit,
    Suspend,
    Read(ReadRequest),
    Act(Action),
}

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

pub(super) struct App {
    pub snapshot: Snapshot,
    pub others: OtherWork,
    pub filter: String,
    /// The positions of the jobs that pass the filter.
    pub rows: Vec<usize>,
    pub cursor: usize,
    /// The job that the cursor follows. Until one is chosen it stays on the first row, where trouble appears.
    chosen: Option<JobId>,
    /// The first row on the screen, and how many there is room for. Drawing sets them.
    pub window: (usize, usize),
    pub page: Option<(Page, Pager)>,
    pub prompt: Option<Prompt>,
    /// It stands until the next key.
    pub notice: Option<(Tone, String)>,
    /// Why the screen is out of date.
    pub fault: Option<String>,
    /// Text that was refused, to be offered again.
    unsent: Option<(JobId, String)>,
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
            window: (0, 1),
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

    /// The job that keys act on.
    pub(super) fn job(&self) -> Option<&JobStatus> {
        match (&self.prompt, &self.page) {
            (
                Some(Prompt::Action(
                    Action::Answer(id, _)
                    | Action::Steer(id, _)
                    | Action::Accept(id)
                    | Action::Cancel(id)
                    | Action::Retry(id)
                    | Action::Revise(id, _)
                    | Action::Reject(id),
                )),
                _,
            )
            | (_, Some((Page::Transcript(id) | Page::Diff(id), _))) => {
                self.snapshot.batch.jobs.iter().find(|job| job.id == *id)
            }
            (_, Some(_)) => None,
            (_, None) => self.job_at(self.cursor),
        }
    }

    #[must_use]
    pub(super) fn take(&mut self, input: Input) -> Option<Effect> {
        match input {
            Input::Terminal(Event::Key(key)) if key.kind != KeyEventKind::Release => return self.key(key),
            // Pasted text is never keys.
            Input::Terminal(Event::Paste(text)) => {
                self.edit(|typed| typed.push_str(&text.replace("\r\n", "\n").replace('\r', "\n")))
            }
            Input::Snapshot(snapshot) => {
                if snapshot.batch.batch_id != self.snapshot.batch.batch_id {
                    (self.chosen, self.page, self.prompt, self.unsent) = (None, None, None, None);
                }
                self.snapshot = *snapshot;
                self.arrange();
            }
            Input::Transcript { job, from, entries } => {
                if let Some((_, pager)) = self
                    .page
                    .as_mut()
                    .filter(|(page, _)| *page == Page::Transcript(job.clone()))
                {
                    let passage = |entry| {
                        let (label, tone, text) = entry_parts(entry);
                        Passage::new(label, tone, text)
                    };
                    // Entries that were read for an earlier opening of the page would leave a gap.
                    if from <= pager.passages.len() {
                        pager.splice(from, entries.iter().map(passage).collect());
                    }
                }
            }
            Input::Diff(job, text) => {
                if let Some((_, pager)) = self.page.as_mut().filter(|(page, _)| *page == Page::Diff(job)) {
                    pager.splice(0, lines::diff(&text));
                }
            }
            Input::Looked(Ok(others)) => {
                (self.others, self.fault) = (others, None);
                self.fill_page();
            }
            Input::Looked(Err(fault)) => self.fault = Some(fault.message),
            Input::Acted(_, Ok(said)) => {
                self.notice = Some((Tone::Good, said));
                return Some(Effect::Read(ReadRequest::Refresh));
            }
            Input::Acted(action, Err(refusal)) => {
                self.notice = Some((Tone::Bad, refusal.message));
                if let Action::Answer(job, text) | Action::Steer(job, text) | Action::Revise(job, text) = action {
                    self.unsent = Some((job, text));
                }
            }
            Input::Terminal(_) | Input::Signal(_) | Input::Lost(_) => {}
        }
        None
    }

    fn key(&mut self, key: KeyEvent) -> Option<Effect> {
        self.notice = None;
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('z'), true) => return Some(Effect::Suspend),
            (KeyCode::Char('c'), true) if self.prompt.is_none() => return Some(Effect::Quit),
            (KeyCode::Char('c'), true) => return self.reply(KeyCode::Esc),
            (KeyCode::Char('h'), true) => self.edit(|typed| _ = typed.pop()),
            (KeyCode::Char('u'), true) => self.edit(String::clear),
            (KeyCode::Char('w'), true) => {
                self.edit(|typed| typed.truncate(typed.trim_end().rfind(' ').map_or(0, |space| space + 1)))
            }
            (_, true) => {}
            (code, false) if self.prompt.is_some() => return self.reply(code),
            (code, false) => return self.command(code),
        }
        None
    }

    fn command(&mut self, code: KeyCode) -> Option<Effect> {
        let screenful = self.window.1.cast_signed();
        match code {
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-screenful),
            KeyCode::PageDown | KeyCode::Char(' ') => self.step(screenful),
            KeyCode::Home | KeyCode::Char('g') => self.step(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.step(isize::MAX),
            KeyCode::Esc | KeyCode::Enter | KeyCode::Char('q') if self.page.is_some() => return self.open(None),
            KeyCode::Char('q') => return Some(Effect::Quit),
            KeyCode::Esc => {
                self.filter.clear();
                self.arrange();
            }
            KeyCode::Enter => return self.open(Some(Page::Transcript(self.job()?.id.clone()))),
            KeyCode::Char('d') => return self.open(Some(Page::Diff(self.job()?.id.clone()))),
            KeyCode::Char('u') => self.prompt = Some(Prompt::Action(Action::Sync)),
            KeyCode::Char('m') => return self.open(Some(Page::Manager)),
            KeyCode::Char('w') => return self.open(Some(Page::Watches)),
            KeyCode::Char('?') => return self.open(Some(Page::Help)),
            KeyCode::Char('/') if self.page.is_none() => self.prompt = Some(Prompt::Filter),
            KeyCode::Left | KeyCode::Right if self.page.is_none() => {
                let batches = &self.others.batches;
                let at = batches.iter().position(|id| *id == self.snapshot.batch.batch_id);
                let next = at.map_or(Some(0), |at| {
                    at.checked_add_signed(if code == KeyCode::Left { 1 } else { -1 })
                })?;
                return Some(Effect::Read(ReadRequest::Batch(batches.get(next)?.clone())));
            }
            KeyCode::Char('p') => return self.pause(),
            KeyCode::Char(letter @ ('a' | 'A' | 's' | 'c' | 'r' | 'v' | 'x')) => self.begin(letter),
            _ => {}
        }
        None
    }

    fn step(&mut self, by: isize) {
        if let Some((_, pager)) = &mut self.page {
            return pager.scroll(by);
        }
        self.cursor = self
            .cursor
            .saturating_add_signed(by)
            .min(self.rows.len().saturating_sub(1));
        self.chosen = self
            .job_at(self.cursor)
            .filter(|_| by != isize::MIN)
            .map(|job| job.id.clone());
    }

    fn open(&mut self, page: Option<Page>) -> Option<Effect> {
        let job = if let Some(Page::Transcript(job)) = &page {
            Some(job.clone())
        } else {
            None
        };
        self.page = page.map(|page| {
            (
                page,
                if job.is_some() {
                    Pager::default()
                } else {
                    Pager::at_the_top()
                },
            )
        });
        self.fill_page();
        Some(Effect::Read(match &self.page {
            Some((Page::Diff(job), _)) => ReadRequest::Diff(job.clone()),
            _ => ReadRequest::Transcript(job),
        }))
    }

    fn fill_page(&mut self) {
        match &mut self.page {
            Some((Page::Manager, pager)) => pager.splice(0, lines::decisions(&self.snapshot.batch)),
            Some((Page::Watches, pager)) => pager.splice(0, lines::watches(&self.others)),
            Some((Page::Help, pager)) => pager.splice(0, lines::help()),
            Some((Page::Transcript(_) | Page::Diff(_), _)) | None => {}
        }
    }

    fn pause(&mut self) -> Option<Effect> {
        let batch = &self.snapshot.batch;
        if batch.status.has_ended() {
            self.notice = Some((
                Tone::Warning,
                "The batch has ended, so there is nothing to pause.".into(),
            ));
            return None;
        }
        Some(Effect::Act(if batch.reason == Some(PauseReason::User) {
            Action::Start
        } else {
            Action::Pause
        }))
    }

    /// Says at once what cannot work, so that no one types an answer for nothing.
    fn begin(&mut self, letter: char) {
        let Some(job) = self.job() else { return };
        let (id, state) = (job.id.clone(), job.status);
        let text = self
            .unsent
            .clone()
            .filter(|(job, _)| *job == id)
            .map(|(_, text)| text)
            .unwrap_or_default();
        let asks = matches!(job.waiting_for, Some(WaitingFor::Question | WaitingFor::Dialog));
        let is_stuck = matches!(
            state,
            JobState::Error | JobState::Aborted | JobState::Parked | JobState::Quarantined
        );
        let (action, applies, otherwise) = match letter {
            'a' => (Action::Answer(id.clone(), text), asks, "has asked nothing"),
            'A' => (
                Action::Accept(id.clone()),
                !job.changed_tests.is_empty(),
                "has no work that is held",
            ),
            's' => (
                Action::Steer(id.clone(), text),
                job.activity.is_some(),
                "has no pi to steer",
            ),
            'c' => (Action::Cancel(id.clone()), !state.has_ended(), "has ended already"),
            'v' => (Action::Revise(id.clone(), text), state.has_ended(), "has not ended"),
            'x' => (
                Action::Reject(id.clone()),
                job.commit.is_some(),
                "has nothing on a branch",
            ),
            // A try runs again only through its job.
            _ => (
                Action::Retry(id.as_str().split('+').next().unwrap_or_default().into()),
                is_stuck,
                "has not failed",
            ),
        };
        match applies {
            true => self.prompt = Some(Prompt::Action(action)),
            false => self.notice = Some((Tone::Warning, format!("{id} ({state}) {otherwise}."))),
        }
    }

    fn reply(&mut self, code: KeyCode) -> Option<Effect> {
        match (self.prompt.take()?, code) {
            (
                Prompt::Action(
                    action @ (Action::Accept(_)
                    | Action::Cancel(_)
                    | Action::Retry(_)
                    | Action::Reject(_)
                    | Action::Sync),
                ),
                code,
            ) => {
                return matches!(code, KeyCode::Char('y' | 'Y')).then_some(Effect::Act(action));
            }
            (Prompt::Action(action), KeyCode::Enter) => {
                self.unsent = None;
                return Some(Effect::Act(action));
            }
            (Prompt::Filter, KeyCode::Esc) => return self.command(KeyCode::Esc),
            (_, KeyCode::Enter | KeyCode::Esc) => {}
            (prompt, code) => {
                self.prompt = Some(prompt);
                self.edit(|typed| match code {
                    KeyCode::Char(c) => typed.push(c),
                    KeyCode::Backspace => _ = typed.pop(),
                    _ => {}
                });
            }
        }
        None
    }

    fn edit(&mut self, change: impl FnOnce(&mut String)) {
        match &mut self.prompt {
            Some(Prompt::Action(Action::Answer(_, text) | Action::Steer(_, text) | Action::Revise(_, text))) => {
                change(text)
            }
            Some(Prompt::Filter) => {
                change(&mut self.filter);
                self.chosen = None;
                self.arrange();
            }
            _ => {}
        }
    }

    /// Applies the filter, and finds the chosen job's row.
    fn arrange(&mut self) {
        let (jobs, wanted) = (&self.snapshot.batch.jobs, self.filter.trim().to_lowercase());
        let states = self.snapshot.batch.counts.keys();
        let states: Vec<_> = states.filter(|state| state.to_string() == wanted).collect();
        let passes = |job: &JobStatus| {
            let texts = [job.id.as_str(), &job.name, job.reason.as_deref().unwrap_or_default()];
            wanted.is_empty()
                || states.contains(&&job.status)
                || states.is_empty() && texts.iter().any(|text| text.to_lowercase().contains(&wanted))
        };
        self.rows = (0..jobs.len()).filter(|position| passes(&jobs[*position])).collect();
        let row_of = |id: &JobId| self.rows.iter().position(|position| jobs[*position].id == *id);
        self.cursor = self.chosen.as_ref().and_then(row_of).unwrap_or(0);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ReadRequest {
    Batch(BatchId),
    /// This job's transcript, from its start and as it grows; or none any more.
    Transcript(Option<JobId>),
    Diff(JobId),
    /// A look now.
    Refresh,
}
