//! JSON Schemas of the files that people write, made from the types that read them.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{file::PlanFile, parsed::Plan};
use crate::{
    input::watch::Watch,
    model::{Config, DEFAULTS, WatchSpec},
    settings::Settings,
};

impl Plan {
    /// The JSON Schema of a plan file, for editors. [`Plan::expand`] checks more than it can say.
    pub fn schema() -> Value {
        let mut schema = schema_of::<PlanFile>("A pi-actors plan");
        describe_tables(&mut schema, &DEFAULTS);
        describe_tables(&mut schema["properties"]["jobs"]["items"], &DEFAULTS);
        schema
    }
}

impl Settings {
    /// The JSON Schema of a settings file, for editors.
    pub fn schema() -> Value {
        let mut schema = schema_of::<Config>("Settings of pi-actors");
        describe_layer(&mut schema, &DEFAULTS);
        schema["properties"]["$schema"] = json!({"description": "For editors.", "type": "string"});
        schema
    }
}

impl Watch {
    /// The JSON Schema of a watch file, for editors.
    pub fn schema() -> Value {
        schema_of::<WatchSpec>("A pi-actors watch")
    }
}

/// The JSON Schema of a type. It is draft 7 with no references, which the editors of TOML and YAML all understand.
fn schema_of<T: JsonSchema>(title: &str) -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    schema["title"] = title.into();
    schema
}

/// Makes a settings table's schema fit one layer, which may leave out any key. The types themselves describe the
/// settings with every layer applied.
fn describe_layer(schema: &mut Value, defaults: &Value) {
    if let Some(keywords) = schema.as_object_mut() {
        keywords.shift_remove("required");
    }
    describe_tables(schema, defaults);
}

/// Adds each key's default to the schema, and makes the keys of each table optional.
fn describe_tables(schema: &mut Value, defaults: &Value) {
    for (key, default) in defaults.as_object().into_iter().flatten() {
        match schema["properties"].get_mut(key) {
            Some(table) if table.get("properties").is_some() => describe_layer(table, default),
            Some(value) => value["default"] = default.clone(),
            None => {}
        }
    }
}
