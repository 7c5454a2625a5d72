//! The last lines of the screen: a prompt, a notice, or the keys.

use console::measure_text_width;
use pi_actors::{PauseReason, printable};
use ratatui::{style::Stylize, text::Line};

use super::{
    app::{App, Page, Prompt},
    messages::Action,
    pager::{cut, paint, wrap},
};
use crate::render::Tone;

const LIST_KEYS: &str = "Enter transcript  a answer  s steer  c cancel  r retry  p pause  ? help  q quit";
const TRANSCRIPT_KEYS: &str = "↑↓ scroll  G follow  a answer  s steer  c cancel  r retry  p pause  Esc back";
const DIFF_KEYS: &str = "↑↓ scroll  v revise  x reject  Esc back";
const PAGE_KEYS: &str = "↑↓ scroll  Esc back";
const MOST_ROWS: usize = 3;

pub(super) fn footer(app: &App, width: usize) -> Vec<Line<'static>> {
    match &app.prompt {
        Some(Prompt::Action(action)) => return vec![action_prompt(action, width)],
        Some(Prompt::Filter) => return vec![prompt("Filter: ".into(), &app.filter, width)],
        None => {}
    }
    if let Some((tone, notice)) = &app.notice {
        return message(*tone, notice, width);
    }
    if let Some(fault) = &app.fault {
        return message(Tone::Bad, &format!("This is out of date: {fault}"), width);
    }
    let keys = match app.page {
        None => LIST_KEYS,
        Some((Page::Transcript(_), _)) => TRANSCRIPT_KEYS,
        Some((Page::Diff(_), _)) => DIFF_KEYS,
        Some(_) => PAGE_KEYS,
    };
    let is_paused = app.snapshot.batch.reason == Some(PauseReason::User);
    let keys = if is_paused {
        keys.replace("pause", "go on")
    } else {
        keys.to_owned()
    };
    message(Tone::Quiet, &cut(&keys, width), width)
}

fn action_prompt(action: &Action, width: usize) -> Line<'static> {
    let job = action.job().map(|job| cut(job.as_str(), width / 3)).unwrap_or_default();
    let (label, typed) = match action {
        Action::Answer(_, text) => (format!("Answer {job}: "), text.as_str()),
        Action::Steer(_, text) => (format!("Steer {job}: "), text.as_str()),
        Action::Revise(_, text) => (format!("Revise {job}: "), text.as_str()),
        Action::Cancel(_) => (format!("Cancel {job}? y/n "), ""),
        Action::Accept(_) => (format!("Accept the changed tests of {job}? y/n "), ""),
        Action::Retry(_) => (format!("Retry {job}? y/n "), ""),
        Action::Reject(_) => (format!("Take {job} off the branch? y/n "), ""),
        Action::Sync => ("Join the newest base into the branch? y/n ".into(), ""),
        // Pausing and starting are carried out with no prompt.
        Action::Pause | Action::Start => (String::new(), ""),
    };
    prompt(label, typed, width)
}

/// The label, and as much of the end of the typed text as there is room for.
fn prompt(label: String, typed: &str, width: usize) -> Line<'static> {
    let mut shown = printable(typed).replace(['\n', '\t'], "↵");
    let room = width.saturating_sub(label.len() + 1);
    // A character has at most four bytes, so most of a long text can go without being measured.
    shown.drain(..shown.floor_char_boundary(shown.len().saturating_sub(room * 4)));
    while measure_text_width(&shown) > room {
        shown.remove(0);
    }
    Line::from(vec![label.bold(), shown.into()])
}

fn message(tone: Tone, text: &str, width: usize) -> Vec<Line<'static>> {
    let rows = wrap(text, width).into_iter().take(MOST_ROWS);
    rows.map(|row| Line::styled(row, paint(tone))).collect()
}
