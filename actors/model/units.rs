//! Durations and sizes as people write them, and the time that decisions run on.

use std::{fmt, ops, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::impl_json_schema;

/// A point on a clock that stands still while the supervisor is suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

/// The present time on both clocks. `at` is the wall clock's, for records, and `moment` is for limits and deadlines.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub at: jiff::Timestamp,
    pub moment: Moment,
}

impl ops::Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later))
    }
}

impl ops::Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A duration written as text, such as `"90s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl Span {
    /// The longest span. It is far enough to mean never, and near enough that timers can add it to any instant.
    pub const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl_json_schema!(Span, {"type": "string", "examples": ["90s", "10m", "2h"]});

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let text = value.as_str().unwrap_or_default().trim();
        // To humantime `5M` is five months, which no one who typed it here meant.
        let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|_| {
            de::Error::custom(format!(
                "{value} is not a duration; write one such as \"90s\" or \"10m\""
            ))
        })?;
        Ok(Self(duration.min(Self::LONGEST)))
    }
}

/// A number of bytes, written as a number or as text such as `"64MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Size(pub u64);

impl_json_schema!(Size, {"type": ["integer", "string"], "minimum": 0, "examples": [4096, "64MiB"]});

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let bytes = value
            .as_u64()
            .or_else(|| Some(value.as_str()?.trim().parse::<ByteSize>().ok()?.0));
        bytes
            .map(Self)
            .ok_or_else(|| de::Error::custom(format!("{value} is not a size; write bytes, or text such as \"64MiB\"")))
    }
}
