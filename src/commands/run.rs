//! `run`: makes a plan from a file or from flags, and runs it.

use std::path::Path;

use pi_actors::{Error, Overrides, Plan, Settings};
use serde_json::json;

use super::supervise::run_plan;
use crate::{
    args::{Global, JobOptions, Run},
    exit::Outcome,
};

pub(super) fn run(global: &Global, args: &Run) -> Outcome {
    let settings = args.options.settings(global)?;
    let plan = || {
        let mut plan = plan(global, args, &settings)?
            .checking_each_job(&args.check)
            .changing_only(&args.only);
        if let Some(sheet) = &args.sheet {
            plan = plan.on_sheet(sheet);
        }
        if let Some(rounds) = args.rounds {
            plan = plan.in_rounds(rounds);
        }
        for condition in &args.conditions {
            plan = plan.only_where(condition)?;
        }
        if args.rows.as_ref().is_some_and(|file| file.as_os_str() == "-") {
            plan = plan.with_rows_from(std::io::stdin().lock())?;
        }
        with_job_options(plan, global, &args.jobs)
    };
    run_plan(global, &args.options, settings.clone(), plan)
}

/// The plan, with the options that `run` and `fix` share applied to it.
pub(super) fn with_job_options(plan: Plan, global: &Global, args: &JobOptions) -> Result<Plan, Error> {
    let mut plan = plan
        .protecting(&args.protect)
        .checking_the_branch(&args.branch_check)
        .with_overrides(&contract_overrides(global, args)?);
    if let Some(branch) = &args.branch {
        plan = plan.on_branch(branch);
    }
    if let Some(jobs) = args.pilot {
        plan = plan.pilot(jobs);
    }
    if let Some(tries) = args.best_of {
        plan = plan.best_of(tries)?;
    }
    Ok(plan)
}

/// The clauses that the options add to every job's contract, as overrides of `acceptanceDefaults`.
fn contract_overrides(global: &Global, args: &JobOptions) -> Result<Overrides, Error> {
    let mut clauses = Vec::new();
    if let Some(criteria) = &args.review {
        clauses.push(("review.criteria", json!(criteria)));
    }
    if let Some(file) = &args.schema {
        clauses.push(("reportSchema", Plan::read_schema(&global.path(file))?));
    }
    if let Some(command) = &args.maximize {
        clauses.push(("score", json!({"command": command, "better": "higher"})));
    } else if let Some(command) = &args.minimize {
        clauses.push(("score", json!({"command": command, "better": "lower"})));
    }
    if !args.allow.is_empty() {
        clauses.push(("allow", json!(args.allow)));
    }
    if args.fails_before {
        clauses.push(("failsBefore", json!(true)));
    }
    if let Some(folder) = &args.held_out {
        clauses.push(("heldOut", json!(global.path(folder).to_string_lossy())));
    }
    if args.skip_if_met {
        clauses.push(("skipIfMet", json!(true)));
    }

    let mut overrides = Overrides::default();
    for (key, value) in clauses {
        overrides = overrides.set(&format!("acceptanceDefaults.{key}"), &value.to_string())?;
    }
    Ok(overrides)
}

/// The plan that the arguments give: a file, or a prompt with what it is to run for.
fn plan(global: &Global, args: &Run, settings: &Settings) -> Result<Plan, Error> {
    let plan = match &args.plan {
        Some(path) if is_a_sentence(&global.path(path), path) => {
            let prompt = crate::render::shell_word(&path.to_string_lossy());
            let message =
                format!("there is no plan file {prompt}; to run those words, use `pi-actors run --prompt {prompt}`");
            return Err(Error::new(pi_actors::ErrorCode::Usage, message));
        }
        Some(path) => return read_plan(path, settings),
        None if args.rows.is_some() || args.lines.is_some() => {
            let matrix = match &args.lines {
                Some(file) => rows_of_lines(global, file)?,
                None => json!(args.rows.as_ref().map(|file| file.to_string_lossy())),
            };
            json!({"matrix": matrix, "promptTemplate": args.prompt, "nameTemplate": "{{id}}"})
        }
        None if args.each.is_empty() => json!({"jobs": [{"prompt": args.prompt}]}),
        None => {
            json!({"each": args.each, "promptTemplate": args.prompt, "nameTemplate": "{{path}}"})
        }
    };
    Plan::from_json(plan.to_string().as_bytes())
}

/// The `matrix` for `--lines`: a row for each line of the file, or of stdin if the file is `-`.
fn rows_of_lines(global: &Global, file: &Path) -> Result<serde_json::Value, Error> {
    let name = file.display().to_string();
    let lines = match name.as_str() {
        "-" => Plan::read_lines("stdin", std::io::stdin().lock()),
        _ => match std::fs::File::open(global.path(file)) {
            Ok(text) => Plan::read_lines(&name, text),
            Err(cause) => Err(Error::new(
                pi_actors::ErrorCode::Plan,
                format!("cannot read {name}: {cause}"),
            )),
        },
    };
    Ok(lines?.into_iter().map(|line| json!({"vars": {"line": line}})).collect())
}

/// Reads a plan from a file, or from stdin if the path is `-`.
pub(super) fn read_plan(path: &Path, settings: &Settings) -> Result<Plan, Error> {
    if path.as_os_str() == "-" {
        Plan::from_json(std::io::stdin().lock())
    } else if settings.project() == std::env::current_dir().unwrap_or_default() {
        // The path is left relative, so that errors name the file as it was typed.
        Plan::from_file(path)
    } else {
        Plan::from_file(settings.project().join(path))
    }
}

/// Whether what was typed in a plan's place is more likely a prompt. `file` is where such a plan would be.
fn is_a_sentence(file: &Path, typed: &Path) -> bool {
    let is_named_like_a_plan = typed.extension().is_some_and(|extension| {
        ["toml", "json", "yaml", "yml"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    });
    typed.to_string_lossy().contains(' ') && !is_named_like_a_plan && !file.exists()
}
