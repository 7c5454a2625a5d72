//! `show`: prints one job, or one attempt, in detail.

use pi_actors::{Error, ErrorCode};

use crate::{
    args::{Global, Job},
    exit::{Exit, Outcome},
    output, render,
};

pub(super) fn show(global: &Global, job: &Job, attempt: Option<u32>) -> Outcome {
    let client = global.client()?;
    let detail = client.job(&job.which.batch_to_read(&client)?, &job.job).wait()?;
    let no_attempt = |number| {
        Error::new(
            ErrorCode::NotFound,
            format!(
                "job {} has no attempt {number}; it has had {}",
                detail.job.id,
                detail.attempts.len()
            ),
        )
    };
    let attempt = attempt
        .map(|number| {
            detail
                .attempts
                .iter()
                .find(|attempt| attempt.number == number)
                .ok_or_else(|| no_attempt(number))
        })
        .transpose()?;
    match attempt {
        Some(attempt) if global.json => output::json(attempt),
        None if global.json => output::json(&detail),
        _ => _ = output::result(&attempt.map_or_else(|| render::job(&detail), render::attempt)),
    }
    Ok(Exit::Success)
}
