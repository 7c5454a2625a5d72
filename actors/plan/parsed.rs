//! A plan as it was read, with what its submitter adds to it.

use std::{
    io::Read,
    num::{NonZeroU32, NonZeroUsize},
    path::Path,
    sync::Arc,
};

use super::{file::PlanFile, rows::Condition, serve_additions::ServeAdditions, typed};
use crate::{
    adapters::files,
    input::source::{Format, LARGEST, Source},
    model::{BestOf, Contract, Error, ErrorCode, FlagChecks, text::digest},
    settings::overrides::Overrides,
};

/// A plan that has been read, and not yet expanded. `docs/reference/plans.md` describes the format.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The plan's text, which errors point into.
    pub(super) source: Arc<Source>,
    /// The keys that were read from the text.
    pub(super) file: Arc<PlanFile>,
    /// The settings from flags or from `with_overrides`, which win over the plan's.
    pub(super) overrides: Overrides,
    /// The plan file that this one is, or was made from.
    pub(super) origin: Option<std::path::PathBuf>,
    /// The idempotency key.
    pub(super) key: Option<String>,
    /// Whether the plan was made from the jobs of a stored batch.
    pub(super) is_rerun: bool,
    /// The branch from `on_branch`, which makes the plan a queue whatever its file says.
    pub(super) branch: Option<String>,
    /// The paths from `protecting`.
    pub(super) protected: Vec<String>,
    /// The commands and paths from `--check`, `--branch-check` and `--only`.
    pub(super) flag_checks: FlagChecks,
    /// The number of tries from `best_of`, which wins over the file's.
    pub(super) best_of: Option<BestOf>,
    /// The number of rounds from `in_rounds`, which wins over the file's.
    pub(super) rounds: Option<NonZeroU32>,
    /// How many jobs run before the batch pauses for a look.
    pub(crate) pilot: Option<NonZeroUsize>,
    /// The content of the file of rows, if that came from a stream.
    pub(super) piped_rows: Option<Arc<Vec<u8>>>,
    /// The sheet from `on_sheet`, which wins over the file's `sheet`.
    pub(super) chosen_sheet: Option<String>,
    /// The conditions from `only_where`, which apply beside the file's `where`.
    pub(super) more_conditions: Vec<Condition>,
    pub(super) serve_additions: ServeAdditions,
}

impl Plan {
    /// Reads a TOML, JSON or YAML file, by its extension.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let plan = Self::parse(Source::read(path, Format::of(path)?, ErrorCode::Plan)?)?;
        Ok(Self {
            origin: std::path::absolute(path).ok(),
            ..plan
        })
    }

    /// Reads TOML text.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Self::parse(Source::without_a_file(
            "the plan",
            text.as_bytes(),
            Format::Toml,
            ErrorCode::Plan,
        )?)
    }

    /// Reads JSON, from bytes or from a stream.
    pub fn from_json(json: impl Read) -> Result<Self, Error> {
        Self::parse(Source::without_a_file("the plan", json, Format::Json, ErrorCode::Plan)?)
    }

    fn parse(source: Source) -> Result<Self, Error> {
        let mut file = source.parse()?;
        typed::restore(&mut file, &source)?;
        Ok(Self {
            source: Arc::new(source),
            file: Arc::new(file),
            overrides: Overrides::default(),
            origin: None,
            key: None,
            is_rerun: false,
            branch: None,
            protected: Vec::new(),
            flag_checks: FlagChecks::default(),
            best_of: None,
            rounds: None,
            pilot: None,
            piped_rows: None,
            chosen_sheet: None,
            more_conditions: Vec::new(),
            serve_additions: ServeAdditions::default(),
        })
    }

    /// Adds settings that win over the plan's and its jobs'.
    #[must_use]
    pub fn with_overrides(mut self, overrides: &Overrides) -> Self {
        self.overrides.extend(overrides);
        self
    }

    /// Makes the plan a queue that lands on this branch, with or without a `queue` table.
    #[must_use]
    pub fn on_branch(self, branch: impl Into<String>) -> Self {
        Self {
            branch: Some(branch.into()),
            ..self
        }
    }

    /// Adds these paths to every job's `protectedPaths`.
    #[must_use]
    pub fn protecting(mut self, paths: &[impl AsRef<str>]) -> Self {
        self.protected.extend(paths.iter().map(|path| path.as_ref().to_owned()));
        self
    }

    /// Adds these commands to `queue.checks`. The plan must be a queue.
    #[must_use]
    pub fn checking_the_branch(mut self, commands: &[impl AsRef<str>]) -> Self {
        self.flag_checks
            .branch_checks
            .extend(commands.iter().map(|command| command.as_ref().to_owned()));
        self
    }

    /// Adds these commands to each job's contract. They are filled in like the plan's templates.
    #[must_use]
    pub fn checking_each_job(mut self, commands: &[impl AsRef<str>]) -> Self {
        self.flag_checks
            .commands
            .extend(commands.iter().map(|command| command.as_ref().to_owned()));
        self
    }

    /// Makes these the only paths that each job may change. They are filled in like the plan's templates.
    #[must_use]
    pub fn changing_only(mut self, paths: &[impl AsRef<str>]) -> Self {
        self.flag_checks
            .allowed_write_paths
            .extend(paths.iter().map(|path| path.as_ref().to_owned()));
        self
    }

    /// The plan with the flags' checks written into its contracts: that of its rows, or else that of each job.
    pub(super) fn with_flags_in_its_contracts(&self) -> Result<Self, Error> {
        let FlagChecks {
            commands,
            allowed_write_paths,
            ..
        } = &self.flag_checks;
        // The jobs of a rerun have them already.
        if self.is_rerun || commands.is_empty() && allowed_write_paths.is_empty() {
            return Ok(self.clone());
        }
        let add_to = |contract: &mut Contract| {
            for command in commands {
                if !contract.commands.contains(command) {
                    contract.commands.push(command.clone());
                }
            }
            if !allowed_write_paths.is_empty() {
                contract.allowed_write_paths = Some(allowed_write_paths.clone());
            }
        };
        let mut file: PlanFile = self.source.parse()?;
        typed::restore(&mut file, &self.source)?;
        if file.prompt_template.is_some() || file.findings().is_some() {
            add_to(file.acceptance_template.get_or_insert_default());
        } else {
            for entry in &mut file.jobs {
                add_to(entry.acceptance.get_or_insert_default());
            }
        }
        Ok(Self {
            file: Arc::new(file),
            ..self.clone()
        })
    }

    /// Gives every job this many tries, from 1 to 8, of which one lands. The plan must be a queue.
    pub fn best_of(self, tries: u64) -> Result<Self, Error> {
        let best_of = BestOf::try_from(tries).map_err(|cause| ErrorCode::Usage.because(format!("bestOf {cause}")))?;
        Ok(Self {
            best_of: Some(best_of),
            ..self
        })
    }

    /// Runs each job this many times, each time with the reports of its earlier rounds. Every job must have a score.
    #[must_use]
    pub fn in_rounds(self, rounds: NonZeroU32) -> Self {
        Self {
            rounds: Some(rounds),
            ..self
        }
    }

    /// Has the batch run this many jobs, spread over the plan, and then pause until it is resumed.
    #[must_use]
    pub fn pilot(self, jobs: NonZeroUsize) -> Self {
        Self {
            pilot: Some(jobs),
            ..self
        }
    }

    /// Takes the rows from this stream, in place of the file that `matrix` names. Their content tells their format.
    pub fn with_rows_from(self, stream: impl Read) -> Result<Self, Error> {
        let bytes = files::read_at_most(stream, LARGEST);
        let bytes = bytes.map_err(|cause| ErrorCode::Plan.because(format!("cannot read the rows: {cause}")))?;
        Ok(Self {
            piped_rows: Some(Arc::new(bytes)),
            ..self
        })
    }

    /// Takes the rows from this sheet of a workbook, or from this list of a JSON or YAML file.
    #[must_use]
    pub fn on_sheet(self, name: impl Into<String>) -> Self {
        Self {
            chosen_sheet: Some(name.into()),
            ..self
        }
    }

    /// Makes jobs only of the rows that meet this condition too: `KEY=VALUE` or `KEY!=VALUE`.
    pub fn only_where(mut self, condition: impl Into<String>) -> Result<Self, Error> {
        let condition = Condition::try_from(condition.into());
        self.more_conditions
            .push(condition.map_err(|cause| ErrorCode::Usage.because(format!("where: {cause}")))?);
        Ok(self)
    }

    pub(super) fn sheet(&self) -> Option<&str> {
        let written = self.file.sheet.as_ref().map(|name| name.0.as_str());
        self.chosen_sheet.as_deref().or(written)
    }

    pub(super) fn conditions(&self) -> Vec<Condition> {
        [&self.file.conditions[..], &self.more_conditions].concat()
    }

    /// Makes submitting safe to repeat: the same plan with the same key is the same batch.
    #[must_use]
    pub fn with_idempotency_key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// The plan as it was written.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    /// Whether its jobs come from a command's findings.
    pub(crate) fn has_a_goal(&self) -> bool {
        self.file.findings().is_some()
    }

    pub(crate) fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// A digest of the plan's text and of the options that were added to it.
    pub(crate) fn digest(&self) -> u64 {
        let flags = digest(format!("{} {:?}", self.overrides.table, self.overrides.concurrency));
        // Stored idempotency keys hold these digests, so an option that is not given must leave the digest as it is.
        let mut all = digest(self.text()) ^ flags ^ self.branch.as_ref().map_or(0, digest);
        for path in self.protected.iter().collect::<std::collections::BTreeSet<_>>() {
            all ^= digest(path);
        }
        let mut options = Vec::new();
        options.extend(self.best_of.map(|best_of| format!("bestOf {}", best_of.0)));
        options.extend(self.pilot.map(|jobs| format!("pilot {jobs}")));
        options.extend(self.rounds.map(|rounds| format!("rounds {rounds}")));
        options.extend(self.chosen_sheet.iter().map(|name| format!("sheet {name}")));
        options.extend(self.piped_rows.as_deref().map(|rows| format!("rows {}", digest(rows))));
        if self.flag_checks != FlagChecks::default() {
            options.push(format!("checks {}", serde_json::json!(self.flag_checks)));
        }
        for (position, condition) in self.more_conditions.iter().enumerate() {
            options.push(format!("where {position} {condition}"));
        }
        for option in options {
            all ^= digest(option);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tries_and_a_pilot_change_the_digest_only_when_they_are_given() {
        let plan = Plan::from_toml("[[jobs]]\nprompt = 'x'").unwrap();
        let two = NonZeroUsize::new(2).unwrap();
        assert_eq!(plan.digest(), digest(plan.text()) ^ digest("{} None"));
        let plans = [
            plan.clone().best_of(2).unwrap(),
            plan.clone().best_of(3).unwrap(),
            plan.clone().pilot(two),
            plan,
        ];
        let digests: std::collections::HashSet<_> = plans.iter().map(Plan::digest).collect();
        assert_eq!(digests.len(), plans.len());
    }
}
