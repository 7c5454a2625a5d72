//! From files to settings and expanded jobs. Whatever is wrong with the input is found here, before anything starts.

mod addition;
mod contract;
mod each;
mod expand;
mod file;
mod graph;
mod jobs;
mod layers;
mod link;
mod locate;
mod overrides;
mod queue;
mod rerun;
mod schema;
mod secrets;
mod settings;
mod shell;
mod source;
mod strict;
mod template;
mod watch;

use std::{io::Read, path::Path, sync::Arc};

pub use expand::ExpandedPlan;
pub use overrides::Overrides;
#[cfg(feature = "temporal")]
pub(crate) use queue::locate_clone;
pub use rerun::Rerun;
pub use settings::Settings;
pub use watch::Watch;

pub(crate) use graph::{Graph, Node};
pub(crate) use layers::{for_job, layered, merge};
pub(crate) use queue::folder_for_jobs;
pub(crate) use secrets::Secrets;
pub(crate) use watch::{line_pattern, watch_warnings};

use crate::model::{Error, ErrorCode, text::digest};
use file::PlanFile;
use source::{Format, Source};

/// A plan that has been read, and not yet expanded. `docs/plans.md` describes the format.
#[derive(Clone, Debug)]
pub struct Plan {
    source: Arc<Source>,
    file: Arc<PlanFile>,
    overrides: Overrides,
    /// The plan file that this one is, or was made from.
    origin: Option<std::path::PathBuf>,
    key: Option<String>,
    is_rerun: bool,
    /// Makes it a queue, whatever its file says.
    branch: Option<String>,
}

impl Plan {
    /// Reads a TOML, JSON or YAML file, by its extension.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let plan = Self::parse(Source::read(path, Format::of(path)?, ErrorCode::Plan)?)?;
        Ok(Self { origin: std::path::absolute(path).ok(), ..plan })
    }

    /// Reads TOML text.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Self::parse(Source::from_reader("the plan", text.as_bytes(), Format::Toml, ErrorCode::Plan)?)
    }

    /// Reads JSON, from bytes or from a stream.
    pub fn from_json(json: impl Read) -> Result<Self, Error> {
        Self::parse(Source::from_reader("the plan", json, Format::Json, ErrorCode::Plan)?)
    }

    fn parse(source: Source) -> Result<Self, Error> {
        let file = Arc::new(source.parse()?);
        Ok(Self {
            source: Arc::new(source),
            file,
            overrides: Overrides::default(),
            origin: None,
            key: None,
            is_rerun: false,
            branch: None,
        })
    }

    /// Adds settings that win over the plan's and its jobs'.
    #[must_use]
    pub fn with_overrides(mut self, overrides: &Overrides) -> Self {
        self.overrides.extend(overrides);
        self
    }

    /// Makes it a queue that lands on this branch, with or without a `queue` table.
    #[must_use]
    pub fn on_branch(self, branch: impl Into<String>) -> Self {
        Self { branch: Some(branch.into()), ..self }
    }

    /// Makes submitting safe to repeat: the same plan with the same key is the same batch.
    #[must_use]
    pub fn with_idempotency_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The plan as it was written.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    pub(crate) fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    pub(crate) fn digest(&self) -> u64 {
        let flags = digest(format!("{} {:?}", self.overrides.table, self.overrides.concurrency));
        digest(self.text()) ^ flags ^ self.branch.as_ref().map_or(0, digest)
    }
}
