//! The settings that a tool call may change, and in which direction. One that is not listed here stays the user's.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Config, ErrorCode, Result, Size, Span};

/// What a tool call may put in place of the configured value.
#[derive(Clone, Copy)]
enum Rule {
    Any,
    /// This side of a switch.
    Only(bool),
    /// A number, a duration or a size that is no larger.
    AtMost,
    /// A list with no further entry.
    Fewer,
    /// A list with every configured entry.
    More,
    /// A table with nothing in it.
    Empty,
    Unchanged,
}

fn rule(table: &str, key: &str) -> Rule {
    match (table, key) {
        ("worker", "model" | "fallback" | "escalate" | "thinking" | "onQuestion")
        | ("limits", "startup" | "providerSilence" | "toolSilence" | "timeout" | "dialog" | "grace")
        | ("limits", "repeats" | "command" | "logSize")
        | ("retry", "maxAttempts" | "retryOn" | "backoffMs" | "fixRounds" | "quotaWait" | "outageWait")
        | ("throttle", "enabled" | "minConcurrency" | "maxConcurrency" | "requestsPerMinute" | "tokensPerMinute")
        | ("throttle", "transientFailureThreshold" | "windowSize" | "giveUpAfter")
        | ("manager", "enabled" | "model")
        | ("recovery", "maxAttempts" | "maxRepairs" | "maxRestarts" | "onCrash")
        | ("queue", "branch" | "base" | "commitTemplate" | "copy" | "checkBatch" | "checkRetries")
| ("queue", "prepare" | "setup" | "checks")
        // A contract is the caller's to write.
        | ("acceptanceDefaults", _) => Rule::Any,
        ("sandbox", "enabled") | ("worker", "sweep") | ("queue", "canary") | ("throttle", "shared") => Rule::Only(true),
        ("sandbox", "network") | ("worker", "trustProject" | "inPlace") | ("queue", "allowSecrets") => Rule::Only(false),
        ("budget", "cost" | "tokens" | "time")
        | ("limits", "cost" | "tokens" | "turns")
        | ("queue", "maxChangedLines" | "maxChangedFiles" | "maxFileSize") => Rule::AtMost,
        ("sandbox", "write") | ("worker", "secrets" | "inheritEnv" | "tools") | ("queue", "allowedPaths") => Rule::Fewer,
        ("sandbox", "hide") => Rule::More,
        // An expanded plan keeps no variable's value, so there is nothing to compare.
        ("worker", "env") => Rule::Empty,
        _ => Rule::Unchanged,
    }
}

impl Rule {
    fn allows(self, configured: &Value, asked: &Value) -> bool {
        let amount = |value: &Value| {
            let (time, size) = (|| Span::deserialize(value).ok(), || Size::deserialize(value).ok());
            value
                .as_f64()
                .or_else(|| Some(time()?.0.as_secs_f64()))
                .or_else(|| Some(size()?.0 as f64))
        };
        match self {
            Self::Any => true,
            Self::Only(side) => *asked == side || asked == configured,
            Self::AtMost => {
                configured.is_null()
                    || amount(asked)
                        .zip(amount(configured))
                        .is_some_and(|(asked, most)| asked <= most)
            }
            Self::Fewer => is_within(asked, configured),
            Self::More => is_within(configured, asked),
            Self::Empty => *asked == json!({}),
            Self::Unchanged => asked == configured,
        }
    }
}

/// In place of a list, `true` and no value stand for everything, and `false` for nothing.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Bool(false), _) | (_, Value::Bool(true) | Value::Null) => true,
        (Value::Array(part), _) => part
            .iter()
            .all(|entry| whole.as_array().is_some_and(|all| all.contains(entry))),
        _ => false,
    }
}

/// Refuses the first key of these tables, as a plan or a job writes them, that goes beyond its rule.
pub(super) fn check_settings<'a>(
    configured: &Config,
    tables: impl IntoIterator<Item = (&'a str, &'a Value)>,
) -> Result<()> {
    let configured = json!(configured);
    for (table, keys) in tables {
        // What is not a table is refused when the plan is read.
        for (key, asked) in keys.as_object().into_iter().flatten() {
            if !rule(table, key).allows(&configured[table][key], asked) {
                return Err(ErrorCode::Usage.because(format!(
                    "no tool may loosen `{table}.{key}`, or set a key that it is not given; leave it out, or the user \
                     can `pi-actors run` the plan"
                )));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Settings;

    #[test]
    fn a_key_with_no_rule_is_refused_in_any_table() {
        let config = Settings::new(".").unwrap().config;
        for table in ["sandbox", "worker", "retry", "later"] {
            let refusal = check_settings(&config, [(table, &json!({"later": true}))]).unwrap_err();
            assert!(refusal.message.contains(&format!("`{table}.later`")));
        }
    }
}
