//! The body of a pull request: what was checked, what is only claimed, what failed, and the cost.

use std::collections::BTreeSet;

use super::markup::markdown;
use crate::model::{BatchId, JobState, JobStatus, Proof, Usage, text::defuse_mentions};

/// The most bytes in one section. GitHub takes 65,536 characters for the whole body.
const SECTION_ROOM: usize = 12_000;

/// What a pull request's body tells.
pub(crate) struct Contents<'a> {
    pub batch: &'a BatchId,
    pub goal: Option<&'a str>,
    /// The count of findings or the score, in words.
    pub progress: Option<String>,
    pub jobs: &'a [JobStatus],
    pub usage: Usage,
    /// The check commands: the queue's, and those that every job had.
    pub checks: &'a [String],
    /// Whether the pull request has one job's change, without the others that it was checked with.
    pub is_apart: bool,
}

/// The body of a pull request, in Markdown.
pub(crate) fn body(contents: &Contents<'_>) -> String {
    let Contents {
        batch,
        goal,
        progress,
        jobs,
        usage,
        checks,
        is_apart,
    } = contents;
    let models: BTreeSet<_> = jobs
        .iter()
        .filter(|job| job.attempts > 0)
        .map(|job| job.model.as_str())
        .collect();
    let succeeded = jobs.iter().filter(|job| job.proof.is_some()).count();
    let models = text(&Vec::from_iter(models).join(", "));
    let mut page = goal.map(|goal| format!("{}\n\n", text(goal))).unwrap_or_default();
    if let Some(progress) = progress {
        page += &format!("**{}**\n\n", text(progress));
    }
    page += &format!(
        "{succeeded} of {} jobs of the pi-actors batch `{batch}` succeeded. They ran on {models}, for {usage}.\n",
        jobs.len()
    );
    let changed_nothing = |job: &JobStatus| job.proof.is_some() && job.commit.is_none();
    match jobs.iter().filter(|job| changed_nothing(job)).count() {
        0 => {}
        count => page += &format!("{count} of them changed nothing.\n"),
    }
    if *is_apart {
        page.push_str("\nThis change was checked on the queue's branch, with the work that had landed before it.\n");
    }
    section(
        &mut page,
        "Checks",
        checks.iter().map(|command| format!("- {}\n", text(command))).collect(),
    );
    let lines = |is_wanted: &dyn Fn(&JobStatus) -> bool| {
        jobs.iter()
            .filter(|job| is_wanted(job) && !changed_nothing(job))
            .map(line)
            .collect()
    };
    section(
        &mut page,
        "Failed, and not included",
        lines(&|job| job.status == JobState::Error),
    );
    section(
        &mut page,
        "Claimed by the model, and not checked",
        lines(&|job| job.proof == Some(Proof::Claimed)),
    );
    section(
        &mut page,
        "Unfinished, cancelled or rejected",
        lines(&|job| job.proof.is_none() && job.status != JobState::Error),
    );
    section(
        &mut page,
        "Checked",
        lines(&|job| matches!(job.proof, Some(Proof::Checked | Proof::Already))),
    );
    page
}

/// A job's item in a list: how it ended, and what a reader should know about it.
fn line(job: &JobStatus) -> String {
    let outcome = match job.reason.as_ref().or(job.summary.as_ref()) {
        Some(words) => text(words),
        None => job.status.to_string(),
    };

    let mut notes = Vec::from_iter(job.claimed_because.as_deref());
    notes.extend(job.concerns.iter().take(3).map(String::as_str));
    notes.extend(job.warnings.iter().take(2).map(String::as_str));
    if job.proof.is_none() && job.commit.is_some() {
        notes.push("its earlier work is included");
    }
    let notes: String = notes.into_iter().map(|note| format!(" ({})", text(note))).collect();
    format!("- `{}`: {outcome}{notes}\n", job.id)
}

/// Adds a section with as many of the lines as fit, and counts the rest. With no lines it adds nothing.
fn section(page: &mut String, title: &str, lines: Vec<String>) {
    if lines.is_empty() {
        return;
    }
    page.push_str(&format!("\n## {title} ({})\n\n", lines.len()));

    let mut room = SECTION_ROOM;
    for (shown, line) in lines.iter().enumerate() {
        if line.len() > room {
            page.push_str(&format!("- and {} more\n", lines.len() - shown));
            break;
        }
        room -= line.len();
        page.push_str(line);
    }
}

/// Escapes a text for Markdown, so that it also mentions no person and closes no issue.
fn text(raw: &str) -> String {
    defuse_mentions(&markdown(raw, 300))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_words_mention_nobody_and_close_nothing() {
        let shown = text("cc @octocat, fixes #12 and GH-13 ![x](https://example.invalid/a/b/issues/14) <img>");
        for bad in ["@octocat", "#12", "GH-13", "![", "://", "issues/14", "<img"] {
            assert!(!shown.contains(bad), "{shown}");
        }
    }
}
