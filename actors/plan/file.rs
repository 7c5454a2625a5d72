//! The keys of a plan file.

use std::{collections::BTreeMap, fmt, num::NonZeroUsize, path::PathBuf};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use crate::model::{AfterMode, BatchId, Contract, JobId, JobKind};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a table with `jobs`, `matrix` or `each`")]
pub(super) struct PlanFile {
    #[serde(rename = "$schema")]
    _schema: Option<IgnoredAny>,
    pub batch_name: Option<Name>,
    pub concurrency: Option<NonZeroUsize>,
    #[serde(default)]
    pub jobs: Vec<JobEntry>,
    pub matrix: Option<Matrix>,
    #[serde(default)]
    pub each: Vec<String>,
    pub prompt_template: Option<String>,
    pub name_template: Option<String>,
    pub cwd_template: Option<String>,
    pub acceptance_template: Option<Contract>,
    pub metadata_template: Option<Value>,
    pub synthesis: Option<Synthesis>,
    pub parent_batch_id: Option<BatchId>,
    #[serde(default)]
    pub rerun_of_job_ids: Vec<JobId>,
    #[serde(default)]
    pub watches: Vec<crate::model::WatchSpec>,
    worker: Option<Value>,
    limits: Option<Value>,
    budget: Option<Value>,
    retry: Option<Value>,
    throttle: Option<Value>,
    acceptance_defaults: Option<Value>,
    manager: Option<Value>,
    pub queue: Option<Value>,
    recovery: Option<Value>,
}

impl PlanFile {
    /// The plan's layer of the settings.
    pub(super) fn tables(&self) -> Value {
        table([
            ("worker", &self.worker),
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

/// A table of the entries that are there.
pub(super) fn table<const N: usize>(entries: [(&str, &Option<Value>); N]) -> Value {
    entries.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect()
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a job: a table with a `prompt`")]
pub(super) struct JobEntry {
    pub prompt: String,
    pub id: Option<Name>,
    pub name: Option<Name>,
    pub cwd: Option<String>,
    pub acceptance: Option<Box<Contract>>,
    pub metadata: Option<Value>,
    #[serde(default)]
    pub after: Vec<Name>,
    #[serde(default)]
    pub after_mode: AfterMode,
    #[serde(default)]
    pub kind: JobKind,
    pub worker: Option<Value>,
    pub limits: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a row: a table with `id` and `vars`")]
pub(super) struct Row {
    pub id: Option<Name>,
    pub name: Option<Name>,
    pub cwd: Option<String>,
    #[serde(default)]
    pub vars: BTreeMap<String, Var>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Synthesis {
    mode: Option<SynthesisMode>,
    instructions: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SynthesisMode {
    Parent,
    ReportOnly,
}

#[derive(Debug)]
pub(super) enum Matrix {
    Rows(Vec<Row>),
    File(PathBuf),
}

impl<'de> Deserialize<'de> for Matrix {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct RowsOrPath;

        impl<'de> Visitor<'de> for RowsOrPath {
            type Value = Matrix;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of rows, or the path of a JSON file with one")
            }

            fn visit_str<E>(self, path: &str) -> Result<Matrix, E> {
                Ok(Matrix::File(path.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, rows: A) -> Result<Matrix, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(rows)).map(Matrix::Rows)
            }
        }

        from.deserialize_any(RowsOrPath)
    }
}

/// An id or a name, which people also write as a whole number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name(pub String);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Var::deserialize(from)? {
            Var::Text(text) if text.trim().is_empty() => {
                Err(de::Error::custom("it is empty; write something, or leave the key out"))
            }
            Var::Text(text) => Ok(Self(text.trim().to_owned())),
            Var::Decimal(_) | Var::List(_) => Err(de::Error::custom("expected text; put it in quotes")),
        }
    }
}

/// The value of a template's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Var {
    Text(String),
    /// Kept apart because the parser has dropped any trailing zero: `3.10` is `3.1`.
    Decimal(String),
    List(Vec<String>),
}

impl<'de> Deserialize<'de> for Var {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(VarVisitor)
    }
}

struct VarVisitor;

impl<'de> Visitor<'de> for VarVisitor {
    type Value = Var;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, true or false, or a list of those")
    }

    fn visit_str<E>(self, text: &str) -> Result<Var, E> {
        Ok(Var::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Var, E> {
        Ok(Var::Text(value.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Var, E> {
        Ok(Var::Text(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Var, E> {
        Ok(Var::Text(number.to_string()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Var, E> {
        if number.abs() >= 1e15 {
            return Err(E::custom("a number this long loses digits; put it in quotes"));
        }
        Ok(Var::Decimal(format!("{number:?}")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Var, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element()? {
            match entry {
                Var::Text(text) | Var::Decimal(text) => entries.push(text),
                Var::List(_) => return Err(de::Error::custom("a list cannot hold a list")),
            }
        }
        Ok(Var::List(entries))
    }

    /// TOML hands a date over as a table.
    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Var, A::Error> {
        let date = toml::value::Datetime::deserialize(de::value::MapAccessDeserializer::new(table));
        date.map(|date| Var::Text(date.to_string()))
            .map_err(|_: A::Error| de::Error::invalid_type(de::Unexpected::Map, &self))
    }
}
