//! Lays out an attempt's folder: what it inherits from the attempt before, and what its model is told.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AttemptSpec, Executor, named_files, prompt, review};
use crate::{
    acceptance::{Boundary, Ending, PathPattern, RunEnd},
    adapters::{
        artifacts::{AttemptDir, CappedLog},
        files,
        git::RebasedWork,
        pi::{Logs, copy_session_to_folder, holds_a_prompt, system_prompt_file},
        prompts::{Prompt, Prompts},
    },
    model::{Cause, Contract, ErrorCode, Instruction, IoContext, Result, Role},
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
    /// The log of what pi is doing, which gets an entry whenever the job's activity changes.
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
                // Other roles take it only from the attempt just before, which they resume.
                _ => match spec.history.lineage.first() {
                    Some(&previous) if spec.next.resumed && previous + 1 == spec.number => {
                        Some(folder.sibling(previous))
                    }
                    _ => None,
                },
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
    // A crash may have kept the attempt before from mending its folder.
    if spec.number > 1 {
        folder.sibling(spec.number - 1).mend()?;
    }

    let inheritance = Inheritance::of(spec, folder);
    let has_session = inheritance.session.is_some();
    let mut session_has_moved = false;
    if let Some(earlier) = &inheritance.session {
        files::replace(&folder.session(), |file| {
            session_has_moved = copy_session_to_folder(&earlier.session(), file, &cwd.clone().into_path())?;
            Ok(())
        })?;
    }
    match &inheritance.notes {
        Some(earlier) => copy_atomically(&earlier.notes(), &folder.notes())?,
        None => write(&folder.notes(), "")?,
    }

    // Only the model can redo what could not be carried over.
    let has_conflicts = carried.as_ref().is_some_and(|carried| !carried.conflicts.is_empty());
    let settled = if has_conflicts && spec.works_in_the_jobs_tree() {
        None
    } else {
        inherit_the_runs_end(spec, inheritance.settled.as_ref(), folder)?
    };

    // The model is told if its folder or its base is not the one that it remembers.
    let own = spec.tree.as_ref().and_then(TreeSpec::own);
    let on_a_host = own.is_some_and(|own| matches!(own.start, Start::Commit(_)));
    let mut news_of_moves = String::new();
    if (on_a_host && has_session) || session_has_moved {
        news_of_moves += &prompts.fill(Prompt::Elsewhere, &[("folder", &cwd.to_string())]);
    }
    // On a host every attempt has its work carried into a fresh worktree, even one that keeps its base.
    let keeps_its_base = on_a_host && own.is_some_and(|own| own.stays_put);
    if let Some(carried) = &carried
        && let Some(tree) = tree
        && !keeps_its_base
    {
        news_of_moves += &prompt::about_the_new_base(&prompts, carried, tree, folder)?;
    }

    let (system, mut prompt) = match (spec.role(), spec.review().zip(tree)) {
        (Role::Manager, _) => (
            Prompt::ManagerSystem,
            prompts.fill(Prompt::ManagerReview, &[("review", &spec.brief.prompt)]),
        ),
        (Role::Probe, _) => (Prompt::Probe, prompts.fill(Prompt::Probe, &[])),
        (_, Some((review, tree))) => {
            // This also writes the change to its file, which a review that goes on needs too.
            let mut text = review::prompt(spec, review, &prompts, folder, executor, tree)?;
            if has_session {
                text = prompts.fill(Prompt::ReviewAgain, &[]);
            }
            (Prompt::ReviewSystem, text)
        }
        _ => {
            let text = prompt::for_work(spec, &prompts, folder, view, has_session);
            (Prompt::System, text + &news_of_moves)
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
    let protected = match tree {
        Some(tree) => tree.files_at_start(&protected_patterns(&contract, &spec.cwd))?,
        None => BTreeSet::new(),
    };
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
        boundary: Boundary::new(&contract, &spec.cwd, protected),
        contract,
        settled,
        can_skip_if_met: spec.contract.can_skip_if_met()
            && !spec.brief.instructions.iter().any(Instruction::needs_an_attempt)
            && spec.next.cause == Cause::First
            && !has_session,
    })
}

/// How the run has ended, if the model finished in the `earlier` attempt and only the judging is left. That end and the
/// model's report are then copied to this attempt's folder.
fn inherit_the_runs_end(
    spec: &AttemptSpec,
    earlier: Option<&AttemptDir>,
    folder: &AttemptDir,
) -> Result<Option<RunEnd>> {
    let recorded: Option<RunEnd> = earlier.and_then(|earlier| read_json(&earlier.settled()));
    let run_end = match recorded {
        Some(run_end) => run_end,
        // Work that is judged again has no model, so its run is over even if that was never recorded.
        None if spec.role() == Role::Judge => RunEnd {
            ending: Ending::Settled,
            last_turn: None,
        },
        None => return Ok(None),
    };
    if let Some(earlier) = earlier {
        if earlier.report().is_file() {
            copy_atomically(&earlier.report(), &folder.report())?;
        }
        files::replace_json(&folder.settled(), &run_end)?;
    }
    Ok(Some(run_end))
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
fn copy_atomically(from: &Path, to: &Path) -> Result<()> {
    files::replace(to, |file| std::io::copy(&mut fs::File::open(from)?, file).map(drop))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// What `extension/cache.ts` needs to order a request from shared to particular.
fn cache_hints(spec: &AttemptSpec, view: &View) -> Value {
    // There is one cache key for every four jobs that run at once, since OpenAI serves only about 15 requests a minute
    // for each key from one cache.
    const SLOTS_PER_KEY: u32 = 4;
    let shared_start = match spec.brief.shared_start {
        Some(start) if spec.works_in_the_jobs_tree() => Some(&spec.brief.prompt[..start.bytes]),
        _ => None,
    };
    let has_a_path_of_its_own = view.is_apart() && view.mount.is_none();
    json!({
        "start": shared_start,
        "key": format!("pi-actors-{:016x}-{}", spec.prefix(), spec.slot / SLOTS_PER_KEY),
        "root": has_a_path_of_its_own.then(|| view.folder.to_string_lossy()),
    })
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
