//! What each key does.

use pi_actors::{JobState, JobStatus, PauseReason, WaitingFor};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    app::{App, Page, Prompt},
    messages::{Action, Effect, ReadRequest},
};
use crate::render::Tone;

const TO_THE_TOP: isize = isize::MIN;
const TO_THE_BOTTOM: isize = isize::MAX;

impl App {
    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Effect> {
        self.notice = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            self.press_with_control(key.code)
        } else if self.prompt.is_some() {
            self.press_at_the_prompt(key.code)
        } else {
            self.press_command(key.code)
        }
    }

    fn press_with_control(&mut self, code: KeyCode) -> Option<Effect> {
        match code {
            KeyCode::Char('z') => return Some(Effect::Suspend),
            KeyCode::Char('c') if self.prompt.is_none() => return Some(Effect::Quit),
            KeyCode::Char('c') => return self.press_at_the_prompt(KeyCode::Esc),
            KeyCode::Char('h') => self.edit(delete_character),
            KeyCode::Char('u') => self.edit(String::clear),
            KeyCode::Char('w') => self.edit(delete_word),
            _ => {}
        }
        None
    }

    fn press_command(&mut self, code: KeyCode) -> Option<Effect> {
        let screenful = self.visible_rows.cast_signed();
        match code {
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::PageUp => self.move_by(-screenful),
            KeyCode::PageDown | KeyCode::Char(' ') => self.move_by(screenful),
            KeyCode::Home | KeyCode::Char('g') => self.move_by(TO_THE_TOP),
            KeyCode::End | KeyCode::Char('G') => self.move_by(TO_THE_BOTTOM),
            KeyCode::Esc | KeyCode::Enter | KeyCode::Char('q') if self.page.is_some() => {
                return Some(self.close_page());
            }
            KeyCode::Char('q') => return Some(Effect::Quit),
            KeyCode::Esc => {
                self.filter.clear();
                self.apply_filter();
            }
            KeyCode::Enter => return Some(self.open(Page::Transcript(self.job()?.id.clone()))),
            KeyCode::Char('d') => return Some(self.open(Page::Diff(self.job()?.id.clone()))),
            KeyCode::Char('m') => return Some(self.open(Page::Manager)),
            KeyCode::Char('w') => return Some(self.open(Page::Watches)),
            KeyCode::Char('?') => return Some(self.open(Page::Help)),
            KeyCode::Char('u') => self.prompt = Some(Prompt::Action(Action::Sync)),
            KeyCode::Char('/') if self.page.is_none() => self.prompt = Some(Prompt::Filter),
            KeyCode::Left if self.page.is_none() => return self.show_older_batch(1),
            KeyCode::Right if self.page.is_none() => return self.show_older_batch(-1),
            KeyCode::Char('p') => return self.pause_or_start(),
            KeyCode::Char(letter) => self.prompt_for_action(letter),
            _ => {}
        }
        None
    }

    fn press_at_the_prompt(&mut self, code: KeyCode) -> Option<Effect> {
        let mut prompt = self.prompt.take()?;
        let wants_yes_or_no = match &mut prompt {
            Prompt::Action(action) => action.text_mut().is_none(),
            Prompt::Filter => false,
        };
        match (prompt, code) {
            (Prompt::Action(action), KeyCode::Char('y' | 'Y')) if wants_yes_or_no => return Some(Effect::Act(action)),
            _ if wants_yes_or_no => {}
            (Prompt::Action(action), KeyCode::Enter) => {
                self.unsent = None;
                return Some(Effect::Act(action));
            }
            (Prompt::Filter, KeyCode::Esc) => return self.press_command(KeyCode::Esc),
            (_, KeyCode::Enter | KeyCode::Esc) => {}
            (prompt, code) => {
                self.prompt = Some(prompt);
                match code {
                    KeyCode::Char(character) => self.edit(|typed| typed.push(character)),
                    KeyCode::Backspace => self.edit(delete_character),
                    _ => {}
                }
            }
        }
        None
    }

    /// Scrolls the open page, or else moves the cursor. At the top the cursor follows no job.
    fn move_by(&mut self, rows: isize) {
        if let Some((_, pager)) = &mut self.page {
            return pager.scroll(rows);
        }
        let last_row = self.rows.len().saturating_sub(1);
        self.cursor = self.cursor.saturating_add_signed(rows).min(last_row);
        self.chosen = match self.job_at(self.cursor) {
            Some(job) if rows != TO_THE_TOP => Some(job.id.clone()),
            _ => None,
        };
    }

    /// Asks for the batch that is so many places older than the one shown. A negative number means a newer one.
    fn show_older_batch(&self, places: isize) -> Option<Effect> {
        let batches = &self.others.batches;
        let wanted = match batches.iter().position(|id| *id == self.snapshot.batch.batch_id) {
            Some(shown) => shown.checked_add_signed(places)?,
            None => 0,
        };
        Some(Effect::Read(ReadRequest::Batch(batches.get(wanted)?.clone())))
    }

    fn pause_or_start(&mut self) -> Option<Effect> {
        let batch = &self.snapshot.batch;
        if batch.status.has_ended() {
            self.notice = Some((
                Tone::Warning,
                "The batch has ended, so there is nothing to pause.".into(),
            ));
            return None;
        }
        let is_paused = batch.reason == Some(PauseReason::User);
        Some(Effect::Act(if is_paused { Action::Start } else { Action::Pause }))
    }

    /// Opens the prompt for the action that a letter stands for. If the action cannot work, a notice says so at once,
    /// so that no one types an answer for nothing.
    fn prompt_for_action(&mut self, letter: char) {
        let Some(job) = self.job() else { return };
        let id = job.id.clone();
        let text = match &self.unsent {
            Some((unsent_to, text)) if *unsent_to == id => text.clone(),
            _ => String::new(),
        };
        let action = match letter {
            'a' => Action::Answer(id, text),
            'A' => Action::Accept(id),
            's' => Action::Steer(id, text),
            'c' => Action::Cancel(id),
            'v' => Action::Revise(id, text),
            'x' => Action::Reject(id),
            // A try, whose id is like `parser+2`, runs again only through its job.
            'r' => Action::Retry(id.as_str().split('+').next().unwrap_or_default().into()),
            _ => return,
        };
        match obstacle_to(&action, job) {
            None => self.prompt = Some(Prompt::Action(action)),
            Some(obstacle) => self.notice = Some((Tone::Warning, format!("{} ({}) {obstacle}.", job.id, job.status))),
        }
    }
}

/// Why the action cannot work on this job, if that is plain from the job's status.
fn obstacle_to(action: &Action, job: &JobStatus) -> Option<&'static str> {
    let has_asked = matches!(job.waiting_for, Some(WaitingFor::Question | WaitingFor::Dialog));
    let is_stuck = matches!(
        job.status,
        JobState::Error | JobState::Aborted | JobState::Parked | JobState::Quarantined
    );
    match action {
        Action::Answer(..) if !has_asked => Some("has asked nothing"),
        Action::Accept(_) if !job.is_held() => Some("has no work that is held"),
        Action::Steer(..) if job.activity.is_none() => Some("has no pi to steer"),
        Action::Cancel(_) if job.status.has_ended() => Some("has ended already"),
        Action::Revise(..) if !job.status.has_ended() => Some("has not ended"),
        Action::Reject(_) if job.commit.is_none() => Some("has nothing on a branch"),
        Action::Retry(_) if !is_stuck => Some("has not failed"),
        _ => None,
    }
}

fn delete_character(typed: &mut String) {
    typed.pop();
}

fn delete_word(typed: &mut String) {
    let last_space = typed.trim_end().rfind(' ');
    typed.truncate(last_space.map_or(0, |space| space + 1));
}
