//! Answers the worker extension's questions about the contract: a write, a report, the end of the run.

use std::path::{Path, PathBuf};

use crate::{
    acceptance::{Boundary, ReportFile, relative, schema_errors},
    adapters::{
        pi::Reply,
        prompts::{Prompt, Prompts},
        sandbox::Access,
    },
    confinement::Confinement,
    model::{Contract, JobReport, ReportStatus},
    plan::FoundRowExpander,
    tree::View,
    worker::landing_limits::OffLimitsFiles,
};

/// Holds a running model to its contract: it refuses reads, writes and reports that break it.
pub(super) struct ContractGuard {
    pub contract: Contract,
    /// What makes jobs of the report's rows, if this job is to find some.
    pub row_expander: Option<FoundRowExpander>,
    pub boundary: Boundary,
    pub prompts: Prompts,
    pub cwd: PathBuf,
    pub view: View,
    pub off_limits: OffLimitsFiles,
    /// The notes and the report, which lie outside every job's paths.
    pub own_files: [PathBuf; 2],
}

impl ContractGuard {
    /// Whether the file is the attempt's notes or its report.
    pub(super) fn is_own(&self, path: &Path) -> bool {
        self.own_files.iter().any(|own| own == path)
    }

    /// Why the file may not be written, if it may not.
    pub(super) fn refuse_write(&self, path: &Path, confinement: &Confinement) -> Option<String> {
        if self.is_own(path) {
            return None;
        }
        let rule = self.rule_against_writing(path, confinement)?;
        Some(self.prompts.fill(
            Prompt::WriteRefused,
            &[("path", &relative(path, &self.cwd)), ("rule", &rule)],
        ))
    }

    /// The first rule that a write to the file would break, in words for the model.
    fn rule_against_writing(&self, path: &Path, confinement: &Confinement) -> Option<String> {
        let View { checkout, folder, .. } = &self.view;
        let is_the_users = self.view.is_apart() && path.starts_with(checkout) && !path.starts_with(folder);
        if is_the_users && confinement.access(path) != Some(Access::Write) {
            let folder = self.view.seen(folder);
            return Some(format!("it is in the user's checkout, and this job works in {folder}"));
        }
        if self.off_limits.holds(path) {
            return Some(OffLimitsFiles::RULE.to_owned());
        }
        if self.contract.audit_only != Some(true)
            && let Some(breach) = self.boundary.breach(path)
        {
            return Some(breach.rule);
        }
        if confinement.refuses_model_write(path) {
            return Some("it is outside the job's sandbox".to_owned());
        }
        None
    }

    /// Why the file may not be read, if it may not.
    pub(super) fn refuse_read(&self, path: &Path, is_a_search: bool, confinement: &Confinement) -> Option<String> {
        if !confinement.refuses_model_read(path, is_a_search) {
            return None;
        }
        let path = relative(path, &self.cwd);
        Some(self.prompts.fill(Prompt::ReadRefused, &[("path", &path)]))
    }

    /// Checks a report that the model has handed in. Returns the reply for the model, and the report if it is accepted.
    pub(super) fn take_report(&self, report: &str) -> (Reply, Option<JobReport>) {
        let refusal = |errors: &str| {
            (
                Reply::Refuse(self.prompts.fill(Prompt::ReportRefused, &[("errors", errors)])),
                None,
            )
        };
        let report = match ReportFile::from_json(report) {
            ReportFile::Valid(report) => report,
            ReportFile::Malformed(errors) => return refusal(&errors),
            ReportFile::Absent => return refusal("it is empty"),
        };
        let is_completed = report.status == ReportStatus::Completed;
        if is_completed
            && let Some(schema) = &self.contract.report_schema
            && let Some(errors) = schema_errors(schema, &report)
        {
            return refusal(&errors);
        }
        if is_completed
            && let Some(row_expander) = &self.row_expander
            && let Err(fault) = row_expander.jobs(report.data.as_ref())
        {
            return refusal(&fault);
        }
        // Ending here saves a call, unless the contract is going to read the model's last words.
        let reads_last_words =
            self.contract.required_output_regex.len() + self.contract.forbidden_output_regex.len() > 0;
        let thanks = self.prompts.fill(Prompt::ReportAccepted, &[]);
        let reply = if reads_last_words && is_completed {
            Reply::Go(thanks)
        } else {
            Reply::End(thanks)
        };
        (reply, Some(report))
    }

    /// The words that remind the model of its report, or `None` if the job would not fail for the lack of one.
    pub(super) fn reminder(&self, seems_to_give_up: bool, has_report: impl FnOnce() -> bool) -> Option<String> {
        let needs_a_report = seems_to_give_up || self.contract.needs_report();
        if !needs_a_report || has_report() {
            return None;
        }
        Some(self.prompts.fill(Prompt::ReportReminder, &[]))
    }
}
