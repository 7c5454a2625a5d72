//! A row, and how its values are found by name: in whatever case, and also inside a cell that holds objects.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    columns::{Columns, same_but_for_case},
    json_text,
};
use crate::plan::values::{Name, Var};

/// One row: the values with which the templates make one job.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a row: a table with `id` and `vars`")]
pub(in crate::plan) struct Row {
    /// The job's id: 1 to 80 of the characters A-Za-z0-9._-.
    pub id: Option<Name>,
    /// The job's name. It overrides `nameTemplate`.
    pub name: Option<Name>,
    /// The job's folder. It overrides `cwdTemplate`.
    pub cwd: Option<String>,
    /// The values of the templates' placeholders.
    #[serde(default)]
    pub vars: BTreeMap<String, Var>,
    /// The prerequisites of the row's job, as in a job's `after`.
    #[serde(default)]
    pub after: Vec<Name>,
    /// The columns of the file that the row is from, if it is from one.
    #[serde(skip)]
    pub columns: Option<Arc<Columns>>,
}

impl Row {
    /// The variable of this name. In a row from a file, a column that only other rows have is empty.
    pub(in crate::plan) fn var(&self, name: &str) -> Option<Cow<'_, Var>> {
        if let Some(var) = self.var_in_any_case(name) {
            return Some(Cow::Borrowed(var));
        }
        let columns = self.columns.as_ref()?;
        let place = columns.places.get(&name.to_lowercase())?;
        let mut found = Vec::new();
        for text in self.var_in_any_case(&place.column).map_or(&[][..], Var::texts) {
            json_text::collect_at(text, &place.keys, &mut found);
        }
        let is_a_list = place.is_in_a_list || columns.lists.contains(&place.column);
        Some(Cow::Owned(if is_a_list {
            Var::List(found)
        } else {
            Var::Text(found.pop().unwrap_or_default())
        }))
    }

    /// The variable of this name, or else the row's own `id`, `name` or `cwd`.
    pub(in crate::plan) fn value(&self, name: &str) -> Option<Cow<'_, Var>> {
        self.var(name).or_else(|| {
            let own = match name.to_ascii_lowercase().as_str() {
                "id" => &self.id.as_ref()?.0,
                "name" => &self.name.as_ref()?.0,
                "cwd" => self.cwd.as_ref()?,
                _ => return None,
            };
            Some(Cow::Owned(Var::Text(own.clone())))
        })
    }

    /// The names that `var` knows, for a message.
    pub(in crate::plan) fn var_names(&self) -> Vec<&str> {
        let Some(columns) = &self.columns else {
            return self.vars.keys().map(String::as_str).collect();
        };
        let inner = columns.places.iter().filter(|(_, place)| !place.keys.is_empty());
        let mut inner: Vec<_> = inner.map(|(name, _)| name.as_str()).collect();
        inner.sort_unstable();
        columns.names.iter().map(String::as_str).chain(inner).collect()
    }

    fn var_in_any_case(&self, name: &str) -> Option<&Var> {
        self.vars.get(name).or_else(|| {
            let found = self.vars.iter().find(|(other, _)| same_but_for_case(name, other));
            found.map(|(_, var)| var)
        })
    }
}
