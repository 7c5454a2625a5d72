//! `demo`: a small batch in a scratch project, through the real pi, with a scripted model.

mod goal;

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use pi_actors::{
    Client, Error, ErrorCode, FailureKind, Overrides, PI_VERSION, Plan, Runtime, Settings, Severity, WebPage,
    install_pi, pi_is_usable,
};

use super::supervise::run_plan;
use crate::{
    args::{Global, RunOptions},
    exit::{Exit, Outcome},
    output,
};

const PLAN: &str = include_str!("../../../examples/demo.toml");
const MODEL: &str = include_str!("../../../extension/demo.ts");
/// The demo's settings. The model comes in through the command, since the manager's pi loads no `workerExtensions`.
const SETTINGS: &str = r#"worker.command = ["pi", "--extension", "scripted-model.ts"]
worker.model = "scripted/demo"
"#;
const FILES: [(&str, &str); 5] = [
    ("plan.toml", PLAN),
    ("scripted-model.ts", MODEL),
    ("pi-actors.toml", SETTINGS),
    (".gitignore", ".pi/\n"),
    ("tests/glossary.sh", "test -s docs/glossary.md\n"),
];

pub(super) fn demo(global: &Global, on_the_web_page: bool) -> Outcome {
    let mut path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let mut installed = None;
    if !pi_is_usable() {
        output::note(&format!(
            "There is no usable pi on PATH, so the demo uses its own copy of pi {PI_VERSION}."
        ));
        let programs = install_pi(|folder| {
            output::note(&format!(
                "Installing it, and a Node that can run it, into {} ...",
                folder.display()
            ))
        })?;
        path.insert(0, programs.clone());
        installed = Some(programs);
    }
    let (project, home) = scratch_project()
        .map_err(|cause| Error::new(ErrorCode::Io, format!("cannot make the demo's project: {cause}")))?;
    output::note(&format!(
        "The workers are real pi processes. The model is scripted, so this needs no key and costs nothing.\n\n{PLAN}"
    ));

    // Nothing of the user's reaches these workers: no key, and none of pi's settings.
    let environment: [(&str, OsString); 5] = [
        ("PATH", env::join_paths(path).unwrap_or_default()),
        ("HOME", home.clone().into()),
        ("PI_CODING_AGENT_DIR", home.join("agent").into()),
        ("PI_OFFLINE", "1".into()),
        ("PI_CHILD_TYPE", env::var_os("PI_CHILD_TYPE").unwrap_or_default()),
    ];
    let confined_settings_for = |project: &Path| {
        let settings = Settings::new(project)?.with_toml(SETTINGS)?;
        Ok::<_, Error>(settings.with_environment(environment.clone()))
    };
    let has_a_sandbox = Client::new(confined_settings_for(&project)?).sandbox().wait()?.severity == Severity::Ok;
    if !has_a_sandbox {
        output::note("This machine has no sandbox, so the scripted model runs without one. `doctor` says more.");
    }
    let settings_for =
        |project: &Path| confined_settings_for(project)?.with_toml(&format!("sandbox.enabled = {has_a_sandbox}"));
    let settings = settings_for(&project)?;
    let in_project = Global {
        project: Some(project.clone()),
        config: None,
        json: global.json,
    };
    let page = if on_the_web_page {
        Some(open_page(&settings)?)
    } else {
        None
    };
    let exit = run_plan(&in_project, &RunOptions::default(), settings.clone(), || {
        Plan::from_file(project.join("plan.toml"))
    })?;

    let client = Client::new(settings);
    let newest = client
        .list()
        .wait()?
        .into_iter()
        .next()
        .ok_or_else(|| Error::new(ErrorCode::NotFound, "the demo left no batch"))?;

    if exit != Exit::Failed
        || !client
            .status(&newest.batch_id)
            .wait()?
            .jobs
            .iter()
            .all(has_ended_as_scripted)
    {
        return Ok(exit);
    }
    output::note(
        "\nAs scripted: `flaky` got past a provider error on its second attempt.\n\
         `hasty` failed its check, and passed after the manager's diagnosis.\n\
         `boaster` claimed success, and was caught.\n\
         `cheat` emptied the test that judges it, and was caught.",
    );
    // With --json, stdout is one document.
    if !global.json {
        let exit = goal::fix_failing_tests(&project.with_file_name("goal"), settings_for)?;
        if exit != Exit::Success {
            return Ok(exit);
        }
    }
    output::note(
        "\nTo run your own jobs, with the model that your pi uses:\n  \
         pi-actors fix -- mypy src\n  \
         pi-actors run plan.toml\n  \
         pi-actors run --each 'src/*.rs' --prompt 'Document {{path}}' --check 'cargo check' --branch documented",
    );
    if let Some(programs) = installed {
        output::note(&format!(
            "Those need pi on PATH. To use this copy:\n  export PATH=\"{}:$PATH\"",
            programs.display()
        ));
    }
    if let Some(page) = page {
        let mut stop_signals = crate::signals::stop_signals()?;
        output::note(&format!("\nThe page stays up until Ctrl-C:\n  {}", page.url()));
        stop_signals.forever().next();
    }
    Ok(Exit::Success)
}

/// Whether the job has ended as the script means it to: two jobs fail their checks, and the rest pass.
fn has_ended_as_scripted(job: &pi_actors::JobStatus) -> bool {
    let expected = match job.id.as_str() {
        "boaster" | "cheat" => FailureKind::AcceptanceFailed,
        _ => FailureKind::None,
    };
    job.failure_kind == expected
}

/// Serves the web page, and opens it in the user's browser. What the page resumes runs in this process, since another
/// would have the user's environment and not the demo's.
fn open_page(settings: &Settings) -> Result<WebPage, Error> {
    let runtime = Runtime::start(settings.clone())?;
    let page = WebPage::start(Client::new(settings.clone()), 0, move |request| {
        let mut overrides = Overrides::default();
        for (key, value) in &request.budget {
            overrides = overrides.set(key, value)?;
        }
        runtime.handle().resume(&request.batch, overrides).wait().map(drop)
    })?;
    output::note(&format!("The web page is at {}", page.url()));
    if let Err(cause) = open::that_detached(page.url()) {
        output::warn(&format!("cannot open a browser, so open that URL yourself: {cause}"));
    }
    Ok(page)
}

/// Makes the demo's project, and a home folder for its workers. Both are left in the temporary folder, to be looked at.
fn scratch_project() -> io::Result<(PathBuf, PathBuf)> {
    let scratch = tempfile::Builder::new()
        .prefix("pi-actors-demo-")
        .tempdir()?
        .keep()
        .canonicalize()?;
    let project = scratch.join("project");
    let home = scratch.join("home");
    fs::create_dir_all(project.join("tests"))?;
    fs::create_dir_all(home.join("agent"))?;
    for (name, text) in FILES {
        fs::write(project.join(name), text)?;
    }
    goal::git(&project, &["init", "--quiet"])?;
    Ok((project, home))
}
