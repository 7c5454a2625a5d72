//! Makes a round's jobs from a goal's findings. A finding is a tool's text, so it is only ever a template's value.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Write,
    path::Path,
};

use serde_json::json;

use super::{
    finding_groups::{FindingGroup, group},
    found_rows::FoundRowExpander,
    values::Var,
};
use crate::{
    findings::{Fault, PlacedFault},
    input::job_limit::MOST_JOBS,
    model::{
        AfterMode, BatchSetup, FindingsGoal, JobId, JobSpec, RequiredPath,
        redact::redact,
        text::{head, one_line},
    },
};

/// How many lines of source are shown on each side of a finding.
const LINES_AROUND: usize = 3;
/// The most bytes of a line of source that are shown.
const LONGEST_LINE: usize = 200;
/// The most findings that a prompt lists. A job for one cause may have thousands.
const MOST_LISTED: usize = 40;

/// What a goal's batch needs in order to make jobs.
#[derive(Clone, Debug)]
pub(crate) struct FindingJobs {
    goal: FindingsGoal,
    row_expander: FoundRowExpander,
}

/// What the goal's command reports on a commit.
pub(crate) struct Listing {
    pub faults: Vec<PlacedFault>,
    /// Whether the command did not come to its end, so that its failed tests are what stopped it.
    pub stopped_early: bool,
    /// The text of each committed file that has a finding, by the name that the tool gives it.
    pub sources: HashMap<String, String>,
}

impl FindingJobs {
    /// Returns the job maker for a batch that has a goal, and `None` for any other.
    pub(crate) fn of(setup: &BatchSetup, project: &Path) -> Option<Self> {
        let goal = setup.findings.clone()?;
        let row_expander = FoundRowExpander::with_templates(goal.templates.clone(), setup, project);
        Some(Self { goal, row_expander })
    }

    /// Makes a sample job. It shows what is wrong with the templates, and which models the real jobs will need.
    pub(crate) fn sample(&self) -> Result<JobSpec, String> {
        self.row_expander
            .job("sample".into(), vars("file", "file", "rule", "findings"))
    }

    /// Makes the jobs of one round from the findings that were listed.
    pub(crate) fn jobs(&self, round: u32, listing: Listing) -> Result<Vec<JobSpec>, String> {
        let id_of = |position: usize| format!("r{round}-{:03}", position + 1);
        let groups = group(listing.faults, self.goal.by, listing.stopped_early);
        if groups.len() > MOST_JOBS {
            return Err("its findings would make more than the limit of 100,000 jobs".into());
        }
        let mut jobs = Vec::new();
        for (position, group) in groups.iter().enumerate() {
            let mut job = self.job(id_of(position).as_str().into(), group, &listing.sources)?;
            job.after = group.after.iter().copied().map(id_of).collect();
            jobs.push(job);
        }
        Ok(jobs)
    }

    /// Makes the job that is to mend one group of findings.
    fn job(&self, id: JobId, group: &FindingGroup, sources: &HashMap<String, String>) -> Result<JobSpec, String> {
        let first = &group.faults[0].fault;
        let text = findings_text(&self.goal.command, &group.faults, sources);
        let mut job = self
            .row_expander
            .job(id, vars(&group.subject, first.file(), &first.rule(), &text))?;
        job.found_by = None;
        job.after_mode = AfterMode::Finished;
        job.findings = group.faults.iter().map(|placed| placed.fault.digest()).collect();

        // A job may change a file that its row names, even a test. The file of a failed test must not be named so.
        let mut files = BTreeSet::new();
        for placed in &group.faults {
            if let Fault::Finding { file, .. } = &placed.fault {
                files.insert(file.as_str());
            }
        }
        job.vars = match Vec::from_iter(&files)[..] {
            [] => BTreeMap::new(),
            [path] => [("path".into(), json!(path))].into(),
            _ => [("paths".into(), json!(files))].into(),
        };
        // Deleting a file would take its findings away too.
        for file in files {
            if sources.contains_key(file) && !file.contains('*') {
                job.acceptance.required_paths.push(RequiredPath {
                    path: file.into(),
                    ..RequiredPath::default()
                });
            }
        }
        Ok(job)
    }
}

/// The variables that a goal's templates can use.
fn vars(subject: &str, path: &str, rule: &str, findings: &str) -> BTreeMap<String, Var> {
    let subject = if subject.is_empty() { "findings" } else { subject };
    let values = [
        ("subject", subject),
        ("path", path),
        ("rule", rule),
        ("findings", findings),
    ];
    values
        .into_iter()
        .map(|(key, value)| (key.to_owned(), Var::Text(value.to_owned())))
        .collect()
}

/// The text of `{{findings}}`: the command, and each finding with the source around it. Secrets are redacted.
fn findings_text(command: &str, faults: &[PlacedFault], sources: &HashMap<String, String>) -> String {
    let mut text = format!("$ {command}\n");
    for placed in faults.iter().take(MOST_LISTED) {
        match (&placed.fault, placed.line) {
            (Fault::Finding { file, rule, message }, Some(line)) => {
                let _ = writeln!(text, "\n{file}:{line}: {}", one_line(&format!("{rule} {message}"), 600));
                let first = line.saturating_sub(LINES_AROUND).max(1);
                let source = sources.get(file).map_or("", String::as_str);
                let around = source.lines().skip(first - 1).take(line + LINES_AROUND + 1 - first);
                for (offset, code) in around.enumerate() {
                    let _ = writeln!(text, "{:>6} | {}", first + offset, head(code, LONGEST_LINE));
                }
            }
            (Fault::Test(name), _) if placed.printed_line.contains(name) => {
                text += &format!("\n{}\n", placed.printed_line)
            }
            (fault, _) => text += &format!("\n{fault}\n"),
        }
    }
    if faults.len() > MOST_LISTED {
        let _ = writeln!(text, "\n… and {} more", faults.len() - MOST_LISTED);
    }
    redact(&text)
}
