//! Makes job ids out of a file's ids, and finds in its columns which rows wait for which.

use std::collections::{HashMap, HashSet};

use super::{json_text, row::Row};
use crate::{
    model::{JobId, text::head},
    plan::{
        made_ids::id_with_digest,
        values::{Name, Var},
    },
};

/// Other names that task files give to the `after` column. A list of packages may have such a column too, and mean
/// something else by it.
const OTHER_NAMES: [&str; 5] = ["dependencies", "dependsOn", "depends_on", "blockedBy", "blocked_by"];

/// The job id for an id in a file. It depends on that id alone, so that a later file can name the same job.
pub(in crate::plan) fn job_id(typed: &str) -> String {
    if JobId::is_valid(typed) {
        typed.to_owned()
    } else {
        id_with_digest(typed)
    }
}

/// The ids that a row can wait for.
pub(in crate::plan) struct KnownIds<'a> {
    /// The job ids of the file's rows, by the typed id in lower case.
    of_rows: HashMap<String, String>,
    /// The ids of the jobs that are not from the file, in lower case.
    others: &'a HashSet<String>,
}

impl<'a> KnownIds<'a> {
    pub(in crate::plan) fn new(rows: &[Row], others: &'a HashSet<String>) -> Self {
        let ids = rows.iter().filter_map(|row| row.id.as_ref());
        Self {
            of_rows: ids.map(|Name(id)| (id.to_lowercase(), job_id(id))).collect(),
            others,
        }
    }

    /// The job id for a typed id, if a row or another job has it.
    fn find(&self, typed: &str) -> Option<String> {
        let of_a_row = self.of_rows.get(&typed.to_lowercase()).cloned();
        of_a_row.or_else(|| Some(job_id(typed)).filter(|id| self.others.contains(&id.to_ascii_lowercase())))
    }

    /// The job that an entry names. A subtask such as `3.1` is part of its task, and pandas writes 3 as `3.0`.
    fn resolve(&self, entry: &str) -> Option<String> {
        self.find(entry).or_else(|| {
            let (task, part) = entry.split_once('.')?;
            let is_a_number = part.parse::<u32>().is_ok();
            if is_a_number { self.find(task) } else { None }
        })
    }

    /// The entries of a cell. Text is split at commas, semicolons and spaces, unless those are part of an id.
    fn entries(&self, cell: &Var) -> Vec<String> {
        let mut entries = Vec::new();
        for text in cell.texts() {
            if self.find(text.trim()).is_some() {
                entries.push(text.trim().to_owned());
                continue;
            }
            for part in text.split([',', ';', '\n']) {
                let part = part.trim_matches(|c: char| c.is_whitespace() || "[]'\"".contains(c));
                if self.find(part).is_some() {
                    entries.push(part.to_owned());
                } else {
                    entries.extend(part.split_whitespace().filter(|word| *word != "-").map(str::to_owned));
                }
            }
        }
        entries
    }
}

/// Fills in each row's `after` from the column of that name, or else from one that task files use for it. Returns a
/// note if the user could not expect the outcome. `is_in_a_template` says that the plan has `{{after}}`.
pub(in crate::plan) fn read_prerequisites(
    rows: &mut [Row],
    ids: &KnownIds<'_>,
    is_in_a_template: bool,
) -> Option<String> {
    let first = rows.first()?;
    let column = ["after"]
        .into_iter()
        .chain(OTHER_NAMES)
        .find(|name| first.var(name).is_some())?;
    let mut lists = Vec::new();
    let mut has_known = false;
    let mut unknown = None;
    for row in rows.iter() {
        let cell = row.var(column)?;
        let mut list = Vec::new();
        if cell.texts().iter().any(|text| text.starts_with('{')) {
            let blockers = cell.texts().iter().filter_map(|link| blocker(link));
            list.extend(blockers.filter_map(|id| ids.find(&id)).map(Name));
            has_known |= !list.is_empty();
        } else {
            for entry in ids.entries(&cell) {
                let id = ids.resolve(&entry);
                has_known |= id.is_some();
                if id.is_none() {
                    unknown.get_or_insert_with(|| head(&entry, 60));
                }
                list.push(Name(id.unwrap_or(entry)));
            }
        }
        lists.push(list);
    }
    let note = match (column, unknown) {
        // The columns `before` and `after` may be a list of renamings.
        ("after", _) if is_in_a_template && !has_known => return None,
        ("after", _) => None,
        _ if !has_known => return None,
        (_, Some(unknown)) => {
            return Some(format!(
                "`{column}` orders no jobs, since `{unknown}` in it is no row's id; name the column `after` if it should"
            ));
        }
        (_, None) => Some(format!("each job waits for the rows in its `{column}`")),
    };
    for (row, after) in rows.iter_mut().zip(lists) {
        row.after = after;
    }
    note
}

/// The id in a link between issues, as Beads writes one, if the link blocks. Others only relate two issues.
fn blocker(link: &str) -> Option<String> {
    let value = |key: &str| {
        let mut found = Vec::new();
        json_text::collect_at(link, &[key.to_owned()], &mut found);
        found.pop()
    };
    let kind = value("type").or_else(|| value("dependency_type"));
    if kind.is_some_and(|kind| kind != "blocks") {
        return None;
    }
    value("depends_on_id").or_else(|| value("id"))
}
