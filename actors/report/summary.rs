//! Renders `summary.md`: a batch in one page, failures first.

use std::fmt::Write;

use super::{
    cells::{markdown_header, markdown_row},
    markup::markdown,
    results::DataTable,
};
use crate::model::{BatchStatus, JobState, JobStatus};

pub(super) fn summary(batch: &BatchStatus) -> String {
    let mut page = format!(
        "# {}\n\nBatch `{}` is **{}**: {}. It spent {}.\n",
        text(&batch.batch_name),
        batch.batch_id,
        batch.status,
        batch.tally(),
        batch.usage
    );
    page.extend(
        batch
            .proof_tally()
            .map(|proofs| format!("\nOf its successes: {proofs}.\n")),
    );
    page.extend(batch.usage.parts().map(|parts| format!("\nTokens: {parts}.\n")));
    page.extend(batch.usage.cache_share().map(|share| format!("\nCache: {share}.\n")));
    page.extend(
        batch
            .branch
            .iter()
            .map(|branch| format!("\nIts work lands on the branch {}.\n", text(branch))),
    );
    for note in batch
        .message
        .iter()
        .chain(batch.refusals())
        .chain(&batch.removed_work_note())
        .chain(&batch.check_notes())
        .chain(&batch.warnings)
    {
        let _ = write!(page, "\n{}\n", text(note));
    }
    let models = batch
        .provider_trouble
        .iter()
        .map(ToString::to_string)
        .chain(batch.model_lines());
    page.extend(models.map(|line| format!("\n{}\n", text(&line))));
    let needs_a_look =
        |job: &&JobStatus| !matches!(job.status, JobState::Success | JobState::Queued | JobState::Running);
    for job in batch.jobs.iter().filter(needs_a_look) {
        let kind = if job.status == JobState::Error {
            format!(", `{}`", job.failure_kind)
        } else {
            String::new()
        };
        let why = text(job.question.as_ref().or(job.reason.as_ref()).map_or("", String::as_str));
        let _ = write!(
            page,
            "\n## `{}`: {}{kind}\n\n{why}\n\n`pi-actors show {} --batch {}`\n",
            job.id, job.status, job.id, batch.batch_id
        );
    }
    if !batch.decisions.is_empty() {
        page.push_str("\n## The manager's proposals\n\n");
        page.extend(
            batch
                .decisions
                .iter()
                .map(|decision| format!("- Review {}: {}\n", decision.review, text(&decision.to_string()))),
        );
    }
    page.push_str("\n## All jobs\n\n| Job | Status | Proof | Attempts | Cost | Summary |\n|---|---|---|---|---|---|\n");
    for job in &batch.jobs {
        let warnings = job
            .warnings
            .iter()
            .map(|warning| format!("**Warning:** {}", text(warning)));
        let claimed = job
            .claimed_because
            .iter()
            .map(|why| format!("**Claimed:** {}", text(why)));
        let notes: Vec<_> = job
            .summary
            .iter()
            .map(|summary| text(summary))
            .chain(claimed)
            .chain(
                job.concerns
                    .iter()
                    .map(|concern| format!("**Concern:** {}", text(concern))),
            )
            .chain(warnings)
            .collect();
        let _ = writeln!(
            page,
            "| `{}` | {} | {} | {} | {}${:.4} | {} |",
            job.id,
            job.status,
            job.proof.map(|proof| proof.to_string()).unwrap_or_default(),
            job.attempts,
            job.usage.mark(),
            job.usage.cost,
            notes.join(" ")
        );
    }
    if let Some(instructions) = batch
        .synthesis
        .as_ref()
        .and_then(|synthesis| synthesis["instructions"].as_str())
    {
        let _ = write!(page, "\n## Synthesis\n\n{}\n", text(instructions));
    }
    page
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
