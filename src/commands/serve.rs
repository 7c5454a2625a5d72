//! `serve` and `shutdown`: start and end the project's long-lived supervisor.

use std::{ffi::OsString, time::Duration};

use pi_actors::{Error, ErrorCode, Handle, Runtime, ServeInfo, ServeMode, Serving, Settings, SettingsChanges};
use serde_json::json;

use super::supervise::allow_many_open_files;
use crate::{
    args::{Global, Serve},
    detach,
    exit::{Exit, Outcome},
    output, signals,
};

/// How many times a client tries to reach a `serve`. Clients may race to start one, and one that is leaving may be in
/// their way.
const STARTS: usize = 5;

pub(super) fn serve(global: &Global, args: &Serve) -> Outcome {
    if args.detach {
        return serve_in_the_background(global, args);
    }
    allow_many_open_files();
    let settings = global.settings()?;
    let log = settings.state_folder().join("serve.log");
    let changes = SettingsChanges::follow(settings.clone());
    // The page's port is taken first, so that a port in use starts no job.
    let page = args.web.map(|port| super::web::start_page(global, port)).transpose()?;
    let runtime = Runtime::start(settings)?;
    let handle = runtime.handle();
    let options = global.clone();
    signals::serve_signals(runtime.handle(), move || reload(&handle, options.settings()))?;
    let mode = if args.on_demand {
        ServeMode::OnDemand
    } else {
        reload_after_each_change(runtime.handle(), changes);
        ServeMode::Deployment
    };
    let Serving { info, ended, .. } = runtime.handle().serve(mode).wait()?;
    if args.detached {
        detach::announce(Ok(&info));
        if let Err(cause) = detach::redirect(&log) {
            tracing::warn!(%cause, "cannot open the log");
        }
    } else if global.json {
        output::json(&info);
    }
    if let Some(page) = &page {
        output::result(page.url());
    }
    if let Err(fault) = ended.wait() {
        tracing::error!("{fault}");
        return Ok(Exit::Failed);
    }
    Ok(Exit::Success)
}

fn serve_in_the_background(global: &Global, args: &Serve) -> Outcome {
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
    Ok(Exit::Success)
}

fn reload(handle: &Handle, settings: Result<Settings, Error>) {
    match settings.and_then(|settings| handle.reload(settings)) {
        Ok(()) => tracing::info!("the settings were reloaded"),
        Err(error) => tracing::error!("the old settings stay: {error}"),
    }
}

fn reload_after_each_change(handle: Handle, mut changes: SettingsChanges) {
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            if let Some(settings) = changes.look() {
                reload(&handle, settings);
            }
        }
    });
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
    retrying(ErrorCode::Owned, || match client.serving().wait()? {
        Some(running) => Ok(running),
        None => detach::start_with(words.clone()),
    })
}

/// Makes a call that needs `serve`, and starts one first if none is running.
pub(super) fn served<T>(global: &Global, call: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    retrying(ErrorCode::Stopped, || {
        ensure_served(global)?;
        call()
    })
}

/// Makes the call again for as long as it fails with the `transient` code, [`STARTS`] times at most.
fn retrying<T>(transient: ErrorCode, call: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..STARTS {
        match call() {
            Err(error) if error.code == transient => {}
            result => return result,
        }
    }
    call()
}
