//! Tells a job how its prerequisites ended.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use super::core::Prerequisites;
use crate::{
    adapters::{files, store::Store},
    model::{BatchId, IoContext, JobId, JobRecord, JobSpec, Result, Role},
    worker::{Input, Inputs, write_inputs},
};

/// The most prerequisites for which a job gets a file of its own. With more, jobs that have the same ones share one
/// file, or two stages joined by a pattern would cost their product.
const MOST_LISTED: usize = 8;

/// What jobs must have in common to share a file.
#[derive(PartialEq, Eq, Hash)]
struct SameInputs {
    /// The schedule's generation, within which a group's jobs have ended the same way.
    generation: u64,
    /// The groups of prerequisites that the jobs wait for.
    groups: Vec<usize>,
    /// The jobs' prerequisites in earlier batches.
    earlier: Vec<(BatchId, JobId)>,
    /// The state folder's path as the jobs see it.
    seen_state: PathBuf,
    /// Whether the jobs come from rows that another job found. Their file leaves out that job's list of rows.
    is_a_found_row: bool,
}

/// The attempt whose inputs are wanted, and where to read them.
pub(super) struct InputsRequest<'a> {
    pub store: &'a Store,
    pub batch: &'a BatchId,
    pub job: &'a JobSpec,
    /// The attempt's number, which names a shared file that it is the first to need.
    pub attempt: u32,
    pub prerequisites: &'a Prerequisites,
    /// The state folder's path as the job sees it.
    pub seen_state: &'a Path,
}

/// The path of a shared file, once it is written. The first job that needs it writes it, and the others wait for that.
type SharedFile = Arc<Mutex<Option<PathBuf>>>;

/// The files of inputs that a batch's jobs share. It is cheap to clone, and its method blocks.
#[derive(Clone, Default)]
pub(super) struct InputFiles(Arc<Mutex<HashMap<SameInputs, SharedFile>>>);

impl InputFiles {
    /// Gives an attempt its inputs: as a list if they are few, or else as a shared file.
    pub(super) fn gather(&self, request: InputsRequest<'_>) -> Result<Inputs> {
        let InputsRequest {
            store,
            batch,
            job,
            attempt,
            prerequisites,
            seen_state,
        } = request;
        // All the rows that one job has found share a file, since its report may be large.
        if job.earlier.len() + prerequisites.count() <= MOST_LISTED && job.found_by.is_none() {
            return read(store, batch, job, prerequisites)
                .collect::<Result<_>>()
                .map(Inputs::Listed);
        }

        let shared = match prerequisites.generation {
            Some(generation) => self.file_for(SameInputs {
                generation,
                groups: prerequisites.groups().to_vec(),
                earlier: job.earlier.clone(),
                seen_state: seen_state.to_owned(),
                is_a_found_row: job.found_by.is_some(),
            }),
            None => SharedFile::default(),
        };
        let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = &*shared {
            return Ok(Inputs::Shared(file.clone()));
        }

        let file = store.dir().batch(batch).shared_inputs(&job.id, attempt);
        let as_the_job_sees_it = |folder: &Path| match folder.strip_prefix(&store.dir().0) {
            Ok(inside) => seen_state.join(inside),
            Err(_) => folder.to_owned(),
        };
        // The writer passes on only IO errors, so the store's own is kept here.
        let mut store_error = None;
        let inputs = read(store, batch, job, prerequisites).map(|input| match input {
            Ok(input) => Ok(input.with_folder(as_the_job_sees_it)),
            Err(error) => {
                store_error = Some(error.clone());
                Err(io::Error::other(error))
            }
        });
        files::replace(&file, |out| write_inputs(out, inputs)).map_err(|error| store_error.unwrap_or(error))?;
        fs::set_permissions(&file, Permissions::from_mode(0o444)).cannot("write", &file)?;
        *shared = Some(file.clone());
        Ok(Inputs::Shared(file))
    }

    fn file_for(&self, key: SameInputs) -> SharedFile {
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(files.entry(key).or_default())
    }
}

/// Lists the inputs of an attempt on another host. They name no attempt's folder, since that host has none of this
/// machine's.
pub(super) fn for_a_host(
    store: &Store,
    batch: &BatchId,
    job: &JobSpec,
    prerequisites: &Prerequisites,
) -> Result<Inputs> {
    let mut inputs = Vec::new();
    for input in read(store, batch, job, prerequisites) {
        inputs.push(Input {
            attempt_dir: None,
            ..input?
        });
    }
    Ok(Inputs::Listed(inputs))
}

/// Reads the job's prerequisites from the store one by one, those of earlier batches first.
fn read<'a>(
    store: &'a Store,
    batch: &'a BatchId,
    job: &'a JobSpec,
    prerequisites: &Prerequisites,
) -> impl Iterator<Item = Result<Input>> + use<'a> {
    let earlier = job.earlier.iter().map(move |(batch, id)| (batch, store.job(batch, id)));
    let own = prerequisites
        .positions()
        .into_iter()
        .map(move |position| (batch, store.job_at(batch, position)));
    earlier
        .chain(own)
        .filter_map(move |(batch, stored)| match stored {
            Ok(Some(prerequisite)) => Some(input(store, batch, &prerequisite)),
            Ok(None) => None,
            Err(error) => Some(Err(error)),
        })
        .map(move |input| Ok(without_sibling_rows(input?, job)))
}

/// Takes the `rows` out of the finder's data for a job that it found. Such a job has its own values in its prompt, and
/// has no need of every other row.
fn without_sibling_rows(mut input: Input, job: &JobSpec) -> Input {
    if job.found_by.as_ref() == Some(&input.id)
        && let Some(Ok(mut data)) = input.data.as_ref().map(|data| data.parse::<serde_json::Map<_, _>>())
    {
        data.shift_remove("rows");
        input.data = serde_json::from_str(&serde_json::Value::from(data).to_string()).ok();
    }
    input
}

/// Reads how one prerequisite ended, in the form that its dependents are shown.
fn input(store: &Store, batch: &BatchId, job: &JobRecord) -> Result<Input> {
    let status = store.result(batch, &job.id)?.complete(job.status());
    let attempts = store.all_attempts(batch, job)?;
    let attempts: Vec<_> = attempts
        .into_iter()
        .filter(|attempt| attempt.role != Role::Review)
        .collect();
    Ok(Input {
        id: status.id,
        name: status.name,
        batch_id: batch.clone(),
        status: status.status,
        failure_kind: status.failure_kind,
        reason: status.reason,
        summary: status.summary,
        data: status.data,
        attempt_dir: attempts.last().map(|attempt| attempt.attempt_dir.clone()),
        report: attempts
            .into_iter()
            .rev()
            .find_map(|attempt| attempt.report)
            .map(|mut report| {
                report.data = None;
                report
            }),
    })
}
