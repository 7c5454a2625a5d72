//! `rerun`: runs some jobs of a batch again, as a new batch.

use pi_actors::{Client, Error, ErrorCode, Rerun};

use super::supervise::run_plan;
use crate::{
    args::{self, Filter, Global},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn rerun(global: &Global, args: &args::Rerun) -> Outcome {
    let which = match args.filter {
        Filter::Selected => Rerun::Selected(args.jobs.iter().map(|job| job.as_str().into()).collect()),
        _ if !args.jobs.is_empty() => {
            return Err(Error::new(
                ErrorCode::Usage,
                "jobs are named only with `rerun selected`",
            ));
        }
        Filter::Failed => Rerun::Failed,
        Filter::AcceptanceFailed => Rerun::AcceptanceFailed,
        Filter::ProviderTransient => Rerun::ProviderTransient,
    };
    let settings = args.options.settings_of_batches(global)?;
    let client = Client::new(settings.clone());
    let plan = || client.rerun(&args.which.batch_to_read(&client)?, which).wait();
    if args.print {
        output::result(plan()?.text());
        return Ok(Exit::Success);
    }
    run_plan(global, &args.options, settings, plan)
}
