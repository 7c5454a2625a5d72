//! Finds a check whose program this machine lacks, and that no job could supply, before any model is paid. It blocks.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use crate::{
    adapters::generated::DEPENDENCY_NAMES,
    findings::shell,
    model::{ErrorCode, Result, text::one_line},
    plan::ExpandedPlan,
    settings::Settings,
};

/// The words of a shell that name no program.
const BUILT_IN: &str = ": [ [[ ]] break cd continue echo exit export false getopts kill local printf pwd read readonly return \
    set shift test times trap true ulimit umask unset wait esac";
/// The texts that make a command too hard to read. With one of these, it may find programs in its own way, may do
/// without one, or has words that are no programs.
const TOO_HARD_TO_READ: [&str; 13] = [
    "PATH", "<<", "||", "()", "case ", "if ", "eval ", "alias ", "source ", "command ", "type ", "which ", "hash ",
];

/// Fails if a job's command or a queue's check needs a program that is missing, and that no job could supply.
pub(super) fn refuse_missing(settings: &Settings, plan: &ExpandedPlan) -> Result<()> {
    let setup = &plan.setup;
    let config = &plan.setup.settings;
    let is_elsewhere =
        setup.runs_on_hosts() || !config.worker.wrapper.is_empty() || config.worker.env.contains_key("PATH");
    if is_elsewhere {
        return Ok(());
    }
    let Some(path) = settings.environment.get(OsStr::new("PATH")) else {
        return Ok(());
    };
    let search = Search {
        folders: std::env::split_paths(path).collect(),
        checkout: settings.checkout_for(&settings.project),
        may_install: setup.is_in_place() || !config.queue.setup.is_empty() || !config.queue.prepare.is_empty(),
    };
    let jobs = plan
        .jobs
        .iter()
        .filter(|job| job.worker.is_none() && job.acceptance.audit_only != Some(true));
    let mut commands: Vec<_> = jobs
        .flat_map(|job| job.acceptance.commands.iter().map(|command| (command, &job.cwd)))
        .collect();
    if setup.queue.is_some() {
        commands.extend(config.queue.checks.iter().map(|command| (command, &settings.project)));
    }

    let mut looked_for = HashSet::new();
    for (command, cwd) in commands {
        for program in programs(command) {
            // A program that is named by a path is another one in each folder.
            let folder = program.contains('/').then_some(cwd);
            let is_new = looked_for.insert((program.clone(), folder));
            if is_new && search.lacks(&program, cwd) {
                return Err(ErrorCode::Preflight.because(format!(
                    "the check `{}` needs `{program}`, which is not there and which no job could supply; install it, \
                     activate its environment, or mend the command",
                    one_line(command, 200)
                )));
            }
        }
    }
    Ok(())
}

/// The programs that the command is sure to look for, from the folder that it starts in.
fn programs(command: &str) -> Vec<String> {
    if TOO_HARD_TO_READ.iter().any(|way| command.contains(way)) {
        return Vec::new();
    }
    let mut programs = Vec::new();
    let mut has_moved = false;
    for step in shell::steps(command) {
        let Some(program) = step.program() else { continue };
        // What follows may have been installed, built or defined by this step.
        if program == "." || step.names_one_of(&["install", "ci", "sync", "venv"]) {
            break;
        }
        has_moved |= program == "cd";
        let is_unknown = program.contains(['$', '*', '?', '~', '{']) || has_moved && program.contains('/');
        if !is_unknown && !BUILT_IN.split_whitespace().any(|word| word == program) {
            programs.push(program.to_owned());
        }
    }
    programs
}

/// Where programs are looked for.
struct Search {
    /// The folders of `PATH`.
    folders: Vec<PathBuf>,
    checkout: PathBuf,
    /// Whether something may put packages in a job's tree that stay there.
    may_install: bool,
}

impl Search {
    /// Whether the program is in none of its places, and no job could put it in one.
    fn lacks(&self, program: &str, cwd: &Path) -> bool {
        let places: Vec<_> = if program.contains('/') {
            vec![cwd.join(program)]
        } else {
            self.folders
                .iter()
                .map(|folder| cwd.join(folder).join(program))
                .collect()
        };
        places
            .iter()
            .all(|place| !place.exists() && !self.could_be_made(place, cwd))
    }

    /// Whether a job could put a program at this place. A job's work lands in the project, but not among its
    /// dependencies.
    fn could_be_made(&self, place: &Path, cwd: &Path) -> bool {
        let inside = place.strip_prefix(&self.checkout).or_else(|_| place.strip_prefix(cwd));
        let is_a_dependency = |inside: &Path| inside.iter().any(|name| DEPENDENCY_NAMES.iter().any(|it| name == *it));
        inside.is_ok_and(|inside| self.may_install || !is_a_dependency(inside))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_that_is_sure_to_be_needed_and_cannot_be_made_is_missing() {
        let search = Search {
            folders: vec!["/bin".into(), "/project/.venv/bin".into()],
            checkout: "/project".into(),
            may_install: false,
        };
        let is_refused = |command| programs(command).iter().any(|it| search.lacks(it, "/project".as_ref()));
        for command in [
            "! no-such 2>/dev/null | sh",
            "cd a && A=1 no-such",
            ".venv/bin/ruff check",
        ] {
            assert!(is_refused(command), "{command}");
        }
        for command in [
            "./build.sh",
            "test -f a",
            ". env.sh; no-such",
            "no-such || sh a",
            "$TOOL",
            "sh -c no-such",
        ] {
            assert!(!is_refused(command), "{command}");
        }
    }
}
