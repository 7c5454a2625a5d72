//! Reads the open items of a Markdown checklist as rows, with `task` and `section`.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
    rc::Rc,
    sync::LazyLock,
};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

use super::table::{Cell, Table};
use crate::{
    input::{
        job_limit::{MOST_JOBS, TOO_MANY_JOBS},
        source::LineFault,
    },
    plan::values::Var,
};

/// An item of the checklist whose box is not ticked.
struct Task {
    /// Where its box is in the file.
    start: usize,
    /// The item's Markdown after the box, without the items under it that have boxes of their own.
    text: String,
    /// The heading above it.
    section: Rc<str>,
}

/// An item with a box, whose end has not yet been read.
struct UnfinishedItem {
    /// How many list items it is inside of, itself included.
    depth: usize,
    /// The item's place among the tasks, if its box is not ticked.
    task: Option<usize>,
    /// Where the part of its text starts that has yet to be copied.
    uncopied: usize,
}

/// Makes a row of each open item. If the items have ids and some are marked `[P]`, each row also gets an `after`.
pub(super) fn read(markdown: &str) -> Result<Table, LineFault> {
    // Text that is copied from a web page has no-break spaces, with which Markdown sees no list.
    let markdown = &markdown.replace('\u{a0}', " ");
    let tasks = open_tasks(markdown)?;
    if tasks.is_empty() {
        let cause = "it has no open item; a row is an item of a checklist, such as `- [ ] Add login`";
        return Err(LineFault::new(1, cause));
    }
    let ids = leading_ids(&tasks);
    let is_parallel = |task: &Task| task.text.split_whitespace().nth(1) == Some("[P]");
    if ids.is_none() && tasks.iter().any(is_parallel) {
        let mut seen = HashSet::new();
        let odd = tasks
            .iter()
            .find(|task| leading_id(task).is_none_or(|id| !seen.insert(id)));
        let line = 1 + markdown[..odd.map_or(0, |task| task.start)].matches('\n').count();
        let cause = "the tasks have an order, since some are marked [P], so each needs an id of its own, such as T012";
        return Err(LineFault::new(line, cause));
    }
    // Spec Kit numbers its tasks T001 and so on, and means them to run in order even if none is marked.
    let is_spec_kits = |id: &&str| {
        id.strip_prefix('T')
            .is_some_and(|number| number.len() == 3 && number.parse::<u16>().is_ok())
    };
    let is_ordered = ids
        .as_ref()
        .is_some_and(|ids| markdown.contains(" [P] ") || ids.iter().all(is_spec_kits));
    let mut table = Table::default();
    if is_ordered {
        table
            .notes
            .push("its tasks run in order, and only neighbours that are marked [P] run side by side".into());
    }
    let mut line = 1;
    let mut counted = 0;
    let mut earlier_step = Vec::new();
    let mut step = Vec::new();
    for (place, task) in tasks.iter().enumerate() {
        line += markdown[counted..task.start].matches('\n').count();
        counted = task.start;
        let mut cells = vec![Cell::text("task", &task.text), Cell::text("section", &*task.section)];
        if let Some(ids) = &ids {
            cells.push(Cell::text("id", ids[place]));
        }
        if is_ordered && let Some(ids) = &ids {
            let joins_the_step = tasks[..place]
                .last()
                .is_some_and(|last| is_parallel(last) && is_parallel(task) && last.section == task.section);
            if !joins_the_step {
                earlier_step = std::mem::take(&mut step);
            }
            step.push(ids[place].to_owned());
            cells.push(Cell {
                name: "after".into(),
                value: Var::List(earlier_step.clone()),
            });
        }
        table.push(line, cells)?;
    }
    Ok(table)
}

/// Finds the items whose boxes are not ticked, and refuses a mistyped one.
fn open_tasks(markdown: &str) -> Result<Vec<Task>, LineFault> {
    let options = Options::ENABLE_TASKLISTS | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS;
    let mut mistyped = MistypedItems::new(markdown);
    let mut collector = TaskCollector::default();
    for (event, range) in Parser::new_ext(markdown, options).into_offset_iter() {
        mistyped.check(markdown, &event, range.clone())?;
        if collector.tasks.len() <= MOST_JOBS {
            collector.read(markdown, event, range);
        }
    }

    let mut tasks = collector.tasks;
    if tasks.len() > MOST_JOBS {
        return Err(LineFault::new(1, TOO_MANY_JOBS));
    }
    for task in &mut tasks {
        let (first, rest) = task.text.split_once('\n').unwrap_or((&task.text, ""));
        task.text = format!("{}\n{}", first.trim(), textwrap::dedent(rest))
            .trim()
            .to_owned();
    }
    tasks.retain(|task| !task.text.is_empty());
    Ok(tasks)
}

/// Finds a line that is meant as an open item and that Markdown reads as prose, since its task would be lost.
struct MistypedItems {
    /// Where each box starts that looks like an open item's.
    boxes: BTreeSet<usize>,
    /// Whether the parser is in a block of code or metadata, where a box is only text.
    is_verbatim: bool,
}

impl MistypedItems {
    fn new(markdown: &str) -> Self {
        static OPEN_BOX: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^(?:\x1b\[[0-9;]*m)*[ \t]*[-*+] *(\[ *\]) *[^(\[\s]").expect("a valid regex")
        });
        let mut boxes = BTreeSet::new();
        for found in OPEN_BOX.captures_iter(markdown) {
            boxes.extend(found.get(1).map(|open_box| open_box.start()));
        }
        Self {
            boxes,
            is_verbatim: false,
        }
    }

    /// Refuses the parser's next event if it is prose that holds one of the boxes.
    fn check(&mut self, markdown: &str, event: &Event<'_>, range: Range<usize>) -> Result<(), LineFault> {
        match event {
            Event::Start(Tag::CodeBlock(_) | Tag::MetadataBlock(_)) => self.is_verbatim = true,
            Event::End(TagEnd::CodeBlock | TagEnd::MetadataBlock(_)) => self.is_verbatim = false,
            Event::Text(_) if !self.is_verbatim => {
                if let Some(start) = self.boxes.range(range).next() {
                    let line = 1 + markdown[..*start].matches('\n').count();
                    return Err(LineFault::new(
                        line,
                        "this is no item of a checklist; begin it with `- [ ] `",
                    ));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Collects the open items from the parser's events.
#[derive(Default)]
struct TaskCollector {
    tasks: Vec<Task>,
    /// The list items that the parser is inside of, the innermost last.
    items: Vec<Range<usize>>,
    /// The entries of `items` that have a box.
    unfinished: Vec<UnfinishedItem>,
    /// The last heading that has ended.
    section: Rc<str>,
    /// The text so far of the heading that the parser is inside of.
    heading: Option<String>,
}

impl TaskCollector {
    /// Takes in the parser's next event. `range` is where that is in the text.
    fn read(&mut self, markdown: &str, event: Event<'_>, range: Range<usize>) {
        match event {
            Event::Start(Tag::Heading { .. }) => self.heading = Some(String::new()),
            Event::Text(text) | Event::Code(text) => {
                if let Some(heading) = &mut self.heading {
                    heading.push_str(&text);
                }
            }
            Event::End(TagEnd::Heading(_)) => self.section = self.heading.take().unwrap_or_default().into(),
            Event::Start(Tag::Item) => self.items.push(range),
            Event::TaskListMarker(is_done) => self.read_box(markdown, is_done, range),
            Event::End(TagEnd::Item) => {
                let depth = self.items.len();
                if let Some(item) = self.unfinished.pop_if(|item| item.depth == depth) {
                    copy_text(&item, markdown, range.end, &mut self.tasks);
                }
                self.items.pop();
            }
            _ => {}
        }
    }

    /// Begins an item that has a box. Its text is no part of the task that it is nested in.
    fn read_box(&mut self, markdown: &str, is_done: bool, range: Range<usize>) {
        if let (Some(parent), Some(item)) = (self.unfinished.last_mut(), self.items.last()) {
            copy_text(parent, markdown, item.start, &mut self.tasks);
            parent.uncopied = item.end;
        }
        self.unfinished.push(UnfinishedItem {
            depth: self.items.len(),
            task: (!is_done).then_some(self.tasks.len()),
            uncopied: range.end,
        });
        if !is_done {
            self.tasks.push(Task {
                start: range.start,
                text: String::new(),
                section: Rc::clone(&self.section),
            });
        }
    }
}

/// Adds the item's text up to `end` to its task, if the item is open.
fn copy_text(item: &UnfinishedItem, markdown: &str, end: usize, tasks: &mut [Task]) {
    if let (Some(task), Some(text)) = (item.task, markdown.get(item.uncopied..end)) {
        tasks[task].text.push_str(text.trim_end_matches([' ', '\t']));
    }
}

fn leading_id(task: &Task) -> Option<&str> {
    static ID: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\**([A-Z]+-?[0-9]+[a-z]?)[*:]*\s").expect("a valid regex"));
    Some(ID.captures(&task.text)?.get(1)?.as_str())
}

/// The id that each task begins with, such as `T001` or `WEB-12`, if all of them have one of their own.
fn leading_ids(tasks: &[Task]) -> Option<Vec<&str>> {
    let mut ids = Vec::new();
    let mut seen = HashSet::new();
    for task in tasks {
        let id = leading_id(task)?;
        if !seen.insert(id) {
            return None;
        }
        ids.push(id);
    }
    Some(ids)
}
