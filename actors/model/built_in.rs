//! The defaults, for records that lack a table.

use serde::de;

/// One table of the defaults, for a batch that was stored before the table existed.
pub(super) fn built_in<T: de::DeserializeOwned>(table: &str) -> T {
    let mut defaults: toml::Table = include_str!("../../config/default.toml").parse().expect("it is TOML");
    defaults.remove(table).and_then(|table| table.try_into().ok()).expect("config/default.toml has the table")
}
