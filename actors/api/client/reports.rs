//! Gives a client a batch's report, and its spending against its budget.

use jiff::Timestamp;

use super::{Client, Reply};
use crate::{
    model::{BatchId, BudgetStatus},
    report::{self, ReportFormat},
};

impl Client {
    /// The batch as it stands now, as the text of one file.
    pub fn report(&self, batch: &BatchId, format: ReportFormat) -> Reply<String> {
        self.on(batch, move |client, batch| {
            let mut status = report::overview(&client.store, batch)?;
            if format == ReportFormat::Junit {
                let mut jobs = Vec::new();
                for job in report::whole_jobs(&client.store, &status) {
                    let mut job = job?;
                    job.data = None;
                    jobs.push(job);
                }
                status.jobs = jobs;
            }
            report::document(&client.store, status, format, Timestamp::now())
        })
    }

    /// What the batch may spend, and what it has spent.
    #[doc(hidden)]
    pub fn budget(&self, batch: &BatchId) -> Reply<BudgetStatus> {
        self.on(batch, |client, batch| {
            Ok(BudgetStatus::new(
                client.store.setup(batch)?.settings.budget,
                &client.store.batch(batch)?,
            ))
        })
    }
}
