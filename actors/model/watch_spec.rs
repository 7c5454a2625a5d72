//! A watch as people write it: in a plan, in the settings, in a file of its own or in a tool call.

use std::{path::PathBuf, time::Duration};

use jiff::{Timestamp, civil, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Error, ErrorCode, Span, written::display_as_json};

/// A watch: what to follow, and what counts as success, failure or trouble.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    default,
    expecting = "a watch: a table with `path` or `cmd`"
)]
pub struct WatchSpec {
    /// The watch's name. It is required in a plan and in the settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// A log to follow, which need not exist yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// A shell command to run on an interval. Its text is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cmd: Option<String>,
    /// A batch to follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// A job to follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The watches of a group, or those that an obligation depends on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
    /// When a group or an obligation is ready: once every member has ended, or once every member has succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_when: Option<ReadyWhen>,
    /// The action that an obligation is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owed: Option<String>,
    /// A regex. A line that matches it means success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ok_pattern: Option<String>,
    /// A regex. A line that matches it means failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_pattern: Option<String>,
    /// What the work is meant to achieve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective: Option<String>,
    /// An episode is raised at this time, or after this duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub deadline_at: Option<When>,
    /// An episode is raised when nothing has changed for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence: Option<Span>,
    /// Success must hold for this long, with no failure, before it counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle: Option<Span>,
    /// The milliseconds from the end of one run of the command to the start of the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_ms: Option<u32>,
    /// The milliseconds that one run of the command may take, from 1000 to 30000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
    /// Whether a classifier reviews the evidence, and whether its opinion raises episodes.
    pub semantic_mode: SemanticMode,
}

impl WatchSpec {
    pub fn kind(&self) -> WatchKind {
        match self {
            Self { path: Some(_), .. } => WatchKind::File,
            Self { cmd: Some(_), .. } => WatchKind::Command,
            Self { owed: Some(_), .. } => WatchKind::Obligation,
            _ if self.members.is_empty() => WatchKind::Run,
            _ => WatchKind::Group,
        }
    }

    /// The time from the end of one look to the next. A file is looked at when it changes.
    pub fn interval(&self) -> Duration {
        let usual = if self.kind() == WatchKind::Command {
            15_000
        } else {
            1000
        };
        Duration::from_millis(self.interval_ms.unwrap_or(usual).into())
    }

    /// How long one run of the watch's command may take.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.unwrap_or(10_000).into())
    }
}

/// What a watch follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WatchKind {
    /// A log.
    File,
    /// A command that is run on an interval.
    Command,
    /// A batch of ours, or one of its jobs.
    Run,
    /// Other watches.
    Group,
    /// An action that is owed once other watches are ready.
    Obligation,
}

/// Whether the members of a group must all have ended, or all have succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReadyWhen {
    Ended,
    Succeeded,
}

/// What a classifier does with the evidence: nothing (`off`), give an opinion that is only shown (`shadow`), or raise
/// episodes (`active`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SemanticMode {
    #[default]
    Off,
    Shadow,
    Active,
}

display_as_json!(WatchKind);

/// A time, or a duration that counts from when it is acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    At(Timestamp),
    After(Span),
}

impl When {
    /// Reads a time or a duration. A date and time with no offset is local.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if let Ok(at) = text.parse::<Timestamp>() {
            return Ok(Self::At(at));
        }
        if let Ok(local) = text.parse::<civil::DateTime>()
            && let Ok(at) = TimeZone::system().to_timestamp(local)
        {
            return Ok(Self::At(at));
        }
        if let Ok(span) = Span::deserialize(Value::from(text)) {
            return Ok(Self::After(span));
        }
        Err(ErrorCode::Usage.because(format!(
            "`{text}` is neither a duration such as \"90m\" nor a time such as \"2031-05-17T18:00:00Z\""
        )))
    }

    /// The time itself, with a duration counted from `now`.
    pub fn counted_from(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(at) => at,
            Self::After(span) => now + span.0,
        }
    }
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::At(at) => at.serialize(to),
            Self::After(span) => span.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for When {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        // TOML hands a date without quotes over as a table of one entry.
        let text = value
            .as_object()
            .and_then(|date| date.values().next())
            .unwrap_or(&value);
        Self::parse(&text.as_str().map_or_else(|| text.to_string(), str::to_owned)).map_err(de::Error::custom)
    }
}
