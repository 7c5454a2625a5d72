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
    let Some(number) = attempt else {
        if global.json {
            output::json(&detail);
        } else {
            output::result(&render::job(&detail));
        }
        return Ok(Exit::Success);
    };

    let Some(attempt) = detail.attempts.iter().find(|attempt| attempt.number == number) else {
        let message = format!(
            "job {} has no attempt {number}; it has had {}",
            detail.job.id,
            detail.attempts.len()
        );
        return Err(Error::new(ErrorCode::NotFound, message));
    };
    if global.json {
        output::json(attempt);
    } else {
        output::result(&render::attempt(attempt));
    }
    Ok(Exit::Success)
}
