//! `run`

use crate::exit::Outcome;
use std::path::Path;

use pi_actors::{Error, Overrides, Plan, Settings};
use serde_json::json;

use super::supervise::run_plan;
use crate::args::{Global, Run};

pub(super) fn run(global: &Global, args: &Run) -> Outcome {
    let settings = args.options.settings(global)?;
    let plan = || {
        let plan = args.branch.iter().fold(plan(args, &settings)?.protecting(&args.protect), Plan::on_branch);
        let review = |review: Overrides, criteria| {
            review.set("acceptanceDefaults.review.criteria", &json!(criteria).to_string())
        };
        let plan = plan.with_overrides(&args.review.iter().try_fold(Overrides::default(), review)?);
        args.best_of.into_iter().try_fold(plan, Plan::best_of)
    };
    run_plan(global, &args.options, settings.clone(), plan)
}

fn plan(args: &Run, settings: &Settings) -> Result<Plan, Error> {
    let contract = json!({"commands": args.check});
    let plan = match &args.plan {
        Some(path) => return read_plan(path, settings),
        None if args.each.is_empty() => json!({"jobs": [{"prompt": args.prompt, "acceptance": contract}]}),
        None => {
            json!({"each": args.each, "promptTemplate": args.prompt, "acceptanceTemplate": contract, "nameTemplate": "{{path}}"})
        }
    };
    Plan::from_json(plan.to_string().as_bytes())
}

pub(super) fn read_plan(path: &Path, settings: &Settings) -> Result<Plan, Error> {
    match path {
        _ if path.as_os_str() == "-" => Plan::from_json(std::io::stdin().lock()),
        // Errors then name the file as it was typed.
        _ if settings.project() == std::env::current_dir().unwrap_or_default() => Plan::from_file(path),
        _ => Plan::from_file(settings.project().join(path)),
    }
}
