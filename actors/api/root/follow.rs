//! Follows a detached batch for a chat, until its owner lets go.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{brief, texts::Texts};
use crate::{
    api::client::Client,
    model::{BatchId, BatchState, PauseReason, Result, WaitingFor, text::digest},
    report,
};

/// The least time between two reads of the batch.
const SHORTEST_PAUSE: Duration = Duration::from_millis(150);
/// How often the extension is told the progress even when there is none, since its death shows only on a write.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// What the extension is told once the batch has ended or halted.
fn final_result(client: &Client, batch: &BatchId, texts: &Texts) -> Result<Value> {
    let status = report::status(&client.store, batch)?;
    let is_users_doing = status.reason == Some(PauseReason::User);
    let mut text = brief::result(&status);
    if !status.status.has_ended() && !is_users_doing {
        text.push('\n');
        text.push_str(&texts.needs_a_person);
    }
    Ok(json!({
        "wakeId": format!("{batch}@{}", status.last_seq),
        "text": text,
        "quiet": is_users_doing,
        "usage": status.usage,
        "details": {"batchId": batch, "batchDir": status.batch_dir, "status": status.status, "counts": status.counts},
    }))
}

/// Gives `say` the batch's progress and questions, and returns its result once it has ended or halted. Returns null if
/// `say` reports that no one listens.
pub(super) fn follow(
    client: &Client,
    batch: &BatchId,
    texts: &Texts,
    say: &mut impl FnMut(Value) -> bool,
) -> Result<Value> {
    let mut asked = HashSet::new();
    let mut last_update: Option<(u64, Instant)> = None;
    loop {
        let is_owned = client.store.is_owned(batch);
        let start = Instant::now();
        let seq = client.store.batch(batch)?.status.last_seq;
        if is_owned && last_update.is_some_and(|(sent_seq, sent_at)| sent_seq == seq && sent_at.elapsed() < HEARTBEAT) {
            std::thread::sleep(SHORTEST_PAUSE);
            continue;
        }
        let status = report::overview(&client.store, batch)?;
        if !is_owned && !matches!(status.status, BatchState::Running | BatchState::Waiting) {
            return final_result(client, batch, texts);
        }

        // A question that holds up the whole batch comes with its result instead.
        let others_run = status
            .jobs
            .iter()
            .any(|job| job.status == crate::model::JobState::Running);
        for job in status
            .jobs
            .iter()
            .filter(|job| others_run || job.waiting_for == Some(WaitingFor::Dialog))
        {
            let Some(question) = &job.question else { continue };
            let id = format!("{batch}/{}/{}/{:x}", job.id, job.attempts, digest(question));
            if asked.insert(id.clone()) {
                let text = format!(
                    "{}\n- {}\n{}",
                    brief::headline(&status),
                    brief::row(job, 1000),
                    texts.needs_a_person
                );
                say(json!({"question": {"wakeId": id, "text": text}}));
            }
        }

        if !say(json!({"progress": brief::progress(&status)})) {
            return Ok(Value::Null);
        }
        last_update = Some((seq, start));
        // A large batch is slow to read, and so is read less often.
        std::thread::sleep(SHORTEST_PAUSE.max(start.elapsed() * 10));
    }
}
