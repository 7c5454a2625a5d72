//! Writes a batch's files. They are projections of the store: only its owner writes them, and nothing reads them back.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{
    data_table::DataTable,
    document::{ReportFormat, document},
    status::{WholeStatus, view, whole_jobs},
    summary::summary,
};
use crate::{
    adapters::{
        artifacts::BatchDir,
        files,
        store::{Commit, Store},
    },
    model::{BatchId, BatchRecord, EventType, JobRecord, JobStatus, Result},
};

/// Brings the batch's files up to date with one commit to the store.
pub(crate) fn update_files(store: &Store, commit: &Commit) -> Result<()> {
    let folder = BatchDir(commit.batch.status.batch_dir.clone());
    folder.append_events(&commit.events)?;
    let changed = commit.events.iter().filter(|event| {
        matches!(
            event.kind,
            EventType::JobBlocked | EventType::AttemptFinished | EventType::JobFinished
        )
    });
    let changed: HashSet<_> = changed.filter_map(|event| event.job_id.as_ref()).collect();
    for (_, job) in commit.jobs.iter().filter(|(_, job)| changed.contains(&job.id)) {
        let result = store.result(&commit.batch.status.batch_id, &job.id)?;
        files::replace_json(&folder.job(&job.id), &result.complete(job.status()))?;
    }
    for (job, attempt) in commit
        .attempts
        .iter()
        .filter(|(_, attempt)| attempt.finished_at.is_some())
    {
        files::replace_json(&folder.attempt(job, attempt.number).record(), attempt)?;
    }
    Ok(())
}

/// Writes the whole of `events.jsonl` again from the store. A new owner does this, since a crash can fall between a
/// commit and its lines.
pub(crate) fn rewrite_events(store: &Store, id: &BatchId) -> Result<()> {
    files::replace(&store.dir().batch(id).events(), |file| {
        let mut seq = 1;
        loop {
            let page = store.events(id, seq).map_err(std::io::Error::other)?;
            let Some(last) = page.last() else { return Ok(()) };
            seq = last.seq + 1;
            for event in &page {
                serde_json::to_writer(&mut *file, event)?;
                file.write_all(b"\n")?;
            }
        }
    })
}

/// Writes the batch's status file, as its owner sees it.
pub(crate) fn write_status(store: &Store, batch: &BatchRecord, jobs: &[JobRecord]) -> Result<()> {
    files::replace_json(
        &BatchDir(batch.status.batch_dir.clone()).status(),
        &WholeStatus(store, &view(batch, jobs, true)),
    )
}

/// Writes the files that an owner leaves behind when it lets go: those of the jobs, the status, the summary and the
/// report.
pub(crate) fn write_all(store: &Store, id: &BatchId) -> Result<()> {
    let folder = store.dir().batch(id);
    let status = {
        // The records are dropped here, since those of a large batch take much memory.
        let (batch, jobs) = store.batch_and_jobs(id)?;
        view(&batch, &jobs, true)
    };
    for job in whole_jobs(store, &status) {
        write_job(store, id, &job?)?;
    }
    files::replace_json(&folder.status(), &WholeStatus(store, &status))?;
    let data = DataTable::of(store, &status)?
        .map(|table| super::summary::data(&table))
        .unwrap_or_default();
    files::replace(&folder.summary(), |file| {
        file.write_all((summary(&status) + &data).as_bytes())
    })?;
    let page = document(store, status, ReportFormat::Html, Timestamp::now())?;
    files::replace(&folder.report(), |file| file.write_all(page.as_bytes()))
}

/// Writes a job's file and those of its own and its tries' attempts, unless the job's is up to date.
fn write_job(store: &Store, id: &BatchId, job: &JobStatus) -> Result<()> {
    let folder = store.dir().batch(id);
    let mut wanted = serde_json::to_vec_pretty(job).unwrap_or_default();
    wanted.push(b'\n');
    if std::fs::read(folder.job(&job.id)).ok().as_ref() != Some(&wanted) {
        for one in job.tries.iter().chain([job]) {
            for attempt in store.attempts(id, &one.id)? {
                files::replace_json(&folder.attempt(&one.id, attempt.number).record(), &attempt)?;
            }
        }
        files::replace(&folder.job(&job.id), |file| file.write_all(&wanted))?;
    }
    Ok(())
}
