//! `web`: serves the web page until a signal arrives.

use std::ffi::OsString;

use pi_actors::{BatchId, Error, ResumeRequest, WebPage};
use serde_json::json;

use crate::{
    args::Global,
    detach,
    exit::{Exit, Outcome},
    output, signals,
};

pub(super) fn web(global: &Global, port: Option<u16>) -> Outcome {
    let mut stop_signals = signals::stop_signals()?;
    let page = start_page(global, port.unwrap_or(0))?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "url": page.url()}));
    } else {
        output::result(page.url());
        output::note("Keep this URL to yourself: it controls your batches. Ctrl-C ends the page, and no batch.");
    }
    stop_signals.forever().next();
    Ok(Exit::Success)
}

/// Serves the page on this port, or on a free one for 0, until the result is dropped.
pub(super) fn start_page(global: &Global, port: u16) -> Result<WebPage, Error> {
    let settings = global.settings_of_batches()?;
    let own_project = settings.project().to_owned();
    let own_place: Vec<OsString> = global.place().collect();
    WebPage::start(pi_actors::Client::new(settings), port, move |request| {
        // A settings file that was named on the command line is for this project alone.
        if request.project == own_project {
            resume_detached(own_place.clone(), request)
        } else {
            resume_detached(vec!["-C".into(), request.project.clone().into()], request)
        }
    })
}

/// Resumes the batch in a detached process, so that it outlives the page. The hidden `--detached` marks that process,
/// as it does the child of `--detach`. `words` are the options that lead to the batch's project.
fn resume_detached(mut words: Vec<OsString>, request: &ResumeRequest) -> Result<(), Error> {
    words.extend(["resume", "--detached", "--batch", request.batch.as_str()].map(OsString::from));
    for (key, value) in &request.budget {
        words.push(format!("--set={key}={value}").into());
    }
    detach::start_with::<BatchId>(words).map(drop)
}
