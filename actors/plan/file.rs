//! The keys of a plan file.

use std::{collections::BTreeMap, fmt, num::NonZeroUsize, path::PathBuf};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use super::{
    rows::{Condition, Row},
    values::{Name, Var},
};
use crate::{
    input::job_limit,
    model::{self, AfterMode, BatchId, BestOf, Contract, JobId, JobKind, Pick},
    settings::merging::table,
};

/// A plan: the jobs of a batch, and the settings that they run under.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a table with `jobs`, `matrix` or `each`"
)]
pub(super) struct PlanFile {
    /// The address of this schema, for editors. pi-actors ignores it.
    #[serde(rename = "$schema")]
    #[schemars(with = "Option<String>")]
    _schema: Option<IgnoredAny>,
    /// The batch's name. The default is the plan file's name without its extension.
    pub batch_name: Option<Name>,
    /// The most jobs that run at once. By default every job runs at once.
    pub concurrency: Option<NonZeroUsize>,
    /// How many independent tries each job gets, of which one lands.
    pub best_of: Option<BestOf>,
    /// Which of the tries that pass lands: the first, the one with the fewest changed lines, the one with the fewest
    /// findings of the reviewer, or the one with the best score.
    pub pick: Option<Pick>,
    /// How often each job runs, each time with the reports of its earlier rounds. Every job must have a `score`.
    pub rounds: Option<std::num::NonZeroU32>,
    /// Jobs that are written out one by one.
    #[serde(default, deserialize_with = "job_limit::list")]
    pub jobs: Vec<JobEntry>,
    /// The rows, each of which becomes a job. Give a list of rows, or the path of a file: a table, a workbook, a JSON
    /// or YAML list or a Markdown checklist. Or give a table that names the job that finds the rows (`from`), or the
    /// command whose findings they are (`findings`).
    pub matrix: Option<Matrix>,
    /// The sheet of the workbook in `matrix`, or the list of a JSON or YAML file that has several.
    pub sheet: Option<Name>,
    /// Conditions that a row must all meet to become a job. Each is `KEY=VALUE` or `KEY!=VALUE`.
    #[serde(default, rename = "where")]
    #[schemars(!default, with = "Option<Vec<Condition>>")]
    pub conditions: Vec<Condition>,
    /// Globs whose matches become rows, with `{{path}}`, `{{dir}}` and `{{stem}}`. A leading `!` leaves paths out.
    #[serde(default, deserialize_with = "job_limit::list")]
    pub each: Vec<String>,
    /// Each row's prompt, with `{{key}}` placeholders.
    pub prompt_template: Option<String>,
    /// The name of each row's job. The default is `{{batchName}} {{id}}`.
    pub name_template: Option<String>,
    /// The folder that each row's job works in.
    pub cwd_template: Option<String>,
    /// What must be true of each row's work.
    pub acceptance_template: Option<Contract>,
    /// Any data of your own, which is kept with each row's job.
    pub metadata_template: Option<Value>,
    /// What a parent chat is to do with the results. It is never executed.
    pub synthesis: Option<Synthesis>,
    /// An earlier batch, whose jobs `after` can name.
    #[schemars(with = "Option<String>")]
    pub parent_batch_id: Option<BatchId>,
    /// The jobs of the parent batch that this one runs again.
    #[serde(default, deserialize_with = "job_limit::list")]
    #[schemars(with = "Vec<String>")]
    pub rerun_of_job_ids: Vec<JobId>,
    /// Watches that `after` can name as `watch:ID`.
    #[serde(default)]
    pub watches: Vec<model::WatchSpec>,
    /// How pi is started for a job.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::WorkerConfig>")]
    worker: Option<Value>,
    /// What the kernel keeps pi, and every command run on a job's work, from writing and reading.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::SandboxConfig>")]
    sandbox: Option<Value>,
    /// Limits on each attempt, and on each job across its attempts.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::Limits>")]
    limits: Option<Value>,
    /// What a batch may spend. It pauses when it reaches any of these.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::Budget>")]
    budget: Option<Value>,
    /// When a failed job is tried again.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::Retry>")]
    retry: Option<Value>,
    /// Meters model calls, so that a provider's limit slows jobs down and does not fail them.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::ThrottleConfig>")]
    throttle: Option<Value>,
    /// A contract under every job's own. Its lists come first, and a job's scalars win.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::Contract>")]
    acceptance_defaults: Option<Value>,
    /// The model that proposes what to do about failures.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::ManagerConfig>")]
    manager: Option<Value>,
    /// Gives each job a repository of its own, and lands its work on a branch.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::QueueConfig>")]
    queue: Option<Value>,
    /// What the manager may spend on failures. The manager acts in a queue, and in any batch for which this table is
    /// written.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::Recovery>")]
    recovery: Option<Value>,
}

impl PlanFile {
    /// The `matrix` table, if it names a job that finds the rows.
    pub(super) fn found_by(&self) -> Option<&FoundRows> {
        if let Some(Matrix::Found(found)) = &self.matrix {
            Some(found)
        } else {
            None
        }
    }

    /// The `matrix` table, if it names a command whose findings are the rows.
    pub(super) fn findings(&self) -> Option<&FindingRows> {
        if let Some(Matrix::Findings(table)) = &self.matrix {
            Some(table)
        } else {
            None
        }
    }

    /// The plan's layer of the settings.
    pub(super) fn tables(&self) -> Value {
        table([
            ("worker", &self.worker),
            ("sandbox", &self.sandbox),
            ("limits", &self.limits),
            ("budget", &self.budget),
            ("retry", &self.retry),
            ("throttle", &self.throttle),
            ("acceptanceDefaults", &self.acceptance_defaults),
            ("manager", &self.manager),
            ("queue", &self.queue),
            ("recovery", &self.recovery),
        ])
    }
}

/// One job, written out.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a job: a table with a `prompt`"
)]
pub(super) struct JobEntry {
    /// What the job is to do. It is not a template.
    pub prompt: String,
    /// The job's id: 1 to 80 of the characters A-Za-z0-9._-. The default is `t001`, `t002` and so on.
    pub id: Option<Name>,
    /// The job's name. The default is its id.
    pub name: Option<Name>,
    /// The folder that the job works in.
    pub cwd: Option<String>,
    /// What must be true of the job's work.
    pub acceptance: Option<Box<Contract>>,
    /// Any data of your own, which is kept with the job.
    pub metadata: Option<Value>,
    /// The variables of the row that the job was made from, as a rerun keeps them.
    #[serde(default)]
    pub vars: BTreeMap<String, Var>,
    /// The job's prerequisites: ids, `*` patterns, `rows:ID` and `watch:ID`.
    #[serde(default)]
    pub after: Vec<Name>,
    /// Whether the prerequisites must succeed, or need only finish.
    #[serde(default)]
    pub after_mode: AfterMode,
    /// How many tries this job gets. It overrides the plan's `bestOf`.
    pub best_of: Option<BestOf>,
    /// Which of this job's tries lands. It overrides the plan's `pick`.
    pub pick: Option<Pick>,
    /// Whether the job is `work` or a `check`. In a queue, a `check` job need not change anything.
    #[serde(default)]
    pub kind: JobKind,
    /// Settings for this job that override the plan's `worker`.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::WorkerConfig>")]
    pub worker: Option<Value>,
    /// Limits for this job that override the plan's `limits`.
    #[serde(default, deserialize_with = "crate::input::strict::table")]
    #[schemars(!default, with = "Option<model::Limits>")]
    pub limits: Option<Value>,
}

/// What a parent chat is to do with the batch's results.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Synthesis {
    /// Whether the parent chat acts on the results, or only reports them.
    mode: Option<SynthesisMode>,
    /// What the parent chat is told.
    instructions: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum SynthesisMode {
    Parent,
    ReportOnly,
}

/// Where a plan's rows come from.
#[derive(Debug, JsonSchema)]
#[schemars(untagged)]
pub(super) enum Matrix {
    Rows(Vec<Row>),
    File(PathBuf),
    Found(FoundRows),
    Findings(FindingRows),
}

/// Makes jobs from the findings of a command.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct FindingRows {
    /// The shell command whose findings or failing tests are the work.
    pub findings: String,
    /// Whether a job has the findings of one file or of one rule.
    #[serde(default)]
    pub by: model::GroupBy,
    /// A shell command that runs first, and whose changes land as one checked commit.
    pub autofix: Option<String>,
    /// The most rounds of jobs. The default is 5.
    pub rounds: Option<std::num::NonZeroU32>,
}

/// The keys of a `matrix` table, whether it has `from` or `findings`. Both kinds are read as one type, so that an error
/// keeps its line.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct MatrixTable {
    from: Option<Name>,
    max_rows: Option<NonZeroUsize>,
    findings: Option<String>,
    by: Option<model::GroupBy>,
    autofix: Option<String>,
    rounds: Option<std::num::NonZeroU32>,
}

impl MatrixTable {
    /// Decides which kind of table this is, and refuses a mix of the two.
    fn matrix(self) -> Result<Matrix, &'static str> {
        let Self {
            from,
            max_rows,
            findings,
            by,
            autofix,
            rounds,
        } = self;
        let has_keys_of_findings = by.is_some() || autofix.is_some() || rounds.is_some();
        match (from, findings) {
            (Some(from), None) if !has_keys_of_findings => Ok(Matrix::Found(FoundRows { from, max_rows })),
            (None, Some(findings)) if max_rows.is_none() => {
                let by = by.unwrap_or_default();
                Ok(Matrix::Findings(FindingRows {
                    findings,
                    by,
                    autofix,
                    rounds,
                }))
            }
            _ => Err(
                "give either `from`, which takes `maxRows`, or `findings`, which takes `by`, `autofix` and `rounds`",
            ),
        }
    }
}

/// Makes jobs from the rows that another job finds.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct FoundRows {
    /// The job whose report has the rows, as `data.rows`.
    pub from: Name,
    /// The most rows that the job may find. The default is 100.
    pub max_rows: Option<NonZeroUsize>,
}

impl<'de> Deserialize<'de> for Matrix {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct RowsOrPath;

        impl<'de> Visitor<'de> for RowsOrPath {
            type Value = Matrix;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of rows, the path of a file of rows, or a table with `from` or `findings`")
            }

            fn visit_str<E>(self, path: &str) -> Result<Matrix, E> {
                Ok(Matrix::File(path.into()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Matrix, A::Error> {
                let table = MatrixTable::deserialize(de::value::MapAccessDeserializer::new(table))?;
                table.matrix().map_err(de::Error::custom)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, rows: A) -> Result<Matrix, A::Error> {
                job_limit::list(de::value::SeqAccessDeserializer::new(rows)).map(Matrix::Rows)
            }
        }

        from.deserialize_any(RowsOrPath)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        input::source::{Format, Source},
        model::ErrorCode,
    };

    #[test]
    fn a_slip_that_is_hard_to_see_is_named() {
        let cases = [
            (Format::Toml, "a = 1\nb\u{a0}= 2\n", "no-break space"),
            (Format::Toml, "a = 1\nb = “x”\n", "curly quotes"),
            (Format::Toml, "a = 1\rb = 2\r", "CR alone"),
            (Format::Json, "```json\n{}\n```\n", "Markdown fence"),
            (Format::Yaml, "a: x\nb: {{id}} y\n", "needs quotes"),
            (Format::Json, "\n", "is empty"),
            (Format::Toml, "a = \"\\d+\"\n", "backslash twice"),
            (Format::Json, "{\"a\": \"C:\\work\"}", "backslash twice"),
        ];
        for (format, text, hint) in cases {
            let source = Source::from_reader("plan", text.as_bytes(), format, ErrorCode::Plan).unwrap();
            let message = source
                .parse::<std::collections::BTreeMap<String, Name>>()
                .unwrap_err()
                .message;
            assert!(message.contains(hint), "{message}");
        }
    }

    #[test]
    fn a_wrong_type_is_told_in_the_words_of_the_file() {
        let cases = [
            (Format::Toml, "concurrency = '6'", "expected a whole number above 0"),
            (Format::Yaml, "concurrency: '6'", "without quotes"),
            (Format::Toml, "[jobs]\nprompt = 'x'", "as in [[jobs]]"),
            (
                Format::Json,
                r#"{"acceptanceTemplate": {"readOnly": "yes"}}"#,
                "expected true or false",
            ),
            (Format::Json, r#"{"acceptanceTemplate": 1}"#, "expected a table"),
        ];
        for (format, text, words) in cases {
            let source = Source::from_reader("plan", text.as_bytes(), format, ErrorCode::Plan).unwrap();
            let message = source.parse::<PlanFile>().unwrap_err().message;
            assert!(message.contains(words), "{message}");
        }
    }
}
