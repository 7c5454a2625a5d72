//! Names the right command or option for one that people often guess.

use clap::error::{ContextKind, ErrorKind};

/// What a person may type as a command, and what does that.
const COMMANDS: [(&str, &str); 17] = [
    ("retry", "queue retry"),
    ("stop", "queue stop"),
    ("kill", "queue stop"),
    ("abort", "queue stop"),
    ("pause", "queue pause"),
    ("start", "queue start"),
    ("add", "queue add"),
    ("amend", "queue amend"),
    ("sync", "queue sync"),
    ("recheck", "queue recheck"),
    ("unpark", "queue unpark"),
    ("continue", "resume"),
    ("approve", "accept"),
    ("revert", "reject"),
    ("pr", "publish"),
    ("push", "publish"),
    ("ls", "list"),
];

/// What a person may type as an option, and what does that.
const OPTIONS: [(&str, &str); 10] = [
    ("--budget", "--set budget.cost=DOLLARS"),
    ("--cost", "--set budget.cost=DOLLARS"),
    ("--max-cost", "--set budget.cost=DOLLARS"),
    ("--tokens", "--set budget.tokens=N"),
    ("--timeout", "--set budget.time=DURATION"),
    ("--retries", "--set retry.maxAttempts=N"),
    ("--concurrency", "-j N"),
    ("--parallel", "-j N"),
    ("--workers", "-j N"),
    ("--background", "--detach"),
];

/// A better message than clap's, if the mistake is a known one.
pub(crate) fn explain(error: &clap::Error) -> Option<String> {
    let lookup = |table: &[(&str, &'static str)], typed: &str| {
        table.iter().find(|(guess, _)| *guess == typed).map(|(_, right)| *right)
    };
    match error.kind() {
        ErrorKind::InvalidSubcommand => {
            let typed = error.get(ContextKind::InvalidSubcommand)?.to_string();
            let right = lookup(&COMMANDS, &typed)?;
            Some(format!("there is no command `{typed}`; use `pi-actors {right}`"))
        }
        ErrorKind::UnknownArgument => {
            let typed = error.get(ContextKind::InvalidArg)?.to_string();
            let right = lookup(&OPTIONS, typed.split('=').next()?)?;
            Some(format!(
                "there is no option `{typed}`; `run` and `resume` take `{right}`"
            ))
        }
        _ => None,
    }
}
