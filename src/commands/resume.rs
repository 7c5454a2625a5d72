//! `resume`: goes on with an unfinished batch.

use pi_actors::Client;

use super::{
    Outcome, status,
    supervise::{detached, supervise},
};
use crate::args::{Global, Resume};

pub(super) fn resume(global: &Global, Resume { which, options }: &Resume) -> Outcome {
    let settings = options.settings_of_batches(global)?;
    if options.dry_run {
        let client = Client::new(settings);
        return status::one_batch(
            global,
            &client,
            &which.batch_to_read(&client)?,
            crate::render::Detail::EveryJob,
        );
    }
    if options.detach {
        return detached(global, settings);
    }
    let client = Client::new(settings.clone());
    let batch = which.batch_to_read(&client)?;
    let overrides = options.overrides()?;
    let first_seq = client.overview(&batch).wait()?.last_seq + 1;
    supervise(global, options, settings, first_seq, |handle| {
        handle.resume(&batch, overrides)
    })
}
