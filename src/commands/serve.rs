//! `serve` and `shutdown`

use std::ffi::OsString;

use pi_actors::{Error, ErrorCode, Runtime, ServeInfo, ServeMode, Serving};
use serde_json::json;

use super::supervise::allow_many_open_files;
use crate::{
    args::{Global, Serve},
    detach,
    exit::{Exit, Outcome},
    output, signals,
};

/// Clients may race to start a `serve`, and one that is leaving may be in their way.
const STARTS: usize = 5;

pub(super) fn serve(global: &Global, args: &Serve) -> Outcome {
    if args.detach {
        let info = if args.on_demand {
            ensure_served(global)?
        } else {
            detach::start()?
        };
        if global.json {
            output::json(&info);
        } else {
            output::result(&format!(
                "Serving as process {}. `pi-actors shutdown` ends it.",
                info.pid
            ));
        }
        return Ok(Exit::Success);
    }
    allow_many_open_files();
    let settings = global.settings()?;
    let log = settings.state_folder().join("serve.log");
    let runtime = Runtime::start(settings)?;
    let (handle, place) = (runtime.handle(), global.clone());
    signals::serve_signals(handle.clone(), move || {
        match place.settings().and_then(|settings| handle.reload(settings)) {
            Ok(()) => tracing::info!("the settings were reloaded"),
            Err(error) => tracing::error!("the old settings stay: {error}"),
        }
    })?;
    let mode = if args.on_demand {
        ServeMode::OnDemand
    } else {
        ServeMode::Deployment
    };
    let Serving { info, ended, .. } = runtime.handle().serve(mode).wait()?;
    if args.detached {
        detach::announce(Ok(&info));
        detach::redirect(&log).unwrap_or_else(|cause| tracing::warn!(%cause, "cannot open the log"));
    } else if global.json {
        output::json(&info);
    }
    Ok(ended.wait().map_or_else(
        |fault| {
            tracing::error!("{fault}");
            Exit::Failed
        },
        |()| Exit::Success,
    ))
}

pub(super) fn shutdown(global: &Global, drain: bool) -> Outcome {
    let was_running = pi_actors::Client::new(global.settings()?).stop_serving(drain).wait()?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "wasRunning": was_running}));
    } else {
        output::result(if was_running {
            "Stopped."
        } else {
            "`serve` was not running."
        });
    }
    Ok(Exit::Success)
}

/// Finds the project's `serve`, or starts one that leaves when it has nothing to do.
pub(super) fn ensure_served(global: &Global) -> Result<ServeInfo, Error> {
    let client = pi_actors::Client::new(global.settings()?);
    let mut words = Vec::from(["serve", "--on-demand", "--detached"].map(OsString::from));
    words.extend(global.place());
    retrying(ErrorCode::Owned, || {
        client
            .serving()
            .wait()?
            .map_or_else(|| detach::start_with(words.clone()), Ok)
    })
}

/// Makes a call that needs `serve`.
pub(super) fn served<T>(global: &Global, call: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    retrying(ErrorCode::Stopped, || ensure_served(global).and_then(|_| call()))
}

fn retrying<T>(passing: ErrorCode, attempt: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    let early = (1..STARTS)
        .map(|_| attempt())
        .find(|result| !result.as_ref().is_err_and(|error| error.code == passing));
    early.unwrap_or_else(attempt)
}
