//! The JSON Schema of a tool's `acceptance`, made from the type that reads it.

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use crate::model::Contract;

/// The schema of a contract, with this description, in a form that every provider takes.
pub(super) fn contract_schema(description: &str) -> Value {
    // Not every provider follows a `$ref`.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    let mut schema = generator.into_root_schema_for::<Contract>();
    schema.insert("description".into(), description.into());
    schema.to_value()
}

/// Reduces a schema to what every provider takes: one type for each value, and none of the hints for editors.
fn simplify(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| !["$schema", "title", "format", "default", "examples"].contains(&keyword.as_str()));
    if !keywords.contains_key("anyOf") {
        let kind = keywords.entry("type").or_insert("object".into());
        if let Some(first) = kind.get(0) {
            *kind = first.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_takes_a_contract_and_refuses_a_misspelt_key() {
        let fits = |contract| jsonschema::is_valid(&contract_schema(""), &contract);
        let paths = json!(["a.md", {"path": "b", "type": "dir", "minBytes": 1}]);
        assert!(fits(
            json!({"requiredPaths": paths, "readOnly": true, "reportSchema": {"type": "array"}})
        ));
        assert!(!fits(json!({"requiredPath": ["a.md"]})));
        assert!(!fits(json!({"requiredPaths": [{"path": "b", "type": "pipe"}]})));
    }

    #[test]
    fn it_has_no_reference_and_no_choice_of_types() {
        let schema = contract_schema("").to_string();
        for part in ["$ref", "$schema", r#""format""#, r#""type":["#, r#""null""#] {
            assert!(!schema.contains(part), "{part} in {schema}");
        }
    }
}
