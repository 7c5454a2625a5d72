//! Makes checked jobs out of a plan's rows and entries, one at a time.

mod from_rows;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::PathBuf,
};

use serde_json::Value;

use super::{
    file::JobEntry,
    lints,
    parsed::Plan,
    queue, rows,
    template::LONGEST_TEXT,
    values::{Name, Var},
};
use crate::{
    acceptance::json_length,
    input::{contract, job_limit::MOST_JOBS, locate::KeyPath, source::Fault},
    model::{Config, Contract, JobId, JobSpec, QueueSetup, Result, Size, text::head},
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
    /// The last contract that passed its checks. The next job's is often the same.
    checked_contract: Option<Contract>,
    /// The last `worker` and `limits` tables of a job that passed their checks.
    checked_tables: Value,
    /// The size of the jobs' names, contracts and metadata so far.
    bytes: u64,
    /// How many tries the jobs have so far, not counting jobs that have only one.
    tries: usize,
    /// The columns of the file of rows, if there is one.
    columns: Vec<String>,
    /// How many of the numbers for ids such as `t001` were passed over. A row keeps its number when `where` leaves out
    /// those before it.
    skipped: usize,
}

/// What expanding a plan's rows and entries gives.
pub(super) struct ExpandedJobs {
    pub jobs: Vec<JobSpec>,
    pub warnings: BTreeSet<String>,
    /// The columns of the file of rows, if there is one.
    pub columns: Vec<String>,
}

impl<'a> Expansion<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        settings: &'a Settings,
        config: &'a Config,
        batch_name: &'a str,
        queue: Option<&'a QueueSetup>,
    ) -> Self {
        Self {
            plan,
            settings,
            config,
            batch_name,
            queue,
            jobs: Vec::new(),
            warnings: BTreeSet::new(),
            ids: HashSet::new(),
            folders: HashMap::new(),
            checked_contract: None,
            checked_tables: Value::Null,
            bytes: 0,
            tries: 0,
            skipped: 0,
            columns: Vec::new(),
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

    /// Makes the jobs: those of the rows, and then those of the entries.
    pub(super) fn jobs(mut self) -> Result<ExpandedJobs> {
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
        Ok(ExpandedJobs {
            jobs: self.jobs,
            warnings: self.warnings,
            columns: self.columns,
        })
    }

    /// Adds the job of one entry of `jobs`.
    fn add_entry(&mut self, entry: &JobEntry) -> Result<(), Fault> {
        let at = |key| move |cause| Fault(KeyPath::of(key), cause);
        let id = self.id(entry.id.as_ref().map(|id| id.0.as_str()))?;
        check_prompt(&entry.prompt).map_err(at("prompt"))?;
        if let Some(metadata) = &entry.metadata {
            contract::check_depth(metadata).map_err(at("metadata"))?;
        }
        let tables = table([("worker", &entry.worker), ("limits", &entry.limits)]);
        if tables != self.checked_tables {
            layers::check(&tables)?;
            self.checked_tables = tables;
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
        let finds_the_rows = self
            .plan
            .file
            .found_by()
            .is_some_and(|found| found.from.0 == job.id.as_str());
        if finds_the_rows && self.queue.is_some() {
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
        if self.checked_contract.as_ref() != Some(&own) {
            // A schema is slow to compile, and seldom differs from row to row.
            let is_a_known_schema = self
                .checked_contract
                .as_ref()
                .is_some_and(|last| last.report_schema == own.report_schema);
            let defaults = &self.config.acceptance_defaults;
            let read_only = own.read_only.or(defaults.read_only);
            let require_changes = own.require_changes.or(defaults.require_changes);
            let report_schema = if is_a_known_schema {
                None
            } else {
                own.report_schema.clone()
            };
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
            if !is_a_known_schema {
                for schema in own.report_schema.iter().chain(&defaults.report_schema) {
                    lints::unknown_keywords(schema, &mut self.warnings);
                }
            }
            self.checked_contract = Some(own.clone());
        }
        Ok(own.over(&self.config.acceptance_defaults))
    }
}

/// The id, such as `t001`, of a job that has none of its own and has `before` jobs before it.
fn id_by_position(before: usize) -> String {
    format!("t{:03}", before + 1)
}

fn too_much_text() -> Fault {
    Fault(
        KeyPath::default(),
        format!("the jobs' names, contracts and metadata expand past the limit of {MOST_TEXT}"),
    )
}

/// Refuses a prompt that is empty or too long.
pub(super) fn check_prompt(prompt: &str) -> Result<(), String> {
    if prompt.trim().is_empty() {
        return Err("the prompt is empty".into());
    }
    if prompt.len() as u64 > LONGEST_TEXT.0 {
        return Err(format!(
            "the prompt is past the limit of {LONGEST_TEXT}; put the bulk in a file"
        ));
    }
    Ok(())
}
