//! What a plan may say, and its author is unlikely to mean.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::text::{did_you_mean, head};

/// Those of JSON Schema whose value is a schema or a list of schemas, and those whose value is a table of schemas.
const HOLDING_SCHEMAS: &str = "items prefixItems additionalItems unevaluatedItems contains additionalProperties \
    unevaluatedProperties propertyNames allOf anyOf oneOf not if then else contentSchema";
const NAMING_SCHEMAS: &str = "properties patternProperties dependentSchemas dependencies definitions $defs";
const OTHER_KEYWORDS: &str = "type enum const required minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength pattern format minItems maxItems uniqueItems minContains maxContains minProperties \
    maxProperties dependentRequired title description default examples deprecated readOnly writeOnly \
    contentEncoding contentMediaType";

/// A warning for each `{key}` that names a variable.
pub(super) fn single_braces(template: &str, is_a_variable: impl Fn(&str) -> bool) -> Vec<String> {
    static BRACED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\$?\{+)([^{}\n]+)\}").expect("a valid regex"));
    let slips = BRACED
        .captures_iter(template)
        .filter(|found| &found[1] == "{" && is_a_variable(&found[2]));
    slips
        .map(|found| {
            format!(
                "`{{{0}}}` stays as it is written; a placeholder is `{{{{{0}}}}}`",
                &found[2]
            )
        })
        .collect()
}

/// JSON Schema ignores a keyword that it does not know, so a misspelt one checks nothing.
pub(super) fn unknown_keywords(schema: &Value, warnings: &mut BTreeSet<String>) {
    let is_in = |list: &str, keyword: &str| list.split_whitespace().any(|known| known == keyword);
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        if is_in(HOLDING_SCHEMAS, keyword) {
            let schemas = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for schema in schemas.iter() {
                unknown_keywords(schema, warnings);
            }
        } else if is_in(NAMING_SCHEMAS, keyword) {
            value
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(_, schema)| unknown_keywords(schema, warnings));
        } else if !is_in(OTHER_KEYWORDS, keyword) && !keyword.starts_with('$') && !keyword.starts_with("x-") {
            let known = [HOLDING_SCHEMAS, NAMING_SCHEMAS, OTHER_KEYWORDS]
                .into_iter()
                .flat_map(str::split_whitespace);
            let (nearest, keyword) = (did_you_mean(keyword, known), head(keyword, 60));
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
        let slips = single_braces("{path} {{path}} ${path} {other} {\"a\": 1}", |key| key == "path");
        assert_eq!(slips, ["`{path}` stays as it is written; a placeholder is `{{path}}`"]);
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
