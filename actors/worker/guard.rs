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
    pub finder: Option<FoundRowExpander>,
    pub boundary: Boundary,
    pub prompts: Prompts,
    pub cwd: PathBuf,
    pub view: View,
    pub kept: OffLimitsFiles,
    /// The notes and the report, which lie outside every job's paths.
    pub own_files: [PathBuf; 2],
}

impl ContractGuard {
    pub(super) fn is_own(&self, path: &Path) -> bool {
        self.own_files.iter().any(|own| own == path)
    }

    /// Why the file may not be written, if it may not.
    pub(super) fn refuse_write(&self, path: &Path, confinement: &Confinement) -> Option<String> {
        let View { checkout, folder, .. } = &self.view;
        let is_the_users = self.view.is_apart() && path.starts_with(checkout) && !path.starts_with(folder);
        let in_checkout = (is_the_users && confinement.access(path) != Some(Access::Write)).then(|| {
            format!(
                "it is in the user's checkout, and this job works in {}",
                self.view.seen(folder)
            )
        });
        let breach = || {
            self.boundary
                .breach(path)
                .filter(|_| self.contract.audit_only != Some(true))
                .map(|breach| breach.rule)
        };
        let outside = || {
            confinement
                .refuses_model_write(path)
                .then(|| "it is outside the job's sandbox".to_owned())
        };
        let kept = self.kept.holds(path).then(|| OffLimitsFiles::RULE.to_owned());
        let rule = in_checkout
            .or(kept)
            .or_else(breach)
            .or_else(outside)
            .filter(|_| !self.is_own(path))?;
        Some(self.prompts.fill(
            Prompt::WriteRefused,
            &[("path", &relative(path, &self.cwd)), ("rule", &rule)],
        ))
    }

    pub(super) fn refuse_read(&self, path: &Path, is_a_search: bool, confinement: &Confinement) -> Option<String> {
        let refusal = || {
            self.prompts
                .fill(Prompt::ReadRefused, &[("path", &relative(path, &self.cwd))])
        };
        confinement.refuses_model_read(path, is_a_search).then(refusal)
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
        let schema = self
            .contract
            .report_schema
            .as_ref()
            .filter(|_| report.status == ReportStatus::Completed);
        if let Some(errors) = schema.and_then(|schema| schema_errors(schema, &report)) {
            return refusal(&errors);
        }
        let finder = self
            .finder
            .as_ref()
            .filter(|_| report.status == ReportStatus::Completed);
        if let Some(fault) = finder.and_then(|finder| finder.jobs(report.data.as_ref()).err()) {
            return refusal(&fault);
        }
        // Ending here saves a call, unless the contract is going to read the model's last words.
        let reads_last_words =
            self.contract.required_output_regex.len() + self.contract.forbidden_output_regex.len() > 0;
        let thanks = self.prompts.fill(Prompt::ReportAccepted, &[]);
        (
            if reads_last_words && report.status == ReportStatus::Completed {
                Reply::Go(thanks)
            } else {
                Reply::End(thanks)
            },
            Some(report),
        )
    }

    /// Whether the job would fail for the lack of a report, and what to tell the model then.
    pub(super) fn reminder(&self, seems_to_give_up: bool, has_report: impl FnOnce() -> bool) -> Option<String> {
        ((seems_to_give_up || self.contract.needs_report()) && !has_report())
            .then(|| self.prompts.fill(Prompt::ReportReminder, &[]))
    }
}
