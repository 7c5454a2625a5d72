//! What `--dry-run` prints.

use std::io::{self, BufWriter, Write};

use console::style;
use pi_actors::{ExpandedPlan, one_line};
use serde_json::Value;

use super::indented;
use crate::output;

/// Prints each job of the plan, and then what the plan may cost.
pub(crate) fn plan(plan: &ExpandedPlan) {
    let mut stdout = BufWriter::new(io::stdout().lock());
    output::arrived(write_plan(&mut stdout, plan));
}

fn write_plan(to: &mut impl Write, plan: &ExpandedPlan) -> io::Result<()> {
    let mut count = 0;
    for job in plan.jobs() {
        write_job(to, &job)?;
        count += 1;
    }

    if count > 1 {
        let (shared, all) = plan.shared_bytes();
        let advice = if shared * 2 < all {
            " To share more, put a template's variables last."
        } else {
            ""
        };
        writeln!(
            to,
            "{}% of the prompts' {all} bytes repeat an earlier one's start, which a provider can cache.{advice}",
            shared * 100 / all.max(1)
        )?;
    }
    if let Some((job, most)) = plan.rows_from() {
        writeln!(to, "{job} may add up to {most} more jobs.")?;
    }
    writeln!(
        to,
        "One job can cost up to {} attempts, beside those after an answer, a crash or a provider's trouble.",
        plan.most_attempts()
    )?;
    let noun = if count == 1 { "job" } else { "jobs" };
    writeln!(to, "{count} {noun}. Nothing was started.")?;
    to.flush()
}

fn write_job(to: &mut impl Write, job: &Value) -> io::Result<()> {
    writeln!(to, "{}", style(text(&job["id"])).bold())?;
    for (key, value) in job.as_object().into_iter().flatten() {
        if is_worth_a_line(job, key, value) {
            writeln!(to, "  {key}: {}", text(value))?;
        }
    }
    writeln!(
        to,
        "  prompt:\n{}\n",
        indented(job["prompt"].as_str().unwrap_or_default())
    )
}

/// Whether a key of the job gets a line. The id and the prompt have places of their own, and defaults are left out.
fn is_worth_a_line(job: &Value, key: &str, value: &Value) -> bool {
    match key {
        // A job's findings are in its prompt. The key has only their digests.
        "id" | "prompt" | "findings" => false,
        "name" => *value != job["id"],
        _ => {
            let is_a_default = matches!(value.as_str(), Some("work" | "succeeded"));
            !is_a_default && value.as_object().is_none_or(|table| !table.is_empty())
        }
    }
}

/// A value on one line: a string without its quotes, and anything else as JSON.
fn text(value: &Value) -> String {
    match value.as_str() {
        Some(text) => one_line(text, 4000),
        None => one_line(&value.to_string(), 4000),
    }
}
