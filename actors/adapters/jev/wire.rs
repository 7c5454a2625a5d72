//! What both ways of asking Jev share: its variables, and the shape of its questions and answers.

use std::{collections::BTreeMap, ffi::OsStr};

use serde_json::{Map, Value};

use crate::process::Environment;

/// The model that answered, and the probability of yes for each question.
pub(super) type Answers = (String, BTreeMap<String, f64>);

pub(super) fn variable(environment: &Environment, name: &str) -> Option<String> {
    Some(environment.get(OsStr::new(name))?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn typed(mut questions: Map<String, Value>, kind: &str) -> Map<String, Value> {
    questions
        .values_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|question| _ = question.insert("type".into(), kind.into()));
    questions
}

pub(super) fn probabilities(answers: &Value, key: &str) -> BTreeMap<String, f64> {
    let answers = answers.as_object().into_iter().flatten();
    answers
        .filter_map(|(id, answer)| Some((id.clone(), answer[key].as_f64()?)))
        .collect()
}
