//! `trust`, and the question that a terminal asks in its place.

use std::io::{IsTerminal, stderr, stdin};

use pi_actors::{Client, Error, UntrustedSetting, printable};
use serde_json::json;

use crate::{
    args::Global,
    exit::{Exit, Outcome},
    output,
};

pub(super) fn trust(global: &Global) -> Outcome {
    let trusted = Client::new(global.settings()?).trust().wait()?;
    if global.json {
        output::json(&json!({"schemaVersion": 1, "trusted": trusted}));
    } else if trusted.is_empty() {
        output::result("Nothing in this project's settings waits for your trust.");
    } else {
        output::result(&format!("Trusted:\n{}", listed(&trusted)));
    }
    Ok(Exit::Success)
}

/// Asks the user to trust the project's settings, if this is a terminal and any wait for trust. Without a yes, the
/// command goes on, and is refused with a list of the keys.
pub(super) fn ask_in_a_terminal(global: &Global) -> Result<(), Error> {
    if !stdin().is_terminal() || !stderr().is_terminal() {
        return Ok(());
    }
    let settings = global.settings()?;
    if settings.untrusted().is_empty() {
        return Ok(());
    }
    output::note(&format!(
        "This project's settings give its jobs, or its own commands, more than yours do:\n{}\nTrust them? [y/N]",
        listed(settings.untrusted())
    ));
    let mut answer = String::new();
    if stdin().read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        Client::new(settings).trust().wait()?;
    }
    Ok(())
}

fn listed(settings: &[UntrustedSetting]) -> String {
    let line = |setting: &UntrustedSetting| format!("  {}: {setting}", printable(&setting.file.to_string_lossy()));
    settings.iter().map(line).collect::<Vec<_>>().join("\n")
}
