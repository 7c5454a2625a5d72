//! Checks each layer of the settings alone, and reads the merged layers as a [`Config`].

use serde_json::{Value, json};

use super::merging::{merged, table};
use crate::{
    input::{contract, locate::KeyPath, source::Fault},
    model::{Config, DEFAULTS, ErrorCode, JobSpec, Result, template::pieces},
};

/// Checks one layer alone, while a fault can still be traced to its file and line.
pub(crate) fn check(layer: &Value) -> Result<(), Fault> {
    checked_config(merged(&DEFAULTS, [layer])).map(drop)
}

/// The defaults with the layers on top, later over earlier.
pub(crate) fn layered<'a>(layers: impl IntoIterator<Item = &'a Value>) -> Result<Config> {
    let all = merged(&DEFAULTS, layers);
    checked_config(all).map_err(|fault| ErrorCode::Settings.because(format!("the settings are wrong: {fault}")))
}

/// A batch's settings with a job's own tables on top, and the flags on top of those.
pub(crate) fn for_job(batch: &Config, job: &JobSpec, flags: &Value) -> Result<Config> {
    if job.worker.is_none() && job.limits.is_none() {
        return Ok(batch.clone());
    }
    let own_tables = table([("worker", &job.worker), ("limits", &job.limits)]);
    let all = merged(&json!(batch), [&own_tables, flags]);
    checked_config(all).map_err(|fault| ErrorCode::Settings.because(format!("job {}: {fault}", job.id)))
}

/// Reads merged layers strictly, and checks the rules that the types cannot express.
fn checked_config(all: Value) -> Result<Config, Fault> {
    let config: Config = serde_path_to_error::deserialize(all)
        .map_err(|error| Fault::from_serde(error.path(), &error.inner().to_string()))?;
    check_rules(&config)?;
    contract::check(&config.acceptance_defaults).map_err(|fault| fault.under(&KeyPath::of("acceptanceDefaults")))?;
    crate::input::watch::check_all(&config.serve.watches, "serve.watches")?;
    super::service::check(&config)?;
    Ok(config)
}

/// Checks the rules on single values. Each rule is a key, whether its value obeys, and the rule in words.
fn check_rules(config: &Config) -> Result<(), Fault> {
    let Config {
        worker,
        sandbox,
        limits,
        budget,
        retry,
        throttle,
        queue,
        recovery,
        ..
    } = config;
    let positive = |amount: Option<f64>| amount.is_none_or(|amount| amount > 0.0);
    let above_zero = "must be more than 0";
    let some_time = "must be longer than 0s";
    let are_filled = |list: &[String]| {
        list.iter()
            .all(|entry| !entry.trim().is_empty() && !entry.contains('\0'))
    };
    let no_path = "has an entry that is no path";
    let rules = [
        (
            "stateDir",
            !config.state_dir.as_os_str().is_empty(),
            "must name a folder",
        ),
        (
            "worker.command",
            worker.command.first().is_some_and(|program| !program.is_empty()),
            "must name a program",
        ),
        (
            "worker.model",
            worker.model.as_ref().is_none_or(|model| !model.trim().is_empty()),
            "must name a model, or be left out",
        ),
        (
            "worker.fallback",
            are_filled(&worker.fallback),
            "has an entry that names no model",
        ),
        (
            "worker.escalate",
            are_filled(&worker.escalate),
            "has an entry that names no model",
        ),
        ("sandbox.write", are_filled(&sandbox.write), no_path),
        ("sandbox.read", are_filled(&sandbox.read), no_path),
        ("sandbox.hide", are_filled(&sandbox.hide), no_path),
        (
            "sandbox.read",
            !sandbox.read.iter().any(|path| path.contains('*')),
            "takes paths and not patterns; a folder stands for all in it",
        ),
        (
            "sandbox.allow",
            sandbox.allow.iter().filter(|it| it.is_localhost()).count() <= 100,
            "takes at most 100 ports of localhost",
        ),
        (
            "sandbox.write",
            !sandbox.write.iter().any(|path| path.contains('*')),
            "takes paths and not patterns; a folder stands for all in it",
        ),
        (
            "sandbox.hide",
            !sandbox
                .hide
                .iter()
                .any(|path| path.trim().strip_suffix('*').unwrap_or(path).contains('*')),
            "takes a `*` only at the end of a path",
        ),
        ("limits.startup", !limits.startup.0.is_zero(), some_time),
        (
            "limits.providerSilence",
            !limits.provider_silence.0.is_zero(),
            some_time,
        ),
        ("limits.toolSilence", !limits.tool_silence.0.is_zero(), some_time),
        ("limits.timeout", !limits.timeout.0.is_zero(), some_time),
        ("limits.command", !limits.command.0.is_zero(), some_time),
        ("limits.repeats", limits.repeats >= 2, "must be 2 or more"),
        (
            "recovery.maxAttempts",
            recovery.max_attempts <= 5,
            "must be from 0 to 5",
        ),
        (
            "recovery.maxRepairs",
            recovery.max_repairs <= 20,
            "must be from 0 to 20",
        ),
        (
            "recovery.maxRestarts",
            recovery.max_restarts <= 5,
            "must be from 0 to 5",
        ),
        (
            "queue.allowedPaths",
            queue.allowed_paths.as_ref().is_none_or(|paths| !paths.is_empty()),
            "must name a path, or be left out",
        ),
        (
            "queue.commitTemplate",
            queue
                .commit_template
                .as_ref()
                .is_none_or(|text| !text.trim().is_empty() && pieces(text).is_some()),
            "must say something, and close each `{{`",
        ),
        ("limits.cost", positive(limits.cost), above_zero),
        ("budget.cost", positive(budget.cost()), above_zero),
        (
            "budget.time",
            budget.time.is_none_or(|time| !time.0.is_zero()),
            some_time,
        ),
        (
            "retry.backoffMs.multiplier",
            retry.backoff_ms.multiplier >= 1.0,
            "must be 1 or more",
        ),
        (
            "throttle.requestsPerMinute",
            throttle.requests_per_minute.is_none_or(|rate| rate >= 0.001),
            above_zero,
        ),
        ("throttle.giveUpAfter", !throttle.give_up_after.0.is_zero(), some_time),
        (
            "throttle.transientFailureThreshold",
            throttle.transient_failure_threshold > 0.0 && throttle.transient_failure_threshold <= 1.0,
            "must be more than 0 and at most 1",
        ),
        (
            "throttle.maxConcurrency",
            throttle
                .max_concurrency
                .is_none_or(|max| max >= throttle.min_concurrency),
            "must be at least throttle.minConcurrency",
        ),
    ];
    for (key, holds, rule) in rules.into_iter().chain(config.temporal.rules()) {
        if !holds {
            return Err(Fault(KeyPath::of(key), rule.to_owned()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_merge_and_a_list_replaces_the_one_before() {
        let first = json!({"worker": {"command": ["a", "b"], "env": {"Mixed.Case": "1"}}, "budget": {"cost": 2.5}});
        let second = json!({"worker": {"command": ["c"], "env": {"OTHER": "2"}}, "budget": {"cost": null}});
        let config = layered([&first, &second]).unwrap();
        assert_eq!(json!(config.worker.command), json!(["c"]));
        assert_eq!(json!(config.worker.env), json!({"Mixed.Case": "1", "OTHER": "2"}));
        assert_eq!(config.budget.chosen_cost(), None);
    }
}
