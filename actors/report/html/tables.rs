//! The manager's decisions, what landed, and every job.

use std::fmt::{self, Write};

use super::{dollars, duration, left_out, timeline::Shares};
use crate::{
    model::{JobState, JobStatus, text::one_line},
    report::{dossier::Dossier, markup::Text},
};

/// A longer table is folded, unless it is the last thing on the page.
const MOST_OPEN_ROWS: usize = 30;
const MOST_DECISIONS: usize = 500;

pub(super) fn decisions(page: &mut String, dossier: &Dossier) -> fmt::Result {
    let all = &dossier.history.decisions;
    if all.is_empty() {
        return Ok(());
    }
    writeln!(page, "<h2>The manager's decisions</h2>")?;
    let earlier = all.len().saturating_sub(MOST_DECISIONS);
    if earlier > 0 {
        writeln!(page, r#"<p class="quiet">The first {earlier} are only in <code>events.jsonl</code>.</p>"#)?;
    }
    let rows = all[earlier..].iter().map(|decision| {
        let (class, verdict) = if decision.accepted { ("success", "accepted") } else { ("error", "rejected") };
        format!(
            r#"<tr><td>{}<td class="id">{}<td>{}<td><span class="{class}">{verdict}</span>: {}<td class="words">{}"#,
            decision.review,
            Text(decision.job_id.as_ref().map_or("the batch", |job| job.as_str())),
            Text(&decision.action),
            Text(one_line(&decision.reason, 400)),
            Text(one_line(&decision.diagnosis, 1000)),
        )
    });
    folded(page, "<th>Review<th>Job<th>Proposal<th>The gate<th>Diagnosis", rows.collect())
}

/// For a queue, the commits on its branch. For a plain batch, the files that its successes changed.
pub(super) fn landed(page: &mut String, dossier: &Dossier, shown: &[&JobStatus]) -> fmt::Result {
    let files = |job: &JobStatus| {
        dossier.changed(&job.id).map_or_else(String::new, |changed| match changed.count - changed.some.len() {
            0 => Text(changed.some.join(", ")).to_string(),
            more => format!("{} and {more} more", Text(changed.some.join(", "))),
        })
    };
    let cells = |job: &JobStatus| {
        format!(r##"<td class="id"><a href="#job-{0}">{0}</a><td class="words">{1}"##, Text(&job.id), files(job))
    };
    let Some(branch) = &dossier.status.branch else {
        let made = shown.iter().filter(|job| job.status == JobState::Success && dossier.changed(&job.id).is_some());
        let rows: Vec<_> = made.map(|job| format!("<tr>{}", cells(job))).collect();
        if rows.is_empty() {
            return Ok(());
        }
        writeln!(page, "<h2>What changed</h2>")?;
        return folded(page, "<th>Job<th>Files", rows);
    };
    let count = dossier.status.jobs.iter().filter(|job| job.commit.is_some()).count();
    writeln!(page, "<h2>What landed</h2>")?;
    writeln!(
        page,
        "<p>{count} of {} jobs, on the branch <code>{}</code>.</p>",
        dossier.status.jobs.len(),
        Text(branch)
    )?;
    let mut commits: Vec<_> = shown.iter().filter_map(|job| Some((job, job.commit.as_ref()?))).collect();
    commits.sort_by_key(|(job, _)| job.finished_at);
    let rows = commits
        .into_iter()
        .map(|(job, commit)| format!("<tr><td><code>{}</code>{}", Text(format_args!("{commit:.10}")), cells(job)));
    folded(page, "<th>Commit<th>Job<th>Files", rows.collect())
}

pub(super) fn jobs(page: &mut String, dossier: &Dossier, shown: &[&JobStatus]) -> fmt::Result {
    writeln!(page, "<h2>Jobs</h2>")?;
    left_out(page, &dossier.status)?;
    let row = |job: &&JobStatus| {
        let (id, state, shares) = (Text(&job.id), job.status, Shares::of(dossier, [*job]));
        let gist = match job.status {
            JobState::Success => job.summary.as_ref(),
            _ => job.question.as_ref().or(job.activity.as_ref()).or(job.reason.as_ref()),
        };
        let warning = |warning: &String| format!(r#"<p class="note">{}</p>"#, Text(one_line(warning, 400)));
        format!(
            r#"<tr id="job-{id}"><td class="id" title="{}">{id}<td class="{state}">{state}<td class="number">{}<td class="number">{}<td class="number">{}<td>{}<td class="words">{}{}"#,
            Text(one_line(&job.name, 200)),
            job.attempts,
            dollars(job.usage.cost),
            duration(shares.total()),
            shares.bar(),
            Text(one_line(gist.map_or("", String::as_str), 600)),
            job.warnings.iter().map(warning).collect::<String>(),
        )
    };
    let head = r#"<th>Job<th>Status<th class="number">Attempts<th class="number">Cost<th class="number">Time<th>Spent on<th>Outcome"#;
    table(page, head, &shown.iter().map(row).collect::<Vec<_>>())
}

fn folded(page: &mut String, head: &str, rows: Vec<String>) -> fmt::Result {
    match rows.len() {
        0 => Ok(()),
        1..=MOST_OPEN_ROWS => table(page, head, &rows),
        count => {
            write!(page, "<details><summary>Show all {count}</summary>")?;
            table(page, head, &rows)?;
            writeln!(page, "</details>")
        }
    }
}

fn table(page: &mut String, head: &str, rows: &[String]) -> fmt::Result {
    writeln!(page, "<div class=\"table\"><table><thead><tr>{head}<tbody>\n{}\n</table></div>", rows.join("\n"))
}
