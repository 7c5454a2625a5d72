//! A job's contract: what must be true of its work.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::Size;

/// An `acceptance` table. `docs/reference/acceptance.md` gives the meaning of each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Contract {
    /// Paths that must exist.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "paths_or_tables")]
    #[schemars(with = "Vec<PathOrTable>")]
    pub required_paths: Vec<RequiredPath>,
    /// Paths that must not exist.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forbidden_paths: Vec<String>,
    /// Regexes that must each match in `worker.md` or the model's final text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required_output_regex: Vec<String>,
    /// Regexes that must not match in `worker.md` or the model's final text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forbidden_output_regex: Vec<String>,
    /// Regexes that must each match in the report's summary, deliverables or evidence.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required_report_regex: Vec<String>,
    /// Regexes that must not match in the report's summary, deliverables or evidence.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forbidden_report_regex: Vec<String>,
    /// The least size of `worker.md`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_worker_log_bytes: Option<Size>,
    /// The least length of the report's summary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_report_summary_chars: Option<usize>,
    /// Whether the report must name a deliverable, whose files exist and are not empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_deliverables_evidence: Option<bool>,
    /// The only paths that the job may change. `a/` is a prefix, `*` stays in one segment and `**` crosses segments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_write_paths: Option<Vec<String>>,
    /// Paths that the job may not change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forbidden_write_paths: Vec<String>,
    /// Paths of files that the job may not change, move or delete. Only files that were there at the job's start are
    /// protected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected_paths: Option<Vec<String>>,
    /// Whether the job must change nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
    /// Whether the job must change something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_changes: Option<bool>,
    /// A JSON Schema that the report's `data` must fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report_schema: Option<Value>,
    /// Shell commands that must exit 0 in the job's folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// The parts of its judge that the job is meant to change. A job's judge is whatever decides that its checks pass:
    /// suppressions, tests and settings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<JudgePart>,
    /// Whether the job must add a test that fails without the rest of its change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fails_before: Option<bool>,
    /// A folder outside the project that no model can read. Its files are laid over the tree while `commands` run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_out: Option<String>,
    /// A review by a second model, which reads the change and may reject it. It comes once the rest of the contract
    /// holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewClause>,
    /// A number that the work must improve by more than the noise between runs, in order to land. It needs a queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<super::ScoreClause>,
    /// Whether to check the commands and paths before the job begins. If they hold already, the job succeeds with no
    /// model call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_if_met: Option<bool>,
    /// Whether a clause that does not hold gives only a warning, and does not fail the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit_only: Option<bool>,
}

impl Contract {
    /// Every shell command that the contract has run: its `commands`, and that of its `score`.
    pub fn all_commands(&self) -> impl Iterator<Item = &String> {
        self.commands
            .iter()
            .chain(self.score.iter().map(|score| &score.command))
    }
    /// Lays this contract over the defaults. The defaults' lists come first, and this contract's single values win.
    pub fn over(self, defaults: &Self) -> Self {
        fn join<T: Clone + PartialEq>(first: &[T], then: Vec<T>) -> Vec<T> {
            first
                .iter()
                .cloned()
                .chain(then.into_iter().filter(|entry| !first.contains(entry)))
                .collect()
        }
        let join_given = |first: &Option<Vec<String>>, then: Option<Vec<String>>| match first {
            Some(first) => Some(join(first, then.unwrap_or_default())),
            None => then,
        };
        Self {
            required_paths: join(&defaults.required_paths, self.required_paths),
            forbidden_paths: join(&defaults.forbidden_paths, self.forbidden_paths),
            required_output_regex: join(&defaults.required_output_regex, self.required_output_regex),
            forbidden_output_regex: join(&defaults.forbidden_output_regex, self.forbidden_output_regex),
            required_report_regex: join(&defaults.required_report_regex, self.required_report_regex),
            forbidden_report_regex: join(&defaults.forbidden_report_regex, self.forbidden_report_regex),
            min_worker_log_bytes: self.min_worker_log_bytes.or(defaults.min_worker_log_bytes),
            min_report_summary_chars: self.min_report_summary_chars.or(defaults.min_report_summary_chars),
            require_deliverables_evidence: self
                .require_deliverables_evidence
                .or(defaults.require_deliverables_evidence),
            allowed_write_paths: join_given(&defaults.allowed_write_paths, self.allowed_write_paths),
            protected_paths: join_given(&defaults.protected_paths, self.protected_paths),
            forbidden_write_paths: join(&defaults.forbidden_write_paths, self.forbidden_write_paths),
            read_only: self.read_only.or(defaults.read_only),
            require_changes: self.require_changes.or(defaults.require_changes),
            report_schema: self.report_schema.or_else(|| defaults.report_schema.clone()),
            commands: join(&defaults.commands, self.commands),
            allow: join(&defaults.allow, self.allow),
            fails_before: self.fails_before.or(defaults.fails_before),
            held_out: self.held_out.or_else(|| defaults.held_out.clone()),
            review: self.review.or_else(|| defaults.review.clone()),
            score: self.score.or_else(|| defaults.score.clone()),
            skip_if_met: self.skip_if_met.or(defaults.skip_if_met),
            audit_only: self.audit_only.or(defaults.audit_only),
        }
    }

    /// Whether the contract has a clause that only a report can meet.
    pub fn needs_report(&self) -> bool {
        !self.required_report_regex.is_empty()
            || self.min_report_summary_chars.is_some_and(|chars| chars > 0)
            || self.require_deliverables_evidence == Some(true)
            || self.report_schema.is_some()
    }

    /// Whether the contract asks for something to be there. Doing nothing satisfies a contract that only forbids.
    pub fn asks_for_something(&self) -> bool {
        self.needs_report()
            || !self.required_paths.is_empty()
            || !self.required_output_regex.is_empty()
            || self.min_worker_log_bytes.is_some_and(|size| size.0 > 0)
            || !self.commands.is_empty()
    }

    /// Whether the contract is to be checked before the job begins, and could then show that the work is already done.
    pub fn can_skip_if_met(&self) -> bool {
        let needs_a_model = self.needs_report()
            || !self.required_output_regex.is_empty()
            || self.min_worker_log_bytes.is_some_and(|size| size.0 > 0);
        // Held-out tests leave their traces in the tree that the model would then get.
        self.skip_if_met == Some(true)
            && self.held_out.is_none()
            && !needs_a_model
            && (self.checks_files() || !self.forbidden_paths.is_empty())
    }

    /// Whether the contract requires a path or runs a command.
    pub fn checks_files(&self) -> bool {
        !self.required_paths.is_empty() || !self.commands.is_empty()
    }

    /// Whether the contract checks what the job made or said, and not only how much it wrote.
    pub fn checks_the_work(&self) -> bool {
        self.checks_files()
            || self.score.is_some()
            || !self.required_output_regex.is_empty()
            || !self.required_report_regex.is_empty()
            || self.require_deliverables_evidence == Some(true)
            || self.report_schema.is_some()
    }

    /// The parts of its judge that the job may change: those in `allow`, and the tests too if `protectedPaths` is an
    /// empty list.
    pub fn allowed_parts(&self) -> Vec<JudgePart> {
        let mut parts = self.allow.clone();
        if self.protected_paths.as_ref().is_some_and(Vec::is_empty) {
            parts.push(JudgePart::Tests);
        }
        parts
    }

    /// Whether `protectedPaths` names any path.
    pub fn protects(&self) -> bool {
        self.protected_paths.as_ref().is_some_and(|paths| !paths.is_empty())
    }

    /// Whether the contract forbids some writes, by a boundary or by protected paths.
    pub fn limits_writes(&self) -> bool {
        self.has_a_boundary() || self.protects()
    }

    /// Whether the contract limits where the job may write, leaving `protectedPaths` aside.
    pub fn has_a_boundary(&self) -> bool {
        self.allowed_write_paths.is_some() || !self.forbidden_write_paths.is_empty() || self.read_only == Some(true)
    }

    /// Applies `change` to each path and pattern in the contract's lists of paths.
    pub fn change_paths(&mut self, change: impl Fn(&str) -> String) {
        let required = self.required_paths.iter_mut().map(|entry| &mut entry.path);
        let optional = self
            .allowed_write_paths
            .iter_mut()
            .chain(&mut self.protected_paths)
            .flatten();
        for path in required
            .chain(optional)
            .chain(&mut self.forbidden_paths)
            .chain(&mut self.forbidden_write_paths)
        {
            *path = change(path);
        }
    }
}

/// A part of a job's judge, which is whatever decides that its checks pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JudgePart {
    /// Comments and attributes that silence a finding.
    Suppressions,
    /// Tests, with their fixtures and snapshots.
    Tests,
    /// The checking tools' settings, and the scripts that the commands run.
    Settings,
}

/// A review by a second model, for what commands cannot check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `criteria`")]
pub struct ReviewClause {
    /// What the reviewer is to look for.
    pub criteria: String,
    /// The reviewer's model, as provider/id. The default is the manager's model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

/// An entry of `requiredPaths`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RequiredPath {
    /// The path, relative to the job's folder.
    pub path: String,
    /// Whether the path is a file, a folder or a glob. A glob needs one match that passes.
    #[serde(default, rename = "type")]
    pub kind: PathKind,
    /// The least size of the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_bytes: Option<Size>,
    /// Regexes that must each match in the file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_regex: Vec<String>,
    /// Regexes that must not match in the file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forbidden_regex: Vec<String>,
}

/// What a required path names: a file, a folder or a glob.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PathKind {
    #[default]
    File,
    Dir,
    Glob,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it describes to editors what `paths_or_tables` reads")]
enum PathOrTable {
    Path(String),
    Table(RequiredPath),
}

/// Reads `requiredPaths`, whose entries are paths or tables. It is written by hand, because `untagged` would hide a
/// misspelt key behind "matches no variant".
fn paths_or_tables<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<RequiredPath>, D::Error> {
    struct Entry(RequiredPath);
    struct Visitor;

    impl<'de> de::Visitor<'de> for Visitor {
        type Value = RequiredPath;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a file's path, or a table with `path`")
        }

        fn visit_str<E>(self, path: &str) -> Result<RequiredPath, E> {
            Ok(RequiredPath {
                path: path.to_owned(),
                ..RequiredPath::default()
            })
        }

        fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<RequiredPath, A::Error> {
            RequiredPath::deserialize(de::value::MapAccessDeserializer::new(table))
        }
    }

    impl<'de> Deserialize<'de> for Entry {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_any(Visitor).map(Self)
        }
    }

    Ok(Vec::<Entry>::deserialize(from)?
        .into_iter()
        .map(|entry| entry.0)
        .collect())
}
