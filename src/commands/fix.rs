//! `fix`: a queue whose jobs come from a command's findings.

use pi_actors::{Client, Error, ErrorCode, Plan, Settings};
use serde_json::json;

use super::{resume::resume, run::with_job_options, supervise::run_plan};
use crate::{
    args::{Fix, Global, Resume, Which},
    exit::Outcome,
    output,
    project_tools::test_command,
    render::shell_word,
};

const DEFAULT_BRANCH: &str = "pi-actors/fix";
/// How many jobs run at once. There is a limit because the user does not know how many jobs a goal will make.
const DEFAULT_CONCURRENCY: usize = 16;

pub(super) fn fix(global: &Global, args: Fix) -> Outcome {
    let settings = args.options.settings(global)?;
    let branch = args.jobs.branch.as_deref().unwrap_or(DEFAULT_BRANCH);
    let command = command_line(&args.command);
    if !args.options.dry_run
        && let Some(batch) = Client::new(settings.clone()).unfinished_goal(branch, &command).wait()?
    {
        output::note(&format!(
            "Going on with the unfinished batch {batch}, with the prompt and checks that it has."
        ));
        let which = Which {
            batch: Some(batch.to_string()),
        };
        let options = args.options;
        return resume(global, &Resume { which, options });
    }
    let plan = || with_job_options(plan(&args, &command, &settings)?.on_branch(branch), global, &args.jobs);
    run_plan(global, &args.options, settings.clone(), plan)
}

/// The plan for a goal. Unless `--branch-check` is given, the project's tests guard the branch.
fn plan(args: &Fix, command: &str, settings: &Settings) -> Result<Plan, Error> {
    if args.jobs.maximize.is_some() || args.jobs.minimize.is_some() {
        let why = "`fix` goes by its findings, so it cannot be used with --maximize or --minimize; use `run`";
        return Err(Error::new(ErrorCode::Usage, why));
    }
    let plan = json!({
        "batchName": "fix",
        "concurrency": DEFAULT_CONCURRENCY,
        "matrix": {"findings": command, "by": args.by, "autofix": args.autofix, "rounds": args.rounds},
        "promptTemplate": args.prompt,
    });
    let mut plan = Plan::from_json(plan.to_string().as_bytes())?
        .checking_each_job(&args.check)
        .changing_only(&args.only);
    if args.jobs.branch_check.is_empty() {
        match test_command(settings.project()) {
            Some(tests) if tests.is_run_by(command) => {}
            Some(tests) => {
                output::note(&format!(
                    "Work lands only if `{}` has no new failure. --branch-check names another command.",
                    tests.command
                ));
                plan = plan.checking_the_branch(&[tests.command]);
            }
            None => output::note("No test command was found, so none guards the work. --branch-check names one."),
        }
    }
    Ok(plan)
}

/// The shell line for the words after `--`. One word is a line already, and several are a program and its arguments.
/// A plain `cargo clippy` also gets `--keep-going` and `-D warnings`.
fn command_line(words: &[String]) -> String {
    let mut line = match words {
        [line] => line.clone(),
        _ => words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "),
    };
    // A finding is what makes the command fail, and clippy exits with 0 after its warnings.
    let words: Vec<_> = line.split_whitespace().collect();
    let denies = words
        .iter()
        .any(|word| word.starts_with("-D") || word.starts_with("--deny"));
    if !words.starts_with(&["cargo", "clippy"]) || line.contains(['|', '&', ';', '>']) {
        return line;
    }
    let denial = match (denies, words.contains(&"--")) {
        (true, _) => "",
        (false, true) => " -D warnings",
        (false, false) => " -- -D warnings",
    };
    // Otherwise it is a matter of timing which crates cargo still checks once one has failed.
    if !words.contains(&"--keep-going") {
        line = line.replacen("clippy", "clippy --keep-going", 1);
    }
    line + denial
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stay_words_and_clippys_warnings_count() {
        let line = |words: &[&str]| command_line(&Vec::from_iter(words.iter().map(ToString::to_string)));
        assert_eq!(line(&["mypy", "my src"]), "mypy 'my src'");
        assert_eq!(line(&["ruff check . && mypy ."]), "ruff check . && mypy .");
        assert_eq!(line(&["cargo", "clippy"]), "cargo clippy --keep-going -- -D warnings");
        assert_eq!(
            line(&["cargo clippy -- -Dwarnings"]),
            "cargo clippy --keep-going -- -Dwarnings"
        );
    }
}
