//! Reads rows from JSON and JSON Lines. A document is taken apart as text, so that a number stays as it is written.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{
    json_text::{Member, items, members, text, var},
    table::{Cell, Table},
};
use crate::{
    input::{
        job_limit::{JobList, MOST_JOBS, TOO_MANY_JOBS},
        source::LineFault,
    },
    model::text::{head, some_of},
    plan::values::Name,
};

/// How many objects deep the list of rows is looked for, and a cell's keys are made variables.
const DEEPEST: usize = 3;
/// The keys of a row as a plan writes it.
const KEYS_OF_A_PLANS_ROW: [&str; 4] = ["id", "name", "cwd", "vars"];

/// Reads one object from each line.
pub(super) fn read_lines(text: &str) -> Result<Table, LineFault> {
    let mut table = Table::default();
    for (json, line) in text.lines().zip(1..) {
        if json.trim().is_empty() {
            continue;
        }
        let refusal = |cause: &str| LineFault::new(line, format!("{cause}; each line is one JSON object"));
        let value: &RawValue = serde_json::from_str(json).map_err(|error| refusal(&syntax_fault(&error).cause))?;
        let members = members(value.get()).ok_or_else(|| refusal("expected an object"))?;
        add_row(&mut table, line, members)?;
    }
    Ok(table)
}

/// Reads a list of objects, an object that holds one, or a series of objects or lists, as `jq` and paged APIs print.
/// `chosen` names the list where an object holds several.
pub(super) fn read(text: &str, chosen: Option<&str>) -> Result<Table, LineFault> {
    // Too long a list is refused before the rest of it is read.
    if let Err(error) = serde_json::from_str::<JobList<IgnoredAny>>(text)
        && error.to_string().starts_with(TOO_MANY_JOBS)
    {
        return Err(syntax_fault(&error));
    }
    let mut documents = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        documents.push(document.map_err(|error| syntax_fault(&error))?.get());
        if documents.len() > MOST_JOBS {
            return Err(LineFault::new(1, TOO_MANY_JOBS));
        }
    }
    if let [only] = documents[..]
        && only.starts_with('{')
    {
        documents = vec![list_inside(only, chosen).map_err(|cause| LineFault::new(1, cause))?];
    } else if chosen.is_some() {
        return Err(LineFault::new(1, "it is one list, so it has no sheet to choose"));
    }
    let mut objects = Vec::new();
    for document in documents {
        if document.starts_with('[') {
            let list = serde_json::from_str::<JobList<&RawValue>>(document);
            let JobList(list) = list.map_err(|error| LineFault::new(1, syntax_fault(&error).cause))?;
            objects.extend(list.into_iter().map(RawValue::get));
        } else {
            objects.push(document);
        }
    }
    let has_plan_rows = objects.iter().all(|object| is_a_plans_row(object));
    let mut table = Table::default();
    let mut line = 1;
    let mut counted = 0;
    for object in objects {
        let start = object.as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(members) = members(object) else {
            let cause = "each row must be an object, whose keys are its variables; for a plain list, use --lines";
            return Err(LineFault::new(line, cause));
        };
        if has_plan_rows {
            add_plans_row(&mut table, line, members)?;
        } else {
            add_row(&mut table, line, members)?;
        }
    }
    Ok(table)
}

fn syntax_fault(error: &serde_json::Error) -> LineFault {
    let place = format!(" at line {} column {}", error.line(), error.column());
    LineFault::new(error.line(), head(error.to_string().trim_end_matches(&place), 200))
}

/// The list of objects that is nearest to the top of a document, or the document itself if it is one row.
fn list_inside<'a>(document: &'a str, chosen: Option<&str>) -> Result<&'a str, String> {
    let mut level = members(document).unwrap_or_default();
    // One line of JSON Lines can have lists of its own.
    let is_one_row = !document.contains('\n') && level.iter().any(|member| member.key == "id");
    if is_one_row && chosen.is_none() {
        return Ok(document);
    }
    let is_flat = level.iter().all(|member| !member.json.starts_with(['[', '{']));
    let mut passed_over = Vec::new();
    for _ in 0..DEEPEST {
        let mut lists = Vec::new();
        let mut deeper = Vec::new();
        for member in level {
            if member.json.starts_with('[') && member.json[1..].trim_start().starts_with('{') {
                if chosen.is_none_or(|chosen| names_the_list(chosen, &member.key)) {
                    lists.push(member);
                } else {
                    passed_over.push(member.key);
                }
                continue;
            }
            for inner in members(member.json).into_iter().flatten() {
                if inner.json.starts_with(['[', '{']) {
                    let key = format!("{}.{}", head(&member.key, 100), inner.key);
                    deeper.push(Member { key, json: inner.json });
                }
            }
        }
        match &lists[..] {
            [] => level = deeper,
            [only] => return Ok(only.json),
            several => {
                let names = some_of(several.iter().map(|list| head(&list.key, 100)));
                return Err(format!(
                    "it holds several lists: {names}; choose one with --sheet NAME, or `sheet` in a plan"
                ));
            }
        }
    }
    match chosen {
        Some(chosen) => Err(format!("it has no list `{chosen}`. It has: {}", some_of(passed_over))),
        None if is_flat && document != "{}" => Ok(document),
        None => Err("it holds no list of objects, so it has no rows".into()),
    }
}

/// Whether `chosen` is the list's path, such as `master.tasks`, or the start of that path.
fn names_the_list(chosen: &str, path: &str) -> bool {
    path.strip_prefix(chosen)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether the object is written like a row in a plan, with no keys but `id`, `name`, `cwd` and `vars`.
fn is_a_plans_row(object: &str) -> bool {
    let fits = |member: &Member<'_>| {
        KEYS_OF_A_PLANS_ROW.contains(&member.key.as_str()) && (member.key == "vars") == member.json.starts_with('{')
    };
    members(object).is_some_and(|members| members.iter().all(fits))
}

/// Adds a row that is written as in a plan: its `name` and `cwd` are the job's, and its variables are in `vars`.
fn add_plans_row(table: &mut Table, line: usize, written: Vec<Member<'_>>) -> Result<(), LineFault> {
    let mut cells = Vec::new();
    let mut name = None;
    let mut cwd = None;
    for member in written {
        match member.key.as_str() {
            "vars" => cells.extend(members(member.json).into_iter().flatten()),
            "name" => name = Some(text(member.json).trim().to_owned()),
            "cwd" => cwd = Some(text(member.json)),
            _ => cells.insert(0, member),
        }
    }
    let cells = cells_of(table, line, cells)?;
    let row = table.push(line, cells)?;
    row.name = name.filter(|name| !name.is_empty()).map(Name);
    row.cwd = cwd.filter(|cwd| !cwd.is_empty());
    Ok(())
}

fn add_row(table: &mut Table, line: usize, members: Vec<Member<'_>>) -> Result<(), LineFault> {
    let cells = cells_of(table, line, members)?;
    table.push(line, cells)?;
    Ok(())
}

/// Makes a cell of each member, and tells the table of the keys inside those that hold objects.
fn cells_of(table: &mut Table, line: usize, members: Vec<Member<'_>>) -> Result<Vec<Cell>, LineFault> {
    let mut cells = Vec::new();
    for Member { key, json } in members {
        if json.starts_with(['[', '{']) {
            add_inner_columns(table, &key, json, &mut Vec::new(), false)
                .map_err(|cause| LineFault::new(line, cause))?;
        }
        cells.push(Cell {
            name: key,
            value: var(json),
        });
    }
    Ok(cells)
}

/// Makes the keys inside a cell known as columns. `keys` lead from the cell to `json`.
fn add_inner_columns(
    table: &mut Table,
    column: &str,
    json: &str,
    keys: &mut Vec<String>,
    is_in_a_list: bool,
) -> Result<(), String> {
    let is_in_a_list = is_in_a_list || json.starts_with('[');
    if !keys.is_empty() {
        let name_length = column.len() + keys.iter().map(String::len).sum::<usize>();
        table.tally.add(1, name_length)?;
        table.columns.add_inner(column, keys, is_in_a_list);
    }
    if keys.len() == DEEPEST {
        return Ok(());
    }
    for item in items(json).unwrap_or(vec![json]) {
        for member in members(item).into_iter().flatten() {
            keys.push(member.key);
            add_inner_columns(table, column, member.json, keys, is_in_a_list)?;
            keys.pop();
        }
    }
    Ok(())
}
