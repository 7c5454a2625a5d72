//! Finds a row's value by its column's name, in whatever case, and also inside a cell that holds objects.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use super::json;
use crate::plan::file::{Row, Var};

/// The columns that any row of a file has.
#[derive(Debug, Default)]
pub(in crate::plan) struct Columns {
    /// The names as they are written, in the file's order.
    pub names: Vec<String>,
    known: HashSet<String>,
    lists: HashSet<String>,
    /// Columns by their names in lower case, with those inside others, such as `author.login`.
    places: HashMap<String, Place>,
}

/// Where a name's value is found in a row: in a column, or inside the objects of a column's cells.
#[derive(Debug)]
struct Place {
    column: String,
    /// The keys that lead from the cell to the value.
    keys: Vec<String>,
    is_in_a_list: bool,
}

impl Columns {
    /// Records that a row has this column, and whether its value is a list.
    pub(super) fn add(&mut self, name: &str, value: &Var) {
        if !self.known.contains(name) {
            self.known.insert(name.to_owned());
            self.names.push(name.to_owned());
            self.add_inner(name, &[], false);
        }
        if matches!(value, Var::List(_)) && !self.lists.contains(name) {
            self.lists.insert(name.to_owned());
        }
    }

    /// Makes a key inside a column's objects known, as `column.key`.
    pub(super) fn add_inner(&mut self, column: &str, keys: &[String], is_in_a_list: bool) {
        let mut name = column.to_lowercase();
        for key in keys {
            name.push('.');
            name.push_str(&key.to_lowercase());
        }
        let place = self.places.entry(name).or_insert_with(|| Place {
            column: column.to_owned(),
            keys: keys.to_vec(),
            is_in_a_list,
        });
        place.is_in_a_list |= is_in_a_list;
    }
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
            json::collect_at(text, &place.keys, &mut found);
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

pub(super) fn same_but_for_case(one: &str, other: &str) -> bool {
    let lower = |text| str::chars(text).flat_map(char::to_lowercase);
    lower(one).eq(lower(other))
}
