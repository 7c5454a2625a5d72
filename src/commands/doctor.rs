//! `doctor`: checks what jobs need, and says how to mend each problem.

use std::{env, path::Path};

use pi_actors::{Client, Finding, PI_VERSION, Settings, Severity, install_pi, printable};
use serde_json::json;

use crate::{
    args::Global,
    exit::{Exit, Outcome},
    output,
    render::{Tone, shell_word},
};

pub(super) fn doctor(global: &Global, install: bool) -> Outcome {
    let mut settings = global.settings()?;
    let announce = |folder: &Path| {
        let folder = printable(&folder.to_string_lossy());
        output::note(&format!(
            "Installing pi {PI_VERSION}, and a Node that can run it, into {folder} ..."
        ));
    };
    let installed = if install { Some(install_pi(announce)?) } else { None };
    if let Some(programs) = &installed {
        settings = with_first_on_path(settings, programs);
    }
    let findings = Client::new(settings).doctor().wait()?;
    let is_well = findings.iter().all(|finding| finding.severity != Severity::Problem);
    let installed = installed.map(|programs| programs.display().to_string());
    if global.json {
        output::json(&json!({"schemaVersion": 1, "ok": is_well, "installed": installed, "findings": findings}));
    } else {
        for finding in &findings {
            output::result(&describe(finding));
        }
        if let Some(programs) = installed {
            output::result(&format!(
                "\nThat is with the installed pi. To use it:\nexport PATH={}:\"$PATH\"",
                shell_word(&programs)
            ));
        }
    }
    Ok(if is_well { Exit::Success } else { Exit::Failed })
}

/// The settings, with this folder of programs at the front of their `PATH`.
fn with_first_on_path(settings: Settings, programs: &Path) -> Settings {
    let mut path = programs.as_os_str().to_owned();
    if let Some(rest) = env::var_os("PATH") {
        path.extend([":".into(), rest]);
    }
    settings.with_environment(env::vars_os().chain([("PATH".into(), path)]))
}

/// A finding as a row of three columns. Its further lines are indented to the third.
fn describe(finding: &Finding) -> String {
    let Finding { subject, severity, .. } = finding;
    let tone = match severity {
        Severity::Ok => Tone::Good,
        Severity::Warning => Tone::Warning,
        _ => Tone::Bad,
    };
    let mut text = finding.detail.clone();
    if let Some(mend) = &finding.mend {
        text += &format!("\nmend: {mend}");
    }
    let text = printable(&text).replace('\n', &format!("\n{:19}", ""));
    format!("{:8} {subject:9} {text}", tone.style().apply_to(severity))
}
