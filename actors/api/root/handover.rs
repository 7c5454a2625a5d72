//! The rules for a model that hands a plan over, or controls a batch.

use std::{collections::BTreeSet, num::NonZeroUsize, path::PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    inline::{check_jobs, give_model_to_worker},
    invocation::Invocation,
    new_commands,
    permitted::check_settings,
};
use crate::{
    api::client::Client,
    model::{
        ErrorCode, Result,
        text::{one_line, printable, some_of},
    },
    plan::{ExpandedPlan, Plan},
    serve::arguments_of,
    settings::Settings,
};

/// The keys that a job may have when a model adds it to a batch.
const ADDED_JOB_KEYS: &[&str] = &[
    "id",
    "name",
    "prompt",
    "cwd",
    "after",
    "afterMode",
    "kind",
    "acceptance",
    "metadata",
    "model",
    "bestOf",
    "pick",
];

/// The arguments of the tool `queue_start`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartArguments {
    /// A path, or the plan itself.
    plan: Value,
    /// How many jobs run before the batch pauses with an estimate of the rest.
    pilot: Option<NonZeroUsize>,
}

/// The arguments of the tool `queue_control`. Each action uses only some of them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ControlArguments {
    action: String,
    batch: String,
    #[serde(default)]
    ids: Vec<String>,
    /// The answer, the steering message, the revision, the reason for a rejection, or a pull request's title.
    text: Option<String>,
    /// For `retry`, the kinds of failure whose jobs run again.
    #[serde(default)]
    kinds: Vec<String>,
    parallel: Option<NonZeroUsize>,
    jobs: Option<Vec<Value>>,
    /// For `amend`, the path of the plan.
    plan: Option<String>,
    /// For `export` and `import`, the path of the archive.
    file: Option<String>,
}

/// The command for `queue_start`, with the question that the user must confirm. The question ends with the plan's
/// digest, so asking again shows whether the file is still what was confirmed.
pub(super) fn start(arguments: Map<String, Value>, settings: &Settings) -> Result<Invocation> {
    let StartArguments { plan, pilot } = arguments_of(arguments.into())?;
    let (plan, path) = read_plan(plan, settings)?;
    let expanded = plan.expand(settings)?;

    let setup = &expanded.setup;
    let config = &setup.settings;
    let of_the_plan = setup
        .plan_tables
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, table)| (name.as_str(), table));
    let of_jobs = expanded
        .jobs
        .iter()
        .flat_map(|job| [("worker", &job.worker), ("limits", &job.limits)]);
    let of_jobs = of_jobs.filter_map(|(name, table)| Some((name, table.as_ref()?)));
    check_settings(&settings.config, of_the_plan.chain(of_jobs))?;

    let commands = commands_of(&expanded);
    let mut commands = some_of(commands.into_iter().map(|command| one_line(command, 80)));
    if commands.is_empty() {
        commands = "none".into();
    }
    let in_the_checkout = if setup.is_in_place() {
        "They work in your checkout."
    } else {
        "Lands in: your checkout"
    };
    let lines = [
        path.as_ref()
            .map_or("A plan that the model wrote".into(), |path| path.display().to_string()),
        format!(
            "Jobs ({}): {}",
            expanded.jobs.len(),
            some_of(expanded.jobs.iter().map(|job| &job.id))
        ),
        setup
            .queue
            .as_ref()
            .map_or(in_the_checkout.into(), |queue| format!("Lands on: {}", queue.branch)),
        format!("Attempts for one job: up to {}", expanded.most_attempts()),
        format!("Budget: {}", config.budget.in_words()),
        format!("Commands: {commands}"),
        format!("Digest: {:016x}", plan.digest()),
    ];
    let confirm = Some(printable(&lines.join("\n")));

    let input = if path.is_none() {
        plan.text().to_owned()
    } else {
        String::new()
    };
    let pilot = pilot.map(|jobs| format!("--pilot={jobs}"));
    let path = path.unwrap_or("-".into());
    let words = ["run", "--detach"].into_iter().chain(pilot.as_deref());
    Ok(Invocation {
        confirm,
        input,
        ..Invocation::of(words.chain(["--", &path.to_string_lossy()]))
    })
}

/// Reads the `plan` argument. Returns the plan, and its file if the argument is a path.
fn read_plan(argument: Value, settings: &Settings) -> Result<(Plan, Option<PathBuf>)> {
    // Some models write an object as text.
    let parsed = argument
        .as_str()
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    match parsed.filter(Value::is_object).unwrap_or(argument) {
        Value::String(path) => Ok((Plan::from_file(settings.path(&path))?, Some(settings.path(path)))),
        Value::Object(mut written) => {
            written.entry("queue").or_insert(json!({}));
            Ok((Plan::from_json(json!(written).to_string().as_bytes())?, None))
        }
        _ => Err(ErrorCode::Usage.because("`plan` is a path, or the plan as an object")),
    }
}

/// Every command that the plan can run, for the user to confirm.
fn commands_of(expanded: &ExpandedPlan) -> BTreeSet<&String> {
    let setup = &expanded.setup;
    let config = &setup.settings;
    let contracts = expanded
        .jobs
        .iter()
        .map(|job| &job.acceptance)
        .chain(setup.rows.iter().flat_map(|rows| &rows.acceptance))
        .chain(setup.findings.iter().flat_map(|goal| &goal.templates.acceptance))
        .chain([&config.acceptance_defaults]);

    let mut commands: BTreeSet<&String> = BTreeSet::new();
    for contract in contracts {
        commands.extend(contract.all_commands());
    }
    commands.extend(config.queue.prepare.iter());
    commands.extend(config.queue.setup.iter());
    commands.extend(config.queue.checks.iter());
    commands.extend(setup.findings.iter().flat_map(|goal| &goal.autofix));
    commands.extend(setup.watches.iter().flat_map(|watch| &watch.cmd));
    commands
}

/// The command for `queue_control`, with a question for the user if the action needs one.
pub(super) fn control(arguments: Map<String, Value>, client: &Client) -> Result<Invocation> {
    let ControlArguments {
        action,
        batch,
        ids,
        text,
        kinds,
        parallel,
        jobs,
        plan,
        file,
    } = arguments_of(arguments.into())?;
    let needs = |what: &str| ErrorCode::Usage.because(format!("`{action}` needs {what}"));
    let batch_name = batch.clone();
    let batch = format!("--batch={batch}");
    let ids = ids.iter().map(String::as_str);
    let only_id = || match ids.clone().next() {
        Some(id) if ids.len() == 1 => Ok(id),
        _ => Err(needs("one job in `ids`")),
    };

    Ok(match action.as_str() {
        "pause" | "stop" | "start" | "sync" => Invocation::of(["queue", &batch, &action]),
        "retry" if !kinds.is_empty() => {
            let kinds = format!("--kind={}", kinds.join(","));
            Invocation::of(["queue", &batch, &action, &kinds, "--"].into_iter().chain(ids.clone()))
        }
        "retry" | "recheck" | "rerun" | "unpark" | "next" => {
            Invocation::of(["queue", &batch, &action, "--"].into_iter().chain(ids.clone()))
        }
        "parallel" => Invocation::of([
            "queue",
            &batch,
            &action,
            &parallel.ok_or_else(|| needs("`parallel`"))?.to_string(),
        ]),
        "add" => {
            let mut jobs = jobs.ok_or_else(|| needs("`jobs`"))?;
            check_jobs(&jobs, ADDED_JOB_KEYS)?;
            for job in &mut jobs {
                give_model_to_worker(job);
            }
            let input = json!({"jobs": jobs}).to_string();
            Invocation {
                confirm: new_commands::question_for_adding(&Plan::from_json(input.as_bytes())?, client, &batch_name)?,
                input,
                ..Invocation::of(["queue", &batch, &action, "-"])
            }
        }
        "steer" if ids.len() == 0 => {
            let all = format!("--all={}", text.ok_or_else(|| needs("`text`"))?);
            Invocation::of([action.as_str(), &batch, &all])
        }
        "answer" | "steer" => {
            Invocation::of([&action, &batch, "--", only_id()?, &text.ok_or_else(|| needs("`text`"))?])
        }
        "apply" | "reject" if ids.len() == 0 => return Err(needs("jobs in `ids`")),
        "accept" | "apply" => Invocation::of([action.as_str(), &batch, "--"].into_iter().chain(ids.clone())),
        "amend" => {
            let path = plan.ok_or_else(|| needs("`plan`"))?;
            let plan = Plan::from_file(client.settings.path(&path))?;
            Invocation {
                confirm: new_commands::question_for_amending(&plan, client, &batch_name)?,
                ..Invocation::of(["queue", &batch, &action, "--", &path])
            }
        }
        "cancel" => Invocation::of([&action, &batch, "--", only_id()?]),
        "reject" => {
            let why = text.map(|why| format!("--why={why}"));
            let options = [action.as_str(), &batch].into_iter().chain(why.as_deref());
            Invocation::of(options.chain(["--"]).chain(ids.clone()))
        }
        "undo" | "diff" if ids.len() == 0 => Invocation::of([action.as_str(), &batch]),
        "results" => Invocation::of([action.as_str(), &batch, "--format=md"]),
        "revise" => {
            let text = text.ok_or_else(|| needs("`text`"))?;
            Invocation::of(
                [action.as_str(), &batch, "--"]
                    .into_iter()
                    .chain(ids.clone())
                    .chain([text.as_str()]),
            )
        }
        "publish" => {
            let title = text.map(|title| format!("--title={title}"));
            Invocation {
                confirm: Some("It pushes the queue's branch, and opens or updates its pull request.".into()),
                ..Invocation::of([action.as_str(), &batch].into_iter().chain(title.as_deref()))
            }
        }
        "export" => Invocation::of([&action, &batch, "--", &file.ok_or_else(|| needs("`file`"))?]),
        "import" => {
            let file = file.ok_or_else(|| needs("`file`"))?;
            let confirm = Some(format!(
                "Resuming the batch in {} runs its commands, under its settings.",
                one_line(&file, 400)
            ));
            Invocation {
                confirm,
                ..Invocation::of([&action, "--", &file])
            }
        }
        "undo" | "diff" => Invocation::of([&action, &batch, "--", only_id()?]),
        _ => return Err(ErrorCode::Usage.because(format!("there is no action `{action}`"))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hand_over_under(settings: &str, plan: Value) -> Result<Invocation> {
        let project = tempfile::tempdir().unwrap();
        std::fs::write(project.path().join("plan.json"), plan.to_string()).unwrap();
        let settings = Settings::new(project.path())?.with_toml(settings)?;
        start(json!({"plan": "plan.json"}).as_object().unwrap().clone(), &settings)
    }

    fn hand_over(plan: Value) -> Result<Invocation> {
        hand_over_under("budget.cost = 5\nlimits.turns = 20", plan)
    }

    const STRICT: &str = r#"
        worker = { inheritEnv = ["A", "B"], env = { MODE = "safe" }, tools = ["read", "bash"] }
        sandbox.network = false
        budget.time = "1h"
    "#;

    #[test]
    fn neither_a_plan_nor_a_job_may_widen_what_a_worker_gets() {
        let loose = [
            ("env", json!({"NODE_OPTIONS": "--require x"})),
            ("env", json!({"MODE": "other"})),
            ("inheritEnv", json!(true)),
            ("inheritEnv", json!(["A", "C"])),
            ("trustProject", json!(true)),
            ("sweep", json!(false)),
            ("tools", json!(["write"])),
        ];
        for (key, value) in loose {
            let worker = json!({key: value});
            let of_the_plan = json!({"jobs": [{"prompt": "x"}], "worker": worker});
            for plan in [of_the_plan, json!({"jobs": [{"prompt": "x", "worker": worker}]})] {
                assert!(
                    hand_over_under(STRICT, plan)
                        .unwrap_err()
                        .message
                        .contains(&format!("`worker.{key}`"))
                );
            }
        }
    }

    #[test]
    fn a_plan_may_tighten_and_repeat_the_settings_and_choose_how_its_work_is_done() {
        let plan = |time: &str, network: bool| {
            json!({
                "jobs": [{"prompt": "x", "worker": {"inheritEnv": false}, "limits": {"timeout": "9h"}}],
                "worker": {"command": ["pi"], "model": "p/m", "inheritEnv": ["B"], "tools": ["read"], "sweep": true},
                "sandbox": {"enabled": true, "network": network},
                "budget": {"time": time},
                "retry": {"maxAttempts": 5, "backoffMs": {"initial": 1}},
            })
        };
        assert!(
            hand_over_under(STRICT, plan("59m", false))
                .unwrap()
                .confirm
                .unwrap()
                .contains("Budget: 59m")
        );
        assert!(
            hand_over_under(STRICT, plan("61m", false))
                .unwrap_err()
                .message
                .contains("`budget.time`")
        );
        assert!(
            hand_over_under(STRICT, plan("59m", true))
                .unwrap_err()
                .message
                .contains("`sandbox.network`")
        );
    }

    #[test]
    fn a_plan_file_may_tighten_a_budget_but_not_loosen_it_or_name_a_program() {
        let jobs = json!([{"prompt": "x"}]);
        let asked = hand_over(json!({"jobs": jobs, "budget": {"cost": 2, "tokens": 900}})).unwrap();
        assert!(asked.confirm.unwrap().contains("Budget: $2, 900 tokens"));
        let loose = [
            ("budget.cost", json!({"jobs": jobs, "budget": {"cost": 5.5}})),
            ("budget.cost", json!({"jobs": jobs, "budget": {"cost": "none"}})),
            ("worker.command", json!({"jobs": jobs, "worker": {"command": ["sh"]}})),
            (
                "worker.command",
                json!({"jobs": [{"prompt": "x", "worker": {"command": ["sh"]}}]}),
            ),
            ("worker.wrapper", json!({"jobs": jobs, "worker": {"wrapper": ["env"]}})),
            (
                "worker.secrets",
                json!({"jobs": [{"prompt": "x", "worker": {"secrets": ["GH_TOKEN"]}}]}),
            ),
            ("sandbox.enabled", json!({"jobs": jobs, "sandbox": {"enabled": false}})),
            ("sandbox.write", json!({"jobs": jobs, "sandbox": {"write": ["~"]}})),
            ("sandbox.read", json!({"jobs": jobs, "sandbox": {"read": ["~"]}})),
            (
                "limits.turns",
                json!({"jobs": [{"prompt": "x", "limits": {"turns": 21}}]}),
            ),
        ];
        for (key, plan) in loose {
            assert!(hand_over(plan).unwrap_err().message.contains(key), "{key}");
        }
    }
}
