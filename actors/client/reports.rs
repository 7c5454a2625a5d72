//! A batch as a document, and against its budget.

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
            report::document(&client.store, report::status(&client.store, batch)?, format, Timestamp::now())
        })
    }

    /// What the batch may spend, and what it has spent.
    pub fn budget(&self, batch: &BatchId) -> Reply<BudgetStatus> {
        self.on(batch, |client, batch| {
            Ok(BudgetStatus::new(client.store.setup(batch)?.settings.budget, &client.store.batch(batch)?))
        })
    }
}
