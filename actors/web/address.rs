//! What a request's query asks for, and the links that make such queries.

use std::fmt::{self, Display};

use serde::Deserialize;
use url::form_urlencoded::byte_serialize;

use crate::model::BatchId;

/// The query of a request. Each view reads the parts that it needs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Address {
    /// The key of a project. Left out, the project is the one in which the page was started.
    pub project: Option<u64>,
    pub batch: String,
    pub job: String,
    /// The table of jobs has only those in this state.
    pub state: String,
    /// The table of jobs has only those with this text.
    pub search: String,
    /// The first row of a table, or the first line of a diff.
    pub from: usize,
    /// The key of one of a job's session files.
    pub file: Option<u64>,
    /// A transcript is wanted up to this offset of its file.
    pub before: Option<u64>,
    /// A transcript is wanted from this offset of its file on.
    pub after: Option<u64>,
}

impl Address {
    pub(super) fn batch_id(&self) -> BatchId {
        self.batch.as_str().into()
    }
}

/// A relative link to a view of a batch.
#[derive(Clone, Debug)]
pub(super) struct Link(String);

impl Link {
    pub(super) fn new(view: &str, project: u64, batch: &BatchId) -> Self {
        Self(format!("{view}?project={project}")).with("batch", batch)
    }

    /// Adds one field of an [`Address`]. An empty value is left out.
    pub(super) fn with(mut self, field: &str, value: impl Display) -> Self {
        let encoded: String = byte_serialize(value.to_string().as_bytes()).collect();
        if !encoded.is_empty() {
            self.0 += &format!("&{field}={encoded}");
        }
        self
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
