//! `watch`: registers, shows and controls watches.

use std::{path::Path, time::Duration};

use pi_actors::{Client, Error, ErrorCode, Runtime, Watch, WatchControl, WatchState, WatchStatus};
use serde_json::json;

use super::{
    Outcome,
    serve::{ensure_served, served},
};
use crate::{
    args::{Global, WatchCommand, WatchControls, WatchOptions},
    exit::Exit,
    output, render, signals,
};

pub(super) fn watch(global: &Global, command: WatchCommand) -> Outcome {
    let client = Client::new(global.settings()?);
    let status = match command {
        WatchCommand::File { path, options } => return register(global, &options.watch("path", &path)?, options.wait),
        WatchCommand::Check { cmd, options } => return register(global, &options.watch("cmd", &cmd)?, options.wait),
        WatchCommand::Register { file, wait } => return register(global, &read(global, &file)?, wait),
        WatchCommand::List { all } => return list(global, &client.watches(all).wait()?),
        WatchCommand::Consent { answer } => return consent(global, &client, answer),
        WatchCommand::Inspect { id } => client.inspect_watch(&id).wait()?,
        WatchCommand::Refresh { id } => {
            client.inspect_watch(&id).wait()?;
            served(global, || client.refresh_watch(&id).wait())?
        }
        WatchCommand::Pause(which) => which.control(&client, WatchControl::Paused)?,
        WatchCommand::Close(which) => which.control(&client, WatchControl::Closed)?,
        WatchCommand::Resume(which) => {
            client.inspect_watch(&which.id).wait()?;
            served(global, || which.control(&client, WatchControl::Active))?
        }
        WatchCommand::Ack {
            episode,
            response,
            until,
        } => {
            let response = serde_json::from_value(response.to_lowercase().into())
                .map_err(|cause| Error::new(ErrorCode::Usage, cause.to_string()))?;
            let status = client.acknowledge(&episode, response, until.as_deref()).wait()?;
            // A deferred episode needs a `serve` to be there when it comes due.
            if until.is_some() {
                ensure_served(global)?;
            }
            status
        }
    };
    show(global, &status);
    Ok(Exit::Success)
}

impl WatchOptions {
    /// The watch that these options describe. `key` is `path` or `cmd`, and `target` is its value.
    fn watch(&self, key: &str, target: &str) -> Result<Watch, Error> {
        let ms = |duration: Option<Duration>| {
            duration.map(|duration| u32::try_from(duration.as_millis()).unwrap_or(u32::MAX))
        };
        let watch = json!({
            key: target, "id": self.id, "okPattern": self.ok, "failPattern": self.fail, "objective": self.objective,
            "deadlineAt": self.deadline, "silence": self.silence, "settle": self.settle, "intervalMs": ms(self.interval), "timeoutMs": ms(self.timeout),
            "semanticMode": self.semantic.as_deref().unwrap_or("off").to_lowercase(),
        });
        Watch::from_json(watch.to_string().as_bytes())
    }
}

impl WatchControls {
    fn control(&self, client: &Client, wanted: WatchControl) -> Result<WatchStatus, Error> {
        client.control_watch(&self.id, wanted, self.revision).wait()
    }
}

fn read(global: &Global, file: &Path) -> Result<Watch, Error> {
    match &global.project {
        _ if file.as_os_str() == "-" => Watch::from_json(std::io::stdin().lock()),
        Some(project) => Watch::from_file(project.join(file)),
        None => Watch::from_file(file),
    }
}

/// Hands a watch to `serve`, or with `wait`, follows it in this process until its first episode.
fn register(global: &Global, watch: &Watch, wait: bool) -> Outcome {
    for warning in watch.warnings().iter() {
        output::warn(warning);
    }
    if !wait {
        let client = Client::new(global.settings()?);
        show(global, &served(global, || client.watch(watch.clone()).wait())?);
        return Ok(Exit::Success);
    }
    let runtime = Runtime::start(global.settings()?)?;
    let signal = signals::stop_on_signals(runtime.handle())?;
    let status = match (runtime.handle().watch_until_episode(watch.clone()).wait(), signal.get()) {
        (Err(error), Some(number)) => {
            output::refuse(&error, global.json);
            return Ok(Exit::Signal(*number));
        }
        (result, _) => result?,
    };
    show(global, &status);
    Ok(match status.state {
        WatchState::Succeeded => Exit::Success,
        WatchState::Failed => Exit::Failed,
        _ => Exit::NeedsAPerson,
    })
}

fn show(global: &Global, status: &WatchStatus) {
    if global.json {
        output::json(status);
    } else {
        output::result(&render::watch(status));
    }
}

fn list(global: &Global, watches: &[WatchStatus]) -> Outcome {
    if global.json {
        output::json(&json!({"schemaVersion": 1, "watches": watches}));
    } else if watches.is_empty() {
        output::note("There is no watch; start one with `pi-actors watch file` or `watch check`.");
    } else {
        output::result(&render::watches(watches));
    }
    Ok(Exit::Success)
}

fn consent(global: &Global, client: &Client, answer: Option<String>) -> Outcome {
    let wanted = answer.map(|answer| answer.eq_ignore_ascii_case("on"));
    let consent = client.consent(wanted).wait()?;
    if wanted.is_some_and(|wanted| wanted != consent.given) {
        output::warn("that is stored, but JEV_CONSENT overrules it in this environment");
    }
    if global.json {
        output::json(&consent);
    } else {
        let meaning = if consent.given {
            "on: a watch with a semantic mode sends up to 12 KiB of its evidence, redacted, to the Jev classifier"
        } else {
            "off: no evidence leaves this machine"
        };
        output::result(&pi_actors::printable(&format!(
            "Consent is {meaning} ({}).",
            consent.source
        )));
    }
    Ok(Exit::Success)
}
