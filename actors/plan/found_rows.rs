//! Makes jobs of the rows that a job has found. A row is a model's text, so it is only ever a value.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    jobs::{MOST_TEXT, check_prompt},
    queue,
    rows::Row,
    template::{RowValues, TextKind, parse},
    values::{Name, Var},
};
use crate::{
    adapters::files,
    input::{contract, source::Fault},
    model::{
        AfterMode, BatchSetup, Contract, JobId, JobKind, JobSpec, QueueConfig, QueueSetup, ReportData, RowTemplates,
        template::{Piece, pieces},
        text::{digest, head, some_of},
    },
};

/// All that is needed to turn one report into jobs, wherever its attempt runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FoundRowExpander {
    pub templates: RowTemplates,
    /// The batch's `acceptanceDefaults`.
    defaults: Contract,
    project: PathBuf,
    queue: Option<(QueueSetup, QueueConfig)>,
    is_in_place: bool,
    /// The ids that the batch has, in lower case.
    taken: HashSet<String>,
    /// The rows that are jobs already, each as its id and the digest of its values.
    known_rows: Vec<(JobId, u64)>,
}

/// Where in a template a value goes.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// The job's working folder.
    Folder,
    /// A path in the contract.
    Path,
    /// A command in the contract.
    Command,
}

impl FoundRowExpander {
    /// Returns the expander for a batch that takes its rows from a job, and `None` for any other.
    pub(crate) fn of(setup: &BatchSetup, project: &Path) -> Option<Self> {
        Some(Self::with_templates(setup.rows.clone()?, setup, project))
    }

    /// Makes an expander for these templates, under the batch's settings.
    pub(super) fn with_templates(templates: RowTemplates, setup: &BatchSetup, project: &Path) -> Self {
        Self {
            templates,
            defaults: setup.settings.acceptance_defaults.clone(),
            project: project.to_owned(),
            queue: setup.queue.clone().map(|queue| (queue, setup.settings.queue.clone())),
            is_in_place: setup.is_in_place(),
            taken: HashSet::new(),
            known_rows: Vec::new(),
        }
    }

    /// Tells the expander of a job that the batch has. If the job that finds the rows runs again, it adds only the rows
    /// that are new.
    pub(crate) fn note_known_job(&mut self, job: JobSpec) {
        self.taken.insert(job.id.as_str().to_ascii_lowercase());
        if job.found_by.is_some() {
            self.known_rows.push((job.id, digest(json!(job.vars).to_string())));
        }
    }

    /// The names of the variables that the templates need from each row.
    pub(crate) fn variables(&self) -> BTreeSet<String> {
        let RowTemplates {
            prompt,
            name,
            cwd,
            acceptance,
            metadata,
            ..
        } = &self.templates;
        let mut keys = BTreeSet::new();
        let mut open = vec![json!([prompt, name, cwd, acceptance, metadata])];
        while let Some(value) = open.pop() {
            match value {
                Value::String(text) => keys.extend(keys_of(&text).into_iter().map(|found| found.key.to_owned())),
                Value::Array(list) => open.extend(list),
                Value::Object(table) => open.extend(table.into_values()),
                _ => {}
            }
        }
        keys.retain(|key| !["id", "name", "cwd", "batchName"].contains(&key.as_str()));
        keys
    }

    /// The schema of the report's `data`, for a job that has none of its own.
    pub(crate) fn schema(&self) -> Value {
        let row = json!({"type": "object", "required": self.variables()});
        let rows = json!({"type": "array", "maxItems": self.templates.max_rows, "items": row});
        json!({"type": "object", "required": ["rows"], "properties": {"rows": rows}})
    }

    /// Finds what is wrong with the templates, before a model is paid to fill them.
    pub(super) fn check(&self) -> Result<(), String> {
        for command in self
            .templates
            .acceptance
            .iter()
            .flat_map(|contract| contract.all_commands())
        {
            if matches!(parse(command.trim()).as_deref(), Ok([Piece::Key(_), ..])) {
                return Err(format!(
                    "`{command}` would let the model name the program that checks its work; name it in the plan"
                ));
            }
        }
        let vars = self
            .variables()
            .into_iter()
            .map(|key| (key, Var::Text("value".into())))
            .collect();
        // Whether a job's write paths lie inside `queue.allowedPaths` depends on the real values, so that is not
        // checked here.
        let mut unrestricted = self.clone();
        if let Some((_, config)) = &mut unrestricted.queue {
            config.allowed_paths = None;
        }
        unrestricted.job("row".into(), vars)?;
        Ok(())
    }

    /// Turns a report's new rows into jobs, which lack their prompts until [`with_prompt`] fills those in. The error is
    /// worded for the model. It reads files, so call it off the actors' thread.
    pub(crate) fn jobs(&self, data: Option<&ReportData>) -> Result<Vec<JobSpec>, String> {
        let data = data.and_then(|data| data.parse::<Value>().ok()).unwrap_or_default();
        let RowTemplates { from, max_rows, .. } = &self.templates;
        let needed = some_of(self.variables());
        let rows = data["rows"]
            .as_array()
            .ok_or_else(|| format!("`data.rows` must be a list of objects with: {needed}"))?;
        if rows.len() > *max_rows {
            return Err(format!("`data.rows` has {} rows, and may have {max_rows}", rows.len()));
        }
        let mut taken = self.taken.clone();
        let mut known: HashMap<u64, Vec<&JobId>> = HashMap::new();
        for (id, values) in &self.known_rows {
            known.entry(*values).or_default().push(id);
        }
        let stem = &from.as_str()[..from.as_str().len().min(JobId::MAX_LEN - 8)];
        let mut jobs = Vec::new();
        let mut prompt_bytes = 0;
        for (index, row) in rows.iter().enumerate() {
            let in_row = |cause: String| format!("data.rows[{index}]: {cause}");
            let (own_id, vars) = read_row(row).map_err(in_row)?;
            let alike = known.entry(digest(json!(Var::stored(&vars)).to_string())).or_default();
            let is_this_row = |id: &&JobId| own_id.as_ref().is_none_or(|own| own == id.as_str());
            if let Some(place) = alike.iter().position(is_this_row) {
                alike.remove(place);
                continue;
            }
            let number = self.known_rows.len() + jobs.len() + 1;
            let id = own_id.unwrap_or_else(|| format!("{stem}-{number:03}"));
            if !taken.insert(id.to_ascii_lowercase()) {
                return Err(in_row(format!("`{id}` is the id of another job; give it another `id`")));
            }
            if number > *max_rows {
                return Err(format!(
                    "with the rows that are jobs already, there would be more than {max_rows}"
                ));
            }
            let mut job = self.job(id.as_str().into(), vars).map_err(in_row)?;
            prompt_bytes += std::mem::take(&mut job.prompt).len() as u64;
            if prompt_bytes > MOST_TEXT.0 {
                return Err(format!(
                    "the rows' prompts are past the limit of {MOST_TEXT} in all; give at most {index} rows"
                ));
            }
            jobs.push(job);
        }
        Ok(jobs)
    }

    /// Makes a found row's job again, from its stored values and these templates.
    pub(super) fn again(&self, job: &JobSpec) -> Result<JobSpec, String> {
        self.job(
            job.id.clone(),
            BTreeMap::deserialize(json!(job.vars)).map_err(|cause| cause.to_string())?,
        )
    }

    /// Makes the job of one row, and checks its values, prompt and contract.
    pub(super) fn job(&self, id: JobId, vars: BTreeMap<String, Var>) -> Result<JobSpec, String> {
        let templates = &self.templates;
        let row = Row { vars, ..Row::default() };
        let batch_name = templates.batch_name.as_str();
        let filled = Cell::new(0);
        let scope = RowValues {
            id: id.as_str(),
            row: &row,
            batch_name,
            name: None,
            cwd: None,
            filled,
            is_found: true,
        };
        let name = scope.fill(
            templates.name.as_deref().unwrap_or("{{batchName}} {{id}}"),
            TextKind::Text,
        )?;
        let scope = RowValues {
            name: Some(&name),
            ..scope
        };
        let folder = templates.cwd.as_deref().unwrap_or(".");
        let written = scope.fill(folder, TextKind::Text)?;
        let cwd = files::real(&files::normal(&self.project.join(&written)));
        let scope = RowValues {
            cwd: Some(&written),
            ..scope
        };

        let template = templates.acceptance.clone().unwrap_or_default();
        self.check_values(&scope, folder, Place::Folder, &self.project)?;
        self.check_values_in_contract(&scope, &template, &cwd)?;
        let acceptance = scope.contract(&template).and_then(|own| {
            contract::check(&own)?;
            Ok(own)
        });
        let prompt = scope.fill(&templates.prompt, TextKind::Text)?;
        check_prompt(&prompt)?;
        let mut job = JobSpec {
            id: id.clone(),
            name: name.clone(),
            prompt,
            cwd,
            kind: JobKind::Work,
            acceptance: acceptance.map_err(|fault| fault.to_string())?.over(&self.defaults),
            after: vec![templates.from.to_string()],
            after_mode: AfterMode::Succeeded,
            best_of: templates.best_of,
            pick: templates.pick,
            earlier: Vec::new(),
            metadata: templates
                .metadata
                .as_ref()
                .map(|template| scope.json(template))
                .transpose()?,
            vars: Var::stored(&row.vars),
            worker: None,
            limits: None,
            repairs: None,
            found_by: Some(templates.from.clone()),
            findings: Vec::new(),
        };
        let queue = self.queue.as_ref().map(|(setup, config)| (setup, config));
        queue::admit_job(&mut job, queue, self.is_in_place).map_err(|Fault(_, cause)| cause)?;
        Ok(job)
    }

    /// Checks the values that go into the paths and the commands of a contract's template.
    fn check_values_in_contract(&self, scope: &RowValues<'_>, template: &Contract, cwd: &Path) -> Result<(), String> {
        let required = template.required_paths.iter().map(|entry| &entry.path);
        let paths = required
            .chain(&template.forbidden_paths)
            .chain(template.allowed_write_paths.iter().flatten())
            .chain(template.protected_paths.iter().flatten())
            .chain(&template.forbidden_write_paths);
        for path in paths {
            self.check_values(scope, path, Place::Path, cwd)?;
        }

        for command in &template.commands {
            self.check_values(scope, command, Place::Command, cwd)?;
        }
        if let Some(score) = &template.score {
            self.check_values(scope, &score.command, Place::Command, cwd)?;
        }
        Ok(())
    }

    /// Refuses a value for this template that would lead outside the project, be a pattern in a path, or be an option
    /// of a command. `start` is the folder that a path in the template starts from.
    fn check_values(&self, scope: &RowValues<'_>, template: &str, place: Place, start: &Path) -> Result<(), String> {
        let keys = keys_of(template);
        for Placeholder { key, begins_a_word } in keys.iter().filter(|found| found.key != "batchName") {
            for value in scope.get(key)?.split('\n') {
                let path = Path::new(value.trim());
                let is_a_path = place != Place::Command;
                let leads_out = path.components().any(|part| part == Component::ParentDir)
                    || *begins_a_word && (value.trim().starts_with(['/', '~']) || !self.encloses(&start.join(path)));
                let is_a_pattern = value.contains('*') || value.trim().ends_with('/') || path.file_name().is_none();
                let fault = if leads_out {
                    "leads outside the project; give a path from the project's folder"
                } else if place == Place::Path && is_a_pattern && *key != "cwd" {
                    "would be a pattern; name one file or folder"
                } else if !is_a_path && *begins_a_word && value.starts_with('-') {
                    "would be an option of a command"
                } else {
                    continue;
                };
                return Err(format!("`{key}` is `{}`, which {fault}", head(value, 100)));
            }
        }
        // Harmless values may still add up to a path outside the project. A path that the plan itself leads outside is
        // allowed.
        let leads_out = |text: &str| !self.encloses(&start.join(text));
        let filled = scope.fill(template, TextKind::Text)?;
        if place != Place::Command && !keys.is_empty() && leads_out(&filled) && !leads_out(template) {
            return Err(format!("`{}` leads outside the project", head(&filled, 100)));
        }
        Ok(())
    }

    /// Whether the path lies inside the project once links are followed.
    fn encloses(&self, path: &Path) -> bool {
        files::real(&files::normal(path)).starts_with(files::real(&self.project))
    }
}

/// A row's own id, if it has one, and its other values.
fn read_row(row: &Value) -> Result<(Option<String>, BTreeMap<String, Var>), String> {
    let mut vars = BTreeMap::<String, Var>::deserialize(row).map_err(|cause| format!("it is not flat: {cause}"))?;
    if vars.remove("id").is_none() {
        return Ok((None, vars));
    }
    let Name(id) = Name::deserialize(&row["id"]).map_err(|cause| format!("id: {cause}"))?;
    if !JobId::is_valid(&id) {
        return Err(format!(
            "`{}` cannot be an id: use 1 to 80 of A-Z a-z 0-9 . _ -",
            head(&id, 100)
        ));
    }
    Ok((Some(id), vars))
}

/// Fills in the prompt of a found row's job. Prompts can be large, so they are made only as the jobs join the batch.
pub(crate) fn with_prompt(templates: &RowTemplates, job: JobSpec) -> Result<JobSpec, String> {
    let vars = BTreeMap::deserialize(json!(job.vars)).map_err(|cause| cause.to_string())?;
    let row = Row { vars, ..Row::default() };
    let values = RowValues {
        id: job.id.as_str(),
        row: &row,
        batch_name: &templates.batch_name,
        name: Some(&job.name),
        cwd: None,
        filled: Cell::new(0),
        is_found: true,
    };
    let cwd = values.fill(templates.cwd.as_deref().unwrap_or("."), TextKind::Text)?;
    let values = RowValues {
        cwd: Some(&cwd),
        ..values
    };
    let prompt = values.fill(&templates.prompt, TextKind::Text)?;
    Ok(JobSpec { prompt, ..job })
}

/// One `{{key}}` of a template.
struct Placeholder<'a> {
    key: &'a str,
    /// Whether it begins a word, where its value could make an absolute path or an option.
    begins_a_word: bool,
}

/// The placeholders of a template, in order.
fn keys_of(template: &str) -> Vec<Placeholder<'_>> {
    let mut keys = Vec::new();
    let mut begins_a_word = true;
    for piece in pieces(template).unwrap_or_default() {
        match piece {
            Piece::Text("") => {}
            Piece::Text(text) => begins_a_word = text.ends_with(|c: char| c.is_whitespace() || "'\"=<>".contains(c)),
            Piece::Key(key) => keys.push(Placeholder { key, begins_a_word }),
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{plan::Plan, settings::Settings};

    fn jobs(rows: Value) -> Result<Vec<JobSpec>, String> {
        jobs_beside(Vec::new(), rows)
    }

    fn jobs_beside(known: Vec<JobSpec>, rows: Value) -> Result<Vec<JobSpec>, String> {
        let project = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/etc", project.path().join("link")).unwrap();
        let contract = json!({"allowedWritePaths": ["{{file}}"], "commands": ["lint {{word}}"], "requiredOutputRegex": ["{{word}}"]});
        let plan = json!({
            "jobs": [{"id": "survey", "prompt": "x"}], "matrix": {"from": "survey", "maxRows": 2},
            "promptTemplate": "Mend {{file}}", "acceptanceTemplate": contract,
        });
        let settings = Settings::new(project.path()).unwrap();
        let expanded = Plan::from_json(plan.to_string().as_bytes())
            .unwrap()
            .expand(&settings)
            .unwrap();
        let mut finder = FoundRowExpander::of(&expanded.setup, &settings.project).unwrap();
        for job in expanded.jobs.into_iter().chain(known) {
            finder.note_known_job(job);
        }
        assert_eq!(json!(finder.variables()), json!(["file", "word"]));
        let found = finder.jobs(Some(&serde_json::from_str(&json!({"rows": rows}).to_string()).unwrap()))?;
        found
            .into_iter()
            .map(|job| with_prompt(&finder.templates, job))
            .collect()
    }

    #[test]
    fn a_second_report_adds_only_its_new_rows_wherever_they_stand() {
        let old = json!({"file": "old", "word": "w"});
        let new = json!({"file": "new", "word": "w"});
        let known = jobs(json!([old])).unwrap();
        let added = jobs_beside(known.clone(), json!([new, old])).unwrap();
        assert_eq!(
            json!(added.iter().map(|job| (&job.id, &job.prompt)).collect::<Vec<_>>()),
            json!([["survey-002", "Mend new"]])
        );
        let too_many = jobs_beside(known, json!([new, {"file": "third", "word": "w"}]));
        assert!(too_many.unwrap_err().contains("more than 2"));
    }

    #[test]
    fn a_value_is_never_syntax() {
        let found =
            jobs(json!([{"file": "./a/{{word}}", "word": "$(id).+"}, {"id": 7, "file": "b", "word": 1}])).unwrap();
        assert_eq!(
            [found[0].id.as_str(), found[1].id.as_str(), &found[0].prompt],
            ["survey-001", "7", "Mend ./a/{{word}}"]
        );
        assert_eq!(found[0].acceptance.required_output_regex, [r"\$\(id\)\.\+"]);
        assert!(!found[0].acceptance.commands[0].contains("lint $(id)"));
    }

    #[test]
    fn a_row_that_is_a_pattern_leads_outside_or_is_malformed_goes_back_with_the_reason() {
        let refusal = |file: Value, word: &str| jobs(json!([{"file": file, "word": word}])).unwrap_err();
        for file in ["**", "src/", ".", ""] {
            assert!(refusal(json!(file), "w").contains("would be a pattern"), "{file}");
        }
        for file in [
            json!("../x"),
            json!("/etc/x"),
            json!("~/x"),
            json!("link/passwd"),
            json!(["a", "a/../../b"]),
        ] {
            assert!(refusal(file.clone(), "w").contains("outside the project"), "{file}");
        }
        assert!(refusal(json!("a"), "--fix").contains("an option") && refusal(json!("a"), "/etc").contains("outside"));
        assert!(refusal(json!({"deep": 1}), "w").contains("not flat"));
        assert!(jobs(json!([{"file": "a"}])).unwrap_err().contains("no variable `word`"));
        assert!(
            jobs(json!([{"id": "Survey", "file": "a", "word": "w"}]))
                .unwrap_err()
                .contains("another job")
        );
        assert!(jobs(json!([{}, {}, {}])).unwrap_err().contains("may have 2"));
    }
}
