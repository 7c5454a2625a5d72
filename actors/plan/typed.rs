//! Gives a plan's own rows their values as they were typed. A parser reads `3.10` as 3.1, and `0x1F` as 31.

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    file::{Matrix, PlanFile},
    rows::{Row, json_text},
    values::{Name, Var},
};
use crate::{
    input::{
        source::{Format, Source},
        yaml,
    },
    model::Result,
};

/// The keys of a plan whose values are sentences, and so may well hold a `#`.
const PROSE: [&str; 6] = [
    "prompt",
    "promptTemplate",
    "name",
    "nameTemplate",
    "criteria",
    "instructions",
];

/// Puts back the ids and values of the plan's rows as they were typed. It also refuses a sentence that a YAML comment
/// has cut short.
pub(super) fn restore(plan: &mut PlanFile, source: &Source) -> Result<()> {
    let rows = match &mut plan.matrix {
        Some(Matrix::Rows(rows)) => &mut rows[..],
        _ => &mut [],
    };
    let mut vars = rows.iter().flat_map(|row| row.vars.values());
    match source.format {
        Format::Toml if !rows.is_empty() => restore_from_toml(rows, &source.text),
        // JSON has only one way to write a whole number.
        Format::Json if vars.any(|var| !matches!(var, Var::Text(_))) => restore_from_json(rows, &source.text),
        Format::Yaml if !rows.is_empty() || source.text.contains(" #") => {
            let is_prose = |keys: &[String]| {
                keys.last().is_some_and(|key| PROSE.contains(&key.as_str())) || keys.iter().any(|key| key == "vars")
            };
            let json = yaml::to_json(&source.text, is_prose);
            restore_from_json(rows, &json.map_err(|fault| source.error_at(fault.line, fault.cause))?);
        }
        _ => {}
    }
    Ok(())
}

/// Reads each row's id and variables again from the plan's JSON text.
fn restore_from_json(rows: &mut [Row], plan: &str) {
    let mut keys = json_text::members(plan).into_iter().flatten();
    let written = keys.find(|member| member.key == "matrix");
    let written = written
        .and_then(|matrix| json_text::items(matrix.json))
        .unwrap_or_default();
    for (row, written) in rows.iter_mut().zip(written) {
        for member in json_text::members(written).into_iter().flatten() {
            if member.key == "id" {
                restore_id(row, json_text::var(member.json));
            } else if member.key == "vars" {
                for var in json_text::members(member.json).into_iter().flatten() {
                    row.vars.insert(var.key, json_text::var(var.json));
                }
            }
        }
    }
}

/// Reads each row's id and variables again from the plan's TOML text.
fn restore_from_toml(rows: &mut [Row], plan: &str) {
    let text = |value: &Spanned<DeValue<'_>>| value.get_ref().as_str().unwrap_or(&plan[value.span()]).to_owned();
    let Ok(document) = DeTable::parse(plan) else { return };
    let Some(DeValue::Array(written)) = document.get_ref().get("matrix").map(Spanned::get_ref) else {
        return;
    };
    for (row, written) in rows.iter_mut().zip(written.iter()) {
        if let Some(id) = written.get_ref().get("id") {
            restore_id(row, Var::Text(text(id)));
        }
        let Some(DeValue::Table(vars)) = written.get_ref().get("vars").map(Spanned::get_ref) else {
            continue;
        };
        for (name, value) in vars {
            let typed = match value.get_ref() {
                DeValue::Array(entries) => Var::List(entries.iter().map(text).collect()),
                _ => Var::Text(text(value)),
            };
            row.vars.insert(name.get_ref().to_string(), typed);
        }
    }
}

fn restore_id(row: &mut Row, typed: Var) {
    if let (Some(Name(id)), Var::Text(typed)) = (&mut row.id, typed) {
        typed.trim().clone_into(id);
    }
}
