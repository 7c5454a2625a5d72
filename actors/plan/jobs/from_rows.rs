//! Makes a job of each of a plan's rows, by filling in the templates.

use std::cell::Cell;

use super::{Expansion, MOST_TEXT, check_prompt, too_much_text};
use crate::{
    acceptance::json_length,
    input::{contract, locate::KeyPath, source::Fault},
    model::{
        AfterMode, Contract, JobKind, JobSpec, Result,
        template::Piece,
        text::{did_you_mean, head},
    },
    plan::{
        committed::CommittedFiles,
        lints,
        row_list::RowList,
        rows::{self, Row},
        template::{self, RowValues, TextKind},
        values::{Name, Var},
    },
};

/// Why a row makes no job. The variant decides which line the error points to.
enum RowFault {
    /// The row itself is at fault.
    InRow(Fault),
    /// A template or another part of the plan is at fault.
    InPlan(Fault),
}

impl<'a> Expansion<'a> {
    /// Refuses, with its line, a row that waits for an id which no job has. `link` checks all else about `after`.
    pub(super) fn check_prerequisites(&self, list: &RowList<'_>) -> Result<()> {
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
    pub(super) fn add_rows(&mut self) -> Result<RowList<'a>> {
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
        let rows: Vec<_> = list.chosen().collect();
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
                    if list.written > 0 { "matrix" } else { "each" },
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
            self.add_row(row, &prompt).map_err(|fault| match fault {
                RowFault::InRow(fault) => list.error(index, fault),
                RowFault::InPlan(fault) => source.error(&fault),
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
            is_found: self.plan.serve_additions.paths_of_templates.is_some(),
        }
    }

    /// Adds the job of one row.
    fn add_row(&mut self, row: &Row, prompt: &[Piece<'_>]) -> Result<(), RowFault> {
        let file = &*self.plan.file;
        let in_template = |key| move |cause| RowFault::InPlan(Fault(KeyPath::of(key), cause));
        let typed_id = row.id.as_ref().map(|id| id.0.as_str());
        // An id from a file of rows can be any text, so a valid one is made from it.
        let made_id = if row.columns.is_some() {
            typed_id.map(rows::job_id)
        } else {
            None
        };
        let id = self.id(made_id.as_deref().or(typed_id)).map_err(RowFault::InRow)?;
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
            Some(_) => RowFault::InRow(Fault(KeyPath::of("cwd"), cause)),
            None => in_template("cwdTemplate")(cause),
        })?;
        let scope = RowValues {
            cwd: Some(&written),
            ..scope
        };
        let prompt = scope
            .join(prompt, TextKind::Text)
            .map_err(in_template("promptTemplate"))?;
        check_prompt(&prompt).map_err(in_template("promptTemplate"))?;
        let metadata = file
            .metadata_template
            .as_ref()
            .map(|template| scope.json(template))
            .transpose()
            .map_err(in_template("metadataTemplate"))?;
        let in_contract = |fault: Fault| RowFault::InPlan(fault.under(&KeyPath::of("acceptanceTemplate")));
        let own_contract = match &file.acceptance_template {
            Some(template) => scope.contract(template).map_err(in_contract)?,
            None => Contract::default(),
        };
        let acceptance = self
            .contract(own_contract)
            .map_err(|Fault(at, cause)| in_contract(Fault(at, format!("for row `{id}`: {cause}"))))?;

        let after = row.after.iter().map(|entry| self.prerequisite(entry)).collect();
        let job = JobSpec {
            id: id.clone(),
            name: name.clone(),
            prompt,
            cwd,
            kind: JobKind::Work,
            acceptance,
            after,
            after_mode: AfterMode::Succeeded,
            best_of: self.plan.best_of.or(file.best_of).unwrap_or_default(),
            pick: file.pick.unwrap_or_default(),
            earlier: Vec::new(),
            metadata,
            vars,
            worker: None,
            limits: None,
            repairs: None,
            found_by: None,
            findings: Vec::new(),
        };
        self.push(job).map_err(RowFault::InPlan)
    }
}
