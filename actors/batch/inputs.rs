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

/// What jobs must have in common to share a file: the schedule's generation, the groups that they wait for, their
/// prerequisites in earlier batches, where they see the state folder, and whether they are found rows.
type SameInputs = (u64, Vec<usize>, Vec<(BatchId, JobId)>, PathBuf, bool);

/// The path of a shared file, once it is written. The first job that needs it writes it, and the others wait for that.
type SharedFile = Arc<Mutex<Option<PathBuf>>>;

/// The files of inputs that a batch's jobs share. It is cheap to clone, and its method blocks.
#[derive(Clone, Default)]
pub(super) struct InputFiles(Arc<Mutex<HashMap<SameInputs, SharedFile>>>);

impl InputFiles {
    /// Gives an attempt its inputs: as a list if they are few, or else as a shared file.
    pub(super) fn gather(
        &self,
        (store, batch): (&Store, &BatchId),
        (job, attempt): (&JobSpec, u32),
        prerequisites: &Prerequisites,
        seen_state: &Path,
    ) -> Result<Inputs> {
        // All the rows that one job has found share a file, since its report may be large.
        if job.earlier.len() + prerequisites.count() <= MOST_LISTED && job.found_by.is_none() {
            return read(store, batch, job, prerequisites)
                .collect::<Result<_>>()
                .map(Inputs::Listed);
        }
        let shared = prerequisites.generation.map_or_else(SharedFile::default, |generation| {
            let key = (
                generation,
                prerequisites.groups().to_vec(),
                job.earlier.clone(),
                seen_state.to_owned(),
                job.found_by.is_some(),
            );
            Arc::clone(
                self.0
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(key)
                    .or_default(),
            )
        });
        let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = &*shared {
            return Ok(Inputs::Shared(file.clone()));
        }
        let file = store.dir().batch(batch).shared_inputs(&job.id, attempt);
        let mut fault = None;
        let inputs = read(store, batch, job, prerequisites);
        let seen = |folder: &Path| {
            folder
                .strip_prefix(&store.dir().0)
                .map_or(folder.to_owned(), |it| seen_state.join(it))
        };
        let inputs = inputs.map(|input| input.map(|input| input.with_folder(seen)));
        let inputs = inputs.map(|input| input.map_err(|error| io::Error::other(fault.insert(error).clone())));
        files::replace(&file, |out| write_inputs(out, inputs)).map_err(|error| fault.unwrap_or(error))?;
        fs::set_permissions(&file, Permissions::from_mode(0o444)).cannot("write", &file)?;
        Ok(Inputs::Shared(shared.insert(file).clone()))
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
    let inputs = read(store, batch, job, prerequisites);
    inputs
        .map(|input| {
            Ok(Input {
                attempt_dir: None,
                ..input?
            })
        })
        .collect::<Result<_>>()
        .map(Inputs::Listed)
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
        .filter_map(move |(batch, other)| Some(other.transpose()?.and_then(|other| input(store, batch, &other))))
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
        report: attempts.into_iter().rev().find_map(|it| it.report).map(|mut report| {
            report.data = None;
            report
        }),
    })
}
