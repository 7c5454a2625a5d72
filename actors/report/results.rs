//! A batch's results as a table: a row for each job, or for each item of a list in its data.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use crate::{
    adapters::store::Store,
    model::{BatchId, ErrorCode, JobId, JobState, JobStatus, Result, text::did_you_mean},
};

/// The columns that every job has, between its variables and its data.
const OWN_COLUMNS: [&str; 4] = ["status", "proof", "cost", "summary"];
/// The most columns of data. A model may use what it found as keys, and each row would then have a cell for every key
/// of every other row.
const MOST_COLUMNS: usize = 2000;

/// One row of the table: its values by their columns' names.
pub(crate) type Row = Map<String, Value>;

/// The latest run of one job.
struct LatestRun {
    batch: BatchId,
    job: JobStatus,
    /// The job's variables, by their columns' names.
    vars: Row,
}

/// The table of a batch's results. It holds no job's data, which is read a row at a time.
pub(crate) struct Results<'a> {
    store: &'a Store,
    jobs: Vec<LatestRun>,
    /// The names of the columns that hold the jobs' variables.
    variables: Vec<String>,
    /// The key of the list in a job's data that gets a row for each item.
    explode: Option<&'a str>,
}

impl<'a> Results<'a> {
    /// The table of this batch and the batches that it reruns. Each job's latest run counts.
    pub(crate) fn of(store: &'a Store, batch: &BatchId, explode: Option<&'a str>) -> Result<Self> {
        let mut jobs: Vec<LatestRun> = Vec::new();
        let mut places = HashMap::<JobId, usize>::new();
        let mut variables = Columns::default();
        for batch in family(store, batch)? {
            for name in &store.setup(&batch)?.columns {
                variables.add(&column_of_variable(name));
            }

            let stored_vars: HashMap<_, _> = store.map_specs(&batch, |job| (job.id, job.vars))?.into_iter().collect();
            for job in super::overview(store, &batch)?.jobs {
                let mut vars = Row::new();
                for (name, value) in stored_vars.get(&job.id).into_iter().flatten() {
                    vars.insert(column_of_variable(name), value.clone());
                }
                for name in vars.keys() {
                    variables.add(name);
                }

                let place = *places.entry(job.id.clone()).or_insert(jobs.len());
                let batch = batch.clone();
                if let Some(earlier) = jobs.get_mut(place) {
                    earlier.batch = batch;
                    earlier.job = job;
                    if !vars.is_empty() {
                        earlier.vars = vars;
                    }
                } else {
                    jobs.push(LatestRun { batch, job, vars });
                }
            }
        }
        Ok(Self {
            store,
            jobs,
            variables: variables.names,
            explode: explode.map(|key| key.strip_prefix("data.").unwrap_or(key)),
        })
    }

    /// The names of the table's columns. Finding them reads all the jobs' data once.
    pub(crate) fn columns(&self) -> Result<Vec<String>> {
        let mut columns = Columns::default();
        for name in ["id"]
            .into_iter()
            .chain(self.variables.iter().map(String::as_str))
            .chain(OWN_COLUMNS)
        {
            columns.add(name);
        }
        for row in self.rows() {
            for name in row?.keys() {
                columns.add(name);
            }
            if columns.names.len() > MOST_COLUMNS + self.variables.len() {
                let why = format!(
                    "the jobs' data has more than {MOST_COLUMNS} different keys; `--format jsonl` has no limit"
                );
                return Err(ErrorCode::Usage.because(why));
            }
        }
        Ok(columns.names)
    }

    /// Refuses a key that is a list in no job's data, if any job has data.
    pub(crate) fn check_explode(&self) -> Result<()> {
        let Some(key) = self.explode else {
            return Ok(());
        };
        let mut keys = HashSet::new();
        for LatestRun { batch, job, .. } in &self.jobs {
            match self
                .store
                .result(batch, &job.id)?
                .data
                .and_then(|data| data.parse().ok())
            {
                Some(Value::Object(data)) if data.get(key).is_some_and(Value::is_array) => return Ok(()),
                Some(Value::Object(data)) => keys.extend(data.into_iter().map(|(key, _)| key).take(MOST_COLUMNS)),
                _ => {}
            }
        }
        let nearest = did_you_mean(key, keys.iter().map(String::as_str).filter(|other| *other != key));
        if keys.is_empty() {
            Ok(())
        } else {
            Err(ErrorCode::Usage.because(format!("no job has a list as `data.{key}`{nearest}")))
        }
    }

    /// The table's rows. Each job's result is read only when its rows are wanted.
    pub(crate) fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        self.jobs
            .iter()
            .flat_map(|run| -> Box<dyn Iterator<Item = Result<Row>>> {
                match self.rows_of_run(run) {
                    Ok(rows) => Box::new(rows.map(Ok)),
                    Err(error) => Box::new(std::iter::once(Err(error))),
                }
            })
    }

    /// Reads one job's result, and makes its rows.
    fn rows_of_run(&self, run: &LatestRun) -> Result<impl Iterator<Item = Row> + use<>> {
        let job = &run.job;
        let result = self.store.result(&run.batch, &job.id)?;
        let mut row = Row::new();
        row.insert("id".to_owned(), json!(job.id));
        for name in &self.variables {
            if let Some(value) = run.vars.get(name) {
                row.insert(name.clone(), value.clone());
            }
        }

        // What a job that failed said of itself would mislead.
        let summary = job.question.clone().or(job.reason.clone()).or(result.summary);
        let own = [
            json!(job.status),
            json!(job.proof),
            json!(job.usage.cost),
            json!(summary),
        ];
        row.extend(OWN_COLUMNS.map(str::to_owned).into_iter().zip(own));

        let data = result.data.and_then(|data| data.parse().ok()).unwrap_or_default();
        Ok(rows_of(row, data, self.explode, job.status == JobState::Success))
    }
}

/// The name of a variable's column. It gets the prefix `vars.` where it would clash with another column.
fn column_of_variable(name: &str) -> String {
    if name == "id" || OWN_COLUMNS.contains(&name) || name.split('.').next() == Some("data") {
        format!("vars.{name}")
    } else {
        name.to_owned()
    }
}

/// The rows of one job: one for each item of the exploded list, or else one. A job that has not succeeded keeps a row
/// even with no items, so that it is not taken for one that found nothing.
fn rows_of(
    mut row: Row,
    mut data: Value,
    explode: Option<&str>,
    has_succeeded: bool,
) -> impl Iterator<Item = Row> + use<> {
    let mut items = match explode.and_then(|key| data.as_object_mut()?.shift_remove(key)) {
        Some(Value::Array(items)) => items,
        other => other.into_iter().filter(|item| !item.is_null()).collect(),
    };
    if items.is_empty() && (explode.is_none() || !has_succeeded) {
        items.push(Value::Null);
    }
    spread(&mut row, "data", data);
    let name = format!("data.{}", explode.unwrap_or_default());
    items.into_iter().map(move |item| {
        let mut row = row.clone();
        spread(&mut row, &name, item);
        row
    })
}

/// Puts a value into the row. An object gets a column for each key, named `name.key`.
pub(super) fn spread(row: &mut Row, name: &str, value: Value) {
    match value {
        Value::Null => {}
        Value::Object(keys) => row.extend(keys.into_iter().map(|(key, value)| (format!("{name}.{key}"), value))),
        other => {
            row.insert(name.to_owned(), other);
        }
    }
}

/// The first batch that this one descends from, and all of its reruns up to this one, oldest first.
pub(crate) fn family(store: &Store, batch: &BatchId) -> Result<Vec<BatchId>> {
    store.batch(batch)?;
    let mut first_of = HashMap::<BatchId, BatchId>::new();
    let mut earlier = Vec::new();
    for status in store.batches()?.into_iter().rev().map(|record| record.status) {
        let first = status
            .parent_batch_id
            .map(|parent| first_of.get(&parent).cloned().unwrap_or(parent));
        first_of.insert(status.batch_id.clone(), first.unwrap_or(status.batch_id.clone()));
        earlier.push(status.batch_id);
        if earlier.last() == Some(batch) {
            break;
        }
    }
    earlier.retain(|other| first_of.get(other) == first_of.get(batch));
    Ok(earlier)
}

/// Names in the order in which they were first seen.
#[derive(Default)]
pub(super) struct Columns {
    pub names: Vec<String>,
    known: HashSet<String>,
}

impl Columns {
    pub(super) fn add(&mut self, name: &str) {
        if !self.known.contains(name) {
            self.known.insert(name.to_owned());
            self.names.push(name.to_owned());
        }
    }
}
