//! Words the prompt of an attempt that works on a job.

use std::fs;

use serde_json::json;

use super::AttemptSpec;
use crate::{
    adapters::{
        artifacts::AttemptDir,
        git::RebasedWork,
        prompts::{Prompt, Prompts},
    },
    model::{Cause, Contract, Instruction, IoContext, Result, text::some_of},
    tree::{JobTree, View},
};

/// Words the prompt of work on a job: all of it for a new session, or only the news if the session `continues`. What
/// differs from job to job goes here and not in the system prompt, so that providers can cache that one.
pub(super) fn for_work(
    spec: &AttemptSpec,
    prompts: &Prompts,
    folder: &AttemptDir,
    view: &View,
    continues: bool,
) -> String {
    let notes = view.seen(&folder.notes()).to_string();
    let why = why_it_starts(spec, prompts, continues);

    // No one can be sure what a session has heard, so each attempt is told all. `why` has the words that started this
    // one.
    let is_in_why = |instruction: &Instruction| {
        matches!(spec.next.cause, Cause::Answer | Cause::Revision) && instruction.text == spec.next.note
    };
    let instructions = spec.brief.instructions.iter();
    let instructions = prompts.list_instructions(instructions.filter(|instruction| !is_in_why(instruction)));

    if continues {
        let mut message = instructions + &why;
        if spec.next.resumed || why.is_empty() {
            message += &prompts.fill(Prompt::Resume, &[]);
        }
        return prompts.fill(Prompt::Continued, &[("message", &message), ("notes", &notes)]);
    }

    let inputs = if spec.brief.inputs.are_none() {
        String::new()
    } else {
        prompts.fill(Prompt::Inputs, &[("path", &view.seen(&folder.inputs()).to_string())])
    };
    let id = spec.job.of_job();
    let contract = what_it_must_meet(spec, prompts);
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

/// Tells the model why this attempt starts. The text is empty if there is nothing to say, as for a first attempt.
fn why_it_starts(spec: &AttemptSpec, prompts: &Prompts, continues: bool) -> String {
    let next = &spec.next;
    let mut text = String::new();
    if next.cause == Cause::Answer && !next.about.is_empty() {
        text += &prompts.fill(Prompt::Held, &[("why", &next.about)]);
    }
    let prompt = match next.cause {
        Cause::Escalation if !continues => Prompt::Escalated,
        Cause::Retry if continues && !next.note.is_empty() => Prompt::Retry,
        Cause::Rerun if !next.about.is_empty() => Prompt::Unparked,
        Cause::Rerun if continues => Prompt::Rerun,
        Cause::Conflict | Cause::Rejudge => Prompt::Conflict,
        Cause::Recovery => Prompt::Recovery,
        Cause::Fix => Prompt::Fix,
        Cause::Revision => Prompt::Revise,
        Cause::Answer if next.note.is_empty() => Prompt::Proceed,
        Cause::Answer => Prompt::Answer,
        _ => return text,
    };
    let values = [("note", next.note.as_str()), ("question", &next.about)];
    text + &prompts.fill(prompt, &values)
}

/// Tells the model what its work is held to: its contract, the queue's checks, and the rules on tests and rows.
fn what_it_must_meet(spec: &AttemptSpec, prompts: &Prompts) -> String {
    let mut text = String::new();
    if spec.contract != Contract::default() {
        let shown = Contract {
            skip_if_met: None,
            held_out: None,
            ..spec.contract.clone()
        };
        text += &prompts.fill(Prompt::Contract, &[("contract", &json!(shown).to_string())]);
    }
    if !spec.landing.checks.is_empty() {
        let checks = json!(spec.landing.checks).to_string();
        text += &prompts.fill(Prompt::QueueChecks, &[("checks", &checks)]);
    }
    if spec.contract.held_out.is_some() {
        text += &prompts.fill(Prompt::HeldOut, &[]);
    }
    if spec.is_judged() {
        text += &prompts.fill(Prompt::Judge, &[]);
    }
    if let Some(row_expander) = spec.row_expander() {
        let max = row_expander.templates.max_rows.to_string();
        let variables = json!(row_expander.variables()).to_string();
        text += &prompts.fill(Prompt::FindRows, &[("max", &max), ("variables", &variables)]);
    }
    text
}

/// Tells the model that its work is on a new base. If some of it conflicted, its whole earlier change is put in a patch
/// for it. Blocks.
pub(super) fn about_the_new_base(
    prompts: &Prompts,
    carried: &RebasedWork,
    tree: &JobTree,
    folder: &AttemptDir,
) -> Result<String> {
    let mut text = prompts.fill(Prompt::Moved, &[]);
    if let Some(workspace) = tree.workspace()
        && !carried.conflicts.is_empty()
    {
        let earlier = &carried.earlier;
        let patch_file = folder.dropped();
        let patch = workspace.repository().patch(&earlier.base, &earlier.head)?;
        fs::write(&patch_file, patch).cannot("write", &patch_file)?;

        let paths = some_of(carried.conflicts.iter().map(|path| path.display()));
        let seen_patch = tree.view().seen(&patch_file).to_string();
        text += &prompts.fill(
            Prompt::Dropped,
            &[("paths", &paths), ("patch", &seen_patch), ("commit", &earlier.head)],
        );
    }
    Ok(text)
}
