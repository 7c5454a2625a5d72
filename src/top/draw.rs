//! Lays the view out. Only the rows on the screen are made, so a frame costs the same for any number of jobs.

use console::measure_text_width;
use jiff::Timestamp;
use pi_actors::{JobStatus, PauseReason, one_line, printable};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::{Line, Span, Text},
    widgets::{Block, Borders},
};

use super::{
    app::{Action, App, Page, Prompt},
    lines,
    pager::{Passage, cut, paint, wrap},
};
use crate::render::{Tone, cost_of, elapsed};

const LIST_KEYS: &str = "Enter transcript  a answer  s steer  c cancel  r retry  p pause  ? help  q quit";
const TRANSCRIPT_KEYS: &str = "↑↓ scroll  G follow  a answer  s steer  c cancel  r retry  p pause  Esc back";
const DIFF_KEYS: &str = "↑↓ scroll  v revise  x reject  Esc back";
const PAGE_KEYS: &str = "↑↓ scroll  Esc back";
const DETAIL_ROWS: usize = 3;
const SIDE_ROWS: usize = 2;
/// With fewer lines than this, all the room goes to the jobs.
const ROOMY: u16 = 16;

pub(super) fn draw(frame: &mut Frame<'_>, app: &mut App, now: Timestamp) {
    let width = usize::from(frame.area().width);
    let (header, footer) = (lines::header(&app.snapshot, now, width), footer(app, width));
    let [top, body, bottom] =
        Layout::vertical([length(&header), Constraint::Fill(1), length(&footer)]).areas(frame.area());
    let typed_to = footer.last().filter(|_| app.prompt.is_some()).map(Line::width);
    frame.render_widget(Text::from(header), top);
    frame.render_widget(Text::from(footer), bottom);
    if let Some(column) = typed_to {
        frame.set_cursor_position((column as u16, bottom.bottom().saturating_sub(1)));
    }

    let mut panes = panes(app, width, usize::from(body.height));
    panes.retain(|(_, rows)| !rows.is_empty() && (frame.area().height >= ROOMY || app.prompt.is_some()));
    let heights = panes.iter().map(|(_, rows)| Constraint::Length(rows.len() as u16 + 1));
    let areas = Layout::vertical([Constraint::Fill(1)].into_iter().chain(heights)).split(body);
    for ((title, rows), area) in panes.into_iter().zip(&areas[1..]) {
        pane(frame, *area, title, String::new(), rows);
    }
    let height = usize::from(areas[0].height.saturating_sub(1));
    match &mut app.page {
        Some((page, pager)) => {
            let (title, none) = match page {
                Page::Transcript(job) => (format!("transcript of {job}"), "Nothing has been said yet."),
                Page::Diff(job) => (format!("diff of {job}"), "Reading it."),
                Page::Manager => ("manager".into(), "The manager has decided nothing in this batch."),
                Page::Watches => ("watches".into(), "This project has no open watch."),
                Page::Help => ("keys".into(), ""),
            };
            let (rows, place) = pager.view(width, height);
            pane(
                frame,
                areas[0],
                title,
                place,
                if rows.is_empty() { vec![none.dim().into()] } else { rows },
            );
            app.window.1 = height.max(1);
        }
        None => jobs(frame, areas[0], app, now),
    }
}

fn length(lines: &[Line<'_>]) -> Constraint {
    Constraint::Length(lines.len() as u16)
}

fn pane(frame: &mut Frame<'_>, area: Rect, title: String, place: String, rows: Vec<Line<'_>>) {
    let mut block = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
    block = block.title(Line::from(vec!["─ ".into(), title.bold().not_dim(), " ".into()]));
    if !place.is_empty() {
        block = block.title(Line::from(format!(" {place} ─")).right_aligned());
    }
    frame.render_widget(Text::from(rows), block.inner(area));
    frame.render_widget(block, area);
}

/// What goes below the jobs or the page, each with its title.
fn panes(app: &App, width: usize, height: usize) -> Vec<(String, Vec<Line<'static>>)> {
    let is_answering = matches!(app.prompt, Some(Prompt::Action(Action::Answer(..))));
    let detail = app.job().map(|job| {
        let mut rows: Vec<_> = lines::detail(job)
            .iter()
            .flat_map(|passage| passage.rows(width))
            .collect();
        let room = if is_answering {
            rows.len().min(height.saturating_sub(4))
        } else {
            DETAIL_ROWS
        };
        // A question ends with what is asked, and its choices.
        if job.question.is_some() && rows.len() > room {
            rows = lines::detail(job)[0].rows(width);
            rows.drain(..rows.len().saturating_sub(room));
        }
        // Always as high, so that the list does not jump as the cursor moves.
        rows.resize(room, Line::default());
        let attempts = if job.attempts > 1 {
            format!(", attempt {}", job.attempts)
        } else {
            String::new()
        };
        let proof = job.proof.map(|proof| format!(", {proof}")).unwrap_or_default();
        let accept = if job.changed_tests.is_empty() {
            ""
        } else {
            " (A accepts it)"
        };
        (format!("{}: {}{proof}{attempts}{accept}", job.id, job.status), rows)
    });
    let side = |name: &str, key: char, passages: Vec<Passage>| {
        let first_row = |passage: &Passage| {
            let text = cut(
                &one_line(&passage.text.replace('\n', "; "), 1000),
                width.saturating_sub(10),
            );
            Passage {
                text,
                ..passage.clone()
            }
            .rows(width)
            .swap_remove(0)
        };
        let more = passages.len().saturating_sub(SIDE_ROWS);
        let title = if more > 0 {
            format!("{name} ({more} more: {key})")
        } else {
            format!("{name} ({key})")
        };
        (title, passages.iter().take(SIDE_ROWS).map(first_row).collect())
    };
    let mut panes: Vec<_> = detail.into_iter().collect();
    if app.page.is_none() && !is_answering {
        panes.push(side("manager", 'm', lines::decisions(&app.snapshot.batch)));
        panes.push(side("watches", 'w', lines::watches(&app.others)));
    }
    panes
}

fn jobs(frame: &mut Frame<'_>, area: Rect, app: &mut App, now: Timestamp) {
    let height = usize::from(area.height.saturating_sub(1)).max(1);
    let first = app.window.0.min(app.rows.len().saturating_sub(height));
    let first = first.clamp((app.cursor + 1).saturating_sub(height), app.cursor);
    app.window = (first, height);
    let shown: Vec<_> = (first..first + height).map_while(|row| app.job_at(row)).collect();
    let width = usize::from(area.width);
    let ids = shown
        .iter()
        .map(|job| job.id.as_str().len())
        .max()
        .unwrap_or(0)
        .min(width / 3);
    let states = shown
        .iter()
        .map(|job| job.status.to_string().len())
        .max()
        .unwrap_or(0)
        .max("success".len());
    let row = |(job, row): (&&JobStatus, usize)| {
        let time = job
            .started_at
            .map(|start| elapsed(start, job.finished_at.or(Some(now))))
            .unwrap_or_default();
        let spent = job.started_at.map(|_| cost_of(job.usage)).unwrap_or_default();
        let mut line = Line::from(vec![
            Span::styled(format!("{:states$}", job.status), lines::state(job.status).style),
            format!(" {:ids$}", cut(job.id.as_str(), ids)).into(),
            format!(" {time:>6} {spent:>7}  ").dim(),
        ]);
        let room = width.saturating_sub(line.width());
        line.push_span(format!("{}{:room$}", cut(&lines::gist(job), room), ""));
        if row == app.cursor {
            Line::from(line.to_string()).reversed()
        } else {
            line
        }
    };
    let rows = shown.iter().zip(first..).map(row).collect();
    let title = match app.filter.as_str() {
        "" => "jobs".to_owned(),
        filter => format!("jobs with `{}`", one_line(filter, 30)),
    };
    let batches = &app.others.batches;
    let batch = batches
        .iter()
        .rev()
        .position(|id| *id == app.snapshot.batch.batch_id)
        .filter(|_| batches.len() > 1);
    let batch = batch
        .map(|at| format!("; ← batch {} of {} →", at + 1, batches.len()))
        .unwrap_or_default();
    let place = format!("{} of {}{batch}", app.rows.len().min(app.cursor + 1), app.rows.len());
    pane(frame, area, title, place, rows);
}

fn footer(app: &App, width: usize) -> Vec<Line<'static>> {
    let typing = |label: String, text: &str| {
        let mut shown = printable(text).replace(['\n', '\t'], "↵");
        let room = width.saturating_sub(label.len() + 1);
        // What is being typed stays in sight.
        shown.drain(..shown.floor_char_boundary(shown.len().saturating_sub(room * 4)));
        while measure_text_width(&shown) > room {
            shown.remove(0);
        }
        vec![Line::from(vec![label.bold(), shown.into()])]
    };
    let told = |tone, text: &str| {
        wrap(text, width)
            .into_iter()
            .take(3)
            .map(|row| Line::styled(row, paint(tone)))
            .collect()
    };
    let is_paused = app.snapshot.batch.reason == Some(PauseReason::User);
    let keys = |keys: &str| {
        told(
            Tone::Quiet,
            &cut(&keys.replace("pause", if is_paused { "go on" } else { "pause" }), width),
        )
    };
    let name = |job: &pi_actors::JobId| cut(job.as_str(), width / 3);
    match (&app.prompt, &app.notice, &app.fault) {
        (Some(Prompt::Action(Action::Answer(job, text))), ..) => typing(format!("Answer {}: ", name(job)), text),
        (Some(Prompt::Action(Action::Steer(job, text))), ..) => typing(format!("Steer {}: ", name(job)), text),
        (Some(Prompt::Action(Action::Cancel(job))), ..) => typing(format!("Cancel {}? y/n ", name(job)), ""),
        (Some(Prompt::Action(Action::Accept(job))), ..) => {
            typing(format!("Accept the changed tests of {}? y/n ", name(job)), "")
        }
        (Some(Prompt::Action(Action::Retry(job))), ..) => typing(format!("Retry {}? y/n ", name(job)), ""),
        (Some(Prompt::Action(Action::Revise(job, text))), ..) => typing(format!("Revise {}: ", name(job)), text),
        (Some(Prompt::Action(Action::Reject(job))), ..) => {
            typing(format!("Take {} off the branch? y/n ", name(job)), "")
        }
        (Some(Prompt::Action(Action::Sync)), ..) => typing("Join the newest base into the branch? y/n ".into(), ""),
        (Some(_), ..) => typing("Filter: ".into(), &app.filter),
        (_, Some((tone, notice)), _) => told(*tone, notice),
        (_, _, Some(fault)) => told(Tone::Bad, &format!("This is out of date: {fault}")),
        _ => match app.page {
            None => keys(LIST_KEYS),
            Some((Page::Transcript(_), _)) => keys(TRANSCRIPT_KEYS),
            Some((Page::Diff(_), _)) => keys(DIFF_KEYS),
            Some(_) => keys(PAGE_KEYS),
        },
    }
}
