//! Follows a job's transcript without reading any part of it twice.

use std::{collections::HashMap, path::PathBuf};

use super::Client;
use crate::{
    adapters::{
        files,
        pi::{TranscriptEntry, read_transcript},
    },
    model::{AttemptId, BatchId, Error, IoContext},
};

/// A place in a job's transcript, from which to read what has been added. [`Client::transcript_reader`] makes one.
#[derive(Debug)]
pub struct TranscriptReader {
    client: Client,
    batch: BatchId,
    job: String,
    files: HashMap<PathBuf, FileProgress>,
    /// How many entries of each pi session have been handed out, by the attempt that began the session.
    handed_out: HashMap<AttemptId, usize>,
}

/// How far one attempt's session file has been read.
#[derive(Debug, Default)]
struct FileProgress {
    /// The byte at which the next read starts.
    offset: u64,
    /// How many entries lie before `offset`.
    entries: usize,
}

impl Client {
    /// A reader at the start of the job's [`transcript`](Self::transcript).
    pub fn transcript_reader(&self, batch: &BatchId, job: &str) -> TranscriptReader {
        TranscriptReader {
            client: self.clone(),
            batch: batch.clone(),
            job: job.to_owned(),
            files: HashMap::new(),
            handed_out: HashMap::new(),
        }
    }
}

impl TranscriptReader {
    /// Gives `take` each entry that has been added since the last call. It reads files, and so blocks.
    ///
    /// `take` returns whether it wants more. Once it has returned false, the reader may have skipped entries.
    pub fn read_new(&mut self, mut take: impl FnMut(TranscriptEntry) -> bool) -> Result<(), Error> {
        let job = self.client.job_named(&self.batch, &self.job)?;
        for (session, path) in self.client.sessions(&self.batch, &job.id)? {
            let progress = self.files.entry(path.clone()).or_default();
            let handed_out = self.handed_out.entry(session).or_default();
            let read = read_transcript(&path, progress.offset, |entry| {
                progress.entries += 1;
                // Each attempt's file starts as a copy of the one before.
                if progress.entries <= *handed_out {
                    return true;
                }
                *handed_out = progress.entries;
                take(entry)
            });
            if let Some(offset) = files::if_present(read).cannot("read", &path)? {
                progress.offset = offset;
            }
        }
        Ok(())
    }
}
