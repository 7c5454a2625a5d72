//! The columns of a file of rows, including the keys inside cells that hold objects.

use std::collections::{HashMap, HashSet};

use crate::plan::values::Var;

/// The columns that any row of a file has.
#[derive(Debug, Default)]
pub(in crate::plan) struct Columns {
    /// The names as they are written, in the file's order.
    pub names: Vec<String>,
    /// The entries of `names` as a set, for looking one up.
    known: HashSet<String>,
    /// The columns in which some row has a list.
    pub(super) lists: HashSet<String>,
    /// Columns by their names in lower case, with those inside others, such as `author.login`.
    pub(super) places: HashMap<String, Place>,
}

/// Where a name's value is found in a row: in a column, or inside the objects of a column's cells.
#[derive(Debug)]
pub(super) struct Place {
    pub column: String,
    /// The keys that lead from the cell to the value.
    pub keys: Vec<String>,
    /// Whether the keys lead through a list, so that there can be several values.
    pub is_in_a_list: bool,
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

pub(super) fn same_but_for_case(one: &str, other: &str) -> bool {
    let lower = |text| str::chars(text).flat_map(char::to_lowercase);
    lower(one).eq(lower(other))
}
