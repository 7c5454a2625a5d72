//! Finds likely mistakes in a plan: things that it may say, and that its author is unlikely to mean.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{rows::Row, template};
use crate::model::text::{did_you_mean, head, some_of};

/// The keywords of JSON Schema whose value is a schema or a list of schemas.
const HOLDING_SCHEMAS: &str = "items prefixItems additionalItems unevaluatedItems contains additionalProperties \
    unevaluatedProperties propertyNames allOf anyOf oneOf not if then else contentSchema";
/// The keywords of JSON Schema whose value is a table of schemas.
const NAMING_SCHEMAS: &str = "properties patternProperties dependentSchemas dependencies definitions $defs";
/// The keywords of JSON Schema whose value holds no schema.
const OTHER_KEYWORDS: &str = "type enum const required minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength pattern format minItems maxItems uniqueItems minContains maxContains minProperties \
    maxProperties dependentRequired title description default examples deprecated readOnly writeOnly \
    contentEncoding contentMediaType";

/// Refuses a `{key}` that names a variable which the template never fills in. Beside a placeholder, `{id}` is
/// taken for part of a route such as `/users/{id}`.
pub(super) fn refuse_single_braces(text: &str, is_a_variable: impl Fn(&str) -> bool) -> Result<(), String> {
    static BRACED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([$\\]?\{+)([^{}\n]+)\}").expect("a valid regex"));
    let filled: BTreeSet<_> = template::keys(text).into_iter().collect();
    for found in BRACED.captures_iter(text) {
        let key = &found[2];
        let is_meant = filled.contains(key) || key == "id" && !filled.is_empty();
        if &found[1] == "{" && !is_meant && is_a_variable(key) {
            return Err(format!(
                "`{{{key}}}` would not be filled in; write `{{{{{key}}}}}` for the row's value, or `\\{{{key}}}` for that text"
            ));
        }
    }
    Ok(())
}

/// Refuses a prompt that would say nothing of its row, since its `{{id}}` or `{{name}}` is not one of the row's columns
/// and would only be the job's number. `name_keys` are those of the plan's `nameTemplate`.
pub(super) fn refuse_a_bare_number(prompt_keys: &[&str], name_keys: &[&str], row: &Row) -> Result<(), String> {
    let is_from_the_row = |key: &&str| match key.to_ascii_lowercase().as_str() {
        "id" => row.value(key).is_some(),
        "name" => row.value(key).is_some() || name_keys.iter().any(|key| row.var(key).is_some()),
        "batchname" => false,
        _ => true,
    };
    match prompt_keys.iter().find(|key| **key != "batchName") {
        Some(key) if !prompt_keys.iter().any(is_from_the_row) => Err(format!(
            "the row has no `{key}`, so `{{{{{key}}}}}` would only number the job; use one of its columns: {}",
            some_of(row.id.iter().map(|_| "id").chain(row.var_names()))
        )),
        _ => Ok(()),
    }
}

/// Warns of each keyword that JSON Schema does not have. It ignores such a keyword, so a misspelt one checks nothing.
pub(super) fn unknown_keywords(schema: &Value, warnings: &mut BTreeSet<String>) {
    let is_in = |list: &str, keyword: &str| list.split_whitespace().any(|known| known == keyword);
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        if is_in(HOLDING_SCHEMAS, keyword) {
            let schemas = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for schema in schemas.iter() {
                unknown_keywords(schema, warnings);
            }
        } else if is_in(NAMING_SCHEMAS, keyword) {
            for (_, schema) in value.as_object().into_iter().flatten() {
                unknown_keywords(schema, warnings);
            }
        } else if !is_in(OTHER_KEYWORDS, keyword) && !keyword.starts_with('$') && !keyword.starts_with("x-") {
            let known = [HOLDING_SCHEMAS, NAMING_SCHEMAS, OTHER_KEYWORDS]
                .into_iter()
                .flat_map(str::split_whitespace);
            let nearest = did_you_mean(keyword, known);
            let keyword = head(keyword, 60);
            warnings.insert(format!(
                "reportSchema: JSON Schema has no keyword `{keyword}`, so it checks nothing{nearest}"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_variable_in_single_braces_is_a_slip() {
        let is_a_variable = |key: &str| ["path", "id"].contains(&key);
        assert!(
            refuse_single_braces("Fix {path}", is_a_variable)
                .unwrap_err()
                .contains("write `{{path}}`")
        );
        for meant in [
            "${path} {other} {\"a\": 1}",
            "{path} is {{path}}",
            "/users/{id} in {{path}}",
            r"\{path}",
        ] {
            assert_eq!(refuse_single_braces(meant, is_a_variable), Ok(()), "{meant}");
        }
    }

    #[test]
    fn a_misspelt_keyword_is_found_at_any_depth_and_a_propertys_name_is_no_keyword() {
        let schema = serde_json::json!({"properties": {"size": {"items": [{"minimun": 1}], "default": {"x": 1}}}});
        let mut warnings = BTreeSet::new();
        unknown_keywords(&schema, &mut warnings);
        assert!(
            warnings.len() == 1 && warnings.first().unwrap().ends_with("did you mean `minimum`?"),
            "{warnings:?}"
        );
    }
}
