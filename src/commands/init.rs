//! `init`: writes a settings file and a starter plan.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use pi_actors::{Error, ErrorCode, Settings, printable};
use serde_json::json;

use crate::{
    args::Global,
    exit::{Exit, Outcome},
    output,
    render::CommandHints,
};

const SETTINGS: &str = include_str!("../../config/starter/pi-actors.toml");
const PLAN: &str = include_str!("../../config/starter/plan.toml");

pub(super) fn init(global: &Global) -> Outcome {
    // The project's own settings are not read: they may be missing, or wrong.
    let project = Settings::new(global.project.as_deref().unwrap_or(".".as_ref()))?
        .project()
        .to_owned();
    let settings = global.config.as_deref().unwrap_or("pi-actors.toml".as_ref());
    let plan = Path::new("plan.toml");
    let is_toml = settings
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    if !is_toml || project.join(settings) == project.join(plan) {
        return Err(Error::new(
            ErrorCode::Usage,
            "for `init`, --config must name a .toml file other than plan.toml",
        ));
    }
    let mut written = Vec::new();
    let mut kept = Vec::new();
    for (name, text) in [(settings, SETTINGS), (plan, PLAN)] {
        let path = project.join(name);
        let name = name.display().to_string();
        let is_new = create(&path, text)
            .map_err(|cause| Error::new(ErrorCode::Io, format!("cannot write {}: {cause}", path.display())))?;
        if !global.json {
            let line = if is_new {
                format!("Wrote {name}")
            } else {
                format!("Kept {name}, which was there already")
            };
            output::result(&printable(&line));
        }
        if is_new {
            written.push(name);
        } else {
            kept.push(name);
        }
    }
    if global.json {
        output::json(&json!({"schemaVersion": 1, "written": written, "kept": kept}));
    }
    let hints = CommandHints::of_project(global);
    output::note(&format!(
        "\nCheck pi and its model: {}\nSee the plan's jobs:    {}\nRun them:               {}",
        hints.command("doctor"),
        hints.command("run plan.toml --dry-run"),
        hints.command("run plan.toml"),
    ));
    let tests = crate::project_tools::test_command(&project).map(|tests| tests.command);
    for command in crate::project_tools::lint_commands(&project).into_iter().chain(tests) {
        output::note(&format!(
            "Or start from a goal:   {}",
            hints.command(&format!("fix -- {command}"))
        ));
    }
    Ok(Exit::Success)
}

/// Writes a new file. Returns false if anything has that name already, even a link that leads nowhere.
fn create(path: &Path, text: &str) -> io::Result<bool> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = match File::create_new(path) {
        Ok(file) => file,
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
        Err(cause) => return Err(cause),
    };
    if let Err(cause) = file.write_all(text.as_bytes()) {
        // A failed write is removed, since the next `init` would keep half a file.
        let _ = fs::remove_file(path);
        return Err(cause);
    }
    Ok(true)
}
