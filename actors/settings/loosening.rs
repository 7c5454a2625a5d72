//! Tells whether a new value of a setting allows more than the one before it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{NetworkAccess, Size, Span};

/// What may take the place of a configured value without loosening it.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// Any value is allowed.
    Any,
    /// A switch may only be turned to this side.
    Only(bool),
    /// A number, a duration or a size that is no larger.
    AtMost,
    /// A list with no further entry.
    Fewer,
    /// A value of `sandbox.network` that is no wider.
    NoWider,
    /// A table with nothing in it.
    Empty,
    /// No other value is allowed.
    Unchanged,
}

impl Rule {
    /// Whether `asked` may take the place of `configured` under this rule.
    pub(crate) fn allows(self, configured: &Value, asked: &Value) -> bool {
        match self {
            Self::Any => true,
            Self::Only(side) => *asked == side || asked == configured,
            Self::AtMost => {
                configured.is_null()
                    || amount(asked)
                        .zip(amount(configured))
                        .is_some_and(|(asked, most)| asked <= most)
            }
            Self::Fewer => is_within(asked, configured),
            Self::NoWider => NetworkAccess::deserialize(asked).ok() <= NetworkAccess::deserialize(configured).ok(),
            Self::Empty => *asked == json!({}),
            Self::Unchanged => asked == configured,
        }
    }
}

/// A number, a duration in seconds or a size in bytes, in a form that can be compared.
fn amount(value: &Value) -> Option<f64> {
    if let Some(number) = value.as_f64() {
        return Some(number);
    }
    if let Ok(span) = Span::deserialize(value) {
        return Some(span.0.as_secs_f64());
    }
    let size = Size::deserialize(value).ok()?;
    Some(size.0 as f64)
}

/// Whether the list `part` has no entry that `whole` lacks. In place of a list, `true` and no value stand for
/// everything, and `false` for nothing.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Bool(false), _) | (_, Value::Bool(true) | Value::Null) => true,
        (Value::Array(part), _) => part
            .iter()
            .all(|entry| whole.as_array().is_some_and(|all| all.contains(entry))),
        _ => false,
    }
}
