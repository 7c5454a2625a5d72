//! Lays out an attempt's folder: what it inherits from the attempt before, and what its model is told.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AttemptSpec, Executor, named_files, review};
use crate::{
    acceptance::{Boundary, Ending, PathPattern, RunEnd},
    adapters::{
        artifacts::{AttemptDir, CappedLog},
        files,
        git::RebasedWork,
        pi::{Logs, copy_session_to_folder, holds_a_prompt, system_prompt_file},
        prompts::{Prompt, Prompts},
    },
    model::{Cause, Contract, ErrorCode, Instruction, IoContext, Result, Role, text::some_of},
    tree::{JobTree, Start, TreeSpec, View},
};

/// An attempt whose folder is laid out, so that pi can start.
pub(super) struct Prepared {
    pub opening: Opening,
    /// The job's contract, with paths that hold from its folder as we see it.
    pub contract: Contract,
    pub boundary: Boundary,
    /// How the run ended, if the model has finished in an earlier attempt and only the judging is left.
    pub settled: Option<RunEnd>,
    /// Whether the contract is to be checked first, since no model has been on the job yet and it may hold already.
    pub can_skip_if_met: bool,
}

/// What pi is told, and where its words go.
pub(super) struct Opening {
    pub prompts: Prompts,
    pub prompt: String,
    pub system_prompt: PathBuf,
    pub logs: Logs,
    pub activity: CappedLog,
}

/// The earlier attempts that a new one takes each thing from.
pub(crate) struct Inheritance {
    pub session: Option<AttemptDir>,
    pub notes: Option<AttemptDir>,
    /// The attempt to take the end of the run and the report from, if its model had finished.
    pub settled: Option<AttemptDir>,
}

impl Inheritance {
    pub(crate) fn of(spec: &AttemptSpec, folder: &AttemptDir) -> Self {
        let earlier = || spec.history.lineage.iter().map(|number| folder.sibling(*number));
        Self {
            session: earlier()
                .chain(spec.history.forerunner.clone())
                .find(|earlier| holds_a_prompt(&earlier.session())),
            notes: earlier()
                .chain(spec.history.forerunner.clone())
                .find(|earlier| earlier.notes().is_file()),
            settled: match spec.role() {
                Role::Judge => earlier().find(|earlier| earlier.settled().is_file() || earlier.report().is_file()),
                _ => earlier()
                    .next()
                    .filter(|_| spec.next.resumed && spec.history.lineage[0] + 1 == spec.number),
            },
        }
    }
}

/// Writes the attempt's folder: its session, its notes, its prompts and its inputs. `carried` is the job's earlier
/// work, if that was put on a new base. Blocks.
pub(super) fn prepare(
    spec: &AttemptSpec,
    executor: &Executor,
    folder: &AttemptDir,
    tree: Option<&JobTree>,
    carried: Option<RebasedWork>,
) -> Result<Prepared> {
    let view = &tree.map(JobTree::view).cloned().unwrap_or_default();
    let cwd = view.seen(&spec.cwd);
    let prompts = Prompts::read(executor.prompts_dir.as_deref())?;
    let earlier = || (1..spec.number).rev().map(|number| folder.sibling(number));
    // A crash may have kept the attempt before from mending its folder.
    earlier().take(1).try_for_each(|before| before.mend())?;
    let Inheritance {
        session,
        notes,
        settled: before,
    } = Inheritance::of(spec, folder);
    let mut has_moved = false;
    if let Some(earlier) = &session {
        let carry =
            |file: &mut dyn std::io::Write| copy_session_to_folder(&earlier.session(), file, &cwd.clone().into_path());
        files::replace(&folder.session(), |file| {
            carry(file).map(|is_elsewhere| has_moved = is_elsewhere)
        })?;
    }
    match notes {
        Some(earlier) => carry(&earlier.notes(), &folder.notes())?,
        None => write(&folder.notes(), "")?,
    }
    // Only the model can redo what could not be carried over.
    let is_whole = carried.as_ref().is_none_or(|carried| carried.conflicts.is_empty());
    let unrecorded = (spec.role() == Role::Judge).then_some(RunEnd {
        ending: Ending::Settled,
        last_turn: None,
    });
    let settled = before
        .as_ref()
        .and_then(|before| read_json(&before.settled()))
        .or(unrecorded)
        .filter(|_| is_whole || !spec.works_in_the_jobs_tree());
    if let Some((before, settled)) = before.zip(settled.as_ref()) {
        if before.report().is_file() {
            carry(&before.report(), &folder.report())?;
        }
        files::replace_json(&folder.settled(), settled)?;
    }

    // On a host every attempt has its work carried into a fresh worktree, even one that keeps its base.
    let own = spec.tree.as_ref().and_then(TreeSpec::own);
    let on_a_host = own.is_some_and(|own| matches!(own.start, Start::Commit(_)));
    let moved = match carried.zip(tree) {
        Some(_) if on_a_host && own.is_some_and(|own| own.stays_put) => None,
        Some((carried, tree)) => Some(moved(&prompts, &carried, tree, folder)?),
        None => None,
    };
    let elsewhere = (on_a_host && session.is_some() || has_moved)
        .then(|| prompts.fill(Prompt::Elsewhere, &[("folder", &cwd.to_string())]));
    let (system, mut prompt) = match (spec.role(), spec.review().zip(tree)) {
        (Role::Manager, _) => (
            Prompt::ManagerSystem,
            prompts.fill(Prompt::ManagerReview, &[("review", &spec.brief.prompt)]),
        ),
        (Role::Probe, _) => (Prompt::Probe, prompts.fill(Prompt::Probe, &[])),
        (_, Some((review, tree))) => {
            let first = review::prompt(spec, review, &prompts, folder, executor, tree)?;
            (
                Prompt::ReviewSystem,
                if session.is_some() {
                    prompts.fill(Prompt::ReviewAgain, &[])
                } else {
                    first
                },
            )
        }
        _ => {
            let first = prompt(spec, &prompts, folder, view, session.is_some());
            (
                Prompt::System,
                first + &elsewhere.unwrap_or_default() + &moved.unwrap_or_default(),
            )
        }
    };
    executor.env.secrets.mask().apply_to(&mut prompt);
    write(&folder.prompt(), &prompt)?;
    let system = prompts.fill(system, &[]);
    write(&folder.system_prompt(), &system)?;
    let system_prompt = system_prompt_file(&executor.state.0, &system)?;
    write(&folder.report_tool(), &report_tool(&prompts, &spec.contract)?)?;
    let mut hints = cache_hints(spec, view).to_string();
    executor.env.secrets.mask().apply_to(&mut hints);
    write(&folder.cache_hints(), &hints)?;
    spec.brief.inputs.put_at(&folder.inputs(), view)?;
    let contract = anchored_contract(spec, view);
    let protected = tree
        .map(|tree| tree.files_at_start(&protected_patterns(&contract, &spec.cwd)))
        .transpose()?;
    if spec.works_in_the_jobs_tree() {
        named_files::record(&contract, &spec.cwd, folder, &spec.history.lineage)?;
    }
    let log = |path: &Path| CappedLog::create(path, spec.settings.limits.log_size);
    let logs = Logs {
        stdout: log(&folder.stdout())?,
        stderr: log(&folder.stderr())?,
    };
    let activity = log(&folder.activity())?;
    Ok(Prepared {
        opening: Opening {
            prompts,
            prompt,
            system_prompt,
            logs,
            activity,
        },
        boundary: Boundary::new(&contract, &spec.cwd, protected.unwrap_or_default()),
        contract,
        settled,
        can_skip_if_met: spec.contract.can_skip_if_met()
            && !spec.brief.instructions.iter().any(Instruction::needs_an_attempt)
            && spec.next.cause == Cause::First
            && session.is_none(),
    })
}

/// The job's contract, with paths that hold from its folder as we see it.
pub(super) fn anchored_contract(spec: &AttemptSpec, view: &View) -> Contract {
    let mut contract = spec.contract.clone();
    contract.change_paths(|written| view.anchored(written, &spec.cwd));
    contract
}

/// The patterns of the contract's `protectedPaths`. A folder's name means all in it, since the folder itself is no file
/// to protect.
fn protected_patterns(contract: &Contract, cwd: &Path) -> Vec<PathPattern> {
    let mut patterns = Vec::new();
    for path in contract.protected_paths.iter().flatten() {
        let within = format!("{}/", path.trim().trim_end_matches('/'));
        patterns.extend([path, &within].map(|written| PathPattern::new(written, cwd).resolved()));
    }
    patterns
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).cannot("write", path)
}

/// Copies a file whole or not at all, so that a crash cannot leave a part of it.
fn carry(from: &Path, to: &Path) -> Result<()> {
    files::replace(to, |file| std::io::copy(&mut fs::File::open(from)?, file).map(drop))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Words the prompt of work on a job: all of it for a new session, or only the news if the session `continues`. What
/// differs from job to job goes here and not in the system prompt, so that providers can cache that one.
fn prompt(spec: &AttemptSpec, prompts: &Prompts, folder: &AttemptDir, view: &View, continues: bool) -> String {
    let notes = view.seen(&folder.notes()).to_string();
    let note = [("note", spec.next.note.as_str()), ("question", &spec.next.about)];
    let why = match spec.next.cause {
        Cause::Escalation => Some(Prompt::Escalated).filter(|_| !continues),
        Cause::Retry => Some(Prompt::Retry).filter(|_| continues && !spec.next.note.is_empty()),
        Cause::Rerun if !spec.next.about.is_empty() => Some(Prompt::Unparked),
        Cause::Rerun => Some(Prompt::Rerun).filter(|_| continues),
        Cause::Conflict | Cause::Rejudge => Some(Prompt::Conflict),
        Cause::Recovery => Some(Prompt::Recovery),
        Cause::Fix => Some(Prompt::Fix),
        Cause::Revision => Some(Prompt::Revise),
        Cause::Answer if spec.next.note.is_empty() => Some(Prompt::Proceed),
        Cause::Answer => Some(Prompt::Answer),
        _ => None,
    };
    let is_held = spec.next.cause == Cause::Answer && !spec.next.about.is_empty();
    let held = if is_held {
        prompts.fill(Prompt::Held, &[("why", &spec.next.about)])
    } else {
        String::new()
    };
    let why = held + &why.map(|why| prompts.fill(why, &note)).unwrap_or_default();
    // No one can be sure what a session has heard, so each attempt is told all. `why` has the words that started this
    // one.
    let is_in_why = |instruction: &Instruction| {
        matches!(spec.next.cause, Cause::Answer | Cause::Revision) && instruction.text == spec.next.note
    };
    let instructions = prompts.list_instructions(spec.brief.instructions.iter().filter(|it| !is_in_why(it)));
    if continues {
        let interrupted = if spec.next.resumed || why.is_empty() {
            prompts.fill(Prompt::Resume, &[])
        } else {
            String::new()
        };
        return prompts.fill(
            Prompt::Continued,
            &[("message", &(instructions + &why + &interrupted)), ("notes", &notes)],
        );
    }
    let inputs = (!spec.brief.inputs.are_none())
        .then(|| prompts.fill(Prompt::Inputs, &[("path", &view.seen(&folder.inputs()).to_string())]));
    let contract = (spec.contract != Contract::default())
        .then(|| Contract {
            skip_if_met: None,
            held_out: None,
            ..spec.contract.clone()
        })
        .map(|contract| prompts.fill(Prompt::Contract, &[("contract", &json!(contract).to_string())]));
    let checks = Some(&spec.landing.checks).filter(|checks| !checks.is_empty());
    let checks = checks.map(|checks| prompts.fill(Prompt::QueueChecks, &[("checks", &json!(checks).to_string())]));
    let judge = spec.is_judged().then(|| prompts.fill(Prompt::Judge, &[]));
    let held_out = spec
        .contract
        .held_out
        .as_ref()
        .map(|_| prompts.fill(Prompt::HeldOut, &[]));
    let rows = spec.finder().map(|finder| {
        let max = finder.templates.max_rows.to_string();
        let variables = json!(finder.variables()).to_string();
        prompts.fill(Prompt::FindRows, &[("max", &max), ("variables", &variables)])
    });
    let id = spec.job.of_job();
    let inputs = inputs.unwrap_or_default();
    let contract = contract
        .into_iter()
        .chain(checks)
        .chain(held_out)
        .chain(judge)
        .chain(rows)
        .collect::<String>();
    let values = [
        ("id", id.as_str()),
        ("name", &spec.name),
        ("prompt", &spec.brief.prompt),
        ("inputs", &inputs),
        ("contract", &contract),
        ("notes", &notes),
    ];
    prompts.fill(Prompt::Job, &values) + &instructions + &why
}

/// What `extension/cache.ts` needs to order a request from shared to particular.
fn cache_hints(spec: &AttemptSpec, view: &View) -> Value {
    // There is one cache key for every four jobs that run at once, since OpenAI serves only about 15 requests a minute
    // for each key from one cache.
    const SLOTS_PER_KEY: u32 = 4;
    json!({
        "start": spec.brief.shared_start.filter(|_| spec.works_in_the_jobs_tree()).map(|start| &spec.brief.prompt[..start.bytes]),
        "key": format!("pi-actors-{:016x}-{}", spec.prefix(), spec.slot / SLOTS_PER_KEY),
        "root": (view.is_apart() && view.mount.is_none()).then(|| view.folder.to_string_lossy()),
    })
}

/// Tells the model that its work is on a new base. If some of it conflicted, its whole earlier change is put in a patch
/// for it.
fn moved(prompts: &Prompts, carried: &RebasedWork, tree: &JobTree, folder: &AttemptDir) -> Result<String> {
    let moved = prompts.fill(Prompt::Moved, &[]);
    let Some(workspace) = tree.workspace().filter(|_| !carried.conflicts.is_empty()) else {
        return Ok(moved);
    };
    write(
        &folder.dropped(),
        &workspace
            .repository()
            .patch(&carried.earlier.base, &carried.earlier.head)?,
    )?;
    let paths = some_of(carried.conflicts.iter().map(|path| path.display()));
    let patch = tree.view().seen(&folder.dropped()).to_string();
    Ok(moved
        + &prompts.fill(
            Prompt::Dropped,
            &[("paths", &paths), ("patch", &patch), ("commit", &carried.earlier.head)],
        ))
}

/// Makes the definition of the `job_report` tool, with the contract's schema as that of `data`. A schema that refers to
/// its own parts cannot be nested, so the model sees it in the prompt alone.
fn report_tool(prompts: &Prompts, contract: &Contract) -> Result<String> {
    let text = prompts.fill(Prompt::ReportTool, &[]);
    let mut tool: Value = serde_json::from_str(&text)
        .map_err(|cause| ErrorCode::Settings.because(format!("job-report-tool.json is not JSON: {cause}")))?;
    let nestable = contract
        .report_schema
        .as_ref()
        .filter(|schema| schema.is_object() && !schema.to_string().contains("\"$"));
    if let Some((data, schema)) = tool.pointer_mut("/parameters/properties/data").zip(nestable) {
        *data = schema.clone();
    }
    Ok(tool.to_string())
}
