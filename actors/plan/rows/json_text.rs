//! Takes JSON apart as text, so that a number stays as it is written and keys keep their order.

use std::{collections::HashSet, fmt};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::plan::values::Var;

/// A key of an object, and the JSON text of its value.
pub(in crate::plan) struct Member<'a> {
    pub key: String,
    pub json: &'a str,
}

/// An object's members in their order, with those that YAML's `<<` merges in. `None` for any other value.
pub(in crate::plan) fn members(json: &str) -> Option<Vec<Member<'_>>> {
    let mut all = written_members(json)?;
    let mut keys = HashSet::new();
    let mut merged = all.iter().position(|member| member.key == "<<");
    // The limit ends a chain of merges that a file could make as long as it likes.
    for _ in 0..16 {
        let Some(place) = merged else { break };
        let source = all.remove(place).json;
        keys.extend(all.iter().map(|member| member.key.clone()));
        for object in items(source).unwrap_or(vec![source]) {
            let more = written_members(object).into_iter().flatten();
            all.extend(more.filter(|member| member.key == "<<" || keys.insert(member.key.clone())));
        }
        merged = all.iter().position(|member| member.key == "<<");
    }
    Some(all)
}

/// An object's members as they are written, with no merging. `None` for any other value.
fn written_members(json: &str) -> Option<Vec<Member<'_>>> {
    struct InOrder;

    impl<'de> Visitor<'de> for InOrder {
        type Value = Vec<Member<'de>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((key, value)) = entries.next_entry::<String, &RawValue>()? {
                members.push(Member { key, json: value.get() });
            }
            Ok(members)
        }
    }

    if !json.trim_start().starts_with('{') {
        return None;
    }
    serde_json::Deserializer::from_str(json).deserialize_map(InOrder).ok()
}

/// The JSON text of a list's items. `None` for any other value.
pub(in crate::plan) fn items(json: &str) -> Option<Vec<&str>> {
    if !json.starts_with('[') {
        return None;
    }
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

/// A value as a variable: a list stays a list, `null` is empty, and an object is its JSON text.
pub(in crate::plan) fn var(json: &str) -> Var {
    match items(json) {
        Some(items) => Var::List(items.into_iter().map(text).collect()),
        None => Var::Text(text(json)),
    }
}

/// A JSON value as text: a string without its quotes, `null` as nothing, and anything else as it is written.
pub(super) fn text(json: &str) -> String {
    match json {
        "null" => String::new(),
        _ if json.starts_with('"') => serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
        _ => json.to_owned(),
    }
}

/// Adds to `found` each value that these keys lead to, through objects and lists of objects.
pub(super) fn collect_at(object: &str, keys: &[String], found: &mut Vec<String>) {
    let [key, rest @ ..] = keys else { return };
    for member in members(object).into_iter().flatten() {
        if member.key != *key {
            continue;
        }
        for item in items(member.json).unwrap_or(vec![member.json]) {
            if rest.is_empty() {
                found.push(text(item));
            } else {
                collect_at(item, rest, found);
            }
        }
    }
}
