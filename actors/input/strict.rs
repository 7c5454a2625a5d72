//! Reads settings tables without the two losses that `serde_json::Value` takes silently: a key written twice, and a
//! number such as `nan`, which it reads as null, and so as no limit.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Number, Value};

/// A JSON value that was read with no key written twice and no number that is not finite.
pub(crate) struct StrictValue(pub Value);

/// Reads an optional settings table strictly. It is for `deserialize_with`.
pub(crate) fn table<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Ok(Option::<StrictValue>::deserialize(from)?.map(|StrictValue(value)| value))
}

impl<'de> Deserialize<'de> for StrictValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(StrictVisitor).map(Self)
    }
}

struct StrictVisitor;

/// Writes the `visit_` methods of the scalars that need no check.
macro_rules! as_they_are {
    ($($visit:ident $kind:ty),+) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )+};
}

impl<'de> Visitor<'de> for StrictVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting")
    }

    as_they_are!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Value, E> {
        Number::from_f64(number)
            .map(Value::Number)
            .ok_or_else(|| E::custom("expected a finite number"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(StrictValue(value)) = list.next_element::<StrictValue>()? {
            entries.push(value);
        }
        Ok(Value::Array(entries))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = Map::new();
        while let Some((key, StrictValue(value))) = entries.next_entry::<String, _>()? {
            if table.insert(key.clone(), value).is_some() {
                return Err(Error::custom(format!("the key `{key}` is written twice")));
            }
        }
        Ok(table.into())
    }
}

#[cfg(test)]
mod tests {
    use crate::{plan::Plan, settings::Settings};

    #[test]
    fn a_budget_is_never_lost_silently() {
        let json = |text: &str| Plan::from_json(text.as_bytes()).unwrap_err().message;
        assert!(json(r#"{"budget": {"cost": 1, "cost": 900}}"#).contains("`cost` is written twice"));
        assert!(json(r#"{"jobs": [{"prompt": "x", "limits": {"turns": 1, "turns": 2}}]}"#).contains("twice"));
        assert!(
            Plan::from_toml("budget.cost = nan")
                .unwrap_err()
                .message
                .contains("budget.cost: expected a finite")
        );
        assert!(
            Settings::new(".")
                .unwrap()
                .with_toml("limits.cost = inf")
                .unwrap_err()
                .message
                .contains("finite")
        );
    }
}
