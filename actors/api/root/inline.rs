//! The rules for batches that a model writes out in a tool call: `job`, `jobs` and `jobs_plan`.
//!
//! Each tool takes a fixed list of keys. None of them can name a program or raise a budget.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::{invocation::Invocation, permitted::check_settings, texts::Texts};
use crate::model::{Config, ErrorCode, Result, text::did_you_mean};

/// The most jobs that one call may write out.
const MOST_JOBS: usize = 4;
/// The most bytes that the prompts of those jobs may have together.
const MOST_BYTES: usize = 8000;
/// The keys that a job may have.
const JOB_KEYS: &[&str] = &["name", "prompt", "cwd", "acceptance", "metadata", "model"];
/// The keys that name an earlier batch, and which of its jobs run again.
const RERUN_KEYS: &[&str] = &["parentBatchId", "rerunOfJobIds"];
/// The keys by which `jobs` and `jobs_plan` say how the batch runs.
const OPTION_KEYS: &[&str] = &[
    "concurrency",
    "retry",
    "throttle",
    "acceptanceDefaults",
    "bestOf",
    "pick",
];
/// The keys by which `jobs_plan` makes jobs from rows and templates.
const MATRIX_KEYS: &[&str] = &[
    "batchName",
    "matrix",
    "sheet",
    "where",
    "each",
    "promptTemplate",
    "nameTemplate",
    "cwdTemplate",
    "acceptanceTemplate",
    "metadataTemplate",
    "synthesis",
    "find",
];

/// Matches a prompt that orders several agents to be started. It does not match a sentence that only speaks of them, as
/// of a thread pool's workers.
static FAN_OUT: LazyLock<Regex> = LazyLock::new(|| {
    let sentence = r"(?:^|[^\w\s]|\n|\b(?:please|then|and|now|you should|you must|i)\b)\s*";
    let several = r"\b(?:[2-9]|[1-9]\d+|two|three|four|five|six|seven|eight|nine|ten|several|multiple|many)\s+";
    let kind = "(?:parallel|concurrent|separate|independent|pi)";
    let agents = r"(?:workers|(?:sub-?)?agents)\b";
    let some = format!(r"(?:{several}|\b{kind}\s+)(?:(?:{kind}|different|new)\s+)*{agents}");
    let orders = [
        format!(
            r"{sentence}(?:spawn|launch|dispatch|fan|split|spin|delegate|distribute|coordinate)\b[^.\n]{{0,40}}?{some}"
        ),
        format!(r"{sentence}(?:use|start|run|create|have|need|want)\s+{some}"),
        format!(r"\busing\s+{several}{kind}\s+{agents}|{several}sub-?agents\b"),
        format!(
            r"{sentence}(?:spawn|launch|start|use)\s+(?:one|an?)\s+(?:worker|(?:sub-?)?agent)\s+(?:per|for each)\b"
        ),
    ];
    Regex::new(&format!("(?i){}", orders.join("|"))).expect("the pattern is valid")
});

/// Checks a call of `job`, `jobs` or `jobs_plan`, and turns it into a command with a plan as its input.
pub(super) fn run(
    tool: &str,
    mut arguments: Map<String, Value>,
    configured: &Config,
    texts: &Texts,
) -> Result<Invocation> {
    let is_a_rerun = tool == "jobs" && !arguments.contains_key("jobs") && arguments.contains_key("parentBatchId");
    if is_a_rerun {
        return rerun(arguments);
    }

    // These arguments become flags of the command.
    let mut flags = Vec::new();
    if let Some(branch) = arguments.shift_remove("branch") {
        flags.push(format!("--branch={}", branch.as_str().unwrap_or_default()));
    }
    if tool == "jobs_plan"
        && let Some(jobs) = arguments.shift_remove("pilot")
    {
        flags.push(format!("--pilot={jobs}"));
    }

    // These go into the plan once the rest has been checked. The arguments of `job` are its one job, which keeps its
    // `model`, and cannot have the keys about tries.
    let (worker, tries) = if tool == "job" {
        let worker = take_keys(&mut arguments, &["escalate", "fallback"]);
        (worker, take_keys(&mut arguments, &["bestOf", "pick"]))
    } else {
        let worker = take_keys(&mut arguments, &["model", "escalate", "fallback"]);
        (worker, Map::new())
    };
    let budget = arguments
        .shift_remove("budget")
        .map(|asked| budget_table(asked, configured));
    check_settings(configured, budget.iter().map(|budget| ("budget", budget)))?;

    let mut plan = match tool {
        "job" => json!({"batchName": arguments.get("name").unwrap_or(&"job".into()), "jobs": [arguments]}),
        "jobs" => with_only_keys(tool, arguments, &[&["jobs"], OPTION_KEYS, RERUN_KEYS].concat())?,
        _ => with_only_keys(tool, arguments, &[MATRIX_KEYS, OPTION_KEYS, RERUN_KEYS].concat())?,
    };
    let jobs = plan["jobs"].as_array().map_or(&[][..], Vec::as_slice);
    let prompts: Vec<_> = jobs.iter().filter_map(|job| job["prompt"].as_str()).collect();
    if jobs.len() > MOST_JOBS || prompts.iter().map(|prompt| prompt.len()).sum::<usize>() > MOST_BYTES {
        return Err(ErrorCode::Usage.because(&texts.too_many));
    }
    if matches!(prompts[..], [prompt] if FAN_OUT.is_match(prompt)) {
        return Err(ErrorCode::Usage.because(&texts.fan_out));
    }
    check_jobs(jobs, JOB_KEYS)?;
    check_settings(configured, OPTION_KEYS.iter().map(|name| (*name, &plan[name])))?;

    if let Some(Value::Array(jobs)) = plan.get_mut("jobs") {
        for job in jobs {
            give_model_to_worker(job);
        }
    }
    if let Some(keys) = plan.as_object_mut() {
        keys.extend(tries);
        if !worker.is_empty() {
            keys.insert("worker".into(), Value::Object(worker));
        }
        if let Some(budget) = budget {
            keys.insert("budget".into(), budget);
        }
        if let Some(find) = keys.shift_remove("find") {
            let find = find.as_object().cloned().unwrap_or_default();
            keys.extend(found_rows(with_only_keys("`find`", find, &["prompt", "maxRows"])?));
        }
    }

    let words = ["run", "-", "--detach"]
        .into_iter()
        .chain(flags.iter().map(String::as_str));
    Ok(Invocation {
        input: plan.to_string(),
        ..Invocation::of(words)
    })
}

/// Takes these keys out of the arguments, and returns those that were there.
fn take_keys(arguments: &mut Map<String, Value>, keys: &[&str]) -> Map<String, Value> {
    let mut taken = Map::new();
    for &key in keys {
        if let Some(value) = arguments.shift_remove(key) {
            taken.insert(key.to_owned(), value);
        }
    }
    taken
}

/// The `budget` table for what a tool call asks, where a bare number is a cost. A budget of tokens or time alone would
/// lift the default cost, so that is written out.
fn budget_table(asked: Value, configured: &Config) -> Value {
    let mut table = if asked.is_number() {
        json!({"cost": asked})
    } else {
        asked
    };
    if let Some(keys) = table.as_object_mut()
        && configured.budget.is_the_default()
        && !keys.is_empty()
    {
        keys.entry("cost").or_insert(json!(configured.budget.cost()));
    }
    table
}

/// Moves a job's `model` into its `worker` table. A tool call has no such table, since most of it is not the model's to
/// set.
pub(super) fn give_model_to_worker(job: &mut Value) {
    if let Some(model) = job.as_object_mut().and_then(|job| job.shift_remove("model")) {
        job["worker"] = json!({"model": model});
    }
}

/// The plan's keys for `find`: one job that finds the rows, and a matrix that takes them from it.
fn found_rows(find: Value) -> [(String, Value); 2] {
    let finder = json!({"id": "find", "prompt": find["prompt"], "bestOf": 1});
    [
        ("jobs".into(), json!([finder])),
        ("matrix".into(), json!({"from": "find", "maxRows": find["maxRows"]})),
    ]
}

/// The command for a call of `jobs` that only names jobs of an earlier batch to run again.
fn rerun(arguments: Map<String, Value>) -> Result<Invocation> {
    let rerun = with_only_keys("a rerun without `jobs`", arguments, RERUN_KEYS)?;
    let batch = format!("--batch={}", rerun["parentBatchId"].as_str().unwrap_or_default());
    let ids = rerun["rerunOfJobIds"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    if ids.clone().next().is_none() {
        return Err(ErrorCode::Usage.because("give `jobs`, or the `rerunOfJobIds` to run again"));
    }
    Ok(Invocation::of(
        ["rerun", "selected", "--detach", &batch, "--"].into_iter().chain(ids),
    ))
}

/// Refuses a job that has any key but these.
pub(super) fn check_jobs(jobs: &[Value], keys: &[&str]) -> Result<()> {
    for job in jobs.iter().filter_map(Value::as_object) {
        with_only_keys("a job", job.clone(), keys)?;
    }
    Ok(())
}

/// The arguments, unless they have any key but these. `what` names them in the error.
fn with_only_keys(what: &str, arguments: Map<String, Value>, keys: &[&str]) -> Result<Value> {
    match arguments.keys().find(|key| !keys.contains(&key.as_str())) {
        None => Ok(Value::Object(arguments)),
        Some(key) => Err(ErrorCode::Usage.because(format!(
            "{what} takes only {}, and not `{key}`{}",
            keys.join(", "),
            did_you_mean(key, keys.iter().copied())
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    fn refusal(tool: &str, arguments: Value) -> Option<String> {
        let settings = Settings::new(".").unwrap();
        let texts = Texts::of(&settings).unwrap();
        run(tool, arguments.as_object().unwrap().clone(), &settings.config, &texts)
            .err()
            .map(|error| error.message)
    }

    #[test]
    fn the_limits_are_four_jobs_and_eight_thousand_bytes() {
        let jobs = |count, prompt: &str| refusal("jobs", json!({"jobs": vec![json!({"prompt": prompt}); count]}));
        assert_eq!(jobs(4, &"é".repeat(1000)), None);
        assert!(jobs(4, &"é".repeat(1001)).unwrap().contains("jobs_plan"));
        assert!(jobs(5, "x").unwrap().contains("jobs_plan"));
        assert!(
            refusal("job", json!({"prompt": "x".repeat(8001)}))
                .unwrap()
                .contains("jobs_plan")
        );
    }

    #[test]
    fn one_job_cannot_ask_for_several_workers() {
        let orders = [
            "Spawn 5 parallel workers to review each module.",
            "Read the list, then launch three sub-agents.",
            "Split this across 12 workers",
            "Review the modules using 5 parallel workers",
            "I need 5 workers to review it",
            "Spawn one worker per file",
            "Please use multiple agents for it",
            "Goal: docs.\nFan out to 8 pi workers",
        ];
        for prompt in orders {
            assert!(
                refusal("job", json!({"prompt": prompt})).unwrap().contains("jobs_plan"),
                "{prompt}"
            );
            assert!(
                refusal("jobs", json!({"jobs": [{"prompt": prompt}]})).is_some(),
                "{prompt}"
            );
        }
        let subjects = [
            "Fix the pool so that it can start 4 workers.",
            "Use 4 worker threads.",
            "Run the test suite with 4 workers",
            "Create a pool of 3 workers",
            "Create docs for the three user agents",
            "Run the tests. 3 workers hang.",
        ];
        for prompt in subjects {
            assert_eq!(refusal("job", json!({"prompt": prompt})), None, "{prompt}");
        }
    }

    #[test]
    fn an_option_takes_only_the_permitted_settings() {
        let with = |retry| refusal("jobs", json!({"jobs": [{"prompt": "x"}], "retry": retry}));
        assert_eq!(with(json!({"maxAttempts": 3})), None);
        assert!(with(json!({"later": 3})).unwrap().contains("`retry.later`"));
    }

    #[test]
    fn models_tries_and_a_finder_become_keys_of_the_plan() {
        let settings = Settings::new(".").unwrap();
        let plan = |tool, arguments: Value| {
            let invocation = run(
                tool,
                arguments.as_object().unwrap().clone(),
                &settings.config,
                &Texts::of(&settings).unwrap(),
            );
            serde_json::from_str::<Value>(&invocation.unwrap().input).unwrap()
        };
        let one = plan(
            "job",
            json!({"prompt": "x", "model": "p/a", "escalate": ["p/b"], "bestOf": 2}),
        );
        assert_eq!(
            json!([one["jobs"][0]["worker"], one["worker"], one["bestOf"]]),
            json!([{"model": "p/a"}, {"escalate": ["p/b"]}, 2])
        );
        let found = plan(
            "jobs_plan",
            json!({"promptTemplate": "{{x}}", "model": "p/a", "find": {"prompt": "List them."}}),
        );
        let expanded = crate::plan::Plan::from_json(found.to_string().as_bytes())
            .unwrap()
            .expand(&settings)
            .unwrap();
        assert_eq!(
            (expanded.rows_from(), &found["worker"]["model"]),
            (Some((&"find".into(), 100)), &json!("p/a"))
        );
    }

    #[test]
    fn a_tool_may_lower_the_budget_and_not_raise_it() {
        let refusal = |budget| refusal("job", json!({"prompt": "x", "budget": budget}));
        assert_eq!(refusal(json!(2)), None);
        for raised in [json!(5000), json!({"cost": "none"})] {
            assert!(refusal(raised).unwrap().contains("budget.cost"));
        }
    }

    #[test]
    fn no_tool_reaches_the_worker_a_limit_or_a_dependency() {
        for key in ["worker", "limits", "queue", "watches", "after", "manager", "recovery"] {
            let calls = [
                ("job", json!({"prompt": "x", key: {}})),
                ("jobs", json!({"jobs": [{"prompt": "x"}], key: {}})),
                ("jobs", json!({"jobs": [{"prompt": "x", key: {}}]})),
                ("jobs", json!({"parentBatchId": "b", "rerunOfJobIds": ["a"], key: {}})),
                ("jobs_plan", json!({"promptTemplate": "x", key: {}})),
            ];
            for (tool, arguments) in calls {
                assert!(
                    refusal(tool, arguments).unwrap().contains(&format!("not `{key}`")),
                    "{tool} {key}"
                );
            }
        }
        assert!(
            refusal("jobs_plan", json!({"jobs": []}))
                .unwrap()
                .contains("not `jobs`")
        );
    }
}
