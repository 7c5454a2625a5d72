//! Makes checked jobs out of a plan's rows and entries, one at a time.

use std::{
    borrow::Cow,
    cell::Cell,
    collections::{BTreeSet, HashMap, HashSet},
    path::PathBuf,
};

use serde_json::Value;

use super::{
    contract, each,
    file::{JobEntry, Matrix, Row, Var, table},
    job_limit::{MOST_JOBS, TOO_MANY_JOBS},
    layers,
    locate::KeyPath,
    parsed::Plan,
    queue,
    rows_file::RowsFile,
    settings::Settings,
    slips,
    source::{Fault, Source},
    template::{self, LONGEST_TEXT, RowValues, TextKind},
};
use crate::{
    acceptance::json_length,
    model::{
        AfterMode, Config, Contract, JobId, JobKind, JobSpec, QueueSetup, Result, Size, template::Piece, text::head,
    },
};

pub(super) const MOST_TEXT: Size = Size(512 << 20);

pub(super) struct Expansion<'a> {
    plan: &'a Plan,
    settings: &'a Settings,
    config: &'a Config,
    batch_name: &'a str,
    queue: Option<&'a QueueSetup>,
    jobs: Vec<JobSpec>,
    warnings: BTreeSet<String>,
    /// In lower case, since some file systems ignore case.
    ids: HashSet<String>,
    folders: HashMap<String, PathBuf>,
    /// The last contract and tables that passed their checks. The next job's are often the same.
    checked: (Option<Contract>, Value),
    bytes: u64,
    tries: usize,
    columns: Vec<String>,
}

impl<'a> Expansion<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        settings: &'a Settings,
        config: &'a Config,
        batch_name: &'a str,
        queue: Option<&'a QueueSetup>,
    ) -> Self {
        let (jobs, warnings, ids, folders, checked, columns) = Default::default();
        Self {
            plan,
            settings,
            config,
            batch_name,
            queue,
            jobs,
            warnings,
            ids,
            folders,
            checked,
            bytes: 0,
            tries: 0,
            columns,
        }
    }

    /// For jobs that join a batch which has these already.
    pub(super) fn after<'i>(mut self, ids: impl Iterator<Item = &'i JobId>) -> Self {
        self.ids.extend(ids.map(|id| id.as_str().to_ascii_lowercase()));
        self
    }

    /// The rows' jobs and then the entries', with warnings, and the columns of a table of rows.
    pub(super) fn jobs(mut self) -> Result<(Vec<JobSpec>, BTreeSet<String>, Vec<String>)> {
        let Plan { file, source, .. } = self.plan;
        self.add_rows()?;
        for (index, entry) in file.jobs.iter().enumerate() {
            self.add_entry(entry)
                .map_err(|fault| source.error(&fault.under(&KeyPath::of("jobs").index(index))))?;
        }
        if self.jobs.is_empty() {
            return Err(source.error(&Fault(
                KeyPath::default(),
                "it has no jobs; add `jobs`, `matrix` or `each`".into(),
            )));
        }
        Ok((self.jobs, self.warnings, self.columns))
    }

    fn add_rows(&mut self) -> Result<()> {
        let (file, source) = (&*self.plan.file, &*self.plan.source);
        let refusal = |key, cause: String| source.error(&Fault(KeyPath::of(key), cause));
        let mut rows_file = None;
        let mut rows: Cow<'_, [Row]> = match &file.matrix {
            Some(Matrix::Rows(rows)) => rows.into(),
            Some(Matrix::File(path)) => {
                let (file, rows) = RowsFile::read(&self.settings.path(path), |cause| refusal("matrix", cause))?;
                self.columns.clone_from(&rows_file.insert(file).columns);
                rows.into()
            }
            Some(Matrix::Found(_)) | None => Cow::default(),
        };
        let (written, mut seen) = (rows.len(), HashSet::new());
        let others = self.ids.len() + file.jobs.len();
        let check_count = |rows: usize| {
            if others + rows > MOST_JOBS {
                Err(source.error(&Fault(KeyPath::default(), TOO_MANY_JOBS.into())))
            } else {
                Ok(())
            }
        };
        check_count(written)?;
        let in_each = |index, cause| source.error(&Fault(KeyPath::of("each").index(index), cause));
        let (mut globs, mut exclusions) = (Vec::new(), Vec::new());
        for (index, entry) in file.each.iter().enumerate() {
            match each::exclusion(entry, &self.settings.project) {
                Some(exclusion) => exclusions.push(exclusion.map_err(|cause| in_each(index, cause))?),
                None => globs.push((index, entry)),
            }
        }
        let is_wanted = |path: &str| !exclusions.iter().any(|leaves_out| leaves_out(path));
        for (index, glob) in globs {
            let paths = each::matches(
                glob,
                &self.settings.project,
                &self.settings.state_dir().0,
                MOST_JOBS + 1,
            );
            let paths = paths.map_err(|cause| in_each(index, cause))?;
            check_count(paths.len())?;
            let paths = paths
                .into_iter()
                .filter(|path| is_wanted(path) && seen.insert(path.clone()));
            rows.to_mut().extend(paths.map(|path| each::row(&path)));
            check_count(rows.len())?;
        }
        if !exclusions.is_empty() && rows.len() == written {
            return Err(refusal(
                "each",
                "no path is left; a `!` only leaves out what another entry matches".into(),
            ));
        }
        let templates = [&file.prompt_template, &file.name_template, &file.cwd_template];
        let has_templates = templates.iter().any(|template| template.is_some())
            || file.acceptance_template.is_some()
            || file.metadata_template.is_some();
        let prompt = match &file.prompt_template {
            _ if rows.is_empty() && has_templates && file.matrix.is_none() => {
                let cause = "templates apply to the rows of `matrix` or `each`, and there are none; for `jobs`, use `acceptance` or `acceptanceDefaults`";
                return Err(source.error(&Fault(KeyPath::default(), cause.into())));
            }
            _ if rows.is_empty() => return Ok(()),
            Some(template) => template::parse(template).map_err(|cause| refusal("promptTemplate", cause))?,
            None => {
                return Err(refusal(
                    if written > 0 { "matrix" } else { "each" },
                    "rows need a `promptTemplate`".into(),
                ));
            }
        };
        // Measured before any is built, so that too much is refused at once.
        let lengths = rows.iter().filter_map(|row| self.scope("", row).length(&prompt).ok());
        if lengths.sum::<u64>() > MOST_TEXT.0 {
            return Err(refusal(
                "promptTemplate",
                format!("the prompts expand past the limit of {MOST_TEXT} in all"),
            ));
        }
        let copied = json_length(&(
            &file.acceptance_template,
            &file.metadata_template,
            &self.config.acceptance_defaults,
        ));
        if copied * rows.len() as u64 > MOST_TEXT.0 {
            return Err(source.error(&too_much_text()));
        }
        if let Some(template) = &file.metadata_template {
            contract::check_depth(template).map_err(|cause| refusal("metadataTemplate", cause))?;
        }
        self.warn_of_lost_zeros(&rows, rows_file.as_ref().map_or(source, |file| &file.source));
        let contract = file.acceptance_template.iter();
        let in_contract = contract.flat_map(|it| it.commands.iter().chain(it.required_paths.iter().map(|it| &it.path)));
        for template in templates.into_iter().flatten().chain(in_contract) {
            self.warnings.extend(slips::single_braces(template, |key| {
                key == "id" || rows[0].vars.contains_key(key)
            }));
        }
        for (index, row) in rows.iter().enumerate() {
            self.add_row(row, &prompt).map_err(|(in_row, fault)| match &rows_file {
                _ if !in_row => source.error(&fault),
                _ if index >= written => refusal("each", fault.1),
                Some(rows_file) => rows_file.error(index, fault),
                None => source.error(&fault.under(&KeyPath::of("matrix").index(index))),
            })?;
        }
        Ok(())
    }

    fn scope<'s>(&self, id: &'s str, row: &'s Row) -> RowValues<'s>
    where
        'a: 's,
    {
        RowValues {
            id,
            row,
            batch_name: self.batch_name,
            name: None,
            cwd: None,
            filled: Cell::new(0),
            is_found: false,
        }
    }

    /// A fault is in the row, or else in a template.
    fn add_row(&mut self, row: &Row, prompt: &[Piece<'_>]) -> Result<(), (bool, Fault)> {
        let file = &*self.plan.file;
        let in_template = |key| move |cause| (false, Fault(KeyPath::of(key), cause));
        let id = self
            .id(row.id.as_ref().map(|id| id.0.as_str()))
            .map_err(|fault| (true, fault))?;
        let scope = self.scope(id.as_str(), row);
        let name = match &row.name {
            Some(name) => name.0.clone(),
            None => scope
                .fill(
                    file.name_template.as_deref().unwrap_or("{{batchName}} {{id}}"),
                    TextKind::Text,
                )
                .map_err(in_template("nameTemplate"))?,
        };
        let scope = RowValues {
            name: Some(&name),
            ..scope
        };
        let written = match &row.cwd {
            Some(cwd) => cwd.clone(),
            None => scope
                .fill(file.cwd_template.as_deref().unwrap_or("."), TextKind::Text)
                .map_err(in_template("cwdTemplate"))?,
        };
        let cwd = self.folder(&written).map_err(|cause| match row.cwd {
            Some(_) => (true, Fault(KeyPath::of("cwd"), cause)),
            None => in_template("cwdTemplate")(cause),
        })?;
        let scope = RowValues {
            cwd: Some(&written),
            ..scope
        };
        let prompt = scope
            .join(prompt, TextKind::Text)
            .and_then(|prompt| check_prompt(&prompt).map(|()| prompt))
            .map_err(in_template("promptTemplate"))?;
        let metadata = file
            .metadata_template
            .as_ref()
            .map(|template| scope.json(template))
            .transpose()
            .map_err(in_template("metadataTemplate"))?;
        let acceptance = file
            .acceptance_template
            .as_ref()
            .map_or_else(|| Ok(Contract::default()), |template| scope.contract(template));
        let acceptance = acceptance.and_then(|contract| {
            self.contract(contract)
                .map_err(|Fault(at, cause)| Fault(at, format!("for row `{id}`: {cause}")))
        });
        let acceptance = acceptance.map_err(|fault| (false, fault.under(&KeyPath::of("acceptanceTemplate"))))?;
        let (kind, after_mode, after, earlier) = (JobKind::Work, AfterMode::Succeeded, Vec::new(), Vec::new());
        let job = JobSpec {
            id: id.clone(),
            name: name.clone(),
            prompt,
            cwd,
            kind,
            acceptance,
            after,
            after_mode,
            best_of: self.plan.best_of.or(file.best_of).unwrap_or_default(),
            pick: file.pick.unwrap_or_default(),
            earlier,
            metadata,
            vars: Var::stored(&row.vars),
            worker: None,
            limits: None,
            repairs: None,
            found_by: None,
        };
        self.push(job).map_err(|fault| (false, fault))
    }

    fn add_entry(&mut self, entry: &JobEntry) -> Result<(), Fault> {
        let at = |key| move |cause| Fault(KeyPath::of(key), cause);
        let id = self.id(entry.id.as_ref().map(|id| id.0.as_str()))?;
        check_prompt(&entry.prompt).map_err(at("prompt"))?;
        entry
            .metadata
            .iter()
            .try_for_each(contract::check_depth)
            .map_err(at("metadata"))?;
        let tables = table([("worker", &entry.worker), ("limits", &entry.limits)]);
        if tables != self.checked.1 {
            layers::check(&tables)?;
            self.checked.1 = tables;
        }
        let acceptance = self.contract(entry.acceptance.as_deref().cloned().unwrap_or_default());
        let job = JobSpec {
            name: entry
                .name
                .as_ref()
                .map_or_else(|| id.to_string(), |name| name.0.clone()),
            id,
            prompt: entry.prompt.clone(),
            cwd: self.folder(entry.cwd.as_deref().unwrap_or(".")).map_err(at("cwd"))?,
            kind: entry.kind,
            acceptance: acceptance.map_err(|fault| fault.under(&KeyPath::of("acceptance")))?,
            after: entry.after.iter().map(|entry| entry.0.clone()).collect(),
            after_mode: entry.after_mode,
            best_of: self
                .plan
                .best_of
                .or(entry.best_of)
                .or(self.plan.file.best_of)
                .unwrap_or_default(),
            pick: entry.pick.or(self.plan.file.pick).unwrap_or_default(),
            earlier: Vec::new(),
            metadata: entry.metadata.clone(),
            vars: Var::stored(&entry.vars),
            worker: entry.worker.clone(),
            limits: entry.limits.clone(),
            repairs: None,
            found_by: None,
        };
        self.push(job)
    }

    fn push(&mut self, mut job: JobSpec) -> Result<(), Fault> {
        // Prompts have been measured. This bounds the rest, which templates and defaults can multiply too.
        self.bytes += json_length(&(&job.name, &job.acceptance, &job.metadata));
        if self.bytes > MOST_TEXT.0 {
            return Err(too_much_text());
        }
        if self
            .plan
            .file
            .found_by()
            .is_some_and(|found| found.from.0 == job.id.as_str())
            && self.queue.is_some()
        {
            job.acceptance.require_changes.get_or_insert(false);
        }
        queue::admit_job(
            &mut job,
            self.queue.map(|queue| (queue, &self.config.queue)),
            self.config.worker.in_place,
        )?;
        self.tries += job.best_of.tries();
        if self.tries > MOST_JOBS {
            return Err(Fault(
                KeyPath::default(),
                "its jobs have more than the limit of 100,000 tries; split it".into(),
            ));
        }
        self.jobs.push(job);
        Ok(())
    }

    fn id(&mut self, written: Option<&str>) -> Result<JobId, Fault> {
        let id = written.map_or_else(|| id_by_position(self.ids.len()), str::to_owned);
        let cause = if !JobId::is_valid(&id) {
            "cannot be an id: use 1 to 80 of A-Z a-z 0-9 . _ -, start with a letter or digit, and leave out `..`"
        } else if !self.ids.insert(id.to_ascii_lowercase()) {
            "is the id of two jobs (letter case does not count); rename one"
        } else {
            return Ok(id.as_str().into());
        };
        Err(Fault(KeyPath::of("id"), format!("`{}` {cause}", head(&id, 100))))
    }

    fn folder(&mut self, written: &str) -> Result<PathBuf, String> {
        if !self.folders.contains_key(written) {
            let path = self.settings.path(written);
            let found = path
                .canonicalize()
                .ok()
                .filter(|folder| folder.is_dir() && folder.to_str().is_some());
            let found =
                found.ok_or_else(|| format!("there is no folder {}; create it, or mend the path", path.display()))?;
            self.folders.insert(written.to_owned(), found);
        }
        Ok(self.folders[written].clone())
    }

    fn contract(&mut self, own: Contract) -> Result<Contract, Fault> {
        if self.checked.0.as_ref() != Some(&own) {
            // A schema is slow to compile, and seldom differs from row to row.
            let known = self
                .checked
                .0
                .as_ref()
                .is_some_and(|last| last.report_schema == own.report_schema);
            let defaults = &self.config.acceptance_defaults;
            let (read_only, require_changes) = (
                own.read_only.or(defaults.read_only),
                own.require_changes.or(defaults.require_changes),
            );
            let report_schema = own.report_schema.clone().filter(|_| !known);
            contract::check(&Contract {
                report_schema,
                read_only,
                require_changes,
                ..own.clone()
            })?;
            self.warnings.extend(
                contract::warnings(&own)
                    .chain(contract::warnings(defaults))
                    .map(str::to_owned),
            );
            let schemas = own.report_schema.iter().chain(&defaults.report_schema);
            schemas
                .filter(|_| !known || self.checked.0.is_none())
                .for_each(|schema| slips::unknown_keywords(schema, &mut self.warnings));
            self.checked.0 = Some(own.clone());
        }
        Ok(own.over(&self.config.acceptance_defaults))
    }

    /// `python = 3.10` is the number 3.1.
    fn warn_of_lost_zeros(&mut self, rows: &[Row], source: &Source) {
        let decimals = rows.iter().flat_map(|row| row.vars.values()).filter_map(|var| {
            if let Var::Decimal(text) = var {
                Some(text.as_str())
            } else {
                None
            }
        });
        let decimals: HashSet<_> = decimals.collect();
        let written = source
            .text
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .filter(|_| !decimals.is_empty());
        if let Some(number) = written
            .filter(|number| number.ends_with('0'))
            .find(|number| decimals.contains(number.trim_end_matches('0')))
        {
            self.warnings.insert(format!(
                "the number {number} reaches templates as {}; put it in quotes to keep it as written",
                number.trim_end_matches('0')
            ));
        }
    }
}

/// For a job that has no id, and so many others before it.
pub(super) fn id_by_position(before: usize) -> String {
    format!("t{:03}", before + 1)
}

fn too_much_text() -> Fault {
    Fault(
        KeyPath::default(),
        format!("the jobs' names, contracts and metadata expand past the limit of {MOST_TEXT}"),
    )
}

pub(super) fn check_prompt(prompt: &str) -> Result<(), String> {
    match prompt {
        _ if prompt.trim().is_empty() => Err("the prompt is empty".into()),
        _ if prompt.len() as u64 > LONGEST_TEXT.0 => Err(format!(
            "the prompt is past the limit of {LONGEST_TEXT}; put the bulk in a file"
        )),
        _ => Ok(()),
    }
}
