//! The rules for a model that hands a plan file over, or controls a batch.

use std::{collections::BTreeSet, num::NonZeroUsize, path::PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Invocation, arguments_of, inline::check_jobs};
use crate::{
    model::{
        Config, ErrorCode, Result,
        text::{one_line, printable, some_of},
    },
    plan::{Plan, Settings, for_job},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Start {
    #[serde(alias = "path")]
    plan: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Steering {
    action: String,
    batch: String,
    #[serde(default)]
    ids: Vec<String>,
    text: Option<String>,
    parallel: Option<NonZeroUsize>,
    jobs: Option<Vec<Value>>,
}

/// The question ends with the plan's digest, so asking again shows whether the file is still what was confirmed.
pub(super) fn start(arguments: Map<String, Value>, settings: &Settings) -> Result<Invocation> {
    let path = settings.path(arguments_of::<Start>(arguments)?.plan);
    let plan = Plan::from_file(&path)?;
    let expanded = plan.expand(settings)?;
    let (setup, config) = (&expanded.setup, &expanded.setup.settings);
    for job in &expanded.jobs {
        if let Some(key) = overreach(&settings.config, &for_job(config, job, &setup.flags)?) {
            return Err(ErrorCode::Usage.because(format!(
                "the plan loosens `{key}`, which no tool may do; leave it out, or the user can `pi-actors run` the plan"
            )));
        }
    }
    let budget = [
        config.budget.cost.map(|cost| format!("${cost}")),
        config.budget.tokens.map(|tokens| format!("{tokens} tokens")),
        config.budget.time.map(|time| time.to_string()),
    ];
    let contracts = expanded.jobs.iter().flat_map(|job| &job.acceptance.commands);
    let commands = config.queue.setup.iter().chain(&config.queue.checks).chain(contracts);
    let commands: BTreeSet<_> = commands.chain(setup.watches.iter().flat_map(|watch| &watch.cmd)).collect();
    let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
    let lines = [
        path.display().to_string(),
        format!("Jobs ({}): {}", expanded.jobs.len(), some_of(expanded.jobs.iter().map(|job| &job.id))),
        setup
            .queue
            .as_ref()
            .map_or("They work in the project folder.".into(), |queue| format!("Lands on: {}", queue.branch)),
        format!("Budget: {}", or_none(some_of(budget.into_iter().flatten()))),
        format!("Commands: {}", or_none(some_of(commands.into_iter().map(|command| one_line(command, 80))))),
        format!("Digest: {:016x}", plan.digest()),
    ];
    let confirm = Some(printable(&lines.join("\n")));
    Ok(Invocation { confirm, ..Invocation::of(["run", "--detach", "--", &path.to_string_lossy()]) })
}

/// The first key by which `asked` runs another program than `configured`, may spend more, or is less confined.
fn overreach(configured: &Config, asked: &Config) -> Option<&'static str> {
    fn raises<T: PartialOrd>(configured: Option<T>, asked: Option<T>) -> bool {
        configured.is_some_and(|most| asked.is_none_or(|asked| asked > most))
    }
    let keys = [
        ("worker.command", configured.worker.command != asked.worker.command),
        ("worker.wrapper", configured.worker.wrapper != asked.worker.wrapper),
        ("worker.secrets", !asked.worker.secrets.iter().all(|name| configured.worker.secrets.contains(name))),
        ("sandbox.enabled", configured.sandbox.enabled && !asked.sandbox.enabled),
        ("sandbox.network", !configured.sandbox.network && asked.sandbox.network),
        ("sandbox.write", !asked.sandbox.write.iter().all(|path| configured.sandbox.write.contains(path))),
        ("sandbox.hide", !configured.sandbox.hide.iter().all(|path| asked.sandbox.hide.contains(path))),
        ("budget.cost", raises(configured.budget.cost, asked.budget.cost)),
        ("budget.tokens", raises(configured.budget.tokens, asked.budget.tokens)),
        ("budget.time", raises(configured.budget.time.map(|time| time.0), asked.budget.time.map(|time| time.0))),
        ("limits.cost", raises(configured.limits.cost, asked.limits.cost)),
        ("limits.tokens", raises(configured.limits.tokens, asked.limits.tokens)),
        ("limits.turns", raises(configured.limits.turns, asked.limits.turns)),
    ];
    keys.into_iter().find_map(|(key, is_passed)| is_passed.then_some(key))
}

pub(super) fn control(arguments: Map<String, Value>) -> Result<Invocation> {
    let Steering { action, batch, ids, text, parallel, jobs } = arguments_of(arguments)?;
    let needs = |what: &str| ErrorCode::Usage.because(format!("`{action}` needs {what}"));
    let (batch, ids) = (format!("--batch={batch}"), ids.iter().map(String::as_str));
    let one = || ids.clone().next().filter(|_| ids.len() == 1).ok_or_else(|| needs("one job in `ids`"));
    Ok(match action.as_str() {
        "pause" | "stop" | "start" => Invocation::of(["queue", &batch, &action]),
        "retry" | "recheck" | "rerun" | "unpark" | "next" => {
            Invocation::of(["queue", &batch, &action, "--"].into_iter().chain(ids.clone()))
        }
        "parallel" => {
            Invocation::of(["queue", &batch, &action, &parallel.ok_or_else(|| needs("`parallel`"))?.to_string()])
        }
        "add" => {
            let jobs = jobs.ok_or_else(|| needs("`jobs`"))?;
            check_jobs(
                &jobs,
                &["id", "name", "prompt", "cwd", "after", "afterMode", "kind", "acceptance", "metadata"],
            )?;
            Invocation { input: json!({"jobs": jobs}).to_string(), ..Invocation::of(["queue", &batch, &action, "-"]) }
        }
        "answer" | "steer" => Invocation::of([&action, &batch, "--", one()?, &text.ok_or_else(|| needs("`text`"))?]),
        "cancel" => Invocation::of([&action, &batch, "--", one()?]),
        "undo" if ids.len() == 0 => Invocation::of([action.as_str(), &batch]),
        "undo" => Invocation::of([&action, &batch, "--", one()?]),
        _ => return Err(ErrorCode::Usage.because(format!("there is no action `{action}`"))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hand_over(plan: Value) -> Result<Invocation> {
        let project = tempfile::tempdir().unwrap();
        std::fs::write(project.path().join("plan.json"), plan.to_string()).unwrap();
        let settings = Settings::new(project.path())?.with_toml("budget.cost = 5\nlimits.turns = 20")?;
        start(json!({"plan": "plan.json"}).as_object().unwrap().clone(), &settings)
    }

    #[test]
    fn a_plan_file_may_tighten_a_budget_but_not_loosen_it_or_name_a_program() {
        let jobs = json!([{"prompt": "x"}]);
        let asked = hand_over(json!({"jobs": jobs, "budget": {"cost": 2, "tokens": 900}})).unwrap();
        assert!(asked.confirm.unwrap().contains("Budget: $2, 900 tokens"));
        let loose = [
            ("budget.cost", json!({"jobs": jobs, "budget": {"cost": 5.5}})),
            ("budget.cost", json!({"jobs": jobs, "budget": {"cost": null}})),
            ("worker.command", json!({"jobs": jobs, "worker": {"command": ["sh"]}})),
            ("worker.command", json!({"jobs": [{"prompt": "x", "worker": {"command": ["sh"]}}]})),
            ("worker.wrapper", json!({"jobs": jobs, "worker": {"wrapper": ["env"]}})),
            ("worker.secrets", json!({"jobs": [{"prompt": "x", "worker": {"secrets": ["GH_TOKEN"]}}]})),
            ("sandbox.enabled", json!({"jobs": jobs, "sandbox": {"enabled": false}})),
            ("sandbox.write", json!({"jobs": jobs, "sandbox": {"write": ["~"]}})),
            ("sandbox.hide", json!({"jobs": jobs, "sandbox": {"hide": []}})),
            ("limits.turns", json!({"jobs": [{"prompt": "x", "limits": {"turns": 21}}]})),
        ];
        for (key, plan) in loose {
            assert!(hand_over(plan).unwrap_err().message.contains(key), "{key}");
        }
    }
}
