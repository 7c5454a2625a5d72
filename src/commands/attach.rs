//! `attach`

use std::time::Duration;

use crossbeam_channel::{Receiver, select, unbounded};
use pi_actors::{BatchId, BatchState, Client, Error, ErrorCode, JobStatus, WaitingFor};

use crate::{
    args::{Global, Job},
    exit::{Exit, Outcome},
    output,
    render::{self, Hints},
};

const POLL: Duration = Duration::from_millis(500);

pub(super) fn attach(global: &Global, job: &Job) -> Outcome {
    if global.json {
        return Err(Error::new(
            ErrorCode::Usage,
            "attach is for people; scripts use `logs --json`, `steer` and `answer`",
        ));
    }
    let client = global.client()?;
    let batch = job.which.to_control(&client)?;
    let hints = Hints::new(global, &batch);
    let look = || client.job(&batch, &job.job).wait().map(|detail| detail.job);
    let (mut status, mut shown, mut asked) = (look()?, 0, None);
    output::note(&format!(
        "Attached to {}. Type a line to steer or answer it. Ctrl-D leaves it running.",
        status.id
    ));
    let typed = typed_lines();
    loop {
        shown += show_new(&client, &batch, &status, shown)?;
        if status.question != asked {
            asked.clone_from(&status.question);
            if asked.is_some() {
                output::note(&render::question(&status));
            }
        }
        let is_running = || {
            client.list().wait().map(|batches| {
                batches
                    .iter()
                    .any(|other| other.batch_id == batch && other.status == BatchState::Running)
            })
        };
        if status.status.has_ended()
            || status.waiting_for != Some(WaitingFor::Question) && status.activity.is_none() && !is_running()?
        {
            output::note(&format!("Job {} is {}.", status.id, status.status));
            return Ok(Exit::Success);
        }
        select! {
            recv(typed) -> line => match line {
                Ok(line) if line.trim().is_empty() => {}
                Ok(line) => {
                    let asks = matches!(look()?.waiting_for, Some(WaitingFor::Question | WaitingFor::Dialog));
                    let sent = if asks { client.answer(&batch, &job.job, &line) } else { client.steer(&batch, &job.job, &line) };
                    sent.wait().map_or_else(|refusal| output::warn(&refusal.message), |delivery| output::note(&hints.delivered(delivery)));
                }
                Err(_) => return Ok(Exit::Success),
            },
            default(POLL) => {}
        }
        status = look()?;
    }
}

/// Prints the entries after the first `shown`, and says how many those were.
fn show_new(client: &Client, batch: &BatchId, job: &JobStatus, shown: usize) -> Result<usize, Error> {
    client
        .transcript(batch, job.id.as_str())
        .skip(shown)
        .try_fold(0, |count, entry| {
            output::result(&render::entry(&entry?));
            Ok(count + 1)
        })
}

fn typed_lines() -> Receiver<String> {
    let (lines, typed) = unbounded();
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| lines.send(line))
    });
    typed
}
