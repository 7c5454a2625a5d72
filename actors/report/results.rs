//! A batch's results as a table: a row for each job, or for each item of a list in its data.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use crate::{
    adapters::store::Store,
    model::{BatchId, ErrorCode, JobId, JobState, JobStatus, Result, text::did_you_mean},
};

const OWN_COLUMNS: [&str; 4] = ["status", "proof", "cost", "summary"];
/// The most columns of data. A model may use what it found as keys, and each row would then have a cell for every key
/// of every other row.
const MOST_COLUMNS: usize = 2000;

pub(crate) type Row = Map<String, Value>;

/// The table of a batch's results. It holds no job's data, which is read a row at a time.
pub(crate) struct Results<'a> {
    store: &'a Store,
    jobs: Vec<(BatchId, JobStatus, Row)>,
    variables: Vec<String>,
    /// The key of the list in a job's data that gets a row for each item.
    explode: Option<&'a str>,
}

impl<'a> Results<'a> {
    /// The table of this batch and the batches that it reruns. Each job's latest run counts.
    pub(crate) fn of(store: &'a Store, batch: &BatchId, explode: Option<&'a str>) -> Result<Self> {
        let (mut jobs, mut places, mut variables) = (Vec::new(), HashMap::<JobId, usize>::new(), Columns::default());
        let named = |name: &str| {
            if name == "id" || OWN_COLUMNS.contains(&name) || name.split('.').next() == Some("data") {
                format!("vars.{name}")
            } else {
                name.to_owned()
            }
        };
        for batch in family(store, batch)? {
            for name in store.setup(&batch)?.columns.iter() {
                variables.add(&named(name));
            }
            let vars: HashMap<_, _> = store.map_specs(&batch, |job| (job.id, job.vars))?.into_iter().collect();
            for job in super::overview(store, &batch)?.jobs {
                let vars: Row = vars
                    .get(&job.id)
                    .into_iter()
                    .flatten()
                    .map(|(name, value)| (named(name), value.clone()))
                    .collect();
                for name in vars.keys() {
                    variables.add(name);
                }
                match *places.entry(job.id.clone()).or_insert(jobs.len()) {
                    place if place == jobs.len() => jobs.push((batch.clone(), job, vars)),
                    place => {
                        jobs[place] = (
                            batch.clone(),
                            job,
                            if vars.is_empty() { jobs[place].2.clone() } else { vars },
                        )
                    }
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
        let (Some(key), mut keys) = (self.explode, HashSet::new()) else {
            return Ok(());
        };
        for (batch, job, _) in &self.jobs {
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

    pub(crate) fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        self.jobs
            .iter()
            .flat_map(|(batch, job, vars)| match self.store.result(batch, &job.id) {
                Ok(result) => {
                    let mut row: Row = [("id".to_owned(), json!(job.id))].into_iter().collect();
                    row.extend(
                        self.variables
                            .iter()
                            .filter_map(|name| Some((name.clone(), vars.get(name)?.clone()))),
                    );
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
                    Box::new(rows_of(row, data, self.explode, job.status == JobState::Success).map(Ok))
                        as Box<dyn Iterator<Item = _>>
                }
                Err(error) => Box::new(std::iter::once(Err(error))),
            })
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
    items.extend((items.is_empty() && (explode.is_none() || !has_succeeded)).then_some(Value::Null));
    spread(&mut row, "data", data);
    let name = format!("data.{}", explode.unwrap_or_default());
    items.into_iter().map(move |item| {
        let mut row = row.clone();
        spread(&mut row, &name, item);
        row
    })
}

/// Puts a value into the row. An object gets a column for each key, named `name.key`.
fn spread(row: &mut Row, name: &str, value: Value) {
    match value {
        Value::Null => {}
        Value::Object(keys) => row.extend(keys.into_iter().map(|(key, value)| (format!("{name}.{key}"), value))),
        other => drop(row.insert(name.to_owned(), other)),
    }
}

/// The first batch that this one descends from, and all of its reruns up to this one, oldest first.
pub(crate) fn family(store: &Store, batch: &BatchId) -> Result<Vec<BatchId>> {
    store.batch(batch)?;
    let (mut first_of, mut earlier) = (HashMap::<BatchId, BatchId>::new(), Vec::new());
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
struct Columns {
    names: Vec<String>,
    known: HashSet<String>,
}

impl Columns {
    fn add(&mut self, name: &str) {
        if !self.known.contains(name) {
            self.known.insert(name.to_owned());
            self.names.push(name.to_owned());
        }
    }
}

/// The start of the table, for a page: the ids, the states and the data.
pub(super) struct DataTable {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub is_cut: bool,
}

impl DataTable {
    /// Reads the start of the table. Returns `None` if no job has data.
    pub(super) fn of(store: &Store, batch: &crate::model::BatchStatus) -> Result<Option<Self>> {
        const MOST_ROWS: usize = 200;
        const MOST_KEYS: usize = 12;
        let mut keys = Columns::default();
        let mut rows = Vec::new();
        let mut is_cut = false;
        for job in super::whole_jobs(store, batch) {
            let job = job?;
            let mut data = Row::new();
            spread(
                &mut data,
                "data",
                job.data.and_then(|data| data.parse().ok()).unwrap_or_default(),
            );
            if rows.len() == MOST_ROWS && !data.is_empty() {
                is_cut = true;
                break;
            }
            for key in data.keys().take(MOST_KEYS + 1) {
                keys.add(key);
            }
            let short = |key: &String| {
                Some((
                    key.clone(),
                    crate::model::text::one_line(&super::cells::text(data.get(key)?), 300),
                ))
            };
            let cells: HashMap<_, _> = keys.names.iter().take(MOST_KEYS).filter_map(short).collect();
            rows.extend((!data.is_empty()).then(|| ([job.id.to_string(), job.status.to_string()], cells)));
        }
        let shown = || keys.names.iter().take(MOST_KEYS);
        let row = |(own, mut cells): ([String; 2], HashMap<String, String>)| {
            own.into_iter()
                .chain(shown().map(|key| cells.remove(key).unwrap_or_default()))
                .collect()
        };
        let names = shown().map(|key| crate::model::text::one_line(key.strip_prefix("data.").unwrap_or(key), 60));
        let columns = ["Job".into(), "Status".into()].into_iter().chain(names).collect();
        let is_cut = is_cut || keys.names.len() > MOST_KEYS;
        Ok((!rows.is_empty()).then(|| Self {
            columns,
            rows: rows.into_iter().map(row).collect(),
            is_cut,
        }))
    }
}
