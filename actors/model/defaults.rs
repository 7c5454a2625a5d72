//! The built-in defaults of the settings.

use std::sync::LazyLock;

use serde::de;
use serde_json::Value;

/// The content of `config/default.toml`.
pub static DEFAULTS: LazyLock<Value> =
    LazyLock::new(|| toml::from_str(include_str!("../../config/default.toml")).expect("config/default.toml is TOML"));

/// One table or key of the defaults, for a batch that was stored before it existed.
pub(super) fn built_in<T: de::DeserializeOwned>(key: &str) -> T {
    let value = key.split('.').try_fold(&*DEFAULTS, |table, part| table.get(part));
    value
        .and_then(|value| serde_json::from_value(value.clone()).ok())
        .expect("config/default.toml has the key")
}
