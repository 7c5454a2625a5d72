//! Lays out an attempt's folder: what it inherits from the attempt before, and what its model is told.

use std::{fs, path::Path};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AttemptSpec, Host};
use crate::{
    acceptance::{Boundary, RunEnd},
    adapters::{
        artifacts::{AttemptDir, CappedLog},
        files,
        git::{Git, Snapshot},
        pi::{Logs, holds_a_prompt},
        prompts::{Prompt, Prompts},
    },
    model::{Cause, Contract, ErrorCode, IoContext, Result, SCHEMA_VERSION},
};

pub(super) struct Prepared {
    pub prompts: Prompts,
    pub prompt: String,
    pub boundary: Boundary,
    pub logs: Logs,
    pub activity: CappedLog,
    pub git: Option<Git>,
    /// The tree before the job's first attempt. There is none outside git, or if the contract has no use for one.
    pub baseline: Option<Result<Snapshot>>,
    /// The attempt before was cut short after its model had finished, so only the judging is left.
    pub settled: Option<RunEnd>,
}

pub(super) fn prepare(spec: &AttemptSpec, host: &Host, folder: &AttemptDir) -> Result<Prepared> {
    fs::create_dir_all(&folder.0).cannot("create", &folder.0)?;
    let prompts = Prompts::read(host.prompts_dir.as_deref())?;
    let earlier = || (1..spec.number).rev().map(|number| folder.sibling(number));
    let session = earlier().find(|earlier| holds_a_prompt(&earlier.session()));
    if let Some(earlier) = &session {
        carry(&earlier.session(), &folder.session())?;
    }
    match earlier().find(|earlier| earlier.notes().is_file()) {
        Some(earlier) => carry(&earlier.notes(), &folder.notes())?,
        None => write(&folder.notes(), "")?,
    }
    let before = earlier().next().filter(|_| spec.next.resumed);
    let settled = before.as_ref().and_then(|before| read_json::<RunEnd>(&before.settled()));
    if let Some(before) = before.filter(|_| settled.is_some()) {
        if before.report().is_file() {
            carry(&before.report(), &folder.report())?;
        }
        carry(&before.settled(), &folder.settled())?;
    }

    let prompt = prompt(spec, &prompts, folder, session.is_some());
    write(&folder.prompt(), &prompt)?;
    write(&folder.system_prompt(), &prompts.fill(Prompt::System, &[]))?;
    write(&folder.report_tool(), &report_tool(&prompts, &spec.contract)?)?;
    write(&folder.inputs(), &format!("{:#}\n", json!({"schemaVersion": SCHEMA_VERSION, "jobs": spec.inputs})))?;

    let git = Git::around(&spec.cwd, &host.own_env).filter(|git| !git.ignores(&spec.cwd));
    let baseline = git.as_ref().filter(|_| spec.contract.needs_audit()).map(|git| {
        earlier().find_map(|earlier| read_json(&earlier.baseline())).map_or_else(
            || {
                git.snapshot()
                    .and_then(|snapshot| write(&folder.baseline(), &json!(snapshot).to_string()).map(|()| snapshot))
            },
            Ok,
        )
    });
    let log = |path: &Path| CappedLog::create(path, spec.limits.log_size);
    let (logs, activity) =
        (Logs { stdout: log(&folder.stdout())?, stderr: log(&folder.stderr())? }, log(&folder.activity())?);
    Ok(Prepared {
        prompts,
        prompt,
        boundary: Boundary::new(&spec.contract, &spec.cwd),
        logs,
        activity,
        git,
        baseline,
        settled,
    })
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).cannot("write", path)
}

/// Whole or not at all, or a crash here would cost the session its end.
fn carry(from: &Path, to: &Path) -> Result<()> {
    files::replace(to, |file| std::io::copy(&mut fs::File::open(from)?, file).map(drop))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// What differs from job to job goes here and not in the system prompt, so that providers can cache that one.
fn prompt(spec: &AttemptSpec, prompts: &Prompts, folder: &AttemptDir, continues: bool) -> String {
    let notes = folder.notes().display().to_string();
    let note = [("note", spec.next.note.as_str())];
    let why = match spec.next.cause {
        Cause::First | Cause::Resume => None,
        Cause::Retry => Some(Prompt::Retry).filter(|_| continues),
        Cause::Fix => Some(Prompt::Fix),
        Cause::Answer if spec.next.note.is_empty() => Some(Prompt::Proceed),
        Cause::Answer => Some(Prompt::Answer),
    };
    let why = why.map(|why| prompts.fill(why, &note)).unwrap_or_default();
    if continues {
        let interrupted =
            if spec.next.resumed || why.is_empty() { prompts.fill(Prompt::Resume, &[]) } else { String::new() };
        return prompts.fill(Prompt::Continued, &[("message", &(why + &interrupted)), ("notes", &notes)]);
    }
    let inputs = (!spec.inputs.is_empty())
        .then(|| prompts.fill(Prompt::Inputs, &[("path", &folder.inputs().display().to_string())]));
    let contract = (spec.contract != Contract::default())
        .then(|| prompts.fill(Prompt::Contract, &[("contract", &json!(spec.contract).to_string())]));
    let (inputs, contract) = (inputs.unwrap_or_default(), contract.unwrap_or_default());
    let values = [
        ("id", spec.job.as_str()),
        ("name", &spec.name),
        ("prompt", &spec.prompt),
        ("inputs", &inputs),
        ("contract", &contract),
        ("notes", &notes),
    ];
    prompts.fill(Prompt::Job, &values) + &why
}

/// With the contract's schema as that of `data`. One that refers to its own parts cannot be nested, so the model
/// sees it in the prompt alone.
fn report_tool(prompts: &Prompts, contract: &Contract) -> Result<String> {
    let text = prompts.fill(Prompt::ReportTool, &[]);
    let mut tool: Value = serde_json::from_str(&text)
        .map_err(|cause| ErrorCode::Settings.because(format!("job-report-tool.json is not JSON: {cause}")))?;
    let nestable =
        contract.report_schema.as_ref().filter(|schema| schema.is_object() && !schema.to_string().contains("\"$"));
    if let Some((data, schema)) = tool.pointer_mut("/parameters/properties/data").zip(nestable) {
        *data = schema.clone();
    }
    Ok(tool.to_string())
}
