//! Makes checked jobs out of a plan's rows and entries, one at a time.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap, HashSet},
    path::PathBuf,
};

use serde_json::Value;

use super::{
    committed::CommittedFiles,
    file::{JobEntry, Name, Row, Var},
    lints,
    parsed::Plan,
    queue,
    row_list::RowList,
    rows,
    template::{self, LONGEST_TEXT, RowValues, TextKind},
};
use crate::{
    acceptance::json_length,
    input::{contract, job_limit::MOST_JOBS, locate::KeyPath, source::Fault},
    model::{
        AfterMode, Config, Contract, JobId, JobKind, JobSpec, QueueSetup, Result, Size,
        template::Piece,
        text::{did_you_mean, head},
    },
    settings::{Settings, layers, merging::table},
};

/// The most text that a plan's prompts may expand to. The same limit holds for its names, contracts and metadata.
pub(super) const MOST_TEXT: Size = Size(512 << 20);

/// The state of turning one plan into jobs.
pub(super) struct Expansion<'a> {
    plan: &'a Plan,
    settings: &'a Settings,
    config: &'a Config,
    batch_name: &'a str,
    queue: Option<&'a QueueSetup>,
    jobs: Vec<JobSpec>,
    warnings: BTreeSet<String>,
    /// The ids that are taken, in lower case, since some file systems ignore case.
    ids: HashSet<String>,
    /// The real path of each `cwd` that has been looked up.
    folders: HashMap<String, PathBuf>,
    /// The last contract and tables that passed their checks. The next job's are often the same.
    checked: (Option<Contract>, Value),
    bytes: u64,
    tries: usize,
    columns: Vec<String>,
    /// How many of the numbers for ids such as `t001` were passed over. A row keeps its number when `where` leaves out
    /// those before it.
    skipped: usize,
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
            skipped: 0,
            columns,
        }
    }

    /// Prepares for jobs that join a batch which already has these ids.
    pub(super) fn after<'i>(mut self, ids: impl Iterator<Item = &'i JobId>) -> Self {
        self.ids.extend(ids.map(|id| id.as_str().to_ascii_lowercase()));
        let numbers = self
            .ids
            .iter()
            .filter_map(|id| id.strip_prefix('t')?.parse::<usize>().ok());
        let highest = numbers.filter(|number| *number <= MOST_JOBS).max();
        self.skipped = highest.unwrap_or_default().saturating_sub(self.ids.len());
        self
    }

    /// Makes the jobs: those of the rows, and then those of the entries. Also returns the warnings, and the columns of
    /// the file of rows.
    pub(super) fn jobs(mut self) -> Result<(Vec<JobSpec>, BTreeSet<String>, Vec<String>)> {
        let Plan { file, source, .. } = self.plan;
        let list = self.add_rows()?;
        for (index, entry) in file.jobs.iter().enumerate() {
            self.add_entry(entry)
                .map_err(|fault| source.error(&fault.under(&KeyPath::of("jobs").index(index))))?;
        }
        if self.jobs.is_empty() && file.findings().is_none() {
            return Err(source.error(&Fault(
                KeyPath::default(),
                "it has no jobs; add `jobs`, `matrix` or `each`".into(),
            )));
        }
        self.check_prerequisites(&list)?;
        Ok((self.jobs, self.warnings, self.columns))
    }

    /// Refuses, with its line, a row that waits for an id which no job has. `link` checks all else about `after`.
    fn check_prerequisites(&self, list: &RowList<'_>) -> Result<()> {
        if self.plan.file.parent_batch_id.is_some() {
            return Ok(());
        }
        for (index, row) in list.rows.iter().enumerate().filter(|(index, _)| list.is_chosen[*index]) {
            let is_unknown = |id: &&Name| !id.0.contains(['*', ':']) && !self.ids.contains(&id.0.to_ascii_lowercase());
            if let Some(Name(id)) = row.after.iter().find(is_unknown) {
                let nearest = did_you_mean(id, self.jobs.iter().map(|job| job.id.as_str()));
                let cause = format!("`{}` names no other job{nearest}", head(id, 100));
                return Err(list.error(index, Fault(KeyPath::of("after"), cause)));
            }
        }
        Ok(())
    }

    /// Adds a job for each chosen row, and returns the rows.
    fn add_rows(&mut self) -> Result<RowList<'a>> {
        let file = &*self.plan.file;
        let source = &*self.plan.source;
        let refusal = |key, cause: String| source.error(&Fault(KeyPath::of(key), cause));
        let committed = || match self.queue {
            Some(queue) => CommittedFiles::of(queue, &self.config.queue, self.settings),
            None => Ok(None),
        };
        let mut list = RowList::of(self.plan, self.settings, &self.ids, committed)?;
        self.warnings.extend(list.notes.drain(..));
        if let Some(rows_file) = &list.file {
            self.columns.clone_from(&rows_file.columns);
        }
        let (rows, written): (Vec<_>, _) = (list.chosen().collect(), list.written);
        let templates = [&file.prompt_template, &file.name_template, &file.cwd_template];
        let has_templates = templates.iter().any(|template| template.is_some())
            || file.acceptance_template.is_some()
            || file.metadata_template.is_some();
        let prompt = match &file.prompt_template {
            _ if rows.is_empty() && has_templates && file.matrix.is_none() => {
                let cause = "templates apply to the rows of `matrix` or `each`, and there are none; for `jobs`, use `acceptance` or `acceptanceDefaults`";
                return Err(source.error(&Fault(KeyPath::default(), cause.into())));
            }
            _ if rows.is_empty() => return Ok(list),
            Some(template) => template::parse(template).map_err(|cause| refusal("promptTemplate", cause))?,
            None => {
                return Err(refusal(
                    if written > 0 { "matrix" } else { "each" },
                    "rows need a `promptTemplate`".into(),
                ));
            }
        };
        // The prompts are measured before any is built, so that too much text is refused at once.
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
        self.refuse_single_braces(rows[0])?;
        let prompt_keys = template::keys(file.prompt_template.as_deref().unwrap_or_default());
        let name_keys = template::keys(file.name_template.as_deref().unwrap_or_default());
        for (index, row) in list.rows.iter().enumerate() {
            if !list.is_chosen[index] {
                self.skipped += 1;
                continue;
            }
            if row.columns.is_some() {
                lints::refuse_a_bare_number(&prompt_keys, &name_keys, row)
                    .map_err(|cause| list.error(index, Fault(KeyPath::default(), cause)))?;
            }
            self.add_row(row, &prompt).map_err(|(in_row, fault)| {
                if in_row {
                    list.error(index, fault)
                } else {
                    source.error(&fault)
                }
            })?;
        }
        Ok(list)
    }

    /// Refuses a `{key}` in any template where `{{key}}` was probably meant.
    fn refuse_single_braces(&self, row: &Row) -> Result<()> {
        let file = &*self.plan.file;
        let mut templates = Vec::new();
        templates.extend(file.prompt_template.iter().map(|text| ("promptTemplate", text)));
        templates.extend(file.name_template.iter().map(|text| ("nameTemplate", text)));
        templates.extend(file.cwd_template.iter().map(|text| ("cwdTemplate", text)));
        if let Some(contract) = &file.acceptance_template {
            let paths = contract.required_paths.iter().map(|entry| &entry.path);
            let areas = contract.allowed_write_paths.iter().flatten();
            let texts = contract.commands.iter().chain(paths).chain(areas);
            templates.extend(texts.map(|text| ("acceptanceTemplate", text)));
        }
        for (key, text) in templates {
            lints::refuse_single_braces(text, |name| name == "id" || row.var(name).is_some())
                .map_err(|cause| self.plan.source.error(&Fault(KeyPath::of(key), cause)))?;
        }
        Ok(())
    }

    /// The values with which this row fills the templates.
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
            is_found: self.plan.terms.paths_of_templates.is_some(),
        }
    }

    /// Adds the job of one row. An error comes with `true` if the fault is in the row, and with `false` if it is in a
    /// template.
    fn add_row(&mut self, row: &Row, prompt: &[Piece<'_>]) -> Result<(), (bool, Fault)> {
        let file = &*self.plan.file;
        let in_template = |key| move |cause| (false, Fault(KeyPath::of(key), cause));
        let typed_id = row.id.as_ref().map(|id| id.0.as_str());
        let made_id = typed_id.filter(|_| row.columns.is_some()).map(rows::job_id);
        let id = self
            .id(made_id.as_deref().or(typed_id))
            .map_err(|fault| (true, fault))?;
        let mut vars = Var::stored(&row.vars);
        if let Some(typed) = typed_id.filter(|typed| *typed != id.as_str()) {
            vars.insert("id".into(), typed.into());
        }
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
        let kind = JobKind::Work;
        let after_mode = AfterMode::Succeeded;
        let earlier = Vec::new();
        let after = row.after.iter().map(|entry| self.prerequisite(entry)).collect();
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
            vars,
            worker: None,
            limits: None,
            repairs: None,
            found_by: None,
            findings: Vec::new(),
        };
        self.push(job).map_err(|fault| (false, fault))
    }

    /// Adds the job of one entry of `jobs`.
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
            after: entry.after.iter().map(|entry| self.prerequisite(entry)).collect(),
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
            findings: Vec::new(),
        };
        self.push(job)
    }

    /// Resolves an entry of `after`, which may name a row by the id that was typed in its file.
    fn prerequisite(&self, Name(entry): &Name) -> String {
        let id = rows::job_id(entry);
        if self.ids.contains(&id.to_ascii_lowercase()) {
            id
        } else {
            entry.clone()
        }
    }

    /// Adds a job, after checking it against the queue's rules and the limits on text and tries.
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

    /// Checks and reserves a job's id. A job with none is numbered by its position.
    fn id(&mut self, written: Option<&str>) -> Result<JobId, Fault> {
        let id = written.map_or_else(|| id_by_position(self.ids.len() + self.skipped), str::to_owned);
        let cause = if !JobId::is_valid(&id) {
            "cannot be an id: use 1 to 80 of A-Z a-z 0-9 . _ -, start with a letter or digit, and leave out `..`"
        } else if !self.ids.insert(id.to_ascii_lowercase()) {
            "is the id of two jobs (letter case does not count); rename one"
        } else {
            return Ok(id.as_str().into());
        };
        Err(Fault(KeyPath::of("id"), format!("`{}` {cause}", head(&id, 100))))
    }

    /// The real path of a job's folder, which must exist.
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

    /// Checks a job's own contract, and lays it over the defaults.
    fn contract(&mut self, own: Contract) -> Result<Contract, Fault> {
        if self.checked.0.as_ref() != Some(&own) {
            // A schema is slow to compile, and seldom differs from row to row.
            let known = self
                .checked
                .0
                .as_ref()
                .is_some_and(|last| last.report_schema == own.report_schema);
            let defaults = &self.config.acceptance_defaults;
            let read_only = own.read_only.or(defaults.read_only);
            let require_changes = own.require_changes.or(defaults.require_changes);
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
            for schema in schemas.filter(|_| !known || self.checked.0.is_none()) {
                lints::unknown_keywords(schema, &mut self.warnings);
            }
            self.checked.0 = Some(own.clone());
        }
        Ok(own.over(&self.config.acceptance_defaults))
    }
}

/// The id, such as `t001`, of a job that has none of its own and has `before` jobs before it.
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
