//! Merges layers of settings through the `config` crate.
//!
//! The crate only merges. Layers go in and come out as JSON values, and serde_json then reads the result, because the
//! crate's own reader converts between types: it would round 2.6 to 3 where an integer is wanted.

use config::{ConfigError, Map, Source, ValueKind};
use serde_json::{Value, json};

/// The one key under which the crate is given each layer. It reads a top-level key as a path, and would split it at its
/// dots. It takes the keys further down as they are written.
const ROOT_KEY: &str = "settings";

/// One layer, as a source for the `config` crate.
#[derive(Clone, Debug)]
struct Layer(config::Value);

impl Source for Layer {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, config::Value>, ConfigError> {
        Ok(Map::from([(ROOT_KEY.to_owned(), self.0.clone())]))
    }
}

/// Lays the later layers over the first. Tables merge, and anything else is replaced. A `reportSchema` is replaced too,
/// since a blend of two schemas is one that nobody wrote. `sandbox.hide` adds up, so no layer shows what another hid.
pub(crate) fn merged<'a>(first: &Value, later: impl IntoIterator<Item = &'a Value>) -> Value {
    let mut builder = config::Config::builder().add_source(Layer(to_config_value(first)));
    let mut hidden = Vec::new();
    let mut add_hidden = |layer: &Value| {
        for path in layer["sandbox"]["hide"].as_array().into_iter().flatten() {
            if !hidden.contains(path) {
                hidden.push(path.clone());
            }
        }
    };
    add_hidden(first);
    for layer in later {
        add_hidden(layer);
        if layer.pointer("/acceptanceDefaults/reportSchema").is_some() {
            let without_a_schema = json!({"acceptanceDefaults": {"reportSchema": null}});
            builder = builder.add_source(Layer(to_config_value(&without_a_schema)));
        }
        builder = builder.add_source(Layer(to_config_value(layer)));
    }
    if !hidden.is_empty() {
        builder = builder.add_source(Layer(to_config_value(&json!({"sandbox": {"hide": hidden}}))));
    }
    let config = builder
        .build()
        .expect("a layer is in memory, so collecting it cannot fail");
    config
        .get(ROOT_KEY)
        .expect("what was made of JSON values is a JSON value")
}

/// Lays one table over another, in place, by the rules of [`merged`].
pub(crate) fn merge(base: &mut Value, over: &Value) {
    *base = merged(base, [over]);
}

/// Converts a value without loss. The crate's own `Deserialize` refuses a whole number above `i64::MAX`.
fn to_config_value(value: &Value) -> config::Value {
    let kind = match value {
        Value::Null => ValueKind::Nil,
        Value::Bool(flag) => ValueKind::Boolean(*flag),
        Value::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(whole), _) => ValueKind::U64(whole),
            (None, Some(negative)) => ValueKind::I64(negative),
            (None, None) => number.as_f64().into(),
        },
        Value::String(text) => ValueKind::String(text.clone()),
        Value::Array(list) => ValueKind::Array(list.iter().map(to_config_value).collect()),
        Value::Object(table) => ValueKind::Table(
            table
                .iter()
                .map(|(key, value)| (key.clone(), to_config_value(value)))
                .collect(),
        ),
    };
    config::Value::new(None, kind)
}

/// Builds a table from those of the entries that have a value.
pub(crate) fn table<const N: usize>(entries: [(&str, &Option<Value>); N]) -> Value {
    entries
        .into_iter()
        .filter_map(|(key, value)| Some((key, value.clone()?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_case_their_dots_and_their_order() {
        let first = json!({"z.Top": 1, "env": {"Path": "a", "a.b": "b"}});
        let second = json!({"list[0]": 2, "env": {"PATH": "c", "a": "d", "": "e"}});
        let expected = r#"{"z.Top":1,"env":{"Path":"a","a.b":"b","PATH":"c","a":"d","":"e"},"list[0]":2}"#;
        assert_eq!(merged(&first, [&second]).to_string(), expected);
    }

    #[test]
    fn no_value_changes_its_type() {
        let layer = json!({
            "fraction": 2.6, "round": 2.0, "largest": u64::MAX, "smallest": i64::MIN, "digits": "2", "word": "true",
            "nothing": null, "table": {}, "list": [[], {"a.B": false}],
        });
        assert_eq!(merged(&json!({}), [&layer]).to_string(), layer.to_string());
    }

    #[test]
    fn a_report_schema_is_replaced_whole_and_only_by_another() {
        let contract = |contract: Value| json!({"acceptanceDefaults": contract});
        let first = contract(json!({"reportSchema": {"required": ["a"], "properties": {"a": {}}}, "readOnly": true}));
        let second = contract(json!({"reportSchema": {"properties": {"b": {}}}}));
        let third = contract(json!({"readOnly": false}));
        let expected = contract(json!({"reportSchema": {"properties": {"b": {}}}, "readOnly": false}));
        assert_eq!(merged(&first, [&second, &third]), expected);
    }
}
