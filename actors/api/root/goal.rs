//! The rules for a model that starts a goal: `fix`, or a queue whose work is judged by a score.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::invocation::Invocation;
use crate::{
    model::{ErrorCode, Result, text::printable},
    serve::arguments_of,
    settings::Settings,
};

/// The arguments of the tool `goal_start`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GoalArguments {
    goal: GoalKind,
    /// The command that lists the findings, or prints the score.
    command: String,
    prompt: Option<String>,
    /// For `fix`, a command that mends findings with no model, before any job starts.
    autofix: Option<String>,
    /// For a score, the globs whose matches each get a job.
    #[serde(default)]
    each: Vec<String>,
    /// The commands that the branch must pass.
    #[serde(default)]
    checks: Vec<String>,
    branch: Option<String>,
    /// For `fix`, the most rounds of jobs. For a score, how many times each job runs.
    rounds: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum GoalKind {
    Fix,
    Maximize,
    Minimize,
}

/// The command for `goal_start`. The user is asked to confirm every word of it.
pub(super) fn start(arguments: Map<String, Value>, settings: &Settings) -> Result<Invocation> {
    let arguments: GoalArguments = arguments_of(arguments.into())?;
    let refusal = |why: &str| Err(ErrorCode::Usage.because(why));
    let command = &arguments.command;
    let is_fix = matches!(arguments.goal, GoalKind::Fix);
    if is_fix && !arguments.each.is_empty() {
        return refusal("`fix` makes its jobs from the command's findings, so it takes no `each`");
    }
    if !is_fix && (arguments.prompt.is_none() || arguments.autofix.is_some()) {
        return refusal("a score needs a `prompt`, and takes no `autofix`");
    }

    let default_branch = if is_fix { None } else { Some("pi-actors/score") };
    let branch = arguments.branch.as_deref().or(default_branch);
    let mut options = Vec::new();
    options.extend(branch.map(|branch| format!("--branch={branch}")));
    options.extend(arguments.autofix.iter().map(|command| format!("--autofix={command}")));
    options.extend(arguments.each.iter().map(|glob| format!("--each={glob}")));
    options.extend(
        arguments
            .checks
            .iter()
            .map(|command| format!("--branch-check={command}")),
    );
    options.extend(arguments.rounds.map(|rounds| format!("--rounds={rounds}")));
    options.extend(arguments.prompt.iter().map(|prompt| format!("--prompt={prompt}")));
    match arguments.goal {
        GoalKind::Fix => options.extend(["--".to_owned(), command.clone()]),
        GoalKind::Maximize => options.push(format!("--maximize={command}")),
        GoalKind::Minimize => options.push(format!("--minimize={command}")),
    }

    let verb = if is_fix { "fix" } else { "run" };
    let quoted = shlex::try_join(options.iter().map(String::as_str));
    let quoted = quoted.map_err(|cause| ErrorCode::Usage.because(cause.to_string()))?;
    let question = format!(
        "pi-actors {verb} {quoted}\nBudget: {}",
        settings.config.budget.in_words()
    );
    Ok(Invocation {
        confirm: Some(printable(&question)),
        ..Invocation::of([verb, "--detach"].into_iter().chain(options.iter().map(String::as_str)))
    })
}
