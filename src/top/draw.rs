//! Lays the view out. Only the rows on the screen are made, so a frame costs the same for any number of jobs.

use jiff::Timestamp;
use pi_actors::{JobStatus, one_line};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::{Line, Span, Text},
    widgets::{Block, Borders},
};

use super::{
    app::{App, Page, Prompt},
    footer::footer,
    header::header,
    lines,
    messages::Action,
    pager::{Pager, Passage, cut},
};
use crate::render::{cost_of, elapsed};

const DETAIL_ROWS: usize = 3;
const PREVIEW_ROWS: usize = 2;
/// On a screen with fewer lines than this, all the room goes to the jobs.
const HEIGHT_FOR_ALL_PANES: u16 = 16;

/// Rows under a ruled line with a title.
struct Pane {
    title: String,
    /// Where the rows are in a longer whole, such as `3 of 40`.
    position: String,
    rows: Vec<Line<'static>>,
}

pub(super) fn draw(frame: &mut Frame<'_>, app: &mut App, now: Timestamp) {
    let width = usize::from(frame.area().width);
    let header = header(&app.snapshot, now, width);
    let footer = footer(app, width);
    let heights = [height_of(header.len()), Constraint::Fill(1), height_of(footer.len())];
    let [top, body, bottom] = Layout::vertical(heights).areas(frame.area());
    if app.prompt.is_some()
        && let Some(prompt) = footer.last()
    {
        frame.set_cursor_position((prompt.width() as u16, bottom.bottom().saturating_sub(1)));
    }
    frame.render_widget(Text::from(header), top);
    frame.render_widget(Text::from(footer), bottom);

    let has_room = frame.area().height >= HEIGHT_FOR_ALL_PANES || app.prompt.is_some();
    let lower = if has_room {
        lower_panes(app, width, usize::from(body.height))
    } else {
        Vec::new()
    };
    let mut heights = vec![Constraint::Fill(1)];
    heights.extend(lower.iter().map(|pane| height_of(pane.rows.len() + 1)));
    let areas = Layout::vertical(heights).split(body);
    for (pane, area) in lower.into_iter().zip(&areas[1..]) {
        pane.render(frame, *area);
    }

    let height = usize::from(areas[0].height.saturating_sub(1));
    app.visible_rows = height.max(1);
    let main = match &mut app.page {
        Some((page, pager)) => page_pane(page, pager, width, height),
        None => jobs_pane(app, width, now),
    };
    main.render(frame, areas[0]);
}

fn height_of(rows: usize) -> Constraint {
    Constraint::Length(rows as u16)
}

impl Pane {
    fn new(title: String, rows: Vec<Line<'static>>) -> Self {
        Self {
            title,
            position: String::new(),
            rows,
        }
    }

    fn render(self, frame: &mut Frame<'_>, area: Rect) {
        let mut block = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
        block = block.title(Line::from(vec!["─ ".into(), self.title.bold().not_dim(), " ".into()]));
        if !self.position.is_empty() {
            block = block.title(Line::from(format!(" {} ─", self.position)).right_aligned());
        }
        frame.render_widget(Text::from(self.rows), block.inner(area));
        frame.render_widget(block, area);
    }
}

fn page_pane(page: &Page, pager: &mut Pager, width: usize, height: usize) -> Pane {
    let (title, when_empty) = match page {
        Page::Transcript(job) => (format!("transcript of {job}"), "Nothing has been said yet."),
        Page::Diff(job) => (format!("diff of {job}"), "Reading it."),
        Page::Manager => ("manager".into(), "The manager has decided nothing in this batch."),
        Page::Watches => ("watches".into(), "This project has no open watch."),
        Page::Help => ("keys".into(), ""),
    };
    let (mut rows, position) = pager.view(width, height);
    if rows.is_empty() {
        rows.push(when_empty.dim().into());
    }
    Pane { title, position, rows }
}

/// The panes that go below the jobs or the page. None of them is empty.
fn lower_panes(app: &App, width: usize, height: usize) -> Vec<Pane> {
    let is_answering = matches!(app.prompt, Some(Prompt::Action(Action::Answer(..))));
    let mut panes = Vec::new();
    if let Some(job) = app.job() {
        let room_for_a_question = is_answering.then_some(height.saturating_sub(4));
        panes.push(detail_pane(job, width, room_for_a_question));
    }
    if app.page.is_none() && !is_answering {
        panes.push(preview_pane(
            "manager",
            'm',
            lines::decisions(&app.snapshot.batch),
            width,
        ));
        panes.push(preview_pane("watches", 'w', lines::watches(&app.others), width));
    }
    panes.retain(|pane| !pane.rows.is_empty());
    panes
}

/// What there is to say of one job. While its question is being answered, the pane may grow to `room_for_a_question`.
fn detail_pane(job: &JobStatus, width: usize, room_for_a_question: Option<usize>) -> Pane {
    let passages = lines::detail(job);
    let mut rows: Vec<_> = passages.iter().flat_map(|passage| passage.rows(width)).collect();
    let height = room_for_a_question.map_or(DETAIL_ROWS, |room| rows.len().min(room));
    // The end of a question has what is asked, and its choices.
    if job.question.is_some() && rows.len() > height {
        rows = passages[0].rows(width);
        rows.drain(..rows.len().saturating_sub(height));
    }
    // The pane is equally high for every job, so that the list does not jump as the cursor moves.
    rows.resize(height, Line::default());

    let mut title = format!("{}: {}", job.id, job.status);
    if let Some(proof) = job.proof {
        title += &format!(", {proof}");
    }
    if job.attempts > 1 {
        title += &format!(", attempt {}", job.attempts);
    }
    if job.is_held() {
        title += " (A accepts it)";
    }
    Pane::new(title, rows)
}

/// A row for each of the first passages of the page that `key` opens.
fn preview_pane(name: &str, key: char, passages: Vec<Passage>, width: usize) -> Pane {
    let title = match passages.len().saturating_sub(PREVIEW_ROWS) {
        0 => format!("{name} ({key})"),
        more => format!("{name} ({more} more: {key})"),
    };
    let mut rows = Vec::new();
    for mut passage in passages.into_iter().take(PREVIEW_ROWS) {
        passage.text = cut(
            &one_line(&passage.text.replace('\n', "; "), 1000),
            width.saturating_sub(10),
        );
        rows.push(passage.rows(width).swap_remove(0));
    }
    Pane::new(title, rows)
}

/// The widths of the whole list and of the columns that depend on the rows on the screen.
struct Columns {
    list_width: usize,
    state: usize,
    id: usize,
}

/// The list of jobs, scrolled as little as keeps the cursor in sight.
fn jobs_pane(app: &mut App, width: usize, now: Timestamp) -> Pane {
    let height = app.visible_rows;
    let first = app.first_visible_row.min(app.rows.len().saturating_sub(height));
    let first = first.clamp((app.cursor + 1).saturating_sub(height), app.cursor);
    app.first_visible_row = first;
    let shown: Vec<_> = (first..first + height).map_while(|row| app.job_at(row)).collect();
    let mut columns = Columns {
        list_width: width,
        state: "success".len(),
        id: 0,
    };
    for job in &shown {
        columns.state = columns.state.max(job.status.to_string().len());
        columns.id = columns.id.max(job.id.as_str().len()).min(width / 3);
    }
    let mut rows = Vec::new();
    for (row, job) in (first..).zip(shown) {
        let line = job_row(job, &columns, now);
        rows.push(if row == app.cursor {
            Line::from(line.to_string()).reversed()
        } else {
            line
        });
    }
    let title = match app.filter.as_str() {
        "" => "jobs".to_owned(),
        filter => format!("jobs with `{}`", one_line(filter, 30)),
    };
    Pane {
        title,
        position: position_in_list(app),
        rows,
    }
}

fn job_row(job: &JobStatus, columns: &Columns, now: Timestamp) -> Line<'static> {
    let (time, spent) = match job.started_at {
        Some(start) => (elapsed(start, job.finished_at.or(Some(now))), cost_of(job.usage)),
        None => Default::default(),
    };
    let mut line = Line::from(vec![
        Span::styled(
            format!("{:width$}", job.status, width = columns.state),
            lines::state(job.status).style,
        ),
        format!(" {:width$}", cut(job.id.as_str(), columns.id), width = columns.id).into(),
        format!(" {time:>6} {spent:>7}  ").dim(),
    ]);
    // The padding lets the cursor's highlight reach the edge of the screen.
    let room = columns.list_width.saturating_sub(line.width());
    line.push_span(format!("{}{:room$}", cut(&lines::gist(job), room), ""));
    line
}

/// The cursor's place among the jobs, and the batch's among the batches if there are several.
fn position_in_list(app: &App) -> String {
    let mut position = format!("{} of {}", app.rows.len().min(app.cursor + 1), app.rows.len());
    let batches = &app.others.batches;
    if batches.len() > 1
        && let Some(older) = batches.iter().rev().position(|id| *id == app.snapshot.batch.batch_id)
    {
        position += &format!("; ← batch {} of {} →", older + 1, batches.len());
    }
    position
}
