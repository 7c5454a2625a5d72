//! Gathers a plan's rows from its `matrix` and its `each`, and marks those that its `where` leaves out.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
    fs::File,
    path::Path,
};

use serde_json::{Value, json};

use super::{
    committed::CommittedFiles,
    each,
    file::Matrix,
    parsed::Plan,
    rows::{self, KnownIds, Row, RowsFile, Wanted},
    template,
};
use crate::{
    adapters::files,
    input::{
        job_limit::{MOST_JOBS, TOO_MANY_JOBS},
        locate::KeyPath,
        source::{Fault, LARGEST},
    },
    model::{Error, Result, text::some_of},
    settings::Settings,
};

/// All the rows of a plan, with which of them become jobs and where they were written.
pub(super) struct RowList<'a> {
    plan: &'a Plan,
    pub rows: Cow<'a, [Row]>,
    /// How many of the rows are from `matrix`. Those of `each` follow them.
    pub written: usize,
    /// For each row, whether it becomes a job.
    pub is_chosen: Vec<bool>,
    /// The file that the rows of `matrix` were read from, if they are from one.
    pub file: Option<RowsFile>,
    /// Warnings of what was left out of the rows, or read into them.
    pub notes: Vec<String>,
}

impl<'a> RowList<'a> {
    /// Gathers the plan's rows. `taken` are the ids that the batch has already, in lower case. `committed` lists the
    /// files that a queue's jobs will have, and gives `None` for any other batch.
    pub(super) fn of(
        plan: &'a Plan,
        settings: &Settings,
        taken: &HashSet<String>,
        committed: impl FnOnce() -> Result<Option<CommittedFiles>>,
    ) -> Result<Self> {
        let mut list = Self {
            plan,
            rows: Cow::default(),
            written: 0,
            is_chosen: Vec::new(),
            file: None,
            notes: Vec::new(),
        };
        match &plan.file.matrix {
            Some(Matrix::File(path)) => list.read_file(path, settings, taken)?,
            _ if plan.sheet().is_some() => {
                return Err(list.refusal("sheet", "it needs a file of rows, from --rows or `matrix`".into()));
            }
            Some(Matrix::Rows(rows)) => list.rows = rows.into(),
            Some(Matrix::Found(_) | Matrix::Findings(_)) | None => {}
        }
        list.written = list.rows.len();
        list.check_count(taken.len() + list.written)?;
        if !plan.file.each.is_empty() {
            list.add_matches(settings, taken.len(), committed()?)?;
        }
        let is_chosen = rows::rows_that_meet(&plan.conditions(), &list.rows);
        list.is_chosen = is_chosen.map_err(|cause| list.refusal("where", cause))?;
        list.forget_prerequisites_that_are_left_out(taken);
        Ok(list)
    }

    pub(super) fn chosen(&self) -> impl Iterator<Item = &Row> {
        let rows = self.rows.iter().zip(&self.is_chosen);
        rows.filter_map(|(row, is_chosen)| is_chosen.then_some(row))
    }

    /// An error that shows where this row was written.
    pub(super) fn error(&self, row: usize, fault: Fault) -> Error {
        match &self.file {
            _ if row >= self.written => self.refusal("each", fault.1),
            Some(file) => file.error(row, fault.to_string()),
            None => self.plan.source.error(&fault.under(&KeyPath::of("matrix").index(row))),
        }
    }

    fn refusal(&self, key: &str, cause: String) -> Error {
        self.plan.source.error(&Fault(KeyPath::of(key), cause))
    }

    /// Refuses the plan if these jobs and its entries together pass the limit on jobs.
    fn check_count(&self, jobs: usize) -> Result<()> {
        if jobs + self.plan.file.jobs.len() > MOST_JOBS {
            return Err(self.plan.source.error(&Fault(KeyPath::default(), TOO_MANY_JOBS.into())));
        }
        Ok(())
    }

    /// Reads the rows from the file that `matrix` names, or from the stream that was given in its place.
    fn read_file(&mut self, path: &Path, settings: &Settings, taken: &HashSet<String>) -> Result<()> {
        let wanted = Wanted {
            sheet: self.plan.sheet(),
            names: self.names_in_use(),
        };
        let (mut file, mut rows) = if let Some(bytes) = &self.plan.piped_rows {
            RowsFile::read("stdin", bytes, &wanted)?
        } else {
            let path = settings.path(path);
            let bytes = File::open(&path).and_then(|file| files::read_at_most(file, LARGEST));
            let bytes =
                bytes.map_err(|cause| self.refusal("matrix", format!("cannot read {}: {cause}", path.display())))?;
            RowsFile::read(&path.display().to_string(), &bytes, &wanted)?
        };
        let entries = self.plan.file.jobs.iter().filter_map(|entry| entry.id.as_ref());
        let others = entries
            .map(|id| id.0.to_ascii_lowercase())
            .chain(taken.iter().cloned())
            .collect();
        let ids = KnownIds::new(&rows, &others);
        if let Some(note) = rows::read_prerequisites(&mut rows, &ids, wanted.names.contains("after")) {
            file.note(&note);
        }
        self.notes.append(&mut file.notes);
        self.file = Some(file);
        self.rows = rows.into();
        Ok(())
    }

    /// The names in the plan's placeholders and conditions, in lower case.
    fn names_in_use(&self) -> BTreeSet<String> {
        let file = &self.plan.file;
        let conditions = self.plan.conditions();
        let mut names: BTreeSet<_> = conditions
            .iter()
            .map(|condition| condition.key.to_lowercase())
            .collect();
        let mut unread = vec![
            json!([file.prompt_template, file.name_template, file.cwd_template]),
            json!([file.acceptance_template, file.metadata_template]),
        ];
        while let Some(value) = unread.pop() {
            match value {
                Value::String(text) => names.extend(template::keys(&text).into_iter().map(str::to_lowercase)),
                Value::Array(list) => unread.extend(list),
                Value::Object(table) => unread.extend(table.into_values()),
                _ => {}
            }
        }
        names
    }

    /// Adds a row for each path that `each` matches. In a queue, a path that is not committed gets no row.
    fn add_matches(&mut self, settings: &Settings, taken: usize, committed: Option<CommittedFiles>) -> Result<()> {
        let plan = self.plan;
        let in_each = |index, cause| plan.source.error(&Fault(KeyPath::of("each").index(index), cause));
        let mut globs = Vec::new();
        let mut exclusions = Vec::new();
        for (index, entry) in plan.file.each.iter().enumerate() {
            match each::exclusion(entry, &settings.project) {
                Some(exclusion) => exclusions.push(exclusion.map_err(|cause| in_each(index, cause))?),
                None => globs.push((index, entry)),
            }
        }
        let mut seen = HashSet::new();
        let mut uncommitted = Vec::new();
        for (index, glob) in globs {
            let paths = each::matches(glob, &settings.project, &settings.state_dir().0, MOST_JOBS + 1);
            let paths = paths.map_err(|cause| in_each(index, cause))?;
            self.check_count(taken + paths.len())?;
            for path in paths {
                if exclusions.iter().any(|leaves_out| leaves_out(&path)) || !seen.insert(path.clone()) {
                    continue;
                }
                if committed.as_ref().is_some_and(|committed| committed.lacks(&path)) {
                    uncommitted.push(path);
                } else {
                    self.rows.to_mut().push(each::row(&path));
                }
            }
            self.check_count(taken + self.rows.len())?;
        }
        let is_empty = self.rows.len() == self.written;
        if !uncommitted.is_empty() {
            let paths = some_of(uncommitted);
            let note = format!("a queue's jobs see only what is committed, so there is no job for: {paths}");
            if is_empty {
                return Err(self.refusal("each", format!("{note}; commit first")));
            }
            self.notes.push(format!("each: {note}"));
        } else if is_empty {
            let cause = "no path is left; a `!` only leaves out what another entry matches";
            return Err(self.refusal("each", cause.into()));
        }
        Ok(())
    }

    /// Removes from each row's `after` the rows that `where` leaves out, which count as done. A row whose job the batch
    /// already has stays a prerequisite.
    fn forget_prerequisites_that_are_left_out(&mut self, taken: &HashSet<String>) {
        let mut left_out = std::collections::HashMap::new();
        for (row, is_chosen) in self.rows.iter().zip(&self.is_chosen) {
            if let (Some(id), false) = (&row.id, is_chosen) {
                left_out.insert(rows::job_id(&id.0), row.after.clone());
            }
        }
        left_out.retain(|id, _| !taken.contains(&id.to_ascii_lowercase()));
        let entries = self.chosen().flat_map(|row| &row.after);
        let awaited: BTreeSet<_> = entries
            .filter(|id| left_out.contains_key(&id.0))
            .map(|id| id.0.clone())
            .collect();
        if awaited.is_empty() {
            return;
        }
        for (row, is_chosen) in self.rows.to_mut().iter_mut().zip(&self.is_chosen) {
            if !is_chosen {
                continue;
            }
            // The row still waits for what the rows that are left out would have waited for.
            let mut unread = std::collections::VecDeque::from(std::mem::take(&mut row.after));
            let mut seen = HashSet::new();
            while let Some(id) = unread.pop_front() {
                if !seen.insert(id.0.clone()) {
                    continue;
                }
                match left_out.get(&id.0) {
                    Some(prerequisites) => unread.extend(prerequisites.iter().cloned()),
                    None => row.after.push(id),
                }
            }
        }
        let ids = some_of(awaited);
        self.notes.push(format!(
            "where: these prerequisites are left out, and count as done: {ids}"
        ));
    }
}
