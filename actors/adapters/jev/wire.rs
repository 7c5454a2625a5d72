//! What both ways of asking Jev share: its variables, and the shape of its questions and answers.

use std::{collections::BTreeMap, ffi::OsStr};

use serde_json::{Map, Value};

use crate::process::Environment;

/// The model that answered, and the probability of yes for each question.
pub(super) type Answers = (String, BTreeMap<String, f64>);

/// The value of a variable, unless it is missing or blank.
pub(super) fn variable(environment: &Environment, name: &str) -> Option<String> {
    let value = environment.get(OsStr::new(name))?.to_string_lossy();
    let value = value.trim();
    (!value.is_empty()).then(|| value.to_owned())
}

/// The questions, each with its `type` set to `kind`.
pub(super) fn with_type(mut questions: Map<String, Value>, kind: &str) -> Map<String, Value> {
    for question in questions.values_mut() {
        if let Some(fields) = question.as_object_mut() {
            fields.insert("type".into(), kind.into());
        }
    }
    questions
}

/// The number that each answer has under `key`, by its question's id.
pub(super) fn probabilities(answers: &Value, key: &str) -> BTreeMap<String, f64> {
    let answers = answers.as_object().into_iter().flatten();
    answers
        .filter_map(|(id, answer)| Some((id.clone(), answer[key].as_f64()?)))
        .collect()
}
