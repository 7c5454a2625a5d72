//! Renders `summary.md`: a batch in one page, failures first.

use std::fmt::Write;

use super::{
    cells::{markdown_header, markdown_row},
    data_table::DataTable,
    markup::markdown,
};
use crate::model::{BatchStatus, JobState, JobStatus};

/// The text of `summary.md`, without the section on the jobs' data.
pub(super) fn summary(batch: &BatchStatus) -> String {
    let mut page = overview(batch);
    for job in &batch.jobs {
        if !matches!(job.status, JobState::Success | JobState::Queued | JobState::Running) {
            page += &section_on(job, batch);
        }
    }

    if !batch.decisions.is_empty() {
        page.push_str("\n## The manager's proposals\n\n");
        for decision in &batch.decisions {
            let _ = writeln!(page, "- Review {}: {}", decision.review, text(&decision.to_string()));
        }
    }

    page.push_str("\n## All jobs\n\n| Job | Status | Proof | Attempts | Cost | Summary |\n|---|---|---|---|---|---|\n");
    for job in &batch.jobs {
        page += &table_row(job);
    }

    if let Some(synthesis) = &batch.synthesis
        && let Some(instructions) = synthesis["instructions"].as_str()
    {
        let _ = write!(page, "\n## Synthesis\n\n{}\n", text(instructions));
    }
    page
}

/// The title, and the paragraphs on the batch as a whole.
fn overview(batch: &BatchStatus) -> String {
    let mut page = format!(
        "# {}\n\nBatch `{}` is **{}**: {}. It spent {}.\n",
        text(&batch.batch_name),
        batch.batch_id,
        batch.status,
        batch.tally(),
        batch.usage
    );
    if let Some(proofs) = batch.proof_tally() {
        page += &format!("\nOf its successes: {proofs}.\n");
    }
    if let Some(parts) = batch.usage.parts() {
        page += &format!("\nTokens: {parts}.\n");
    }
    if let Some(share) = batch.usage.cache_share() {
        page += &format!("\nCache: {share}.\n");
    }
    if let Some(branch) = &batch.branch {
        page += &format!("\nIts work lands on the branch {}.\n", text(branch));
    }

    let mut notes: Vec<String> = Vec::from_iter(batch.message.clone());
    notes.extend(batch.refusals().cloned());
    notes.extend(batch.removed_work_note());
    notes.extend(batch.check_notes());
    notes.extend(batch.warnings.iter().cloned());
    notes.extend(batch.provider_trouble.iter().map(ToString::to_string));
    notes.extend(batch.model_lines());
    for note in &notes {
        let _ = write!(page, "\n{}\n", text(note));
    }
    page
}

/// The section on a job that needs a look.
fn section_on(job: &JobStatus, batch: &BatchStatus) -> String {
    let kind = if job.status == JobState::Error {
        format!(", `{}`", job.failure_kind)
    } else {
        String::new()
    };
    let why = text(job.question.as_ref().or(job.reason.as_ref()).map_or("", String::as_str));
    format!(
        "\n## `{}`: {}{kind}\n\n{why}\n\n`pi-actors show {} --batch {}`\n",
        job.id, job.status, job.id, batch.batch_id
    )
}

/// A job's row in the table of all jobs.
fn table_row(job: &JobStatus) -> String {
    let mut notes = Vec::new();
    if let Some(summary) = &job.summary {
        notes.push(text(summary));
    }
    if let Some(why) = &job.claimed_because {
        notes.push(format!("**Claimed:** {}", text(why)));
    }
    for concern in &job.concerns {
        notes.push(format!("**Concern:** {}", text(concern)));
    }
    for warning in &job.warnings {
        notes.push(format!("**Warning:** {}", text(warning)));
    }
    format!(
        "| `{}` | {} | {} | {} | {}${:.4} | {} |\n",
        job.id,
        job.status,
        job.proof.map(|proof| proof.to_string()).unwrap_or_default(),
        job.attempts,
        job.usage.estimate_prefix(),
        job.usage.cost,
        notes.join(" ")
    )
}

/// The section of `summary.md` with the jobs' data.
pub(super) fn data(table: &DataTable) -> String {
    let rows: String = table.rows.iter().map(|row| markdown_row(row.iter().cloned())).collect();
    let more = if table.is_cut {
        "\n`pi-actors results` has the rest.\n"
    } else {
        ""
    };
    format!("\n## Data\n\n{}{rows}{more}", markdown_header(&table.columns))
}

/// Escapes a text as one line of Markdown, and cuts it if it is long.
fn text(raw: &str) -> String {
    markdown(raw, 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_makes_no_markup_link_list_or_formula() {
        assert_eq!(text("<b>![x](y)</b> a|b $x$"), r"&lt;b\>!\[x\](y)&lt;/b\> a\|b \$x\$");
        assert_eq!(
            text("see http://a.invalid or www.a.invalid"),
            r"see http:\//a.invalid or www\.a.invalid"
        );
        assert_eq!(
            [text("- one"), text("12. two"), text("a-b.")],
            [r"\- one", r"12\. two", "a-b."]
        );
    }
}
