//! Settings given one at a time, as `--set KEY=VALUE` gives them.

use std::num::NonZeroUsize;

use serde_json::{Value, json};

use super::{layers::check, merging::merge};
use crate::{
    input::source::Fault,
    model::{Error, ErrorCode},
};

/// Settings that win over every file, the plan and its jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct Overrides {
    /// The overridden settings, as one layer.
    pub(crate) table: Value,
    /// The override of a plan's `concurrency`, which is no key of the settings.
    pub(crate) concurrency: Option<NonZeroUsize>,
}

impl Default for Overrides {
    fn default() -> Self {
        Self {
            table: json!({}),
            concurrency: None,
        }
    }
}

impl Overrides {
    /// Sets a key such as `budget.cost`, or `concurrency`. The value is read as JSON where the key takes that, and
    /// otherwise as text.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self, Error> {
        let refusal = |cause: String| ErrorCode::Settings.because(cause);
        let key = key.trim();
        if key == "concurrency" {
            let number = value
                .trim()
                .parse()
                .map_err(|_| refusal(format!("concurrency: `{value}` is not a whole number above 0")))?;
            self.concurrency = Some(number);
            return Ok(self);
        }
        let checked = |value: Value| checked_layer_of_one(key, value);
        let layer = match serde_json::from_str(value) {
            Ok(json) => checked(json).or_else(|fault| checked(json!(value)).map_err(|_| fault)),
            Err(_) => checked(json!(value)),
        };
        merge(&mut self.table, &layer.map_err(|fault| refusal(fault.to_string()))?);
        Ok(self)
    }

    /// Lays later overrides over these.
    pub(crate) fn extend(&mut self, later: &Self) {
        merge(&mut self.table, &later.table);
        self.concurrency = later.concurrency.or(self.concurrency);
    }
}

/// Makes a layer that holds only this value, under a key such as `budget.cost`, and checks it.
fn checked_layer_of_one(key: &str, value: Value) -> Result<Value, Fault> {
    let mut layer = value;
    for name in key.rsplit('.') {
        layer = json!({ name: layer });
    }
    check(&layer)?;
    Ok(layer)
}
