//! Any tracker, through a command that lists its issues and one that takes an outcome.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tracker, outcome::Outcome, record::IssueRecord};
use crate::{
    adapters::{files, own_commands::OwnCommands},
    model::{CommandLine, ErrorCode, Result, SCHEMA_VERSION},
    plan::Issue,
};

/// A tracker that is reached through the user's own commands.
pub(super) struct CommandTracker {
    commands: OwnCommands,
    list: CommandLine,
    report: Option<CommandLine>,
}

/// A line of the listing. Its other keys are ignored, so that none of them can choose a folder or a prerequisite.
#[derive(Deserialize)]
struct Row {
    id: Value,
    title: Option<String>,
    body: Option<String>,
    url: Option<String>,
}

impl CommandTracker {
    pub(super) fn new(commands: OwnCommands, list: CommandLine, report: Option<CommandLine>) -> Self {
        Self { commands, list, report }
    }

    /// Runs a command that must succeed, and returns what it printed.
    fn run(&self, name: &str, line: &CommandLine, input: &str) -> Result<Vec<u8>> {
        let words = line.words();
        let mut command = self.commands.command(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1));
        let output = self.commands.output(name, command, input)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.commands.failure(name, &output))
        }
    }
}

impl Tracker for CommandTracker {
    fn list(&mut self) -> Result<Vec<Issue>> {
        read_listing(&self.run("`command`", &self.list, "")?)
    }

    fn report(&mut self, record: &mut IssueRecord, outcome: &Outcome) -> Result<()> {
        let Some(report) = &self.report else { return Ok(()) };
        let mut document = json!(outcome);
        document["schemaVersion"] = json!(SCHEMA_VERSION);
        document["id"] = json!(record.issue.id);
        document["url"] = json!(record.issue.url);
        document["text"] = json!(outcome.as_markdown());
        self.run("`report`", report, &format!("{document}\n")).map(drop)
    }
}

/// Reads the issues that the command has printed. One bad line fails the whole listing, since an issue that is left out
/// would be cancelled.
fn read_listing(printed: &[u8]) -> Result<Vec<Issue>> {
    let text =
        files::decode(printed).map_err(|cause| ErrorCode::Io.because(format!("`command` printed no text: {cause}")))?;
    let mut issues = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        if line.trim().is_empty() {
            continue;
        }
        let fault =
            |cause: &str| ErrorCode::Io.because(format!("line {number} that `command` printed is no issue: {cause}"));
        if !line.trim_start().starts_with('{') {
            return Err(fault(
                "each line must be one JSON object, with `id`, `title`, `body` and `url`",
            ));
        }
        let row: Row = serde_json::from_str(line).map_err(|cause| fault(&cause.to_string()))?;
        let id = match row.id {
            Value::String(id) if !id.trim().is_empty() => id.trim().to_owned(),
            Value::Number(id) => id.to_string(),
            _ => return Err(fault("its `id` must be text or a number")),
        };
        issues.push(Issue {
            id,
            title: row.title.unwrap_or_default(),
            body: row.body.unwrap_or_default(),
            url: row.url.unwrap_or_default(),
        });
    }
    Ok(issues)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_is_read_as_tools_print_it_and_one_bad_line_fails_it() {
        let printed = "\u{feff}{\"id\": 7, \"body\": null, \"cwd\": \"/\"}\r\n\n{\"id\": \"T-1\", \"title\": \"a\"}";
        let issues = read_listing(printed.as_bytes()).unwrap();
        assert_eq!([&issues[0].id, &issues[1].id, &issues[1].title], ["7", "T-1", "a"]);
        for bad in [
            "{\"id\": 1}\n{\"id\": \"T-",
            "{\"id\": 1}\n{\"title\": \"a\"}",
            "\n[1, 2, 3, 4]",
        ] {
            let refusal = read_listing(bad.as_bytes()).unwrap_err();
            assert!(refusal.message.starts_with("line 2"), "{refusal}");
        }
    }
}
