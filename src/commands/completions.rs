//! `completions`: prints a script that completes commands and options in a shell.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::{
    args::{Args, Global},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn completions(global: &Global, shell: Shell) -> Outcome {
    // The script goes into memory first, since `generate` panics when it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "pi-actors", &mut script);
    // For bash, clap_complete 4.6 spells a program with a dash in two ways, and then no command's options complete.
    let script = String::from_utf8_lossy(&script).replace("pi__subcmd__actors", "pi__actors");
    if global.json {
        output::json(&json!({"schemaVersion": 1, "shell": shell.to_string(), "script": script}));
    } else {
        output::result(&script);
    }
    Ok(Exit::Success)
}
