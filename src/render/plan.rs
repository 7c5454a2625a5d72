//! What `--dry-run` prints.

use std::io::Write;

use console::style;
use pi_actors::{ExpandedPlan, one_line};
use serde_json::Value;

use super::indented;
use crate::output;

pub(crate) fn plan(plan: &ExpandedPlan) {
    let mut stdout = std::io::BufWriter::new(std::io::stdout().lock());
    let text = |value: &Value| one_line(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), 4000);
    let mut count = 0;
    let written = plan.jobs().try_for_each(|job| {
        count += 1;
        writeln!(stdout, "{}", style(text(&job["id"])).bold())?;
        let is_said = |key: &str, value: &Value| match key {
            "id" | "prompt" => false,
            "name" => *value != job["id"],
            _ => {
                !matches!(value.as_str(), Some("work" | "succeeded"))
                    && value.as_object().is_none_or(|table| !table.is_empty())
            }
        };
        for (key, value) in job
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| is_said(key, value))
        {
            writeln!(stdout, "  {key}: {}", text(value))?;
        }
        writeln!(
            stdout,
            "  prompt:\n{}\n",
            indented(job["prompt"].as_str().unwrap_or_default())
        )
    });
    let rows = plan
        .rows_from()
        .map(|(job, most)| format!("{job} may add up to {most} more jobs.\n"))
        .unwrap_or_default();
    let most = format!(
        "One job can cost up to {} attempts, beside those after an answer, a crash or a provider's trouble.",
        plan.most_attempts()
    );
    let (shared, all) = plan.shared_bytes();
    let advice = if shared * 2 < all {
        " To share more, put a template's variables last."
    } else {
        ""
    };
    let shared = format!(
        "{}% of the prompts' {all} bytes repeat an earlier one's start, which a provider can cache.{advice}\n",
        shared * 100 / all.max(1)
    );
    let rows = if count > 1 { shared + &rows } else { rows };
    let written = written.and_then(|()| {
        writeln!(
            stdout,
            "{rows}{most}\n{count} job{}. Nothing was started.",
            if count == 1 { "" } else { "s" }
        )
    });
    output::arrived(written.and_then(|()| stdout.flush()));
}
