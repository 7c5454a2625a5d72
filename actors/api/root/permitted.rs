//! The settings that a tool call may change, and in which direction. One that is not listed here stays the user's.

use serde_json::{Value, json};

use crate::{
    model::{Config, ErrorCode, Result},
    settings::{Rule, layered},
};

/// How a tool call may change this key of this table.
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
        | ("queue", "branch" | "base" | "commitTemplate" | "copy" | "checkBatch" | "checkParallel" | "checkRetries")
| ("queue", "prepare" | "setup" | "checks")
        // A contract is the caller's to write.
        | ("acceptanceDefaults", _) => Rule::Any,
        ("sandbox", "enabled") | ("worker", "sweep") | ("queue", "canary") | ("throttle", "shared") => Rule::Only(true),
        ("sandbox", "network") => Rule::NoWider,
        ("worker", "trustProject" | "inPlace") | ("queue", "allowSecrets") => Rule::Only(false),
        // The cost is compared with the limit that holds, which may be the default one.
        ("budget", "cost") => Rule::Any,
        ("budget", "tokens" | "time")
        | ("limits", "cost" | "tokens" | "turns")
        | ("queue", "maxChangedLines" | "maxChangedFiles" | "maxFileSize") => Rule::AtMost,
        ("sandbox", "write" | "read" | "allow") | ("worker", "secrets" | "commandSecrets" | "inheritEnv" | "tools") | ("queue", "allowedPaths") => Rule::Fewer,
        // Each layer adds to this list.
        ("sandbox", "hide") => Rule::Any,
        // An expanded plan keeps no variable's value, so there is nothing to compare.
        ("worker", "env") => Rule::Empty,
        _ => Rule::Unchanged,
    }
}

/// Refuses the first key of these tables, as a plan or a job writes them, that goes beyond its rule.
pub(super) fn check_settings<'a>(
    configured: &Config,
    tables: impl IntoIterator<Item = (&'a str, &'a Value)>,
) -> Result<()> {
    let budget = configured.budget;
    let configured = json!(configured);
    for (table, keys) in tables {
        if table == "budget" && keys.is_object() {
            let asked = layered([&json!({"budget": budget}), &json!({"budget": keys})])?.budget;
            if asked.costs_more_than(&budget) {
                return Err(ErrorCode::Usage.because(format!(
                    "no tool may loosen `budget.cost`, and the user's budget is {}; give a cost within it",
                    budget.in_words()
                )));
            }
        }
        // A value that is not a table is refused later, when the plan is read.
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
    use crate::settings::Settings;

    #[test]
    fn a_key_with_no_rule_is_refused_in_any_table() {
        let config = Settings::new(".").unwrap().config;
        for table in ["sandbox", "worker", "retry", "later"] {
            let refusal = check_settings(&config, [(table, &json!({"later": true}))]).unwrap_err();
            assert!(refusal.message.contains(&format!("`{table}.later`")));
        }
    }
}
