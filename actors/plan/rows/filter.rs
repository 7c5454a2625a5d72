//! Chooses the rows that meet a plan's `where`.

use std::{collections::BTreeSet, fmt};

use serde::Deserialize;

use super::{columns::same_but_for_case, json_text, row::Row};
use crate::model::{
    impl_json_schema,
    text::{did_you_mean, one_line, some_of},
};

/// The keys by which a tracker names an object, such as a label or an author.
const NAMING_KEYS: [&str; 3] = ["name", "login", "title"];

/// One condition on a row: `KEY=VALUE` or `KEY!=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(in crate::plan) struct Condition {
    pub key: String,
    value: String,
    is_negated: bool,
}

impl_json_schema!(Condition, {"type": "string", "pattern": "="});

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let refusal = || format!("`{}` must be KEY=VALUE or KEY!=VALUE", one_line(&written, 100));
        let (left, value) = written.split_once('=').ok_or_else(refusal)?;
        let key = left.strip_suffix('!').unwrap_or(left).trim();
        if key.is_empty() || key.ends_with(['<', '>']) {
            return Err(refusal());
        }
        Ok(Self {
            key: key.to_owned(),
            value: value.trim().to_owned(),
            is_negated: left.ends_with('!'),
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}={}",
            self.key,
            if self.is_negated { "!" } else { "" },
            self.value
        )
    }
}

impl Condition {
    /// Whether the row meets the condition. A list has the value if any of its entries does, and an empty list has the
    /// empty value.
    fn holds_for(&self, row: &Row) -> bool {
        let var = row.value(&self.key);
        let has_the_value = match var.as_ref().map_or(&[][..], |var| var.texts()) {
            [] => self.value.is_empty(),
            texts => texts.iter().any(|text| self.is_the_value(text)),
        };
        has_the_value != self.is_negated
    }

    /// Whether the text is the condition's value, in any case. An object also matches by its `name`, `login` or
    /// `title`.
    fn is_the_value(&self, text: &str) -> bool {
        let mut names = Vec::new();
        if text.starts_with('{') {
            for key in NAMING_KEYS {
                json_text::collect_at(text, &[key.to_owned()], &mut names);
            }
        }
        let mut texts = names.iter().map(String::as_str).chain([text]);
        texts.any(|text| same_but_for_case(text.trim(), &self.value))
    }
}

/// For each row, whether it meets all the conditions. A key that no row has is refused, and so is leaving no row.
pub(in crate::plan) fn rows_that_meet(conditions: &[Condition], rows: &[Row]) -> Result<Vec<bool>, String> {
    let mut meets = vec![true; rows.len()];
    for condition in conditions {
        let Some(first) = rows.first() else {
            return Err("it chooses among the rows of a list, a file or `each`, and there are none".into());
        };
        let key = &condition.key;
        if rows.iter().all(|row| row.value(key).is_none()) {
            let nearest = did_you_mean(key, first.var_names());
            let names = some_of(first.var_names());
            return Err(format!(
                "no row has a column `{key}`{nearest}\n  The columns are: {names}"
            ));
        }
        let mut refused_values = BTreeSet::new();
        for (row, meets) in rows.iter().zip(&mut meets).filter(|(_, meets)| **meets) {
            *meets = condition.holds_for(row);
            if !*meets
                && refused_values.len() < 100
                && let Some(var) = row.value(key)
            {
                refused_values.extend(var.texts().iter().map(|text| format!("`{}`", one_line(text, 40))));
            }
        }
        if !meets.contains(&true) {
            let values = some_of(refused_values);
            return Err(format!(
                "no row is left after `{condition}`\n  The values of `{key}` are: {values}"
            ));
        }
    }
    Ok(meets)
}
