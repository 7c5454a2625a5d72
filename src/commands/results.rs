//! `results` and `diff`: print what a batch has found out, and what it has changed.

use std::io::{self, BufWriter, IsTerminal, Write};

use pi_actors::{ResultsFormat, one_line, printable};
use serde_json::{Value, json};

use crate::{
    args::{Global, Results, Which},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn results(global: &Global, Results { format, explode, which }: &Results) -> Outcome {
    let client = global.client()?;
    let batch = which.batch_to_read(&client)?;
    let format = match format.to_lowercase().as_str() {
        name if name == "jsonl" || global.json => ResultsFormat::JsonLines,
        "md" => ResultsFormat::Markdown,
        _ => ResultsFormat::Csv,
    };
    let rows = client.results(&batch, format, explode.as_deref());
    if let Some(count) = client.overview(&batch).wait()?.findings {
        output::note(&one_line(&count.to_string(), 2000));
        for finding in &count.left {
            output::note(&format!("Left: {}", one_line(finding, 600)));
        }
    }
    if global.json {
        let rows = rows.map(|row| row.map(|row| serde_json::from_str::<Value>(&row).unwrap_or_default()));
        output::json(&json!({"schemaVersion": 1, "batchId": batch, "rows": rows.collect::<Result<Vec<_>, _>>()?}));
        return Ok(Exit::Success);
    }
    let mut stdout = BufWriter::new(io::stdout().lock());
    for row in rows {
        if !output::arrived(stdout.write_all(row?.as_bytes())) {
            break;
        }
    }
    output::arrived(stdout.flush());
    Ok(Exit::Success)
}

pub(super) fn diff(global: &Global, which: &Which, job: Option<&str>, stat: bool) -> Outcome {
    let client = global.client()?;
    let batch = which.batch_to_read(&client)?;
    let patch = client.diff(&batch, job, stat).wait()?;
    for warning in patch.warnings.iter() {
        output::warn(warning);
    }
    let text = String::from_utf8_lossy(&patch.bytes);
    if global.json {
        output::json(&json!({"schemaVersion": 1, "batchId": batch, "patch": text, "warnings": patch.warnings}));
    } else if text.is_empty() {
        output::note("Nothing was changed.");
    } else if io::stdout().is_terminal() {
        let coloured = |line: &str| match line.as_bytes().first() {
            Some(b'+') => console::style(line).green().to_string(),
            Some(b'-') => console::style(line).red().to_string(),
            _ => line.to_owned(),
        };
        output::result(&printable(&text).lines().map(coloured).collect::<Vec<_>>().join("\n"));
    } else {
        output::arrived(io::stdout().write_all(&patch.bytes));
    }
    Ok(Exit::Success)
}
