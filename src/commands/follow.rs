//! `publish --follow`: sends failed CI and review comments back to the jobs.

use std::time::Duration;

use pi_actors::{BatchId, Client, Error, ErrorCode, Feedback, Overrides, PublishOptions, Published, Runtime};

use crate::{
    args::Global,
    exit::{Exit, Outcome},
    output,
    render::{self, CommandHints},
};

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Runs the revisions that the batch's pull requests ask for and publishes them, until every request is merged or
/// closed.
pub(super) fn follow(
    global: &Global,
    client: &Client,
    batch: &BatchId,
    mut options: PublishOptions,
    published: &Published,
) -> Outcome {
    let mut open: Vec<_> = published
        .branches
        .iter()
        .filter_map(|branch| branch.url.clone())
        .collect();
    if open.is_empty() {
        return Err(Error::new(
            ErrorCode::Usage,
            "--follow needs a pull request, which needs `gh`",
        ));
    }
    options.title = None;
    output::note("Following CI and reviews until the work is merged or closed. Ctrl-C ends that.");
    let mut wait = FIRST_WAIT;
    while !open.is_empty() {
        std::thread::sleep(wait);
        wait = (wait * 2).min(LONGEST_WAIT);
        for url in open.clone() {
            match client.take_feedback(batch, &url).wait() {
                Ok(Feedback::Closed) => open.retain(|other| *other != url),
                Ok(Feedback::Revised) => {
                    if let Some(exit) = revise_and_publish(global, client, batch, &options)? {
                        return Ok(exit);
                    }
                    wait = FIRST_WAIT;
                }
                Ok(_) => {}
                Err(error) => {
                    output::warn(&format!("{error}; {url} is asked again"));
                    wait = LONGEST_WAIT;
                }
            }
        }
    }
    Ok(Exit::Success)
}

/// Runs the batch's stored revision, and publishes the result. Returns an exit code if the batch needs a person, so
/// that following ends.
fn revise_and_publish(
    global: &Global,
    client: &Client,
    batch: &BatchId,
    options: &PublishOptions,
) -> Result<Option<Exit>, Error> {
    let first_seq = client.overview(batch).wait()?.last_seq + 1;
    // A signal ends this process as a kill would, and `resume` then goes on with the batch.
    let runtime = Runtime::start(global.settings_of_batches()?)?;
    match runtime.handle().resume(batch, Overrides::default()).wait() {
        // `serve` has resumed it first.
        Err(error) if error.code == ErrorCode::Owned => {}
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    let hints = CommandHints::new(global, batch);
    render::progress(client, batch, first_seq, &hints);
    let status = runtime.handle().wait_for_overview(batch).wait()?;
    if !status.status.has_ended() {
        output::note(&render::summary(&status, &hints, render::Detail::Brief));
        return Ok(Some(Exit::NeedsAPerson));
    }
    let published = client.publish(batch, options.clone()).wait()?;
    for failure in &published.failures {
        output::warn(failure);
    }
    output::note(&format!(
        "The revision has ended as {}, and the branch is pushed.",
        status.status
    ));
    Ok(None)
}
