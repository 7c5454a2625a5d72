//! The values that a plan gives its templates, and how they are read from whatever a parser makes of them.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use crate::model::impl_json_schema;

/// An id or a name, which people also write as a whole number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name(pub String);

impl_json_schema!(Name, {"type": ["string", "integer"]});

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Var::deserialize(from)? {
            Var::Text(text) if text.trim().is_empty() => {
                Err(de::Error::custom("it is empty; write something, or leave the key out"))
            }
            Var::Text(text) => Ok(Self(text.trim().to_owned())),
            Var::Decimal(_) | Var::List(_) => Err(de::Error::custom("expected text; put it in quotes")),
        }
    }
}

/// The value of a template's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Var {
    Text(String),
    /// A number whose trailing zeros the parser has dropped, until `typed` has put them back.
    Decimal(String),
    List(Vec<String>),
}

impl_json_schema!(Var, {"type": ["string", "number", "boolean", "array"], "items": {"type": ["string", "number", "boolean"]}});

impl Var {
    /// The entries of a list, or else the one text.
    pub(super) fn texts(&self) -> &[String] {
        match self {
            Self::Text(text) | Self::Decimal(text) => std::slice::from_ref(text),
            Self::List(entries) => entries,
        }
    }

    /// The variables in the form in which a job stores them: each a text or a list of texts.
    pub(super) fn stored(vars: &BTreeMap<String, Self>) -> BTreeMap<String, Value> {
        let value = |var: &Self| match var {
            Self::Text(text) | Self::Decimal(text) => Value::from(text.as_str()),
            Self::List(entries) => entries.as_slice().into(),
        };
        vars.iter().map(|(name, var)| (name.clone(), value(var))).collect()
    }
}

impl<'de> Deserialize<'de> for Var {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(VarVisitor)
    }
}

struct VarVisitor;

impl<'de> Visitor<'de> for VarVisitor {
    type Value = Var;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, true or false, or a list of those")
    }

    fn visit_str<E>(self, text: &str) -> Result<Var, E> {
        Ok(Var::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Var, E> {
        Ok(Var::Text(value.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Var, E> {
        Ok(Var::Text(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Var, E> {
        Ok(Var::Text(number.to_string()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Var, E> {
        if number.abs() >= 1e15 {
            return Err(E::custom("a number this long loses digits; put it in quotes"));
        }
        Ok(Var::Decimal(format!("{number:?}")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Var, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element()? {
            match entry {
                Var::Text(text) | Var::Decimal(text) => entries.push(text),
                Var::List(_) => return Err(de::Error::custom("a list cannot hold a list")),
            }
        }
        Ok(Var::List(entries))
    }

    /// TOML hands a date over as a table.
    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Var, A::Error> {
        let date = toml::value::Datetime::deserialize(de::value::MapAccessDeserializer::new(table));
        date.map(|date| Var::Text(date.to_string()))
            .map_err(|_: A::Error| de::Error::invalid_type(de::Unexpected::Map, &self))
    }
}
