//! The defaults, for records that lack a table or a key.

use std::sync::LazyLock;

use serde::de;

static DEFAULTS: LazyLock<toml::Value> =
    LazyLock::new(|| toml::from_str(include_str!("../../config/default.toml")).expect("it is TOML"));

/// One table or key of the defaults, for a batch that was stored before it existed.
pub(super) fn built_in<T: de::DeserializeOwned>(key: &str) -> T {
    let value = key.split('.').try_fold(&*DEFAULTS, |table, part| table.get(part));
    value.and_then(|value| value.clone().try_into().ok()).expect("config/default.toml has the key")
}
