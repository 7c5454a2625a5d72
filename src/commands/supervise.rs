//! What `run`, `resume` and `rerun` share: being a batch's supervisor until it halts.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pi_actors::{
    BatchId, BatchStatus, Client, Error, ErrorCode, Handle, Overrides, Plan, Reply, ReportFormat, Runtime, Settings,
};

use super::report::Destination;
use crate::{
    args::{Global, RunOptions},
    detach,
    exit::{Exit, Outcome},
    output,
    render::{self, CommandHints},
    signals,
};

/// The limit on open files that a supervisor asks for. A worker takes about eight descriptors, so the usual limit of
/// 1,024 would be a hidden cap on concurrency.
const OPEN_FILES: u64 = 65_536;

/// A batch with at most this many jobs gets a line for each when it halts.
const MOST_JOBS_LISTED: usize = 8;
/// How long a batch may take to start before the user is told what it is doing.
const SLOW_START: std::time::Duration = std::time::Duration::from_secs(3);

impl RunOptions {
    /// The settings that the flags override.
    pub(super) fn overrides(&self) -> Result<Overrides, Error> {
        let mut overrides = Overrides::default();
        for pair in &self.set {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| Error::new(ErrorCode::Usage, format!("--set takes KEY=VALUE, and got `{pair}`")))?;
            overrides = overrides
                .set(key, value)
                .map_err(|error| Error::new(error.code, format!("--set {error}")))?;
        }
        if let Some(model) = &self.model {
            overrides = overrides.set("worker.model", model)?;
        }
        for (key, models) in [("worker.fallback", &self.fallback), ("worker.escalate", &self.escalate)] {
            if !models.is_empty() {
                overrides = overrides.set(key, &serde_json::json!(models).to_string())?;
            }
        }
        if self.in_place {
            overrides = overrides.set("worker.inPlace", "true")?;
        }
        if self.no_sandbox {
            overrides = overrides.set("sandbox.enabled", "false")?;
        }
        if let Some(jobs) = &self.concurrency {
            overrides = overrides.set("concurrency", &jobs.to_string())?;
        }
        Ok(overrides)
    }

    /// The project's settings with the flags on top, since those can also move the state folder.
    pub(super) fn settings(&self, global: &Global) -> Result<Settings, Error> {
        global.settings()?.with_overrides(&self.overrides()?)
    }

    /// The settings with which to find an existing batch, with the flags on top. A flag that moves the state folder
    /// decides where to look.
    pub(super) fn settings_of_batches(&self, global: &Global) -> Result<Settings, Error> {
        let with_flags = self.settings(global)?;
        if with_flags.state_folder() != global.settings()?.state_folder() {
            return Ok(with_flags);
        }
        global.settings_of_batches()?.with_overrides(&self.overrides()?)
    }
}

/// Runs a plan as the options say: in the background, as a dry run, or with this process as its supervisor.
pub(super) fn run_plan(
    global: &Global,
    options: &RunOptions,
    settings: Settings,
    plan: impl FnOnce() -> Result<Plan, Error>,
) -> Outcome {
    if options.detach {
        return detached(global, settings);
    }
    let plan = plan()?.with_overrides(&options.overrides()?);
    if options.dry_run {
        let expanded = Client::new(settings).preview(plan)?;
        for warning in expanded.warnings().iter() {
            output::warn(warning);
        }
        if global.json {
            output::json(&expanded)
        } else {
            render::plan(&expanded)
        }
        return Ok(Exit::Success);
    }
    supervise(global, options, settings, 1, |handle| handle.submit(plan))
}

/// Runs this same command in the background, and prints the batch that it has started.
pub(super) fn detached(global: &Global, settings: Settings) -> Outcome {
    let status = Client::new(settings).status(&detach::start()?).wait()?;
    for warning in status.warnings.iter() {
        output::warn(warning);
    }
    if global.json {
        output::json(&status);
    } else {
        output::result(status.batch_id.as_str());
        output::note(&format!(
            "It runs in the background. Follow it with: {}",
            CommandHints::new(global, &status.batch_id).command("wait")
        ));
    }
    Ok(Exit::Success)
}

/// Starts a runtime, has `open` submit or resume a batch, and follows that until it halts. Progress is printed from the
/// event `first_seq` on.
pub(super) fn supervise(
    global: &Global,
    options: &RunOptions,
    settings: Settings,
    first_seq: u64,
    open: impl FnOnce(&Handle) -> Reply<BatchId>,
) -> Outcome {
    allow_many_open_files();
    let junit = options
        .junit
        .as_ref()
        .map(|path| Destination::new(&global.path("".as_ref()), path))
        .transpose()?;
    let runtime = Runtime::start(settings)?;
    let handle = runtime.handle();
    let signal = signals::stop_on_signals(handle.clone())?;
    let opened = with_a_note_if_slow(|| open(&handle).wait());
    let batch = match (opened, signal.get()) {
        (Ok(batch), _) => batch,
        (Err(error), None) => return Err(error),
        (Err(error), Some(number)) => {
            output::refuse(&error, global.json);
            return Ok(Exit::Signal(*number));
        }
    };
    let BatchStatus {
        batch_dir, warnings, ..
    } = handle.overview(&batch).wait()?;
    if options.detached {
        detach::announce(Ok(&batch));
        if let Err(cause) = detach::redirect(&batch_dir.join("supervisor.log")) {
            tracing::warn!(%cause, "cannot open the supervisor's log");
        }
    }
    for warning in warnings.iter() {
        output::warn(warning);
    }
    if !global.json && !options.detached {
        let command = CommandHints::of_project(global).command("web");
        output::note(&format!("To watch it and review its changes in a browser: {command}"));
    }
    let exit = follow(global, &handle, &batch, first_seq);
    // The exit code says how the batch stands, whatever becomes of this file.
    if let Some(junit) = junit
        && let Err(fault) = junit.write(&handle, &batch, ReportFormat::Junit)
    {
        output::refuse(&fault, false);
    }
    match signal.get() {
        Some(number) if exit == Exit::NeedsAPerson => Ok(Exit::Signal(*number)),
        _ => Ok(exit),
    }
}

/// Calls `start`, and tells the user what it is doing if it takes longer than [`SLOW_START`].
fn with_a_note_if_slow<T>(start: impl FnOnce() -> T) -> T {
    // Nothing is sent. Dropping the sender ends the other thread's wait.
    let (starting, has_started) = crossbeam_channel::bounded::<()>(0);
    std::thread::spawn(move || {
        if has_started
            .recv_timeout(SLOW_START)
            .is_err_and(|waited| waited.is_timeout())
        {
            output::note("Checking pi and its model, and for a queue the baseline ...");
        }
    });
    let started = start();
    drop(starting);
    started
}

/// Shows progress until no supervisor runs the batch, and then how it stands.
pub(super) fn follow(global: &Global, client: &Client, batch: &BatchId, first_seq: u64) -> Exit {
    let hints = CommandHints::new(global, batch);
    render::progress(client, batch, first_seq, &hints);
    match client.wait_for_overview(batch).wait() {
        Ok(status) => {
            if global.json {
                output::json(&client.whole_status(&status));
                for step in render::next_steps(&status, &hints).iter() {
                    output::note(step);
                }
            } else {
                // The jobs' own words are what a small batch was run for.
                let detail = if status.jobs.len() <= MOST_JOBS_LISTED {
                    render::Detail::EveryJob
                } else {
                    render::Detail::Brief
                };
                output::result(&render::summary(&status, &hints, detail));
            }
            status.status.into()
        }
        // Jobs have started, so this is no refusal: the batch is unfinished.
        Err(fault) => {
            output::refuse(&fault, global.json);
            Exit::NeedsAPerson
        }
    }
}

/// Raises this process's limit on open files to [`OPEN_FILES`], as far as the system lets it.
pub(super) fn allow_many_open_files() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES.min(hard)), hard);
    }
}
